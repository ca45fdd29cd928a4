"""How the rows were sampled, and the variance of a total that follows from it."""

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note, warn
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.units import copied_units
from dratio._read.names import listed


@record
class Design:
    """Units are drawn with replacement within strata. A unit is a cluster, or else a row."""

    units: Array
    """The unit of each row."""
    strata: Array
    """The stratum of each unit."""
    clustered: bool = False
    covariate: str | None = None
    """The column of the clusters, if it is a covariate too.

    Weighting on it evens out the clusters' totals, so they no longer show the rows' own noise. The
    variance is then never taken to be less than that of independent rows.
    """

    @classmethod
    def of(cls, rows: int, clusters: pd.Series | None, strata: pd.Series | None) -> "Design":
        stratum, names = (np.zeros(rows, "i1"), None) if strata is None else pd.factorize(strata)
        units = np.arange(rows, dtype=np.min_scalar_type(-rows))
        if clusters is not None:
            cluster, labels = pd.factorize(clusters)
            units = pd.factorize(stratum.astype(int) * len(labels) + cluster)[0]
            if units.max() >= len(labels):
                note("Clusters of the same name in different strata are taken to be different.")
        of_unit = np.zeros(int(units.max()) + 1, stratum.dtype)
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

    def with_copies(self, covariates: Dataset) -> "Design":
        """Unless the user has named the clusters, a row and its copies make one."""
        if self.clustered or (copies := copied_units(covariates)) is None:
            return self
        _, firsts, units = np.unique(copies * (self.strata.max() + 1) + self.strata, True, True)
        if np.bincount(self.strata[firsts]).min() < 2:
            return self
        warn(
            f"The {len(units):,} rows are copies of {len(firsts):,}, going by their covariates, so "
            "each row and its copies count as one in the intervals. If they are independent, "
            "give a column of ids as `cluster` (--cluster)."
        )
        return Design(units, self.strata[firsts], True)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.units, values, len(self.strata)) if self.clustered else values

    def errors(self, influence: Array) -> Array:
        """Each unit's part in the error of the sum of `influence`, which has a value for each row.

        The inner product of two such arrays estimates the covariance of the two sums.
        """
        totals, sizes = self.totals(influence), np.bincount(self.strata)
        errors = (-np.bincount(self.strata, totals) / sizes)[self.strata] + totals
        errors *= np.sqrt(sizes / (sizes - 1))[self.strata]
        if self.covariate is not None and 0 < (variance := errors @ errors) < influence @ influence:
            errors *= np.sqrt(influence @ influence / variance)
        return np.asarray(errors)

    @property
    def fold_units(self) -> Array | None:
        """The units that folds keep whole. A model must see a cluster to use it as a covariate."""
        return self.units if self.clustered and self.covariate is None else None

    def degrees_of_freedom(self, shares: Array) -> float:
        """For equally noisy rows with these weights. They are few if a few units carry them."""
        parts = self.totals(shares**2)
        strata = np.count_nonzero(np.bincount(self.strata[parts > 0]))
        left = max(1 - strata / np.count_nonzero(parts), 0.5)
        return float(max(left * parts.sum() ** 2 / (parts @ parts), 1.0))
