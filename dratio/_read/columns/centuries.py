"""The century of a year that is written with two digits."""

from collections.abc import Collection, Sequence

import numpy as np

from dratio._core.errors import InputError
from dratio._read.columns import advice
from dratio._read.columns.first_pass import ProfiledTable
from dratio._read.columns.profile import Reading

SECONDS_A_CENTURY = 36_525 * 86_400
_USUAL_FIRST_YEAR = 1940
_UNCLEAR = range(40, 70)
"""With nothing else to go by, these two-digit years could be in either century."""

Years = tuple[int, ...]
"""The first and the last of some years, or nothing if there are none."""


def _year(seconds: float) -> int:
    moment = np.datetime64(int(np.clip(seconds, -1e15, 1e15)), "s")
    return int(moment.astype("datetime64[Y]").astype(int)) + 1970


def span(readings: Sequence[Reading], others: Collection[int] = ()) -> Years:
    """The years of the dates that are written in full, and of `others`."""
    years = [_year(end) for r in readings if r.low <= r.high for end in (r.low, r.high)]
    return (min(years), max(years)) if (years := [*years, *others]) else ()


def _nearest(short: int, known: Years) -> int | None:
    """The year with these last digits that is much nearer to the known years than any other."""
    first, last = known
    years = range(first - 100 + (short - first) % 100, min(last, first + 200) + 101, 100)
    (near, year), (far, _), *_ = sorted((max(first - y, y - last, 0), y) for y in years)
    return year if far > 0 and far >= 3 * near else None


def _first_of_run(shorts: Collection[int]) -> int | None:
    """The first of the 100 years that hold these two-digit years, or None if that is unclear."""
    if not any(short in _UNCLEAR for short in shorts):
        return _USUAL_FIRST_YEAR
    ordered = np.sort(list(shorts))
    gaps = np.diff(ordered, prepend=ordered[-1] - 100)
    start, (second, widest) = int(ordered[gaps.argmax()]), np.sort([0, *gaps])[-2:]
    # Years that run on from the sixties into the seventies are those of the twentieth century.
    runs_on = start < _UNCLEAR.stop <= start + 100 - widest
    return 1900 + start if runs_on and widest >= max(2 * second, 5) else None


def stated(tables: Sequence[ProfiledTable]) -> Years:
    firsts = (table.sample.options.first_year for table in tables)
    return next(((first, first + 99) for first in firsts if first is not None), ())


def full_years(
    name: str, tables: Sequence[ProfiledTable], readings: Sequence[Reading], known: Years
) -> dict[int, int]:
    """The full year of each two-digit one, going by the `known` years of the column."""
    shorts = {year % 100 for reading in readings for year in reading.short_years}
    if shorts and not known and (first := _first_of_run(shorts)):
        known = first, first + 99
    years = {}
    for short in sorted(shorts, key=lambda short: short not in _UNCLEAR):
        if not known or (year := _nearest(short, known)) is None:
            title = next(
                t.sample.title for t, r in zip(tables, readings, strict=True) if r.short_years
            )
            raise InputError(
                f"Column {name!r} of {title} has years of two digits, such as {short:02}, and the "
                "other dates do not show their century. Give the first year that they can stand "
                f"for, as in {advice.option('first_year', 1930)}."
            )
        years[short] = year
    return years


def shift(reading: Reading, years: dict[int, int]) -> float:
    """The seconds that these full years add to the sum of the dates as they were first read."""
    moved = (count * (years[year % 100] - year) for year, count in reading.short_years.items())
    return sum(moved) / 100 * SECONDS_A_CENTURY


def to_change(readings: Sequence[Reading], years: dict[int, int]) -> dict[int, int]:
    """The full year of each two-digit one, or nothing if parsing already gives those years."""
    is_same = all(years[y % 100] == y for reading in readings for y in reading.short_years)
    return {} if is_same else years
