"""Columns cut at their quantiles, so that models depend on the order of the values alone."""

from collections.abc import Sequence

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.jit import jit
from dratio._core.records import Array, record

_MOST_LEVELS = 2**16 - 1
_TILE = 1024


@record
class Binned:
    rows: Array
    """Each value's cell: 0 if it is missing, and else 1 more than its bin or its level's code."""
    edges: tuple[Array | None, ...]
    """For a number, the largest value of each bin but the last. None for a category."""
    starts: Array
    """Where each column's cells start among those of all columns, and last where they end."""

    @classmethod
    def of(cls, rows: Array, edges: Sequence[Array | None], levels: Array) -> "Binned":
        cells, sizes = np.empty(rows.shape[::-1], np.uint16), [0]
        for column, own in enumerate(edges):
            values = rows[:, column]
            if own is None:
                count = min(levels[column], _MOST_LEVELS)
                cells[column] = np.where((values >= 0) & (values < count), values + 1, 0)
            else:
                count = len(own) + 1
                cells[column] = cells_of(values, own)
            sizes.append(count + 1)
        return cls(np.ascontiguousarray(cells.T), tuple(edges), np.cumsum(sizes))

    @property
    def is_category(self) -> Array:
        return np.array([edges is None for edges in self.edges], bool)

    def take(self, which: Array | slice) -> "Binned":
        return Binned(self.rows[which], self.edges, self.starts)

    def threshold(self, column: int, highest_cell: int) -> float:
        """The largest value that lies in this cell or below."""
        edges = self.edges[column]
        assert edges is not None
        if highest_cell < 1:
            return -np.inf
        return float(edges[highest_cell - 1]) if highest_cell <= len(edges) else np.inf


def known(values: Array) -> Array:
    """The values that are not missing, in order."""
    return np.sort(values[~np.isnan(values)])


def quantiles(ordered: Array, shares: Array) -> Array:
    """The distinct values at these shares of the way through. This is the one quantile cut."""
    if not len(ordered):
        return ordered
    return np.unique(ordered[(np.asarray(shares) * (len(ordered) - 1)).astype(int)])


def edges_of(values: Array, count: int) -> Array:
    """Midway between values, at the quantiles. Few distinct values each get a bin."""
    ordered = known(values)
    lower = ordered[:-1][ordered[1:] != ordered[:-1]]
    if len(lower) >= count:
        lower = np.unique(quantiles(ordered, np.arange(1, count) / count).clip(max=lower[-1]))
    upper = ordered[np.searchsorted(ordered, lower, "right")]
    return lower + (upper - lower) / 2


@jit()
def _search(values: Array, edges: Array, below: Array) -> None:
    """Count the edges below each value into `below`, which starts as zeros. Each halving is a loop
    over many rows without a branch, so no row waits for another."""
    for first in range(0, len(values) if len(edges) else 0, _TILE):
        own, counts, left = values[first : first + _TILE], below[first : first + _TILE], len(edges)
        while left:
            step = np.uint32(max(left // 2, 1))
            last = edges[step - 1 :]
            for i in range(len(own)):
                counts[i] += step * np.uint32(last[counts[i]] < own[i])
            left -= max(left // 2, 1)


@jit()
def _interpolate(values: Array, below: Array, knots: Array, heights: Array, out: Array) -> None:
    for i in range(len(values)):
        k = below[i]
        low, high = knots[k], knots[k + np.uint32(1)]
        part = min(max(values[i] - low, 0.0), high - low) / max(high - low, 1e-300)
        found = heights[k] + part * (heights[k + np.uint32(1)] - heights[k])
        out[i] = found if values[i] == values[i] else out[i]


def _below(values: Array, edges: Array) -> Array:
    _search(values, frozen(np.asarray(edges, float)), below := np.zeros(len(values), np.uint32))
    return below


def cells_of(values: Array, edges: Array) -> Array:
    """One more than the number of edges below each value, or 0 if it is missing."""
    values = frozen(values.astype(float, copy=False))
    return np.asarray((_below(values, edges) + 1) * (values == values), np.uint16)


def interpolated(values: Array, knots: Array, heights: Array, at_missing: float = np.nan) -> Array:
    """As `np.interp`, and several times as fast on values in no order."""
    if len(knots) < 2:
        return np.where(np.isnan(values), at_missing, np.interp(values, knots, heights))
    values, knots, heights = (frozen(np.asarray(each, float)) for each in (values, knots, heights))
    out = np.full(len(values), at_missing, float)
    _interpolate(values, _below(values, knots[1:-1]), knots, heights, out)
    return out


def cut(rows: Array, levels: Array, count: int = 250) -> Binned:
    """`levels` is 0 for a number, as in a `Layout`."""
    edges = [None if own else edges_of(rows[:, k], count) for k, own in enumerate(levels)]
    return Binned.of(rows, edges, levels)
