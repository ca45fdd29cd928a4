"""Means, totals and quantiles, each as the weighted mean of some variable."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import mul

import numpy as np

from dratio._core.records import Array
from dratio._inference.intervals import Estimate


def _quantile(ordered: Array, cumulative: Array, share: float) -> float:
    if not 0 <= share <= 1:  # The rows are too few to bound the quantile on this side.
        return share * np.inf
    return float(ordered[min(int(np.searchsorted(cumulative, share - 1e-12)), len(ordered) - 1)])


def _quantile_function(values: Array, shares: Array) -> Callable[[float], float]:
    order = np.flatnonzero(shares)[np.argsort(values[shares != 0])]
    # Negative weights can make the sum fall back, so its first crossing counts.
    return partial(_quantile, values[order], np.maximum.accumulate(np.cumsum(shares[order])))


@dataclass(frozen=True)
class Statistic:
    quantile: float | None = None
    is_total: bool = False

    def variable(self, values: Array, shares: Array) -> Array:
        """For a quantile it is whether each row is at or below it, as in Woodruff's interval."""
        if self.quantile is None or not shares.any():
            return values
        return 1.0 * (values <= _quantile_function(values, shares)(self.quantile))

    def of_mean(self, mean: Estimate, values: Array, shares: Array, size: float) -> Estimate:
        """From the estimate of the variable's mean, over a population of this size."""
        if self.is_total:
            return replace(mean, transform=partial(mul, size))
        if self.quantile is None:
            return mean
        mean = replace(mean, kind="quantile", transform=_quantile_function(values, shares))
        return replace(mean, value=self.quantile, correction=-mean.correction)


MEAN = Statistic()
