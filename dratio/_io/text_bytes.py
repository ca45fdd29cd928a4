"""From a text file as it is stored to bytes that can be cut at line ends."""

import codecs
import zipfile

import pyarrow as pa
from fsspec.compression import compr

from dratio._core.errors import InputError
from dratio._io.location import Location


def decompressed(file: Location, ending: str | None) -> Location:
    if ending is None:
        return file
    with file.open() as raw:
        if ending == ".zst":
            return file.unpacked(pa.CompressedInputStream(raw, "zstd"))
        if ending != ".zip":
            return file.unpacked(compr[{".gz": "gzip"}.get(ending, ending[1:])](raw, mode="rb"))
        archive = zipfile.ZipFile(raw)
        names = [
            n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")
        ]
        if len(names) != 1:
            raise InputError(
                f"{file.name} holds {len(names)} files. Unpack it and name the one to read."
            )
        return file.unpacked(archive.open(names[0]))


def encoding_of(data: bytes) -> str | None:
    """None for ASCII, which shows nothing of the rest of the file."""
    if data.isascii() and b"\0" not in data:
        return None
    import chardet

    found = chardet.detect(data, max_bytes=len(data), prefer_superset=True)["encoding"]
    return codecs.lookup(found or "utf-8").name


def as_utf8(file: Location, encoding: str) -> Location:
    with file.open() as raw:
        return file.unpacked(codecs.EncodedFile(raw, "utf-8", encoding))
