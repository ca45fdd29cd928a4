"""Every row of a long table, assigned by its hash to parts of bounded size.

Each part is a random sample, however the files are sorted or cut.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dratio._core.hashing import fingerprints, row_numbers, uniforms
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._engine.parts import Parts, shuffle
from dratio._learn.rounds.cells import Cells
from dratio._learn.terms import Additive

PART_ROWS = 160_000


@record
class Part:
    cells: Array
    values: Array
    """The label of each row: which sample it is from, or its outcome."""
    weights: Array
    """As given, and not yet scaled to an effective size."""
    offsets: Array
    """The score that the rounds add to."""


@record
class _Slice:
    part: Part
    copies: Array | None
    """A hash of each row's values, if equal rows are copies of one."""


Assignment = Callable[[Block], tuple[Array, Array, Array]]
"""Gives each row's part, or -1 for none; its value; and its weight."""


def count_for(rows: float) -> int:
    return max(2, math.ceil(rows / PART_ROWS))


def random_keys(block: Block, by_value: bool, seed: int) -> Array:
    """A uniform key for each row, hashed from its position, or from its values so that copies
    share one."""
    return uniforms(
        fingerprints(block.rows).view(np.int64) if by_value else row_numbers(block), seed
    )


def _split(
    cells: Cells, start: Additive, partition: Assignment, merges: bool, block: Block
) -> dict[int, _Slice]:
    labels, values, weights = partition(block)
    used = np.flatnonzero((labels >= 0) & (weights != 0))
    used = used[np.argsort(labels[used], kind="stable")]
    rows, pieces = block.rows[used], {}
    binned, copies = cells(rows), fingerprints(rows) if merges else None
    offsets = start(rows).astype(np.float32)
    for label, first, size in zip(*np.unique(labels[used], True, False, True), strict=True):
        own = np.arange(first, first + size)
        part = Part(binned[own], values[used[own]], weights[used[own]], offsets[own])
        pieces[int(label)] = _Slice(part, None if copies is None else copies[own])
    return pieces


def _joined(parts: Sequence[Part]) -> Part:
    return Part(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def _merged(pieces: Sequence[_Slice]) -> Part:
    """Copies of a row become one row with their weight."""
    part = _joined([piece.part for piece in pieces])
    if pieces[0].copies is None:
        return part
    copies = np.concatenate([piece.copies for piece in pieces])
    _, firsts, place = np.unique(copies, return_index=True, return_inverse=True)
    return Part(
        part.cells[firsts],
        part.values[firsts],
        np.bincount(place, part.weights),
        part.offsets[firsts],
    )


def _build(width: int, _: int, *samples: Sequence[_Slice]) -> Part:
    found = [_merged(pieces) for pieces in samples if pieces]
    empty = Part(np.zeros((0, width), np.uint8), np.zeros(0, bool), np.zeros(0), np.zeros(0))
    return _joined(found or [empty])


def assigned(
    samples: Sequence[tuple[Dataset, Assignment]],
    cells: Cells,
    start: Additive,
    count: int,
    merges: bool = False,
) -> Parts[Part]:
    inputs = [
        (rows.known.blocks, partial(_split, cells, start, partition, merges))
        for rows, partition in samples
    ]
    width = len(cells.columns)
    return shuffle("parts", inputs, count, partial(_build, width), PART_ROWS * (width + 16))
