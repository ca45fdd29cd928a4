"""What a method may ask of the population that it weights to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias, cast

import numpy as np

from dratio._core.layout import Layout
from dratio._core.records import Array, Block
from dratio._data.moments import Moments
from dratio._data.schema.encoding import Encoding
from dratio._engine.reduction import AnyReduction, Part, Reduction, Result, Shared, given

if TYPE_CHECKING:
    from dratio._data.targets.margin_terms import Matched

SAMPLE_ROWS = 4096
"""The rows a side that tuning and the checks take, unless they ask for more."""
_SAMPLE_CELLS = 2**23

FeatureSums: TypeAlias = Callable[[Block], Array]
"""Gives the sum over a block's rows of the design weight times some features."""


def bounded(size: int, layout: Layout) -> int:
    """`size`, or fewer for rows so wide that a sample for our own use would take much memory."""
    if layout.sparse:
        return size
    cells = _SAMPLE_CELLS if size <= SAMPLE_ROWS else 2 * _SAMPLE_CELLS
    return min(size, max(500, cells // layout.columns))


def _sum_block(sums: FeatureSums, block: Block) -> tuple[Array, float] | None:
    return None if block.is_void else (sums(block), block.mass)


def _add(a: tuple[Array, float], b: tuple[Array, float]) -> tuple[Array, float]:
    return a[0] + b[0], a[1] + b[1]


def _divide(part: tuple[Array, float]) -> Array:
    return np.asarray(part[0] / part[1])


def mean_of(
    name: str, sums: FeatureSums, memory: int = 0
) -> Reduction[FeatureSums, tuple[Array, float], Array]:
    """The weighted mean of some features."""
    return Reduction(name, given(sums), _sum_block, _add, _divide, memory)


class Target(ABC):
    """Any method here may read the data, unless an earlier read has given its answer."""

    side: str
    encoding: Encoding
    layout: Layout
    """Of the rows that `scan` and `sample` give."""
    seed: int
    known_rows: int | None
    """The number of rows, if it is known without a read."""
    in_chunks: bool
    """The user gave it in chunks, which an ensemble may take for its members."""
    has_rows = True
    """If it has none, it is known by its margins alone and cannot be scanned."""
    margins: "Matched | None" = None
    """Shares and means that the weights must meet, laid over the source's rows."""
    margin_encoding: Encoding | None = None
    """Of the rows that the margins read, which may have columns that the target's rows lack."""

    @abstractmethod
    def scan_together(
        self, reductions: Sequence[AnyReduction], light: bool = False
    ) -> list[object]:
        """Run the reductions in one read of the weighted rows, and give their results."""

    @abstractmethod
    def count_rows(self) -> int: ...

    @abstractmethod
    def effective_size(self) -> float:
        """The number of equal, independent rows that would be as precise."""

    @abstractmethod
    def moments(self) -> Moments: ...

    @abstractmethod
    def sample(self, size: int | None = None) -> Block:
        """A random sample with its row numbers, in random order. The default size is small."""

    @abstractmethod
    def as_features(self) -> Self:
        """The same target, with each level and each missing value as a column of 0 and 1."""

    def is_signed(self) -> bool:
        """Some design weights are negative."""
        return False

    def scan(self, reduction: Reduction[Shared, Part, Result], light: bool = False) -> Result:
        return cast(Result, self.scan_together([reduction], light)[0])

    def mean(self, name: str, sums: FeatureSums, memory: int = 0) -> Array:
        """The exact mean of any features."""
        return self.scan(mean_of(name, sums, memory))
