"""Whatever the user passed as a sample, as raw chunks. Nothing is loaded or computed here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection
from dask.tokenize import tokenize
from scipy import sparse

from dratio._core.arrays import spans
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.run import counted


@dataclass(frozen=True)
class Sample:
    """The chunks of a table are pandas frames, and those of an array are NumPy or SciPy arrays."""

    blocks: Blocks
    width: int
    names: tuple[str, ...] | None = None
    table: bool = False
    sparse: bool = False
    index: Callable[[], pd.Index] | None = None
    weight_column: str | None = None
    files: Sequence[str] = ()
    """The file that each chunk comes from."""
    hints: Sequence[tuple[str, ...]] = ()
    """For each chunk, the spellings that its file's dialect suggests."""
    spellings: tuple[str, ...] = ()
    """Spellings that the user has stated."""
    only: tuple[str, ...] | None = None
    """The columns that the user asked for."""
    without: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """What was skipped or merged in opening it."""
    stamp: Callable[[], object] | None = None
    """Gives plain data that changes when the sample does, for a checkpoint."""

    @property
    def side(self) -> str:
        return self.blocks.side

    @property
    def title(self) -> str:
        more = " and others" if len(set(self.files)) > 1 else ""
        return f"the {self.side} ({self.files[0]}{more})" if self.files else f"the {self.side}"


def block_rows(rows: int, width: int) -> int:
    """Rows in a chunk. It depends on the data alone, so that results do not depend on the cores."""
    return max(256, min(max(4096, -(-rows // 32)), 2**22 // max(width, 1)))


def _in_memory(data: Any, side: str, stored_width: int) -> Blocks:
    cuts = list(spans(data.shape[0], block_rows(data.shape[0], stored_width)))
    rows = data.iloc if isinstance(data, pd.DataFrame) else data
    sizes = [cut.stop - cut.start for cut in cuts]
    return Blocks(side, Chunks.of_values([rows[cut] for cut in cuts]), sizes)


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


def _dask_array(data: da.Array, side: str) -> Sample:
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
    names = tuple(map(str, data.columns))
    if is_dask_collection(data):
        blocks, index = Blocks(side, Chunks.of_delayed(data.to_delayed())), data.index.compute
    else:
        blocks, index = _in_memory(data, side, len(names)), data.index.copy
    return Sample(blocks, len(names), names, table=True, index=index)


def feature_dimension(*samples: Any) -> str | None:
    """The one dimension that two DataArrays share by name and size, if there is just one."""
    arrays = [unwrap(sample) for sample in samples]
    if not all(isinstance(array, xr.DataArray) and array.ndim == 2 for array in arrays):
        return None
    first, second = (array.sizes for array in arrays)
    shared = [dim for dim in first if first[dim] == second.get(dim)]
    if len(shared) == 2 and list(first) != list(second):
        return str(shared[1])
    if len(shared) == 2:  # The samples have as many rows. Features are few, and named in words.
        short = min(shared, key=lambda dim: first[dim])
        shared = [short] if arrays[0][short].dtype.kind in "OUT" else []
    return str(shared[0]) if shared else None


def labelled(values: Array, index: pd.Index, name: str, attributes: dict[str, Any]) -> xr.DataArray:
    if isinstance(index, pd.MultiIndex):
        dim = "rows" if "row" in index.names else "row"
        coordinates = xr.Coordinates.from_pandas_multiindex(index, dim)
    else:
        dim = "row" if index.name is None else index.name
        coordinates = xr.Coordinates({dim: index.rename(dim)})
    return xr.DataArray(values, coordinates, [dim], name, attributes)


def unwrap(data: Any) -> Any:
    """A Dataset with one matrix in it stands for that matrix."""
    if isinstance(data, xr.Dataset) and [v.ndim for v in data.data_vars.values()] == [2]:
        return next(iter(data.data_vars.values()))
    return data


def rows_first(data: xr.DataArray, features: str | None) -> xr.DataArray:
    return data.transpose(..., features) if data.ndim == 2 and features in data.dims else data


def index_of(data: Any, dim: Any) -> pd.Index:
    index = data.get_index(dim).copy()
    return index if isinstance(index, pd.MultiIndex) else index.rename(dim)


def _data_array(data: xr.DataArray, side: str, features: str | None) -> Sample:
    data = rows_first(data, features)
    sample = open_sample(data.data, side)
    labelled = data.ndim == 2 and data.dims[1] in data.coords
    names = tuple(map(str, data[data.dims[1]].values)) if labelled else None
    return replace(sample, names=names, index=index_of(data, data.dims[0]).copy)


def table_dimension(data: xr.Dataset, title: str) -> Any:
    dims = {variable.dims for variable in data.data_vars.values()}
    if len(dims) != 1 or len(along := dims.pop()) != 1:
        raise InputError(
            f"The variables {list(data.data_vars)} of {title} do not all lie along one dimension. "
            "Select one rows x features variable, or variables along the rows alone."
        )
    return along[0]


def dataset_frame(data: xr.Dataset, side: str) -> Any:
    dim = table_dimension(data, f"the {side}")
    if any(variable.chunks for variable in data.data_vars.values()):
        return data.unify_chunks().to_dask_dataframe()[list(data.data_vars)]
    return pd.DataFrame({k: v.values for k, v in data.data_vars.items()}, index_of(data, dim))


def open_sample(data: Any, side: str, features: str | None = None) -> Sample:
    """`features` names the dimension of a DataArray that holds its features."""
    if isinstance(data, Sample):
        return replace(data, blocks=replace(data.blocks, side=side))
    return replace(_open(unwrap(data), side, features), stamp=partial(tokenize, data))


def _open(data: Any, side: str, features: str | None) -> Sample:
    if isinstance(data, xr.DataArray):
        return _data_array(data, side, features)
    if isinstance(data, xr.Dataset):
        sample = _frame(dataset_frame(data, side), side)
        return replace(sample, index=index_of(data, table_dimension(data, side)).copy)
    if isinstance(data, da.Array):
        return _dask_array(data, side)
    if hasattr(data, "iloc") or hasattr(data, "npartitions"):
        return _frame(data.to_frame() if data.ndim == 1 else data, side)
    if hasattr(data, "to_pandas"):  # Arrow and Polars tables
        return _frame(data.to_pandas(), side)
    if hasattr(data, "chunks") and hasattr(data, "shape"):  # Zarr and HDF5 arrays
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
    weights = weights.data if isinstance(weights, xr.DataArray) else weights
    if not is_dask_collection(weights):
        weights = np.asarray(weights)
    if weights.ndim != 1:
        raise InputError(f"The {sample.side}'s weights have shape {weights.shape}. Pass one a row.")
    if isinstance(weights, da.Array) and blocks.sizes and weights.shape[0] == blocks.rows:
        weights = weights.rechunk((tuple(blocks.sizes),))
    if is_dask_collection(weights) and len(parts := list(weights.to_delayed())) == len(blocks):
        return replace(sample, blocks=replace(blocks, weights=Chunks.of_delayed(parts)))
    blocks, weights = counted(blocks), np.asarray(weights)
    if len(weights) != blocks.rows:
        raise InputError(
            f"The {sample.side} has {blocks.rows} rows and {len(weights)} weights. Pass one a row."
        )
    return replace(sample, blocks=replace(blocks, weights=split_like(weights, blocks)))
