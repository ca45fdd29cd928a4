"""Weighted least squares on the features whose means a calibration sets."""

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Matrix

_RUN_CELLS = 2**21


class Regression:
    """It has an intercept, and the features may be collinear. The shares sum to 1."""

    def __init__(self, features: Matrix, shares: Array) -> None:
        self.features, self.shares, self.center = features, shares, shares @ features
        width = features.shape[1]
        runs = list(spans(len(shares), max(_RUN_CELLS // max(width, 1), 1)))
        gram = np.zeros((width, width))
        for run in runs:
            centered = dense(features[run]) - self.center
            gram += (centered.T * shares[run]) @ centered
        scale = np.sqrt(np.abs(gram.diagonal()))
        scale = np.where(scale > 1e-12 * np.abs(self.center), scale, np.inf)
        scales = np.outer(scale, scale)
        self._inverse = np.linalg.pinv(gram / scales, 1e-10, hermitian=True) / scales
        self.leverage = shares.copy()
        for run in runs:
            centered = dense(features[run]) - self.center
            self.leverage[run] *= 1 + np.einsum("ij,ij->i", centered @ self._inverse, centered)

    def slopes(self, values: Array) -> Array:
        centered = values - self.shares @ values
        return np.asarray(self._inverse @ ((self.shares * centered) @ self.features))

    def fit(self, values: Array, means: Array) -> tuple[float, Array]:
        """The fitted value at these means of the features, and the residuals."""
        slopes = self.slopes(values)
        intercept = self.shares @ values - self.center @ slopes
        return float(intercept + means @ slopes), values - intercept - self.features @ slopes

    def weights(self, means: Array) -> Array:
        """Those by which `fit` averages the values: the linear calibration to these means."""
        step = self._inverse @ (means - self.center)
        return np.asarray(self.shares * (1 + self.features @ step - self.center @ step))
