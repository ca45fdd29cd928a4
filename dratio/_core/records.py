"""The frozen records that tasks exchange, and the array types used throughout."""

import dataclasses
import sys
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Array | sparse.csr_array
"""Two-dimensional float64 rows."""

T = TypeVar("T")


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, sparse.csr_array):
        return value.data.nbytes + value.indices.nbytes + value.indptr.nbytes
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return sys.getsizeof(value)


def _record_size(self: object) -> int:
    return 64 + sum(map(_size, vars(self).values()))


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose arrays count towards the size that Dask sees."""
    cls.__sizeof__ = _record_size  # type: ignore[method-assign]
    return dataclasses.dataclass(frozen=True, eq=False)(cls)


def is_record(cls: object) -> bool:
    return isinstance(cls, type) and vars(cls).get("__sizeof__") is _record_size


@record
class Block:
    """One chunk of a sample, or some rows drawn from it."""

    rows: Matrix
    weights: Array | None = None
    """Design weights, if any."""
    index: int = 0
    """The chunk's number."""
    offset: int = 0
    """The number of the chunk's first row, chosen so that no two chunks share a row number."""
    numbers: Array | None = None
    """Each row's number, if the rows were drawn and so do not follow one another."""

    @property
    def size(self) -> int:
        return self.rows.shape[0]

    @property
    def mass(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    @property
    def is_void(self) -> bool:
        """Whether no row counts.

        A total weight of 0 does not show that: signed weights can cancel.
        """
        return not (self.size if self.weights is None else self.weights.any())

    def row_weights(self) -> Array:
        return np.ones(self.size) if self.weights is None else self.weights

    def shares(self) -> Array:
        """The design weights, scaled to sum to 1."""
        return self.row_weights() / self.mass

    def take(self, which: Array | slice) -> "Block":
        weights = None if self.weights is None else self.weights[which]
        numbers = None if self.numbers is None else self.numbers[which]
        return Block(self.rows[which], weights, self.index, self.offset, numbers)

    def head(self, count: int | None) -> "Block":
        """The first `count` rows. If the block is a random sample, so is the result."""
        return self if count is None or count >= self.size else self.take(slice(count))

    def with_rows(self, rows: Matrix) -> "Block":
        return dataclasses.replace(self, rows=rows)
