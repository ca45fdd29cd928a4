"""The exact size of a sample, and the mean and variance of each of its features."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix, record
from dratio._engine.reduction import Reduction, given
from dratio._numerics.kernels import scales


@record
class Moments:
    rows: int
    used_rows: int
    """The number of rows whose design weight is not zero."""
    chunks: int
    mass: float
    square_mass: float
    mean: Array
    variance: Array
    between: Array
    """The part of the variance that lies between the chunks' means."""
    negative_rows: int = 0
    """The number of rows whose design weight is negative. Model files do not keep it."""

    @property
    def effective_rows(self) -> float:
        return self.mass**2 / self.square_mass


def of_block(layout: Layout, block: Block) -> Moments:
    mass, weights = block.mass, block.weights
    if mass == 0:
        zeros = np.zeros(layout.features)
        return Moments(block.size, 0, 0, 0.0, 0.0, zeros, zeros, zeros)
    if layout.is_plain:
        mean, variance = scales.moments(block.rows, None if weights is None else weights / mass)
    else:
        mean, variance = layout.moments(dense(block.rows), block.row_weights())
    if weights is None:
        used_rows, square_mass = block.size, mass
    else:
        used_rows, square_mass = int(np.count_nonzero(weights)), float(weights @ weights)
    return Moments(block.size, used_rows, 1, mass, square_mass, mean, variance, 0 * mean)


def merge(a: Moments, b: Moments) -> Moments:
    share = b.mass / (a.mass + b.mass) if b.mass else 0.0
    difference = b.mean - a.mean
    apart = share * (1 - share) * difference**2
    return Moments(
        rows=a.rows + b.rows,
        used_rows=a.used_rows + b.used_rows,
        chunks=a.chunks + b.chunks,
        mass=a.mass + b.mass,
        square_mass=a.square_mass + b.square_mass,
        mean=a.mean + share * difference,
        variance=(1 - share) * a.variance + share * b.variance + apart,
        between=(1 - share) * a.between + share * b.between + apart,
    )


def _by_sign(layout: Layout, block: Block) -> list[Moments]:
    """A block's moments, taken apart for its positive and its negative weights.

    Taken together, the weights might sum to zero.
    """
    if block.weights is None or block.weights.min() >= 0:
        return [of_block(layout, block)]
    sizes = (np.maximum(sign * block.weights, 0) for sign in (1, -1))
    return [of_block(layout, replace(block, weights=own)) for own in sizes]


def _merge_by_sign(a: list[Moments], b: list[Moments]) -> list[Moments]:
    return [*map(merge, a, b), *a[len(b) :], *b[len(a) :]]


def _net(side: str, by_sign: list[Moments]) -> Moments:
    if len(by_sign) == 1:
        return by_sign[0]
    plus, minus = by_sign
    if plus.mass <= minus.mass * (1 + 1e-9):
        raise InputError(
            f"The {side}'s negative weights sum to {-minus.mass:.4g} and its positive ones to "
            f"{plus.mass:.4g}, so nothing is left. Check their signs."
        )
    net = merge(plus, replace(minus, mass=-minus.mass, rows=0, chunks=0))
    variance = np.maximum(net.variance, 0)
    return replace(net, variance=variance, between=plus.between, negative_rows=minus.used_rows)


def reduction(layout: Layout, side: str) -> Reduction[Layout, list[Moments], Moments]:
    return Reduction("moments", given(layout), _by_sign, _merge_by_sign, partial(_net, side))


def sorted_feature(moments: Moments, sample_features: Matrix) -> int | None:
    """The feature whose mean differs most between chunks, if by far more than chance."""
    if moments.chunks < 2:
        return None
    explained = moments.between / np.where(moments.variance > 0, moments.variance, np.inf)
    chance = chdtri(moments.chunks - 1, 1e-6 / len(explained)) / moments.effective_rows
    for feature in np.argsort(-explained)[:20]:
        values = dense(sample_features[:, [feature]])
        # One odd row in a small chunk is no sign of sorting.
        if explained[feature] > max(chance, 0.02) and (values != np.median(values)).sum() >= 20:
            return int(feature)
    return None
