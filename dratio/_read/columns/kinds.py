"""Deciding from its profiles what kind of column each one is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dratio._core.errors import InputError, warn
from dratio._core.records import Array
from dratio._read.columns import formats, levels
from dratio._read.columns.first_pass import ProfiledTable
from dratio._read.columns.parser import ColumnType
from dratio._read.columns.profile import MAX_LEVELS, Levels, Reading
from dratio._read.names import listed
from dratio._read.text import FORMATS, NUMERAL, stray_letter

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|index|idx|key|row|no|nr|number|serial)$|^unnamed|^id[\W_]|^$)|[a-z]I[dD]$"
)
_WRITTEN_INDEX = re.compile(r"Unnamed: 0(\.\d+)?")
_FEW_LEVELS = 20
_MANY_LEVELS = 1000


class LeftOut(Exception):
    """The column is better left out. The message says what it looks like."""


@dataclass(frozen=True)
class Settled:
    """A column's type, with what the first pass showed of its values."""

    type: ColumnType
    has_missing: bool
    mean: Array | float = 0.0
    """The mean of a number, a date or a vector, in the first table that has values."""
    formats: Sequence[dict[str, str]] = ()
    """For a number or a date, the format of each file of each table."""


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


def _is_identifier(name: str, tables: Sequence[ProfiledTable], column: int) -> bool:
    if _WRITTEN_INDEX.fullmatch(name):
        return True
    is_serial = all(table.whole(column).is_serial for table in tables)
    return is_serial and tables[0].whole(column).present >= 10


def _sums(tables: Sequence[ProfiledTable], readings: Sequence[Reading]) -> tuple[np.ndarray, bool]:
    """The mean in the first table that has values, and whether any table has missing values."""
    first = next((reading for reading in readings if np.any(reading.count)), None)
    if first is None:
        raise LeftOut("an empty column")
    pairs = zip(tables, readings, strict=True)
    has_missing = any(np.min(reading.count) < sum(table.sizes) for table, reading in pairs)
    return np.asarray(first.total / np.maximum(first.count, 1)), has_missing


def _number_or_date(name: str, tables: Sequence[ProfiledTable], column: int, kind: str) -> Settled:
    chosen = formats.for_fit(tables, column, kind)
    readings = [t.reading(column, kind, s) for t, s in zip(tables, chosen, strict=True)]
    mean, has_missing = _sums(tables, readings)
    if len(units := {unit for table in tables for unit in table.whole(column).units}) > 1:
        written = ", ".join(sorted(unit or "no sign" for unit in units))
        warn(
            f"Column {name!r} mixes units ({written}). Currency signs are dropped and 5% is read "
            "as 0.05, so its numbers may not be comparable. Write them in one unit."
        )
    for words in (set(table.whole(column).words) for table in tables):
        if NUMERAL in words and len(words) > 1:
            warn(
                f"Column {name!r} has {listed(sorted(words - {NUMERAL}))} among its numbers, read "
                "as 1 for yes and 0 for no. If those are other answers, make it categorical."
            )
    for found in filter(None, (table.levels(column) for table in tables)):
        levels.warn_of_padded(name, found)
    decided = ColumnType(
        name,
        kind,
        format=formats.to_keep(tables, column, kind, chosen),
        is_firm=formats.is_firm(tables, column, kind),
        missing=tables[0].plan.columns[column].missing,
    )
    return Settled(decided, has_missing, mean, chosen)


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


def _require_no_stray_value(name: str, tables: Sequence[ProfiledTable], column: int) -> None:
    found = [table.levels(column) for table in tables]
    sizes = [_MANY_LEVELS if each is None else len(each.counts.keys() - {""}) for each in found]
    if max(sizes) > _FEW_LEVELS:
        _require_no_day_numbers(name, tables, column)
    for kind in FORMATS:
        misfits = [table.misfit(column, kind) for table in tables]
        where = next((place for _, place in misfits if place), None)
        if where is None or max(share for share, _ in misfits) < 0.8:
            continue
        if max(sizes) > _FEW_LEVELS:
            raise InputError(
                f"Column {name!r} holds {kind}s, but {where}. "
                "Correct that value or leave it empty, or leave the column out."
            )
        # F and M are no numbers, although F alone would be false.
        if max(sizes) > 2 or any(map(str.isdigit, tables[0].whole(column).example)):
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
    chosen = levels.choose(name, found, declared, missing)
    if not chosen:
        raise LeftOut("an empty column")
    codes = [levels.coded(each, chosen, missing) for each in found]
    in_source = {code for label, code in codes[0].items() if found[0].masses[label] > 0}
    for other, own in zip(found[1:], codes[1:], strict=True):
        new = [label for label, code in own.items() if code >= 0 and code not in in_source]
        if tables[0].sample.side != "reference":  # In a check for drift, a new level is a finding.
            levels.warn_of_new(name, other, new, "target")
    has_missing = any(np.isnan(list(own.values())).any() for own in codes)
    return Settled(ColumnType(name, "category", chosen, missing=missing), bool(has_missing))


def decide(name: str, tables: Sequence[ProfiledTable], column: int, is_asked: bool) -> Settled:
    """The column's one type in all the tables. `is_asked` says that the user named the column."""
    profiles = [table.whole(column) for table in tables]
    if any(profile.is_nested for profile in profiles):
        return _vector(name, tables, column)
    kind = plain_kind(tables, column)
    if kind and any(profile.present for profile in profiles):
        if kind == "number" and not is_asked and _is_identifier(name, tables, column):
            raise LeftOut("an identifier")
        return _number_or_date(name, tables, column, kind)
    if kind and any(table.levels(column) is None for table in tables):
        raise LeftOut("an empty column")
    if not kind and not any(table.plan.columns[column].is_category for table in tables):
        _require_no_stray_value(name, tables, column)
    return _category(name, tables, column, is_asked)
