"""Proximal Newton on the dual of calibration.

With E the mean over the source under its design weights d, and b the base ratio, the primal is

    minimise    E[r log(r / b) - r + stiffness * d * r^2 / 2]
    subject to  low <= r <= high  and  |E[r F] - goals| <= tolerances.

Its solution is r = ratio(F @ x), where x minimises the convex function

    E[conjugate(F @ x)] - goals @ x + tolerances @ |x|.

With a flat base, no stiffness and no bounds, that is raking.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import wrightomega

from dratio._core.jit import jit
from dratio._core.records import Array, record
from dratio._methods.calibration.features import Features

_AIM = 1e-11
_ACCEPTED = 1e-8
"""How far a mean may be from where it must be, as a share or in standard deviations."""
_STEPS = 150


@record
class Link:
    """The map from a row's score to its ratio. Each field is one number, or one for each row."""

    log_base: Array | float
    low: Array | float
    high: Array | float
    stiffness: Array | float | None = None
    """Times the design weight."""

    def ratio(self, scores: Array) -> Array:
        logs = scores + self.log_base
        if self.stiffness is not None:
            logs -= wrightomega(logs + np.log(np.maximum(self.stiffness, 1e-300)))
        ratio = np.exp(logs.clip(-230, 100, out=logs), out=logs)
        return np.asarray(ratio.clip(self.low, self.high, out=ratio))

    def _is_exponential(self, ratio: Array) -> bool:
        """No row is at a bound or held back, so each derivative of the conjugate is the ratio."""
        is_inside = ratio.min() > np.max(self.low) and ratio.max() < min(np.min(self.high), 1e40)
        return self.stiffness is None and bool(is_inside)

    def conjugate(self, scores: Array, ratio: Array) -> Array:
        if self._is_exponential(ratio):
            return ratio
        slope = scores + self.log_base - np.log(ratio) + 1
        return ratio * (slope if self.stiffness is None else slope - self.stiffness * ratio / 2)

    def curvature(self, ratio: Array) -> Array:
        if self._is_exponential(ratio):
            return ratio
        free = ratio if self.stiffness is None else ratio / (1 + self.stiffness * ratio)
        return free * ((ratio > self.low) & (ratio < self.high))


@record
class Problem:
    features: Features
    shares: Array
    link: Link
    goals: Array
    """The last, that of the constant, is 1."""
    tolerances: Array


@record
class Solution:
    x: Array
    scores: Array
    ratio: Array
    value: float
    gaps: Array
    """Each feature's weighted mean, less its goal."""
    residual: float

    @property
    def solved(self) -> bool:
        return self.residual <= _ACCEPTED


def _at(problem: Problem, x: Array) -> Solution:
    scores = problem.features.scores(x)
    ratio = problem.link.ratio(scores)
    value = problem.shares @ problem.link.conjugate(scores, ratio)
    value += problem.tolerances @ np.abs(x) - problem.goals @ x
    gaps = problem.features.sums(problem.shares * ratio) - problem.goals
    slack = np.where(
        x == 0,
        np.maximum(np.abs(gaps) - problem.tolerances, 0),
        gaps + problem.tolerances * np.sign(x),
    )
    return Solution(x, scores, ratio, float(value), gaps, float(np.abs(slack).max()))


@jit()
def _descend(hessian: Array, gradient: Array, tolerances: Array, z: Array, sweeps: int) -> None:
    """Coordinate descent on a quadratic plus tolerances @ |z|. `gradient` is kept up with `z`."""
    for _ in range(sweeps):
        for j in range(len(z)):
            pull = hessian[j, j] * z[j] - gradient[j]
            moved = np.sign(pull) * max(abs(pull) - tolerances[j], 0.0) / hessian[j, j]
            if moved != z[j]:
                for k in range(len(z)):
                    gradient[k] += (moved - z[j]) * hessian[j, k]
                z[j] = moved


def _solved(matrix: Array, vector: Array) -> Array:
    return np.asarray(cho_solve(cho_factor(matrix, check_finite=False), vector, check_finite=False))


def _next_point(hessian: Array, at: Solution, tolerances: Array) -> Array:
    """Minimise the quadratic model: descent finds the signs, and a solve finishes for those."""
    if not tolerances.any():
        return at.x - _solved(hessian, at.gaps)
    z, gradient = at.x.copy(), at.gaps.copy()
    for _ in range(30):
        _descend(hessian, gradient, tolerances, z, 5)
        free = np.flatnonzero((z != 0) | (tolerances == 0))
        step = -_solved(hessian[np.ix_(free, free)], (gradient + tolerances * np.sign(z))[free])
        crosses = (tolerances[free] > 0) & (z[free] * (z[free] + step) < 0)
        reach = -z[free][crosses] / step[crosses]
        z[free] += reach.min(initial=1.0) * step
        if crosses.any():
            z[free[crosses][reach.argmin()]] = 0.0
        gradient = at.gaps + hessian @ (z - at.x)
        if not crosses.any() and (np.abs(gradient) <= tolerances + _AIM)[z == 0].all():
            break
    return z


def _is_hopeless(problem: Problem, at: Solution, largest_cost: float) -> bool:
    """The dual proves that no ratio meets the constraints."""
    needed = problem.goals @ at.x - problem.tolerances @ np.abs(at.x)
    beyond_every_row = needed > at.scores.max() + 1e-9 * (1 + np.abs(at.x).sum())
    return bool(beyond_every_row or -at.value > largest_cost)


def solve(problem: Problem, start: Array | None = None) -> Solution:
    """The last iterate. If it is not `solved`, its x leans on the constraints that conflict."""
    link, counted = problem.link, problem.shares > 0
    largest_cost = np.inf
    if link.stiffness is None:
        highest = np.minimum(link.high, 1 / np.where(counted, problem.shares, 1.0))
        largest_cost = float((np.log(highest) - link.log_base).max())
    at = _at(problem, np.zeros(problem.features.size) if start is None else start)
    caution = 1e-2
    for _ in range(_STEPS):
        if at.residual <= _AIM or _is_hopeless(problem, at, largest_cost):
            break
        hessian = problem.features.products(problem.shares * link.curvature(at.ratio))
        # Cells of one table sum to the constant, so the Hessian is singular without a damping.
        damping = caution * at.residual + 1e-11 * hessian.diagonal() + 1e-14
        hessian[np.diag_indices_from(hessian)] += damping
        point = _next_point(hessian, at, problem.tolerances)
        gain = at.gaps @ (at.x - point) + problem.tolerances @ (np.abs(at.x) - np.abs(point))
        length, rounding = 1.0, 1e-13 * (1 + abs(at.value) + np.abs(at.x).max())
        trial = _at(problem, point)
        while trial.value > at.value - 1e-4 * length * gain + rounding and length > 1e-12:
            length /= 4
            trial = _at(problem, at.x + length * (point - at.x))
        if at.solved and trial.residual >= at.residual:
            break
        caution = max(caution / 10, 1e-9) if length == 1 else min(caution / length, 1e3)
        at = trial
    return at
