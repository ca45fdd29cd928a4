"""A few rows in Python's own types, as a service is asked about them.

Plain cells are encoded here, at a small part of the cost of a table's passes. A column with any
cell that needs parsing, a warning or an error goes the usual way.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from dratio._core.layout import UNSEEN
from dratio._core.records import Array
from dratio._data.columns import Column
from dratio._data.encoding import Encoding
from dratio._data.parsing import encoder
from dratio._data.parsing.converting import by_origin
from dratio._data.parsing.gate import LARGEST
from dratio._data.parsing.tables import ROWS_TO_CALL_EMPTY
from dratio._read import text
from dratio._read.cells import missing_codes, rounded
from dratio._read.frames import is_dict
from dratio._read.names import key
from dratio._read.sample import open_sample
from dratio._read.value_labels import clashing

_MOST_ROWS = 200
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)

_Reader = Callable[[Any], Any]
"""Encodes one cell, and raises if it is not plain."""
_READERS: WeakKeyDictionary[Encoding, list[tuple[list[Column], _Reader]]] = WeakKeyDictionary()


def _number(fill: float, codes: frozenset[float], cell: Any) -> float:
    if isinstance(cell, _NUMBERS) and -LARGEST < (value := float(cell)) < LARGEST:
        return fill if value in codes else value
    if pd.isna(cell):
        return fill
    raise ValueError


def _date(fill: float, codes: frozenset[float], cell: Any) -> float:
    if pd.isna(cell):
        return fill
    if isinstance(cell, datetime.date) or _ISO_DATE.fullmatch(cell):
        return _number(fill, codes, pd.Timestamp(cell).timestamp())
    raise ValueError


def _category(fill: float, codes: Mapping[str, int], cell: Any) -> float:
    return fill if not isinstance(cell, str) and pd.isna(cell) else codes[text.label(cell)]


def _vector(length: int, cell: Any) -> Array:
    values = np.asarray(cell)
    if values.shape != (length,) or not (np.abs(values) < LARGEST).all():
        raise ValueError
    return values


def _reader(group: Sequence[Column]) -> _Reader:
    column = group[0]
    if column.vector is not None:
        return partial(_vector, len(group))
    if column.kind == "category":
        codes = {level: code for code, level in enumerate(column.levels)}
        codes |= {code: codes[level] for code, level in column.value_labels if level in codes}
        for code in clashing(dict(column.value_labels)):
            codes.pop(code, None)
        return partial(_category, math.nan if column.has_missing else UNSEEN, codes)
    missing = missing_codes(column.missing, column.kind) if column.missing else np.zeros(0)
    return partial(
        _number if column.kind == "number" else _date,
        math.nan if column.has_missing else column.fill,
        frozenset([*missing.tolist(), *missing.astype(np.float32).tolist()]),
    )


def as_rows(encoding: Encoding, data: Any) -> Any:
    """One row becomes a list of one record. Anything else stays as it is.

    One row is a dict of single values, or a series that is indexed by the columns' names.
    """
    if isinstance(data, pd.Series) and encoding.names and data.index.dtype.kind == "O":
        labels = data.index.tolist()
        if key(encoding.names[0]) in map(key, map(str, labels)):
            return [dict(zip(labels, data.tolist(), strict=True))]
    if not is_dict(data):
        return data
    if not all(map(pd.api.types.is_list_like, data.values())):
        return [data]
    vectors = {column.vector for column in encoding.columns}.intersection(data)
    return [data] if any(all(map(np.isscalar, data[name])) for name in vectors) else data


def _of_records(encoding: Encoding, records: Sequence[Any], data: Any) -> Array:
    if encoding not in _READERS:
        _READERS[encoding] = [(group, _reader(group)) for group in by_origin(encoding.columns)]
    matrix, start = np.empty((len(encoding.columns), len(records))), 0
    left: dict[int, Column] = {}
    for group, read in _READERS[encoding]:
        first, stop = group[0], start + len(group)
        try:
            values = [read(record[first.origin]) for record in records]
            matrix[start:stop] = np.transpose(values) if first.vector else values
            blank = UNSEEN if first.levels else first.fill
            if len(records) >= ROWS_TO_CALL_EMPTY and (matrix[start] == blank).all():
                raise ValueError
            if first.bits < 64:
                matrix[start:stop] = rounded(matrix[start:stop], first.bits)
        except (LookupError, TypeError, ValueError, OverflowError):
            left.update(enumerate(group, start))
        start = stop
    if left:
        rest = replace(encoding, columns=tuple(left.values()))
        matrix[list(left)] = encoder.apply(rest, open_sample(data, "input")).collect().rows.T
    return np.ascontiguousarray(matrix.T)


def encoded(encoding: Encoding, data: Any) -> Array | None:
    """What `encoder.apply` would make of a few rows. None for many, or for other containers."""
    if type(data) not in (list, pd.DataFrame, np.ndarray) or getattr(data, "ndim", 2) != 2:
        return None
    if not 0 < len(data) <= _MOST_ROWS:
        return None
    if type(data) is np.ndarray:
        is_plain = (
            not encoding.columns and data.dtype.kind == "f" and data.shape[1] == encoding.width
        )
        if is_plain and float(np.abs(data).max()) < LARGEST:
            return np.ascontiguousarray(rounded(data, encoding.bits), float)
    elif encoding.columns and isinstance(data, list) and all(type(row) is dict for row in data):
        return _of_records(encoding, data, data)
    elif encoding.columns and isinstance(data, pd.DataFrame) and data.columns.is_unique:
        names, rows = data.columns.tolist(), data.to_numpy(object).tolist()
        return _of_records(encoding, [dict(zip(names, row, strict=True)) for row in rows], data)
    return None
