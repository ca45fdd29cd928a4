"""Columns cut at their quantiles, so that trees depend on the order of the values alone."""

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.jit import jit
from dratio._core.records import Array, record


@record
class Binned:
    rows: Array
    """Each number's bin, counted from 1; each category's code; and NaN for a gap."""
    edges: tuple[Array | None, ...]
    """For a number, the largest value of each bin but the last. None for a category."""

    def take(self, which: Array | slice) -> "Binned":
        return Binned(self.rows[which], self.edges)

    def threshold(self, column: int, highest_bin: float) -> float:
        """The largest value that lies in this bin or below."""
        edges = self.edges[column]
        assert edges is not None
        if highest_bin < 1:
            return -np.inf
        return float(edges[int(highest_bin) - 1]) if highest_bin < len(edges) + 1 else np.inf


def _edges(ordered: Array, count: int) -> Array:
    """Midway between values, at the quantiles. Few distinct values each get a bin."""
    steps = np.flatnonzero(ordered[1:] != ordered[:-1])
    if len(steps) >= count:
        quantiles = np.arange(1, count) * len(ordered) // count
        steps = np.unique(steps[np.searchsorted(steps, quantiles).clip(max=len(steps) - 1)])
    return ordered[steps] + (ordered[steps + 1] - ordered[steps]) / 2


@jit()
def _bins(values: Array, edges: Array) -> Array:
    """One more than the number of edges below each value, by a search without branches."""
    size = 1
    while size <= len(edges):
        size *= 2
    padded = np.full(size, np.inf)
    padded[: len(edges)] = edges
    out = np.empty(len(values), np.float32)
    for i in range(len(values)):
        below, step = 0, size // 2
        while step:
            below += step * (padded[below + step - 1] < values[i])
            step //= 2
        out[i] = np.nan if np.isnan(values[i]) else below + 1
    return out


def cut(rows: Array, levels: Array, count: int = 250) -> Binned:
    """`levels` is 0 for a number, as in a `Layout`."""
    out, all_edges = np.empty(rows.shape[::-1], np.float32), list[Array | None]()
    for column, values in enumerate(np.ascontiguousarray(rows.T, float)):
        if levels[column]:
            out[column] = np.where(values < 0, np.nan, values)
            all_edges.append(None)
        else:
            edges = _edges(np.sort(values[~np.isnan(values)]), count)
            out[column] = _bins(frozen(values), edges)
            all_edges.append(edges)
    return Binned(np.ascontiguousarray(out.T), tuple(all_edges))
