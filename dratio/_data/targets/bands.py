"""The levels of a numeric column as people write them: "3", "yes", "18-29", "65+" or "[0, 10)"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.columns import MISSING
from dratio._read import text
from dratio._read.metadata import Bands

_FLOAT32_ROUNDING = 1e-7
_NUMBER = r"([+-]?[$\u20ac\u00a3]?\s?\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?k?|[+-]?inf)"
_UNIT = r"(?: years?(?: old)?| yrs)?"
_INTERVAL = rf"([\[(])\s*{_NUMBER}\s*[,;]\s*{_NUMBER}\s*([\])])"
_RANGE = rf"{_NUMBER}\s*(?:-|\u2013|\u2014|to|\.\.)\s*{_NUMBER}{_UNIT}"
_FROM = (
    rf"(?:>=|\u2265|at least|from)\s*{_NUMBER}{_UNIT}"
    rf"|{_NUMBER}{_UNIT}\s*(?:\+|plus|(?:and|or) (?:over|more|above|older|up)){_UNIT}"
)
_UP_TO = (
    rf"(?:<=|\u2264|at most|up to)\s*{_NUMBER}{_UNIT}"
    rf"|{_NUMBER}{_UNIT}\s*(?:and|or) (?:under|less|below|younger|fewer)"
)
_ABOVE = rf"(?:>|over|above|more than)\s*{_NUMBER}{_UNIT}"
_BELOW = rf"(?:<|under|below|less than)\s*{_NUMBER}{_UNIT}"


@dataclass(frozen=True)
class _Band:
    """A range of numbers, which includes both ends."""

    low: float
    high: float
    meets_next: bool = False
    """Whether the band ends where the next begins.

    "18-29" then runs up to 30, and "0-10" leaves 10 to "10-20".
    """


def _value(written: str) -> float:
    if written.lstrip("+-") == "inf":
        return float(written)
    if re.fullmatch(r".*\dk", written):
        return 1000 * _value(written[:-1])
    return float(text.parse(pa.array([written], pa.string()), "dot")[0])


def _ends(pattern: str, label: str) -> list[float]:
    found = re.fullmatch(pattern, label)
    return [_value(part) for part in found.groups() if part] if found else []


def _band(label: str) -> _Band:
    """Parse a label as a band. The ends are NaN if the label is neither a number nor a band."""
    label = label.strip().lower()
    if found := re.fullmatch(_INTERVAL, label):
        low, high = _value(found[2]), _value(found[3])
        low = low if found[1] == "[" else np.nextafter(low, np.inf)
        return _Band(low, high if found[4] == "]" else np.nextafter(high, -np.inf))
    if ends := _ends(_RANGE, label):
        return _Band(ends[0], ends[1], meets_next=True)
    if ends := _ends(_FROM, label):
        return _Band(ends[0], np.inf)
    if ends := _ends(_UP_TO, label):
        return _Band(-np.inf, ends[0], meets_next=True)
    if ends := _ends(_ABOVE, label):
        return _Band(np.nextafter(ends[0], np.inf), np.inf)
    if ends := _ends(_BELOW, label):
        return _Band(-np.inf, np.nextafter(ends[0], -np.inf))
    value = _value(label)
    return _Band(value, value)


def _for_float32(edge: float, outward: int) -> float:
    """Move a band's edge, so that a number's float32 falls on the same side as the number."""
    written = float(f"{edge:.12g}")
    if not np.isfinite(edge) or written.is_integer():
        return edge
    is_open = edge != written and abs(edge - written) <= np.spacing(abs(written))
    return edge + (-outward if is_open else outward) * _FLOAT32_ROUNDING * abs(written)


def edges(variable: str, labels: Sequence[str]) -> tuple[Array, Array]:
    """The lowest and the highest value that each label holds."""
    bands = [_band(label) for label in labels]
    for label, band in zip(labels, bands, strict=True):
        if not band.low <= band.high:
            raise InputError(
                f"The source's column {variable!r} holds numbers or yes and no, "
                f"but its margin has the level {label!r}. "
                "Write each level as one of its values, or as a band such as '18-29' or '65+'."
            )
    order = sorted(range(len(bands)), key=lambda i: (bands[i].low, bands[i].high))
    for lower, upper in pairwise(order):
        band, start = bands[lower], bands[upper].low
        if band.meets_next and start - band.high in (0, 1):
            bands[lower] = replace(band, high=np.nextafter(start, -np.inf))
        elif start <= band.high:
            raise InputError(
                f"In the margin of {variable!r}, the levels {labels[lower]!r} and "
                f"{labels[upper]!r} overlap. Give each value to one level."
            )
    lows = [_for_float32(band.low, -1) for band in bands]
    return np.array(lows), np.array([_for_float32(band.high, 1) for band in bands])


def of_levels(variable: str, labels: Sequence[str]) -> Bands:
    """The bands that some levels name. There are none unless each is a number or a band."""
    labels = [
        label for label in labels if label.lower() not in {"", MISSING, *text.MISSING_MARKERS}
    ]
    found = list(map(_band, labels))
    if not all(b.low <= b.high for b in found) or not any(b.low < b.high for b in found):
        return ()
    try:
        lows, highs = edges(variable, labels)
    except InputError:  # They overlap, so they are names such as 2019-20 and 2019-21.
        return ()
    return tuple(zip(labels, map(repr, lows.tolist()), map(repr, highs.tolist()), strict=True))
