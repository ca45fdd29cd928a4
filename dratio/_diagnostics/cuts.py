"""Cutting a column at values that a reader can take in, and writing them."""

import numpy as np

from dratio._core.records import Array

_DAY = 86_400


def _roundest(low: Array, high: Array) -> Array:
    """The roundest number that is at least `low` and under `high`."""
    power, best = 10.0 ** np.floor(np.log10(np.maximum(high - low, 1e-290))), low
    for step in (power, 5 * power, 10 * power, 100 * power):
        found = np.ceil(low / step - 1e-9) * step
        best = np.where(found < high - 1e-9 * power, found, best)
    return best


def thresholds(values: Array, counts: Array, groups: int, slack: float, is_date: bool) -> Array:
    """Round numbers that cut the distinct `values`, in order, into about so many equal groups.

    To find a rounder number, a cut may move up by `slack` of a group.
    """
    if len(values) < 2:
        return np.zeros(0)
    if len(values) <= groups:
        first = last = np.arange(len(values) - 1)
    else:
        ends, steps = np.cumsum(counts) * groups / counts.sum(), np.arange(1, groups)
        first, last = (
            np.searchsorted(ends, at).clip(max=len(values) - 2) for at in (steps, steps + slack)
        )
    unit = _DAY if is_date else 1
    found = unit * _roundest(values[first] / unit, values[last + 1] / unit)
    return np.unique([float(f"{value:.15g}") for value in found])


def written(value: float, is_date: bool = False) -> str:
    if is_date and abs(value) < 1e15:
        return str(np.datetime64(round(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    return f"{value + 0.0:.15g}"
