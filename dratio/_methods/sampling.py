"""Seeded choices of rows that depend on a row's number, and so not on the chunking."""

import numpy as np
from numba import njit
from scipy import sparse

from dratio._kernels.tiles import dense
from dratio._records import Array, Block, Matrix


@njit(cache=True, nogil=True)
def uniforms(numbers: Array, seed: int) -> Array:
    """A value in [0, 1) for each number, by the SplitMix64 mixer."""
    out = np.empty(len(numbers))
    base = np.uint64(seed + 1) * np.uint64(0xD1342543DE82EF95)
    for i in range(len(numbers)):
        z = base + np.uint64(numbers[i]) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        out[i] = np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
    return out


def row_numbers(block: Block) -> Array:
    return np.arange(block.offset, block.offset + block.size)


def assign(numbers: Array, groups: int, seed: int) -> Array:
    """Deal each run of `groups` rows to the groups, starting from a random one."""
    turns = (uniforms(numbers // groups, seed + 1) * groups).astype(np.int64)
    return (numbers + turns) % groups


def distinct(rows: Matrix) -> tuple[Array, Array]:
    """The first position of each distinct row, and each row's place among those."""
    if sparse.issparse(rows):
        cuts = rows.indptr[1:-1]
        pairs = zip(np.split(rows.indices, cuts), np.split(rows.data, cuts), strict=True)
        keys = [
            columns[values != 0].tobytes() + values[values != 0].tobytes()
            for columns, values in pairs
        ]
    else:
        keys = list(map(np.ndarray.tobytes, rows + 0.0))  # Adding 0.0 removes the sign of -0.0.
    places: dict[bytes, int] = {}
    group = np.array([places.setdefault(key, len(places)) for key in keys])
    return np.unique(group, return_index=True)[1], group


def spaced(block: Block, limit: int) -> Block:
    """At most `limit` evenly spaced rows."""
    if block.size <= limit:
        return block
    return block.take(np.linspace(0, block.size - 1, limit).astype(int))


def stored_as(rows: Matrix, is_sparse: bool) -> Matrix:
    return sparse.csr_array(rows) if is_sparse else dense(rows)
