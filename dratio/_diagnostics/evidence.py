"""What a fit keeps of the data, from which every check is made."""

from dratio._core.arrays import stack
from dratio._core.records import Array, Block, record
from dratio._data.overview import Survey
from dratio._numerics.kernels.scales import median_distance, tempered_deviation
from dratio._numerics.kernels.tiles import Kernel

CHECK_ROWS = 2048
"""Rows a side in the checks that compare every row with every other."""


@record
class Evidence:
    source: Survey
    target: Survey
    weights: Array
    """The final weight of every source row."""
    weighted_mean: Array
    weighted_variance: Array

    def weighted_sample(self, limit: int | None = None) -> Block:
        """The source's sample under the final weights."""
        order = self.source.order(limit)
        weights = self.weights[self.source.numbers[order]]
        return Block(self.source.sample_rows[order], weights if weights.any() else None)

    def kernel(self) -> Kernel:
        """A yardstick that is the same for every estimator, and blind to which sample is which."""
        pooled = stack([self.source.sample(CHECK_ROWS).rows, self.target.sample(CHECK_ROWS).rows])
        scale = tempered_deviation(pooled)
        return Kernel("gaussian", median_distance(pooled, scale, 256), scale)
