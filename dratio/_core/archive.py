"""Trees of records and arrays as a zip of JSON and `.npy` files. Reading one runs no code."""

import contextlib
import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.records import RECORDS, Array

DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)
"""What reading a damaged archive can raise."""


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` only if the block succeeds."""
    scratch = Path(tempfile.mkdtemp(prefix=".dratio-", dir=path.parent))
    try:
        yield (draft := scratch / path.name)
        if draft.is_dir() and path.is_dir():
            path.rename(scratch / ".replaced")
        os.replace(draft, path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def encode(value: Any, arrays: list[Array]) -> Any:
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
        return [encode(item, arrays) for item in value]
    if isinstance(value, np.ndarray | tuple):
        return {"tuple" if isinstance(value, tuple) else "objects": encode(list(value), arrays)}
    if sparse.issparse(value):
        return {"csr": encode([value.data, value.indices, value.indptr, value.shape], arrays)}
    if isinstance(value, dict):
        return {"dict": encode([list(pair) for pair in value.items()], arrays)}
    if RECORDS.get(name := type(value).__name__) is type(value):
        fields = {field: encode(item, arrays) for field, item in vars(value).items()}
        return {"record": [name, fields]}
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _decode(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, body),) = value.items()
    if kind == "array":
        with archive.open(f"{body}.npy") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
            stream.read()  # The checksum is verified at the end of the stream.
            return array
    if kind == "record":
        return RECORDS[body[0]](**{name: _decode(v, archive) for name, v in body[1].items()})
    items = _decode(body, archive)
    if kind == "csr":
        matrix = sparse.csr_array(tuple(items[:3]), shape=items[3])
        matrix.check_format()
        return matrix
    if kind == "objects":
        return np.fromiter(items, object, len(items))
    builders: dict[str, Any] = {"float": float, "tuple": tuple, "dict": dict}
    return builders[kind](items)


def write(path: Path, header: dict[str, Any], value: Any, compress: bool = False) -> None:
    arrays: list[Array] = []
    body = json.dumps(encode(value, arrays))
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with atomic(path) as draft, zipfile.ZipFile(draft, "w", method, compresslevel=1) as archive:
        archive.writestr("header.json", json.dumps(header))
        archive.writestr("body.json", body)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read_header(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("header.json")))


def read(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return _decode(json.loads(archive.read("body.json")), archive)
