"""What a fit keeps of the data, from which every check is made.

A target of rows gives `Evidence`. A target known by its margins alone gives `MarginEvidence`,
whose table has a row for each level of each margin, and one for each mean:

    variable    level      source  weighted  target
    educ        HS           0.18      0.30    0.30
    educ        BA           0.82      0.70    0.70
    age x sex   18-29, f     0.04      0.10    0.10
    income      (mean)      63100     51200   51200

Shares are fractions of 1. A mean has the level `MEAN`, and its column's name for its variable.
`Checked._check_margins` takes that table, and gives the evidence and the diagnostics. The summary,
the shifts, the segments, the plots and the report then work, and say what they could not check.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from dratio._core.arrays import stack, stored_as
from dratio._core.hashing import row_numbers
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset
from dratio._data.moments import Moments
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


@record
class Findings:
    """What the costlier checks found."""

    shifts: pd.DataFrame
    segments: pd.DataFrame
    missed: tuple[int, ...] = ()
    """The positions of the segments that the weights leave too far off."""
    p_values: dict[str, float] = field(default_factory=dict)
    """Of each test for a shift but the kernel's."""
    p_value: float = np.nan
    """Of all the tests together."""
    trees_before: float = 0.0
    """How far apart the two shares are of the rows that trees take for the target's."""
    trees_after: float = 0.0
    trees_error: float = 0.0
    """The standard error of `trees_after`."""
    crossed: tuple[tuple[str, str, float], ...] = ()
    """Two categories whose table the weights leave far off, and by what share of the rows."""


@dataclass
class Cache:
    findings: Findings | None = None


@record
class Evidence:
    source: Side
    target: Side
    weights: Array
    """The final weight of every source row."""
    weighted_mean: Array
    weighted_variance: Array
    cache: Cache = field(default_factory=Cache)

    @classmethod
    def gather(
        cls, source: Dataset, target: Target, weights: Array, more_rows: bool = True
    ) -> "Evidence":
        weighted = source.reweighted(weights).moments()
        mine = Side.of(source, wanted_rows(None) if more_rows else 0)
        theirs = Side.of(target, wanted_rows(len(weights)) if more_rows else 0)
        return cls(mine, theirs, weights, weighted.mean, weighted.variance)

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


@record
class MarginEvidence:
    source: Side
    weights: Array
    table: pd.DataFrame
    """As at the top of this module."""


AnyEvidence: TypeAlias = Evidence | MarginEvidence
