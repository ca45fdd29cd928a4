"""One input file, on any file system."""

import bz2
import functools
import gzip
import lzma
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar

import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem
from fsspec.spec import AbstractBufferedFile

from dratio._core.errors import InputError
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


def is_http(fs: Any) -> bool:
    return "http" in fs.protocol or "https" in fs.protocol


def is_local(fs: Any) -> bool:
    return isinstance(fs, LocalFileSystem)


def for_each(fs: Any, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Requests to a server overlap."""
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
    """What the file system said of it when it was listed."""
    partition: Mapping[str, Any] = field(default_factory=dict)
    """The columns that its key=value folders give it, as Arrow's scalars."""
    columns: tuple[str, ...] | None = None
    """The columns of the Delta table that it is part of. An older file may lack some."""
    member: str | None = None
    """The tree, sheet or data set that was named after a colon."""
    notes: tuple[str, ...] = ()
    """What the listing skipped beside it."""
    passed_over: tuple["Location", ...] = ()
    """The readable files among those, which were taken for notes, codebooks or copies."""

    @property
    def spec(self) -> str:
        """The path or URL by which it can be opened again."""
        path = self.name if self.local else self.fs.unstrip_protocol(self.path)
        return f"{path}:{self.member}" if self.member else path

    @property
    def local(self) -> bool:
        return is_local(self.fs)

    @property
    def plain_path(self) -> str:
        return without_query(self.fs, self.path)

    def open(self) -> IO[bytes]:
        return open(self.path, "rb") if self.local else _Ranges(self)

    def read(self, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        data = fetched(self.name, lambda: self.fs.cat_file(self.path, start=start, end=stop))
        if len(data) != stop - start:
            raise EOFError("it ends too soon")
        return data

    def guarded(self, action: Callable[..., T], *arguments: object) -> T:
        """Any failure becomes an error that names this file."""
        return parsed(self.name, self.kind, lambda: action(*arguments))

    def unpacked(self, stream: Any) -> "Location":
        """A copy of the stream in a scratch file, which tasks can read from any offset."""
        with tempfile.NamedTemporaryFile(dir=_scratch().name, delete=False) as copy:
            shutil.copyfileobj(stream, copy, _COPY_BYTES)
        return replace(self, fs=LocalFileSystem(), path=copy.name, size=os.path.getsize(copy.name))

    def downloaded(self) -> "Location":
        """The file on a local disk."""
        if self.local:
            return self
        with self.stream() as stream:
            return self.unpacked(stream)

    def decompressed(self) -> "Location":
        """The file itself, or a copy if its name says that it is compressed."""
        if (ending := compression_of(self.name)) is None:
            return self
        with self.open() as raw:
            if ending != ".zip":
                return self.unpacked(_DECOMPRESSORS[ending](raw))
            archive = zipfile.ZipFile(raw)
            names = [n for n in archive.namelist() if not re.search("^__MACOSX|/$", n)]
            if len(names) != 1:
                raise InputError(
                    f"{self.name} holds {len(names)} files. Unpack it and name the one to read."
                )
            return self.unpacked(archive.open(names[0]))

    def stream(self, **options: object) -> IO[bytes]:
        """For reading from start to end, which a server without ranges allows too."""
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


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dratio-")
