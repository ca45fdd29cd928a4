"""Summaries of an array with a value for each row, which need no sort of a long one."""

from functools import partial

import numpy as np

from dratio._core.records import Array
from dratio._engine.reduction import join
from dratio._engine.row_values import is_lazy, numbers, reduced, summed

_CUTS = 2**12
_MOST_SORTED = 2**18
"""The most values that are brought to this process to be sorted."""


def _largest(count: int, values: Array, rows: Array) -> tuple[Array, Array]:
    least = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    above, ties = np.flatnonzero(values > least), np.flatnonzero(values == least)
    top = np.concatenate([above, ties[: count - len(above)]])
    top = top[np.lexsort([rows[top], -values[top]])]
    return values[top], rows[top]


def _merged(count: int, a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return _largest(count, *map(np.concatenate, zip(a, b, strict=True)))


def largest(values: Array, count: int) -> tuple[Array, Array]:
    """The largest values and their rows' numbers. Of equal values, the earlier rows come first."""
    return reduced(partial(_largest, count), partial(_merged, count), values, numbers(values))


def _smallest_distinct(most: int, values: Array, rows: Array) -> tuple[Array, Array]:
    found, firsts = np.unique(values, return_index=True)
    return found[:most], rows[firsts[:most]]


def _merged_distinct(most: int, a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, Array]:
    return _smallest_distinct(most, *map(np.concatenate, zip(a, b, strict=True)))


def smallest_distinct(values: Array, most: int) -> tuple[Array, Array]:
    """The smallest distinct values in order, with NaN last, and the first row that has each."""
    steps = partial(_smallest_distinct, most), partial(_merged_distinct, most)
    return reduced(*steps, values, numbers(values))


def evenly_spaced(values: Array, most: int) -> Array:
    """The values of at most `most` evenly spaced rows, from the first to the last."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def _tally(keys: Array, weights: Array) -> tuple[Array, Array]:
    found, places = np.unique(keys, axis=0 if keys.ndim > 1 else None, return_inverse=True)
    return found, np.bincount(places.ravel(), weights, len(found))


def _merged_tallies(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return _tally(*map(np.concatenate, zip(a, b, strict=True)))


def tally(keys: Array, weights: Array) -> tuple[Array, Array]:
    """The distinct keys, or rows of keys, in order, and the sum of the weights of each."""
    return reduced(_tally, _merged_tallies, keys, weights)


def _masses(cuts: Array, values: Array, weights: Array) -> tuple[Array, Array]:
    """The weight and the number of the rows that are below each cut, and at it, in turn."""
    places = np.searchsorted(cuts, values, "left") + np.searchsorted(cuts, values, "right")
    size = 2 * len(cuts) + 1
    return np.bincount(places, weights, size), np.bincount(places, minlength=size)


def _listed(values: Array, weights: Array) -> list[Array]:
    return [np.column_stack([values, weights])]


class Distribution:
    """The exact weighted distribution of some values. Rows of weight 0 play no part.

    Of a long sample, it knows the weight between some evenly spaced rows' values, and looks closer
    only where it is asked to.
    """

    def __init__(self, values: Array, weights: Array, below: float = 0.0) -> None:
        self._rows, self._closer = (values, weights), dict[int, Distribution]()
        values, weights = values[is_used := weights != 0], weights[is_used]
        self._is_cut = is_lazy(values) and len(values) > _MOST_SORTED
        if self._is_cut:
            self._values = np.unique(evenly_spaced(values, _CUTS))
            masses, self._counts = summed(partial(_masses, self._values), values, weights)
        else:
            pieces: list[Array] = reduced(_listed, join, values, weights)
            pairs = np.vstack(pieces)
            self._values, masses = pairs[np.argsort(pairs[:, 0])].T
        self._sums = below + np.cumsum(np.append(0.0, masses))
        # Negative weights can make the sum fall back, so its first crossing counts.
        self._reached = np.maximum.accumulate(self._sums[1:])
        self._last = np.flatnonzero(self._counts)[-1] if self._is_cut else len(masses) - 1

    def at(self, weight: float) -> float:
        """The least value with at least this much weight at or below it."""
        first = np.flatnonzero(self._counts)[0] if self._is_cut else 0
        place = int(np.clip(np.searchsorted(self._reached, weight), first, self._last))
        if not self._is_cut:
            return float(self._values[place])
        if place % 2:
            return float(self._values[place // 2])
        if place not in self._closer:
            low, high = np.concatenate([[-np.inf], self._values, [np.inf]])[place // 2 :][:2]
            values, weights = self._rows
            inside = weights * ((values > low) & (values < high))
            self._closer[place] = Distribution(values, inside, self._sums[place])
        return self._closer[place].at(weight)


def quantiles(values: Array, shares: list[float]) -> Array:
    """The unweighted quantiles of the values, as `numpy.quantile` gives them."""
    if not is_lazy(values):
        return np.asarray(np.quantile(values, shares))
    found, ranks = (
        Distribution(values, np.ones_like(values, float)),
        np.multiply(shares, len(values) - 1),
    )
    low, high = (np.array([found.at(k + 0.5) for k in f(ranks)]) for f in (np.floor, np.ceil))
    return np.asarray(low + (high - low) * (ranks % 1))


def _counts_between(edges: Array, values: Array) -> Array:
    return np.histogram(values, edges)[0]


def histogram(values: Array, edges: Array) -> Array:
    return summed(partial(_counts_between, edges), values)
