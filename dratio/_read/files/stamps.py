"""Noticing that an input has changed."""

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import partial

from dratio._core.errors import InputError
from dratio._read.files.failures import fetched
from dratio._read.files.location import Location, for_each, is_http

_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup", ".zmetadata")
_VERSIONS = ("ETag", "etag", "Content-MD5", "Digest", "md5Hash", "generation")
_TIMES = ("mtime", "LastModified", "Last-Modified", "last_modified", "updated", "created")


def _local(path: str) -> tuple[str, ...]:
    """A local file's size and times.

    The time of the last status change is included, because a copy can restore the time of writing.
    """
    status = os.stat(path)
    return str(status.st_size), str(status.st_mtime_ns), str(status.st_ctime_ns)


def _remote(info: Mapping[str, object]) -> tuple[str, ...]:
    marks = [info[key] for key in _VERSIONS if info.get(key)]
    marks = marks or [info[key] for key in _TIMES if info.get(key)]
    return tuple(map(str, [info.get("size"), *marks[:1]]))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _of_store(file: Location) -> tuple[str, ...]:
    fs = file.fs
    if file.local:
        return (_digest([(path, _local(path)) for path in fs.find(file.path, on_error="raise")]),)
    if not is_http(fs):
        found = fs.find(file.path, detail=True)
        return (_digest([(path, _remote(found[path])) for path in sorted(found)]),)
    marks = []
    for name in _ZARR_METADATA:
        try:
            marks.append(_remote(fetched(file.name, partial(fs.info, f"{file.path}/{name}"))))
        except FileNotFoundError:
            continue
    return (_digest(marks),)


def stamp(file: Location, info: Mapping[str, object] | None = None) -> tuple[str, ...]:
    """What the file system says of a file now. `info` is its entry, if that is at hand."""
    if file.kind == "zarr":
        return _of_store(file)
    if file.local:
        return _local(file.path)
    if info is None or not (is_http(file.fs) or any(map(info.get, _VERSIONS))):
        info = file.fs.info(file.path)  # A listing may give times in another form.
    marks = _remote(info)
    if len(marks) > 1:
        return marks
    digest = hashlib.sha256()  # The server tells neither a version nor a time.
    with file.stream() as stream:
        while data := stream.read(2**23):
            digest.update(data)
    return *marks, digest.hexdigest()


def identity(files: Sequence[Location]) -> list[list[str]]:
    """Plain data that differs if the files do. A URL's signature is no part of it."""
    return [[file.plain_path, *file.stamp, *filter(None, [file.member])] for file in files]


def _require_unchanged(file: Location) -> None:
    with contextlib.suppress(FileNotFoundError):
        if fetched(file.name, partial(stamp, file)) == file.stamp:
            return
    raise InputError(
        f"{file.name} changed while it was being read. Wait until it is complete, and run again."
    )


def require_unchanged(files: Sequence[Location]) -> None:
    for fs in {id(file.fs): file.fs for file in files}.values():
        fs.invalidate_cache()
    for_each(files[0].fs, _require_unchanged, files)
