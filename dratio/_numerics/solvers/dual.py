"""Damped Newton on the dual of penalised moment matching.

The primal is: minimise |E[w F] - mu|^2 / 2 + alpha E[penalty(w)] over 0 <= w <= cap, with the
moments of the last few features matched exactly. Its solution is w = link(features @ x), where
x minimises the smooth convex function

    E[conjugate(features @ x)] - moments @ x + sum(ridge * x^2) / 2.

The ridge is alpha on the kernel features and 0 on the exact ones. The expectations are sums over
source rows, which the caller provides, from memory or as tasks.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import cho_solve, lapack

from dratio._core.records import Array, record

_LOG_FLOOR = -600.0  # Keeps entropy weights positive, so that their logarithm exists.


@record
class Link:
    """The map from a row's score to its ratio that a penalty and a cap imply."""

    penalty: str
    cap: float

    def ratio(self, score: Array) -> Array:
        if self.penalty == "l2":
            return np.clip(1.0 + score, 0.0, self.cap)
        return np.minimum(np.exp(np.minimum(np.maximum(score, _LOG_FLOOR), 200.0)), self.cap)

    def slope(self, ratio: Array) -> Array:
        """The derivative of the penalty."""
        return ratio - 1.0 if self.penalty == "l2" else np.log(ratio)

    def terms(self, score: Array) -> tuple[Array, Array, Array]:
        """The conjugate of the penalty and its first two derivatives."""
        w = self.ratio(score)
        if self.penalty != "l2" and w.max(initial=0.0) < self.cap:
            return w, w, w
        inside = (w > 0) & (w < self.cap)
        if self.penalty == "l2":
            return w * score - 0.5 * (w - 1) ** 2, w, inside.astype(float)
        return w * (np.where(inside, 0.0, score - np.log(w)) + 1), w, w * inside


@record
class Sums:
    """Sums over source rows of the conjugate, its gradient, and its Hessian if asked for."""

    value: float
    gradient: Array
    hessian: Array | None


SumsAt: TypeAlias = Callable[[Array, bool], Sums]


def sums(
    features: Array, shares: Array, link: Link, x: Array, hessian: bool, rough: Array | None = None
) -> Sums:
    """`features` has a column for each source row. A float32 copy, `rough`, speeds the Hessian."""
    value, ratio, curvature = link.terms(x @ features)
    square = None
    if hessian:
        scaled = features if rough is None else rough
        roots = np.sqrt(shares * np.where(curvature > 1e-14, curvature, 0.0))
        scaled = scaled * roots.astype(scaled.dtype)
        square = scaled @ scaled.T
    return Sums(float(shares @ value), features @ (shares * ratio), square)


def add(a: Sums, b: Sums) -> Sums:
    square = None if a.hessian is None or b.hessian is None else a.hessian + b.hessian
    return Sums(a.value + b.value, a.gradient + b.gradient, square)


def enough(value: float, gain: float) -> float:
    """What a step must bring the objective down to, allowing for rounding."""
    return value - 1e-4 * gain + 1e-11 * (1 + abs(value))


def factor(hessian: Array, ridge: Array, damping: float) -> tuple[Array, bool]:
    """The upper Cholesky factor, as `cho_solve` takes it. The damping grows until there is one."""
    while True:
        matrix = hessian.astype(np.float64)
        matrix.flat[:: len(ridge) + 1] += ridge + damping
        upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
        if not failed or damping > 1e200:
            return upper, False
        damping *= 100


def newton(
    sums_at: SumsAt,
    moments: Array,
    ridge: Array,
    start: Array,
    max_iter: int | None = None,
    decrement: float = 1e-18,
) -> tuple[Array, int]:
    """Return the last iterate and the number of steps. Stop at the given Newton decrement.

    A Hessian costs far more than a gradient, so its factor is kept while it goes on cutting the
    decrement fast. Where the link is flat the Hessian can be singular; a step that had to be cut
    back raises a Levenberg damping, and a full step lowers it.
    """

    def evaluate(x: Array, hessian: bool) -> tuple[float, Array, Array | None]:
        at = sums_at(x, hessian)
        value = at.value - moments @ x + 0.5 * ridge @ x**2
        return value, at.gradient - moments + ridge * x, at.hessian

    x, damping, previous = start, 1e-13, np.inf
    value, gradient, hessian = evaluate(x, True)
    limit = max_iter or 200
    for steps in range(limit):
        if hessian is not None:
            cholesky = factor(hessian, ridge, damping)
        step = -cho_solve(cholesky, gradient, check_finite=False)
        gain = -float(gradient @ step)
        if hessian is None and gain > max(0.05 * previous, decrement):
            if 0.7 * previous < gain < 1e-13 and previous > 0:
                return x, steps  # Only rounding is left.
            cholesky = factor(evaluate(x, True)[2], ridge, damping)  # type: ignore[arg-type]
            step = -cho_solve(cholesky, gradient, check_finite=False)
            gain = -float(gradient @ step)
        if gain <= decrement or np.abs(x[ridge == 0]).max(initial=0.0) > 1e12:
            return x, steps
        length = 1.0
        while (trial := evaluate(x + length * step, False))[0] > enough(value, length * gain):
            length /= 4
            if length < 1e-20:
                return x, steps
        damping = max(damping / 10, 1e-13) if length == 1 else min(damping / length, 1.0)
        x, previous = x + length * step, gain if length == 1 else 0.0
        value, gradient, hessian = trial
    return x, limit
