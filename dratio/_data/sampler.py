"""The bounded random sample: the rows whose numbers hash to the smallest keys."""

from functools import partial

import numpy as np

from dratio._core.arrays import spans, stack, stored_as
from dratio._core.hashing import row_numbers, uniforms
from dratio._core.records import Array, Block, record
from dratio._engine.reduction import Reduction, given

_RUN_ROWS = 2**14


@record
class Draw:
    size: int
    seed: int
    rows: int | None
    """All the rows, if known. Each chunk can then drop those that cannot be among the smallest."""
    sparse: bool = False


@record
class Drawn:
    """A random sample. Its rows are in the order of their keys, so any prefix is one too."""

    block: Block
    limit: int
    """How many rows were asked for. If there are fewer, they are all there is."""

    def has(self, size: int) -> bool:
        return size <= self.limit or self.block.size < self.limit


@record
class _Candidates:
    """Pieces are joined only when there are too many rows, so that rows are seldom copied."""

    pieces: tuple[Block, ...]
    draw: Draw


def _smallest(keys: Array, count: int) -> Array:
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count)[:count])


def positions(draw: Draw, numbers: Array, weights: Array | None) -> Array:
    """Those of a chunk's rows that may end up in the sample."""
    keys = uniforms(numbers, draw.seed)
    if weights is not None:
        kept = np.flatnonzero(weights)
    elif draw.rows:
        kept = np.flatnonzero(keys < (draw.size + 8 * draw.size**0.5 + 30) / draw.rows)
    else:
        kept = np.arange(len(keys))
    return kept[_smallest(keys[kept], draw.size)]


def _positions_in(draw: Draw, block: Block) -> tuple[Array, Array]:
    """`positions`, and those rows' numbers. Short runs keep the keys in the cache."""
    if block.numbers is not None or block.weights is not None or not draw.rows:
        numbers = row_numbers(block)
        kept = positions(draw, numbers, block.weights)
        return kept, numbers[kept]
    runs = (block.offset + np.arange(run.start, run.stop) for run in spans(block.size, _RUN_ROWS))
    numbers = np.concatenate([run[positions(draw, run, None)] for run in runs])
    return numbers - block.offset, numbers


def _on_block(draw: Draw, block: Block) -> _Candidates | None:
    if block.is_void:
        return None
    kept, numbers = _positions_in(draw, block)
    rows = stored_as(block.rows[kept], draw.sparse)
    weights = np.ones(len(kept)) if block.weights is None else block.weights[kept]
    return _Candidates((Block(rows, weights, numbers=numbers),), draw)


def in_random_order(pieces: tuple[Block, ...], size: int, seed: int) -> Drawn:
    """The sample, from pieces that hold at least its rows, each with its number."""
    numbers = np.concatenate([row_numbers(piece) for piece in pieces])
    weights = np.concatenate([piece.row_weights() for piece in pieces])
    joined = Block(stack([piece.rows for piece in pieces]), weights, numbers=numbers)
    return Drawn(joined.take(np.argsort(uniforms(numbers, seed))[:size]), size)


def _merge(a: _Candidates, b: _Candidates) -> _Candidates:
    pieces, draw = a.pieces + b.pieces, a.draw
    if sum(piece.size for piece in pieces) > 2 * draw.size:
        pieces = (in_random_order(pieces, draw.size, draw.seed).block,)
    return _Candidates(pieces, draw)


def _finish(draw: Draw, found: _Candidates) -> Drawn:
    return in_random_order(found.pieces, draw.size, draw.seed)


def reduction(draw: Draw) -> Reduction[Draw, _Candidates, Drawn]:
    return Reduction("sample", given(draw), _on_block, _merge, partial(_finish, draw))
