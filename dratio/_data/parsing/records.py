"""A few rows in Python's own types, as a service is asked about them."""

import datetime
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from dratio._core.layout import UNSEEN
from dratio._core.records import Array
from dratio._data.parsing import text
from dratio._data.parsing.cells import missing_codes
from dratio._data.parsing.converting import by_origin
from dratio._data.schema.columns import Column
from dratio._data.schema.encoding import Encoding
from dratio._data.schema.names import key

_MOST_ROWS = 9  # More could be an empty column, which gets a warning.
_LARGEST = 1e100  # The gate refuses more, and says where it is.
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)

_Reader = Callable[[Any], Any]
"""Encodes one cell. It raises if the cell needs parsing, a warning or an error."""
_READERS: WeakKeyDictionary[Encoding, dict[str, _Reader]] = WeakKeyDictionary()


def _number(fill: float, codes: frozenset[float], cell: Any) -> float:
    if isinstance(cell, _NUMBERS) and -_LARGEST < (value := float(cell)) < _LARGEST:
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
    if isinstance(cell, str):
        return codes[cell]
    return fill if pd.isna(cell) else codes[text.label(cell)]


def _vector(length: int, cell: Any) -> Any:
    values = np.asarray(cell)
    if values.shape != (length,) or not (np.abs(values) < _LARGEST).all():
        raise ValueError
    return values if length > 1 else values[0]


def _reader(group: Sequence[Column]) -> _Reader:
    column = group[0]
    if column.vector is not None:
        return partial(_vector, len(group))
    if column.kind == "category":
        codes = {level: code for code, level in enumerate(column.levels)}
        codes |= {code: codes[level] for code, level in column.value_labels if level in codes}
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
    if not isinstance(data, Mapping):
        return data
    if not all(map(pd.api.types.is_list_like, data.values())):
        return [data]
    vectors = {column.vector for column in encoding.columns}.intersection(data)
    return [data] if any(all(map(np.isscalar, data[name])) for name in vectors) else data


def _readers(encoding: Encoding) -> dict[str, _Reader]:
    if encoding not in _READERS:
        columns = encoding.columns or [
            Column(name, "number", fill=math.nan) for name in encoding.names or ()
        ]
        _READERS[encoding] = {group[0].origin: _reader(group) for group in by_origin(columns)}
    return _READERS[encoding]


def _matrix(encoding: Encoding, rows: Any) -> Array:
    if isinstance(rows, np.ndarray) and not encoding.columns:
        return np.vstack([_vector(encoding.width, row) for row in rows], dtype=float)
    if isinstance(rows, pd.DataFrame):
        names = rows.columns.tolist()
        if len(set(names)) < len(names):
            raise ValueError
        rows = [dict(zip(names, row, strict=True)) for row in rows.to_numpy(object).tolist()]
    readers = _readers(encoding).items()
    cells = [[read(row[name]) for name, read in readers] for row in rows]
    has_vectors = len(readers) < len(encoding.columns)
    matrix = np.array(list(map(np.hstack, cells)) if has_vectors else cells, float)
    if not readers or (not encoding.columns and np.isnan(matrix).any()):
        raise ValueError
    return matrix


def encoded(encoding: Encoding, rows: Any) -> Array | None:
    """What `encoder.apply` would make of a few plain rows, without its cost. Otherwise None."""
    if type(rows) not in (list, pd.DataFrame, np.ndarray) or getattr(rows, "ndim", 2) != 2:
        return None
    if not 0 < len(rows) <= _MOST_ROWS or (type(rows) is np.ndarray and rows.dtype.kind != "f"):
        return None
    try:
        return _matrix(encoding, rows)
    except (LookupError, TypeError, ValueError, OverflowError):
        return None
