"""Finding the data files that a path, folder, glob or URL names, each of them once."""

import contextlib
import datetime
import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import fsspec
import pyarrow as pa

from dratio._core.errors import InputError, collected_notes, note, warn
from dratio._read.files import folders
from dratio._read.files.failures import fetched
from dratio._read.files.folders import ZARR_MARKS, Entries
from dratio._read.files.formats import READABLE, format_of
from dratio._read.files.location import Location, for_each, is_http, is_local, without_query
from dratio._read.files.stamps import stamp
from dratio._read.names import listed

_WILDCARD = re.compile(r"[*?\[]")
_MEMBER = re.compile(r"(?i)(.*\.(?:root|xls[xmb]?|ods|fcs|lmd)):([^:\\]+)")
_DOCUMENT = re.compile(
    r"(?i)(\.(md|rst|pdf|docx?|html?|png|jpe?g|svg|log|dratio)|/readme|/license)$"
)
_S3_OPTIONS = {
    "aws_access_key_id": "key",
    "aws_secret_access_key": "secret",
    "aws_session_token": "token",
    "aws_endpoint_url": "endpoint_url",
}
"""deltalake's and polars' names for fsspec's options."""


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
    may_be_marker = not is_local(fs) and not info["size"]
    return info["type"] == "directory" or (may_be_marker and bool(folders.children(fs, path)))


def _rank(path: str) -> int:
    """Rank a file by how likely it is only to accompany the data.

    Beside other data, a .txt file is taken for a note, and a spreadsheet for a codebook or a copy.
    """
    if path.lower().endswith(".txt"):
        return 3
    return {"excel": 2, "stata": 1, "spss": 1}.get(format_of(path) or "", 0)


def _data_files(entries: Entries, spec: str) -> tuple[list[str], list[str]]:
    """The files to read, and the readable ones that seem only to accompany them."""
    known = [path for path, info in entries.items() if info["type"] == "zarr" or format_of(path)]
    if not known:
        raise InputError(f"There is no file that dratio reads ({READABLE}) in {spec}.")
    best = min(map(_rank, known))
    others = sorted(path for path in known if _rank(path) != best)
    unknown = sorted(set(entries) - set(known))
    if harmless := [*others, *filter(_DOCUMENT.search, unknown)]:
        note(f"Skipped {listed(list(map(posixpath.basename, harmless)))} in {spec}.")
    if doubtful := [posixpath.basename(path) for path in unknown if not _DOCUMENT.search(path)]:
        warn(
            f"Skipped {listed(doubtful)} in {spec}, since dratio reads no such format. "
            "If they hold rows of this sample, convert them or give them their format's ending."
        )
    return [path for path in known if _rank(path) == best], others


def _once_each(paths: Sequence[str], spec: str) -> list[str]:
    """Keep one path to each file, since links can lead to a file by several."""
    firsts = {os.path.realpath(path): path for path in reversed(paths)}
    if repeats := len(paths) - len(firsts):
        note(f"Skipped {repeats} link(s) in {spec} to files that are read already.")
    return sorted(firsts.values(), key=_natural)


def _typed(values: list[str | None]) -> pa.Array:
    """Type the values of key=value folders.

    They are whole numbers or dates only if all of them are, and print unchanged as such.
    """
    for convert in (int, datetime.date.fromisoformat):
        with contextlib.suppress(ValueError, OverflowError):
            typed = [value and convert(value) for value in values]
            if [None if value is None else str(value) for value in typed] == values:
                return pa.array(typed)
    return pa.array(values, pa.string())


def _with_partitions(files: list[Location], below: Sequence[str]) -> list[Location]:
    """Give each file a column for each key=value folder, unless a table's log has given it."""
    pairs = [
        folders.partition_of(path) if file.kind in ("parquet", "csv", "tsv") else {}
        for file, path in zip(files, below, strict=True)
    ]
    columns = {key: _typed([own.get(key) for own in pairs]) for key in set().union(*pairs)}
    return [
        file if file.columns else replace(file, partition={key: columns[key][i] for key in own})
        for i, (file, own) in enumerate(zip(files, pairs, strict=True))
    ]


def _located(name: str, fs: Any, path: str, info: dict[str, Any], kind: str | None) -> Location:
    kind = "zarr" if info["type"] == "zarr" else kind or format_of(without_query(fs, path))
    if kind is None:
        raise InputError(
            f"The format of {name} is not known from its name. dratio reads {READABLE}."
        )
    if kind != "zarr" and (is_local(fs) or "size" not in info):
        info = info | fetched(
            name, lambda: fs.info(os.path.realpath(path) if is_local(fs) else path)
        )
    if kind != "zarr" and info.get("size") == 0:
        raise InputError(f"{name} is empty. Export it again, or leave it out.")
    file = Location(name, fs, path, kind, info.get("size"), **info.get("logged", {}))
    return replace(file, stamp=fetched(name, lambda: stamp(file, info)))


def _several(spec: str, fs: Any, path: str, is_glob: bool, kind: str | None) -> list[Location]:
    root = _WILDCARD.split(path)[0].rpartition("/")[0] if is_glob else path
    pattern = path[len(root) + 1 :]
    shown = os.path.relpath(root or "/") if is_local(fs) and not os.path.isabs(spec) else root
    if is_local(fs) and os.path.islink(root):  # It may lead into a table that has a log.
        root = os.path.realpath(root)
    entries = folders.walk(fs, root, pattern, spec)
    if is_glob and not entries:
        raise InputError(f"No file matches {spec}. Check the path.")
    paths, others = (list(entries), []) if kind else _data_files(entries, spec)
    paths = sorted(paths, key=_natural)
    paths = _once_each(paths, spec) if is_local(fs) else paths

    def located(path: str) -> Location:
        is_inside = path.startswith(f"{root}/")  # A table's log may name files elsewhere.
        name = (shown + path[len(root) :]).removeprefix("./") if is_inside else path
        return _located(name, fs, path, entries[path], kind)

    files, passed_over = for_each(fs, located, paths), []
    for other in others:
        with contextlib.suppress(InputError):  # It is empty or locked.
            passed_over.append(located(other))
    files[0] = replace(files[0], passed_over=tuple(passed_over))
    return _with_partitions(files, [folders.decoded(fs, path[len(root) :]) for path in paths])


def _file_system(spec: str, storage_options: Mapping[str, Any]) -> tuple[Any, str]:
    options = {_S3_OPTIONS.get(k.lower(), k): v for k, v in storage_options.items()}
    others = {k.lower(): options.pop(k) for k in list(options) if k.lower().startswith("aws_")}
    if "aws_region" in others:
        options["client_kwargs"] = {"region_name": others["aws_region"]}
    return fsspec.core.url_to_fs(spec, **options if "://" in spec else {})


def _find(spec: str, kind: str | None, storage_options: Mapping[str, Any]) -> list[Location]:
    fs, path = _file_system(spec, storage_options)
    fs.invalidate_cache()
    name = without_query(fs, spec)
    if is_http(fs) and format_of(name) == "zarr":
        # A server need not list a store, or answer for the folder itself.
        path = path.rstrip("/")
        if any(_info(fs, f"{path}/{mark}") for mark in ZARR_MARKS):
            return [_located(name, fs, path, {"type": "zarr"}, None)]
    info = _info(fs, path)
    if info is None and not _WILDCARD.search(without_query(fs, path)):
        raise InputError(f"No file matches {name}. Check the path.")
    if info is None or _is_folder(fs, path, info):
        return _several(name, fs, path.rstrip("/"), info is None, kind)
    return [_located(name, fs, path, info, kind)]


def find(
    spec: str, known_kind: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> list[Location]:
    """The files that `spec` names, in natural order: part-2 comes before part-10."""
    spec, member = found.groups() if (found := _MEMBER.fullmatch(spec)) else (spec, None)
    name = spec.split("?")[0] if "://" in spec else spec
    try:
        with collected_notes() as notes:
            files = fetched(name, lambda: _find(spec, known_kind, storage_options or {}))
    except InputError:
        raise
    except ImportError as error:
        raise InputError(
            f"{name} cannot be opened: {error}. "
            "For S3 and HTTP, run in dratio's folder: pip install '.[remote]'"
        ) from error
    except (ValueError, TypeError, OSError) as error:
        raise InputError(f"{name} cannot be opened: {error}") from error
    first, *others = (replace(file, member=member) for file in files) if member else files
    return [replace(first, notes=tuple(notes)), *others]
