"""Both samples' kept rows as one table, for the checks that work column by column."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dratio._core.arrays import dense, stack
from dratio._core.records import Array, Block, Matrix
from dratio._data.units import fold_of, units_of
from dratio._diagnostics.contrast import Contrast, Shares
from dratio._numerics import screen

MOST_COLUMNS = 400
"""Of wider data, only the columns that differ most are looked into."""


@dataclass(frozen=True)
class Ranked:
    """One column, by the order of its values alone, so that no outlier can rule a check."""

    values: Array
    """The distinct values, in order."""
    codes: Array
    """Each row's place among them. A missing value comes after the last."""
    counts: Array
    """The rows with each code."""
    is_category: bool

    @classmethod
    def of(cls, column: Array, is_category: bool) -> "Ranked":
        values, codes = np.unique(column, return_inverse=True)
        values = values[~np.isnan(values)]
        return cls(values, codes, np.bincount(codes, minlength=len(values) + 1), is_category)

    def _middles(self) -> Array:
        counts = self.counts[:-1]
        return (np.cumsum(counts) - counts / 2) / max(counts.sum(), 1)

    def ranks(self) -> Array:
        """Between -1/2 and 1/2, with a missing value at 0."""
        return np.append(self._middles() - 0.5, 0.0)[self.codes]

    def cells(self, count: int) -> Array:
        """A number's quantile group, or a level's place among the commonest. The rest share one."""
        if self.is_category:
            return np.argsort(np.argsort(-self.counts, kind="stable")).clip(max=count)[self.codes]
        if len(self.values) <= count:
            return self.codes
        return np.append((self._middles() * count).astype(np.intp), count)[self.codes]


@dataclass(frozen=True)
class Pooled:
    rows: Array
    """One for each independent unit."""
    columns: Array
    """The position in the layout of each column here."""
    levels: Array
    """Of every column of the layout."""
    ranked: tuple[Ranked, ...]
    before: Contrast
    after: Contrast
    quarter: Array
    """A random quarter for each row. Whatever is learned is learned from the first quarters."""

    @property
    def first_half(self) -> Array:
        return self.quarter < 2

    @property
    def groups(self) -> int:
        """Into how many a number is cut, so that each has about 10 effective rows or more."""
        return int(np.clip(1 / (10 * self.before.noise), 3, 16))


def screened(rows: Matrix, levels: Array, contrasts: Sequence[Contrast], most: int) -> Array:
    """The positions of the columns that differ most under any of the contrasts."""
    if len(levels) <= most:
        return np.arange(len(levels))
    found = (screen.strengths(rows, levels, each.difference) for each in dict.fromkeys(contrasts))
    ranks = [np.argsort(np.argsort(-strengths, kind="stable")) for strengths in found]
    return np.sort(np.argsort(np.min(ranks, axis=0), kind="stable")[:most])


def pool(
    source: Block, target: Block, levels: Array, seed: int, weighted: Block | None = None
) -> Pooled:
    """`weighted` is the source under its final weights."""
    units, leaders, unit = np.unique(np.concatenate(units_of(source, target)), True, True)
    mine, theirs = np.split(unit, [source.size])
    wanted = Shares.of(target.shares(), theirs, len(units))
    before = after = Contrast(Shares.of(source.shares(), mine, len(units)), wanted)
    if weighted is not None:
        after = Contrast(Shares.of(weighted.shares(), mine, len(units)), wanted)
    distinct = stack([source.rows, target.rows])[leaders]
    columns = screened(distinct, levels, (before, after), MOST_COLUMNS)
    rows = np.asfortranarray(dense(distinct[:, columns]))
    ranked = tuple(map(Ranked.of, rows.T, levels[columns] > 0))
    return Pooled(rows, columns, levels, ranked, before, after, fold_of(units, 4, seed))
