"""Why a calibration has no solution, and the smallest change that gives it one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dratio._core.errors import InputError, warn
from dratio._learn.calibration.problem import Calibration
from dratio._numerics.solvers.balancing import Solution
from dratio._read.names import listed

_TOLERANCES = [float(f"{digits}e{power}") for power in range(-6, 3) for digits in range(10, 100)]
_POWERS = 1.03 ** np.arange(1, 130)


def _first_solved(
    problems: Callable[[float], Calibration], values: Sequence[float], failed: Solution
) -> tuple[float | None, Solution]:
    """The first value that works, if any does, and the failure nearest to it."""
    if not problems(values[-1]).solve().converged:
        return None, failed
    low, high = -1, len(values) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if (solution := problems(values[middle]).solve()).converged:
            high = middle
        else:
            low, failed = middle, solution
    return values[high], failed


def _smallest_tolerance(problem: Calibration, failed: Solution) -> tuple[float | None, Solution]:
    """The smallest `balance_tol` of two digits that works, and the failure just below it."""
    return _first_solved(lambda value: problem.under(balance_tol=value), _TOLERANCES, failed)


def _tolerance_advice(tolerance: float) -> str:
    return (
        f"The smallest tolerance that works is balance_tol={tolerance:g} "
        f"(--balance-tol {tolerance:g}), in standard deviations. To loosen only what conflicts, "
        'and meet the rest exactly, use balance_tol="auto".'
    )


def _culprits(problem: Calibration, failed: Solution) -> str:
    means = problem.means
    blame = np.abs(failed.x[:-1]) * means.spreads
    return listed([means.names[i] for i in np.argsort(-blame) if blame[i] >= blame.max() / 5], 6)


def _widened(bounds: tuple[float, float], power: float) -> tuple[float, float]:
    low, high = min(bounds[0], 0.95) ** power, max(bounds[1], 1.05) ** power
    return float(f"{low:.2g}"), float(f"{high:.3g}")


def _bounds_refusal(
    problem: Calibration, failed: Solution, bounds: tuple[float, float]
) -> InputError:
    start = f"weight_bounds=({bounds[0]:g}, {bounds[1]:g}) cannot be met"
    if not len(problem.means.values):
        return InputError(
            f"{start} with a mean weight of 1, given the design weights and max_weight. "
            "Widen the bounds, or raise max_weight."
        )
    power, _ = _first_solved(
        lambda power: problem.under(weight_bounds=_widened(bounds, power)), list(_POWERS), failed
    )
    tolerance, failed = _smallest_tolerance(problem, failed)
    what = "margins" if problem.means.is_margin.any() else "matched means"
    message = f"{start} along with the {what}, because of {_culprits(problem, failed)}. "
    if power is None:
        message += "Widen the bounds, or merge rare levels."
    else:
        low, high = _widened(bounds, power)
        message += f"Widen the bounds to ({low:g}, {high:g}), or merge rare levels."
    return InputError(f"{message} {_tolerance_advice(tolerance)}" if tolerance else message)


def refusal(problem: Calibration, failed: Solution) -> InputError:
    problem = replace(problem, log_base=0.0)  # What can be met does not depend on the base.
    constraints = problem.constraints
    if constraints.weight_bounds and problem.under(weight_bounds=None).solve().converged:
        return _bounds_refusal(problem, failed, constraints.weight_bounds)
    needs_higher_cap = problem.under(cap=np.inf, weight_bounds=None).solve().converged
    tolerance, failed = _smallest_tolerance(problem, failed)
    culprits = _culprits(problem, failed)
    if needs_higher_cap and problem.means.is_margin.all():
        message = f"The margins cannot all be met under the cap, because of {culprits}."
    elif problem.means.is_margin.all() or (tolerance is None and problem.means.is_margin.any()):
        message = (
            f"The margins cannot all be met, because of {culprits}: the source lacks the "
            "combinations of levels that they need. Merge rare levels, or leave a margin out."
        )
    else:
        within = f" within balance_tol={constraints.balance_tol}" if constraints.balance_tol else ""
        message = (
            f"match_means cannot be met{within} for {culprits}: no weights give the target's mean "
            "there along with the others. Leave those columns out, or merge rare levels."
        )
    if needs_higher_cap:
        message += f" It would be enough to raise max_weight, which is {constraints.cap:g}."
    return InputError(f"{message} {_tolerance_advice(tolerance)}" if tolerance else message)


def warn_of_unmet(problem: Calibration, solution: Solution) -> None:
    """Name the furthest level of each variable that `balance_tol="auto"` had to loosen."""
    means, variables, found = problem.means, problem.means.variables, []
    for variable in np.unique(variables[means.ridges > 0]):
        i = int(
            np.argmax(np.abs(solution.imbalance[:-1]) / means.spreads * (variables == variable))
        )
        name, wanted, excess = means.names[i], means.values[i], solution.imbalance[i]
        if i < means.terms.starts[-1]:
            found.append(f"{name!r} is {wanted + excess:.1%} for {wanted:.1%}")
        else:
            found.append(f"the mean of {name!r} is off by {excess:+.2g} standard deviations")
    if found:
        warn(
            f"Not every constraint can be met, and these are as near as they can be: "
            f"{'; '.join(found)}. All other variables are met exactly."
        )
