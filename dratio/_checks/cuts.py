"""Cutting a column at values that a reader can take in, and writing them."""

import numpy as np

from dratio._core.records import Array
from dratio._numerics.trees import bins

_DAY = 86_400


def _roundest(low: Array, high: Array) -> Array:
    """The roundest number that is at least `low` and under `high`."""
    power, best = 10.0 ** np.floor(np.log10(np.maximum(high - low, 1e-290))), low
    for step in (power, 5 * power, 10 * power, 100 * power):
        found = np.ceil(low / step - 1e-9) * step
        best = np.where(found < high - 1e-9 * power, found, best)
    return best


def thresholds(values: Array, groups: int, slack: float, is_date: bool) -> Array:
    """Round numbers that cut the values into about so many equal groups.

    To find a rounder number, a cut may move up by `slack` of a group.
    """
    lows = bins.edges_of(values, groups)
    ordered = bins.known(values)
    below = np.searchsorted(ordered, lows, "right")
    above = (below + int(slack * len(ordered) / groups)).clip(max=len(ordered) - 1)
    if len(lows) < groups - 1:  # Ties are heavy, and a cut that moved would pass many rows.
        above = below
    unit = _DAY if is_date else 1
    found = unit * _roundest(ordered[below - 1] / unit, ordered[above] / unit)
    return np.unique([float(f"{value:.15g}") for value in found])


def written(value: float, is_date: bool = False) -> str:
    if is_date and abs(value) < 1e15:
        return str(np.datetime64(round(value), "s")).removesuffix("T00:00:00").replace("T", " ")
    return f"{value + 0.0:.15g}"
