"""Weighted least squares on the features whose means a calibration sets."""

from collections.abc import Iterator
from functools import partial
from operator import matmul

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Matrix
from dratio._engine.row_values import by_rows, kept, summed

_RUN_CELLS = 2**21


def _centered(center: Array, features: Matrix) -> Iterator[tuple[slice, Array]]:
    for run in spans(features.shape[0], max(_RUN_CELLS // max(len(center), 1), 1)):
        yield run, dense(features[run]) - center


def _gram(center: Array, features: Matrix, shares: Array) -> Array:
    gram = np.zeros((len(center), len(center)))
    for run, centered in _centered(center, features):
        gram += (centered.T * shares[run]) @ centered
    return gram


def _leverage(center: Array, inverse: Array, features: Matrix, shares: Array) -> Array:
    leverage = shares.copy()
    for run, centered in _centered(center, features):
        leverage[run] *= 1 + np.einsum("ij,ij->i", centered @ inverse, centered)
    return leverage


def _linear(slopes: Array, features: Matrix) -> Array:
    return np.asarray(features @ slopes)


class Regression:
    """A weighted regression with an intercept.

    Features may be collinear, and the weights sum to 1.
    """

    def __init__(self, features: Matrix, shares: Array) -> None:
        self.features, self.shares = features, shares
        self.center = summed(matmul, shares, features)
        gram = summed(partial(_gram, self.center), features, shares)
        scale = np.sqrt(np.abs(gram.diagonal()))
        scale = np.where(scale > 1e-12 * np.abs(self.center), scale, np.inf)
        scales = np.outer(scale, scale)
        self._inverse = np.linalg.pinv(gram / scales, 1e-10, hermitian=True) / scales
        self.leverage = kept(
            by_rows(partial(_leverage, self.center, self._inverse), features, shares)
        )

    def _times(self, slopes: Array) -> Array:
        return by_rows(partial(_linear, slopes), self.features)

    def slopes(self, values: Array) -> Array:
        centered = values - self.shares @ values
        return np.asarray(self._inverse @ summed(matmul, self.shares * centered, self.features))

    def fit(self, values: Array, means: Array) -> tuple[float, Array]:
        """The fitted value at these means of the features, and the residuals."""
        slopes = self.slopes(values)
        intercept = self.shares @ values - self.center @ slopes
        return float(intercept + means @ slopes), kept(values - intercept - self._times(slopes))

    def weights(self, means: Array) -> Array:
        """The weights by which `fit` averages the values: the linear calibration to these means."""
        step = self._inverse @ (means - self.center)
        return np.asarray(self.shares * (1 + self._times(step) - self.center @ step))
