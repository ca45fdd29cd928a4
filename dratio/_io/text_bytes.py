"""From a text file as it is stored to bytes that can be cut at line ends."""

import codecs
import re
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


def as_bytes_per_character(file: Location) -> Location:
    """UTF-16 is rewritten as UTF-8, so that a line ends at one byte."""
    with file.open() as raw:
        head = raw.read(4)
        if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            encoding = "utf-16"
        elif head[1::2] == b"\0\0":
            encoding = "utf-16-le"
        elif head[::2] == b"\0\0":
            encoding = "utf-16-be"
        else:
            return file
        raw.seek(0)
        return file.unpacked(codecs.EncodedFile(raw, "utf-8", encoding))


def _legacy_encoding(data: bytes) -> str:
    """Western text has its accents one at a time, and is too like its neighbours to be detected."""
    runs = re.findall(rb"[\x80-\xff]+", data[: 2**20])
    if sum(map(len, runs)) < 2 * len(runs) + 4:
        return "cp1252"
    import charset_normalizer

    match = charset_normalizer.from_bytes(data[: 2**20]).best()
    return match.encoding if match else "cp1252"


def encoding_of(data: bytes) -> str:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return _legacy_encoding(data)
    return "utf-8"
