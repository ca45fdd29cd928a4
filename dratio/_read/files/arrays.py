"""NumPy's and SciPy's files, and what they share with any other stored matrix."""

import math
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dratio._core.errors import InputError
from dratio._core.records import Array, Matrix
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, row_chunks
from dratio._read.metadata import ReadOptions, of_array
from dratio._read.names import listed


def matrix(
    file: Location,
    shape: Sequence[int],
    dtype: Any,
    load: Callable[[slice], Matrix],
    stored_rows: int = 1,
) -> Opened:
    if len(shape) not in (1, 2) or 0 in shape[1:]:
        raise InputError(
            f"{file.name} holds an array of shape {shape}. Save it as rows x features."
        )
    width = math.prod(shape[1:])
    return Opened(row_chunks(load, shape[0], width, stored_rows), width, declared=of_array(dtype))


def array_rows(array: Any, rows: slice) -> Array:
    return np.asarray(array[rows]).reshape(rows.stop - rows.start, -1)


def chosen(file: Location, names: Sequence[str], variable: str | None) -> str:
    if variable is None and "X" in names:
        return "X"
    if variable is None and len(names) == 1:
        return names[0]
    if variable is not None and variable in names:
        return variable
    raise InputError(
        f"{file.name} holds the arrays {listed(names)}. Name one of them with --variable "
        "(variable=)."
    )


class _Npy:
    """A `.npy` file that is read by row ranges, on any file system."""

    def __init__(self, file: Location) -> None:
        with file.open() as stream:
            version = np.lib.format.read_magic(stream)
            read = np.lib.format.read_array_header_2_0
            if version == (1, 0):
                read = np.lib.format.read_array_header_1_0
            self.shape, self.by_column, self.dtype = read(stream)
            self.file, self.start = file, stream.tell()
        if self.dtype.kind not in "biuf":
            raise InputError(
                f"{file.name} holds values of type {self.dtype}. Save numbers, or use CSV or "
                "Parquet for a table."
            )
        whole = self.start + math.prod(self.shape) * self.dtype.itemsize
        if (file.size or 0) < whole:
            raise EOFError(f"it ends at byte {file.size} of {whole}")

    def _values(self, start: int, stop: int) -> Array:
        size = self.dtype.itemsize
        return np.frombuffer(
            self.file.read(self.start + start * size, self.start + stop * size), self.dtype
        )

    def __getitem__(self, rows: slice) -> Array:
        count, width = self.shape[0], math.prod(self.shape[1:])
        if self.by_column:
            return np.column_stack(
                [self._values(k * count + rows.start, k * count + rows.stop) for k in range(width)]
            )
        return self._values(rows.start * width, rows.stop * width).reshape(-1, *self.shape[1:])


def npy(file: Location, _: ReadOptions) -> Opened:
    array = _Npy(file)
    return matrix(file, array.shape, array.dtype, partial(array_rows, array))


def _csr_rows(parts: list[_Npy], width: int, rows: slice) -> Matrix:
    data, indices, indptr = parts
    starts = indptr[rows.start : rows.stop + 1]
    stored = slice(int(starts[0]), int(starts[-1]))
    matrix = sparse.csr_array(
        (data[stored], indices[stored], starts - starts[0]), shape=(len(starts) - 1, width)
    )
    matrix.check_format()
    return matrix


def _unchanged(rows: Matrix) -> Matrix:
    return rows


def _whole_sparse(rows: sparse.csr_array) -> Opened:
    stored = 2 * rows.nnz // max(rows.shape[0], 1) + 1
    chunks = [
        replace(chunk, load=partial(_unchanged, chunk.load()))
        for chunk in row_chunks(rows.__getitem__, rows.shape[0], stored)
    ]
    return Opened(chunks, rows.shape[1], sparse=True, declared=of_array(rows.dtype))


def npz(file: Location, options: ReadOptions) -> Opened:
    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        if not {"format", "shape", "data"} <= set(names):
            member = chosen(file, names, options.variable)
            return npy(file.extracted(f"{member}.npy"), options)
        if np.load(archive.open("format.npy")).item() not in (b"csr", "csr"):
            stream.seek(0)  # Only CSR can be read by rows.
            return _whole_sparse(sparse.csr_array(sparse.load_npz(stream)))
        rows, width = map(int, np.load(archive.open("shape.npy")))
        parts = [_Npy(file.extracted(f"{name}.npy")) for name in ("data", "indices", "indptr")]
    stored = 2 * parts[0].shape[0] // max(rows, 1) + 1
    chunks = row_chunks(partial(_csr_rows, parts, width), rows, stored)
    return Opened(chunks, width, sparse=True, declared=of_array(parts[0].dtype))
