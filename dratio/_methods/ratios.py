"""Small fitted ratio functions, and ways to combine them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.records import Array, Block, Matrix, record
from dratio._methods import held_out
from dratio._methods.kde.mixture import Density
from dratio._numerics.kernels.tiles import Kernel


@record
class Capped:
    """min(factor x function, cap)."""

    function: Callable[[Matrix], Array]
    factor: float
    cap: float

    def __call__(self, rows: Matrix) -> Array:
        return np.minimum(self.factor * self.function(rows), self.cap)


def normalising_factor(ratio: Array, weights: Array, cap: float) -> float | None:
    """The factor after which the capped ratio has a weighted mean of 1, if there is one."""
    capped, shares = np.zeros(len(ratio), bool), weights / weights.sum()
    while (free := shares[~capped] @ ratio[~capped]) > 1e-200:
        factor = (1 - min(cap, 1e300) * shares[capped].sum()) / free
        if not (over := ~capped & (factor * ratio > cap * (1 + 1e-12))).any():
            return float(factor)
        capped |= over
    return None


@record
class Blend:
    """A weighted mean of ratio functions."""

    functions: tuple[Callable[[Matrix], Array], ...]
    shares: Array

    def __call__(self, rows: Matrix) -> Array:
        total = np.zeros(rows.shape[0])
        for function, share in zip(self.functions, self.shares, strict=True):
            total += share * function(rows)
        return total


@record
class Odds:
    """The odds of a linear logistic model."""

    coefficients: Array
    intercept: float

    def __call__(self, rows: Matrix) -> Array:
        return np.exp(np.clip(rows @ self.coefficients + self.intercept, -100, 100))


@record
class Standardised:
    """A function of (rows - center) / scale. Sparse rows are not centred."""

    function: Any
    center: Array | None
    scale: Array

    def inputs(self, rows: Matrix) -> Matrix:
        if self.center is None:
            return sparse.csr_array(rows) @ sparse.diags_array(1 / self.scale)
        return (rows - self.center) / self.scale

    def __call__(self, rows: Matrix) -> Array:
        return self.function(self.inputs(rows))


@record
class Quotient:
    """(target + floor) / (source + floor). Where both densities vanish it tends to 1."""

    target: Density
    source: Density
    log_floor: float

    def __call__(self, rows: Matrix) -> Array:
        top, bottom = (
            np.logaddexp(density(rows), self.log_floor) for density in (self.target, self.source)
        )
        return np.exp(np.clip(top - bottom, -100, 100))


FLOOR_QUANTILE = 0.02
"""The floor of a `Quotient` is the source's density at this quantile of its own rows."""


def quotient_loss(kernel: Kernel, source: Block, target: Block) -> float:
    """The held-out loss of the quotient of two full KDEs."""
    losses = []
    for (inner, inner_out), (outer, outer_out) in zip(
        held_out.splits(source), held_out.splits(target), strict=True
    ):
        bases = [kernel.at(block.rows) for block in (inner_out, outer_out)]
        bottoms, tops = (
            [basis.sums(block.rows, block.shares()) for basis in bases] for block in (inner, outer)
        )
        floor = np.quantile(bottoms[0], FLOOR_QUANTILE) + 1e-300
        at_source, at_target = (
            (top + floor) / (bottom + floor) for top, bottom in zip(tops, bottoms, strict=True)
        )
        mean = inner_out.shares() @ at_source
        losses.append(held_out.loss(at_source / mean, inner_out, at_target / mean, outer_out))
    return float(np.mean(losses))
