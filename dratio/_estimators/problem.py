"""A source and a target under one encoding, with the passes that every estimator needs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dratio._core.arrays import stack, stored_as
from dratio._core.errors import InputError, warn
from dratio._core.records import Array, Block, Matrix
from dratio._data import overview as survey
from dratio._data.encoding import Encoding
from dratio._data.overview import Draw, Survey
from dratio._data.sample import split_like
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.graph import Pass
from dratio._engine.run import counted, join, run
from dratio._methods import members

SAMPLE_ROWS = 4096
_SAMPLE_CELLS = 2**23
_SINGLE_PRECISION_WORK = 2**30


def _itself(_: None, block: Block) -> list[Block]:
    return [block]


def _design_weights(_: None, block: Block) -> list[Array]:
    return [block.row_weights()]


def _evaluate(function: Callable[[Matrix], Array], block: Block) -> list[Array]:
    return [function(block.rows)]


def evaluate(blocks: Blocks, function: Callable[[Matrix], Array], name: str) -> Array:
    """A function of each row."""
    return np.concatenate(run(blocks, Pass(name, _evaluate, join, function), light=True)[0] or [[]])


class Side:
    """One sample's numeric blocks, and what passes over them have found."""

    def __init__(self, blocks: Blocks, width: int, is_sparse: bool, seed: int) -> None:
        self.blocks, self.width, self.sparse, self.seed = blocks, width, is_sparse, seed
        self._survey: Survey | None = None

    @property
    def rows(self) -> int:
        self.blocks = counted(self.blocks)
        return self.blocks.rows or 0

    def _survey_pass(self, size: int) -> Pass:
        if not self.sparse:
            size = min(size, max(500, _SAMPLE_CELLS * (1 + (size > SAMPLE_ROWS)) // self.width))
        draw = Draw(size, self.seed, self.blocks.rows, self.sparse)
        return Pass("survey", survey.on_block, survey.merge, draw)

    def _found(self, part: Any) -> Any:
        if part is None:
            raise InputError(
                f"The {self.blocks.side} has no rows, or all its weights are zero. Check its "
                "filter."
            )
        return part

    def survey(self, size: int = SAMPLE_ROWS) -> Survey:
        """Unknown sizes are counted first, so that the sample does not depend on the chunks."""
        if self._survey is None or self._survey.limit < self._survey_pass(size).given.size:
            self.blocks = counted(self.blocks)
            self._survey = self._found(run(self.blocks, self._survey_pass(size), light=True)[0])
        return self._survey

    def sample(self, size: int = SAMPLE_ROWS) -> Block:
        """A bounded sample, in random order."""
        return self.survey(max(size, SAMPLE_ROWS)).sample(size)

    def stand_in(self, found: Survey) -> None:
        """Use this survey in place of one made from the blocks."""
        self._survey = replace(found, limit=2**62)

    def reduce(self, step: Pass) -> Any:
        """Run a pass. If there is no survey yet, it is made from the same read."""
        if self._survey is not None:
            return self._found(run(self.blocks, step)[0])
        part, found = run(self.blocks, step, self._survey_pass(SAMPLE_ROWS))
        self._survey = self._found(found)
        return part

    @cached_property
    def whole(self) -> Block:
        """Every row, in this process."""
        blocks = self._found(run(self.blocks, Pass("collect", _itself, join), light=True)[0])
        rows = stack([block.rows for block in blocks])
        weights = None if blocks[0].weights is None else np.concatenate([b.weights for b in blocks])
        whole = Block(stored_as(rows, self.sparse), weights)
        self._found(whole.mass or None)
        return whole

    @cached_property
    def design_weights(self) -> Array:
        """Scaled to a mean of 1."""
        if self.survey().effective_rows == self.rows:
            return np.ones(self.rows)
        weights = np.concatenate(
            run(self.blocks, Pass("weights", _design_weights, join), light=True)[0]
        )
        return weights / weights.mean()

    def moments_under(self, weights: Array) -> tuple[Array, Array]:
        blocks = replace(self.blocks, weights=split_like(weights, self.blocks))
        found = run(blocks, replace(self._survey_pass(1), name="balance"), light=True)[0]
        return found.mean, found.variance


def held(block: Block, side: str) -> Blocks:
    """A block that is already checked, as a sample of one chunk."""
    weights = None if block.weights is None else Chunks.of_values([block.weights])
    return Blocks(side, Chunks.of_values([block.rows]), [block.size], weights)


class Problem:
    def __init__(
        self, encoding: Encoding, source: Blocks, target: Blocks, is_sparse: bool, seed: int
    ) -> None:
        self.encoding, self.seed = encoding, seed
        self.source = Side(source, encoding.width, is_sparse, seed)
        self.target = Side(target, encoding.width, is_sparse, seed)

    def noise(self) -> float:
        """1/n + 1/m, in effective rows."""
        return sum(1 / side.survey().effective_rows for side in (self.source, self.target))

    def members(self, asked: int | None) -> int | None:
        """How many members the target's rows are dealt to, or None for one in each chunk."""
        if asked is None:
            return (
                members.default_count(self.target.rows)
                if self.target.blocks.chunks.in_memory
                else None
            )
        if asked > self.target.rows > 0:
            raise InputError(
                f"n_members={asked} is more than the target's {self.target.rows} rows. Use fewer."
            )
        return asked

    def warn_if_sorted(self) -> None:
        if (column := survey.sorted_column(self.target.survey())) is not None:
            warn(
                f"The target's chunks differ in column {self.encoding.origins()[column]!r}, as if "
                "it "
                "were sorted. An ensemble needs each part to be a random sample: set n_members=20 "
                "to deal the rows out at random, or use KMM, which does not depend on the order."
            )

    def precision(self, dtype: str, points: int) -> str:
        """Small jobs stay in float64, which costs them little. The choice ignores the chunking."""
        work = points * (self.target.blocks.rows or 0) * (self.encoding.width + 16)
        return "float64" if dtype == "auto" and work < _SINGLE_PRECISION_WORK else dtype
