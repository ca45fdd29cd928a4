"""The column scales that a kernel may have, and the check of a list of them."""

from typing import Literal, TypeAlias

import numpy as np

from dratio._core.arrays import stack
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._learn.folds import Folds
from dratio._numerics import screen
from dratio._numerics.kernels import scales

SCALINGS = ("range", "std", "robust", "shift")
_SCREENED = 32  # To magnify more columns than this is hardly to choose among them.
_LENIENCE = 4.0  # A false alarm costs little, since held-out rows then judge the scaling.
_ALIKE = 0.35  # Of the logarithm: half a doubling, where bandwidths go by whole ones.

Scale: TypeAlias = str | Array | None
"""One of `SCALINGS`, "auto", divisors, or None for the data's own units."""
Bandwidth: TypeAlias = Literal["auto", "median"] | Array
"""A rule, or the numbers to choose among."""


def per_feature(name: str, value: Array, width: int) -> Array:
    if value.ndim == 1 and len(value) != width:
        raise InputError(f"{name} has {len(value)} values for {width} features. Give one for each.")
    return np.broadcast_to(value, width).copy()


def fixed(scale: Scale, bandwidth: Bandwidth, width: int) -> Array | None:
    """The divisors, if they need no data. A numeric bandwidth alone is in the data's units."""
    if isinstance(scale, np.ndarray):
        return per_feature("scale", scale, width)
    if scale is None or (scale == "auto" and not isinstance(bandwidth, str)):
        return np.ones(width)
    return None


def candidates(
    scale: Scale, bandwidth: Bandwidth, folds: Folds, auto: tuple[str, ...]
) -> dict[str, Array]:
    """Column divisors by name, a row for each fold and a last one for the whole.

    "range" keeps rare values small, but one outlier shrinks its column. "std" does the reverse.
    "robust" goes past "range" and plays down columns that are nearly always at one value.
    "shift" is "std" with the columns that clearly differ between the samples magnified. It looks
    at which sample a row is from, so each fold has its own; it is left out if no column differs.
    """
    copies = folds.count + 1, 1
    if (given := fixed(scale, bandwidth, folds.source.rows.shape[1])) is not None:
        return {"fixed": np.tile(given, copies)}
    names = auto if scale == "auto" else (str(scale),)
    pooled = stack([folds.source.rows, folds.target.rows])
    deviation, extent = scales.spreads(pooled)
    plain = {"range": extent, "std": deviation, "robust": extent * np.sqrt(extent / deviation)}
    found = {name: np.tile(plain[name], copies) for name in names if name in plain}
    if "shift" in names and isinstance(pooled, np.ndarray) and folds.usable:
        strength = _shift_strength(pooled, _contrasts(folds))
        if strength[-1].any():
            strength /= np.maximum(strength.max(axis=1, keepdims=True), 1e-9)
            found["shift"] = deviation / np.sqrt(np.sqrt(strength) + 0.1 / len(deviation))
    return found or {"std": np.tile(deviation, copies)}


def stand_ins(scalings: dict[str, Array]) -> dict[str, str]:
    """For each scaling, the first that is nearly a multiple of it, and so has the same kernels."""
    found: dict[str, str] = {}
    for name, divisors in scalings.items():
        alike = (n for n in found.values() if np.ptp(np.log(divisors / scalings[n])) < _ALIKE)
        found[name] = next(alike, name)
    return found


def _shift_strength(pooled: Array, contrasts: Array) -> Array:
    """For each contrast, how far each column's difference is beyond chance."""
    levels, found = np.zeros(pooled.shape[1], int), np.zeros((len(contrasts), pooled.shape[1]))
    best = screen.strongest(screen.strengths(pooled, levels, contrasts[-1]), _SCREENED, _SCREENED)
    found[:, best] = [screen.strengths(pooled[:, best], levels[best], own) for own in contrasts]
    return np.maximum(found - screen.chance(len(levels)) + _LENIENCE, 0.0)


def _contrasts(folds: Folds) -> Array:
    """The source's shares and minus the target's: without each fold, and then of all rows."""
    left_out, sides = np.arange(folds.count + 1)[:, None], []
    for block, fold in ((folds.source, folds.source_fold), (folds.target, folds.target_fold)):
        kept = block.shares() * (fold != left_out)
        sides.append(kept / kept.sum(axis=1, keepdims=True))
    return np.hstack([sides[0], -sides[1]])
