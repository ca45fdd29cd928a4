"""OSQP, the general solver. Each solve gets a fresh one, because a used one keeps state."""

import contextlib
import ctypes
import signal
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.records import Array
from dratio._numerics.solvers.qp import BoxQP, project

_SOLVED, _INACCURATE, _OUT_OF_ITERATIONS, _INTERRUPTED = 1, 2, 7, 10


class _CtrlC:
    """Puts back the handler of Ctrl-C, which OSQP replaces while it solves.

    OSQP saves the old handler in one global, so of two overlapping solves the second saves and
    restores OSQP's own. The `signal` module works only in the main thread; its C functions in any.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._solves = 0
        self._handler: int | None = None

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        address, number = ctypes.c_void_p, ctypes.c_int
        get_handler = ctypes.PYFUNCTYPE(address, number)(("PyOS_getsig", ctypes.pythonapi))
        set_handler = ctypes.PYFUNCTYPE(address, number, address)(("PyOS_setsig", ctypes.pythonapi))
        with self._lock:
            if self._solves == 0:
                self._handler = get_handler(signal.SIGINT)
            self._solves += 1
        try:
            yield
        finally:
            with self._lock:
                self._solves -= 1
                set_handler(signal.SIGINT, self._handler)


_ctrl_c = _CtrlC()


def _run(
    p: Any, q: Array, a: Any, low: Array, high: Array, eps: float, max_iter: int | None
) -> tuple[Array, Array, int]:
    """Primal and dual iterates, which the caller must check, or NaN in place of OSQP's filler."""
    import osqp  # Most fits never need it.

    solver = osqp.OSQP()
    solver.setup(
        sparse.csc_matrix(p),
        q,
        sparse.csc_matrix(a),
        low,
        high,
        eps_abs=eps,
        eps_rel=eps,
        max_iter=max_iter or 50_000,
        verbose=False,
    )
    with _ctrl_c.kept():
        result = solver.solve(raise_error=False)
    if result.info.status_val == _INTERRUPTED:
        raise KeyboardInterrupt
    usable = 1.0 if result.info.status_val in (_SOLVED, _INACCURATE, _OUT_OF_ITERATIONS) else np.nan
    return usable * result.x, usable * result.y, result.info.iter


def solve(qp: BoxQP, kappa: Array, start: Array | None, max_iter: int | None) -> tuple[Array, int]:
    """Solve in units of mean weight 1. OSQP gains nothing from a start without its multipliers."""
    n = len(kappa)
    rows = sparse.vstack([sparse.eye(n), np.full((1, n), 1 / n)])
    low, high = np.append(np.zeros(n), qp.low), np.append(n * qp.upper, qp.high)
    x, _, steps = _run(np.triu(qp.gram), -n * kappa, rows, low, high, 1e-9, max_iter)
    return (project(x / n, qp.upper, qp.low, qp.high) if np.isfinite(x).all() else x), steps


def solve_l2(
    features: Array, shares: Array, moments: Array, ridge: Array, cap: float, max_iter: int | None
) -> tuple[Array, int]:
    """Solve the primal of `balancing` under the l2 penalty, and return the dual's unknowns.

    The variables are w and a slack for each moment with a ridge. The multipliers of the moment
    constraints are the unknowns, up to sign and scale.
    """
    count, n = features.shape
    slack = sparse.diags(np.sqrt(ridge), format="csc")[:, np.flatnonzero(ridge)]
    rows = sparse.bmat([[features * shares, slack], [sparse.eye(n), None]])
    p = sparse.diags(n * np.append(shares, np.ones(slack.shape[1])))
    q = n * np.append(-shares, np.zeros(slack.shape[1]))
    low, high = np.append(moments, np.zeros(n)), np.append(moments, np.full(n, cap))
    _, multipliers, steps = _run(p, q, rows, low, high, 1e-11, max_iter)
    return -multipliers[:count] / n, steps
