"""One sample's encoded rows, and what reads of them have found."""

import copy
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias, cast

import numpy as np

from dratio._core.arrays import stack, stored_as
from dratio._core.errors import InputError, warn
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix
from dratio._data import moments
from dratio._data.encoding import Encoding
from dratio._data.moments import Moments
from dratio._engine import holding, row_values, sampler
from dratio._engine.blocks import Blocks, Zipped
from dratio._engine.kept import Kept
from dratio._engine.reduction import (
    AnyReduction,
    Part,
    Reduction,
    Result,
    Shared,
    given,
    join,
    per_row,
    unchanged,
)
from dratio._engine.run import counted, run, run_together
from dratio._engine.sampler import Draw, Drawn

_LARGEST_SAMPLE_CELLS = 2**28
SAMPLE_ROWS = 4096
"""The random rows of each sample that tuning and the checks take, unless they ask for more."""
_SAMPLE_CELLS = 2**23

FeatureSums: TypeAlias = Callable[[Block], Array]
"""A function that sums, over a block's rows, the design weight times some features."""


def bounded(size: int, layout: Layout) -> int:
    """Limit a random sample's `size`, if the rows are so wide that it would take much memory."""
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
    """The reduction that gives the weighted mean of some features."""
    return Reduction(name, given(sums), _sum_block, _add, _divide, memory)


@dataclass
class Known:
    """What earlier reads have found. A dataset shares it with its view as features.

    The first pass over a table already gives its random sample and its effective size, so that a
    fit needs just one more read.
    """

    blocks: Blocks
    drawn: Drawn | None = None
    effective_rows: float | None = None
    moments: Moments | None = None
    design_weights: Array | None = None


def _itself(_: None, block: Block) -> list[Block]:
    return [block]


def _joined(blocks: list[Block]) -> Block:
    rows = stack([block.rows for block in blocks])
    if blocks[0].weights is None:
        return Block(rows)
    return Block(rows, np.concatenate([block.row_weights() for block in blocks]))


def _design_weights(_: None, block: Block) -> list[Array]:
    return [block.row_weights()]


def _mapped(
    convert: Callable[[Block], Block], function: Callable[[Matrix], Matrix], block: Block
) -> Block:
    block = convert(block)
    return block.with_rows(function(block.rows))


def _on_features(
    layout: Layout, on_block: Callable[[Shared, Block], Part | None], shared: Shared, block: Block
) -> Part | None:
    return on_block(shared, block.with_rows(layout.expand(block.rows)))


def _side_by_side(steps: Sequence[Callable[[Block], object]], block: Block | None) -> list[object]:
    return [None if block is None else step(block) for step in steps]


def _of_rows(function: Callable[[Matrix], Array], _: None, block: Block) -> Array:
    return function(block.rows)


def _in_list(function: Callable[[Block], Array], block: Block) -> list[Array]:
    return [function(block)]


def _as_kept(_: object, part: Any) -> Any:
    return part


class Dataset:
    """A sample's encoded rows, in blocks.

    Any method may read the data, unless an earlier read has given its answer. The first read of
    any kind also takes the moments and a small random sample.
    """

    cells: Block | None = None
    """If the rows stand for a table of counts, its cells with the counts as weights."""
    is_condensed = False
    """Whether the rows are the weighted centres of a sparse KDE, and so are not a random sample."""

    def __init__(
        self,
        known: Known,
        encoding: Encoding,
        seed: int = 0,
        *,
        weighted: bool = False,
        is_sparse: bool = False,
        came_in_chunks: bool | None = None,
    ) -> None:
        self.known = known
        self.encoding = encoding
        self.seed = seed
        self.side = known.blocks.side
        self.weighted = weighted or known.blocks.weights is not None
        self.came_in_chunks = not self.in_memory if came_in_chunks is None else came_in_chunks
        """Whether the user gave files or a Dask collection, even if the rows are now in memory."""
        self.layout = self._stored_layout = encoding.layout(is_sparse)
        self._expands = False

    def as_features(self) -> Self:
        """The same rows, with each level and each missing value as a column of 0 and 1."""
        view = copy.copy(self)
        view.layout = self._stored_layout.expanded()
        view._expands = not self._stored_layout.is_plain
        return view

    @property
    def known_rows(self) -> int | None:
        return self.known.blocks.rows

    @property
    def in_memory(self) -> bool:
        """Whether the rows are at hand, here or on the workers, and need not be read again."""
        return self.known.blocks.is_held or self.known.blocks.chunks.in_memory

    def _viewed(self, block: Block) -> Block:
        rows = self._stored_layout.expand(block.rows) if self._expands else block.rows
        return block.with_rows(stored_as(rows, self.layout.sparse))

    def _drawing(self, size: int) -> AnyReduction:
        rows = self.known.blocks.rows
        return sampler.reduction(Draw(size, self.seed, rows, self._stored_layout.sparse))

    def _read(
        self, reductions: Sequence[AnyReduction], light: bool, sample_size: int = 0
    ) -> list[object]:
        known, extras = self.known, {}
        if sample_size or known.drawn is None:
            small = bounded(SAMPLE_ROWS, self._stored_layout)
            extras["drawn"] = self._drawing(max(sample_size, small))
        if known.moments is None:
            extras["moments"] = moments.reduction(self._stored_layout, self.side)
        results = run_together(known.blocks, [*reductions, *extras.values()], light)
        if any(result is None for result in results):
            raise InputError(
                f"The {self.side} has no rows, or all its weights are zero. Check its filter."
            )
        vars(known).update(zip(extras, results[len(reductions) :], strict=True))
        return results[: len(reductions)]

    def _on_view(self, reduction: AnyReduction) -> AnyReduction:
        if not self._expands:
            return reduction
        on_block = partial(_on_features, self._stored_layout, reduction.on_block)
        return replace(reduction, on_block=on_block)

    def scan_together(
        self, reductions: Sequence[AnyReduction], light: bool = False
    ) -> list[object]:
        """Run the reductions in one read of the rows, and give their results."""
        return self._read(list(map(self._on_view, reductions)), light)

    def scan(self, reduction: Reduction[Shared, Part, Result], light: bool = False) -> Result:
        return cast(Result, self.scan_together([reduction], light)[0])

    def mean(self, name: str, sums: FeatureSums, memory: int = 0) -> Array:
        """The exact weighted mean of any features."""
        return self.scan(mean_of(name, sums, memory))

    def scan_once(
        self, reduction: Reduction[Shared, Part, Result], light: bool = False
    ) -> Result | None:
        """Run a reduction over rows that are read only once, without taking moments or a sample.

        The result is None if there are no rows.
        """
        return run(self.known.blocks, self._on_view(reduction), light)

    def count_rows(self) -> int:
        self.known.blocks = counted(self.known.blocks)
        return self.known.blocks.rows or 0

    def effective_size(self) -> float:
        """The number of equal, independent rows that would be as precise."""
        if self.known.effective_rows is not None:
            return self.known.effective_rows
        return self.moments().effective_rows if self.weighted else float(self.count_rows())

    def moments(self) -> Moments:
        if self.known.moments is None:
            self.count_rows()
            self._read([], light=True)
        return cast(Moments, self.known.moments)

    def is_signed(self) -> bool:
        return self.weighted and self.moments().negative_rows > 0

    def sample(self, size: int | None = None) -> Block:
        """Draw random rows.

        Unknown sizes are counted first, so the draw does not depend on the chunks.
        """
        size = self._affordable(bounded(SAMPLE_ROWS, self.layout) if size is None else size)
        if self.known.drawn is None or not self.known.drawn.has(size):
            self.count_rows()
            self._read([], light=True, sample_size=size)
        return self._viewed(cast(Drawn, self.known.drawn).block.head(size))

    def _affordable(self, size: int) -> int:
        most = max(500, _LARGEST_SAMPLE_CELLS // self.layout.columns)
        if self.layout.sparse or size <= most:
            return size
        if self.count_rows() > most:
            warn(
                f"Only {most:,} random rows of the {self.side} were taken, and not {size:,}: at "
                f"{self.layout.columns:,} features, they already fill 2 GiB."
            )
        return most

    def collect(self) -> Block:
        """Every row, in this process."""
        collecting = Reduction("collect", given(None), _itself, join, _joined)
        return self._viewed(cast(Block, self._read([collecting], light=True)[0]))

    def hold_if_small(self) -> None:
        """Keep a table's encoded rows, so that it is not parsed again.

        A cluster's workers keep them, and also any rows that would travel there for each pass.
        """
        rows, blocks = self.count_rows(), self.known.blocks
        is_small = holding.can_hold(rows * self._stored_layout.columns)
        is_small &= bool(self.encoding.columns)
        if holding.is_for_workers(rows) and (is_small or blocks.in_memory):
            self.known.blocks = holding.on_workers(blocks, self.weighted, is_small)
        elif is_small:
            collecting = Reduction("collect", given(None), _itself, join, unchanged)
            if found := run(blocks, collecting, light=True):
                self.known.blocks = holding.in_pieces(found, self.side, self.weighted)

    @property
    def sizes(self) -> Sequence[int]:
        """The number of rows in each chunk."""
        self.count_rows()
        return self.known.blocks.sizes or ()

    @property
    def is_long(self) -> bool:
        """Whether the sample is so long that values for each row stay beside its chunks."""
        return row_values.is_long(self.known_rows or 0)

    def _kept(self, name: str, function: Callable[[Matrix], Array] | None) -> Array:
        """Compute and store a function's value at each row.

        The same read keeps the design weights and takes the moments.
        """
        known, steps = self.known, dict[str, Callable[[Block], object]]()
        if function is not None:
            viewed = self._on_view(
                Reduction(name, given(None), partial(_of_rows, function), join, unchanged)
            )
            steps["values"] = partial(viewed.on_block, None)
        if self.weighted and known.design_weights is None:
            steps["weights"] = Block.row_weights
        summing = moments.reduction(self._stored_layout, self.side)
        if known.moments is None:
            steps["moments"] = partial(summing.on_block, self._stored_layout)
        kept = Kept(name, known.blocks, partial(_side_by_side, list(steps.values())))
        parts = {key: Zipped(operator.itemgetter(k), [kept]) for k, key in enumerate(steps)}
        if "moments" in parts:
            known.moments = run(parts["moments"], replace(summing, on_block=_as_kept), light=True)
        if "weights" in parts:
            known.design_weights = row_values.of_chunks(parts["weights"], self.sizes, np.zeros(0))
        if function is None:
            return cast(Array, known.design_weights)
        return row_values.of_chunks(
            parts["values"], self.sizes, function(self.sample().rows[:2])[:0]
        )

    def apply(self, function: Callable[[Matrix], Array], name: str = "ratio") -> Array:
        """A function of each row. The design weights are taken in the same read."""
        if self.is_long:
            return self._kept(name, function)
        if not self.weighted or self.known.design_weights is not None:
            return self.scan(per_row(name, function), light=True)
        values, weights = self.scan_together([per_row(name, function), _WEIGHTS], light=True)
        self.known.design_weights = cast(Array, weights)
        return cast(Array, values)

    def apply_to_blocks(self, function: Callable[[Any], Array], name: str) -> Array:
        """A float for each row, from a function of each stored block. Nothing else is read."""
        sizes = self.sizes
        if not self.is_long:
            reduction = Reduction(name, given(function), _in_list, join, np.concatenate)
            return cast(Array, run(self.known.blocks, reduction, light=True))
        kept = Kept(name, self.known.blocks, partial(_side_by_side, [function]))
        return row_values.of_chunks(Zipped(operator.itemgetter(0), [kept]), sizes, np.zeros(0))

    def design_weights(self) -> Array:
        """Each row's design weight, scaled to a mean of 1."""
        if not self.weighted:
            return row_values.full(self.sizes, 1.0)
        if self.known.design_weights is None and self.is_long:
            self._kept("weights", None)
        elif self.known.design_weights is None:
            self.known.design_weights = cast(Array, self._read([_WEIGHTS], light=True)[0])
        weights = cast(Array, self.known.design_weights)
        return weights / weights.mean()

    def mapped(self, function: Callable[[Matrix], Matrix]) -> Self:
        """The same dataset with a function applied to its encoded rows."""
        blocks, other = self.known.blocks, copy.copy(self)
        other.known = Known(replace(blocks, convert=partial(_mapped, blocks.convert, function)))
        return other

    def as_rows(self, most: int) -> "Dataset":
        """A dataset whose scans meet single rows. A table of counts gives about `most` of them."""
        return self

    def split(self, groups: int) -> Self:
        """A dataset whose scans can be assigned to so many groups by row number."""
        return self

    def reweighted(self, weights: Array, side: str | None = None) -> Self:
        """The same rows with these weights, one for each, in place of the design weights."""
        chunks, blocks = row_values.chunks_of(weights, self.sizes), self.known.blocks
        other = copy.copy(self)
        other.side, other.weighted = side or self.side, True
        other.known = Known(
            replace(blocks, side=other.side, weights=chunks), design_weights=weights
        )
        return other


def held(block: Block, side: str, encoding: Encoding, layout: Layout, seed: int) -> Dataset:
    """Make a dataset from encoded rows that are in this process."""
    block = block.with_rows(stored_as(block.rows, layout.sparse))
    known = Known(holding.held(side, [block], block.weights is not None))
    return Dataset(known, encoding, seed, is_sparse=layout.sparse)


_WEIGHTS = Reduction("weights", given(None), _design_weights, join, np.concatenate)


def condensed(centers: Dataset, exact: Moments, sample: Block) -> Dataset:
    """A few weighted centres that stand for many rows, with the moments and a sample of those."""
    known = Known(centers.known.blocks, Drawn(sample, 2**62), exact.effective_rows, exact)
    is_sparse = centers.layout.sparse
    found = Dataset(known, centers.encoding, centers.seed, weighted=True, is_sparse=is_sparse)
    found.is_condensed = True
    return found
