"""Marks of a broken column that hardly move with the seasons, unlike its whole distribution.

They have no tests of their own. The reference's own windows say how much of each is usual.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from dratio._checks import tallies
from dratio._checks.alarms import Measure
from dratio._checks.pooled import Pooled
from dratio._core.records import Array

_MOST_CORRELATED = 64
_FEW_VALUES = 12
"""In a column of so few, a common value is no sign of a stuck sensor or a default."""
_NOISE_OF_NEW_VALUES, _NOISE_OF_BONDS = 0.15, 0.05
"""However long a window is, these measures count as having this much noise."""


def _correlations(ranks: Array, shares: Array) -> Array:
    centered = ranks - (ranks @ shares)[:, None]
    covariance = (centered * shares) @ centered.T
    deviations = np.sqrt(np.maximum(np.diag(covariance), 1e-12))
    return np.asarray(covariance / np.outer(deviations, deviations))


def _loosened(
    pooled: Pooled, numbers: Array, names: Sequence[str]
) -> Iterator[tuple[int, Measure]]:
    """Each number against the one that it goes with most. A wrong join breaks that bond."""
    ranks = np.array([pooled.ranked[k].ranks()[pooled.ranked[k].codes] for k in numbers])
    usual, found = (_correlations(ranks, shares) for shares in pooled.before.shares)
    np.fill_diagonal(usual, 0.0)
    noise = max(pooled.before.noise**0.5, _NOISE_OF_BONDS)
    for own, other in enumerate(np.abs(usual).argmax(axis=1)):
        fall = max(np.sign(usual[own, other]) * (usual - found)[own, other], 0.0) / 2
        respect = f"how it goes with {names[pooled.columns[numbers[other]]]}"
        yield numbers[own], Measure("bond", respect, fall, fall, noise)


def of(pooled: Pooled, names: Sequence[str]) -> Iterator[tuple[int, Measure]]:
    """Each measure, with the position of its column among the pooled ones."""
    usual, noise = pooled.before.shares[0], pooled.before.noise**0.5

    def grown(kind: str, respect: str, is_odd: Array, least_noise: float = 0.0) -> Measure:
        before, after = (pooled.before.shares @ is_odd).clip(0, 1)
        size, step = max(after - before, 0.0), max(after**0.5 - before**0.5, 0.0)
        return Measure(kind, respect, size, step, max(noise, least_noise))

    numbers = np.flatnonzero([not column.is_category for column in pooled.ranked])
    has_one_gap = np.isnan(pooled.rows).sum(axis=1) == 1
    for k, (column, values) in enumerate(zip(pooled.ranked, pooled.rows.T, strict=True)):
        known, is_missing = values[usual != 0], np.isnan(values)
        is_new = ~is_missing & ~np.isin(values, known)
        # Columns that are often missing together, as for a cancelled order, seldom are alone.
        yield k, grown("lone gaps", tallies.MISSING, is_missing & has_one_gap)
        if column.is_category:
            yield k, grown(tallies.NEW_LEVELS, tallies.NEW_LEVELS, is_new)
            continue
        low, high = tallies.span(known, tallies.SLACK)
        yield k, grown(tallies.RANGE, tallies.RANGE, (values < low) | (values > high))
        low, high = tallies.span(known, 0.0)
        is_new &= (low < values) & (values < high)
        yield k, grown("new values", "exact values", is_new, _NOISE_OF_NEW_VALUES)
        if column.size > _FEW_VALUES:
            before, after = pooled.before.by(column.codes, column.size + 1).shares.clip(0)
            cell = ((after**0.5 - before**0.5) * column.is_repeated).argmax()
            yield (
                k,
                grown(
                    "one value", "exact values", (column.codes == cell) & column.is_repeated[cell]
                ),
            )
            # A clipped column has many rows at the window's own lowest or highest value.
            held = np.flatnonzero(after[:-1])
            for kind, end in (("lowest", held[:1]), ("highest", held[-1:])):
                is_piled = np.isin(column.codes, end[column.is_repeated[end]])
                size = float(np.clip(pooled.before.shares[1] @ is_piled, 0, 1))
                yield k, Measure(kind, "exact values", size, size, noise / 2)
    if 1 < len(numbers) <= _MOST_CORRELATED:
        yield from _loosened(pooled, numbers, names)


def clocks(rows: Array, windows: Array) -> Array:
    """Whether each column counts up from one window to the next, as a month or a counter does."""
    order = np.argsort(windows, kind="stable")
    rows, firsts = rows[order], np.unique(windows[order], return_index=True)[1]
    low, high = np.fmin.reduceat(rows, firsts), np.fmax.reduceat(rows, firsts)
    steps = np.diff(low + high, axis=0)
    is_in_order = (high[:-1] <= low[1:]).mean(axis=0) >= 0.8
    return np.asarray(is_in_order & ((steps > 0).sum(axis=0) > 2 * (steps < 0).sum(axis=0)))
