"""Whatever the user passed as a sample, as raw chunks. Only a polars query is run here."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.base import is_dask_collection
from dask.tokenize import tokenize
from scipy import sparse

from dratio._core.arrays import spans
from dratio._core.errors import InputError
from dratio._core.records import Array, Block
from dratio._engine import checkpoint, holding
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.kept import is_shared
from dratio._engine.reduction import Reduction, given, join, unchanged
from dratio._engine.row_values import Later, chunks_of, is_lazy
from dratio._engine.run import counted, run
from dratio._read import cf, frames
from dratio._read.metadata import Declared, Origin, ReadOptions, TextStyle, of_array
from dratio._read.names import Finder, require_few_columns
from dratio._read.xarrays import (
    dataset_frame,
    decoded,
    index_of,
    is_instance,
    rows_first,
    table_dimension,
)


@dataclass(frozen=True)
class Storage:
    """The files that a sample is read from."""

    files: Sequence[str] = ()
    origins: Sequence[Origin] = ()
    """Where each chunk comes from."""
    locations: Sequence[Any] = ()
    """The `Location` of each file, from which a writer can copy the columns that are not read."""
    styles: Sequence[TextStyle] = ()
    """How each file is written, if they are all text files."""
    row_labels: Callable[[], pa.Table] | None = None
    """A function that gives the columns which only label the rows, such as NetCDF's coordinates."""
    uncompensated: Callable[[], "Sample"] | None = None
    """If a spillover matrix is applied, a function that opens the same files without it."""


@dataclass(frozen=True)
class Sample:
    """A table or an array, as raw chunks.

    A table's chunks are pandas frames or Arrow tables, and an array's are matrices.
    """

    blocks: Blocks
    width: int
    names: tuple[str, ...] | None = None
    table: bool = False
    sparse: bool = False
    index: Callable[[], pd.Index] | None = None
    select: Callable[[tuple[int, ...]], Chunks] | None = None
    """A function that gives chunks for which only some columns are read."""
    declared: Mapping[str, Declared] = field(default_factory=dict)
    """What is declared of each column. What holds for a whole array is under the empty name."""
    options: ReadOptions = field(default_factory=ReadOptions)
    storage: Storage = field(default_factory=Storage)
    only: tuple[str, ...] | None = None
    """The columns that the user asked for."""
    without: tuple[str, ...] = ()
    weight_column: str | None = None
    notes: tuple[str, ...] = ()
    """Notes on what was skipped or merged in opening the sample."""
    stamp: Callable[[], object] | None = None
    """A function that gives plain data which changes when the sample does, for a checkpoint."""
    cut_from: "Sample | None" = None
    """The whole table, if this sample is one of its columns.

    The others may show its decimal mark.
    """

    @property
    def side(self) -> str:
        return self.blocks.side

    @property
    def files(self) -> Sequence[str]:
        return self.storage.files

    @property
    def title(self) -> str:
        more = " and others" if len(self.files) > 1 else ""
        return f"the {self.side} ({self.files[0]}{more})" if self.files else f"the {self.side}"

    @property
    def missing(self) -> tuple[str, ...]:
        return self.options.missing

    @property
    def bookkeeping(self) -> tuple[str, ...]:
        return tuple(name for name, about in self.declared.items() if about.is_bookkeeping)

    @property
    def is_one_vector(self) -> bool:
        """Whether the sample is a table whose only column holds lists."""
        return self.width == 1 and any(about.is_vector for about in self.declared.values())

    def about(self, name: str) -> Declared:
        return self.declared.get(name) or Declared()

    def require_rows(self, count: int | None) -> None:
        if count == 0:
            raise InputError(f"There are no rows in {self.title}. Check its filter or its file.")

    def columns(self, positions: Sequence[int]) -> Blocks:
        """The sample's blocks, with only the columns at these positions."""
        if self.select is not None:
            return replace(self.blocks, chunks=self.select(tuple(positions)))
        return replace(
            self.blocks, chunks=frames.columns_of(self.blocks.chunks.loaded(), positions)
        )

    def counted(self) -> "Sample":
        """The same sample with known chunk sizes, which may cost the read of a column."""
        if self.blocks.sizes is not None:
            return self
        sizes = counted(self.columns([0]) if self.table else self.blocks).sizes
        return replace(self, blocks=replace(self.blocks, sizes=sizes))

    def labels(self, is_long: bool) -> pd.Index | None:
        """The rows' labels. Those of a long Dask frame stay there until they are `gathered`."""
        if self.index is not None and is_long and not self.blocks.in_memory:
            return cast(pd.Index, Later(self.index))
        return self.index and self.index()

    def only_column(self, position: int) -> "Sample":
        """A table of this column alone, without design weights."""
        name, blocks = (self.names or ())[position], replace(self.columns([position]), weights=None)
        alone = replace(self, blocks=blocks, select=None, table=True, width=1, names=(name,))
        alone = replace(alone, declared={name: self.about(name)})
        return replace(alone, only=(name,), without=(), weight_column=None, cut_from=self)

    def loaded(self) -> "Sample":
        """The same table with its chunks in this process, at the cost of one read."""
        reading = Reduction("column", given(None), _numbered_chunk, join, unchanged)
        with checkpoint.suspended():
            found = dict(run(replace(self.blocks, weights=None), reading, light=True) or ())
        self.require_rows(len(found))
        empty = next(iter(found.values()))[:0]
        chunks = [found.get(index, empty) for index in range(len(self.blocks))]
        sizes = [chunk.shape[0] for chunk in chunks]
        return replace(self, blocks=Blocks(self.side, Chunks.of_values(chunks), sizes), select=None)


def _numbered_chunk(_: None, block: Block) -> list[tuple[int, Any]]:
    return [(block.index, block.rows)]


def finder(sample: Sample) -> Finder:
    require_few_columns(sample.width if sample.table else 0, sample.title)
    channels = {about.channel: name for name, about in sample.declared.items() if about.channel}
    return Finder(sample.names or (), sample.title, channels)


def with_categories(sample: Sample, names: Sequence[str]) -> Sample:
    found = finder(sample)
    own = [found.names[found.require(name)] for name in names]
    declared = {name: replace(sample.about(name), is_category=True) for name in own}
    return replace(sample, declared={**sample.declared, **declared})


def block_rows(rows: int, width: int, least: int = 4096) -> int:
    """The number of rows in a chunk.

    It depends on the data alone, so that results do not depend on the number of cores.
    """
    return max(256, min(max(least, -(-rows // 32)), 2**22 // max(width, 1)))


def _in_memory(data: Any, side: str, stored_width: int) -> Blocks:
    is_table = isinstance(data, pd.DataFrame | pa.Table)  # Each chunk costs a parse of each column.
    least = 16_384 if is_table else 4096
    cuts = list(spans(data.shape[0], block_rows(data.shape[0], stored_width, least)))
    rows = data.iloc if isinstance(data, pd.DataFrame) else data
    sizes = [cut.stop - cut.start for cut in cuts]
    chunks = [rows[cut] for cut in cuts]
    if isinstance(data, pa.Table) and len(cuts) > 1:
        chunks = list(map(frames.copied, chunks))
    return Blocks(side, Chunks.of_values(chunks), sizes)


def _two_dimensional(data: Any, side: str) -> Any:
    if data.ndim not in (1, 2):
        raise InputError(
            f"The {side} has shape {data.shape}. Pass rows x features, or one dimension for one "
            "feature; flatten images with reshape(len(x), -1)."
        )
    if data.ndim == 2 and data.shape[1] == 0:
        raise InputError(
            f"The {side} has 0 feature(s) (shape={data.shape}) while a minimum of 1 is required."
        )
    return data[:, None] if data.ndim == 1 else data


def _dask_array(data: Any, side: str) -> Sample:
    data = _two_dimensional(data, side)
    if np.isnan(data.shape[1]):
        raise InputError(f"The {side}'s width is unknown. Call compute_chunk_sizes() on it first.")
    data = data.rechunk({1: -1})
    sizes = None if np.isnan(data.shape[0]) else [int(size) for size in data.chunks[0]]
    is_sparse = sparse.issparse(data._meta)
    size = 0 if is_sparse or not sizes else 8 * max(sizes) * data.shape[1]
    blocks = Blocks(side, Chunks.of_delayed(data.to_delayed().ravel()), sizes, chunk_bytes=size)
    return Sample(blocks, int(data.shape[1]), sparse=is_sparse, declared=of_array(data.dtype))


def _frame(data: Any, side: str) -> Sample:
    names, select = tuple(map(str, data.columns)), None
    if is_dask_collection(data):
        blocks, index = Blocks(side, frames.partitions(data)), data.index.compute
        select = partial(frames.dask_columns, data, blocks.chunks.loaded())
    else:
        blocks, index = _in_memory(data, side, len(names)), data.index.copy
    declared = frames.declared(data)
    return Sample(blocks, len(names), names, True, index=index, select=select, declared=declared)


def _arrow(data: pa.Table, side: str) -> Sample:
    blocks, names = _in_memory(data, side, data.num_columns), tuple(data.column_names)
    return Sample(blocks, len(names), names, table=True, declared=frames.declared(data))


def _lazy_frame(data: Any, side: str) -> Sample:
    spilled = frames.StreamedQuery(data)
    # A query may give other rows each time, so workers that cannot see the file cannot remake it.
    is_small = holding.can_hold(sum(spilled.sizes) * len(data.collect_schema()))
    if is_small or not is_shared(os.path.dirname(spilled.path)):
        return _arrow(spilled.read(range(len(spilled.sizes))), side)
    blocks = Blocks(side, spilled.select(None), spilled.sizes)
    return replace(
        _arrow(spilled.read([0]).slice(0, 1), side), blocks=blocks, select=spilled.select
    )


def _data_array(data: Any, side: str, features: str | None) -> Sample:
    data = rows_first(data, features)
    sample = open_sample(data.data, side)
    is_named = data.ndim == 2 and data.dims[1] in data.coords
    names = tuple(map(str, data[data.dims[1]].values)) if is_named else None
    return replace(sample, names=names, index=index_of(data, data.dims[0]).copy)


def open_sample(data: Any, side: str, features: str | None = None) -> Sample:
    """Open data in memory or in Dask as a sample.

    `features` names the dimension of a DataArray that holds its features.
    """
    if isinstance(data, Sample):
        return replace(data, blocks=replace(data.blocks, side=side))
    return replace(_open(decoded(data), side, features), stamp=partial(tokenize, data))


def _open(data: Any, side: str, features: str | None) -> Sample:
    if is_instance(data, "xarray", "DataArray"):
        return _data_array(data, side, features)
    if is_instance(data, "xarray", "Dataset"):
        sample = _frame(dataset_frame(data, side), side)
        declared = {str(name): cf.declared(data.variables[name]) for name in data.data_vars}
        declared |= sample.declared
        index = index_of(data, table_dimension(data, side)).copy
        return replace(sample, index=index, declared=declared)
    if is_instance(data, "dask.array", "Array"):
        return _dask_array(data, side)
    if hasattr(data, "iloc") or hasattr(data, "npartitions"):
        return _frame(data.to_frame() if data.ndim == 1 else data, side)
    if is_instance(data, "polars", "LazyFrame"):
        return _lazy_frame(data, side)
    if frames.is_dict(data[0] if isinstance(data, list) and data else data):
        return _frame(frames.of_records(data, side), side)
    if (table := frames.as_arrow(data)) is not None:
        return _arrow(table, side)
    if hasattr(data, "to_pandas"):
        return _frame(data.to_pandas(), side)
    if hasattr(data, "chunks") and hasattr(data, "shape"):  # Zarr and HDF5 arrays
        import dask.array as da

        return _dask_array(da.from_array(data, name=False), side)
    if sparse.issparse(data):
        data = sparse.csr_array(_two_dimensional(data, side))
        stored = 2 * data.nnz // max(data.shape[0], 1)
        blocks = _in_memory(data, side, stored)
        return Sample(blocks, data.shape[1], sparse=True, declared=of_array(data.dtype))
    try:
        array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"The {side}'s rows differ in length. Pass rows x features.") from error
    if array.ndim == 0:
        raise InputError(f"The {side} is a {type(data).__name__}. Pass an array or a data frame.")
    array = _two_dimensional(array, side)
    return Sample(
        _in_memory(array, side, array.shape[1]), array.shape[1], declared=of_array(array.dtype)
    )


def split_like(values: Array, blocks: Blocks) -> Chunks:
    """One value for each row, cut as the blocks are."""
    return Chunks.of_values(np.split(values, blocks.offsets()[1:]))


def _counts_rows(index: pd.Index) -> bool:
    """Whether an index only counts the rows, from 0 or from 1, and so may not identify them."""
    return any(index.equals(pd.RangeIndex(start, start + len(index))) for start in (0, 1))


def aligned(values: Any, index: pd.Index, what: str = "values") -> Any:
    """Values in the order of a table's rows, by label if both have the same labels of their own.

    Where labels and positions would pair the rows differently, and either may be meant, it asks.
    """
    if is_instance(values, "xarray", "DataArray") and values.ndim == 1 and values.indexes:
        values = values.to_series()
    labels = values.index if isinstance(values, pd.Series | pd.DataFrame) else index
    if len(labels) != len(index) or labels.equals(index) or labels.nlevels != index.nlevels:
        return values
    is_shared, is_fresh = index.isin(labels), _counts_rows(labels) or _counts_rows(index)
    is_same = labels.is_unique and index.is_unique and is_shared.all()
    if is_same and not is_fresh:
        return values.reindex(index)
    if is_same:
        raise InputError(
            f"The index of the {what} has the table's labels in another order, and one of the two "
            "only counts the rows. To match rows by position, pass the values' .to_numpy(). To "
            "match them by label, pass their .reindex(table.index)."
        )
    if is_shared.any() and not is_fresh:
        raise InputError(
            f"The index of the {what} does not match the table's one to one. To match rows by "
            "position, pass the values' .to_numpy(). Otherwise give both the same index."
        )
    return values


def with_weights(sample: Sample, weights: Any) -> Sample:
    """Attach design weights: an array of any kind, or the name of one of the table's columns."""
    if weights is None:
        return sample
    if isinstance(weights, str):
        if not sample.table:
            raise InputError(
                f"The {sample.side}'s weights are given as a column's name, but it is not a "
                "table. Pass one weight for each row."
            )
        return replace(sample, weight_column=weights)
    blocks = sample.blocks
    if is_lazy(weights):
        blocks = sample.counted().blocks
        return replace(
            sample, blocks=replace(blocks, weights=chunks_of(weights, blocks.sizes or ()))
        )
    if sample.index and hasattr(weights, "isin") and not is_dask_collection(weights):
        weights = aligned(weights, sample.index(), f"{sample.side}'s weights")
    if is_instance(weights, "xarray", "DataArray"):
        weights = weights.data
    if not is_dask_collection(weights):
        weights = np.asarray(weights)
    if weights.ndim != 1:
        raise InputError(
            f"The {sample.side}'s weights have shape {weights.shape}. Pass one weight for each row."
        )
    if is_instance(weights, "dask.array", "Array") and weights.shape[0] == (blocks.rows or -1):
        weights = weights.rechunk((tuple(blocks.sizes or ()),))
    if is_dask_collection(weights) and len((parts := frames.partitions(weights)).nodes) == len(
        blocks
    ):
        return replace(sample, blocks=replace(blocks, weights=parts))
    blocks, weights = sample.counted().blocks, np.asarray(weights)
    if len(weights) != blocks.rows:
        raise InputError(
            f"The {sample.side} has {blocks.rows} rows and {len(weights)} weights. Pass one "
            "weight for each row."
        )
    return replace(sample, blocks=replace(blocks, weights=split_like(weights, blocks)))
