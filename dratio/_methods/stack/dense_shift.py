"""Learners for a shift that is spread thinly over many columns, as in images, text or embeddings.

They see every feature on the scale of its range, so that rare values stay small.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from dratio._core.arrays import stored_as
from dratio._core.layout import Layout
from dratio._core.records import Array, Matrix, record
from dratio._methods import tuner
from dratio._methods.fits import KernelSum, standardise
from dratio._methods.kmm import penalised
from dratio._methods.stack import logistic
from dratio._methods.stack.additive import Additive
from dratio._methods.stack.kernel import KernelScore, whitened
from dratio._methods.stack.training import Labels, Score, Training
from dratio._numerics.kernels import lowrank, scales
from dratio._numerics.kernels.tiles import Kernel
from dratio._numerics.kernels.warp import Warp, fit_warp
from dratio._numerics.solvers.link import Link

_SCALING_ROWS = 3000
_LANDMARKS = 400
_RIDGES = 10 ** np.arange(3, -2.1, -0.5)
_KMM_ALPHAS = 10 ** np.arange(-1, -7, -1 / 3)
_KMM_ROWS = 4096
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

    def at_features(self, features: Matrix) -> Array:
        return self.model(features) + self.intercept

    def __call__(self, rows: Matrix) -> Array:
        return self.at_features(self.features(rows))


def _best_on_path(path: Iterator[Array], held_out: Matrix, labels: Labels) -> Array:
    """The coefficients, the last an intercept, whose held-out deviance is lowest."""
    seen: list[Array] = []

    def deviances() -> Iterator[float]:
        for theta in path:
            seen.append(theta)
            yield labels.deviance(held_out @ theta[:-1] + theta[-1])

    best = int(tuner.walk(deviances(), _CHANCE).argmin())
    return seen[best]


def _ridge_path(features: Matrix, labels: Labels) -> Iterator[Array]:
    features = (10 * features).astype(np.float32)

    def objective(theta: Array, ridge: float) -> tuple[float, Array]:
        score = features @ theta[:-1].astype(np.float32) + theta[-1]
        slope = labels.weights * (expit(score + labels.prior) - labels.is_target)
        gradient = np.append(slope.astype(np.float32) @ features + ridge * theta[:-1], slope.sum())
        return float(labels.deviance(score) + ridge * theta[:-1] @ theta[:-1]) / 2, gradient

    yield (theta := np.zeros(features.shape[1] + 1))
    for ridge in _RIDGES:
        limits = {"maxiter": 25, "ftol": 1e-5}
        theta = minimize(objective, theta, (ridge,), "L-BFGS-B", jac=True, options=limits).x
        yield np.append(10 * theta[:-1], theta[-1])


def fit_linear(training: Training, held_out: Training) -> tuple[Linear, float]:
    """Here and below, the rows are scaled features, and the result is a model and an intercept."""
    path = _ridge_path(training.rows, training.labels)
    theta = _best_on_path(path, held_out.rows, held_out.labels)
    return Linear(theta[:-1]), float(theta[-1])


def _landmarks(rows: Matrix) -> Matrix:
    """The first rows. Few dimensions need few."""
    return rows[: min(_LANDMARKS, 100 + 2 * rows.shape[1])]


def _median_kernel(points: Matrix) -> Kernel:
    return Kernel("gaussian", scales.median_distance(points[:256]))


def fit_round_kernel(training: Training, _: Training) -> tuple[KernelSum, float]:
    """Logistic regression on kernels that are as wide in every feature."""
    part = lowrank.exact(_median_kernel(training.rows), _landmarks(training.rows), 1e-4)
    fitted = logistic.fit(*whitened([part], training.rows), training.labels)
    return KernelSum(part.basis, part.coefficients(fitted.coefficients)), fitted.intercept


def fit_kmm(training: Training, held_out: Training) -> tuple[KernelSum, float]:
    """Kernel mean matching with the entropy penalty."""
    source, target = training.side(False).head(_KMM_ROWS), training.side(True).head(4 * _KMM_ROWS)
    held_out = held_out.take(slice(_KMM_ROWS))
    part = lowrank.exact(_median_kernel(source.rows), _landmarks(source.rows), 1e-5)
    solutions = penalised.path(part, Link("entropy", 1000.0), _KMM_ALPHAS, source, target)
    path = (np.append(part.coefficients(x[:-1]), x[-1]) for x in solutions)
    theta = _best_on_path(path, part.basis.matrix(held_out.rows).T, held_out.labels)
    return KernelSum(part.basis, theta[:-1]), float(theta[-1])


def fit_kmm_like(learned: KernelScore, training: Training, held_out: Training) -> KernelScore:
    """Kernel mean matching in the coordinates that the kernel learner found."""
    model, intercept = fit_kmm(training.mapped(learned.points), held_out.mapped(learned.points))
    rest = Additive(intercept, ())
    return replace(learned, bases=(model.basis,), coefficients=(model.theta,), rest=rest)


FITS: dict[str, Callable[[Training, Training], tuple[Linear | KernelSum, float]]] = {
    "linear": fit_linear,
    "round kernel": fit_round_kernel,
    "kmm": fit_kmm,
}
