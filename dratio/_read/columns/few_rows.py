"""A quick way to read a few new rows of plain Python values, as a prediction service gets them.

A float, a date or a known level leaves nothing to settle, and so needs no first pass. A column
with any other cell is left to `table.read_as`.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from dratio._core.records import Array
from dratio._read import text
from dratio._read.cells import missing_codes, rounded
from dratio._read.columns import questions
from dratio._read.columns.parser import ColumnType
from dratio._read.value_labels import clashing

ROWS_TO_CALL_EMPTY = 10
"""With this many new rows, a column that has no value is taken to be empty."""
_MOST_ROWS = 200
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


def is_few(data: Any) -> bool:
    """Whether the data are a short list, data frame or matrix."""
    is_usual = type(data) in (list, pd.DataFrame, np.ndarray) and getattr(data, "ndim", 2) == 2
    return is_usual and 0 < len(data) <= _MOST_ROWS


def _number(missing: frozenset[float], cell: Any) -> float:
    if isinstance(cell, _NUMBERS):
        return math.nan if (value := float(cell)) in missing else value
    if pd.isna(cell):
        return math.nan
    raise ValueError


def _undoubted(
    doubts: Sequence[tuple[float, float]], missing: frozenset[float], cell: Any
) -> float:
    value = _number(missing, cell)
    if any(low <= value <= high for low, high in doubts):
        raise ValueError
    return value


def _date(missing: frozenset[float], cell: Any) -> float:
    if pd.isna(cell):
        return math.nan
    if isinstance(cell, datetime.date) or _ISO_DATE.fullmatch(cell):
        return _number(missing, pd.Timestamp(cell).timestamp())
    raise ValueError


def _level(codes: Mapping[str, int], cell: Any) -> float:
    if isinstance(cell, str):
        return codes[cell]
    return math.nan if pd.isna(cell) else codes[text.label(cell)]


def _vector(length: int, cell: Any) -> Array:
    values = np.asarray(cell)
    if values.shape != (length,) or values.dtype.kind not in "biuf":
        raise ValueError
    return values


def _value_of(column: ColumnType) -> Callable[[Any], Any]:
    """A function that gives a cell's typed value, and raises if the cell would need parsing."""
    if column.kind == "vector":
        return partial(_vector, column.length)
    if column.kind == "category":
        codes = {level: code for code, level in enumerate(column.levels)}
        codes |= {code: codes[level] for code, level in column.value_labels if level in codes}
        recoded = (old for old, new in column.recode if old != new)
        for code in (*clashing(dict(column.value_labels)), *recoded):
            codes.pop(code, None)
        return partial(_level, codes)
    missing = missing_codes(column.missing, column.kind) if column.missing else np.zeros(0)
    in_both_precisions = frozenset([*missing.tolist(), *missing.astype(np.float32).tolist()])
    if column.kind == "number" and (doubts := questions.doubted_numbers(column)):
        return partial(_undoubted, doubts, in_both_precisions)
    return partial(_number if column.kind == "number" else _date, in_both_precisions)


def as_records(data: Any) -> Sequence[dict[Any, Any]] | None:
    """A dict for each row, if the data are such dicts or a data frame."""
    if isinstance(data, list):
        return data if all(type(row) is dict for row in data) else None
    if not isinstance(data, pd.DataFrame) or not data.columns.is_unique:
        return None
    names = data.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in data.to_numpy(object).tolist()]


class FewRows:
    """Reads records under the types of a fit."""

    def __init__(self, columns: Sequence[ColumnType]) -> None:
        ends = list(accumulate(column.length for column in columns))
        self._width = ends[-1]
        self._columns = [
            (column, slice(end - column.length, end), _value_of(column))
            for column, end in zip(columns, ends, strict=True)
        ]

    def typed(self, records: Sequence[Mapping[Any, Any]]) -> tuple[Array, list[int]]:
        """The typed columns side by side, and the positions of those that need a first pass."""
        typed = np.empty((self._width, len(records)))
        unread: list[int] = []
        for column, span, value_of in self._columns:
            try:
                values = [value_of(record[column.name]) for record in records]
                typed[span] = np.transpose(values) if column.kind == "vector" else values
            except (LookupError, TypeError, ValueError, OverflowError):
                unread += range(span.start, span.stop)
                continue
            if column.bits < 64:
                typed[span] = rounded(typed[span], column.bits)
            if len(records) >= ROWS_TO_CALL_EMPTY and np.isnan(typed[span]).all():
                unread += range(span.start, span.stop)
        return np.ascontiguousarray(typed.T), unread
