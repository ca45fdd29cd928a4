"""Table formats that keep a log, which says which of a folder's Parquet files are current."""

import json
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._read.files.formats import optional
from dratio._read.files.location import is_http, is_local
from dratio._read.frames import copied

if TYPE_CHECKING:
    from dratio._read.files.folders import Entries

_OTHER_FORMATS = {
    "Iceberg": ("metadata", r".*metadata\.json(\.gz)?"),
    "Hudi": (r"\.hoodie", ".*"),
    "Paimon": ("snapshot", r"snapshot-\d+"),
    "Lance": ("_versions", r".*\.manifest"),
    "Hive ACID": (r"delete_delta_\d+_\d+.*", ".*"),
}
"""The logged formats that dratio refuses. Each is recognised by a folder, and a file in it."""
_LOGS = re.compile(
    "|".join(["_delta_log", "_spark_metadata", *(folder for folder, _ in _OTHER_FORMATS.values())])
)


def may_have_log(entries: "Entries") -> list[str]:
    folders = (path for path, info in entries.items() if info["type"] == "directory")
    return sorted(path for path in folders if _LOGS.fullmatch(posixpath.basename(path)))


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


def _copy_log(fs: Any, log: Iterable[str], folder: Path) -> None:
    """Copy the log from its last checkpoint on, so that deltalake needs no credentials."""
    names = {posixpath.basename(p): p for p in log if re.search(r"/\d+\.[^/]*(json|parquet)$", p)}
    start = max((name[:20] for name in names if name.endswith(".checkpoint.parquet")), default="")
    folder.mkdir()
    for name in filter(start.__le__, names):
        (folder / name).write_bytes(fs.cat_file(names[name]))


def _logged_path(fs: Any, root: str, name: str) -> str:
    """The full path of a file in a Delta log.

    The log gives it from the table's folder or, for a shallow clone, in full.
    """
    scheme, path = urlsplit(name).scheme, name if is_http(fs) else unquote(name)
    if not scheme and not name.startswith("/"):
        return f"{root}/{path}"
    protocols = [fs.protocol] if isinstance(fs.protocol, str) else fs.protocol
    if scheme not in ("", *protocols) or (is_http(fs) and not name.startswith(f"{root}/")):
        raise InputError(
            f"The Delta table {root} keeps the file {name} in another store. "
            "Export it as plain Parquet."
        )
    return fs._strip_protocol(path)


def last_parts(path: str) -> str:
    """A file's name, with the key=value folders that it lies in."""
    return re.split(r"/(?=(?:[^/]*=[^/]*/)*[^/]*$)", path, maxsplit=1)[1]


def _delta(fs: Any, root: str, log: Iterable[str]) -> "Entries":
    deltalake = optional("deltalake", "delta")
    with tempfile.TemporaryDirectory(prefix="dratio-") as scratch:
        if not is_local(fs):
            _copy_log(fs, log, Path(scratch, "_delta_log"))
        try:
            table = deltalake.DeltaTable(root if is_local(fs) else scratch)
            _require_plain_files(table, root)
            actions = pa.table(table.get_add_actions(flatten=True))
        except (deltalake.exceptions.DeltaError, OSError) as error:
            raise InputError(
                f"The log of the Delta table {root} cannot be read: {error}"
            ) from error
    if not len(actions):
        raise InputError(f"There are no rows in the current version of {root}.")
    note(f"Read version {table.version()} of the Delta table {root}.")
    keys, actions = table.metadata().partition_columns, copied(actions)
    columns = tuple(field.name for field in table.schema().fields)
    return {
        _logged_path(fs, root, name): {
            "type": "file",
            "logged": {
                "partition": {key: actions[f"partition.{key}"][row] for key in keys},
                "columns": columns,
            },
        }
        for row, name in enumerate(actions["path"].to_pylist())
    }


def _spark_stream(fs: Any, root: str, log: Iterable[str]) -> "Entries":
    """The files that a streaming job committed. Its log has the paths where it wrote them."""
    batches = [path for path in log if re.search(r"/\d+(\.compact)?$", path)]
    lines = (line for path in batches for line in fs.cat_file(path).splitlines()[1:])
    written = (entry["path"] for entry in map(json.loads, lines) if entry["action"] == "add")
    names = list(map(last_parts, written))
    note(f"Read the files that Spark's log has committed to {root}.")
    return {f"{root}/{name if is_http(fs) else unquote(name)}": {"type": "file"} for name in names}


def committed(
    fs: Any, root: str, entries: "Entries", children: Callable[[str], "Entries"]
) -> "Entries | None":
    """The current files, if the folder is a table with a log. Other such formats are refused."""
    for path in may_have_log(entries):
        name, log = posixpath.basename(path), children(path)
        if read := {"_delta_log": _delta, "_spark_metadata": _spark_stream}.get(name):
            return read(fs, root, log)
        for title, (folder, mark) in _OTHER_FORMATS.items():
            marks = (re.fullmatch(mark, posixpath.basename(each)) for each in log)
            if re.fullmatch(folder, name) and any(marks):
                raise InputError(
                    f"{root} is a table in the {title} format, which dratio does not read: "
                    "its folder also holds deleted rows. Export it as plain Parquet."
                )
    return None
