"""The one switch between rows that are held in this process and rows that each pass reads again."""

from collections.abc import Sequence

from dratio._core.records import Block
from dratio._engine.blocks import Blocks, Chunks

HELD_CELLS = 2**24
"""The most numbers that are held, which take 128 MiB."""


def most_cells(side: str = "source") -> int:
    """A fit passes over the source many times, and over any other sample only once or twice."""
    return HELD_CELLS if side == "source" else HELD_CELLS // 4


def can_hold(cells: int, side: str = "source") -> bool:
    return cells <= most_cells(side)


def held(side: str, blocks: Sequence[Block], weighted: bool) -> Blocks:
    """Blocks that are in this process, as the input of further passes."""
    rows = Chunks.of_values([block.rows for block in blocks])
    weights = Chunks.of_values([block.weights for block in blocks]) if weighted else None
    return Blocks(side, rows, [block.size for block in blocks], weights)
