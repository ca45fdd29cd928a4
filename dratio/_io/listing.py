"""Finding the data files that a path, folder, glob or URL names, each of them once."""

import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dratio._core.errors import InputError, collected_notes, note, warn
from dratio._data.schema.names import listed
from dratio._io import lakes
from dratio._io.failures import fetched
from dratio._io.formats import READABLE, format_of
from dratio._io.location import Location, is_http, without_query
from dratio._io.stamps import stamp

_ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_WILDCARD = re.compile(r"[*?\[]")

Entries = dict[str, dict[str, Any]]
"""The file system's details, by path."""


def _natural(path: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def _info(fs: Any, path: str) -> dict[str, Any] | None:
    try:
        return fetched(without_query(fs, path), lambda: fs.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_folder(fs: Any, path: str, info: dict[str, Any]) -> bool:
    if is_http(fs):
        is_page = info.get("mimetype") == "text/html"
        return is_page and format_of(without_query(fs, path)) in (None, "parquet")
    return info["type"] == "directory" or bool(info.get("islink") and fs.isdir(path))


def _under(fs: Any, folder: str) -> Entries:
    if not _is_local(fs):
        return fs.find(folder, detail=True)
    # A folder that cannot be listed is an error, or its rows would be left out in silence.
    entries = fs.find(folder, detail=True, on_error="raise")
    for path, info in list(entries.items()):
        if _is_folder(fs, path, info):  # A link, which fsspec does not follow
            del entries[path]
            if not os.path.realpath(os.path.dirname(path)).startswith(os.path.realpath(path)):
                entries |= _under(fs, path)
    return entries


def _is_local(fs: Any) -> bool:
    return isinstance(fs, LocalFileSystem)


def _matches(fs: Any, pattern: str) -> Entries:
    """Every file that the pattern matches, or that lies in a folder that it matches."""
    entries: Entries = {}
    for path, info in sorted(fs.glob(pattern, detail=True).items()):
        if _is_folder(fs, path, info) or info["type"] == "directory":
            entries |= _under(fs, path)
        else:
            entries[path] = info
    return entries


def _with_stores(entries: Entries) -> Entries:
    """A Zarr store is one input, whatever it holds."""
    stores = {posixpath.dirname(p) for p in entries if posixpath.basename(p) in _ZARR_MARKS}
    inside = tuple(f"{store}/" for store in stores)
    entries = entries | {store: {"type": "zarr"} for store in stores}
    return {path: info for path, info in entries.items() if not path.startswith(inside)}


def _is_hidden(below: str) -> bool:
    """Such as _SUCCESS, .part-0.crc, what is in _temporary, and Excel's lock files."""
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in below.split("/"))


def _rank(path: str) -> int:
    """Beside other data, a text file is a note, and a spreadsheet a codebook or a copy."""
    if path.lower().endswith(".txt"):
        return 3
    return {"excel": 2, "stata": 1, "spss": 1}.get(format_of(path) or "", 0)


def _visible(entries: Entries, root: str, spec: str) -> list[str]:
    """A glob that gives the files' ending also takes those named like _old.csv."""
    shown, hidden = [], []
    has_ending = _WILDCARD.search(spec) and format_of(spec)
    for path in entries:
        folder, _, name = path[len(root) :].rpartition("/")
        is_asked = has_ending and name.startswith("_") and format_of(name)
        if not _is_hidden(folder) and (is_asked or not _is_hidden(name)):
            shown.append(path)
        elif format_of(name) and "/_delta_log" not in folder:
            hidden.append(f"{folder}/{name}".lstrip("/"))
    if hidden:
        note(f"Skipped the hidden files {listed(hidden, 3)} in {spec}.")
    return shown


def _data_files(entries: Entries, root: str, spec: str) -> list[str]:
    shown = _visible(entries, root, spec)
    known = [path for path in shown if entries[path]["type"] == "zarr" or format_of(path)]
    best = min(map(_rank, known), default=0)
    kept = [path for path in known if _rank(path) == best]
    if not kept:
        raise InputError(f"There is no file that dratio reads ({READABLE}) in {spec}.")
    if skipped := sorted(set(shown) - set(kept)):
        names = listed(list(map(posixpath.basename, skipped)))
        warn(f"Skipped {names} in {spec}. To read those, use a glob such as '*.txt'.")
    return sorted(kept, key=_natural)


def _once_each(paths: Sequence[str], spec: str) -> list[str]:
    """Links can lead to one file by several paths."""
    firsts: dict[object, str] = {}
    for path in paths:
        status = os.stat(path)
        firsts.setdefault((status.st_dev, status.st_ino or path), path)
    if len(firsts) < len(paths):
        firsts = {}
        for path in paths:
            firsts.setdefault(os.path.realpath(path), path)
    if repeats := len(paths) - len(firsts):
        note(f"Skipped {repeats} link(s) in {spec} to files that are read already.")
    return list(firsts.values())


def _partition(below: str) -> tuple[tuple[str, str], ...]:
    pairs = re.findall(r"/([^/=]+)=([^/]*)(?=/)", below)
    return tuple(
        (unquote(key), unquote(value).replace("__HIVE_DEFAULT_PARTITION__", ""))
        for key, value in pairs
    )


def _located(name: str, fs: Any, path: str, info: dict[str, Any], kind: str | None) -> Location:
    kind = "zarr" if info["type"] == "zarr" else kind or format_of(without_query(fs, path))
    if kind is None:
        raise InputError(
            f"The format of {name} is not known from its name. dratio reads {READABLE}."
        )
    if kind != "zarr" and (info.get("islink") or (is_http(fs) and info.get("size") is None)):
        info = fetched(name, lambda: fs.info(os.path.realpath(path) if _is_local(fs) else path))
    if kind != "zarr" and info.get("size") == 0:
        raise InputError(f"{name} is empty. Export it again, or leave it out.")
    file = Location(name, fs, path, kind, info.get("size"))
    return replace(file, stamp=stamp(file, info))


def _several(spec: str, fs: Any, folder: str, pattern: bool, kind: str | None) -> list[Location]:
    root = _WILDCARD.split(folder)[0].rpartition("/")[0] if pattern else folder
    entries = _matches(fs, folder) if pattern else _under(fs, folder)
    if pattern and not entries:
        raise InputError(f"No file matches {spec}. Check the path.")
    tables = lakes.delta_tables(fs, root, list(entries))
    entries = _with_stores(entries)
    paths = sorted(entries, key=_natural) if kind else _data_files(entries, root, spec)
    if _is_local(fs):
        paths = _once_each(paths, spec)
    shown_root = root
    if _is_local(fs) and not os.path.isabs(spec):
        shown_root = os.path.relpath(root or "/")
    files = []
    for path in paths:
        below = path[len(root) :]
        file = _located((shown_root + below).removeprefix("./"), fs, path, entries[path], kind)
        if file.kind in ("parquet", "csv", "tsv") and "=" in below:
            file = replace(file, partition=_partition(below))
        files.append(file)
    for table in tables:
        files = lakes.current_files(fs, table, files, whole=table == folder)
    if not files:
        raise InputError(f"There are no rows in the current version of {spec}.")
    return files


def _find(spec: str, kind: str | None) -> list[Location]:
    fs, path = fsspec.core.url_to_fs(spec)
    fs.invalidate_cache()
    name = without_query(fs, spec)
    if is_http(fs) and format_of(name) == "zarr":
        # A server need not list a store, or answer for the folder itself.
        path = path.rstrip("/")
        if any(_info(fs, f"{path}/{mark}") for mark in _ZARR_MARKS):
            return [_located(name, fs, path, {"type": "zarr"}, None)]
    info = _info(fs, path)
    if info is None and not _WILDCARD.search(without_query(fs, path)):
        raise InputError(f"No file matches {name}. Check the path.")
    if info is None or _is_folder(fs, path, info):
        return _several(name, fs, path.rstrip("/"), info is None, kind)
    return [_located(name, fs, path, info, kind)]


def find(spec: str, known_kind: str | None = None) -> list[Location]:
    """In natural order: part-2 comes before part-10."""
    name = spec.split("?")[0] if "://" in spec else spec
    try:
        with collected_notes() as notes:
            first, *others = fetched(name, lambda: _find(spec, known_kind))
        return [replace(first, notes=tuple(notes)), *others]
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"{name} cannot be opened: {error}. "
            "For S3 and HTTP, run in dratio's folder: pip install '.[remote]'"
        ) from error
    except (ValueError, OSError) as error:
        raise InputError(f"{name} cannot be opened: {error}") from error
