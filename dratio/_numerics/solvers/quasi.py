"""The dual problem of `dual`, solved with exact gradients and a rough Hessian.

The rough Hessian may come from a sample of the rows, or cover only the features that matter.
The last few steps correct it, as in L-BFGS, so the optimum is the exact one.
"""

from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from dratio._core.records import Array, record
from dratio._numerics.kernels.tiles import single
from dratio._numerics.solvers import dual

Inverse: TypeAlias = Callable[[Array], Array]
"""Multiplies by the inverse of a rough Hessian."""

_MEMORY = 10
_SLOW = 0.1  # A step that leaves more than this share of the decrement asks for a new Hessian.
_NEGLIGIBLE = 0.1
"""A feature whose mean square is below this share of its ridge keeps only its diagonal term."""
_SINGLE_RIDGE = 3e-6  # A smaller ridge would drown in the rounding of float32.


@record
class Curvature:
    """Rough Hessians over some rows, for any solution and ridge."""

    features: Array
    """A column for each row."""
    rough: Array
    """The same in float32."""
    shares: Array
    link: dual.Link
    energy: Array
    """Each feature's mean square."""

    @classmethod
    def of(cls, features: Array, shares: Array, link: dual.Link) -> "Curvature":
        rough = features if features.dtype == np.float32 else single(features)
        return cls(features, rough, shares, link, np.square(rough) @ single(shares))

    def inverse(self, x: Array, ridge: Array) -> Inverse:
        scores = x.astype(self.features.dtype) @ self.features
        curvature = self.link.terms(scores.astype(float))[2]
        roots = np.sqrt(self.shares * np.where(curvature > 1e-12, curvature, 0.0))
        kept = np.flatnonzero((self.energy > _NEGLIGIBLE * ridge) | (ridge == 0))
        is_rough = ridge[ridge > 0].min(initial=np.inf) > _SINGLE_RIDGE and roots.max() < 1e10
        scaled = self.rough[kept] if is_rough else self.features[kept].astype(float, copy=False)
        scaled *= roots.astype(scaled.dtype)
        upper, _ = dual.factor(scaled @ scaled.T, ridge[kept], 1e-7 if is_rough else 1e-12)
        diagonal = np.maximum(ridge + self.energy, 1e-12)

        def apply(vector: Array) -> Array:
            out = vector / diagonal
            if len(kept):
                out[kept] = lapack.dpotrs(upper, vector[kept])[0]
            return np.asarray(out)

        return apply


def _direction(gradient: Array, inverse: Inverse, history: deque[tuple[Array, Array]]) -> Array:
    """The two loops of L-BFGS. Each entry of the history is a step and its change of gradient."""
    vector, parts = -gradient, []
    for step, change in reversed(history):
        parts.append(step @ vector / (step @ change))
        vector = vector - parts[-1] * change
    vector = inverse(vector)
    for (step, change), part in zip(history, reversed(parts), strict=True):
        vector += (part - change @ vector / (step @ change)) * step
    return vector


def minimise(
    sums_at: dual.SumsAt,
    curvature: Curvature,
    moments: Array,
    ridge: Array,
    start: Array,
    max_iter: int,
    decrement: float,
    gradient_norm: float = np.inf,
) -> tuple[Array, int, bool]:
    """The last iterate, the number of steps, and whether both tolerances were met."""

    def evaluate(x: Array) -> tuple[float, Array]:
        at = sums_at(x, False)
        return at.value - moments @ x + 0.5 * ridge @ x**2, at.gradient - moments + ridge * x

    x, previous = start, np.inf
    value, gradient = evaluate(x)
    inverse, moved = curvature.inverse(x, ridge), 0.0
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    for steps in range(max_iter):
        step = _direction(gradient, inverse, history)
        gain = -float(gradient @ step)
        if gain > max(_SLOW * previous, decrement) and moved > 0.1:
            inverse, moved = curvature.inverse(x, ridge), 0.0
            history.clear()
            step = _direction(gradient, inverse, history)
            gain = -float(gradient @ step)
        is_solved = abs(gain) <= decrement and gradient @ gradient <= gradient_norm**2
        if is_solved or not gain > 0:
            return x, steps, bool(is_solved)
        length = 1.0
        while not (trial := evaluate(x + length * step))[0] <= dual.enough(value, length * gain):
            length /= 4
            if length < 1e-10:
                return x, steps, False
        step, change = length * step, trial[1] - gradient
        if step @ change > 0:
            history.append((step, change))
        # The root of the decrement is how far the rows' scores move, on average.
        moved += np.sqrt(gain) if length == 1 else np.inf
        x, previous = x + step, gain if length == 1 else 0.0
        value, gradient = trial
    return x, max_iter, False
