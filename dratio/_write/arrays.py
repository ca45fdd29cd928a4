"""Writing one result as a NumPy, NetCDF or Zarr array.

NetCDF and Zarr are built in memory, and every format is written as plain bytes. On a full disk
HDF5 would crash, and the other two libraries would hide the cause.
"""

import contextlib
import datetime
import io
import warnings
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dratio._core.arrays import spans
from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._engine.streams import Cursor
from dratio._read.files.formats import format_of, optional
from dratio._write import signatures
from dratio._write.cells import Column, for_doubles, note_changes

if TYPE_CHECKING:
    import xarray as xr


def _coordinate(column: Column) -> Array:
    """A column as a coordinate: numbers or dates if those hold every value, and otherwise text."""
    is_full = None not in column.values
    if column.types == {bool} and is_full:
        return np.array(column.values)
    if column.types <= {int, Decimal} and is_full:
        whole = list(map(int, column.values))
        for dtype in (np.int64, np.uint64) if whole == column.values else ():
            with contextlib.suppress(OverflowError):
                return np.array(whole, dtype)
    column = for_doubles(column)
    if column.types <= {int, float}:
        return np.array(column.values, float)
    if column.types <= {datetime.date, datetime.datetime}:
        return np.array(column.values, "datetime64[ms]")
    return np.array([value or "" for value in column.as_text().values], object)


def with_coordinates(array: "xr.DataArray", columns: Iterable[Column]) -> "xr.DataArray":
    """The array with these columns as coordinates along its rows."""
    (dim,) = array.dims
    if isinstance(array.get_index(dim), pd.MultiIndex):
        array = array.reset_index(dim)
    array = array.assign_coords({column.name: (dim, _coordinate(column)) for column in columns})
    names = {name: str(name).replace("/", "_") for name in array.coords if "/" in str(name)}
    if len({*names.values(), *array.coords}) < len(names) + len(array.coords):
        raise InputError(f"The format allows no slash in {min(map(str, names))!r}. Rename it.")
    note_changes("In the names {}, each slash is written as _.", list(map(str, names)))
    text = {
        k: (dim, v.values.astype(object)) for k, v in array.coords.items() if v.dtype.kind in "OUT"
    }
    return array.assign_coords(text).rename(names)


def _netcdf(dataset: "xr.Dataset") -> bytes:
    from xarray.backends import H5NetCDFStore

    stream = io.BytesIO()
    with optional("h5netcdf", "netcdf").File(stream, "w") as file:
        dataset.dump_to_store(H5NetCDFStore(file, mode="w"))
    return stream.getvalue()


def _zarr(dataset: "xr.Dataset") -> dict[str, bytes]:
    from zarr.storage import MemoryStore

    stored: dict[str, Any] = {}
    dataset.to_zarr(MemoryStore(stored), consolidated=False)
    return {name: buffer.to_bytes() for name, buffer in stored.items()}


def encoded(path: Path, array: "xr.DataArray") -> dict[Path, bytes]:
    """The contents of each file of the output, which is NetCDF or Zarr."""
    kind = format_of(path.name)
    try:
        # xarray warns that it will read a coordinate with a space in its name as a variable.
        with warnings.catch_warnings(action="ignore"):
            dataset = signatures.signed_dataset(array.to_dataset())
            if kind == "netcdf":
                return {path: _netcdf(dataset)}
            if clash := {"zarr.json", ".", ".."}.intersection(dataset.variables):
                raise ValueError(f"an array cannot be named {clash.pop()!r}")
            return {path / name: data for name, data in _zarr(dataset).items()}
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{path.name} cannot hold the rows' labels: {error}. Write .csv or .parquet."
        ) from error


def write(path: Path, array: "xr.DataArray") -> None:
    for file, data in encoded(path, array).items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)


def write_npy(path: Path, values: Array) -> None:
    header, cursor = {"descr": "<f8", "fortran_order": False, "shape": values.shape}, Cursor(values)
    with path.open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
        for span in spans(len(values), 2**20):
            stream.write(cursor.take(span.stop - span.start).astype("<f8").tobytes())
