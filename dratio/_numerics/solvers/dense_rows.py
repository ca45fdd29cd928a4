"""The sums that `balancing` needs, over rows whose features are a dense matrix in memory."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dratio._core.records import Array, record
from dratio._numerics.kernels.tiles import single
from dratio._numerics.solvers import balancing
from dratio._numerics.solvers.balancing import BalancingProblem, Sums
from dratio._numerics.solvers.link import Link

_NEGLIGIBLE = 0.1
"""A feature whose mean square is below this share of its ridge keeps only its diagonal term."""
_SINGLE_ROUNDING = 1e-7
_SINGLE_RIDGE = 30 * _SINGLE_ROUNDING
"""The error of a Hessian in float32, and the smallest ridge that does not drown in it."""
_PATH_DECREMENT, _PATH_STEPS = 2e-5, 30
"""Scores within half a percent, which is enough to compare one alpha with the next."""


@record
class DenseRows:
    features: Array
    """A column for each row, in float64 or float32."""
    rough: Array
    """The same in float32."""
    shares: Array
    """None is negative."""
    link: Link
    energy: Array
    """Each feature's mean square."""

    @classmethod
    def of(cls, features: Array, shares: Array, link: Link) -> "DenseRows":
        rough = features if features.dtype == np.float32 else single(features)
        return cls(features, rough, shares, link, np.square(rough) @ single(shares))

    def scores(self, x: Array) -> Array:
        return np.asarray(self.features.T @ x.astype(self.features.dtype), float)

    def sums(self, x: Array, ridge: Array | None = None) -> Sums:
        """Given the problem's ridge, the Hessian is a rough one."""
        conjugate, ratio, curvature = self.link.terms(self.scores(x))
        weights = np.minimum(self.shares * ratio + 1e-20, 1e20)  # Normal numbers in float32.
        gradient = self.features @ weights.astype(self.features.dtype)
        hessian = partial(self._hessian, curvature, ridge)
        return Sums(float(self.shares @ conjugate), gradient, hessian)

    def _hessian(self, curvature: Array, ridge: Array | None) -> Array:
        roots = np.sqrt(self.shares * np.where(curvature > 1e-12, curvature, 0.0))
        if ridge is None:
            scaled = self.features * roots
            return np.asarray(scaled @ scaled.T)
        kept = np.flatnonzero((self.energy > _NEGLIGIBLE * ridge) | (ridge == 0))
        is_single = ridge[ridge > 0].min(initial=np.inf) > _SINGLE_RIDGE and roots.max() < 1e10
        scaled = self.rough[kept] if is_single else self.features[kept].astype(float, copy=False)
        scaled *= roots.astype(scaled.dtype)
        hessian = np.diag(self.energy.astype(float))
        hessian[np.ix_(kept, kept)] = scaled @ scaled.T
        hessian[kept, kept] += _SINGLE_ROUNDING * is_single
        return hessian

    def rough_solution(self, moments: Array, ridge: Array, start: Array) -> balancing.Solution:
        problem = BalancingProblem(partial(self.sums, ridge=ridge), moments, ridge, is_rough=True)
        return balancing.solve(problem, start, _PATH_STEPS, np.inf, _PATH_DECREMENT)

    def path(self, moments: Array, alphas: Array) -> Iterator[Array]:
        """Rough solutions with each alpha as the ridge of all features but the last, a constant.

        Each starts a little ahead of the one before.
        """
        is_penalised = np.arange(len(moments)) < len(moments) - 1
        x = start = np.zeros(len(moments))
        for alpha in alphas:
            new = self.rough_solution(moments, alpha * is_penalised, start).x
            x, start = new, new + 0.7 * (new - x)
            yield x
