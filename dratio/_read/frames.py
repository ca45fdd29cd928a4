"""Tables that are given in Python, and taking some of their columns."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import dask
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.task_spec import DataNode, Task

from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._engine.blocks import Chunks
from dratio._read.cells import is_list
from dratio._read.metadata import Declared
from dratio._read.text import label

_SPILLED_CELLS = 2**22


def fit_for_arrow(frame: Any) -> Any:
    """Turn the 128-bit integers of a polars frame or query into text, since Arrow lacks them."""
    wide = [name for name, kind in frame.collect_schema().items() if str(kind).endswith("Int128")]
    return frame.cast(dict.fromkeys(wide, str)) if wide else frame


def as_arrow(data: Any) -> pa.Table | None:
    """Convert Arrow's own objects, polars' frames and series, and any table that Arrow imports."""
    if type(data).__module__.split(".")[0] == "polars":
        return fit_for_arrow(data.to_frame() if hasattr(data, "to_frame") else data).to_arrow()
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return pa.table([data], ["0"])
    if hasattr(data, "to_table") and hasattr(data, "scanner"):
        return data.to_table()
    if isinstance(data, pa.Table | pa.RecordBatch) or hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    return None


def is_dict(data: Any) -> bool:
    """Whether the data are a mapping, other than SciPy's DOK matrix."""
    return isinstance(data, Mapping) and not hasattr(data, "shape")


def of_records(data: Any, side: str) -> pd.DataFrame:
    """Make a table from a dict of columns, or from a list of dicts."""
    try:
        return pd.DataFrame(data)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"The {side} cannot be read as a table ({error}). Pass a dict of columns of one "
            "length, or a list with a dict for each row."
        ) from error


def levels_of(column: pa.ChunkedArray) -> tuple[str, ...]:
    """The levels of a column of Arrow's dictionary type, in their order."""
    parts = (chunk.dictionary.to_pylist() for chunk in column.chunks[:1])
    return tuple(label(value) for part in parts for value in part)


def declared(data: Any) -> dict[str, Declared]:
    """What the types of an Arrow table or a data frame declare, such as an order of levels."""
    if isinstance(data, pa.Table):
        indexes = (data.schema.pandas_metadata or {}).get("index_columns", ())
        found = {
            name: Declared(
                is_category=(is_category := pa.types.is_dictionary(column.type)),
                order=levels_of(column) if is_category else (),
                is_bookkeeping=name in indexes,
                is_vector=is_list(column.type),
            )
            for name, column in zip(data.column_names, data.columns, strict=True)
        }
        return {name: about for name, about in found.items() if about != Declared()}
    is_one_column = isinstance(data, pd.DataFrame) and data.shape[1] == 1 and len(data)
    if is_one_column and pd.api.types.is_list_like(data.iloc[0, 0]):
        return {str(data.columns[0]): Declared(is_vector=True)}
    return {
        str(name): Declared(is_category=True, order=tuple(map(label, kind.categories)))
        for name, kind in data.dtypes.items()
        if isinstance(kind, pd.CategoricalDtype)
    }


def copied(table: pa.Table) -> pa.Table:
    """Copy a table's values.

    A slice, or views of strings, would take the whole original table with them to a worker.
    """
    columns = [
        c.cast(pa.large_string()) if c.type == pa.string_view() else c for c in table.columns
    ]
    return pa.table([pa.concat_arrays(c.chunks) for c in columns], table.column_names)


def series_of(column: pa.ChunkedArray) -> pd.Series:
    """Make a series in which whole numbers stay whole beside gaps, and mixed cells keep types."""
    if pa.types.is_union(column.type):
        cells = column.to_pylist()
        whole = [int(c) if isinstance(c, float) and c.is_integer() else c for c in cells]
        return pd.Series(whole, dtype=object)
    return column.to_pandas(integer_object_nulls=True)


class StreamedQuery:
    """The result of a polars query, streamed once into a scratch file that goes when this does.

    Running the query for each chunk would repeat its work, and its order of rows may vary.
    """

    def __init__(self, query: Any) -> None:
        self.path = os.path.join(folder := tempfile.mkdtemp(prefix="dratio-"), "rows.parquet")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        rows = _SPILLED_CELLS // max(len(query.collect_schema()), 16)
        query = fit_for_arrow(query)
        query.sink_parquet(self.path, compression="lz4", row_group_size=max(rows, 256))
        footer = pq.read_metadata(self.path)
        self.sizes = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]

    def read(self, groups: Sequence[int], positions: Sequence[int] | None = None) -> pa.Table:
        with pq.ParquetFile(self.path) as file:
            if positions is None:
                return file.read_row_groups(groups, use_threads=False)
            names = [file.schema_arrow.names[i] for i in positions]
            return file.read_row_groups(groups, [*{*names}], use_threads=False).select(names)

    def select(self, positions: Sequence[int] | None) -> Chunks:
        groups = range(len(self.sizes))
        return Chunks.of_loaders([partial(self.read, [group], positions) for group in groups])


def _taken(chunk: Any, positions: Sequence[int]) -> Any:
    if isinstance(chunk, pa.Table):
        return chunk.select(list(positions))
    if isinstance(chunk, pd.DataFrame):
        return chunk.iloc[:, list(positions)]
    return pd.DataFrame(dense(chunk[:, list(positions)]))


def _as_vectors(chunk: Any, _: Sequence[int]) -> pa.Table:
    rows = dense(chunk)
    return pa.table([pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])], ["0"])


def columns_of(chunks: Chunks, positions: Sequence[int], as_vectors: bool = False) -> Chunks:
    """Select some columns from chunks of tables or arrays, after each chunk is loaded."""
    take = _as_vectors if as_vectors else _taken
    if chunks.in_memory:
        return Chunks.of_values([take(node.value, positions) for node in chunks.nodes])
    nodes = [Task(None, take, node, DataNode(None, positions)) for node in chunks.nodes]
    return Chunks(nodes, chunks.graph)


def partitions(frame: Any) -> Chunks:
    # Dask would join the partitions of a file when it reads only some columns.
    with dask.config.set({"optimization.tune.active": False}):
        return Chunks.of_delayed(list(frame.to_delayed()))


def dask_columns(frame: Any, whole: Chunks, positions: Sequence[int]) -> Chunks:
    """Select some columns of a Dask frame, in a way that lets Dask read only those."""
    distinct = sorted(set(positions))
    chunks = partitions(frame[[frame.columns[i] for i in distinct]])
    if len(chunks.nodes) != len(whole.nodes):
        return columns_of(whole, positions)
    return columns_of(chunks, list(map(distinct.index, positions)))
