"""The rows and the response that every learner of the stack shares."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from dratio._core.arrays import stack
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix, record
from dratio._methods.folds import FOLDS, Folds
from dratio._numerics import screen
from dratio._numerics.response import Response

SUBFOLDS = 5
"""Each fold has so many. A model that stops early does so on the first of its training folds'."""
SCREENED = 64
"""A wider table is screened, down to the columns that beat chance."""
_FEWEST_SCREENED = 16
_SCREEN_CELLS = 2**22
SAMPLED_ROWS = 300_000
_SAMPLED_CELLS = 2**24


def sample_rows(layout: Layout) -> int:
    """The most rows of a sample that the stack's learners take."""
    return min(SAMPLED_ROWS, max(4096, _SAMPLED_CELLS // (1 if layout.sparse else layout.columns)))


@record
class Training:
    """The rows are in random order, so that any run of them is a random sample."""

    rows: Matrix
    layout: Layout
    response: Response
    subfolds: Array
    seed: int

    @classmethod
    def of_samples(cls, source: Block, target: Block, layout: Layout, seed: int) -> "Training":
        both = Folds.of(source, target, seed, FOLDS * SUBFOLDS)
        source, target = both.source, both.target
        ranks = [(np.arange(block.size) + 0.5) / block.size for block in (source, target)]
        subfolds = np.append(both.source_fold, both.target_fold)
        rows, response = stack([source.rows, target.rows]), Response.of_samples(source, target)
        order = np.argsort(np.concatenate(ranks), kind="stable")
        return cls(rows, layout, response, subfolds, seed).take(order)

    @property
    def size(self) -> int:
        return len(self.subfolds)

    @property
    def folds(self) -> Array:
        return self.subfolds % FOLDS

    @property
    def validation(self) -> Array:
        return self.subfolds < FOLDS

    def take(self, which: Array | slice) -> "Training":
        response, subfolds = self.response.take(which), self.subfolds[which]
        return replace(self, rows=self.rows[which], response=response, subfolds=subfolds)

    def mapped(self, function: Callable[[Matrix], Matrix]) -> "Training":
        return replace(self, rows=function(self.rows))

    def side(self, is_target: bool) -> Block:
        own = self.response.values == is_target
        return Block(self.rows[own], self.response.weights[own])

    @cached_property
    def strengths(self) -> Array:
        """How clearly each column goes with the response."""
        most = max(2000, _SCREEN_CELLS // self.layout.columns)
        part = self.take(slice(None if self.layout.sparse else most))
        residual, _ = part.response.newton_terms(np.zeros(part.size))
        return screen.strengths(part.rows, self.layout.levels, residual - residual.mean())

    def likeliest_columns(self) -> Array:
        if self.layout.columns <= SCREENED:
            return np.arange(self.layout.columns)
        return screen.strongest(self.strengths, _FEWEST_SCREENED, SCREENED)
