"""A table's cells as plain values, for the formats that are written whole and give each a type."""

import datetime
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dratio._core.errors import note
from dratio._read import text
from dratio._read.names import key, listed
from dratio._read.sample import Sample
from dratio._read.stored_tables import input_name, values_in

EXACT = 10**15
"""Whole numbers below this are exact in sheets, SPSS and Stata. Excel shows only 15 digits."""
_WHOLE = r"-?[1-9]\d{0,99}|0"
_FRACTION = (
    r"-?(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}({group}\d{{3}}){{1,4}})({mark}\d+)?([eE][+-]?\d\d?)?"
)
_CHOICES = r"^\d(,\d)*$"
"""The answers to a question with several choices, as survey tools write them."""
_VALUES_TO_JUDGE = 1000


@dataclass(frozen=True)
class Column:
    name: str
    values: list[Any]
    """The column's cells, with None for a missing value."""
    origin: str | None
    """The column's name in the input, or None for a column of the result."""

    @property
    def types(self) -> set[type]:
        return set(map(type, self.values)) - {type(None)}

    def as_text(self) -> "Column":
        values = [None if value is None else as_text(value) for value in self.values]
        return Column(self.name, values, self.origin)


def as_text(value: object) -> str:
    if isinstance(value, Decimal):
        return format(value, "f")
    return str(value) if isinstance(value, float) and abs(value) >= EXACT else text.label(value)


def _is_used(sample: Sample, name: str) -> bool:
    is_chosen = sample.only is None or key(name) in map(key, sample.only)
    return is_chosen and key(name) not in map(key, sample.without)


def decimal_mark(sample: Sample, rows: pa.Table) -> str | None:
    """A text source's decimal mark, if the user stated it or most columns of `rows` show it."""
    if stated := set(sample.options.formats).intersection(text.FORMATS["number"]):
        return "." if "dot" in stated else ","
    separator, votes = sample.storage.styles[0].separator, Counter[str]()
    for column in (column for column in rows.columns if pa.types.is_string(column.type)):
        values = pc.utf8_trim_whitespace(column[:_VALUES_TO_JUDGE].drop_null().unique())
        values = values.filter(~text.is_among(pc.ascii_lower(values), text.MISSING_WORDS))
        are_choices = (
            separator != ";" and pc.all(pc.match_substring_regex(values, _CHOICES)).as_py()
        )
        if not are_choices and text.formats_differ(values, "number"):
            dot, comma = (np.isfinite(text.parse(values, f)).all() for f in text.FORMATS["number"])
            votes["," if comma else "."] += dot != comma
    if votes["."] != votes[","]:
        return votes.most_common(1)[0][0]
    return "." if separator == "," else None


def _numbers(column: Column, sample: Sample, mark: str | None) -> list[Any] | None:
    """A text file's column as numbers, or None if that would change a value or merge two.

    So 007 stays text, and so do 1.1 and 1.10. A category may only be whole numbers.
    """
    about = sample.about(column.origin or "")
    spellings = pd.Series(list(set(column.values) - {None}), dtype="string")
    if not about.is_category:
        spellings = spellings[~spellings.str.strip().str.lower().isin(text.MISSING_MARKERS)]
    given = spellings if about.is_category else spellings.str.strip()
    if given.empty:
        return None
    if given.str.fullmatch(_WHOLE).all():
        return list(map(dict(zip(spellings, map(int, given), strict=True)).get, column.values))
    are_choices = sample.storage.styles[0].separator != ";" and given.str.match(_CHOICES).all()
    if about.is_category or (are_choices and mark != ","):
        return None
    is_clear = len(text.ambiguous(pa.array(given), "number")) < given.str.contains("[.,]").sum()
    is_settled = (
        mark == "." or bool(sample.options.formats) or _is_used(sample, column.origin or "")
    )
    for point, group in ((".", ","), (",", ".")):
        pattern = _FRACTION.format(mark=f"[{point}]", group=f"[{group}]")
        is_own = is_clear or (is_settled and point == mark) or not given.str.contains("[.,]").any()
        if is_own and given.str.fullmatch(pattern).all():
            plain = given.str.replace(group, "", regex=False).str.replace(",", ".", regex=False)
            numbers = list(map(float, plain))
            if plain.str.replace(r"\.0+$", "", regex=True).nunique() > len(set(numbers)):
                note(f"Wrote {column.name!r} as text: as numbers, some of its values would merge.")
                return None
            return list(map(dict(zip(spellings, numbers, strict=True)).get, column.values))
    return None


def whole_columns(chunks: Iterable[pa.Table], sample: Sample | None) -> Iterator[Column]:
    """Each column with all its rows. Those of a text file become numbers where nothing is lost."""
    tables = list(chunks)
    is_text = sample is not None and bool(sample.storage.styles)
    mark = decimal_mark(sample, tables[0]) if sample and is_text else None
    for i, field in enumerate(tables[0].schema):
        values = list(chain.from_iterable(values_in(table.column(i)) for table in tables))
        column = Column(field.name, values, input_name(field))
        if sample and is_text and column.origin and column.types == {str}:
            column = Column(field.name, _numbers(column, sample, mark) or values, column.origin)
        yield column


def _without_zones(column: Column) -> Column:
    times = set(column.values) - {None}
    local = {time: time.replace(tzinfo=None) for time in times}
    zones = {str(time.tzinfo) for time in times if time.tzinfo}
    is_fine = any(time.microsecond % 1000 or getattr(time, "nanosecond", 0) for time in times)
    # The hour at which summer time ends comes twice.
    if is_fine or len(zones) > 1 or any(time.fold for time in column.values if time):
        return column.as_text()
    if zones:
        note(f"The times in {column.name!r} are those of {zones.pop()}. The format holds no zone.")
    plain = {k: v.to_pydatetime() if isinstance(v, pd.Timestamp) else v for k, v in local.items()}
    return Column(column.name, list(map(plain.get, column.values)), column.origin)


def for_doubles(column: Column) -> Column:
    """The column for a format whose numbers are doubles and whose times are milliseconds.

    If any of its values would be rounded, they all become text.
    """
    types, given = column.types, (value for value in column.values if value is not None)
    if types and types <= {datetime.datetime, pd.Timestamp}:
        return _without_zones(column)
    if not types & {int, Decimal} or not types <= {int, Decimal, float}:
        return column
    if not all(
        isinstance(value, float) or (abs(value) < EXACT and Decimal(repr(float(value))) == value)
        for value in given
    ):
        return column.as_text()
    if Decimal not in types:
        return column
    convert = int if all(value is None or value % 1 == 0 for value in column.values) else float
    values = [None if value is None else convert(value) for value in column.values]
    return Column(column.name, values, column.origin)


def note_changes(what: str, names: Sequence[str]) -> None:
    """Say in one note what a format made of some columns. `what` has {} for their names."""
    if names:
        note(what.format(listed(list(dict.fromkeys(names)))))
