"""The exact size of a sample, and the mean and variance of each of its features."""

import numpy as np
from scipy.special import chdtri

from dratio._core.arrays import dense
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix, record
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._numerics.kernels import scales


@record
class Moments:
    rows: int
    used_rows: int
    """Those whose design weight is not zero."""
    chunks: int
    mass: float
    square_mass: float
    mean: Array
    variance: Array
    between: Array
    """The part of the variance that lies between the chunks' means."""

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
    gap = b.mean - a.mean
    apart = share * (1 - share) * gap**2
    return Moments(
        rows=a.rows + b.rows,
        used_rows=a.used_rows + b.used_rows,
        chunks=a.chunks + b.chunks,
        mass=a.mass + b.mass,
        square_mass=a.square_mass + b.square_mass,
        mean=a.mean + share * gap,
        variance=(1 - share) * a.variance + share * b.variance + apart,
        between=(1 - share) * a.between + share * b.between + apart,
    )


def reduction(layout: Layout) -> Reduction[Layout, Moments, Moments]:
    return Reduction("moments", given(layout), of_block, merge, unchanged)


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
