"""Entropy balancing and its relatives, by Newton's method on the dual.

With E the mean over the source under its base weights and F a row's features, the primal is

    minimise    E[penalty(r)] + sum(excess^2 / (2 ridge))
    subject to  |E[r F] - moments - excess| <= tolerances,

where a constraint with no ridge has no excess. Its solution is r = link.ratio(F @ x), where x
minimises

    E[conjugate(F @ x)] - moments @ x + ridge @ x^2 / 2 + tolerances @ |x|.

Raking, calibration with bounds and penalised kernel mean matching are all of this form. The solver
never sees a row: the caller gives the expectations, from memory or from a reduction.

Negative base weights can make the dual non-convex. The answer is then the local minimum that is
reached from the start, which meets the same equations.
"""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from dratio._core.jit import jit
from dratio._core.records import Array, record

_EXACT = 1e-11
_ACCEPTED = 1e-8
"""The residual at which a solve stops, and the largest that counts if rounding stops it first."""
_DIVERGED = 1e9
"""A multiplier this large belongs to a constraint that cannot be met."""
_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-9, 1e3
"""Levenberg's, per unit of residual. Cells of a table sum to 1, so Hessians are often singular."""
_MEMORY = 10
_SLOW, _MOVED = 0.1, 0.1
"""A rough Hessian is renewed when a step leaves this share of the decrement, and the rows' scores
have moved this far since it was made."""

_Inverse: TypeAlias = Callable[[Array], Array]


@record
class Sums:
    """Means over the source at some x, from `Link.terms` of each row's score."""

    value: float
    """Of the conjugate."""
    gradient: Array
    """Of the ratio times the features."""
    hessian: Callable[[], Array]
    """Makes a new matrix: of the curvature times each pair of features. It is not always called."""
    highest_score: float = np.inf
    """With it, exact constraints that no positive weights of mean 1 can meet are found early."""


@record
class BalancingProblem:
    sums: Callable[[Array], Sums]
    moments: Array
    """For a ratio of mean 1, the features include a constant whose moment is 1."""
    ridge: Array | float = 0.0
    tolerances: Array | float = 0.0
    largest_cost: float = np.inf
    """A bound on the primal at any feasible ratio. A dual that passes it proves there is none."""
    is_rough: bool = False
    """The Hessian is costly, or comes from a sample. It is then kept for several steps, which
    correct it as in L-BFGS. The gradient is exact, and so is the optimum."""


@record
class _Iterate:
    x: Array
    value: float
    gradient: Array
    """Of the smooth part."""
    residual: float
    """The largest violation of the optimality conditions, in the features' units."""
    sums: Sums


@record
class Solution:
    x: Array
    """If the constraints conflict, it is largest at those to blame."""
    imbalance: Array
    """Each feature's weighted mean, less its moment."""
    residual: float
    steps: int
    converged: bool


def _evaluate(problem: BalancingProblem, x: Array) -> _Iterate:
    sums, shrinkage = problem.sums(x), problem.ridge * x
    subgradient = problem.tolerances * np.sign(x)
    value = sums.value + (shrinkage / 2 + subgradient - problem.moments) @ x
    gradient = sums.gradient - problem.moments + shrinkage
    violation = np.abs(gradient + subgradient) - problem.tolerances * (x == 0)
    return _Iterate(x, float(value), gradient, float(violation.max(initial=0.0)), sums)


def _is_infeasible(problem: BalancingProblem, at: _Iterate) -> bool:
    size = np.abs(at.x).sum()
    needed = (problem.moments - problem.tolerances * np.sign(at.x)) @ at.x
    is_beyond_every_row = needed > at.sums.highest_score + 1e-9 * (1 + size)
    is_proved = is_beyond_every_row or -at.value > problem.largest_cost
    has_diverged = not (np.abs(at.x) * (problem.ridge == 0)).max() < _DIVERGED
    return bool(has_diverged or (is_proved and not np.any(problem.ridge)))


def _inverse(matrix: Array) -> _Inverse:
    """By Cholesky, with the diagonal raised until that works. A rough Hessian may leave many
    features with a diagonal term alone, and those are not factorised."""
    diagonal = np.abs(matrix.diagonal())
    coupled = np.flatnonzero(np.count_nonzero(matrix, axis=0) > 1)
    block = matrix if len(coupled) == len(matrix) else matrix[coupled].take(coupled, axis=1)
    upper, failed = lapack.dpotrf(block.T, clean=False)
    for shift in 10.0 ** np.arange(-12, 13, 2) * diagonal.max() if failed else ():
        upper, failed = lapack.dpotrf(block + shift * np.eye(len(block)), clean=False)
        if not failed:
            break

    def apply(vector: Array) -> Array:
        out = vector / diagonal
        if len(coupled):
            out[coupled] = lapack.dpotrs(upper, vector[coupled])[0]
        return np.asarray(out)

    return apply


@jit()
def _descend(hessian: Array, gradient: Array, tolerances: Array, z: Array, sweeps: int) -> None:
    """Coordinate descent on a quadratic plus tolerances @ |z|. `gradient` is kept up with `z`."""
    for _ in range(sweeps):
        for j in range(len(z)):
            curvature = abs(hessian[j, j])
            unshrunk = curvature * z[j] - gradient[j]
            moved = np.sign(unshrunk) * max(abs(unshrunk) - tolerances[j], 0.0) / curvature
            if moved != z[j]:
                for k in range(len(z)):
                    gradient[k] += (moved - z[j]) * hessian[j, k]
                z[j] = moved


def _proximal_step(hessian: Array, at: _Iterate, tolerances: Array) -> Array:
    """Minimise the quadratic model: descent finds the signs, and a solve finishes for those."""
    z, gradient = at.x.copy(), at.gradient.copy()
    for _ in range(30):
        _descend(hessian, gradient, tolerances, z, 5)
        free = np.flatnonzero((z != 0) | (tolerances == 0))
        step = -_inverse(hessian[np.ix_(free, free)])((gradient + tolerances * np.sign(z))[free])
        crosses = (tolerances[free] > 0) & (z[free] * (z[free] + step) < 0)
        reach = -z[free][crosses] / step[crosses]
        z[free] += reach.min(initial=1.0) * step
        if crosses.any():
            z[free[crosses][reach.argmin()]] = 0.0
        gradient = at.gradient + hessian @ (z - at.x)
        if not crosses.any() and (np.abs(gradient) <= tolerances + _EXACT)[z == 0].all():
            break
    return np.asarray(z - at.x)


class _Model:
    """The quadratic model of the dual, made at one iterate and corrected by the steps since."""

    def __init__(self, problem: BalancingProblem, at: _Iterate, damping: float) -> None:
        self.hessian = np.asarray(at.sums.hessian(), float)
        rounding = 1e-11 * np.abs(self.hessian.diagonal()) + 1e-14
        self.hessian.flat[:: len(at.x) + 1] += problem.ridge + damping * at.residual + rounding
        self.tolerances = problem.tolerances + np.zeros(len(at.x))
        self.inverse = None if self.tolerances.any() else _inverse(self.hessian)
        self.history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
        self.moved = 0.0

    def step(self, at: _Iterate) -> tuple[Array, float]:
        """The step to the model's minimum, and its Newton decrement."""
        if self.inverse is None:
            step = _proximal_step(self.hessian, at, self.tolerances)
            relief = self.tolerances @ (np.abs(at.x) - np.abs(at.x + step))
            return step, float(relief - at.gradient @ step)
        step, parts = -at.gradient, []
        for move, change in reversed(self.history):
            parts.append(move @ step / (move @ change))
            step = step - parts[-1] * change
        step = self.inverse(step)
        for (move, change), part in zip(self.history, reversed(parts), strict=True):
            step += (part - change @ step / (move @ change)) * move
        return step, float(-at.gradient @ step)

    def record(self, before: _Iterate, after: _Iterate, distance: float) -> None:
        move, change = after.x - before.x, after.gradient - before.gradient
        if move @ change > 0:
            self.history.append((move, change))
        self.moved += distance


def _line_search(
    problem: BalancingProblem, at: _Iterate, step: Array, gain: float
) -> tuple[_Iterate, float]:
    """The next iterate and its step length, which is 0 if there is none.

    A convex function falls by at most `gain`. A far greater fall leads to where a negative base
    weight outweighs all others, so it is refused like a rise.
    """
    rounding = 1e-12 * (1 + abs(at.value)) + 1e-13 * np.abs(at.x).max()
    for length in 0.25 ** np.arange(21):
        trial = _evaluate(problem, at.x + length * step)
        fall = at.value - trial.value
        if 1e-4 * length * gain - rounding <= fall <= 4 * length * gain + rounding:
            return trial, float(length)
    return at, 0.0


def solve(
    problem: BalancingProblem,
    start: Array | None = None,
    max_steps: int = 200,
    residual: float = _EXACT,
    decrement: float | None = None,
) -> Solution:
    """Stop once the residual, and the Newton decrement if it has a limit, are that small.

    The decrement is about the mean square of the error that is left in the rows' scores.
    """
    at = _evaluate(problem, np.zeros(len(problem.moments)) if start is None else start)
    damping = _LEAST_DAMPING if problem.is_rough else _DAMPING
    model, previous, steps = None, np.inf, 0

    def result(converged: bool) -> Solution:
        imbalance = at.sums.gradient - problem.moments
        return Solution(at.x, imbalance, at.residual, steps, converged)

    while steps < max_steps and not _is_infeasible(problem, at):
        if at.residual <= residual and decrement is None:
            break
        if model is not None and problem.is_rough:
            step, gain = model.step(at)
            if gain > max(_SLOW * previous, decrement or 0.0) and model.moved > _MOVED:
                model = None
        if model is None or not problem.is_rough:
            model = _Model(problem, at, damping)
            step, gain = model.step(at)
        if at.residual <= residual and abs(gain) <= (decrement or 0.0):
            return result(True)
        trial, length = _line_search(problem, at, step, gain)
        is_rounding = not problem.is_rough and at.residual <= min(trial.residual, _ACCEPTED)
        if is_rounding or not length:
            break
        model.record(at, trial, np.sqrt(abs(gain)) if length == 1 else np.inf)
        damping = np.clip(damping / (10 if length == 1 else length), _LEAST_DAMPING, _MOST_DAMPING)
        at, previous, steps = trial, gain * (length == 1), steps + 1
    return result(decrement is None and at.residual <= max(residual, _ACCEPTED))
