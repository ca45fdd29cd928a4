"""How the rows were sampled, and the variance of a total that follows from it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from dratio._core.errors import InputError, note, warn
from dratio._core.records import Array, record
from dratio._data.dataset import Dataset
from dratio._data.units import copied_units
from dratio._data.variables import Labels, factorized
from dratio._engine.indexing import appended, cut_into, looked_up
from dratio._engine.row_values import by_rows, full, is_lazy, kept, numbers, reduced
from dratio._read.names import listed

_ROUNDING = 0.01
"""A row's weight within this share of its cluster's does not show that the cluster was subsampled.
"""


def _require_populations(sizes: Array, stated: Array, lowest: Array, names: list[str]) -> None:
    """Refuse an `fpc` that varies within a stratum, or is less than the stratum's sample.

    `stated` and `lowest` are its highest and its lowest value in each stratum.
    """
    mend = "Give each row the number of clusters, or else of rows, in its stratum's population."
    if (varies := ~np.isclose(stated, lowest)).any():
        raise InputError(f"The values of `fpc` differ within {names[varies.argmax()]}. {mend}")
    if (is_short := (stated < sizes - 1e-6) & (stated.max() > 1)).any():
        at = is_short.argmax()
        raise InputError(
            f"`fpc` gives {stated[at]:g} for {names[at]}, of which the sample has {sizes[at]:,}. "
            f"{mend}"
        )


def _ends(count: int, strata: Array, values: Array) -> Array:
    """The largest value in each stratum, and the largest of the values' negatives."""
    found = np.full((2, count), -np.inf)
    np.maximum.at(found[0], strata, values)
    np.maximum.at(found[1], strata, -values)
    return found


def _sizes(strata: Array) -> Array:
    return np.bincount(strata) if strata.any() else np.array([len(strata)])


@record
class Design:
    """A sampling design, in which units are drawn within strata. A unit is a cluster or a row."""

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
    """The share of each stratum's units that was sampled. If None, sampling is with replacement."""
    within: Array | None = None
    """The share of each cluster's rows that was sampled, where `fractions` make that matter."""

    @classmethod
    def of(
        cls,
        rows: Array | Sequence[int],
        clusters: Labels | None = None,
        strata: Labels | None = None,
        fpc: Array | None = None,
    ) -> "Design":
        """Make the design from each row's cluster, stratum and `fpc`.

        `rows` is any array with a value for each row, or else the sizes of the chunks. `fpc` has
        each row's population of units in its stratum, or the share that was drawn.
        """
        stratum = full(rows, np.int8(0)) if strata is None else strata.codes
        names, units, of_unit = None if strata is None else strata.levels, numbers(rows), stratum
        if clusters is not None:
            count = len(clusters.levels)
            units, pairs = clusters.codes, np.arange(count)
            if strata is not None:
                units, pairs = factorized(stratum.astype(int) * count + clusters.codes)
            if len(pairs) > count:
                note("Clusters of the same name in different strata are taken to be different.")
            of_unit = pairs // count
        sizes, fractions = _sizes(of_unit), None
        if fpc is not None:
            ends: Any = reduced(partial(_ends, len(sizes)), cast(Any, np.maximum), stratum, fpc)
            titles = ["the sample"] if names is None else [f"the stratum {n!r}" for n in names]
            _require_populations(sizes, ends[0], -ends[1], titles)
            fractions = np.minimum(sizes / ends[0], 1) if ends[0].max() > 1 else ends[0]
        lonely = (sizes == 1) & (True if fractions is None else fractions < 1)
        unit = "row" if clusters is None else "cluster"
        if lonely.any() and len(of_unit) == 1:
            raise InputError(f"There is only one {unit}. A standard error needs at least two.")
        if lonely.any() and strata is not None and names is not None:
            note(
                f"Column {strata.name!r} has a stratum with only one {unit}: "
                f"{listed(list(map(str, names[lonely])))}. Such a {unit} is compared with the "
                f"mean of all the {unit}s, which errs on the side of a wide interval."
            )
        return cls(units, of_unit, clusters is not None, fractions=fractions)

    @cached_property
    def sizes(self) -> Array:
        """The number of units in each stratum."""
        return _sizes(self.strata)

    def _of_units(self, of_strata: Array) -> Any:
        return of_strata[0] if len(of_strata) == 1 else looked_up(of_strata, self.strata)

    def _by_stratum(self, of_units: Array) -> Array:
        if len(self.sizes) == 1:
            return np.array([of_units.sum()])
        return np.bincount(self.strata, of_units, len(self.sizes))

    @property
    def strata_of_rows(self) -> Array:
        return looked_up(self.strata, self.units) if self.clustered else self.strata

    def cut_into(self, sizes: Sequence[int]) -> "Design":
        """The same design, with any `RowValues` cut into chunks of these sizes."""
        if not is_lazy(self):
            return self
        if self.clustered:
            return replace(self, units=cut_into(self.units, sizes))
        strata = cut_into(self.strata, sizes) if len(self.sizes) > 1 else full(sizes, np.int8(0))
        return replace(self, units=numbers(sizes), strata=strata)

    def with_copies(self, covariates: Dataset) -> "Design":
        """Make each row and its copies one unit, unless the user has said what the units are."""
        if self.clustered or self.fractions is not None:
            return self
        if (copies := copied_units(covariates)) is None:
            return self
        keys = copies * len(self.sizes) + self.strata
        firsts = np.unique(keys)
        units, strata = by_rows(partial(np.searchsorted, firsts), keys), firsts % len(self.sizes)
        if np.bincount(strata).min() < 2:
            return self
        warn(
            f"The {len(units):,} rows are copies of {len(firsts):,}, going by their covariates, so "
            "each row and its copies count as one in the intervals. If they are independent, "
            "give a column of ids as `cluster` (--cluster)."
        )
        return Design(kept(units), strata, True)

    def with_second_stage(self, weights: Array) -> "Design":
        """Infer the share of each cluster's rows that was drawn, from the design weights.

        A weight above the cluster's own shows that only some were.
        """
        if self.fractions is None or not self.clustered:
            return self
        rows = np.bincount(self.units)
        stood_for = self.fractions[self.strata] * self.totals(weights)
        is_whole = stood_for <= (1 + _ROUNDING) * rows
        return self if is_whole.all() else replace(self, within=rows / np.maximum(stood_for, rows))

    def answered_by(self, known: Array) -> "Design":
        """The design of the rows in this mask, with sampling fractions lowered for non-response."""
        if self.fractions is None or known.all():
            return self
        of_row = self.strata_of_rows
        rates = np.bincount(of_row, known) / np.bincount(of_row)
        return replace(self, fractions=self.fractions * rates)

    @property
    def corrections(self) -> Array:
        """The finite-population correction, by which each stratum's variance is multiplied."""
        return np.ones(len(self.sizes)) if self.fractions is None else 1 - self.fractions

    @property
    def second_stage(self) -> "Design | None":
        """The design of the draw of rows within clusters.

        It restores the variance within clusters that the finite-population correction would take
        away.
        """
        if self.fractions is None or self.within is None:
            return None
        added = self.fractions[self.strata] * (1 - self.within)
        return Design(numbers(self.units), self.units, fractions=1 - added)

    def totals(self, values: Array) -> Array:
        return np.bincount(self.units, values, len(self.strata)) if self.clustered else values

    def errors(self, influence: Array) -> Array:
        """Each unit's part in the error of the sum of `influence`, which has a value for each row.

        The inner product of two such arrays estimates the covariance of the two sums. A unit that
        is alone in its stratum is measured from the mean of all units.
        """
        totals, sizes = self.totals(influence), self.sizes
        sums = self._by_stratum(totals)
        errors = totals - self._of_units(
            np.where(sizes > 1, sums / sizes, sums.sum() / sizes.sum())
        )
        errors *= self._of_units(np.sqrt(sizes / np.maximum(sizes - 1, 1)))
        if self.covariate is not None and 0 < (variance := errors @ errors) < influence @ influence:
            errors *= np.sqrt(influence @ influence / variance)
        if self.fractions is not None:
            errors *= self._of_units(np.sqrt(self.corrections))
        if (second := self.second_stage) is not None:
            errors = appended(errors, second.errors(influence))
        return cast(Array, errors)

    @property
    def fold_units(self) -> Array | None:
        """The units that folds keep whole. A model must see a cluster to use it as a covariate."""
        return self.units if self.clustered and self.covariate is None else None

    def _noise(self, shares: Array) -> Array:
        """Each unit's part in the variance of a mean of equally noisy rows with these weights."""
        parts = self.totals(shares**2)
        if self.fractions is None:
            return parts
        drawn = self._of_units(self.fractions) * (1 if self.within is None else self.within)
        return cast(Array, parts * (1 - drawn))

    def effective_size(self, shares: Array) -> float:
        """Kish's effective sample size, with the finite-population correction.

        It is infinite if every row was certain to be sampled.
        """
        noise = shares @ shares if self.fractions is None else self._noise(shares).sum()
        return float(shares.sum() ** 2 / noise) if noise > 0 else np.inf

    def degrees_of_freedom(self, shares: Array) -> float:
        """The degrees of freedom of a weighted mean's variance, if the rows are equally noisy.

        They are few if a few units carry most of the weight.
        """
        if not (parts := self._noise(shares)).any():
            return float(len(shares))
        strata = np.count_nonzero(self._by_stratum(parts))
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
