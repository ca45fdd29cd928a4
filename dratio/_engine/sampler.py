"""The bounded random sample: the rows whose numbers hash to the smallest keys.

Each chunk offers its `candidates`, and `in_random_order` makes the sample from those. A block's
rows may be anything that an array of positions can index, such as a table's unparsed cells.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dratio._core.arrays import spans, stack, stored_as
from dratio._core.hashing import row_numbers, uniforms
from dratio._core.records import Array, Block, record
from dratio._engine.reduction import Reduction, given

_RUN_ROWS = 2**14
"""The rows that are hashed at a time, so that their keys stay in the cache."""
_MOST_HASHED_ROWS = 2**25


@record
class Draw:
    size: int
    seed: int
    rows: int | None
    """The total number of rows, if known.

    Each chunk can then drop the rows whose keys cannot be among the smallest.
    """
    sparse: bool = False


@record
class Drawn:
    """A random sample. Its rows are in the order of their keys, so any prefix is one too."""

    block: Block
    limit: int
    """How many rows were asked for. A sample with fewer holds all the rows of the data."""

    def has(self, size: int) -> bool:
        return size <= self.limit or self.block.size < self.limit


def _smallest(keys: Array, count: int) -> Array:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count)[:count])


def _positions(draw: Draw, numbers: Array, weights: Array | None) -> Array:
    keys = uniforms(numbers, draw.seed)
    if weights is not None:
        kept = np.flatnonzero(weights)
    elif draw.rows:
        kept = np.flatnonzero(keys < (draw.size + 8 * draw.size**0.5 + 30) / draw.rows)
    else:
        kept = np.arange(len(keys))
    return kept[_smallest(keys[kept], draw.size)]


def candidates(draw: Draw, block: Block) -> Block:
    """The rows of a block that may end up in the sample, each with its number."""
    if block.numbers is not None or block.weights is not None or not draw.rows:
        numbers = row_numbers(block)
        return replace(block, numbers=numbers).take(_positions(draw, numbers, block.weights))
    runs = (block.offset + np.arange(run.start, run.stop) for run in spans(block.size, _RUN_ROWS))
    numbers = np.concatenate([run[_positions(draw, run, None)] for run in runs])
    return replace(block.take(numbers - block.offset), numbers=numbers)


def are_too_many(draw: Draw, pieces: Sequence[Block]) -> bool:
    """Whether the candidates should be thinned.

    That waits until there are twice as many as needed, so that few rows are copied.
    """
    return sum(piece.size for piece in pieces) > 2 * draw.size


def _keys(draw: Draw, pieces: Sequence[Block]) -> Array:
    return uniforms(np.concatenate([row_numbers(piece) for piece in pieces]), draw.seed)


def thinned(draw: Draw, pieces: Sequence[Block]) -> tuple[Block, ...]:
    """Keep only the sample's rows among some blocks and candidates, each in its own block."""
    pieces = [candidates(draw, piece) if piece.numbers is None else piece for piece in pieces]
    if not pieces:
        return ()
    chosen = _smallest(_keys(draw, pieces), draw.size)
    starts = np.cumsum([0, *(piece.size for piece in pieces)])
    parts = zip(pieces, np.split(chosen, np.searchsorted(chosen, starts[1:])), starts, strict=False)
    return tuple(piece.take(rows - start) for piece, rows, start in parts if len(rows))


def in_random_order(draw: Draw, pieces: Sequence[Block], offsets: Sequence[int] = ()) -> Drawn:
    """The sample, from candidates that hold at least its rows.

    `offsets` are the true numbers of the chunks' first rows, if the draw had to guess those.
    """
    order = np.argsort(_keys(draw, pieces))[: draw.size]
    shifts = (offsets[piece.index] - piece.offset if offsets else 0 for piece in pieces)
    numbers = [row_numbers(piece) + shift for piece, shift in zip(pieces, shifts, strict=True)]
    weights = np.concatenate([piece.row_weights() for piece in pieces])
    rows = stack([piece.rows for piece in pieces])
    return Drawn(Block(rows, weights, numbers=np.concatenate(numbers)).take(order), draw.size)


def numbers_among(rows: int, size: int, seed: int) -> Array:
    """The numbers of the sample's rows, in random order, where no row needs to be read.

    Rows that are too many to hash are drawn with replacement.
    """
    if rows > max(_MOST_HASHED_ROWS, 16 * size):
        return (uniforms(np.arange(size), seed) * rows).astype(np.int64)
    draw, blank = Draw(size, seed, rows), Block(np.zeros((rows, 0)))
    return row_numbers(in_random_order(draw, [candidates(draw, blank)]).block)


def _on_block(draw: Draw, block: Block) -> list[Block] | None:
    if block.is_void:
        return None
    piece = candidates(draw, block)
    return [piece.with_rows(stored_as(piece.rows, draw.sparse))]


def _merge(draw: Draw, a: list[Block], b: list[Block]) -> list[Block]:
    return [in_random_order(draw, a + b).block] if are_too_many(draw, a + b) else a + b


def reduction(draw: Draw) -> Reduction[Draw, list[Block], Drawn]:
    merge, finish = partial(_merge, draw), partial(in_random_order, draw)
    return Reduction("sample", given(draw), _on_block, merge, finish)
