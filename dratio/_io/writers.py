"""Writing results: checked before the work, and in place only once they are whole."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from dratio._core.archive import atomic
from dratio._core.errors import InputError
from dratio._io.formats import compression_of, format_of, optional

TABLE_FORMATS = ("csv", "tsv", "parquet")
ARRAY_FORMATS = ("npy", "zarr", "netcdf")
_NUMBER = r"[+-]?[\d.,]*\d(?:[eE][+-]?\d+)?%?|-+"


def check_destination(path: Path, inputs: Iterable[str] = (), formats: Sequence[str] = ()) -> None:
    kind = format_of(path.name)
    if formats and kind not in formats:
        endings = ", ".join("." + {"netcdf": "nc"}.get(name, name) for name in formats)
        raise InputError(f"Cannot tell how to write {path}. End its name in one of {endings}.")
    if formats and compression_of(path.name) in (".zst", ".zip"):
        raise InputError(
            f"Cannot write {path}. For a compressed table, end its name in .gz, .bz2 or .xz."
        )
    if formats and kind == "netcdf":
        optional("h5netcdf", "netcdf")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Make it first.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(
            f"Cannot write {path}: no permission for {path.parent}. Choose another folder."
        )
    real = path.resolve()
    for name in inputs:
        other = Path(name).resolve()
        if (
            real.is_relative_to(other)
            or other.is_relative_to(real)
            or (real.exists() and other.exists() and real.samefile(other))
        ):
            raise InputError(
                f"Writing {path} would change the input {name}. Choose another name or folder."
            )
    is_store = kind == "zarr" and any(
        (path / mark).exists() for mark in ("zarr.json", ".zgroup", ".zarray")
    )
    if path.exists() and not (is_store or (path.is_file() and kind != "zarr")):
        raise InputError(
            f"Cannot write {path}: a folder or another kind of file has that name. Choose another."
        )


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _inert(text: pd.Series) -> pd.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    risky = text.str.match(r"\s*[=+\-@]|[\t\r]", na=False) & ~text.str.fullmatch(_NUMBER, na=False)
    return text.where(~risky, "'" + text)


def _spreadsheet_safe(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy()
    for i, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            frame.isetitem(i, _inert(frame.iloc[:, i].astype("string")))
    return frame.set_axis(
        list(_inert(pd.Series(list(map(str, frame.columns)), dtype="string"))), axis=1
    )


def _write_parquet(path: Path, frames: Callable[[], Iterable[pd.DataFrame]]) -> None:
    """The chunks are read twice, because a column's type can differ between their files."""
    try:
        schemas = [pa.Schema.from_pandas(frame, preserve_index=False) for frame in frames()]
        schema = pa.unify_schemas(schemas, promote_options="permissive").remove_metadata()
        with pq.ParquetWriter(path, schema) as sink:
            for frame in frames():
                sink.write_table(pa.Table.from_pandas(frame, preserve_index=False).cast(schema))
    except (pa.ArrowTypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise InputError(
            f"The rows do not fit one Parquet file: {error}. Write .csv, or use --id."
        ) from error


def write_table(path: Path, frames: Callable[[], Iterable[pd.DataFrame]]) -> None:
    """Write a chunk at a time. `path` is a scratch path with the final name."""
    if (kind := format_of(path.name)) == "parquet":
        _write_parquet(path, frames)
        return
    layout = {"sep": "\t" if kind == "tsv" else ",", "index": False, "lineterminator": "\n"}
    with fsspec.open(path, "wt", compression="infer", encoding="utf-8", newline="") as sink:
        for number, frame in enumerate(frames()):
            _spreadsheet_safe(frame).to_csv(sink, header=number == 0, **layout)


def write_array(path: Path, array: xr.DataArray) -> None:
    kind = format_of(path.name)
    if kind == "npy":
        with path.open("wb") as stream:
            np.save(stream, array.values)
        return
    # Neither format holds every pandas type, or a slash in a name.
    flat = (
        array.reset_index(array.dims[0])
        if isinstance(array.get_index(array.dims[0]), pd.MultiIndex)
        else array
    )
    text = {
        k: (v.dims, v.values.astype(str).astype(object))
        for k, v in flat.coords.items()
        if v.dtype.kind in "OUT"
    }
    flat = flat.assign_coords(text)
    flat = flat.rename(
        {name: re.sub("/", "_", str(name)) for name in flat.coords if "/" in str(name)}
    )
    if kind == "zarr":
        flat.to_dataset().to_zarr(path, consolidated=False)
    else:
        flat.to_netcdf(path, engine="h5netcdf")
