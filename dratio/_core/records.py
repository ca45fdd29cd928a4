"""The frozen records that tasks exchange, and the array types used throughout."""

import dataclasses
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any
"""Two-dimensional float64 rows: a NumPy array or a SciPy CSR array."""

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""The built-in `map`, or a parallel one."""

T = TypeVar("T")

RECORDS: dict[str, type] = {}
"""Every record class by name: all that an archive may construct."""


def _size(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if hasattr(value, "indptr"):
        return value.data.nbytes + value.indices.nbytes + value.indptr.nbytes
    if isinstance(value, tuple | list):
        return sum(map(_size, value))
    return sys.getsizeof(value)


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """Make a frozen dataclass whose arrays count towards the size that Dask sees."""
    made: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    made.__sizeof__ = lambda self: 64 + sum(map(_size, vars(self).values()))
    if RECORDS.setdefault(cls.__name__, made).__module__ != cls.__module__:
        raise TypeError(f"two records are named {cls.__name__}")
    return made


@record
class Block:
    """One chunk of a sample, checked and numeric."""

    rows: Matrix
    weights: Array | None = None
    """Design weights, if any."""
    index: int = 0
    """The chunk's number."""
    offset: int = 0
    """A number for the first row, such that the rows of all chunks have distinct numbers."""

    @property
    def size(self) -> int:
        return self.rows.shape[0]

    @property
    def mass(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    def row_weights(self) -> Array:
        return np.ones(self.size) if self.weights is None else self.weights

    def shares(self) -> Array:
        """The design weights, scaled to sum to 1."""
        return self.row_weights() / self.mass

    def take(self, which: Array | slice) -> "Block":
        weights = None if self.weights is None else self.weights[which]
        return Block(self.rows[which], weights, self.index, self.offset)
