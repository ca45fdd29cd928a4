"""What one pass learns about a sample: exact column moments, and a bounded random sample."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from dratio._core.arrays import dense, stack, stored_as
from dratio._core.hashing import row_numbers, uniforms
from dratio._core.records import Array, Block, Matrix, record
from dratio._numerics.kernels.scales import moments


@record
class Draw:
    """How to sample: keep the `size` rows with the smallest random keys."""

    size: int
    seed: int
    rows: int | None
    """All the rows, if known. Each chunk can then drop those that cannot be among the smallest."""
    sparse: bool = False


@record
class Survey:
    rows: int
    chunks: int
    mass: float
    square_mass: float
    mean: Array
    variance: Array
    between: Array
    """The part of the variance that lies between the chunks' means."""
    limit: int
    keys: Array
    numbers: Array
    sample_rows: Matrix
    sample_weights: Array

    @property
    def effective_rows(self) -> float:
        return self.mass**2 / self.square_mass

    def order(self, limit: int | None = None) -> Array:
        """Sample positions in random order, so that any prefix is a random sample too."""
        return np.argsort(self.keys)[:limit]

    def sample(self, limit: int | None = None) -> Block:
        return Block(self.sample_rows, self.sample_weights).take(self.order(limit))


def _smallest(keys: Array, count: int) -> Array:
    return (
        np.arange(len(keys))
        if len(keys) <= count
        else np.sort(np.argpartition(keys, count)[:count])
    )


def on_block(draw: Draw, block: Block) -> Survey | None:
    if block.mass == 0:
        return None
    weights, numbers = block.row_weights(), row_numbers(block)
    mean, variance = moments(block.rows, weights / block.mass)
    keys = uniforms(numbers, draw.seed)
    if block.weights is not None:
        kept = np.flatnonzero(weights)
    elif draw.rows:
        kept = np.flatnonzero(keys < (draw.size + 8 * draw.size**0.5 + 30) / draw.rows)
    else:
        kept = np.arange(block.size)
    kept = kept[_smallest(keys[kept], draw.size)]
    rows = stored_as(block.rows[kept], draw.sparse)
    totals = block.size, 1, block.mass, float(weights @ weights)
    sample = keys[kept], numbers[kept], rows, weights[kept]
    return Survey(*totals, mean, variance, np.zeros_like(mean), draw.size, *sample)


def merge(a: Survey, b: Survey) -> Survey:
    share = b.mass / (a.mass + b.mass)
    gap = b.mean - a.mean
    apart = share * (1 - share) * gap**2
    keys = np.concatenate([a.keys, b.keys])
    kept = _smallest(keys, a.limit)
    left, right = kept[kept < len(a.keys)], kept[kept >= len(a.keys)] - len(a.keys)
    return replace(
        a,
        rows=a.rows + b.rows,
        chunks=a.chunks + b.chunks,
        mass=a.mass + b.mass,
        square_mass=a.square_mass + b.square_mass,
        mean=a.mean + share * gap,
        variance=(1 - share) * a.variance + share * b.variance + apart,
        between=(1 - share) * a.between + share * b.between + apart,
        keys=keys[kept],
        numbers=np.concatenate([a.numbers, b.numbers])[kept],
        sample_rows=stack([a.sample_rows[left], b.sample_rows[right]]),
        sample_weights=np.concatenate([a.sample_weights, b.sample_weights])[kept],
    )


def cut(survey: Survey, limit: int) -> Survey:
    """The same survey with a smaller sample."""
    kept = _smallest(survey.keys, limit)
    names = "keys", "numbers", "sample_rows", "sample_weights"
    return replace(survey, limit=limit, **{name: getattr(survey, name)[kept] for name in names})


def with_sample(original: Survey, drawn: Survey, places: list[int | None]) -> Survey:
    """A survey of the original's sample in another encoding, with the original's exact figures.

    `places` gives each feature's position in the original, where it has one.
    """
    mean, variance = drawn.mean.copy(), drawn.variance.copy()
    for feature, place in enumerate(places):
        if place is not None:
            mean[feature], variance[feature] = original.mean[place], original.variance[place]
    totals = replace(
        drawn, rows=original.rows, mass=original.mass, square_mass=original.square_mass
    )
    return replace(totals, mean=mean, variance=variance, between=0 * mean)


def sorted_column(survey: Survey) -> int | None:
    """The column whose mean differs most between chunks, if by far more than chance."""
    if survey.chunks < 2:
        return None
    explained = survey.between / np.where(survey.variance > 0, survey.variance, np.inf)
    chance = chdtri(survey.chunks - 1, 1e-6 / len(explained)) / survey.effective_rows
    for column in np.argsort(-explained)[:20]:
        values = dense(survey.sample_rows[:, [column]])
        # One odd row in a small chunk is no sign of sorting.
        if explained[column] > max(chance, 0.02) and (values != np.median(values)).sum() >= 20:
            return int(column)
    return None
