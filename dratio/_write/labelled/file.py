"""Handing a table to pyreadstat, which writes it whole."""

import errno
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._read.files.formats import format_of, optional
from dratio._read.sample import Sample
from dratio._read.stored_tables import input_names
from dratio._write.cells import note_changes
from dratio._write.labelled.limits import LIMITS, within_limits
from dratio._write.labelled.variables import StoredFile, stored_files, variables_of

_STATA_VERSION = 14
"""This version writes format 118, which every edition of Stata opens.

The default needs Stata/MP.
"""
_STATA_END = b"</stata_dta>"
_NOTE_BYTES = 80
_ARGUMENTS = {
    "spss": {
        "missing_ranges": "missing",
        "variable_measure": "measure",
        "variable_display_width": "display_width",
    },
    "stata": {"missing_user_values": "missing"},
}
_SHARED = {
    "column_labels": "label",
    "variable_value_labels": "value_labels",
    "variable_format": "format",
}
"""pyreadstat's arguments that describe columns, each with the field of `Variable` that it takes."""


def _of_the_file(source: StoredFile, kind: str) -> dict[str, Any]:
    """The writer's arguments for the source's title and notes. A note names what cannot be kept."""
    about, limits = source.about, LIMITS[kind]
    title = limits.cut(about.file_label or "", limits.file_label)
    if title != (about.file_label or ""):
        note(f"Cut the file's label to {title!r}.")
    sets = list(getattr(about, "mr_sets", None) or ())
    note_changes("The multiple-response sets {} are not kept, but their variables are.", sets)
    if kind == "stata":
        if about.notes:
            note("The source's notes are not kept.")
        types = about.readstat_variable_types if source.kind == kind else {}
        narrow = [name for name, own in types.items() if own in ("int8", "int16", "float")]
        note_changes(
            "The values of {} are kept in wider types. Stata's compress undoes that.", narrow
        )
        return {"file_label": title}
    lines = []
    for line in about.notes:
        while line:
            lines.append(limits.cut(line, _NOTE_BYTES))
            line = line[len(lines[-1]) :]
    return {"file_label": title, "note": lines}


def _prepared(
    path: Path, chunks: Iterable[pa.Table], sample: Sample | None
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The table, and the other arguments of pyreadstat's writer."""
    kind, tables = str(format_of(path.name)), list(chunks)
    files = stored_files(sample, input_names(tables[0]).values())
    variables = within_limits(list(variables_of(tables, sample, files, kind)), kind)
    arguments: dict[str, Any] = {
        argument: {v.name: getattr(v, field) for v in variables if getattr(v, field)}
        for argument, field in (_SHARED | _ARGUMENTS[kind]).items()
    }
    arguments |= _of_the_file(files[0], kind) if files else {}
    is_zipped = path.suffix.lower() == ".zsav"
    arguments |= {"compress": is_zipped} if kind == "spss" else {"version": _STATA_VERSION}
    return pd.DataFrame({variable.name: variable.values for variable in variables}), arguments


def _is_whole(path: Path, rows: int) -> bool:
    """Whether the file can be read to its last row. ReadStat overlooks a write that fails."""
    library, is_stata = optional("pyreadstat", "stats"), format_of(path.name) == "stata"
    read = library.read_dta if is_stata else library.read_sav
    try:
        last, _ = read(str(path), row_offset=max(rows - 1, 0), disable_datetime_conversion=True)
    except (library.PyreadstatError, library.ReadstatError):
        return False
    with path.open("rb") as stream:
        stream.seek(-len(_STATA_END), os.SEEK_END)
        return len(last) == min(rows, 1) and (not is_stata or stream.read() == _STATA_END)


def _write(path: Path, table: pd.DataFrame, arguments: dict[str, Any]) -> None:
    library = optional("pyreadstat", "stats")
    writer = library.write_sav if format_of(path.name) == "spss" else library.write_dta
    path.touch()
    try:
        writer(table, str(path), **arguments)
        if _is_whole(path, len(table)):
            return
    except (library.PyreadstatError, library.ReadstatError) as error:
        if "unable to write" not in str(error).lower():
            raise InputError(
                f"{path.name} cannot be written: {error}. Write .csv or .parquet."
            ) from error
    # The library does not say what failed. One more write makes the system say it.
    with path.open("ab") as stream:
        stream.write(bytes(2**16))
    raise OSError(errno.EIO, "The file could not be written whole")


def check(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    """Convert every row, and let pyreadstat try the names and labels on the first."""
    table, arguments = _prepared(path, chunks, sample)
    with tempfile.TemporaryDirectory(prefix=".dratio-", dir=path.resolve().parent) as folder:
        # pyreadstat takes a column for text if it has no value, so each gets its first.
        first = {name: cells.dropna()[:1].reset_index(drop=True) for name, cells in table.items()}
        _write(Path(folder, path.name), pd.DataFrame(first), arguments)


def write(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    _write(path, *_prepared(path, chunks, sample))
