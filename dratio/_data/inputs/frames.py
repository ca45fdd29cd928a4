"""Tables that are given in Python, and taking some of their columns."""

from collections.abc import Sequence
from typing import Any

import dask
import pandas as pd
import pyarrow as pa
from dask.task_spec import DataNode, Task

from dratio._core.arrays import dense
from dratio._data.parsing.cells import is_list
from dratio._engine.blocks import Chunks


def as_arrow(data: Any) -> pa.Table | None:
    """Arrow's own objects, polars' frames and series, and any table that Arrow can import."""
    if type(data).__module__.split(".")[0] == "polars":
        data = data.collect() if hasattr(data, "collect") else data
        return (data.to_frame() if hasattr(data, "to_frame") else data).to_arrow()
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return pa.table([data], ["0"])
    if hasattr(data, "to_table") and hasattr(data, "scanner"):
        return data.to_table()
    if isinstance(data, pa.Table | pa.RecordBatch) or hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    return None


def categorical_names(data: Any) -> tuple[str, ...]:
    if isinstance(data, pa.Table):
        return tuple(field.name for field in data.schema if pa.types.is_dictionary(field.type))
    return tuple(str(n) for n, kind in data.dtypes.items() if isinstance(kind, pd.CategoricalDtype))


def index_names(table: pa.Table) -> tuple[str, ...]:
    """The columns that were the index of a pandas frame."""
    indexes = (table.schema.pandas_metadata or {}).get("index_columns", ())
    return tuple(name for name in indexes if isinstance(name, str))


def is_one_vector(data: Any) -> bool:
    """Its only column holds lists, so that it can stand beside a plain matrix."""
    if isinstance(data, pa.Table):
        return data.num_columns == 1 and is_list(data.schema[0].type)
    if not isinstance(data, pd.DataFrame) or data.shape[1] != 1 or not len(data):
        return False
    return pd.api.types.is_list_like(data.iloc[0, 0])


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
    """Chunks of tables or arrays, cut down once they are loaded."""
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
    """Dask passes the choice of columns on to whatever reads them."""
    distinct = sorted(set(positions))
    chunks = partitions(frame[[frame.columns[i] for i in distinct]])
    if len(chunks.nodes) != len(whole.nodes):
        return columns_of(whole, positions)
    return columns_of(chunks, list(map(distinct.index, positions)))
