"""Trees of objects and arrays as a zip of JSON and `.npy` files. Reading one runs no code.

The caller says how an object becomes a name and fields, and how those become an object again.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from dratio._core.records import Array

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)
"""The errors that reading a damaged archive can raise."""

Fields: TypeAlias = dict[str, Any]
"""An object's fields, as a file gives them."""
Split: TypeAlias = Callable[[object], tuple[str, Mapping[str, object]]]
"""A function that gives an object's name and fields, or raises TypeError."""
Build: TypeAlias = Callable[[str, Fields], object]


def encode(value: object, split: Split, arrays: list[Array]) -> object:
    """The value as JSON data. Its arrays are added to `arrays`."""

    def each(items: object) -> object:
        return encode(items, split, arrays)

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, list):
        return [each(item) for item in value]
    if isinstance(value, np.ndarray | tuple):
        return {"tuple" if isinstance(value, tuple) else "objects": each(list(value))}
    if sparse.issparse(value):
        rows = sparse.csr_array(value)
        return {"csr": each([rows.data, rows.indices, rows.indptr, rows.shape])}
    if isinstance(value, dict):
        return {"dict": each([list(pair) for pair in value.items()])}
    name, fields = split(value)
    return {"record": [name, {field: each(item) for field, item in fields.items()}]}


def _decode(value: object, build: Build, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, build, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, body),) = value.items()
    if kind == "array":
        with archive.open(f"{body}.npy") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            stream.read()  # The checksum is verified at the end of the stream.
            return array
    if kind == "record":
        name, fields = body
        return build(name, {k: _decode(item, build, archive) for k, item in fields.items()})
    items = _decode(body, build, archive)
    if kind == "csr":
        matrix = sparse.csr_array(tuple(items[:3]), shape=items[3])
        matrix.check_format()
        return matrix
    if kind == "objects":
        return np.fromiter(items, object, len(items))
    return {"float": float, "tuple": tuple, "dict": dict}[kind](items)


def write(
    path: Path, header: Mapping[str, object], value: object, split: Split, compress: bool = False
) -> None:
    arrays: list[Array] = []
    body = json.dumps(encode(value, split, arrays))
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("body.json", body)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read_header(path: Path) -> Fields:
    with zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("header.json")))


def read(path: Path, build: Build) -> Any:
    with zipfile.ZipFile(path) as archive:
        return _decode(json.loads(archive.read("body.json")), build, archive)
