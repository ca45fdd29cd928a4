"""Indexing and assignment, for arrays with a value for each row that may be `RowValues`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dratio._core.hashing import uniforms
from dratio._core.records import Array
from dratio._engine.blocks import Chained, Zipped
from dratio._engine.row_values import (
    RowValues,
    by_rows,
    chunks_of,
    counts_in,
    kept,
    numbers,
    of_chunks,
    summed,
)


def looked_up(table: Array, codes: Array) -> Array:
    """`table[codes]`, for a table that is in this process."""
    return by_rows(partial(np.take, table, axis=0), codes)


def _placed(mask: Array, values: Array) -> Array:
    found = np.zeros(len(mask), values.dtype)
    found[mask] = values
    return found


def placed(mask: Array, values: Array) -> Array:
    """The values at the rows in a mask, and 0 at the others."""
    if not isinstance(mask, RowValues):
        return _placed(mask, np.asarray(values))
    sizes = mask.sizes
    chunks = [chunks_of(mask, sizes), chunks_of(values, counts_in(mask, sizes))]
    return of_chunks(Zipped(_placed, chunks), sizes, np.zeros(0, values.dtype))


def cut_into(values: Array, sizes: Sequence[int]) -> Array:
    """The same values in chunks of these sizes, so that later passes need not cut them again."""
    if not isinstance(values, RowValues) or values.sizes == tuple(sizes):
        return values
    return kept(of_chunks(chunks_of(values, sizes), sizes, values.empty))


def appended(first: Array, second: Array) -> Array:
    """`numpy.append`, for two arrays of floats."""
    both: Any = first, second
    if not any(isinstance(each, RowValues) for each in both):
        return np.append(first, second)
    sizes = [each.sizes if isinstance(each, RowValues) else (len(each),) for each in both]
    chunks = Chained(list(map(chunks_of, both, sizes)))
    return of_chunks(chunks, [*sizes[0], *sizes[1]], np.zeros(0))


def _hashed(mask: Array, rows: Array) -> tuple[Any, Any]:
    return np.count_nonzero(mask), (uniforms(rows[mask], 0) * 2**53).astype(np.uint64).sum()


def name_of(mask: Array) -> bytes:
    """A dictionary key for a mask, which two masks share only if they are the same."""
    if not isinstance(mask, RowValues):
        return np.packbits(mask).tobytes()
    return repr(tuple(map(int, summed(_hashed, mask, numbers(mask))))).encode()
