"""Some of a dataset's rows, or its rows with one more column. Neither is ever joined."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from dask.task_spec import DataNode, List
from scipy import sparse

from dratio._core.records import Array, Block
from dratio._data.columns import Column
from dratio._data.dataset import Dataset, Known
from dratio._data.encoding import Encoding
from dratio._engine.blocks import Blocks, Chunks

_EXTRA = Encoding(1, ("(arm)",), (Column("(arm)", "number"),))


def _changed(
    convert: Callable[[Block], Block], change: Callable[[Block, Array], Block], block: Block
) -> Block:
    rows, weights, values = block.rows
    changed = change(convert(replace(block, rows=rows, weights=weights)), values)
    return changed if block.weights is None else replace(changed, weights=block.weights)


def _blocks(whole: Dataset, values: Array, change: Callable[[Block, Array], Block]) -> Blocks:
    """Each chunk carries its own design weights and `values`, so new weights can be laid on top."""
    whole.count_rows()
    blocks = whole.known.blocks
    weights = blocks.weights or Chunks.of_values([None] * len(blocks))
    pieces = Chunks.of_values(np.split(values, blocks.offsets()[1:]))
    nodes = zip(blocks.chunks.nodes, weights.nodes, pieces.nodes, strict=True)
    if blocks.chunks.in_memory and weights.in_memory:
        chunks = Chunks([DataNode(None, tuple(node.value for node in own)) for own in nodes])
    else:
        chunks = Chunks([List(*own) for own in nodes], {**blocks.chunks.graph, **weights.graph})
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
    sizes = [int(piece.sum()) for piece in np.split(rows, blocks.offsets()[1:])]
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
