"""Values for each row that outlive their job, and are checked if they have to be made again."""

from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._core.hashing import uniforms
from dratio._core.records import Array
from dratio._engine import checkpoint
from dratio._engine.blocks import Chunks
from dratio._engine.expressions import Leaf
from dratio._engine.row_values import RowValues, chunks_of, numbers, summed
from dratio._engine.run import current_client

_WAY_ON = "Fit again, and read the weights before you close the cluster."


def _checksum(values: Array, rows: Array) -> Array:
    """Two sums that change with the values and with their order."""
    known = np.nan_to_num(values)
    return np.array([known @ uniforms(rows, 0), known @ known])


class _Sealed:
    def __init__(self, values: Any) -> None:
        self._values, self._client = values, current_client()
        self._chunks, self._checksum = chunks_of(values, values.sizes), self._found()

    def _found(self) -> Array:
        with checkpoint.suspended():
            return summed(_checksum, self._values, numbers(self._values))

    @property
    def in_memory(self) -> bool:
        return self._chunks.in_memory

    def __len__(self) -> int:
        return len(self._chunks)

    def loaded(self) -> Chunks:
        if self._client not in (None, client := current_client()):
            try:
                is_same = np.allclose(self._found(), self._checksum, 1e-10, 0)
            except (ValueError, OSError, RuntimeError) as error:
                raise InputError(
                    "The weights were on a cluster that is gone, and the source cannot be read "
                    f"again to remake them. {_WAY_ON}"
                ) from error
            if not is_same:
                raise InputError(
                    "The weights were on a cluster that is gone, and the source has changed since "
                    f"the fit. {_WAY_ON}"
                )
            self._client = client
        return self._chunks.loaded()


def seal(values: Array) -> None:
    """Take a checksum of values on a cluster, and refuse them if they are remade and differ."""
    if isinstance(values, RowValues) and current_client() is not None:
        unsealed = RowValues(values.expression, values.sizes, values.empty)
        values.expression = Leaf(_Sealed(unsealed))
