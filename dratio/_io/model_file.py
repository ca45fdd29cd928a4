"""The model format. docs/model-format.md describes it.

A file stores records by class and field name. Renaming or removing either is a new format
version, and needs a migration here; tests/fixtures holds files of every released version.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

import dratio
from dratio._core import archive
from dratio._core.errors import InputError
from dratio._core.records import Array, record
from dratio._io.writers import check_destination

VERSION = 1


@record
class Described:
    """An estimator's class and settings."""

    name: str
    settings: dict[str, Any]


@record
class Table:
    """A setting that is a data frame."""

    columns: dict[str, Array]


@record
class Labels:
    """A pandas index, as an Arrow stream."""

    stream: Array


@record
class Variables:
    """An xarray dataset, as (dimensions, values) by name."""

    data: dict[str, Any]
    coordinates: dict[str, Any]


def _flatten(value: Any) -> Any:
    if isinstance(value, xr.Dataset):
        parts = value.data_vars, value.coords
        return Variables(*({str(k): (v.dims, v.values) for k, v in part.items()} for part in parts))
    if not isinstance(value, pd.Index):
        return value
    try:
        table = pa.Table.from_pandas(pd.DataFrame({"row": np.zeros(len(value), bool)}, value))
    except pa.ArrowException:  # Labels of mixed types
        return _flatten(value.astype(str))
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return Labels(np.frombuffer(sink.getvalue(), np.uint8))


def _restore(value: Any) -> Any:
    if isinstance(value, Variables):
        return xr.Dataset(value.data, value.coordinates)
    if isinstance(value, Labels):
        return pa.ipc.open_stream(value.stream.tobytes()).read_all().to_pandas().index
    return value


def save(path: Path, described: Described, *attributes: dict[str, Any]) -> None:
    check_destination(path)
    header = {"format": "dratio-model", "version": VERSION, "written_by": dratio.__version__}
    body = [described, *({k: _flatten(v) for k, v in part.items()} for part in attributes)]
    try:
        archive.write(path, header, body, compress=True)
    except TypeError as error:
        raise InputError(
            f"This model cannot be saved, because {error}. Use lists or arrays for settings."
        ) from error


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[Described, dict[str, Any], dict[str, Any]]]:
    """Yield what `save` was given. A fault while it is in use counts as damage to the file."""
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check the path.")
    try:
        header = archive.read_header(path)
        if header["format"] != "dratio-model":
            raise ValueError("it has another format")
        if header["version"] > VERSION:
            raise InputError(
                f"{path} has model format {header['version']}, from dratio "
                f"{header.get('written_by')}. "
                f"This dratio reads up to format {VERSION}: upgrade it."
            )
        described, *parts = archive.read(path)
        public, private = ({k: _restore(v) for k, v in part.items()} for part in parts)
        yield described, public, private
    except InputError:
        raise
    except (*archive.DAMAGE, AttributeError, OSError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or is not a dratio model ({error}). Copy or save it again."
        ) from error
