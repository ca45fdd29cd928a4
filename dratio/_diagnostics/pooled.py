"""Both samples' kept rows as one table, for the checks that work column by column."""

from dataclasses import dataclass

import numpy as np

from dratio._core.arrays import dense, stack
from dratio._core.records import Array
from dratio._diagnostics import balance
from dratio._diagnostics.contrast import Contrast, Shares, units
from dratio._diagnostics.evidence import Evidence

MOST_COLUMNS = 400
"""Of wider data, only the columns whose exact means or variances differ most are looked into."""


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
    all_columns: int
    ranked: tuple[Ranked, ...]
    before: Contrast
    after: Contrast
    quarter: Array
    """A random quarter for each row. Whatever is learned is learned from the first quarters."""

    @property
    def first_half(self) -> Array:
        return self.quarter < 2


def _looked_into(evidence: Evidence) -> Array:
    layout = evidence.source.layout
    if layout.columns <= MOST_COLUMNS:
        return np.arange(layout.columns)
    means = np.abs(balance.mean_differences(evidence)).max(axis=0)
    mine, theirs = evidence.source.moments.variance, evidence.target.moments.variance
    spreads = np.abs(mine - theirs) / np.maximum(mine + theirs, 1e-300)
    # A feature that is rare has a variance of 0 on one side by chance alone.
    sizes = means + 0.3 * spreads * (not layout.sparse)
    by_column = np.maximum.reduceat(sizes, layout.starts[:-1])
    return np.sort(np.argsort(-by_column, kind="stable")[:MOST_COLUMNS])


def pool(evidence: Evidence, seed: int) -> Pooled:
    source, target, layout = evidence.source.kept(), evidence.target.kept(), evidence.source.layout
    stacked = stack([source.rows, target.rows])
    leaders, unit = units(stacked)
    mine, theirs = np.split(unit, [source.size])
    before = Shares.of(source.shares(), mine, len(leaders))
    after = Shares.of(evidence.reweighted(source).shares(), mine, len(leaders))
    wanted = Shares.of(target.shares(), theirs, len(leaders))
    columns = _looked_into(evidence)
    rows = np.asfortranarray(dense(stacked[:, columns])[leaders])
    return Pooled(
        rows=rows,
        columns=columns,
        all_columns=layout.columns,
        ranked=tuple(map(Ranked.of, rows.T, layout.levels[columns] > 0)),
        before=Contrast(before, wanted),
        after=Contrast(after, wanted),
        quarter=np.random.default_rng(seed).permutation(len(leaders)) % 4,
    )
