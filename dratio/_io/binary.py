"""Readers of the typed formats. Each looks at a file's layout, and leaves its rows to tasks."""

import math
import zipfile
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr
import zarr
from scipy import sparse

from dratio._core.arrays import spans
from dratio._core.errors import InputError
from dratio._core.records import Array, Matrix
from dratio._data.columns import listed
from dratio._data.sample import Sample, block_rows, index_of, open_sample, table_dimension
from dratio._io.formats import optional
from dratio._io.location import Location

_PARQUET_CELLS = 2**24
_ROW_DIMENSIONS = ("row", "sample", "obs", "observation", "index", "case", "event", "time")


def _exact_type(kind: pa.DataType) -> Any:
    """NumPy's types would turn identifiers with gaps into floats, and dates into times."""
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind)
    return pd.ArrowDtype(kind) if exact else None


def _parquet_rows(
    file: Location, groups: list[int], columns: list[str], rows: slice
) -> pd.DataFrame:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        if rows.step is None:
            table = parquet.read_row_groups(groups, columns, use_threads=False)
        else:  # Part of a very large group. Parquet cannot seek within one.
            batches = parquet.iter_batches(rows.step, groups, columns, use_threads=False)
            first = sum(parquet.metadata.row_group(g).num_rows for g in range(groups[0]))
            table = pa.Table.from_batches(
                islice(batches, number := (rows.start - first) // rows.step, number + 1)
            )
    return table.to_pandas(ignore_metadata=True, types_mapper=_exact_type, use_threads=False)


def parquet(file: Location, side: str, _: str | None) -> Sample:
    with file.open() as stream:
        opened = pq.ParquetFile(stream)
        columns = [
            name for name in opened.schema_arrow.names if not name.startswith("__index_level_")
        ]
        counts = [opened.metadata.row_group(g).num_rows for g in range(opened.num_row_groups)]
    most, start = max(1, _PARQUET_CELLS // max(len(columns), 16)), 0
    parts: list[tuple[list[int], slice]] = []
    for group, count in enumerate(counts):
        if count > most:
            step = math.ceil(count / math.ceil(count / most))
            parts += [
                ([group], slice(start + s.start, start + s.stop, step)) for s in spans(count, step)
            ]
        elif (
            parts and parts[-1][1].step is None and start + count - parts[-1][1].start <= most // 8
        ):
            parts[-1] = [*parts[-1][0], group], slice(parts[-1][1].start, start + count)
        else:
            parts.append(([group], slice(start, start + count)))
        start += count
    sizes = [rows.stop - rows.start for _, rows in parts]
    loaders = [partial(_parquet_rows, file, groups, columns, rows) for groups, rows in parts]
    return Sample(
        file.blocks(side, loaders, sizes, 8 * len(columns) * max(sizes, default=0)),
        len(columns),
        tuple(columns),
        table=True,
    )


class _Npy:
    """A `.npy` file that is read by row ranges, on any file system."""

    def __init__(self, file: Location) -> None:
        with file.open() as stream:
            version = np.lib.format.read_magic(stream)
            read = (
                np.lib.format.read_array_header_1_0
                if version == (1, 0)
                else np.lib.format.read_array_header_2_0
            )
            self.shape, self.by_column, self.dtype = read(stream)
            self.file, self.start = file, stream.tell()
        if self.dtype.kind not in "biuf":
            raise InputError(
                f"{file.name} holds values of type {self.dtype}. Save numbers, or use CSV or "
                "Parquet for a table."
            )
        if (size := file.fs.size(file.path)) < (
            whole := self.start + math.prod(self.shape) * self.dtype.itemsize
        ):
            raise EOFError(f"it ends at byte {size} of {whole}")

    def _values(self, start: int, stop: int) -> Array:
        size = self.dtype.itemsize
        return np.frombuffer(
            self.file.read(self.start + start * size, self.start + stop * size), self.dtype
        )

    def __getitem__(self, rows: slice) -> Array:
        count, width = self.shape[0], math.prod(self.shape[1:])
        if self.by_column:
            return np.column_stack(
                [self._values(k * count + rows.start, k * count + rows.stop) for k in range(width)]
            )
        return self._values(rows.start * width, rows.stop * width).reshape(-1, *self.shape[1:])


def _array_rows(array: Any, rows: slice) -> Array:
    return np.asarray(array[rows]).reshape(rows.stop - rows.start, -1)


def _sliced(
    file: Location,
    side: str,
    shape: tuple[int, ...],
    load: Any,
    stored_rows: int = 1,
    stored_width: int | None = None,
) -> Sample:
    """Chunks are whole multiples of the file's own, so that none is decoded twice."""
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise InputError(
            f"{file.name} holds an array of shape {shape}. Save it as rows x features."
        )
    width = math.prod(shape[1:])
    step = max(block_rows(shape[0], stored_width or width) // stored_rows, 1) * stored_rows
    cuts = list(spans(shape[0], step))
    size = 8 * min(step, shape[0]) * (stored_width or width)
    return Sample(
        file.blocks(
            side, [partial(load, cut) for cut in cuts], [c.stop - c.start for c in cuts], size
        ),
        width,
    )


def npy(file: Location, side: str, _: str | None) -> Sample:
    array = _Npy(file)
    return _sliced(file, side, array.shape, partial(_array_rows, array))


def _chosen(file: Location, names: list[str], variable: str | None) -> str:
    if variable in names or (variable is None and (len(names) == 1 or "X" in names)):
        return variable or ("X" if "X" in names else names[0])
    raise InputError(
        f"{file.name} holds the arrays {listed(names)}. Name one of them with --variable."
    )


def _csr_rows(parts: list[_Npy], width: int, rows: slice) -> Matrix:
    data, indices, indptr = parts
    starts = indptr[rows.start : rows.stop + 1]
    stored = slice(int(starts[0]), int(starts[-1]))
    matrix = sparse.csr_array(
        (data[stored], indices[stored], starts - starts[0]), shape=(len(starts) - 1, width)
    )
    matrix.check_format()
    return matrix


def npz(file: Location, side: str, variable: str | None) -> Sample:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if not {"format", "shape", "data"} <= set(names):
            return npy(
                file.unpacked(archive.open(_chosen(file, names, variable) + ".npy")), side, None
            )
        if np.load(archive.open("format.npy")).item() not in (b"csr", "csr"):
            stream.seek(0)
            return open_sample(sparse.load_npz(stream), side)  # Only CSR can be read by rows.
        shape = tuple(map(int, np.load(archive.open("shape.npy"))))
        parts = [
            _Npy(file.unpacked(archive.open(f"{name}.npy")))
            for name in ("data", "indices", "indptr")
        ]
    stored = 2 * parts[0].shape[0] // max(shape[0], 1) + 1
    return replace(
        _sliced(file, side, shape, partial(_csr_rows, parts, shape[1]), 1, stored), sparse=True
    )


def _dataset_rows(dataset: xr.Dataset, dim: Any, rows: slice) -> pd.DataFrame:
    return pd.DataFrame(
        {name: values.values for name, values in dataset.isel({dim: rows}).data_vars.items()}
    )


def _labelled(file: Location, side: str, dataset: xr.Dataset, variable: str | None) -> Sample:
    """A matrix among the variables is the sample. If there is none, they are a table's columns."""
    matrices = [str(name) for name, values in dataset.data_vars.items() if values.ndim > 1]
    if matrices or variable:
        array = dataset[
            _chosen(file, list(map(str, dataset.data_vars)) if variable else matrices, variable)
        ]
        if array.ndim == 2 and str(array.dims[1]).lower().rstrip("s") in _ROW_DIMENSIONS:
            array = array.T
        stored = array.encoding.get("preferred_chunks", {}).get(array.dims[0], 1)
        sample = _sliced(file, side, array.shape, partial(_array_rows, array.variable), stored)
        named = array.ndim == 2 and array.dims[1] in array.coords
        names = tuple(map(str, array[array.dims[1]].values)) if named else None
        return replace(sample, names=names, index=partial(index_of, array, array.dims[0]))
    dim = table_dimension(dataset, file.name)
    names = tuple(map(str, dataset.data_vars))
    sample = _sliced(
        file,
        side,
        (dataset.sizes[dim], len(names)),
        partial(_dataset_rows, dataset.drop_vars(dataset.coords), dim),
    )
    return replace(sample, names=names, table=True, index=partial(index_of, dataset, dim))


def zarr_store(file: Location, side: str, variable: str | None) -> Sample:
    url = file.path if file.local else file.fs.unstrip_protocol(file.path)
    node = zarr.open(url, mode="r")
    if isinstance(node, zarr.Group):
        arrays = dict(node.arrays())
        if all(
            getattr(a.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in a.attrs
            for a in arrays.values()
            if a.ndim
        ):
            return _labelled(
                file, side, xr.open_zarr(url, chunks=None, consolidated=False), variable
            )
        node = arrays[_chosen(file, sorted(arrays), variable)]
    return _sliced(
        file, side, node.shape, partial(_array_rows, node), node.chunks[0] if node.ndim else 1
    )


def netcdf(file: Location, side: str, variable: str | None) -> Sample:
    with file.open() as stream:
        classic = stream.read(3) == b"CDF"
        stream.seek(0)
        file = file if file.local else file.unpacked(stream)
    if not classic:
        optional("h5netcdf", "netcdf")
    return _labelled(
        file,
        side,
        xr.open_dataset(file.path, engine="scipy" if classic else "h5netcdf", cache=False),
        variable,
    )


def _events(file: Location) -> pd.DataFrame:
    with file.open() as stream:
        data = optional("flowio", "fcs").FlowData(stream)
    return pd.DataFrame(data.as_array(), columns=data.pnn_labels)


def fcs(file: Location, side: str, _: str | None) -> Sample:
    with file.open() as stream:
        head = optional("flowio", "fcs").FlowData(stream, only_text=True)
    names = tuple(head.pnn_labels)
    blocks = file.blocks(
        side, [partial(_events, file)], [head.event_count], 8 * head.event_count * len(names)
    )
    return Sample(blocks, len(names), names, table=True)
