"""What a fit keeps of the data, from which every check is made."""

import re
from collections.abc import Callable, Sequence
from dataclasses import field, replace

import numpy as np
import pandas as pd

from dratio._core.arrays import stack, stored_as
from dratio._core.hashing import row_numbers
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.moments import Moments
from dratio._data.schema.names import key
from dratio._data.targets.margin_terms import Matched
from dratio._data.targets.margins import no_rows, unknown_moments
from dratio._data.targets.target import SAMPLE_ROWS, Target, bounded
from dratio._numerics.kernels.scales import median_distance, tempered_deviation
from dratio._numerics.kernels.tiles import Kernel

CHECK_ROWS = 2048
"""Rows a side in the checks that compare every row with every other."""
MEAN = "(mean)"
_MOST_ROWS = 16_384
_MOST_CELLS = 2**20


def wanted_rows(source_rows: int | None) -> int:
    """How many random rows the checks can use: of the source, or given its rows, of the target."""
    if source_rows is None:
        return _MOST_ROWS
    return min(max(4 * source_rows, SAMPLE_ROWS), _MOST_ROWS)


def joined(first: Block, second: Block) -> Block:
    weights = np.concatenate([first.row_weights(), second.row_weights()])
    numbers = np.concatenate([row_numbers(first), row_numbers(second)])
    return Block(stack([first.rows, second.rows]), weights, numbers=numbers)


def _at_hand(data: Target, size: int) -> int:
    """As much of a sample of this size as needs no further read of files or Dask chunks."""
    if not isinstance(data, Dataset) or data.in_memory or data.known.drawn is None:
        return size
    return min(size, data.known.drawn.block.size)


@record
class Side:
    layout: Layout
    moments: Moments
    sample: Block
    """Encoded rows in random order, with their design weights and numbers."""
    more: Block | None = None
    """The random rows that follow `sample`, for checks whose cost is linear in the rows."""
    name: str = ""
    """The file that the rows came from, if any."""

    @classmethod
    def of(cls, data: Target, rows: int = 0) -> "Side":
        """Up to `rows` are kept, if that is more than the usual sample."""
        moments, sample = data.moments(), data.sample()
        most = min(bounded(rows, data.layout), _MOST_CELLS // data.layout.columns)
        size = _at_hand(data, min(most, moments.used_rows))
        more = data.sample(size).take(slice(sample.size, None)) if size > sample.size else None
        return cls(data.layout, moments, sample, more)

    def named(self, files: Sequence[str]) -> "Side":
        """Only the last part of a path is kept, since reports and models get passed on."""
        if not files:
            return self
        name = re.split(r"[/\\]", files[0].partition("?")[0].rstrip("/"))[-1]
        others = len(set(files)) - 1
        return replace(self, name=f"{name} and {others:,} more" if others else name)

    def kept(self) -> Block:
        """Every row that is kept."""
        return self.sample if self.more is None else joined(self.sample, self.more)

    def features(self, limit: int | None = None) -> Block:
        """The first rows of the sample, as features."""
        block = self.sample.head(limit)
        rows = self.layout.expand(block.rows)
        return block.with_rows(stored_as(rows, self.layout.expanded().sparse))


def _margin_table(margins: Matched, design: Array, weights: Array) -> pd.DataFrame:
    with_means = set(map(key, margins.variables[margins.first :]))
    names = [
        f"{name} (bands)" if level and key(name) in with_means else name
        for name, level in zip(margins.variables, margins.levels, strict=True)
    ]
    return pd.DataFrame(
        {
            "variable": names,
            "level": [level or MEAN for level in margins.levels],
            "source": margins.under(design),
            "weighted": margins.under(weights),
            "target": margins.in_own_units(margins.goals),
        }
    )


@record
class Evidence:
    source: Side
    target: Side
    weights: Array
    """The final weight of every source row."""
    weighted_mean: Array
    weighted_variance: Array
    margins: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For a target without rows: the `source`, `weighted` and `target` share of each `variable`
    and `level`. A mean has the level `MEAN`."""

    @classmethod
    def gather(
        cls, source: Dataset, target: Target, weights: Array, wanted: Callable[[int | None], int]
    ) -> "Evidence":
        """`wanted` says how many random rows to keep, as `wanted_rows` does."""
        if target.margins is not None and not target.has_rows:
            table = _margin_table(target.margins, source.design_weights(), weights)
            return cls.of_margins(Side.of(source), weights, table)
        weighted = source.reweighted(weights).moments()
        mine, theirs = Side.of(source, wanted(None)), Side.of(target, wanted(len(weights)))
        return cls(mine, theirs, weights, weighted.mean, weighted.variance)

    @classmethod
    def of_margins(cls, source: Side, weights: Array, table: pd.DataFrame) -> "Evidence":
        unknown = unknown_moments(source.layout)
        target = Side(source.layout, unknown, no_rows(source.layout))
        return cls(source, target, weights, unknown.mean, unknown.variance, table)

    @property
    def has_rows(self) -> bool:
        """Whether the target has any. Without them, only its margins can be checked."""
        return self.target.moments.rows > 0

    def named(self, source_files: Sequence[str], target_files: Sequence[str]) -> "Evidence":
        source, target = self.source.named(source_files), self.target.named(target_files)
        return replace(self, source=source, target=target)

    def reweighted(self, block: Block) -> Block:
        """Some of the source's rows, under the final weights."""
        weights = self.weights[row_numbers(block)]
        return Block(block.rows, weights if weights.any() else None, numbers=block.numbers)

    def weighted_sample(self, limit: int | None = None) -> Block:
        """The features of the source's sample, under the final weights."""
        return self.reweighted(self.source.features(limit))

    def kernel(self) -> Kernel:
        """A yardstick that is the same for every estimator, and blind to which sample is which."""
        pooled = stack([side.features(CHECK_ROWS).rows for side in (self.source, self.target)])
        scale = tempered_deviation(pooled)
        return Kernel("gaussian", median_distance(pooled, scale, 256), scale)
