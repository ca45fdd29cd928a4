"""Deciding whether rows are kept in memory, or read again by each pass.

Few rows are held in this process. With a cluster, its workers hold all but the fewest.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from dratio._core.arrays import spans
from dratio._core.records import Block
from dratio._engine.blocks import Blocks, Chunks, Zipped
from dratio._engine.kept import Kept
from dratio._engine.run import current_client
from dratio._engine.slices import Recut

HELD_CELLS = 2**24
"""The most numbers that are held, which take 128 MiB."""
_FEW_ROWS = 2**17
"""Up to this many rows, a pass takes less time here than a cluster needs to start it."""
_PIECES, _LEAST_PIECE_ROWS = 48, 2**15


def most_cells(side: str = "source") -> int:
    """The most numbers of a sample that are kept in memory.

    The source gets more, since a fit passes over it many times, and over other samples only once or
    twice.
    """
    return HELD_CELLS if side == "source" else HELD_CELLS // 4


def can_hold(cells: int, side: str = "source") -> bool:
    return cells <= most_cells(side)


def is_for_workers(rows: int) -> bool:
    """Whether there is a cluster, and these rows are enough to be worth its while."""
    return rows > _FEW_ROWS and current_client() is not None


def held(side: str, blocks: Sequence[Block], weighted: bool) -> Blocks:
    """Wrap blocks that are in this process as the input of further passes."""
    rows = Chunks.of_values([block.rows for block in blocks])
    weights = Chunks.of_values([block.weights for block in blocks]) if weighted else None
    return Blocks(side, rows, [block.size for block in blocks], weights, is_held=True)


def _finer(sizes: Sequence[int]) -> list[int]:
    """Split chunk sizes into enough pieces to fill a cluster, whatever the cluster's size."""
    most = max(_LEAST_PIECE_ROWS, sum(sizes) // _PIECES) if sum(sizes) > _FEW_ROWS else sum(sizes)
    steps = ((size, math.ceil(size / math.ceil(size / most))) for size in sizes if size)
    return [cut.stop - cut.start for cut in chain.from_iterable(spans(*each) for each in steps)]


def in_pieces(blocks: Sequence[Block], side: str, weighted: bool) -> Blocks:
    """Blocks that are in this process, cut as `on_workers` would cut them."""
    sizes = [block.size for block in blocks]
    recut = Recut(Chunks.of_values(blocks), sizes, _finer(sizes), Block.take)
    return held(side, [node({}) for node in recut.loaded().nodes], weighted)


def on_workers(blocks: Blocks, weighted: bool, in_pieces: bool) -> Blocks:
    """The same rows, converted once and kept on the workers."""
    assert blocks.sizes is not None
    sizes = _finer(blocks.sizes) if in_pieces else blocks.sizes
    pieces = Kept("rows", Recut(blocks, blocks.sizes, sizes, Block.take) if in_pieces else blocks)
    rows, weights = (Zipped(operator.attrgetter(name), [pieces]) for name in ("rows", "weights"))
    found = Blocks(blocks.side, rows, sizes, weights if weighted else None, is_held=True)
    return replace(found, verify=blocks.verify, chunk_bytes=blocks.chunk_bytes)
