"""One input file, on any file system."""

import bz2
import functools
import gzip
import lzma
import os
import re
import shutil
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from dratio._core.errors import InputError
from dratio._engine.reduction import unchanged
from dratio._engine.spill import process_folder
from dratio._read.files.failures import fetched, parsed
from dratio._read.files.formats import compression_of

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16
_COPY_BYTES = 2**23
_DECOMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": functools.partial(pa.CompressedInputStream, compression="zstd"),
}
_OWN_COPIES: dict[str, str] = {}
"""This process's copies of other hosts' scratch files, by the paths that they have there."""
_COPYING = threading.RLock()


def is_http(fs: Any) -> bool:
    return "http" in fs.protocol or "https" in fs.protocol


def is_local(fs: Any) -> bool:
    return isinstance(fs, LocalFileSystem)


def for_each(fs: Any, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Apply a function to each item, in several threads at once if the file system is remote."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list((map if is_local(fs) else pool.map)(function, items))


def without_query(fs: Any, path: str) -> str:
    return path.split("?")[0].split("#")[0] if is_http(fs) else path


@dataclass(frozen=True)
class Location:
    name: str
    """The file's name as messages show it."""
    fs: Any
    path: str
    kind: str
    size: int | None = None
    stamp: tuple[str, ...] = ()
    """What the file system said of the file when it was listed, by which a change is noticed."""
    partition: Mapping[str, Any] = field(default_factory=dict)
    """The columns that the file's key=value folders give it, as Arrow's scalars."""
    columns: tuple[str, ...] | None = None
    """The columns of the Delta table that the file is part of. An older file may lack some."""
    member: str | None = None
    """The tree, sheet or data set that was named after a colon."""
    notes: tuple[str, ...] = ()
    """Notes on the neighbouring files that the listing skipped."""
    passed_over: tuple["Location", ...] = ()
    """The readable files that the listing skipped, taking them for notes, codebooks or copies."""
    copy_again: Callable[[], "Location"] | None = None
    """For a scratch copy, a function that makes another on a host that cannot see this one."""

    @property
    def spec(self) -> str:
        """The path or URL by which the file can be opened again."""
        path = self.name if self.local else self.fs.unstrip_protocol(self.path)
        return f"{path}:{self.member}" if self.member else path

    @property
    def local(self) -> bool:
        return is_local(self.fs)

    @property
    def plain_path(self) -> str:
        return without_query(self.fs, self.path)

    def path_here(self) -> str:
        """The path on this host. A worker that cannot see a scratch copy makes its own, once."""
        if self.copy_again is None or os.path.exists(self.path):
            return self.path
        with _COPYING:
            if not os.path.exists(_OWN_COPIES.get(self.path, "")):
                _OWN_COPIES[self.path] = self.copy_again().path
        return _OWN_COPIES[self.path]

    def open(self) -> IO[bytes]:
        return open(self.path_here(), "rb") if self.local else _Ranges(self)

    def read(self, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        path = self.path_here()
        data = fetched(self.name, lambda: self.fs.cat_file(path, start=start, end=stop))
        if len(data) != stop - start:
            raise EOFError("it ends too soon")
        return data

    def guarded(self, action: Callable[..., T], *arguments: object) -> T:
        """Run the action, and turn any failure into an error that names this file."""
        return parsed(self.name, self.kind, lambda: action(*arguments))

    def unpacked(self, unpack: Callable[[IO[bytes]], Any]) -> "Location":
        """A scratch file that tasks can read from any offset, made from this file's stream."""
        with (
            self.open() if unpack is not unchanged else self.stream() as stream,
            tempfile.NamedTemporaryFile(dir=process_folder(), delete=False) as copy,
            unpack(stream) as contents,
        ):
            shutil.copyfileobj(contents, copy, _COPY_BYTES)
        size, again = os.path.getsize(copy.name), functools.partial(self.unpacked, unpack)
        return replace(self, fs=LocalFileSystem(), path=copy.name, size=size, copy_again=again)

    def downloaded(self) -> "Location":
        """The file on a local disk."""
        return self if self.local else self.unpacked(unchanged)

    def extracted(self, member: str | None = None) -> "Location":
        """Extract a member of a zip archive. The only member of an archive needs no name."""
        return self.unpacked(functools.partial(_member, self.name, member))

    def decompressed(self) -> "Location":
        """The file itself, or a copy if its name says that it is compressed."""
        if (ending := compression_of(self.name)) is None:
            return self
        return self.extracted() if ending == ".zip" else self.unpacked(_DECOMPRESSORS[ending])

    def stream(self, **options: object) -> IO[bytes]:
        """Open the file for reading from start to end, which needs no range requests."""
        if is_http(self.fs):
            return self.fs.open(self.path, "rb", block_size=0, **options)
        return self.open()

    def seekable(self) -> "Location":
        """The file itself, or a copy if its server sends only whole files."""
        if not is_http(self.fs) or self.kind == "zarr":
            return self
        if self.size is not None:
            with self.stream(headers={"Range": "bytes=0-0"}) as stream:
                if len(stream.read(1) + stream.read(1)) == 1:
                    return self
        return self.downloaded()


class _Ranges(AbstractBufferedFile):
    """A remote file as a stream, each of whose requests is retried."""

    def __init__(self, file: Location) -> None:
        self._fetch_range = file.read
        super().__init__(file.fs, file.path, block_size=2**16, size=file.size or 0)


def _member(name: str, member: str | None, stream: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stream)
    names = [n for n in archive.namelist() if not re.search("^__MACOSX|/$", n)]
    if member is None and len(names) != 1:
        raise InputError(f"{name} holds {len(names)} files. Unpack it and name the one to read.")
    return archive.open(member or names[0])
