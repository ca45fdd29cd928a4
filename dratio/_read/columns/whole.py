"""A whole table, or a whole column, in this process."""

import contextlib
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from dratio._core.arrays import dense
from dratio._core.errors import InputError, held_warnings
from dratio._core.records import Array, Block
from dratio._engine import checkpoint
from dratio._read.columns.parser import ColumnType, TypedChunk
from dratio._read.columns.table import read_together
from dratio._read.frames import series_of
from dratio._read.sample import Sample
from dratio._read.stored_tables import as_frame, marked, with_labels


def _chunks(loaded: Sample) -> list[Any]:
    return [node.value for node in loaded.blocks.chunks.loaded().nodes if node.value.shape[0]]


def cells_of(chunk: Any) -> pd.Series:
    """The cells of a chunk of one column, as they are stored."""
    return series_of(chunk.column(0)) if isinstance(chunk, pa.Table) else chunk.iloc[:, 0]


def stored_cells(column: Sample) -> pd.Series:
    """The cells of a loaded table of one column, as they are stored."""
    parts = list(map(cells_of, _chunks(column)))
    return pd.concat(parts, ignore_index=True).rename((column.names or ())[0])


def _stored_frame(chunk: Any, sample: Sample) -> pd.DataFrame:
    if isinstance(chunk, pa.Table):
        return as_frame(with_labels(marked(chunk), sample))
    if isinstance(chunk, pd.DataFrame):
        return chunk
    rows = dense(chunk)
    names = sample.names or tuple(map(str, range(sample.width)))
    return pd.DataFrame(rows.astype(rows.dtype.newbyteorder("=")), columns=list(names))


def _typed_values(column: Sample) -> tuple[ColumnType, Array]:
    typed = read_together([column], lambda *_: 0, 0)
    (table,) = typed.tables
    blocks = table.held_blocks()
    if not table.is_held:
        chunks = enumerate(node.value for node in column.blocks.chunks.loaded().nodes)
        blocks = (table.blocks.convert(Block(rows, None, index)) for index, rows in chunks)
    parts = [cast(TypedChunk, block.rows).columns[0] for block in blocks if block.size]
    return typed.columns[0].type, np.concatenate(parts)


def _as_series(column: ColumnType, values: Array, stored: pd.Series) -> Any:
    """Make a series of a typed column.

    It keeps its stored type if that already says what it holds.
    """
    if column.kind == "vector":
        return list(values)
    if column.kind == "date":
        return pd.to_datetime(values, unit="s")
    if column.kind == "category":
        if isinstance(stored.dtype, pd.CategoricalDtype) or stored.dtype.kind not in "OU":
            return stored.where(~np.isnan(values))
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Series(column.levels).reindex(codes).array
    is_same = pd.api.types.is_numeric_dtype(stored) and np.array_equal(
        stored.to_numpy(float, na_value=np.nan), values, equal_nan=True
    )
    return stored if is_same else values


def typed_table(sample: Sample) -> pd.DataFrame:
    """The whole table after one read, with each column typed as it would be in a fit.

    A column that cannot be typed, such as one of free text, stays as it is stored.
    """
    sample = sample.loaded()
    frames = [_stored_frame(chunk, sample) for chunk in _chunks(sample)]
    table = pd.concat(frames, ignore_index=True)
    for position in range(sample.width if sample.table else 0):
        with held_warnings(), checkpoint.suspended(), contextlib.suppress(InputError):
            column, values = _typed_values(sample.only_column(position))
            table.isetitem(position, _as_series(column, values, table.iloc[:, position]))
    return table
