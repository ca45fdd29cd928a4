"""What a fit keeps of the data, from which every check is made."""

from dratio._kernels.scales import median_distance, tempered_deviation
from dratio._kernels.tiles import Kernel, stack
from dratio._methods.survey import Survey
from dratio._records import Array, Block, record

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


def effective_size(weights: Array) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))
