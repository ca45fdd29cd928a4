"""The quadratic programme of kernel mean matching, and a check of any answer to it."""

import numpy as np

from dratio._core.records import Array, record

TOLERANCE = 1e-6
"""The largest optimality residual that counts as solved."""


@record
class BoxQP:
    """Minimise v'Kv / 2 - kappa'v subject to 0 <= v <= upper and low <= sum(v) <= high.

    `kappa` is given at each solve. v is a row's share of the weight, so it sums to about 1.
    """

    gram: Array
    upper: Array
    low: float
    high: float


@record
class QPSolution:
    """What a solver found. `residual` comes from the independent check."""

    x: Array
    residual: float
    iterations: int
    solver: str

    @property
    def solved(self) -> bool:
        return bool(self.residual <= TOLERANCE)


def project(v: Array, upper: Array, low: float, high: float) -> Array:
    """The nearest feasible point: v shifted by one number, then clipped."""
    clipped = np.clip(v, 0.0, upper)
    goal = min(max(clipped.sum(), low), high)
    if goal == clipped.sum():
        return clipped
    # The clipped sum is piecewise linear in the shift, with a kink where each bound is met.
    kinks = np.concatenate([-v, np.minimum(upper, 2 * high) - v])
    order = np.argsort(kinks)
    slopes = np.cumsum(np.repeat([1.0, -1.0], len(v))[order])
    sums = np.concatenate([[0.0], np.cumsum(slopes[:-1] * np.diff(kinks[order]))])
    return np.clip(v + np.interp(goal, sums, kinks[order]), 0.0, upper)


def stationarity(v: Array, gradient: Array, upper: Array, low: float, high: float) -> float:
    """How far one projected gradient step moves v, in its largest entry.

    It is zero at the optimum of any convex objective over this set, and only there.
    """
    if not (np.isfinite(v).all() and np.isfinite(gradient).all()):
        return np.inf
    return float(np.abs(v - project(v - gradient, upper, low, high)).max())


def residual(qp: BoxQP, kappa: Array, v: Array) -> float:
    return stationarity(v, qp.gram @ v - kappa, qp.upper, qp.low, qp.high)
