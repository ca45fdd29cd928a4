"""Writing results: checked before the work, and in place only once they are whole."""

import itertools
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dratio._core.archive import atomic
from dratio._core.errors import InputError
from dratio._data.inputs.frames import series_of
from dratio._data.inputs.sample import Sample
from dratio._data.parsing import text
from dratio._data.schema.value_labels import distinct
from dratio._io.formats import compression_of, format_of, optional

if TYPE_CHECKING:
    import xarray as xr

TABLE_FORMATS = ("csv", "tsv", "parquet", "excel", "spss", "stata")
ARRAY_FORMATS = ("npy", "zarr", "netcdf")
_ENDINGS = {"netcdf": "nc", "excel": "xlsx", "spss": "sav", "stata": "dta"}
_LIBRARIES = {
    "netcdf": ("h5netcdf", "netcdf"),
    "excel": ("xlsxwriter", "excel"),
    "spss": ("pyreadstat", "stats"),
    "stata": ("pyreadstat", "stats"),
}
_OWN = b"dratio.column"
_NUMBER = r"[+-]?[\d.,]*\d(?:[eE][+-]?\d+)?%?|-+"


def check_destination(path: Path, inputs: Iterable[str] = (), formats: Sequence[str] = ()) -> None:
    kind = format_of(path.name)
    if formats and (kind not in formats or (kind == "excel" and path.suffix.lower() != ".xlsx")):
        endings = ", ".join("." + _ENDINGS.get(name, name) for name in formats)
        raise InputError(f"Cannot tell how to write {path}. End its name in one of {endings}.")
    if formats and compression_of(path.name) in (".zst", ".zip"):
        raise InputError(
            f"Cannot write {path}. For a compressed table, end its name in .gz, .bz2 or .xz."
        )
    if formats and kind in _LIBRARIES:
        optional(*_LIBRARIES[kind])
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


def write_text(path: Path, page: str) -> None:
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _inert(cells: pd.Series) -> pd.Series:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    is_number = cells.str.fullmatch(_NUMBER, na=False)
    return cells.where(~cells.str.match(r"\s*[=+\-@]|[\t\r]", na=False) | is_number, "'" + cells)


def _spreadsheet_safe(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.copy()
    for i, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            frame.isetitem(i, _inert(frame.iloc[:, i].astype("string")))
    return frame.set_axis(
        list(_inert(pd.Series(list(map(str, frame.columns)), dtype="string"))), axis=1
    )


def _exact_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """NumPy would turn identifiers with missing values into floats, and dates into times."""
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind)
    return pd.ArrowDtype(kind) if exact else None


def _as_text(cell: object) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None else json.dumps(cell, default=str, ensure_ascii=False)


def marked(table: pa.Table) -> pa.Table:
    """The input's columns, each of which remembers its name there, whatever it is called later."""
    fields = [f.with_metadata({**(f.metadata or {}), _OWN: f.name}) for f in table.schema]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def _own(table: pa.Table) -> dict[str, str]:
    return {f.name: f.metadata[_OWN].decode() for f in table.schema if _OWN in (f.metadata or ())}


def with_labels(table: pa.Table, sample: Sample) -> pa.Table:
    """For a format that cannot hold both codes and labels, a category goes by its levels' names."""
    for name, own in _own(table).items():
        if (about := sample.about(own)).is_category and about.value_labels:
            levels = text.named(table[name].cast(pa.string()), distinct(about.value_labels))
            table = table.set_column(table.column_names.index(name), name, levels)
    return table


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Bytes become text, and so do lists, maps and records, as JSON."""
    binary = pa.types.is_binary, pa.types.is_large_binary, pa.types.is_fixed_size_binary
    mixed = {}
    for i, field in enumerate(table.schema):
        if pa.types.is_union(field.type):
            mixed[i] = series_of(table[i])
        if any(test(field.type) for test in (pa.types.is_nested, *binary)):
            cells = pa.array(map(_as_text, table[i].to_pylist()), pa.string())
            table = table.set_column(i, field.name, cells)
    frame = table.to_pandas(ignore_metadata=True, types_mapper=_exact_type, use_threads=False)
    for i, cells in mixed.items():
        frame.isetitem(i, cells)
    return frame


def _as_arrow(chunk: pd.DataFrame | pa.Table) -> pa.Table:
    if isinstance(chunk, pd.DataFrame):
        chunk = pa.Table.from_pandas(chunk, preserve_index=False)
    for i, field in enumerate(chunk.schema):
        if pa.types.is_union(field.type):  # A Parquet column has one type.
            chunk = chunk.set_column(i, field.name, pa.array(series_of(chunk[i]).astype("string")))
    fields = [
        f.with_metadata({k: v for k, v in (f.metadata or {}).items() if k != _OWN})
        for f in chunk.schema
    ]
    return pa.Table.from_arrays(chunk.columns, schema=pa.schema(fields))


def _write_parquet(path: Path, tables: Iterable[pa.Table]) -> None:
    """A column's type can differ between files. Each run of one schema is then written apart."""
    parts: list[Path] = []
    schemas = []
    for schema, run in itertools.groupby(tables, lambda table: table.schema):
        parts.append(path.with_name(f".{len(parts)}-{path.name}"))
        schemas.append(schema)
        with pq.ParquetWriter(parts[-1], schema) as sink:
            for table in run:
                sink.write_table(table)
    if len(parts) == 1:
        parts[0].rename(path)
        return
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    with pq.ParquetWriter(path, schema) as sink:
        for part in parts:
            with pq.ParquetFile(part) as stored:
                for group in range(stored.num_row_groups):
                    sink.write_table(stored.read_row_group(group).cast(schema))
            part.unlink()


def _write_office(path: Path, kind: str, chunks: list[Any], sample: Sample | None) -> None:
    from dratio._io import office

    frames = [as_frame(chunk) if isinstance(chunk, pa.Table) else chunk for chunk in chunks]
    frame = pd.concat(frames, ignore_index=True).rename(columns=str)
    own = _own(chunks[0]) if sample else {}
    if sample and all(origin.dialect for origin in sample.storage.origins):
        frame = frame.assign(**{name: office.typed(frame[name], sample) for name in own})
    if kind == "excel":
        office.write_excel(path, frame)
    else:
        office.write_statistical(path, kind, frame, sample, own)


def write_table(
    path: Path,
    chunks: Callable[[], Iterable[pd.DataFrame | pa.Table]],
    sample: Sample | None = None,
) -> None:
    """`path` is a scratch path with the final name. `sample` is where `marked` columns are from."""
    kind, parts = format_of(path.name), chunks()
    if sample and kind not in ("spss", "stata"):
        parts = (with_labels(table, sample) for table in parts)
    if kind in ("excel", "spss", "stata"):
        _write_office(path, kind, list(parts), sample)
        return
    if kind == "parquet":
        try:
            _write_parquet(path, map(_as_arrow, parts))
        except (pa.ArrowTypeError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"The rows do not fit one Parquet file: {error}. Write .csv, or use --id."
            ) from error
        return
    layout = {"sep": "\t" if kind == "tsv" else ",", "index": False, "lineterminator": "\n"}
    with fsspec.open(path, "wt", compression="infer", encoding="utf-8", newline="") as sink:
        for number, chunk in enumerate(parts):
            frame = as_frame(chunk) if isinstance(chunk, pa.Table) else chunk
            _spreadsheet_safe(frame).to_csv(sink, header=number == 0, **layout)


def write_array(path: Path, array: "xr.DataArray") -> None:
    kind = format_of(path.name)
    if kind == "npy":
        with path.open("wb") as stream:
            np.save(stream, array.values)
        return
    # Neither format holds every pandas type, or a slash in a name.
    flat = array
    if isinstance(array.get_index(array.dims[0]), pd.MultiIndex):
        flat = array.reset_index(array.dims[0])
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
