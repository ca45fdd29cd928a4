"""How the rows were sampled, and the variance of a total that follows from it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dratio._core.errors import InputError, note, warn
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.units import copied_units
from dratio._read.names import listed

_ROUNDING = 0.01
"""A weight within this share of its cluster's own does not show that the cluster was subsampled."""


def _require_populations(sizes: Array, stated: Array, lowest: Array, names: list[str]) -> None:
    """`stated` and `lowest` are the highest and the lowest value of `fpc` in each stratum."""
    mend = "Give each row the number of clusters, or else of rows, in its stratum's population."
    if (varies := ~np.isclose(stated, lowest)).any():
        raise InputError(f"The values of `fpc` differ within {names[varies.argmax()]}. {mend}")
    if (is_short := (stated < sizes - 1e-6) & (stated.max() > 1)).any():
        at = is_short.argmax()
        raise InputError(
            f"`fpc` gives {stated[at]:g} for {names[at]}, of which the sample has {sizes[at]:,}. "
            f"{mend}"
        )


@record
class Design:
    """Units are drawn within strata. A unit is a cluster, or else a row."""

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
    fractions: Array | None = None
    """The share of each stratum's units that was sampled. Without it, units are replaced."""
    within: Array | None = None
    """The share of each cluster's rows that was sampled, where `fractions` make that matter."""

    @classmethod
    def of(
        cls,
        rows: int,
        clusters: pd.Series | None,
        strata: pd.Series | None,
        fpc: Array | None = None,
    ) -> "Design":
        """`fpc` has each row's population of units in its stratum, or the share that was drawn."""
        stratum, names = (np.zeros(rows, "i1"), None) if strata is None else pd.factorize(strata)
        units = np.arange(rows, dtype=np.min_scalar_type(-rows))
        if clusters is not None:
            cluster, labels = pd.factorize(clusters)
            units = pd.factorize(stratum.astype(int) * len(labels) + cluster)[0]
            if units.max() >= len(labels):
                note("Clusters of the same name in different strata are taken to be different.")
        of_unit = np.zeros(int(units.max()) + 1, stratum.dtype)
        of_unit[units] = stratum
        sizes, fractions = np.bincount(of_unit), None
        if fpc is not None:
            ends = pd.Series(fpc).groupby(stratum).agg(["max", "min"]).to_numpy().T
            titles = ["the sample"] if names is None else [f"the stratum {n!r}" for n in names]
            _require_populations(sizes, ends[0], ends[1], titles)
            fractions = np.minimum(sizes / ends[0], 1) if ends[0].max() > 1 else ends[0]
        lonely = (sizes == 1) & (True if fractions is None else fractions < 1)
        unit = "row" if clusters is None else "cluster"
        if lonely.any() and len(of_unit) == 1:
            raise InputError(f"There is only one {unit}. A standard error needs at least two.")
        if lonely.any() and strata is not None and names is not None:
            note(
                f"Column {strata.name!r} has a stratum with only one {unit}: "
                f"{listed(list(map(str, names[lonely])))}. Such a {unit} is compared with the mean "
                "of all, which errs on the side of a wide interval."
            )
        return cls(units, of_unit, clusters is not None, fractions=fractions)

    def with_copies(self, covariates: Dataset) -> "Design":
        """Unless the user has said what the units are, a row and its copies make one."""
        if self.clustered or self.fractions is not None:
            return self
        if (copies := copied_units(covariates)) is None:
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

    def with_second_stage(self, weights: Array) -> "Design":
        """A design weight above its cluster's own shows that only some of its rows were drawn."""
        if self.fractions is None or not self.clustered:
            return self
        rows = self.totals(np.ones(len(weights)))
        stood_for = self.fractions[self.strata] * self.totals(weights)
        is_whole = stood_for <= (1 + _ROUNDING) * rows
        return self if is_whole.all() else replace(self, within=rows / np.maximum(stood_for, rows))

    def answered_by(self, known: Array) -> "Design":
        """The design of the rows in this mask. Non-response leaves no stratum whole."""
        if self.fractions is None or known.all():
            return self
        of_row = self.strata[self.units]
        rates = np.bincount(of_row, known) / np.bincount(of_row)
        return replace(self, fractions=self.fractions * rates)

    @property
    def corrections(self) -> Array:
        """The finite-population correction, by which each stratum's variance is multiplied."""
        return np.ones(self.strata.max() + 1) if self.fractions is None else 1 - self.fractions

    @property
    def second_stage(self) -> "Design | None":
        """The draw of rows within clusters, for the variance that the correction takes away."""
        if self.fractions is None or self.within is None:
            return None
        added = self.fractions[self.strata] * (1 - self.within)
        return Design(np.arange(len(self.units)), self.units, fractions=1 - added)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.units, values, len(self.strata)) if self.clustered else values

    def errors(self, influence: Array) -> Array:
        """Each unit's part in the error of the sum of `influence`, which has a value for each row.

        The inner product of two such arrays estimates the covariance of the two sums. A unit that
        is alone in its stratum is measured from the mean of all units.
        """
        totals, sizes = self.totals(influence), np.bincount(self.strata)
        centers = np.where(sizes > 1, np.bincount(self.strata, totals) / sizes, totals.mean())
        errors = totals - centers[self.strata]
        errors *= np.sqrt(sizes / np.maximum(sizes - 1, 1))[self.strata]
        if self.covariate is not None and 0 < (variance := errors @ errors) < influence @ influence:
            errors *= np.sqrt(influence @ influence / variance)
        if self.fractions is not None:
            errors *= np.sqrt(self.corrections)[self.strata]
        if (second := self.second_stage) is not None:
            errors = np.append(errors, second.errors(influence))
        return np.asarray(errors)

    @property
    def fold_units(self) -> Array | None:
        """The units that folds keep whole. A model must see a cluster to use it as a covariate."""
        return self.units if self.clustered and self.covariate is None else None

    def _noise(self, shares: Array) -> Array:
        """Each unit's part in the variance of a mean of equally noisy rows with these weights."""
        parts = self.totals(shares**2)
        if self.fractions is None:
            return parts
        drawn = self.fractions[self.strata] * (1 if self.within is None else self.within)
        return np.asarray(parts * (1 - drawn))

    def effective_size(self, shares: Array) -> float:
        """Kish's, with the correction. It is infinite for rows that were all taken for certain."""
        noise = self._noise(shares).sum()
        return float(shares.sum() ** 2 / noise) if noise > 0 else np.inf

    def degrees_of_freedom(self, shares: Array) -> float:
        """For equally noisy rows with these weights. They are few if a few units carry them."""
        if not (parts := self._noise(shares)).any():
            return float(len(shares))
        strata = np.count_nonzero(np.bincount(self.strata, parts))
        left = max(1 - strata / np.count_nonzero(parts), 0.5)
        return float(max(left * parts.sum() ** 2 / (parts @ parts), 1.0))


@record
class TargetDesign:
    """The design of a target that is a survey with clusters or strata."""

    design: Design
    weights: Array
    """The design weight of each of the target's rows."""
    same_units: Array | None = None
    """The target's number for each of the source's clusters, if those are some of its own.

    The two samples' errors in a cluster then go together, as in an adjustment for non-response.
    """
