"""From the members' reports to an error, or to attributes and diagnostics."""

from typing import TypeVar

import numpy as np
from dask.utils import format_bytes

from dratio._core.errors import InputError, SolverError
from dratio._data.dataset import Dataset
from dratio._learn.learner import Learned
from dratio._numerics.solvers.qp import TOLERANCE
from dratio._papers.kmm.options import Options
from dratio._papers.members import Fusion

DENSE_ROWS = 15_000

State = TypeVar("State")


def dense_bytes(rows: int) -> int:
    """The Gram matrix, a submatrix and its factor."""
    return 3 * 8 * rows**2


def require_dense(rows: int, way_out: str) -> None:
    if rows > DENSE_ROWS:
        raise InputError(
            f"A dense Gram matrix for {rows:,} source rows takes {format_bytes(8 * rows**2)} of "
            f"memory, and solving with it {format_bytes(dense_bytes(rows))}. The limit is "
            f"{DENSE_ROWS:,} rows. {way_out}"
        )


def require_feasible(cap: float, mean_tol: float) -> None:
    if cap < 1 - mean_tol:
        raise InputError(
            f"The settings are infeasible: weights of at most max_weight={cap:g} cannot have a "
            f"mean of {1 - mean_tol:g} or more. Raise max_weight to at least that."
        )


def mean_tolerance(options: Options, source_rows: int) -> float:
    if options.mean_tol != "paper":
        return options.mean_tol
    tolerance = 1 - max(source_rows, 1) ** -0.5
    require_feasible(options.cap, tolerance)
    return float(tolerance)


def paper_bounds(
    cap: float, n: int, m: int, members: int, delta: float = 0.05
) -> tuple[float, float]:
    """The bounds on MMD of Eq. 11 (centralised) and Eq. 12 (ensemble), with C = 1."""
    tail, whole = np.sqrt(2 * np.log(2 / delta)), np.sqrt(cap**2 / n + 1 / m)
    return (1 + tail) * whole, members**-0.75 * tail * np.sqrt(cap**2 / n + members / m) + whole


def _require_solved(fusion: Fusion[State], count: int | None) -> None:
    failed = [report for report in fusion.reports if not report.solved]
    if not failed:
        return
    first = failed[0]
    if count == 1:
        where = "the whole target (all chunks)"
    else:
        where = f"{'member' if count else 'target chunk'} {first.member}"
    others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
    raise SolverError(
        f"The {first.solver} solver did not reach the optimum for {where}{others}: the residual "
        f"is {first.residual:.2g} after {first.iterations} iterations, and must be below "
        f"{TOLERANCE:g}. Raise max_iter, or use a penalty with a larger alpha."
    )


def completed(
    learned: Learned, fusion: Fusion[State], options: Options, target: Dataset, count: int | None
) -> Learned:
    """Add what every KMM fit shows, once all its members are known to be solved."""
    _require_solved(fusion, count)
    reports, cap, source_rows = fusion.reports, learned.cap, len(fusion.ratio)
    bounds = paper_bounds(cap, source_rows, sum(r.rows for r in reports), len(reports))
    attributes = {
        **learned.attributes,
        "penalty": options.penalty,
        "mean_tol": mean_tolerance(options, source_rows),
        "max_weight": cap,
    }
    diagnostics = {
        **learned.diagnostics,
        **fusion.diagnostics(),
        "residual": max(report.residual for report in reports),
        "member_residual": ("member", np.array([report.residual for report in reports])),
        "member_iterations": ("member", np.array([report.iterations for report in reports])),
        "member_solver": ("member", np.array([report.solver for report in reports])),
        "bound_centralised": bounds[0],
    }
    if options.is_ensemble:
        attributes["n_members"] = len(reports)
        diagnostics["bound_ensemble"] = bounds[1]
        diagnostics["weight_spread"] = "row", np.sqrt(fusion.variance)
    return Learned(np.minimum(learned.ratio, cap), learned.fit, attributes, diagnostics, cap)
