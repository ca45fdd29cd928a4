"""Seeded choices of rows that depend on a row's number, and so not on the chunking."""

import numpy as np

from dratio._core.arrays import spans
from dratio._core.jit import jit
from dratio._core.records import Array, Block, Matrix


@jit()
def _mix(z: np.uint64) -> np.uint64:
    """The SplitMix64 mixer."""
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit()
def uniforms(numbers: Array, seed: int) -> Array:
    """Hash each number, with the seed, to a uniform value in [0, 1)."""
    out = np.empty(len(numbers))
    base = np.uint64(seed + 1) * np.uint64(0xD1342543DE82EF95)
    for i in range(len(numbers)):
        z = _mix(base + np.uint64(numbers[i]) * np.uint64(0x9E3779B97F4A7C15))
        out[i] = np.int64(z >> np.uint64(11)) * 2.0**-53
    return out


def row_numbers(block: Block) -> Array:
    if block.numbers is not None:
        return block.numbers
    return np.arange(block.offset, block.offset + block.size)


def assign(numbers: Array, groups: int, seed: int) -> Array:
    """Assign rows to groups by their numbers.

    Each run of `groups` consecutive rows is dealt out to all the groups, starting from a random
    one.
    """
    out = np.empty(len(numbers), np.int64)
    for span in spans(len(numbers), 2**16):
        turns = (uniforms(numbers[span] // groups, seed + 1) * groups).astype(np.int64)
        out[span] = (numbers[span] + turns) % groups
    return out


def fingerprints(rows: Matrix) -> Array:
    """A 64-bit hash of each row's values, the same whether the rows are sparse or dense."""
    if isinstance(rows, np.ndarray):
        return _hash_dense(np.add(rows, 0.0, order="C").view(np.uint64))  # -0.0 + 0.0 is 0.0.
    terms = _hash_cells((rows.data + 0.0).view(np.uint64), rows.indices.astype(np.int64))
    return np.diff(np.append(np.uint64(0), np.cumsum(terms))[rows.indptr])


@jit()
def _hash_cell(bits: np.uint64, column: int) -> np.uint64:
    return _mix(_mix(bits) * np.uint64(2 * column + 1))  # A zero gives 0.


@jit()
def _hash_cells(bits: Array, columns: Array) -> Array:
    return np.array([_hash_cell(bits[i], columns[i]) for i in range(len(bits))], np.uint64)


@jit()
def _hash_dense(bits: Array) -> Array:
    out = np.zeros(len(bits), np.uint64)
    for i in range(len(bits)):
        for column in range(bits.shape[1]):
            out[i] += _hash_cell(bits[i, column], column)
    return out


def distinct(rows: Matrix) -> tuple[Array, Array]:
    """The first position of each distinct row, in order, and each row's place among those."""
    _, firsts, group = np.unique(fingerprints(rows), return_index=True, return_inverse=True)
    return np.sort(firsts), np.argsort(np.argsort(firsts))[group]


def spaced(block: Block, limit: int) -> Block:
    """At most `limit` evenly spaced rows."""
    if block.size <= limit:
        return block
    return block.take(np.linspace(0, block.size - 1, limit).astype(int))
