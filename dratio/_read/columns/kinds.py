"""Deciding each column's kind from its profiles."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from dratio._core.errors import InputError, warn
from dratio._core.records import Array
from dratio._read.columns import advice, centuries, formats, levels, questions
from dratio._read.columns.first_pass import ProfiledTable
from dratio._read.columns.parser import ColumnType
from dratio._read.columns.profile import MAX_LEVELS, Levels, Reading
from dratio._read.text import FORMATS, NUMERAL, stray_letter

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|idx|key|row|no|nr|number|serial)$|^unnamed|^id[\W_]|^$)|[a-z]I[dD]$"
)
_WRITTEN_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")
_FEW_LEVELS = 20
_FEW_STRAY_VALUES = 10
_MANY_LEVELS = 1000
_SERIAL_REPEATS = 0.02
"""The share of a serial number's rows that may repeat another, as rows entered twice do."""
IDENTIFIER = "an identifier"


class LeftOut(Exception):
    """Raised for a column that is better left out. The message says what it looks like."""


@dataclass(frozen=True)
class Settled:
    """A column's type, with what the first pass showed of its values."""

    type: ColumnType
    has_missing: bool
    mean: Array | float = 0.0
    """The mean of a number, a date or a vector, in the first table that has values."""
    formats: Sequence[dict[str, str]] = ()
    """For a number or a date, the format of each file of each table."""
    years: dict[int, int] = field(default_factory=dict)
    """The full year of each two-digit year, if any differs from the one that parsing gives."""


def plain_kind(tables: Sequence[ProfiledTable], column: int) -> str | None:
    """The kind "number" or "date", if every value is one."""
    if any(table.plan.columns[column].is_category for table in tables):
        return None
    # T and F may stand beside Y and N, but one letter alone does not show that it is a truth value.
    words = [table.whole(column).words for table in tables]
    if stray_letter(chain(*words)) and any(
        len(own) == 1 and stray_letter((*own, NUMERAL)) for own in words
    ):
        return None
    return next((k for k in FORMATS if all(table.reads_as(column, k) for table in tables)), None)


def _require_no_identifier(name: str, tables: Sequence[ProfiledTable], column: int) -> None:
    """Raise `LeftOut` for whole numbers that do not repeat, and are named or packed like ids."""
    if _WRITTEN_INDEX.fullmatch(name):
        raise LeftOut(IDENTIFIER)
    profiles = [table.whole(column) for table in tables]
    if any(profile.repeats > _SERIAL_REPEATS * profile.present for profile in profiles):
        return
    if _ID_NAME.search(name.strip()) and profiles[0].present >= 10:
        raise LeftOut(IDENTIFIER)
    if len(tables[0].plan.positions) - (tables[0].sample.weight_column is not None) == 1:
        return
    readings = [profile.readings.get(("number", "dot"), Reading()) for profile in profiles]
    for table, profile, reading in zip(tables, profiles, readings, strict=True):
        # The rows of a weighted target may be cells, one for each age.
        may_be_cells = table.sample.side != "source" and table.found.weights.largest > 0
        has_room = (1 - _SERIAL_REPEATS) * profile.present <= reading.high - reading.low + 1
        if has_room and not may_be_cells and profile.expected_repeats >= 10 + 10 * profile.repeats:
            counts_rows = min(each.low for each in readings) in (0, 1) or name.lower().endswith(
                "id"
            )
            raise LeftOut(IDENTIFIER if counts_rows else "a serial number")


def _sums(tables: Sequence[ProfiledTable], readings: Sequence[Reading]) -> tuple[np.ndarray, bool]:
    """The mean in the first table that has values, and whether any table has missing values."""
    first = next((reading for reading in readings if np.any(reading.count)), None)
    if first is None:
        raise LeftOut("an empty column")
    pairs = zip(tables, readings, strict=True)
    has_missing = any(np.min(reading.count) < sum(table.sizes) for table, reading in pairs)
    return np.asarray(first.total / np.maximum(first.count, 1)), has_missing


def _magnitude(readings: Sequence[Reading]) -> float:
    largest = max((size for reading in readings for size in reading.sizes.values()), default=0)
    return 10.0 ** math.ceil(math.log10(largest)) if 0 < largest < 1e100 else 1.0


def _number_or_date(name: str, tables: Sequence[ProfiledTable], column: int, kind: str) -> Settled:
    chosen = formats.for_fit(tables, column, kind)
    readings = [t.reading(column, kind, s) for t, s in zip(tables, chosen, strict=True)]
    decided = ColumnType(
        name,
        kind,
        format=formats.to_keep(tables, column, kind, chosen),
        is_firm=formats.is_firm(tables, column, kind),
    )
    years = {}
    if kind == "number":
        codes = questions.about_numbers(name, tables, column, readings)
        questions.about_padding(name, tables, column)
        signs = tuple(sorted({sign for reading in readings for sign in reading.sizes}))
        decided = replace(decided, signs=signs, magnitude=_magnitude(readings), no_answers=codes)
    else:
        stated = centuries.stated(tables)
        years = centuries.full_years(name, tables, readings, stated or centuries.span(readings))
        decided = replace(decided, years=stated or centuries.span(readings, years.values()))
        readings = [replace(r, total=r.total + centuries.shift(r, years)) for r in readings]
    mean, has_missing = _sums(tables, readings)
    return Settled(decided, has_missing, mean, chosen, centuries.to_change(readings, years))


def _vector(name: str, tables: Sequence[ProfiledTable], column: int) -> Settled:
    profiles = [table.whole(column) for table in tables]
    lengths = {tuple(profile.fits("vector")) for profile in profiles if profile.present}
    if len(lengths) > 1 or not (length := lengths.pop()):
        raise LeftOut("records, or lists that are not all numbers of one length")
    readings = [profile.readings.get(("vector", length[0]), Reading()) for profile in profiles]
    means, has_missing = _sums(tables, readings)
    return Settled(ColumnType(name, "vector", length=len(means)), has_missing, means)


def _require_no_day_numbers(name: str, tables: Sequence[ProfiledTable], column: int) -> None:
    filled = [table for table in tables if table.whole(column).present]
    titles = {
        kind: table.sample.title
        for table in filled
        for kind in FORMATS
        if table.reads_as(column, kind)
    }
    if len(titles) == 2:
        raise InputError(
            f"Column {name!r} holds dates in {titles['date']}, and numbers in {titles['number']}. "
            "If those are a spreadsheet's day numbers, format them as dates and save it again."
        )


def require_kind(table: ProfiledTable, column: int, name: str, kind: str) -> None:
    if not table.reads_as(column, kind):
        where = f"must hold {kind}s, but {table.misfit(column, kind)[1]}"
        raise questions.stray_value(name, kind, where, table.whole(column).misfits)


def _require_no_stray_value(name: str, tables: Sequence[ProfiledTable], column: int) -> None:
    """Raise an error for a column of numbers or dates that has a few other values among them."""
    found = [table.levels(column) for table in tables]
    size = max(_MANY_LEVELS if each is None else len(each.counts.keys() - {""}) for each in found)
    if size > _FEW_LEVELS:
        _require_no_day_numbers(name, tables, column)
    questions.about_units(name, tables, column, has_many=size > _FEW_LEVELS)
    words = list(dict.fromkeys(word for table in tables for word in table.whole(column).misfits))
    has_few_words = len(words) <= _FEW_STRAY_VALUES and size - len(words) > _FEW_LEVELS
    misfits = {kind: [table.misfit(column, kind) for table in tables] for kind in FORMATS}
    shares = {kind: max(share for share, _ in own) for kind, own in misfits.items()}
    kind = max(shares, key=shares.__getitem__)
    where = next((place for _, place in misfits[kind] if place), None)
    # Codes may be digits in many rows, but they are seldom fractions.
    readings = (r for table in tables for r in table.whole(column).readings.values())
    least = 0.5 if size > _FEW_LEVELS and any(reading.total % 1 for reading in readings) else 0.8
    if where is None or (shares[kind] < least and not (shares[kind] and has_few_words)):
        return
    if size > _FEW_LEVELS:
        error = questions.stray_value(name, kind, f"holds {kind}s, but {where}", words)
        raise InputError(
            f"{error} If it holds categories, use {advice.for_column('categorical', name)}. "
            f"To leave it out, use {advice.for_column('exclude', name)}."
        )
    # F and M are no numbers, although F alone would be false.
    if size > 2 or any(map(str.isdigit, tables[0].whole(column).example)):
        warn(f"Column {name!r} is mostly {kind}s, but is read as categories because {where}.")


def _looks_unique(found: Sequence[Levels]) -> bool:
    counts = [len(each.counts.keys() - {""}) for each in found]
    rows = [sum(each.counts.values()) - each.counts.get("", 0) for each in found]
    largest = int(np.argmax(rows))
    if counts[largest] > max(_FEW_LEVELS, rows[largest] // 2):
        return True
    return counts[largest] > _MANY_LEVELS and counts[0] > 0.9 * rows[0]


def _category(name: str, tables: Sequence[ProfiledTable], column: int, is_asked: bool) -> Settled:
    declared = [table.plan.columns[column].is_category for table in tables]
    found = [each for table in tables if (each := table.levels(column)) is not None]
    labels = set().union(*(each.counts for each in found)) - {""}
    is_too_many = len(found) < len(tables) or len(labels) > MAX_LEVELS
    if is_too_many and (is_asked or any(declared)):
        raise InputError(
            f"Column {name!r} has more than {MAX_LEVELS} levels, the limit. "
            "Group them, or leave it out."
        )
    if is_too_many or (not is_asked and not any(declared) and _looks_unique(found)):
        raise LeftOut("an identifier or free text")
    missing = tables[0].plan.columns[column].missing
    no_answers = questions.no_answers(tables, column, ())
    questions.about_coded_levels(name, tables, column, no_answers)
    questions.about_labels(name, tables, column)
    wanted = [table.plan.columns[column] for table in tables]
    chosen = levels.choose(name, found, wanted, [table.declared(column) for table in tables])
    if not chosen:
        raise LeftOut("an empty column")
    codes = [levels.coded(each, chosen, missing) for each in found]
    in_source = {code for label, code in codes[0].items() if found[0].masses[label] > 0}
    for other, own in zip(found[1:], codes[1:], strict=True):
        new = [label for label, code in own.items() if code >= 0 and code not in in_source]
        levels.warn_of_new(name, other, new, "target")
    has_missing = any(np.isnan(list(own.values())).any() for own in codes)
    return Settled(ColumnType(name, "category", chosen, no_answers=no_answers), bool(has_missing))


def decide(name: str, tables: Sequence[ProfiledTable], column: int, is_asked: bool) -> Settled:
    """The column's one type in all the tables. `is_asked` says that the user named the column."""
    profiles = [table.whole(column) for table in tables]
    if any(profile.is_nested for profile in profiles):
        return _vector(name, tables, column)
    wanted = [table.plan.columns[column] for table in tables]
    is_declared = any(own.is_category for own in wanted)
    for table in tables if wanted[0].is_numeric and not is_declared else ():
        require_kind(table, column, name, "number")
    kind = plain_kind(tables, column)
    if kind and any(profile.present for profile in profiles):
        if kind == "number" and tables[0].plan.columns[column].may_be_serial:
            _require_no_identifier(name, tables, column)
        return _number_or_date(name, tables, column, kind)
    if kind and any(table.levels(column) is None for table in tables):
        raise LeftOut("an empty column")
    if not kind and not is_declared:
        _require_no_stray_value(name, tables, column)
    return _category(name, tables, column, is_asked)
