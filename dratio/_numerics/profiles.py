"""Steps, peaks and waves along an index, and scans for the best of them in a histogram."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from dratio._core.records import Array, record

Profile: TypeAlias = Literal["step", "peak", "wave"]

REACH = 4.0
"""Steps and peaks are flat beyond this index."""
HEIGHT_RIDGE = 1.0
_LOCAL: tuple[Profile, ...] = ("step", "peak")
_SCAN_BINS, _SCAN_RANGE = 48, 3.0
"""An index is scanned in so many bins, to so many standard deviations from its mean."""
_FREQUENCIES = np.linspace(-8, 8, 65)


def values_at(profile: Profile, index: Array) -> Array:
    if profile == "wave":
        return np.sin(index)
    index = index.clip(-REACH, REACH)
    return np.tanh(index) if profile == "step" else np.exp(-0.5 * index * index)


def slopes_at(profile: Profile, index: Array, values: Array) -> Array:
    if profile == "wave":
        return np.cos(index)
    return (1 - values * values if profile == "step" else -index * values) * (abs(index) < REACH)


@record
class Atoms:
    """Steps and peaks of several widths, at every place along some equal bins."""

    profiles: Sequence[Profile]
    centers: Array
    widths: Array
    values: Array
    """A line for each bin, and a column for each atom."""
    squares: Array

    def gains(self, descent: Array, curvature: Array) -> Array:
        """For each histogram and each atom, about the fall in deviance that it would give."""
        descent, curvature = descent.astype(np.float32), curvature.astype(np.float32)
        sums, total = curvature @ self.values, curvature.sum(axis=1, keepdims=True) + 1e-9
        spread = (curvature @ self.squares - sums**2 / total).clip(0) + HEIGHT_RIDGE
        means = descent.sum(axis=1, keepdims=True) / total
        return np.asarray((descent @ self.values - means * sums) ** 2 / spread)


@cache
def atoms(bins: int, smooth: int = 0) -> Atoms:
    """What the first `smooth` cosines explain is taken out of each atom."""
    found = [
        (profile, center, width)
        for profile in _LOCAL
        for width in 0.5 * 2.0 ** np.arange(np.log2(bins / (3 * smooth + 4)))
        for center in np.arange(0.5 if profile == "step" else 0, bins - 1, max(1, width // 2))
    ]
    places = np.arange(bins)
    values = np.array([values_at(p, (places - c) / w) for p, c, w in found]).T
    cosines = np.cos(np.pi * np.outer((places + 0.5) / bins, np.arange(1, smooth + 1)))
    values -= cosines @ (cosines.T @ values) * (2 / bins)
    profiles, centers, widths = zip(*found, strict=True)
    values = values.astype(np.float32)
    return Atoms(profiles, np.array(centers), np.array(widths), values, values**2)


def along_best(indices: Array, descent: Array, curvature: Array) -> Iterator[tuple[Profile, Array]]:
    """The best step and the best peak along any of these indices, each with its own index."""
    shares = curvature / curvature.sum()
    indices = indices - (indices @ shares)[:, None]
    indices /= np.sqrt(indices**2 @ shares)[:, None] + 1e-9
    places = (indices / _SCAN_RANGE + 1) * (_SCAN_BINS - 1) / 2
    cells = np.rint(places).clip(0, _SCAN_BINS - 1).astype(np.intp)
    cells = (cells + _SCAN_BINS * np.arange(len(cells))[:, None]).ravel()
    sums = (
        np.bincount(cells, np.tile(terms, len(places)), _SCAN_BINS * len(places))
        for terms in (descent, curvature)
    )
    known = atoms(_SCAN_BINS)
    gains = known.gains(*(each.reshape(-1, _SCAN_BINS) for each in sums))
    for profile in _LOCAL:
        own = gains * [each == profile for each in known.profiles]
        k, atom = divmod(int(own.argmax()), gains.shape[1])
        yield profile, (places[k] - known.centers[atom]) / max(known.widths[atom], 1.0)


def best_wave(first: Array, second: Array, descent: Array) -> tuple[float, Array]:
    """The periodogram's peak over a table whose lines and columns lie at these standard scores:
    its power, and the wave's index at each cell."""
    down, across = (np.exp(1j * np.outer(_FREQUENCIES, each)) for each in (first, second))
    sums = down @ descent @ across.T
    j, k = divmod(int(np.abs(sums).argmax()), len(_FREQUENCIES))
    angles = _FREQUENCIES[j] * first[:, None] + _FREQUENCIES[k] * second
    return float(abs(sums[j, k])), angles - np.angle(sums[j, k]) + np.pi / 2
