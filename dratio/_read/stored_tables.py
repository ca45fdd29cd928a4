"""A file's chunks as they are stored, for copying to an output or showing as a data frame."""

import json
from collections.abc import Iterable
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._read import text
from dratio._read.frames import series_of
from dratio._read.sample import Sample
from dratio._read.value_labels import distinct

INPUT_NAME = b"dratio.column"
"""The key under which a field's metadata holds the column's name in the input."""


def _exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """The pandas type that keeps this Arrow type exact, where NumPy's would not.

    NumPy turns whole numbers with missing values into floats, and dates into times.
    """
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind)
    return pd.ArrowDtype(kind) if exact else None


def _as_text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else json.dumps(cell, default=str, ensure_ascii=False)


def _is_opaque(kind: pa.DataType) -> bool:
    """Whether the type is bytes, a list, a map or a record, which only Parquet can hold."""
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    return any(test(kind) for test in (pa.types.is_nested, pa.types.is_binary_view, *binary))


def _with_fields(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields, table.schema.metadata))


def marked(table: pa.Table) -> pa.Table:
    """Record each column's name in its metadata, so that it can be traced after any renaming."""
    fields = (f.with_metadata({**(f.metadata or {}), INPUT_NAME: f.name}) for f in table.schema)
    return _with_fields(table, fields)


def renamed(table: pa.Table, names: Iterable[str]) -> pa.Table:
    """Rename a table's columns and keep its metadata, which Arrow's own method drops."""
    return _with_fields(table, map(pa.Field.with_name, table.schema, names))


def input_name(field: pa.Field) -> str | None:
    return name.decode() if (name := (field.metadata or {}).get(INPUT_NAME)) is not None else None


def input_names(table: pa.Table) -> dict[str, str]:
    """The name in the input of each column that comes from it."""
    return {f.name: own for f in table.schema if (own := input_name(f)) is not None}


def values_in(column: pa.ChunkedArray) -> list[Any]:
    """The cells as Python values, with None for a gap. Bytes, lists and records become text."""
    if pa.types.is_union(column.type):
        return list(series_of(column))
    if pa.types.is_floating(column.type):
        numbers = column.cast(pa.float64()).to_numpy()
        return [None if number != number else number for number in numbers.tolist()]
    values = column.to_pylist()
    return list(map(_as_text, values)) if _is_opaque(column.type) else values


def with_labels(table: pa.Table, sample: Sample) -> pa.Table:
    """Replace each category's codes by their labels, for a format that cannot hold both."""
    for name, own in input_names(table).items():
        if (about := sample.about(own)).is_category and about.value_labels:
            levels = text.named(table[name].cast(pa.string()), distinct(about.value_labels))
            table = table.set_column(table.column_names.index(name), name, levels)
    return table


def as_frame(table: pa.Table) -> pd.DataFrame:
    """The table as a data frame. Bytes become text, and lists, maps and records become JSON."""
    mixed = {}
    for i, field in enumerate(table.schema):
        if pa.types.is_union(field.type):
            mixed[i] = series_of(table[i])
        if _is_opaque(field.type):
            cells = pa.array(map(_as_text, table[i].to_pylist()), pa.string())
            table = table.set_column(i, field.name, cells)
    numbered = table.rename_columns(list(map(str, range(table.num_columns))))  # Names may repeat.
    frame = numbered.to_pandas(ignore_metadata=True, types_mapper=_exact_type, use_threads=False)
    for i, cells in mixed.items():
        frame.isetitem(i, cells)
    return frame.set_axis(table.column_names, axis=1)
