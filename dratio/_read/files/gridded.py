"""NetCDF files and Zarr stores: one matrix, or variables along one dimension as a table."""

import mmap
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from dratio._core.errors import InputError, note
from dratio._core.records import Array
from dratio._read import cf
from dratio._read.files.arrays import array_rows, chosen, matrix
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, row_chunks
from dratio._read.metadata import ReadOptions
from dratio._read.names import listed
from dratio._read.text import label
from dratio._read.xarrays import index_of, table_dimension

_UNDECODED: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
}


@dataclass(frozen=True)
class _Store:
    """A NetCDF file or Zarr store. Each task opens it anew, so nothing stays open between fits."""

    open: Callable[[], xr.Dataset]
    default_fill: bool

    def decoded(self, variable: xr.Variable) -> Array:
        variable = variable.load()
        calendar = str(variable.attrs.get("calendar", "standard")).lower()
        is_usual = calendar in ("standard", "gregorian", "proleptic_gregorian")
        if (since := cf.time_units(variable)) and (since[0] in ("month", "year") or not is_usual):
            optional("cftime", "netcdf")
        return cf.decoded(variable, self.default_fill).values

    def matrix_rows(self, name: Hashable, dim: Hashable, rows: slice) -> Array:
        with self.open() as dataset:
            variable = dataset.variables[name].isel({dim: rows}).load().transpose(dim, ...)
            return self.decoded(variable).reshape(rows.stop - rows.start, -1)

    def table_rows(self, names: Sequence[str], rows: slice, positions: Positions) -> pa.Table:
        names = names if positions is None else [names[i] for i in positions]
        with self.open() as dataset:
            columns = [self._column(dataset.variables[name][rows]) for name in names]
        return pa.table(columns, list(names))

    def _column(self, variable: xr.Variable) -> pa.Array:
        values = cf.ordinary_dates(self.decoded(variable := variable.load()))
        is_packed = {"scale_factor", "add_offset", "_Unsigned"} & variable.attrs.keys()
        if variable.dtype.kind in "iu" and values.dtype.kind == "f" and not is_packed:
            # xarray marks gaps by turning whole numbers into floats, which round long ids.
            whole = variable.values.astype(variable.dtype.newbyteorder("="))
            return pa.array(whole, mask=np.isnan(values))
        if values.dtype.kind == "S":
            values = np.char.decode(values, "utf-8", "backslashreplace")
        if values.dtype.kind in "UT":
            values = values.astype(object)
        if not values.dtype.isnative:
            values = values.astype(values.dtype.newbyteorder("="))
        return pa.array(values, from_pandas=True)

    def index(self, dim: Hashable) -> pd.Index:
        with self.open() as dataset, warnings.catch_warnings(action="ignore"):
            if dim not in dataset.variables or not dataset.variables[dim].attrs:
                return index_of(dataset, dim)
            values = self.decoded(dataset.variables[dim].to_base_variable())
        return pd.Index(cf.ordinary_dates(values), name=dim)


def _row_labels(
    file: Location, store: _Store, dataset: xr.Dataset, dim: Hashable, read: Sequence[Hashable]
) -> Callable[[], pa.Table] | None:
    """A function that gives the variables which only label the rows, such as a station's name."""
    along = [name for name, variable in dataset.variables.items() if variable.dims == (dim,)]
    names = [str(name) for name in along if name != dim and name not in read]
    return partial(file.guarded, store.table_rows, names, slice(None), None) if names else None


def _as_matrix(
    file: Location, store: _Store, dataset: xr.Dataset, name: str, options: ReadOptions
) -> Opened:
    array = dataset[name]
    dim = cf.row_dimension(array, f"{array.name!r} in {file.name}", options.rows)
    others = [other for other in array.dims if other != dim]
    shape = tuple(array.sizes[each] for each in (dim, *others))
    stored = array.encoding.get("preferred_chunks", {}).get(dim, 1)
    opened = matrix(file, shape, array.dtype, partial(store.matrix_rows, array.name, dim), stored)
    names = None
    if others and others[0] in array.coords:
        names = tuple(map(label, array[others[0]].values))
    labels = _row_labels(file, store, dataset, dim, [name])
    return replace(opened, names=names, index=partial(store.index, dim), row_labels=labels)


def _labelled(file: Location, store: _Store, options: ReadOptions) -> Opened:
    """Open a dataset as its matrix if it has one, and otherwise as a table of its variables."""
    with store.open() as dataset:
        variables = cf.data_variables(dataset)
        names = tuple(map(str, variables))
        matrices = [name for name in names if dataset[name].ndim > 1]
        if matrices or options.variable:
            offered = list(map(str, dataset.data_vars)) if options.variable else matrices
            name = chosen(file, offered, options.variable)
            if not options.variable and len(names) > 1:
                others = listed([other for other in names if other != name])
                note(f"Read the matrix {name!r}, and skipped {others}.")
            return _as_matrix(file, store, dataset, name, options)
        dim = table_dimension(dataset[variables], file.name)
        if options.rows not in (None, dim):
            raise InputError(f"The rows of {file.name} lie along {dim!r}. Leave out --rows.")
        if beside := [str(name) for name in dataset[variables].coords if name != dim]:
            note(f"The coordinates {listed(beside)} are not used as data.")
        chunks = row_chunks(partial(store.table_rows, names), dataset.sizes[dim], len(names))
        declared = {name: cf.declared(dataset.variables[name]) for name in names}
        index, labels = partial(store.index, dim), _row_labels(file, store, dataset, dim, names)
        return Opened.of_table(chunks, names, declared, index=index, row_labels=labels)


def _require_whole(file: Location) -> None:
    """Refuse a NetCDF file that is cut short.

    The library reads zeros past the end of a file on disk, so the file is opened from memory, where
    that fails.
    """
    library = optional("netCDF4", "netcdf")
    with file.open() as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as memory:
        try:
            dataset = library.Dataset("memory", memory=memory)
        except PermissionError:  # The library reads ahead, past the end of a very small file.
            return
        with dataset:
            dataset.set_auto_maskandscale(False)
            for variable in dataset.variables.values():
                try:
                    variable[(-1,) * variable.ndim if variable.size else ()]
                except (RuntimeError, PermissionError):
                    raise EOFError(f"it ends within {variable.name!r}") from None


def _open_netcdf(file: Location, engine: str | None) -> xr.Dataset:
    return xr.open_dataset(file.path_here(), engine=engine, cache=False, **_UNDECODED)


def netcdf(file: Location, options: ReadOptions) -> Opened:
    file = file.downloaded()
    engine = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"CDF\x05": "netcdf4"}.get(file.read(0, 4))
    if engine == "netcdf4":
        _require_whole(file)
    elif engine is None:
        optional(engine := "h5netcdf", "netcdf")
    opener = partial(_open_netcdf, file, engine)
    return _labelled(file, _Store(opener, default_fill=True), options)


def _open_zarr(url: str, zeros: Sequence[str], **options: Any) -> xr.Dataset:
    dataset = xr.open_zarr(url, chunks=None, **options, **_UNDECODED)
    for name in zeros:
        dataset.variables[name].attrs.pop("_FillValue", None)
    return dataset


def _has_default_fill(array: Any) -> bool:
    """Whether an array's fill value is only Zarr 2's default of 0.

    A writer that packs values is taken to have chosen its fill value.
    """
    is_packed = "scale_factor" in array.attrs or "add_offset" in array.attrs
    return array.metadata.zarr_format == 2 and array.metadata.fill_value == 0 and not is_packed


def zarr_store(file: Location, options: ReadOptions) -> Opened:
    import zarr

    url = file.path if file.local else file.fs.unstrip_protocol(file.path)
    access: Any = {"storage_options": None if file.local else dict(file.fs.storage_options)}
    node: Any = zarr.open(url, mode="r", **access)
    if isinstance(node, zarr.Group):
        consolidated = not file.local and node.metadata.consolidated_metadata is not None
        try:
            arrays = dict(node.arrays())
        except FileNotFoundError:
            arrays = {}
        if arrays and all(map(_has_dimensions, arrays.values())):
            if zeros := sorted(name for name, array in arrays.items() if _has_default_fill(array)):
                note(
                    f"In {listed(zeros)}, the fill value 0 is read as a number, and not as missing."
                )
            opener = partial(_open_zarr, url, zeros, consolidated=consolidated, **access)
            return _labelled(file, _Store(opener, default_fill=False), options)
        if not arrays:
            arrays = _unlisted(file, node, options.variable or "X")
        node = arrays[chosen(file, sorted(arrays), options.variable)]
    return matrix(
        file, node.shape, node.dtype, partial(array_rows, node), node.chunks[0] if node.ndim else 1
    )


def _has_dimensions(array: Any) -> bool:
    named = getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
    return bool(named) or not array.ndim


def _unlisted(file: Location, group: Any, name: str) -> dict[str, Any]:
    """Fetch one array by name, from a store that cannot be listed."""
    array = group.get(name)
    if array is None or _has_dimensions(array):
        raise InputError(
            f"The arrays of {file.name} cannot be listed. If its server does not list folders, "
            "write the store with consolidated metadata."
        )
    return {name: array}
