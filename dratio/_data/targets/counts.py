"""A table of counts that acts as the rows it stands for, but costs only as much as its cells.

The rows are numbered as `numpy.repeat` would lay them out. Sums over them come from the cells,
and a random sample is found from the rows' numbers alone.
"""

import copy
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.errors import InputError, warn
from dratio._core.hashing import assign, distinct
from dratio._core.records import Array, Block, Matrix
from dratio._data import moments
from dratio._data.dataset import SAMPLE_ROWS, Dataset, Known, bounded
from dratio._engine import sampler
from dratio._engine.blocks import Blocks, Chunks
from dratio._read.names import key
from dratio._read.sample import block_rows

_MOST_ROWS = 2**53
LARGE_POPULATION = 1e8
"""Cells that hold shares are taken for this many people, which makes them as good as exact."""
_MOST_RECOGNISED_CELLS = 2**21
_WEIGHT_NAME = re.compile(
    r"n|w|pw|counts?|freq|frequency|pop|population|people|persons|n (people|persons)"
    r"|(?!(body|birth|net|gross|curb|kerb|dry|molecular|item|ship))"
    r"[\w ]*?(weights?|wgh?t|wt)p? ?\d*"
)


@dataclass(frozen=True, eq=False)
class Counts:
    """A population given as a table with one row for each cell, and that cell's count.

    It gives the weights, tests and intervals that the expanded rows would. Pass it as `X_target`,
    or to `SparseKDE.fit`.

    Parameters
    ----------
    table
        Anything that can be passed as rows: a data frame, an array, a path or `dratio.read`.
    count : str or array
        The name of the column of counts, or one count for each row of the table.

    Examples
    --------
    >>> import pandas as pd, dratio
    >>> poll = pd.DataFrame({"age": ["young"] * 150 + ["old"] * 50})
    >>> census = pd.DataFrame({"age": ["young", "old"], "n": [40_000, 60_000]})
    >>> model = dratio.DensityRatio(match_means=True).fit(poll, X_target=Counts(census, "n"))
    >>> model.weights_[[0, -1]].round(2)
    array([0.53, 2.4 ])
    """

    table: Any
    count: Any

    def __post_init__(self) -> None:
        if not isinstance(self.count, str) and np.ndim(self.count) != 1:
            raise InputError(
                f"Counts was given the count {self.count!r}. "
                "Give the name of the table's column of counts, or one count for each row."
            )


def _numbered(block: Block) -> Block:
    """Unpack the row numbers that `CountedRows.split` keeps beside the weights."""
    weights, numbers = block.row_weights().T
    return replace(block, weights=weights.copy(), numbers=numbers.astype(np.int64))


def _repeated(rows: Matrix, repeats: Array) -> Matrix:
    return rows[np.repeat(np.arange(len(repeats)), repeats)]


class CountedRows(Dataset):
    """The rows that a table of counts stands for.

    A scan meets the cells, weighted by their counts. Everything else behaves as the expanded rows
    would.
    """

    cells: Block

    def __init__(self, cells: Block, like: Dataset) -> None:
        self.cells = cells
        self._ends = np.rint(np.cumsum(cells.row_weights())).astype(np.int64)
        self.total = int(self._ends[-1])
        exact = replace(
            moments.of_block(like.layout, cells),
            rows=self.total,
            used_rows=self.total,
            square_mass=cells.mass**2 / self.total,
        )
        # Reads of the cells must not draw from them, so a sample of them is marked as taken.
        known = Known(_in_blocks(like.side, cells), sampler.Drawn(cells, 0), self.total, exact)
        super().__init__(
            known, like.encoding, like.seed, is_sparse=like.layout.sparse, came_in_chunks=False
        )
        self._numbers = np.zeros(0, np.int64)

    @property
    def known_rows(self) -> int:
        return self.total

    def count_rows(self) -> int:
        return self.total

    def sample(self, size: int | None = None) -> Block:
        size = self._affordable(bounded(SAMPLE_ROWS, self.layout) if size is None else size)
        size = min(size, self.total)
        if len(self._numbers) < size:
            self._numbers = sampler.numbers_among(self.total, size, self.seed)
        numbers = self._numbers[:size]
        rows = self.cells.rows[np.searchsorted(self._ends, numbers, "right")]
        return self._viewed(Block(rows, np.ones(size), numbers=numbers))

    def hold_if_small(self) -> None:
        """Do nothing, since the cells are in memory already."""

    def as_rows(self, most: int) -> Dataset:
        """A row for each person, or for about `most` random ones. Tasks make them from cells."""
        counts = np.diff(self._ends, prepend=0)
        counts = np.random.default_rng(self.seed).binomial(counts, min(most / self.total, 1))
        ends, loaders = np.cumsum(counts), []
        cuts = list(spans(int(ends[-1]), block_rows(int(ends[-1]), self.layout.columns)))
        for cut in cuts:
            repeats = np.diff(ends.clip(cut.start, cut.stop), prepend=cut.start)
            loaders.append(partial(_repeated, self.cells.rows[repeats > 0], repeats[repeats > 0]))
        sizes = [cut.stop - cut.start for cut in cuts]
        known = Known(Blocks(self.side, Chunks.of_loaders(loaders), sizes))
        return Dataset(known, self.encoding, self.seed, is_sparse=self.layout.sparse)

    def mapped(self, function: Callable[[Matrix], Matrix]) -> Self:
        return type(self)(self.cells.with_rows(function(self.cells.rows)), self)

    def split(self, groups: int) -> Self:
        """Each cell split into the parts that `hashing.assign` gives to so many groups.

        A part has the number of one of its rows, so a scan that assigns by number is right.
        """
        starts = np.append(0, self._ends[:-1])
        first_runs, last_runs = starts // groups, self._ends // groups
        sizes = np.repeat((last_runs - first_runs)[:, None], groups, axis=1)
        cell = np.arange(len(starts))
        for step in range(groups):
            for runs, edges, sign in ((first_runs, starts, -1), (last_runs, self._ends, 1)):
                numbers = runs * groups + step
                sizes[cell, assign(numbers, groups, self.seed)] += sign * (numbers < edges)
        which, group = np.nonzero(sizes)
        number_of_group = np.argsort(assign(np.arange(groups), groups, self.seed))
        weights = np.column_stack([sizes[which, group], number_of_group[group]]).astype(float)
        blocks = _in_blocks(self.side, Block(self.cells.rows[which], weights))
        other = copy.copy(self)
        other.known = replace(self.known, blocks=replace(blocks, convert=_numbered))
        return other


def _in_blocks(side: str, cells: Block) -> Blocks:
    cuts = spans(cells.size, block_rows(cells.size, cells.rows.shape[1]))
    parts = [cells.take(cut) for cut in cuts]
    rows = Chunks.of_values([part.rows for part in parts])
    weights = Chunks.of_values([part.weights for part in parts])
    return Blocks(side, rows, [part.size for part in parts], weights)


def _are_whole(counts: Array) -> bool:
    return bool((counts == np.rint(counts)).all())


def _occupied(cells: Dataset) -> Block:
    block = cells.collect()
    return block.take(np.flatnonzero(block.row_weights()))


def expanded(cells: Dataset) -> CountedRows:
    """The rows that a `Counts` stands for, from its table with the counts for design weights."""
    if cells.is_signed():
        raise InputError("Some counts are negative. Give signed weights as target_weight.")
    block = _occupied(cells)
    total = block.mass
    if total >= _MOST_ROWS:
        raise InputError(f"The counts sum to {total:.3g}, more than any population. Check them.")
    is_fractional = not _are_whole(block.row_weights())
    if is_fractional and (total < 1.5 or abs(total - 100) < 1):
        raise InputError(
            f"The counts sum to {total:.4g}, so they look like shares. Multiply them by the number "
            "of people that they were measured on, or give them as dratio.Margins (--margins)."
        )
    if is_fractional and total < max(1000, block.size):
        warn(
            f"The counts are not whole numbers, and are taken for {total:,.0f} people in all. "
            "If they are in thousands or millions, multiply them out."
        )
    return CountedRows(block, cells)


def _grid_and_collisions(rows: Array) -> tuple[float, float]:
    """How many combinations the columns have, and the chance that two people would share one.

    A column that is a measurement tells rows apart by itself.
    """
    grid, chance = 1.0, 1.0
    for column in rows.T:
        values, repeats = np.unique(column, return_counts=True)
        steps = np.diff(values[~np.isnan(values)])
        if 2 * len(values) > len(rows) and not (
            len(steps) and np.allclose(steps, steps[0], atol=0)
        ):
            return np.inf, 0.0
        grid *= len(values)
        chance *= float(np.square(repeats / len(rows)).sum())
    return grid, chance


def _look_like_cells(block: Block) -> bool:
    """Whether no two rows are alike, though among so many people some surely would be."""
    if block.size < 2 or len(distinct(block.rows)[0]) < block.size:
        return False
    grid, chance = _grid_and_collisions(dense(block.rows))
    return grid <= 2 * block.size or chance * block.size**2 / 2 >= 10


def _look_like_merged_cells(block: Block) -> bool:
    """Whether every combination comes equally often, as in cells with an unused column."""
    firsts, group = distinct(block.rows)
    is_grid = _grid_and_collisions(dense(block.rows[firsts]))[0] == len(firsts)
    is_even = np.ptp(np.bincount(group)) == 0
    return bool(is_grid and is_even and len(np.unique(block.row_weights())) > block.size / 2)


def recognised(target: Dataset) -> Dataset:
    """Treat a weighted target as counts if it is plainly a table of cells. Otherwise leave it."""
    if target.layout.sparse or target.count_rows() > _MOST_RECOGNISED_CELLS:
        return target
    if (sample := target.sample()).row_weights().min() < 0:
        return target
    if np.ptp(sample.row_weights()) == 0 and sample.row_weights()[0] <= 1:
        return target
    if not _look_like_cells(sample):
        if _look_like_merged_cells(sample) and sample.size == target.moments().used_rows:
            warn(
                f"The target is taken for a survey of {sample.size:,} people. If its rows are "
                "cells and its weights are counts, use dratio.Counts (--target-counts)."
            )
        return target
    block = _occupied(target)
    if not _look_like_cells(block):
        return target
    found = f"The target's {block.size:,} rows look like the cells of a table"
    if _are_whole(block.row_weights()) or block.mass >= max(1000, 10 * block.size):
        warn(
            f"{found}, so its weights are taken for the counts of {block.mass:,.0f} people, which "
            "sets how precise it is. To be sure, use dratio.Counts (--target-counts), and counts "
            "that sum to the number of people who were measured."
        )
        return CountedRows(block, target)
    warn(
        f"{found}, so its weights are taken for the exact shares of a large population. "
        "To say how many people they were measured on, use dratio.Counts (--target-counts)."
    )
    return CountedRows(replace(block, weights=LARGE_POPULATION * block.shares()), target)


def are_all_cells(target: Dataset) -> bool:
    """Whether a target without weights has one row for each combination of its columns' values."""
    sample = target.sample()
    is_plain_series = target.layout.columns == 1 and not target.layout.levels.any()
    return not target.layout.sparse and not is_plain_series and _look_like_cells(sample)


def is_named_as_weights(name: str) -> bool:
    return _WEIGHT_NAME.fullmatch(key(name)) is not None
