"""A dataset whose design weights are multiplied by factors that each chunk computes itself."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block
from dratio._data.dataset import Dataset, Known
from dratio._data.targets.counts import CountedRows
from dratio._engine import holding
from dratio._engine.blocks import Blocks
from dratio._engine.reduction import Reduction, given, join, unchanged

Factors: TypeAlias = Callable[[Block], Array]
"""A function that gives a positive factor for each row of an encoded block."""


def _scaled(factors: Factors, block: Block) -> Block:
    return replace(block, weights=block.row_weights() * factors(block))


def _scaled_in_list(factors: Factors, block: Block) -> list[Block]:
    return [_scaled(factors, block)]


def _unpacked(convert: Callable[[Block], Block], factors: Factors, block: Block) -> Block:
    rows, weights = block.rows
    found = convert(replace(block, rows=rows, weights=weights))
    if block.weights is not None:
        return replace(found, weights=block.weights)
    return _scaled(factors, found) if found.size else found


def _streamed(blocks: Blocks, factors: Factors) -> Blocks:
    """Blocks whose design weights are multiplied by the factors as each chunk is read.

    The chunks carry their own weights, so that a fit can still replace them.
    """
    chunks = blocks.with_own_weights()
    convert = partial(_unpacked, blocks.convert, factors)
    return replace(blocks, chunks=chunks, weights=None, convert=convert)


def scaled(data: Dataset, factors: Factors) -> Dataset:
    """The same rows, with each design weight or count multiplied by its factor."""
    if data.cells is not None:
        return CountedRows(_scaled(factors, data.cells), data)
    data.count_rows()
    blocks, drawn = data.known.blocks, data.known.drawn
    if blocks.in_memory:
        scaling = Reduction("weights", given(factors), _scaled_in_list, join, unchanged)
        blocks = holding.held(data.side, data.scan_once(scaling, light=True) or [], weighted=True)
    else:
        blocks = _streamed(blocks, factors)
    if drawn is not None:
        sample = replace(drawn.block, numbers=row_numbers(drawn.block))
        drawn = replace(drawn, block=_scaled(factors, sample))
    other = copy.copy(data)
    other.weighted, other.known = True, Known(blocks, drawn)
    return other
