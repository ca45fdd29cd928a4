"""Means, totals and quantiles, each as the weighted mean of some variable."""

from dataclasses import dataclass, replace
from functools import partial
from operator import mul

import numpy as np

from dratio._core.records import Array
from dratio._inference.intervals import Estimate


@dataclass(frozen=True)
class _QuantileFunction:
    values: Array
    cumulative: Array

    @classmethod
    def of(cls, values: Array, weights: Array) -> "_QuantileFunction":
        order = np.argsort(values)
        # Negative weights can make the sum fall back, so its first crossing counts.
        return cls(values[order], np.maximum.accumulate(np.cumsum(weights[order])) / weights.sum())

    def __call__(self, share: float) -> float:
        if not 0 <= share <= 1:  # The rows are too few to bound the quantile on this side.
            return share * np.inf
        place = int(np.searchsorted(self.cumulative, share - 1e-12))
        return float(self.values[min(place, len(self.values) - 1)])


@dataclass(frozen=True)
class Statistic:
    quantile: float | None = None
    is_total: bool = False

    def variable(self, values: Array, shares: Array) -> Array:
        """For a quantile it is whether each row is at or below it, as in Woodruff's interval."""
        if self.quantile is None or not shares.any():
            return values
        used = shares != 0
        return 1.0 * (values <= _QuantileFunction.of(values[used], shares[used])(self.quantile))

    def of_mean(self, mean: Estimate, values: Array, shares: Array, size: float) -> Estimate:
        """From the estimate of the variable's mean, over a population of this size."""
        if self.is_total:
            return replace(mean, transform=partial(mul, size))
        if self.quantile is None:
            return mean
        used = shares != 0
        transform = _QuantileFunction.of(values[used], shares[used])
        own = {"value": self.quantile, "correction": -mean.correction, "transform": transform}
        return replace(mean, kind="quantile", **own)  # type: ignore[arg-type]
