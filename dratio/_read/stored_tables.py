"""A file's chunks as they are stored, for copying to an output or showing as a data frame."""

import json

import pandas as pd
import pyarrow as pa

from dratio._read import text
from dratio._read.frames import series_of
from dratio._read.sample import Sample
from dratio._read.value_labels import distinct

INPUT_NAME = b"dratio.column"
"""The key under which a field's metadata holds the column's name in the input."""


def _exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """NumPy would turn identifiers with missing values into floats, and dates into times."""
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind)
    return pd.ArrowDtype(kind) if exact else None


def _as_text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else json.dumps(cell, default=str, ensure_ascii=False)


def marked(table: pa.Table) -> pa.Table:
    """The input's columns, each of which remembers its name there, whatever it is called later."""
    fields = [f.with_metadata({**(f.metadata or {}), INPUT_NAME: f.name}) for f in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def input_names(table: pa.Table) -> dict[str, str]:
    return {
        f.name: f.metadata[INPUT_NAME].decode()
        for f in table.schema
        if INPUT_NAME in (f.metadata or ())
    }


def with_labels(table: pa.Table, sample: Sample) -> pa.Table:
    """For a format that cannot hold both codes and labels, a category goes by its levels' names."""
    for name, own in input_names(table).items():
        if (about := sample.about(own)).is_category and about.value_labels:
            levels = text.named(table[name].cast(pa.string()), distinct(about.value_labels))
            table = table.set_column(table.column_names.index(name), name, levels)
    return table


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Bytes become text, and so do lists, maps and records, as JSON."""
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    mixed = {}
    for i, field in enumerate(table.schema):
        if pa.types.is_union(field.type):
            mixed[i] = series_of(table[i])
        if any(test(field.type) for test in (pa.types.is_nested, *binary)):
            cells = pa.array(map(_as_text, table[i].to_pylist()), pa.string())
            table = table.set_column(i, field.name, cells)
    frame = table.to_pandas(ignore_metadata=True, types_mapper=_exact_type, use_threads=False)
    for i, cells in mixed.items():
        frame.isetitem(i, cells)
    return frame
