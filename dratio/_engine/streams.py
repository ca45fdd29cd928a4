"""Values for each row on their way out: a few chunks at a time, or as a Dask array."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from dask.task_spec import Task

from dratio._core.records import Array
from dratio._engine.reduction import unchanged
from dratio._engine.row_values import RowValues, chunks_of


class Cursor:
    """Hands out an array's rows in order, and holds only a few chunks of them at a time."""

    def __init__(self, values: Array) -> None:
        self._chunks: Iterator[Array] = iter(())
        self._left = values
        if isinstance(values, RowValues):
            self._chunks, self._left = values.pieces(), values.empty

    def take(self, count: int) -> Array:
        pieces = [self._left]
        while sum(map(len, pieces)) < count:
            pieces.append(next(self._chunks))
        rows = np.concatenate(pieces) if pieces[1:] else pieces[0]
        self._left = rows[count:]
        return rows[:count]


def as_dask_array(values: Array, sizes: Sequence[int]) -> Any:
    """Turn the values for each row into a Dask array, with chunks of these sizes."""
    import dask.array as da

    name, chunks = f"dratio_values-{uuid.uuid4().hex}", chunks_of(values, sizes).loaded()
    own = {(name, k): Task((name, k), unchanged, node) for k, node in enumerate(chunks.nodes)}
    return da.Array({**chunks.graph, **own}, name, (tuple(sizes),), values.dtype)
