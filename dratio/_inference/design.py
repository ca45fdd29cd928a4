"""How the rows were sampled, and the variance of a total that follows from it."""

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note
from dratio._core.hashing import uniforms
from dratio._core.records import Array, record
from dratio._data.schema.columns import listed


@record
class Spread:
    variance: float
    freedom: float
    """The degrees of freedom of that estimate."""

    def plus_known(self, variance: float) -> "Spread":
        """With a part that is known well, by Satterthwaite's rule.

        Its gain is bounded, because a variance from few units is often far too small by chance.
        """
        total = self.variance + variance
        gain = (total / max(self.variance, total / 2)) ** 2 if total else 1.0
        return Spread(total, self.freedom * gain)


@record
class Design:
    """Units are drawn with replacement within strata. A unit is a cluster, or else a row."""

    units: Array
    """The unit of each row."""
    strata: Array
    """The stratum of each unit."""
    clustered: bool = False

    @classmethod
    def of(cls, rows: int, clusters: pd.Series | None, strata: pd.Series | None) -> "Design":
        stratum, names = (np.zeros(rows, int), None) if strata is None else pd.factorize(strata)
        units = np.arange(rows)
        if clusters is not None:
            cluster, labels = pd.factorize(clusters)
            units = pd.factorize(stratum * len(labels) + cluster)[0]
            if units.max() >= len(labels):
                note("Clusters of the same name in different strata are taken to be different.")
        of_unit = np.zeros(units.max() + 1, int)
        of_unit[units] = stratum
        lonely = np.flatnonzero(np.bincount(of_unit) == 1)
        unit = "row" if clusters is None else "cluster"
        if len(lonely) and strata is not None and names is not None:
            raise InputError(
                f"Column {strata.name!r} has a stratum with only one {unit}, whose variance cannot "
                f"be estimated: {listed(list(map(str, names[lonely])))}. Merge it with a similar "
                "stratum."
            )
        if len(lonely):
            raise InputError(f"There is only one {unit}. A standard error needs at least two.")
        return cls(units, of_unit, clusters is not None)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.units, values, len(self.strata))

    def spread(self, influence: Array, shares: Array) -> Spread:
        """Of the sum of `influence`, which has a value for each row.

        The degrees of freedom are those of equally noisy rows under the weights `shares`, so they
        are few when a few units carry most of the weight.
        """
        totals, sizes = self.totals(influence), np.bincount(self.strata)
        centered = totals - (np.bincount(self.strata, totals) / sizes)[self.strata]
        variance = (sizes / (sizes - 1))[self.strata] @ centered**2
        parts = self.totals(shares**2)
        used = np.count_nonzero(parts)
        left = max(1 - len(np.unique(self.strata[parts > 0])) / used, 0.5)
        return Spread(float(variance), max(left * parts.sum() ** 2 / (parts @ parts), 1.0))

    def folds(self, count: int, rows: Array, arms: Array | None = None) -> Array:
        """A fold for each row, which keeps clusters whole.

        The units that hold any of `rows` are dealt out evenly, and so are those of each arm.
        """
        rank = self.totals(rows) == 0
        second = np.zeros(len(rank)) if arms is None else self.totals(arms & rows) > 0
        order = np.lexsort((uniforms(np.arange(len(rank)), 0), second, rank))
        return (np.argsort(order) % count)[self.units]
