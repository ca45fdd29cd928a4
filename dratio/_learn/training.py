"""The rows and the response that every learner of the stack shares."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from dratio._core.arrays import stack
from dratio._core.layout import Layout
from dratio._core.records import Array, Block, Matrix, record
from dratio._learn.cancellation import Evening
from dratio._learn.folds import FOLDS, Folds
from dratio._numerics import screen
from dratio._numerics.response import Response

SUBFOLDS = 5
"""Each fold has so many. A model that stops early does so on the first of its training folds'."""
SCREENED = 64
"""A wider table is screened, down to the columns that beat chance."""
_FEWEST_SCREENED = 16
_SCREEN_CELLS = 2**22
"""Up to here each fold screens on its own, so that its held-out rows do not pick its columns."""
_SCREEN_ROWS = 7000
_MOST_PAIRED = 500
SAMPLED_ROWS = 300_000
_SAMPLED_CELLS = 2**24


def sample_rows(layout: Layout) -> int:
    """The most rows of a sample that the stack's learners take."""
    return min(SAMPLED_ROWS, max(4096, _SAMPLED_CELLS // (1 if layout.sparse else layout.columns)))


def _taken(rows: Matrix, which: Array | slice) -> Matrix:
    """A narrow table is kept by column, which is how the learners read it."""
    if isinstance(which, slice) or not isinstance(rows, np.ndarray) or rows.shape[1] > SCREENED:
        return rows[which]
    places = np.flatnonzero(which) if which.dtype == bool else which
    return np.ascontiguousarray(rows.T).take(places, axis=1).T


@record
class Training:
    """The rows are in random order, so that any run of them is a random sample."""

    rows: Matrix
    layout: Layout
    response: Response
    subfolds: Array
    seed: int
    screened: Array | None = None
    """The strengths on all folds together."""

    @classmethod
    def of_samples(cls, source: Block, target: Block, layout: Layout, seed: int) -> "Training":
        both = Folds.of(source, target, seed, FOLDS * SUBFOLDS)
        sides = both.source, both.target
        source, target = map(Evening.of(sides, layout), sides)
        ranks = [(np.arange(block.size) + 0.5) / block.size for block in (source, target)]
        subfolds = np.append(both.source_fold, both.target_fold)
        rows, response = stack([source.rows, target.rows]), Response.of_samples(source, target)
        order = np.argsort(np.concatenate(ranks), kind="stable")
        return cls(rows, layout, response, subfolds, seed).take(order).screened_once()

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
        rows = _taken(self.rows, which)
        return replace(self, rows=rows, response=response, subfolds=subfolds)

    def mapped(self, function: Callable[[Matrix], Matrix]) -> "Training":
        return replace(self, rows=function(self.rows))

    def side(self, is_target: bool) -> Block:
        own = self.response.values == is_target
        return Block(self.rows[own], self.response.weights[own])

    @cached_property
    def strengths(self) -> Array:
        """How clearly each column goes with the response."""
        if self.screened is not None:
            return self.screened
        residual, _ = self.response.newton_terms(np.zeros(self.size))
        residual, numbers = residual - residual.mean(), self.layout.levels == 0
        found = screen.strengths(self.rows, self.layout.levels, residual)
        is_paired = SCREENED < self.layout.columns <= _MOST_PAIRED and residual.any()
        if is_paired and isinstance(self.rows, np.ndarray) and numbers.any():
            paired = screen.product_strengths(self.rows[:, numbers], residual)
            found[numbers] = np.maximum(found[numbers], paired)
        return found

    def screened_once(self) -> "Training":
        """A large, wide table is screened for all folds at once. Only columns that beat chance are
        then taken, so that few are picked for their luck on the held-out rows."""
        is_wide = self.layout.columns > SCREENED and not self.layout.sparse
        is_large = self.size * self.layout.columns > _SCREEN_CELLS and self.size > 2 * _SCREEN_ROWS
        return replace(self, screened=self.strengths) if is_wide and is_large else self

    def likeliest_columns(self) -> Array:
        if self.layout.columns <= SCREENED:
            return np.arange(self.layout.columns)
        fewest = _FEWEST_SCREENED if self.screened is None else 1
        return screen.strongest(self.strengths, fewest, SCREENED)
