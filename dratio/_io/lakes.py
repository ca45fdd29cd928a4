"""Table formats that keep a log, which says which of a folder's Parquet files are current."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from dratio._core.errors import InputError, note
from dratio._io.formats import optional
from dratio._io.location import Location, is_http

_OTHER_FORMATS = {
    "Iceberg": re.compile(r"/metadata/[^/]*metadata\.json(\.gz)?$"),
    "Hudi": re.compile(r"/\.hoodie(/|$)"),
    "Paimon": re.compile(r"/snapshot/snapshot-\d+$"),
    "Lance": re.compile(r"/_versions/[^/]*\.manifest$"),
    "Hive ACID": re.compile(r"/delete_delta_\d+_\d+[^/]*/"),
}
_LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata", "snapshot")


def _folders_above(root: str, paths: Sequence[str]) -> list[str]:
    """Where a table could start, if a glob or a subfolder has picked some of its files."""
    folders = {root}
    for folder in {root, *map(posixpath.dirname, paths)}:
        while "=" in (name := posixpath.basename(folder)) or name == "data":
            folder = posixpath.dirname(folder)
        folders.add(folder)
    return sorted(folders)


def delta_tables(fs: Any, root: str, paths: Sequence[str]) -> list[str]:
    """The Delta tables that these files are part of. Any other table format is refused."""
    if is_http(fs) or not any(path.endswith((".parquet", ".lance", ".orc")) for path in paths):
        logs = []
    else:
        candidates = [f"{f}/{log}" for f in _folders_above(root, paths) for log in _LOG_FOLDERS]
        logs = [path for log in candidates if fs.isdir(log) for path in fs.ls(log, detail=False)]
    tables = set()
    for path in (*paths, *logs):
        if "/_delta_log/" in path:
            tables.add(path.partition("/_delta_log/")[0])
        for name, mark in _OTHER_FORMATS.items():
            if found := mark.search(path):
                raise InputError(
                    f"{path[: found.start()]} is a table in the {name} format, which dratio does "
                    "not read: its folder also holds deleted rows. Export it as plain Parquet."
                )
    return sorted(tables)


def _require_plain_files(table: Any, root: str) -> None:
    features = table.protocol().reader_features or ()
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        feature = "column mapping"
    elif "deletionVectors" in features and (
        not hasattr(table, "deletion_vectors") or len(pa.table(table.deletion_vectors()))
    ):
        feature = "deletion vectors"
    else:
        return
    raise InputError(
        f"The Delta table {root} uses {feature}, which dratio does not read. "
        "Export it as plain Parquet."
    )


def current_files(fs: Any, root: str, files: Sequence[Location], whole: bool) -> list[Location]:
    """The files, less those that the Delta table has removed. `whole` asks for all of it."""
    deltalake = optional("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(
            root if isinstance(fs, LocalFileSystem) else fs.unstrip_protocol(root)
        )
        _require_plain_files(table, root)
        actions = pa.table(table.get_add_actions(flatten=True))
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"The log of the Delta table {root} cannot be read: {error}") from error
    keys = table.metadata().partition_columns
    columns = tuple(field.name for field in table.schema().fields)
    values = [actions[f"partition.{key}"].cast(pa.string()).to_pylist() for key in keys]
    listed = {file.path for file in files}
    partitions = {}
    for number, name in enumerate(actions["path"].to_pylist()):
        path = f"{root}/{unquote(name)}"
        if path not in listed and f"{root}/{name}" in listed:
            path = f"{root}/{name}"
        if whole and path not in listed:
            raise InputError(
                f"The Delta table {root} lists {name}, which is not in its folder. "
                "Copy the whole table, or export it as plain Parquet."
            )
        partitions[path] = tuple(
            (key, column[number] or "") for key, column in zip(keys, values, strict=True)
        )
    kept = []
    for file in files:
        if file.path in partitions:
            kept.append(replace(file, partition=partitions[file.path], columns=columns))
        elif not file.path.startswith(f"{root}/"):
            kept.append(file)
    read = f"Read version {table.version()} of the Delta table {root}"
    removed = len(files) - len(kept)
    note(f"{read}, without {removed} file(s) of other versions." if removed else f"{read}.")
    return kept
