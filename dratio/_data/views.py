"""Views of a dataset, with fewer rows or with more values for each. They stay in chunks."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import partial

import numpy as np
from scipy import sparse

from dratio._core.records import Array, Block, record
from dratio._data.columns import Column
from dratio._data.dataset import Dataset, Known
from dratio._data.encoding import Encoding
from dratio._engine.blocks import Blocks
from dratio._engine.row_values import chunks_of, counts_in

_EXTRA = Encoding(1, ("(arm)",), (Column("(arm)", "number"),))


def _changed(
    convert: Callable[[Block], Block], change: Callable[[Block, Array], Block], block: Block
) -> Block:
    rows, weights, values = block.rows
    changed = change(convert(replace(block, rows=rows, weights=weights)), values)
    return changed if block.weights is None else replace(changed, weights=block.weights)


def _blocks(whole: Dataset, values: Array, change: Callable[[Block, Array], Block]) -> Blocks:
    """Blocks whose chunks carry their design weights and `values`, so a fit can reweight them."""
    pieces, blocks = chunks_of(values, whole.sizes), whole.known.blocks
    chunks = blocks.with_own_weights(pieces)
    convert = partial(_changed, blocks.convert, change)
    return replace(blocks, chunks=chunks, weights=None, convert=convert)


def _dataset(whole: Dataset, blocks: Blocks, encoding: Encoding) -> Dataset:
    is_sparse = whole.layout.sparse
    return Dataset(
        Known(blocks), encoding, whole.seed, weighted=whole.weighted, is_sparse=is_sparse
    )


def subset(whole: Dataset, rows: Array, side: str) -> Dataset:
    """Some rows, numbered afresh. Each chunk drops the others as it is read."""
    blocks = _blocks(whole, rows, Block.take)
    sizes = counts_in(rows, whole.sizes)
    return _dataset(whole, replace(blocks, side=side, sizes=sizes), whole.encoding)


def _appended(block: Block, values: Array) -> Block:
    if isinstance(block.rows, np.ndarray):
        return block.with_rows(np.column_stack([block.rows, values]))
    return block.with_rows(
        sparse.hstack([block.rows, sparse.csr_array(1.0 * values[:, None])], "csr")
    )


def with_column(whole: Dataset, values: Array) -> Dataset:
    own = whole.encoding
    encoding = own.beside(_EXTRA) if own.columns else Encoding(own.width + 1)
    return _dataset(whole, _blocks(whole, values, _appended), encoding)


@record
class WithValues(Block):
    values: Array = field(kw_only=True)
    """One value for each row, or one row of values."""


def _beside(block: Block, values: Array) -> Block:
    return WithValues(**vars(block), values=values)


def with_values(whole: Dataset, values: Array) -> Dataset:
    """The same rows, in blocks of the class `WithValues`."""
    return _dataset(whole, _blocks(whole, values, _beside), whole.encoding)
