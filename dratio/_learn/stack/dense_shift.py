"""Learners for a shift that is spread thinly over many columns, as in images, text or embeddings.

They see every feature on the scale of its range, so that rare values stay small.
"""

import numpy as np
from scipy import sparse

from dratio._core.arrays import stored_as
from dratio._core.layout import Layout
from dratio._core.records import Array, Matrix, record
from dratio._learn import tuner
from dratio._learn.fits import KernelSum, standardise
from dratio._learn.stack.kernel import whitened
from dratio._learn.terms import Score
from dratio._learn.training import Training
from dratio._numerics import glm
from dratio._numerics.kernels import lowrank, scales
from dratio._numerics.kernels.tiles import Kernel, squared_distances
from dratio._numerics.kernels.warp import Warp, fit_warp

_SCALING_ROWS = 3000
_CELLS = 2**26
_LANDMARKS = 400
_NEIGHBOURS, _NEIGHBOURHOOD_ROWS = 5, 2000
_RIDGES = 10 ** np.arange(3, -2.1, -0.5)
_CHANCE = 2.0  # A rise in held-out deviance that ends a path.


@record
class Scaled:
    """Turns encoded rows into features whose total variance is 1."""

    layout: Layout
    warp: Warp | None
    center: Array | None
    scale: Array

    @classmethod
    def of(cls, training: Training) -> "Scaled":
        layout = training.layout
        rows = stored_as(layout.expand(training.rows[:_SCALING_ROWS]), layout.expanded().sparse)
        warp = fit_warp(rows)
        rows = rows if warp is None else warp(rows)
        mean, variance = scales.moments(rows, np.full(rows.shape[0], 1 / rows.shape[0]))
        deviation, extent = scales.spreads(rows)
        if layout.expanded().sparse:  # Most sparse features are very rare, and would add up.
            extent = extent * np.sqrt(extent / deviation)
        spread = max(float(np.sqrt((variance / extent**2).sum())), 1e-6)
        return cls(layout, warp, None if layout.expanded().sparse else mean, extent * spread)

    def __call__(self, rows: Matrix) -> Matrix:
        features = stored_as(self.layout.expand(rows), self.center is None)
        features = standardise(
            features if self.warp is None else self.warp(features), self.center, self.scale
        )
        return np.clip(features, -1e3, 1e3) if isinstance(features, np.ndarray) else features


@record
class Linear:
    coefficients: Array

    def __call__(self, features: Matrix) -> Array:
        return features @ self.coefficients


@record
class DenseScore(Score):
    features: Scaled
    model: Linear | KernelSum
    intercept: float
    on_rows: bool = True
    """Any kernels are centred on rows of the data, as they were up to model format 3."""

    @property
    def holds_rows(self) -> bool:
        return self.on_rows and isinstance(self.model, KernelSum)

    def __call__(self, rows: Matrix) -> Array:
        return self.model(self.features(rows)) + self.intercept


def affordable(training: Training) -> Training:
    layout = training.layout
    width = _LANDMARKS if layout.expanded().sparse else max(layout.features, _LANDMARKS)
    return training.take(slice(_CELLS // width))


def fit_linear(training: Training) -> DenseScore:
    """The validation rows choose the ridge, and then join the others."""
    features = Scaled.of(training)
    scaled = training.mapped(lambda rows: (10 * features(rows)).astype(np.float32))
    inner, judges = scaled.take(~scaled.validation), scaled.take(scaled.validation)
    path = glm.ridge_path(inner.rows, inner.response, _RIDGES, 25, 1e-5)
    deviances = (judges.response.deviance(judges.rows @ x[:-1] + x[-1]) for x in path)
    best = int(tuner.walk(deviances, _CHANCE).argmin())
    theta = next(glm.ridge_path(scaled.rows, scaled.response, _RIDGES[[best]], 40, 1e-6))
    return DenseScore(features, Linear(10 * theta[:-1]), float(theta[-1]))


def _landmarks(rows: Matrix) -> Matrix:
    """Means of a few neighbouring rows each, so that a model holds no row of the data."""
    near, count = rows[:_NEIGHBOURHOOD_ROWS], min(_LANDMARKS, 100 + 2 * rows.shape[1])
    squares = squared_distances(near[:count], near, np.ones(rows.shape[1]))
    nearest = np.argsort(squares, axis=1, kind="stable")[:, :_NEIGHBOURS]
    starts, size = np.arange(len(nearest) + 1) * nearest.shape[1], nearest.shape[1]
    means = sparse.csr_array(
        (np.full(nearest.size, 1 / size), nearest.ravel(), starts), squares.shape
    )
    return means @ near


def _median_kernel(points: Matrix) -> Kernel:
    return Kernel("gaussian", scales.median_distance(points[:256]))


def fit_round_kernel(training: Training) -> DenseScore:
    """Logistic regression on kernels that are as wide in every feature."""
    training = training.mapped(features := Scaled.of(training))
    part = lowrank.exact(_median_kernel(training.rows), _landmarks(training.rows), 1e-4)
    fitted = glm.fit(*whitened([part], training.rows), training.response)
    return DenseScore(
        features, KernelSum(part.basis, part.coefficients(fitted.dense)), fitted.intercept, False
    )
