"""Whatever the user passed as a sample, as raw chunks. Nothing is loaded or computed here."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dask.base import is_dask_collection
from dask.tokenize import tokenize
from scipy import sparse

from dratio._core.arrays import spans
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.inputs import frames
from dratio._data.inputs.labelled import (
    dataset_frame,
    feature_dimension,
    index_of,
    is_instance,
    labelled,
    rows_first,
    table_dimension,
    unwrap,
)
from dratio._data.inputs.origin import Origin
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.run import counted

__all__ = ["Sample", "aligned", "feature_dimension", "labelled", "open_sample", "with_weights"]


@dataclass(frozen=True)
class Sample:
    """The chunks of a table are pandas frames or Arrow tables; those of an array, matrices."""

    blocks: Blocks
    width: int
    names: tuple[str, ...] | None = None
    table: bool = False
    sparse: bool = False
    index: Callable[[], pd.Index] | None = None
    weight_column: str | None = None
    select: Callable[[tuple[int, ...]], Chunks] | None = None
    """Gives chunks for which only some columns are read."""
    is_one_vector: bool = False
    """It is a table whose only column holds lists, or a matrix that stands for one."""
    files: Sequence[str] = ()
    origins: Sequence[Origin] = ()
    """Where each chunk comes from, if from files."""
    channels: Mapping[str, str] = field(default_factory=dict)
    """A cytometer's channels, each with the name of its column."""
    compensate: bool = True
    uncompensated: Callable[[], "Sample"] | None = None
    """If a spillover matrix is applied, it opens the same files without."""
    bookkeeping: tuple[str, ...] = ()
    """Columns that are no features unless the user names them."""
    categorical: tuple[str, ...] = ()
    """Columns that hold categories, by their type or the user's word."""
    missing: tuple[str, ...] = ()
    """The user's codes for a missing value."""
    spellings: tuple[str, ...] = ()
    """Spellings that the user has stated."""
    only: tuple[str, ...] | None = None
    """The columns that the user asked for."""
    without: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What was skipped or merged in opening it."""
    stamp: Callable[[], object] | None = None
    """Gives plain data that changes when the sample does, for a checkpoint."""
    verify: Callable[[], None] | None = None
    """Raises an error if a file has changed since it was opened."""

    @property
    def side(self) -> str:
        return self.blocks.side

    @property
    def title(self) -> str:
        more = " and others" if len(self.files) > 1 else ""
        return f"the {self.side} ({self.files[0]}{more})" if self.files else f"the {self.side}"

    def columns(self, positions: Sequence[int]) -> Blocks:
        """Blocks of a table of just these columns."""
        if self.select is not None:
            return replace(self.blocks, chunks=self.select(tuple(positions)))
        return replace(self.blocks, chunks=frames.columns_of(self.blocks.chunks, positions))

    def counted(self) -> "Sample":
        """With the sizes of its chunks known, at the cost of reading a column if they were not."""
        if self.blocks.sizes is not None:
            return self
        with self.unchanged():
            sizes = counted(self.columns([0]) if self.table else self.blocks).sizes
        return replace(self, blocks=replace(self.blocks, sizes=sizes))

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around a read. A file that has changed is the true cause of any other error."""
        try:
            yield
        except Exception:
            if self.verify:
                self.verify()
            raise
        if self.verify:
            self.verify()


def block_rows(rows: int, width: int) -> int:
    """Rows in a chunk. It depends on the data alone, so that results do not depend on the cores."""
    return max(256, min(max(4096, -(-rows // 32)), 2**22 // max(width, 1)))


def _in_memory(data: Any, side: str, stored_width: int) -> Blocks:
    cuts = list(spans(data.shape[0], block_rows(data.shape[0], stored_width)))
    rows = data.iloc if isinstance(data, pd.DataFrame) else data
    sizes = [cut.stop - cut.start for cut in cuts]
    chunks = [rows[cut] for cut in cuts]
    if isinstance(data, pa.Table) and len(cuts) > 1:
        # A slice would take the whole table with it to a worker.
        chunks = [data.take(np.arange(cut.start, cut.stop)) for cut in cuts]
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
    return Sample(blocks, int(data.shape[1]), sparse=is_sparse)


def _frame(data: Any, side: str) -> Sample:
    names, select = tuple(map(str, data.columns)), None
    if is_dask_collection(data):
        blocks, index = Blocks(side, frames.partitions(data)), data.index.compute
        select = partial(frames.dask_columns, data, blocks.chunks)
    else:
        blocks, index = _in_memory(data, side, len(names)), data.index.copy
    return Sample(
        blocks,
        len(names),
        names,
        table=True,
        index=index,
        select=select,
        is_one_vector=frames.is_one_vector(data),
        categorical=frames.categorical_names(data),
    )


def _arrow(data: pa.Table, side: str) -> Sample:
    return Sample(
        _in_memory(data, side, data.num_columns),
        data.num_columns,
        tuple(data.column_names),
        table=True,
        is_one_vector=frames.is_one_vector(data),
        bookkeeping=frames.index_names(data),
        categorical=frames.categorical_names(data),
    )


def _data_array(data: Any, side: str, features: str | None) -> Sample:
    data = rows_first(data, features)
    sample = open_sample(data.data, side)
    is_named = data.ndim == 2 and data.dims[1] in data.coords
    names = tuple(map(str, data[data.dims[1]].values)) if is_named else None
    return replace(sample, names=names, index=index_of(data, data.dims[0]).copy)


def open_sample(data: Any, side: str, features: str | None = None) -> Sample:
    """`features` names the dimension of a DataArray that holds its features."""
    if isinstance(data, Sample):
        return replace(data, blocks=replace(data.blocks, side=side))
    return replace(_open(unwrap(data), side, features), stamp=partial(tokenize, data))


def _open(data: Any, side: str, features: str | None) -> Sample:
    if is_instance(data, "xarray", "DataArray"):
        return _data_array(data, side, features)
    if is_instance(data, "xarray", "Dataset"):
        sample = _frame(dataset_frame(data, side), side)
        return replace(sample, index=index_of(data, table_dimension(data, side)).copy)
    if is_instance(data, "dask.array", "Array"):
        return _dask_array(data, side)
    if hasattr(data, "iloc") or hasattr(data, "npartitions"):
        return _frame(data.to_frame() if data.ndim == 1 else data, side)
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
        return Sample(_in_memory(data, side, stored), data.shape[1], sparse=True)
    try:
        array = np.ma.filled(data.astype(float), np.nan) if np.ma.isMA(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"The {side}'s rows differ in length. Pass rows x features.") from error
    if array.ndim == 0:
        raise InputError(f"The {side} is a {type(data).__name__}. Pass an array or a data frame.")
    array = _two_dimensional(array, side)
    return Sample(_in_memory(array, side, array.shape[1]), array.shape[1])


def split_like(values: Array, blocks: Blocks) -> Chunks:
    """One value for each row, cut as the blocks are."""
    return Chunks.of_values(np.split(values, blocks.offsets()[1:]))


def aligned(values: Any, index: pd.Index) -> Any:
    """A Series with the same labels in another order is put in this order."""
    labels = values.index if isinstance(values, pd.Series) else index
    shuffled = len(labels) == len(index) and not labels.equals(index) and labels.is_unique
    return values.reindex(index) if shuffled and index.isin(labels).all() else values


def with_weights(sample: Sample, weights: Any) -> Sample:
    """Attach design weights: an array of any kind, or the name of one of the table's columns."""
    if weights is None:
        return sample
    if isinstance(weights, str):
        if not sample.table:
            raise InputError(f"The {sample.side}'s weights are a name, but it is not a table.")
        return replace(sample, weight_column=weights)
    blocks = sample.blocks
    if sample.index and isinstance(weights, pd.Series):
        weights = aligned(weights, sample.index())
    if is_instance(weights, "xarray", "DataArray"):
        weights = weights.data
    if not is_dask_collection(weights):
        weights = np.asarray(weights)
    if weights.ndim != 1:
        raise InputError(f"The {sample.side}'s weights have shape {weights.shape}. Pass one a row.")
    if is_instance(weights, "dask.array", "Array") and weights.shape[0] == (blocks.rows or -1):
        weights = weights.rechunk((tuple(blocks.sizes or ()),))
    if is_dask_collection(weights) and len((parts := frames.partitions(weights)).nodes) == len(
        blocks
    ):
        return replace(sample, blocks=replace(blocks, weights=parts))
    blocks, weights = sample.counted().blocks, np.asarray(weights)
    if len(weights) != blocks.rows:
        raise InputError(
            f"The {sample.side} has {blocks.rows} rows and {len(weights)} weights. Pass one a row."
        )
    return replace(sample, blocks=replace(blocks, weights=split_like(weights, blocks)))
