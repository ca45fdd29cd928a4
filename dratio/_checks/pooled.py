"""Both samples' kept rows as one table, for the checks that work column by column."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from dratio._checks.clusters import Clusters
from dratio._checks.contrast import Contrast, Imbalance
from dratio._core.arrays import dense, stack
from dratio._core.records import Array, Block
from dratio._data.units import fold_of, units_of
from dratio._numerics import screen

_MOST_COLUMNS = 400
"""Of wider data, only the columns that differ most are looked into."""
_QUANTILES = 96
_REPEATS = 3


def _middles(counts: Array) -> Array:
    return (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)


@dataclass(frozen=True)
class Ranked:
    """One column, by the order of its values alone, so that no outlier can rule a check."""

    codes: Array
    """Each row's cell: a level, a repeated value, or a narrow run of other values. They are in
    order, and the last is for missing values."""
    counts: Array
    """The rows in each cell."""
    is_repeated: Array
    is_category: bool

    @classmethod
    def of(cls, column: Array, is_category: bool) -> "Ranked":
        values, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        counts = counts[~np.isnan(values)]
        is_alone = (counts >= _REPEATS) | is_category
        runs = np.where(is_alone, -1, (_QUANTILES * _middles(counts)).astype(int))
        is_first = np.append(is_alone | (np.diff(runs, prepend=-1) != 0), True)
        codes = (np.cumsum(is_first) - 1)[codes]
        is_repeated = np.append(is_alone, False)[is_first]
        return cls(codes, np.bincount(codes, minlength=len(is_repeated)), is_repeated, is_category)

    @property
    def size(self) -> int:
        """The number of cells that have a value."""
        return len(self.counts) - 1

    def ranks(self) -> Array:
        """Of each cell: between -1/2 and 1/2, with a missing value at 0."""
        return np.append(_middles(self.counts[:-1]) - 0.5, 0.0)

    def groups(self, count: int) -> Array:
        """Each cell's quantile group, or its place among the `count` commonest levels."""
        if self.is_category:
            return np.argsort(np.argsort(-self.counts, kind="stable")).clip(max=count)
        if self.size <= count:
            return np.arange(self.size + 1)
        return np.append((_middles(self.counts[:-1]) * count).astype(np.intp), count)

    def terms(self, count: int) -> Array:
        """A line of the rows' values for each group's indicator, and for a number, its ranks."""
        groups = self.groups(count)
        terms = groups == np.unique(groups[self.counts > 0])[:, None]
        if not self.is_category and self.size > 2:
            terms = np.vstack([terms, self.ranks()])
        return terms.astype(np.float32).take(self.codes, axis=1)

    def imbalances(self, contrast: Contrast, groups: int) -> dict[str, Imbalance]:
        """In each respect, with the plainest first. A number is cut into `groups`."""
        cells, found = contrast.by(self.codes, self.size + 1), {}
        if self.counts[-1]:
            found["missing values"] = cells.by(np.arange(self.size + 1) == self.size).imbalance()
        if self.is_category:
            return found | {"levels": cells.imbalance()}
        if self.size > 1:
            found["location"] = (halves := cells.by(self.groups(2))).imbalance()
        if self.size > 2:
            if not np.isnan(found["location"].p_value):  # Ranks find it sooner than halves do.
                difference, error = cells.mean_difference(self.ranks())
                p_value = 2 * float(ndtr(-abs(difference) / error))
                found["location"] = halves.sized(p_value)
            found["shape"] = cells.by(self.groups(groups)).imbalance()
        if self.size > groups and self.is_repeated.any():
            repeated = self.is_repeated * np.cumsum(self.is_repeated)
            found["exact values"] = cells.by(repeated).imbalance()
        return found


@dataclass(frozen=True)
class Pooled:
    rows: Array
    """One for each independent unit. The weights of a row's copies add up."""
    columns: Array
    """The position in the layout of each column here."""
    levels: Array
    """Of every column of the layout."""
    ranked: tuple[Ranked, ...]
    before: Contrast
    after: Contrast
    quarter: Array
    """A random quarter for each row. Whatever is learned is learned from the first quarters."""
    design_effects: Array
    """Each column's own. The contrasts have the largest, for the checks of several columns."""

    @property
    def groups(self) -> int:
        """Into how many a number is cut, so that each has about 10 effective rows or more."""
        return int(np.clip(1 / (10 * self.before.noise), 3, 16))


def pool(
    source: Block,
    target: Block,
    levels: Array,
    seed: int,
    final: Array | None = None,
    clusters: Clusters | None = None,
) -> Pooled:
    """`final` are the weights of the source's rows after weighting."""
    units, leaders, unit = np.unique(np.concatenate(units_of(source, target)), True, True)
    mine, theirs = np.split(unit, [source.size])
    wanted = np.bincount(theirs, target.shares(), len(units))
    before = Contrast.of(np.bincount(mine, source.shares(), len(units)), wanted)
    after = before if final is None else Contrast.of(np.bincount(mine, final, len(units)), wanted)
    distinct, columns = stack([source.rows, target.rows])[leaders], np.arange(len(levels))
    if len(levels) > _MOST_COLUMNS:
        strengths = screen.strengths(distinct, levels, before.difference)
        columns = screen.strongest(strengths, _MOST_COLUMNS, _MOST_COLUMNS)
    rows = np.asfortranarray(dense(distinct[:, columns]))
    ranked = tuple(map(Ranked.of, rows.T, levels[columns] > 0))
    effects = np.ones(len(columns))
    if clusters is not None:
        units, effects = clusters.numbers[leaders], clusters.design_effects[columns]
        before, after = (contrast.clustered(effects.max()) for contrast in (before, after))
    return Pooled(rows, columns, levels, ranked, before, after, fold_of(units, 4, seed), effects)
