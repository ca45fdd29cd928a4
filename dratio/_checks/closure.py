"""The weighted source against the target, bin by bin: in each column, and in pairs of columns."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import cast

import numpy as np

from dratio._checks import cuts, histograms
from dratio._checks.checks import Checks
from dratio._checks.contrast import Contrast
from dratio._checks.disclosure import FEWEST_ROWS, rare_codes
from dratio._checks.shifts import PAIRED_COLUMNS
from dratio._core.arrays import column_of
from dratio._core.records import Array, Block, record
from dratio._data.columns import MISSING
from dratio._data.dataset import Dataset
from dratio._engine.reduction import AnyReduction, Reduction, given, unchanged

MOST_COLUMNS = 30
_BINS, _PAIR_BINS = 30, 6
_WORST_PAIRS = 6
_LEAST_EXPECTED = 4
"""A bin that would hold fewer effective rows is left out of the chi-squared statistic."""


@record
class Binning:
    """The bins of one column. Those at the ends of a number hold all that lies beyond."""

    column: int
    name: str
    count: int
    ticks: dict[float, str]
    """Labels, at the middle of a bin such as 2, or at an edge such as 2.5."""
    edges: Array | None = None
    places: Array | None = None
    """For a category, the bin of each level, and last that of a missing value."""

    def __call__(self, block: Block) -> Array:
        values = column_of(block.rows, self.column)
        if self.places is not None:
            return np.asarray(self.places[np.nan_to_num(values, nan=-1).astype(int)])
        bins = np.searchsorted(cast(Array, self.edges), values)
        return np.where(np.isnan(values), self.count - 1, bins)


def _even_edges(values: Array, count: int) -> Array:
    """Round, evenly spaced edges. There are none if one bin would hold most of the values."""
    low, high = np.quantile(values, [0.005, 0.995])
    if not (least := (high - low) / count) > 0:
        return np.zeros(0)
    steps = 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax(steps >= 0.8 * least)]
    step = step if (values % 1).any() else max(step, 1)
    edges = step * np.arange(np.ceil(low / step), np.ceil(high / step))
    return (
        edges if np.bincount(np.searchsorted(edges, values)).max() < len(values) / 2 else edges[:0]
    )


def _of_number(checks: Checks, column: int, most: int, is_even: bool) -> Binning:
    sides = checks.evidence.source, checks.evidence.target
    values = np.concatenate([column_of(side.kept().rows, column) for side in sides])
    values, is_date = values[~np.isnan(values)], checks.encoding.column_kinds()[column] == "date"
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= most and (counts >= FEWEST_ROWS).all():
        edges = distinct[:-1]
        ticks = {1.0 * k: cuts.written(value, is_date) for k, value in enumerate(distinct)}
    else:
        edges = _even_edges(values, most) if is_even and not is_date else np.zeros(0)
        edges = edges if len(edges) else cuts.thresholds(values, min(most, 15), 0.4, is_date)
        ticks = {k + 0.5: cuts.written(edge, is_date) for k, edge in enumerate(edges)}
    count = len(edges) + 1 + int(has_missing := sides[0].layout.has_missing[column])
    ticks |= {count - 1: MISSING} if has_missing else {}
    return Binning(column, checks.encoding.column_names()[column], count, ticks, edges)


def _of_category(checks: Checks, column: int, most: int) -> Binning:
    source, target = checks.evidence.source, checks.evidence.target
    levels, name = checks.encoding.column_levels()[column], checks.encoding.column_names()[column]
    shares = (source.moments.mean + target.moments.mean)[slice(*source.layout.starts[column:][:2])]
    rare = np.flatnonzero(rare_codes([source.kept(), target.kept()], column, len(levels)))
    pooled = {*rare.tolist(), *np.argsort(-shares, kind="stable")[most:].tolist()}
    labels = [*levels, MISSING]
    shown = histograms.of_levels(name, labels[: len(shares)], shares[:, None], pooled).labels
    bins = {label: k for k, label in enumerate(shown)}
    places = np.array([bins.get(label, len(shown) - 1) for label in labels])
    return Binning(column, name, len(shown), dict(enumerate(shown)), places=places)


def _binnings(checks: Checks, columns: int, bins: int, is_even: bool) -> list[Binning]:
    """The columns that are left furthest off come first. A vector gives its worst part."""
    origins = np.array(checks.encoding.column_origins(), object)
    layout, found = checks.evidence.source.layout, []
    smd = np.abs(checks.evidence.mean_differences()[1])[layout.starts[:-1]]
    for origin in list(checks.findings.after)[:columns]:
        parts = np.flatnonzero(origins == origin)
        if layout.levels[column := int(parts[smd[parts].argmax()])]:
            found.append(_of_category(checks, column, bins))
        else:
            found.append(_of_number(checks, column, bins, is_even))
    return found


def pulls(cells: Contrast) -> Array:
    """The source less the target in each cell, in standard errors. NaN where rows are too few."""
    is_tested = cells.pooled >= _LEAST_EXPECTED * cells.noise
    return cells.difference / np.sqrt(np.where(is_tested, cells.variance, np.nan))


def chi_squared(cells: Contrast) -> tuple[float, int]:
    """The statistic, and its degrees of freedom."""
    found = pulls(cells)
    return float(np.nansum(found**2)), max(int(np.isfinite(found).sum()) - 1, 0)


@record
class Histogram:
    binning: Binning
    before: Contrast
    after: Contrast


def _sums(binnings: Sequence[Binning], block: Block) -> Array:
    weights = block.row_weights()
    lines = weights, np.abs(weights), weights**2
    cells = ((binning(block), binning.count) for binning in binnings)
    return np.hstack([[np.bincount(own, line, count) for line in lines] for own, count in cells])


def _contrast(source: Array, target: Array) -> Contrast:
    mine, theirs = (sums / sums[0].sum() ** np.array([[1], [1], [2]]) for sums in (source, target))
    lines = np.stack([mine, theirs], axis=1).reshape(6, -1)
    return Contrast(np.vstack([lines, mine[2] + theirs[2]]))


def of_columns(checks: Checks, source: Dataset, target: Dataset) -> list[Histogram]:
    """The histograms are of all rows."""
    binnings = _binnings(checks, MOST_COLUMNS, _BINS, is_even=True)
    summing: AnyReduction = Reduction("histograms", given(binnings), _sums, np.add, unchanged)
    sides = source, source.reweighted(checks.evidence.weights), target
    sums = [cast(Array, side.scan_once(summing, light=True)) for side in sides]
    if target.cells is not None:  # Each person in a cell is a row of weight 1.
        sums[2][2] = sums[2][0]
    ends = np.cumsum([binning.count for binning in binnings])[:-1]
    parts = zip(
        binnings, *map(partial(np.split, indices_or_sections=ends, axis=1), sums), strict=True
    )
    return [
        Histogram(binning, _contrast(before, wanted), _contrast(after, wanted))
        for binning, before, after, wanted in parts
    ]


@record
class Pair:
    down: Binning
    across: Binning
    cells: Contrast


def worst_pairs(checks: Checks) -> list[Pair]:
    """By how far their table is off after weighting, beyond what each column is off by itself."""
    source, target = (
        checks.evidence.reweighted(checks.evidence.source.kept()),
        checks.evidence.target.kept(),
    )
    rows = Contrast.of(
        np.append(source.shares(), np.zeros(target.size)),
        np.append(np.zeros(source.size), target.shares()),
    )
    binnings = _binnings(checks, PAIRED_COLUMNS, _PAIR_BINS, is_even=False)
    bins = {each: np.append(each(source), each(target)) for each in binnings if each.count > 1}
    alone = {each: np.array(chi_squared(rows.by(own, each.count))) for each, own in bins.items()}
    excess = {}
    for down, across in combinations(bins, 2):
        cells = rows.by(bins[down] * across.count + bins[across], down.count * across.count)
        statistic, degrees = chi_squared(cells) - alone[down] - alone[across]
        excess[Pair(down, across, cells)] = (statistic - degrees) / max(degrees, 1) ** 0.5
    return sorted(excess, key=excess.__getitem__, reverse=True)[:_WORST_PAIRS]
