"""One interface to the solvers of `BoxQP`: prepare the problem once, then solve for any kappa."""

from dratio._core.records import Array
from dratio._numerics.solvers import active_set, osqp
from dratio._numerics.solvers.qp import BoxQP, QPSolution, residual

_SOLVERS = {"active_set": active_set.solve, "osqp": osqp.solve}


def solve(
    qp: BoxQP,
    kappa: Array,
    solver: str = "auto",
    start: Array | None = None,
    max_iter: int | None = None,
) -> QPSolution:
    """With "auto", OSQP takes over if the active-set answer fails the check."""
    for name in _SOLVERS if solver == "auto" else [solver]:
        v, steps = _SOLVERS[name](qp, kappa, start, max_iter)
        solution = QPSolution(v, residual(qp, kappa, v), steps, name)
        if solution.solved:
            break
    return solution
