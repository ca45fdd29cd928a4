"""Finding the files that a path, folder, glob or URL names, and reading from them safely."""

import contextlib
import functools
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dratio._core.errors import InputError, warn
from dratio._data.columns import listed
from dratio._engine.blocks import Blocks, Chunks
from dratio._io.formats import format_of

_READABLE = "CSV, TSV, Parquet, .npy, .npz, Zarr, NetCDF and FCS"


@dataclass(frozen=True)
class Location:
    name: str
    """As messages show it."""
    fs: Any
    path: str
    kind: str
    partition: tuple[tuple[str, str], ...] = ()
    """The columns that its key=value folders give it."""

    def open(self) -> IO[bytes]:
        return self.fs.open(self.path, "rb")

    def read(self, start: int, stop: int) -> bytes:
        data = self.fs.cat_file(self.path, start, stop)
        if len(data) != stop - start:
            raise EOFError("it ends too soon")
        return data

    @property
    def local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def unpacked(self, stream: Any) -> "Location":
        """A copy of the stream in a scratch file, which tasks can read from any offset."""
        with tempfile.NamedTemporaryFile(dir=_scratch().name, delete=False) as copy:
            shutil.copyfileobj(stream, copy, 2**20)
        return replace(self, fs=LocalFileSystem(), path=copy.name)

    def blocks(
        self,
        side: str,
        loaders: Sequence[Callable[[], Any]],
        sizes: Sequence[int] | None,
        chunk_bytes: int,
    ) -> Blocks:
        guarded = [functools.partial(_load, self, loader) for loader in loaders]
        return Blocks(side, Chunks.of_loaders(guarded), sizes, chunk_bytes=chunk_bytes)


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dratio-")


@contextlib.contextmanager
def reading(file: Location, place: str = "") -> Iterator[None]:
    """Each library has its own errors for a bad file. They all become one that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"{file.name} cannot be found at {file.path} on {platform.node()}. Every worker must "
            "see the inputs at the same path, and TMPDIR too if they are compressed."
        ) from error
    except Exception as error:
        if getattr(error, "errno", None) == 28:
            raise  # A full disk is not the file's fault.
        cause = str(error).strip().split("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"{file.name} cannot be read as {file.kind}{place}: {cause}. It may be cut short or "
            "damaged: export it again."
        ) from error


def _load(file: Location, loader: Callable[[], Any]) -> Any:
    span = next((a for a in getattr(loader, "args", ()) if isinstance(a, slice)), None)
    with reading(file, f" in rows {span.start} to {span.stop}" if span else ""):
        chunk = loader()
    return chunk.assign(**dict(file.partition)) if file.partition else chunk


def _natural(path: str) -> list[Any]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path))]


def _is_zarr(fs: Any, path: str) -> bool:
    return any(fs.exists(f"{path}/{mark}") for mark in ("zarr.json", ".zarray", ".zgroup"))


def _within(fs: Any, path: str) -> list[str]:
    """A file itself, or the data files under a folder."""
    if not fs.isdir(path) or _is_zarr(fs, path):
        return [path]
    entries = [
        entry.rstrip("/") for entry in fs.ls(path, detail=False) if entry.rstrip("/") != path
    ]
    shown = [entry for entry in entries if entry.rsplit("/", 1)[-1][0] not in "._"]
    found = [
        file
        for entry in shown
        if fs.isdir(entry) or format_of(entry)
        for file in _within(fs, entry)
    ]
    kept = [file for file in found if not file.lower().endswith(".txt")] or found
    if skipped := [e for e in shown if e not in kept and not fs.isdir(e)]:
        names = [entry.rsplit("/", 1)[-1] for entry in skipped]
        warn(
            f"Skipped {listed(names)} in the folder {path}. A glob such as '*.txt' reads text "
            "files."
        )
    return kept


def find(spec: str, known_kind: str | None = None) -> list[Location]:
    """In natural order: part-2 comes before part-10."""
    try:
        fs, path = fsspec.core.url_to_fs(spec)
        matches = [path] if fs.exists(path) else fs.glob(path) if re.search(r"[*?\[]", path) else []
        paths = sorted((file for match in matches for file in _within(fs, match)), key=_natural)
    except (ImportError, ValueError, OSError) as error:
        raise InputError(f"{spec} cannot be opened: {error}") from error
    if not paths:
        problem = (
            f"There is no file that dratio reads ({_READABLE}) in" if matches else "No file matches"
        )
        raise InputError(f"{problem} {spec}. Check the path.")
    files = []
    for file in paths:
        kind = "zarr" if fs.isdir(file) else known_kind or format_of(file.split("?")[0])
        local = isinstance(fs, LocalFileSystem)
        name = (
            spec
            if file == path
            else os.path.relpath(file)
            if local and not os.path.isabs(spec)
            else file
        )
        if kind is None:
            raise InputError(
                f"The format of {name} is not known from its name. dratio reads {_READABLE}."
            )
        if kind != "zarr" and fs.size(file) == 0:
            raise InputError(f"{name} is empty. Export it again, or leave it out.")
        below = file[len(path) if fs.exists(path) else re.split(r"[*?\[]", path)[0].rfind("/") :]
        partition = (
            tuple(re.findall(r"/([^/=]+)=([^/]*)(?=/)", below))
            if kind in ("parquet", "csv", "tsv")
            else ()
        )
        files.append(
            Location(
                name,
                fs,
                file,
                kind,
                tuple(
                    (k, unquote(v).replace("__HIVE_DEFAULT_PARTITION__", "")) for k, v in partition
                ),
            )
        )
    return files
