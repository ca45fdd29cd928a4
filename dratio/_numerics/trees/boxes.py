"""Rules over binned rows, evaluated 64 rows at a time.

A rule is a box: for each of a few columns, the set of its cells that a row must lie in. For a tile
of rows, each cell of each column gets a bit set of the rows at or below it. A condition is then the
exclusive or of the sets at its boundaries, and a box is the intersection of its conditions.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from dratio._core.arrays import frozen
from dratio._core.jit import jit
from dratio._core.records import Array, record

CELLS = 256
_TILE = 2**13
_ONE = np.uint64(1)

Box: TypeAlias = tuple[tuple[int, int], ...]
"""Columns in order, each with a number whose bit c is set if cell c is allowed."""


@lru_cache(maxsize=2**15)
def _boundaries(allowed: int) -> tuple[int, ...]:
    changes, found = allowed ^ (allowed >> 1), []
    while changes:
        found.append(changes.bit_length() - 1)
        changes ^= 1 << found[-1]
    return tuple(found)


@record
class Boxes:
    starts: Array
    """Where each box's boundaries start, and last where they all end."""
    boundaries: Array
    """Each is a column times `CELLS`, plus a cell. Those of one column follow one another."""

    @classmethod
    def of(cls, boxes: Sequence[Box]) -> "Boxes":
        own = [[CELLS * k + c for k, cells in box for c in _boundaries(cells)] for box in boxes]
        flat = np.array([boundary for each in own for boundary in each], np.int64)
        return cls(np.cumsum([0, *map(len, own)]), flat)

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def is_sound(self, columns: int) -> bool:
        """Compiled code does not check its indices."""
        steps = np.diff(self.starts, prepend=0, append=len(self.boundaries))
        return bool(steps.min() >= 0 and (self.boundaries < columns * CELLS).all())

    def members(self, cells: Array) -> Array:
        """For each box, the bit set of its rows."""
        columns, places = np.unique(self.boundaries // CELLS, return_inverse=True)
        below = np.zeros((len(columns) * CELLS, -(-len(cells) // 64)), np.uint64)
        _mark_below(frozen(cells), columns, below)
        out = np.full((self.count, below.shape[1]), ~np.uint64(0))
        out[:, -1] >>= np.uint64(-len(cells) % 64)
        _intersect(below, frozen(self.starts), places * CELLS + self.boundaries % CELLS, out)
        return out

    def total(self, cells: Array, heights: Array) -> Array:
        """At each row, the sum of the heights of the boxes that it lies in."""
        out = np.zeros(len(cells))
        for first in range(0, len(cells), _TILE):
            tile = slice(first, first + _TILE)
            _spread(self.members(cells[tile]), frozen(heights), out[tile])
        return out

    def sums(
        self, cells: Array, terms: Array, columns: Array, first_few: int
    ) -> tuple[Array, Array]:
        """Each box's sum of the rows' terms; and for the first few, the sum by cell of `columns`,
        which come in fours."""
        totals = np.zeros(self.count, np.int64)
        histograms = np.zeros((first_few, len(columns) * CELLS), np.int64)
        for first in range(0, len(cells), _TILE):
            tile = slice(first, first + _TILE)
            places = cells[tile, columns] + (CELLS * np.arange(len(columns))).astype(np.uint16)
            places = np.ascontiguousarray(places)
            _gather(self.members(cells[tile]), places, terms[tile], totals, histograms)
        return totals, histograms


@jit(inline="always")
def _count(word: np.uint64) -> np.uint64:
    """The compiler knows this for a count of bits, and makes it one instruction."""
    word = word - ((word >> _ONE) & np.uint64(0x5555555555555555))
    pairs = np.uint64(0x3333333333333333)
    word = (word & pairs) + ((word >> np.uint64(2)) & pairs)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@jit()
def _mark_below(cells: Array, columns: Array, below: Array) -> None:
    for k in range(len(columns)):
        own, column = below[k * CELLS : (k + 1) * CELLS], columns[k]
        for i in range(len(cells)):
            own[cells[i, column], i >> 6] |= _ONE << np.uint64(i & 63)
        for cell in range(1, CELLS):
            lower, upper = own[cell - 1], own[cell]
            for word in range(len(lower)):
                upper[word] |= lower[word]


@jit()
def _intersect(below: Array, starts: Array, boundaries: Array, out: Array) -> None:
    condition = np.zeros(below.shape[1], np.uint64)
    for box in range(len(out)):
        inside = out[box]
        for at in range(starts[box], starts[box + 1]):
            own = below[boundaries[at]]
            if at + 1 < starts[box + 1] and boundaries[at + 1] // CELLS == boundaries[at] // CELLS:
                for word in range(len(own)):
                    condition[word] ^= own[word]
            else:
                for word in range(len(own)):
                    inside[word] &= condition[word] ^ own[word]
                    condition[word] = 0


@jit(inline="always")
def _listed(bits: Array, rows: Array) -> int:
    """Write the numbers of the rows whose bits are set. Eight at a time saves most branches."""
    count = 0
    for place in range(len(bits)):
        word, at = bits[place], np.uint64(count)
        count += np.int64(_count(word))  # type: ignore[assignment]
        while word:
            for _ in range(8):
                rows[at] = np.uint64(64 * place) + _count(~word & (word - _ONE))
                word &= word - _ONE
                at += _ONE
    return count


@jit()
def _spread(members: Array, heights: Array, out: Array) -> None:
    rows = np.empty(len(out) + 8, np.uint32)
    for box in range(len(members)):
        height = heights[box]
        for i in rows[: _listed(members[box], rows)]:
            out[i] += height


@jit()
def _gather(members: Array, places: Array, terms: Array, totals: Array, histograms: Array) -> None:
    rows = np.empty(len(terms) + 8, np.uint32)
    for box in range(len(members)):
        own, total = rows[: _listed(members[box], rows)], 0
        for i in own:
            total += terms[i]
        totals[box] += total
        if box < len(histograms):
            histogram = histograms[box]
            for k in range(0, places.shape[1], 4):
                for i in own:
                    term, at = terms[i], np.uint64(k)
                    histogram[places[i, at]] += term
                    histogram[places[i, at + _ONE]] += term
                    histogram[places[i, at + np.uint64(2)]] += term
                    histogram[places[i, at + np.uint64(3)]] += term


@jit()
def overlaps(members: Array) -> Array:
    """The number of rows that each two boxes share."""
    out = np.empty((len(members), len(members)), np.float32)
    for first in range(0, len(members), 32):
        for b in range(first, len(members)):
            for a in range(first, min(first + 32, b + 1)):
                one, other, count = members[a], members[b], np.uint64(0)
                for word in range(len(one)):
                    count += _count(one[word] & other[word])
                out[a, b] = out[b, a] = count
    return out
