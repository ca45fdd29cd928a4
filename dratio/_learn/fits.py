"""Small fitted ratios, and ways to combine them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._core.records import Array, Matrix, record
from dratio._data.dataset import Dataset
from dratio._engine.row_values import summed
from dratio._learn.learner import Attribute, Learned, RatioFit, Variable
from dratio._numerics.kernels.tiles import Basis

SMALLEST_RATIO = 1e-100
"""No ratio is exactly 0, so that its logarithm is finite."""


@record
class Capped(RatioFit):
    """min(factor x function, cap)."""

    function: RatioFit
    factor: float
    cap: float

    def __call__(self, rows: Matrix) -> Array:
        return np.clip(self.factor * self.function(rows), SMALLEST_RATIO, self.cap)


def _beside_cap(ratio: Array, weights: Array, factor: float, cap: float) -> tuple[Any, Any, int]:
    """The weighted sum of the ratio below the cap, and the weight and number of the other rows."""
    is_over = factor * ratio > cap * (1 + 1e-12)
    return weights @ np.where(is_over, 0.0, ratio), weights @ is_over, is_over.sum()


def normalising_factor(ratio: Array, weights: Array, cap: float) -> float | None:
    """The factor after which the capped ratio has a weighted mean of 1, if there is one."""
    factor, capped, total = 0.0, 0, weights.sum()
    while True:
        free, at_cap, count = summed(_beside_cap, ratio, weights, factor, cap)
        if factor and count <= capped:
            return factor
        if not free / total > 1e-200:
            return None
        factor, capped = float((total - min(cap, 1e300 / total) * at_cap) / free), count
        if cap == np.inf:
            return factor


@record
class Blend(RatioFit):
    """A weighted mean of ratio functions."""

    functions: tuple[RatioFit, ...]
    shares: Array

    def __call__(self, rows: Matrix) -> Array:
        total = np.zeros(rows.shape[0])
        for function, share in zip(self.functions, self.shares, strict=True):
            total += share * function(rows)
        return total


@record
class Odds(RatioFit):
    """The odds of a linear logistic model."""

    coefficients: Array
    intercept: float

    def __call__(self, rows: Matrix) -> Array:
        return np.exp(np.clip(rows @ self.coefficients + self.intercept, -100, 100))


@record
class Standardised(RatioFit):
    """A function of (rows - center) / scale. Sparse rows are not centred."""

    function: RatioFit
    center: Array | None
    scale: Array

    def __call__(self, rows: Matrix) -> Array:
        return self.function(standardise(rows, self.center, self.scale))


def standardise(rows: Matrix, center: Array | None, scale: Array) -> Matrix:
    if center is None:
        return sparse.csr_array(rows) @ sparse.diags_array(1 / scale)
    return (dense(rows) - center) / scale


@record
class KernelSum(RatioFit):
    basis: Basis
    theta: Array

    def __call__(self, rows: Matrix) -> Array:
        return self.basis.expand(rows, self.theta)


def normalised(
    source: Dataset,
    fit: RatioFit,
    cap: float,
    attributes: Mapping[str, Attribute],
    diagnostics: Mapping[str, Variable],
    ratio: Array | None = None,
    rescale: bool = True,
) -> Learned:
    """Scale the fit to a mean of 1 over the source, with no value above the cap."""
    ratio = source.apply(fit) if ratio is None else ratio
    factor = normalising_factor(ratio, source.design_weights(), cap)
    if factor is None and (rescale or not ratio.any()):
        raise InputError(
            "The fitted ratio is 0 at nearly every source row, so it cannot have a mean of 1: the "
            "samples do not overlap. Narrow the target, or widen any bandwidth that you gave."
        )
    factor = factor if rescale and factor else 1.0
    scaled = np.clip(factor * ratio, SMALLEST_RATIO, cap)
    return Learned(scaled, Capped(fit, factor, cap), attributes, diagnostics, cap)


def blanked(columns: Array, rows: Matrix) -> Matrix:
    """With these columns set to 0."""
    is_kept = ~np.isin(np.arange(rows.shape[1]), columns)
    if isinstance(rows, np.ndarray):
        return np.where(is_kept, rows, 0.0)
    return sparse.csr_array(rows.multiply(is_kept))


@record
class Ignoring(RatioFit):
    """A fit to rows that were `blanked`."""

    columns: Array
    fit: RatioFit

    def __call__(self, rows: Matrix) -> Array:
        return self.fit(blanked(self.columns, rows))
