"""What a fit keeps of the data, from which every check is made."""

import re
from collections.abc import Sequence
from dataclasses import field, replace
from typing import cast

import numpy as np
import pandas as pd

from dratio._checks.clusters import Clusters
from dratio._core.arrays import stack, stored_as
from dratio._core.hashing import row_numbers
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, record
from dratio._data import moments
from dratio._data.dataset import SAMPLE_ROWS, Dataset
from dratio._data.moments import Moments
from dratio._data.problem import Problem
from dratio._data.targets.margin_terms import Matched
from dratio._engine.row_values import is_lazy
from dratio._read.names import key

MEAN = "(mean)"
_USUAL_ROWS, _MOST_ROWS = 2**14, 2**16
_MOST_CELLS = 2**20


def wanted_rows(source_rows: int | None) -> int:
    """How many random rows of each side the checks keep, at most, for a source of this size.

    Beyond the usual number, they grow with the root of its rows.
    """
    if source_rows is None:
        return _MOST_ROWS
    most = np.clip((_USUAL_ROWS * source_rows) ** 0.5, _USUAL_ROWS, _MOST_ROWS)
    return int(np.clip(4 * source_rows, SAMPLE_ROWS, most))


def joined(blocks: Sequence[Block]) -> Block:
    weights = np.concatenate([block.row_weights() for block in blocks])
    numbers = np.concatenate([row_numbers(block) for block in blocks])
    return Block(stack([block.rows for block in blocks]), weights, numbers=numbers)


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
    def of(cls, data: Dataset, rows: int = 0) -> "Side":
        """Up to `rows` are kept, if that is more than the usual sample."""
        exact, sample = data.moments(), data.sample()
        size = min(rows, _MOST_CELLS // data.layout.columns, exact.used_rows)
        if not data.in_memory and data.known.drawn is not None:
            size = min(size, data.known.drawn.block.size)  # More would need another read.
        more = data.sample(size).take(slice(sample.size, None)) if size > sample.size else None
        return cls(data.layout, exact, sample, more)

    def named(self, files: Sequence[str]) -> "Side":
        """Only the last part of a path is kept, since reports and models get passed on."""
        if not files:
            return self
        name = re.split(r"[/\\]", files[0].partition("?")[0].rstrip("/"))[-1]
        others = len(set(files)) - 1
        return replace(self, name=f"{name} and {others:,} more" if others else name)

    def kept(self) -> Block:
        """Every row that is kept."""
        return self.sample if self.more is None else joined([self.sample, self.more])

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
    clusters: Clusters | None = None
    """The clusters of the kept rows, if the design has any that matter."""

    @classmethod
    def gather(cls, problem: Problem, weights: Array, rows: int) -> "Evidence":
        """Up to `rows` of each side are kept. The others stay where they are."""
        source, target = problem.source, problem.target
        if target is None:
            table = _margin_table(cast(Matched, problem.margins), source.design_weights(), weights)
            return cls.of_margins(Side.of(source).named(problem.files[0]), weights, table)
        summing = moments.reduction(source.layout, source.side)
        weighted = cast(Moments, source.reweighted(weights).scan_once(summing, light=True))
        mine, theirs = map(
            Side.named, (Side.of(source, rows), Side.of(target, rows)), problem.files
        )
        found = cls(mine, theirs, weights, weighted.mean, weighted.variance)
        if is_lazy(weights):  # They remember these rows, so later checks need no cluster.
            found.reweighted(mine.kept())
        return found

    @classmethod
    def of_margins(cls, source: Side, weights: Array, table: pd.DataFrame) -> "Evidence":
        """Margins stand for a population without end, of which no row is known."""
        layout, unknown = source.layout, np.full(source.layout.features, np.nan)
        no_rows = Block(np.zeros((0, layout.columns)), np.zeros(0), numbers=np.zeros(0, np.int64))
        target = Side(layout, Moments(0, 0, 0, np.inf, 1.0, unknown, unknown, unknown), no_rows)
        return cls(source, target, weights, unknown, unknown, table)

    def in_clusters(self, mine: Array, theirs: Array | None) -> "Evidence":
        """With the cluster of each of the source's rows, and of the target's if it has any."""
        if not self.has_rows:
            return self
        source, target = self.source.kept(), self.target.kept()
        theirs = None if theirs is None else theirs[row_numbers(target)]
        return replace(
            self, clusters=Clusters.of(source, target, mine[row_numbers(source)], theirs)
        )

    @property
    def design_effects(self) -> Array:
        """For each column, the factor by which clusters raise the variance of a difference."""
        if self.clusters is None:
            return np.ones(self.source.layout.columns)
        return self.clusters.design_effects

    @property
    def has_rows(self) -> bool:
        """Whether the target has any. Without them, only its margins can be checked."""
        return self.target.moments.rows > 0

    def reweighted(self, block: Block) -> Block:
        """Some of the source's rows, under the final weights."""
        weights = self.weights[row_numbers(block)]
        return Block(block.rows, weights if weights.any() else None, numbers=block.numbers)

    def mean_differences(self) -> tuple[Array, Array]:
        """Before and after weighting: source less target, over the root of their mean variance."""
        source, target = self.source.moments, self.target.moments
        rounding = 1e-12 * np.maximum(np.abs(source.mean), np.abs(target.mean)) + 1e-300
        spread = np.sqrt((source.variance.clip(0) + target.variance.clip(0)) / 2)
        of_constants = np.maximum(np.abs(source.mean - target.mean) / 1e3, 1e9 * rounding)
        spread = np.where(spread > rounding, spread, of_constants)
        return (source.mean - target.mean) / spread, (self.weighted_mean - target.mean) / spread
