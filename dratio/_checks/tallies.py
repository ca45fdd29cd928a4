"""Counts over all rows: of each level, of missing values, and of values beyond a range.

A random sample would miss a fault in a few rows of a long window.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import betainc

from dratio._checks import outliers
from dratio._checks.alarms import Measure
from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.row_check import AS_INFINITE
from dratio._engine.reduction import Reduction, given, unchanged

MISSING, RANGE, NEW_LEVELS, LEVELS = "missing values", "range", "new levels", "levels"
SLACK = 0.25
"""Where windows vary, records are broken now and then. The range is widened by this share."""
_LEVEL = 0.005
"""The chance that any of a window's counts is said in error to have changed."""
_FAR = 10
"""A value is far if it lies this many ranges beyond the range. Even in a tail as heavy as that of
Cauchy's distribution, that is this many times rarer than to lie beyond it at all."""
_ROUNDING = 1e-6
"""A value that was stored in single precision may move by this share of itself."""
_CELLS_AT_ONCE = 2**21


def span(values: Array, slack: float) -> tuple[float, float]:
    """The range, without a few values that lie far from the rest, and widened by this share.

    A column with no negative values gains none.
    """
    if not len(values := values[~np.isnan(values)]):
        return -np.inf, np.inf
    distances = np.abs(values - np.median(values))
    if 0 < (count := outliers.count_of(distances)) < 0.01 * len(values):
        values = values[np.argsort(distances)[:-count]]
    low, high = values.min(), values.max()
    more = slack * (high - low)
    low, high = max(low - more, 0) if low >= 0 else low - more, high + more
    return low - _ROUNDING * abs(low), high + _ROUNDING * abs(high)


@record
class Cells:
    """What is counted. The first cell has every row, and each column's cells follow.

    A column's first cell is for missing values. A category then has one for new levels, and one for
    each level. A number has one each for far values, those under its range, those over it, and
    infinite ones.
    """

    levels: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, reference: Array, levels: Array, slack: float) -> "Cells":
        return cls(levels, *np.transpose([span(values, slack) for values in reference.T]))

    @property
    def starts(self) -> Array:
        return 1 + np.append(0, np.cumsum(np.where(self.levels > 0, 2 + self.levels, 5)))

    def _members(self, rows: Array) -> tuple[Array, Array]:
        """Pairs of a row and a cell that counts it."""
        width = self.high - self.low
        is_varied = width > 10 * _ROUNDING * np.abs(self.high)
        reach = np.where(is_varied, _FAR * width, np.inf)
        is_far = (rows < self.low - reach) | (rows > self.high + reach)
        is_infinite = np.abs(rows) >= AS_INFINITE
        own = np.select([is_infinite, is_far, rows < self.low, rows > self.high], [4, 1, 2, 3], -1)
        own = np.where(np.isnan(rows), 0, np.where(self.levels > 0, 2 + rows, own)).astype(int)
        row, column = np.nonzero(own >= 0)
        cells = self.starts[column] + own[row, column]
        return np.append(np.arange(len(rows)), row), np.append(np.zeros(len(rows), int), cells)

    def sums(self, block: Block, windows: Array, count: int) -> sparse.csr_array:
        """For each of `count` windows, a line of the weights' sums, and one of their squares'."""
        total = sparse.csr_array((2 * count, self.starts[-1]))
        for cut in spans(block.size, max(_CELLS_AT_ONCE // len(self.levels), 1)):
            row, cell = self._members(dense(block.rows[cut])[:, : len(self.levels)])
            weights, line = block.row_weights()[cut][row], 2 * windows[cut][row]
            places = np.append(line, line + 1), np.tile(cell, 2)
            total += sparse.csr_array((np.append(weights, weights**2), places), total.shape)
        return total


def _of_block(
    shared: tuple[Cells, Callable[[Block], Array], int], block: Block
) -> sparse.csr_array:
    cells, window_of, count = shared
    return cells.sums(block, window_of(block), count)


def _added(first: sparse.csr_array, second: sparse.csr_array) -> sparse.csr_array:
    return first + second


@record
class Tallies:
    sums: sparse.csr_array
    are_counts: bool
    """The rows are cells, and each person in one is a row of weight 1."""

    @classmethod
    def of(
        cls, data: Dataset, cells: Cells, window_of: Callable[[Block], Array], count: int
    ) -> "Tallies":
        summing = Reduction(
            "counts", given((cells, window_of, count)), _of_block, _added, unchanged
        )
        return cls(data.scan_once(summing, light=True), data.cells is not None)

    def in_window(self, number: int) -> Array:
        """The sums of the weights in each cell, and of their squares."""
        return dense(self.sums[[2 * number, 2 * number + (not self.are_counts)]])

    def in_all(self) -> Array:
        return np.array([self.sums[line::2].sum(axis=0) for line in (0, 1)])


def _as_counts(sums: Array, copies: float) -> tuple[Array, Array]:
    """Each cell's share, and the independent rows that it is a share of."""
    weights = np.divide(sums[1], abs(sums[0]), out=np.zeros(sums.shape[1]), where=sums[0] != 0)
    rows = sums[0, 0] / np.maximum(weights, weights[0]) / copies
    return (sums[0] / sums[0, 0]).clip(0, 1), rows


def _as_many(count: Array, other: Array, chance: Array) -> Array:
    """The chance that one sample has so many of both samples' rows in a cell, or more."""
    return np.where(count > 0, betainc(np.maximum(count, 1e-9), other + 1, chance), 1.0)


def measures(
    cells: Cells, reference: Array, window: Array, copies: Array
) -> Iterator[tuple[int, Measure]]:
    """Each column's measures, from the sums of the reference and of a window.

    Shares are compared by their roots, so that chance moves a rare one as far as a common one.
    """
    if not min(reference[0, 0], window[0, 0]) > 0:
        return
    (usual, n), (found, m) = map(_as_counts, (reference, window), copies)
    starts, is_number = cells.starts, cells.levels == 0
    far = starts[:-1][is_number] + 1
    n[far] *= np.where(usual[far] > 0, 1, _FAR)
    more = _as_many(m * found, n * usual, m / (n + m))
    p_values = np.minimum(2 * np.minimum(more, _as_many(n * usual, m * found, n / (n + m))), 1)
    is_clear = p_values < _LEVEL / np.count_nonzero(usual + found)
    steps, floor = np.sqrt(found) - np.sqrt(usual), (1 / n[0] + 1 / m[0]) ** 0.5

    def measure(respect: str, own: Array) -> Measure:
        """Of cells that stand together."""
        size = abs(found[own].sum() - usual[own].sum()) * is_clear[own].any()
        step = abs(found[own].sum() ** 0.5 - usual[own].sum() ** 0.5)
        return Measure(respect, respect, size, step, floor, p_values[own].min(initial=1))

    for column, start in enumerate(starts[:-1]):
        own = np.arange(start, starts[column + 1])
        yield column, measure(MISSING, own[:1])
        if is_number[column]:
            grown = own[1:][steps[own[1:]] > 0]
            yield column, measure(RANGE, grown)
            wild = measure(RANGE, grown[grown == start + 1])
            yield column, replace(wild, kind="far values", noise=0.0)
            if (share := found[own[-1]]) > 0:  # A reference has none, so chance explains none.
                yield column, Measure("infinite values", RANGE, share, share, 0.0, 0.0)
        else:
            yield column, measure(NEW_LEVELS, own[1:2])
            furthest = np.lexsort([abs(steps[own[2:]]), is_clear[own[2:]]])[-1:]
            yield column, measure(LEVELS, own[2:][furthest])
