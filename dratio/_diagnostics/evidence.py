"""What a fit keeps of the data, from which every check is made."""

from dratio._core.arrays import stack, stored_as
from dratio._core.hashing import row_numbers
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.moments import Moments
from dratio._data.target import Target
from dratio._numerics.kernels.scales import median_distance, tempered_deviation
from dratio._numerics.kernels.tiles import Kernel

CHECK_ROWS = 2048
"""Rows a side in the checks that compare every row with every other."""


@record
class Side:
    layout: Layout
    moments: Moments
    sample: Block
    """Encoded rows in random order, with their design weights and numbers."""

    @classmethod
    def of(cls, data: Target) -> "Side":
        return cls(data.layout, data.moments(), data.sample())

    def features(self, limit: int | None = None) -> Block:
        """The first rows of the sample, as features."""
        block = self.sample.head(limit)
        rows = self.layout.expand(block.rows)
        return block.with_rows(stored_as(rows, self.layout.expanded().sparse))


@record
class Evidence:
    source: Side
    target: Side
    weights: Array
    """The final weight of every source row."""
    weighted_mean: Array
    weighted_variance: Array

    @classmethod
    def gather(cls, source: Dataset, target: Target, weights: Array) -> "Evidence":
        weighted = source.reweighted(weights).moments()
        return cls(Side.of(source), Side.of(target), weights, weighted.mean, weighted.variance)

    def weighted_sample(self, limit: int | None = None) -> Block:
        """The features of the source's sample, under the final weights."""
        block = self.source.features(limit)
        weights = self.weights[row_numbers(block)]
        return Block(block.rows, weights if weights.any() else None, numbers=block.numbers)

    def kernel(self) -> Kernel:
        """A yardstick that is the same for every estimator, and blind to which sample is which."""
        pooled = stack([side.features(CHECK_ROWS).rows for side in (self.source, self.target)])
        scale = tempered_deviation(pooled)
        return Kernel("gaussian", median_distance(pooled, scale, 256), scale)
