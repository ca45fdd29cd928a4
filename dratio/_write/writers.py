"""Writing results: checked before the work, and in place only once they are whole."""

import io
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dratio._core.errors import InputError
from dratio._read.files.formats import compression_of, format_of, optional
from dratio._read.frames import series_of
from dratio._read.sample import Sample
from dratio._read.stored_tables import INPUT_NAME, as_frame, input_names, with_labels
from dratio._write import destinations, signatures

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

TABLE_FORMATS = ("csv", "tsv", "parquet", "excel", "spss", "stata")
ARRAY_FORMATS = ("npy", "zarr", "netcdf")
_ENDINGS = {"netcdf": "nc", "excel": "xlsx", "spss": "sav", "stata": "dta"}
_LIBRARIES = {
    "netcdf": ("h5netcdf", "netcdf"),
    "excel": ("xlsxwriter", "excel"),
    "spss": ("pyreadstat", "stats"),
    "stata": ("pyreadstat", "stats"),
}
_NUMBER = r"[+-]?[\d.,]*\d(?:[eE][+-]?\d+)?%?|-+"


def check_format(path: Path, formats: Sequence[str]) -> None:
    """Raise an InputError unless the name asks for one of these formats, and it can be written."""
    kind = format_of(path.name)
    if kind not in formats or (kind == "excel" and path.suffix.lower() != ".xlsx"):
        endings = ", ".join("." + _ENDINGS.get(name, name) for name in formats)
        raise InputError(f"Cannot tell how to write {path}. End its name in one of {endings}.")
    if compression_of(path.name) in (".zst", ".zip"):
        raise InputError(
            f"Cannot write {path}. For a compressed table, end its name in .gz, .bz2 or .xz."
        )
    if kind in _LIBRARIES:
        optional(*_LIBRARIES[kind])


def write_page(path: Path, page: str) -> None:
    with destinations.writing(path, "report") as draft:
        draft.write_text(page, encoding="utf-8")


def write_figure(path: Path, figure: "Figure") -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=150)
    with destinations.writing(path, "data") as draft:
        draft.write_bytes(image.getbuffer())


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


def _as_arrow(chunk: pd.DataFrame | pa.Table) -> pa.Table:
    if isinstance(chunk, pd.DataFrame):
        chunk = pa.Table.from_pandas(chunk, preserve_index=False)
    for i, field in enumerate(chunk.schema):
        if pa.types.is_union(field.type):  # A Parquet column has one type.
            chunk = chunk.set_column(i, field.name, pa.array(series_of(chunk[i]).astype("string")))
    fields = [
        f.with_metadata({k: v for k, v in (f.metadata or {}).items() if k != INPUT_NAME})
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
    from dratio._write import office

    frames = [as_frame(chunk) if isinstance(chunk, pa.Table) else chunk for chunk in chunks]
    frame = pd.concat(frames, ignore_index=True).rename(columns=str)
    own = input_names(chunks[0]) if sample else {}
    if sample and all(origin.dialect for origin in sample.storage.origins):
        frame = frame.assign(**{name: office.typed(frame[name], sample) for name in own})
    if kind == "excel":
        office.write_excel(path, frame)
    else:
        office.write_statistical(path, kind, frame, sample, own)


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_chunks(path, [table], None)


def write_chunks(path: Path, parts: Iterable[Any], sample: Sample | None) -> None:
    with destinations.writing(path, "data") as draft:
        _write_chunks(draft, parts, sample)


def _write_chunks(path: Path, parts: Iterable[Any], sample: Sample | None) -> None:
    kind = format_of(path.name)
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
    with destinations.writing(path, "data") as draft:
        _write_array(draft, array)


def _write_array(path: Path, array: "xr.DataArray") -> None:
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
        signatures.signed_dataset(flat.to_dataset()).to_zarr(path, consolidated=False)
    else:
        signatures.signed_dataset(flat.to_dataset()).to_netcdf(path, engine="h5netcdf")
