"""Writing a table, a page or a figure in the format that its name asks for."""

import contextlib
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa

from dratio._core.atomic import errors_naming
from dratio._core.errors import InputError
from dratio._read.files.formats import compression_of, format_of, optional
from dratio._read.sample import Sample
from dratio._write import delimited, destinations, folder, parquet, root, workbook
from dratio._write.labelled import file as labelled

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LABELLED_FORMATS = ("spss", "stata")
TABLE_FORMATS = ("csv", "tsv", "parquet", "excel", "root", *LABELLED_FORMATS)
ARRAY_FORMATS = ("npy", "zarr", "netcdf")
_ENDINGS = {"netcdf": "nc", "excel": "xlsx", "spss": "sav", "stata": "dta"}
_LIBRARIES = {
    "netcdf": ("h5netcdf", "netcdf"),
    "excel": ("xlsxwriter", "excel"),
    "root": ("uproot", "root"),
    "spss": ("pyreadstat", "stats"),
    "stata": ("pyreadstat", "stats"),
}
_WRITERS = {
    "csv": delimited.write,
    "tsv": delimited.write,
    "parquet": parquet.write,
    "excel": workbook.write,
    "root": root.write,
    "spss": labelled.write,
    "stata": labelled.write,
}
_CHECKS = {
    "excel": workbook.check,
    "root": root.check,
    "spss": labelled.check,
    "stata": labelled.check,
}
"""The check that each format makes before the work. Text and Parquet can hold any rows."""


def output_path(name: str, formats: Sequence[str]) -> Path:
    """The path of an output.

    A table's name that ends in a slash asks for a folder of Parquet files.
    """
    is_folder = name.endswith(("/", os.sep)) and format_of(name) in (None, "parquet")
    if not (is_folder and "parquet" in formats):
        return Path(name)
    return folder.PartsFolder(os.path.abspath(name) if Path(name).name in ("", "..") else name)


def kind_of(path: Path) -> str | None:
    return "parquet" if isinstance(path, folder.PartsFolder) else format_of(path.name)


def check_format(path: Path, formats: Sequence[str]) -> None:
    """Raise an InputError unless the name asks for one of these formats, and it can be written."""
    kind = kind_of(path)
    if kind not in formats or (kind == "excel" and path.suffix.lower() != ".xlsx"):
        endings = ", ".join("." + _ENDINGS.get(name, name) for name in formats)
        parts = ", or in a slash for a folder of Parquet files" * ("parquet" in formats)
        raise InputError(
            f"Cannot tell how to write {path}. End its name in one of {endings}{parts}."
        )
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


def check_chunks(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    """Raise the InputError that `write_chunks` would raise, without writing the output."""
    if check := _CHECKS.get(str(kind_of(path))):
        with errors_naming(path):
            check(path, chunks, sample)


def write_chunks(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    """Write a table chunk by chunk. `sample` is where the columns that are `marked` come from."""
    with destinations.writing(path, "data") as draft:
        is_folder = isinstance(path, folder.PartsFolder)
        (folder.write if is_folder else _WRITERS[str(kind_of(path))])(draft, chunks, sample)


def _as_arrow(cells: pd.Series) -> pa.Array:
    with contextlib.suppress(pa.ArrowException):
        return pa.array(cells, from_pandas=True)
    return pa.array(cells.astype("string"))


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a table of results, without its index."""
    columns = [_as_arrow(cells) for _, cells in table.items()]
    write_chunks(path, [pa.table(columns, list(map(str, table.columns)))], None)
