"""The learner of boosted trees."""

import numpy as np

from dratio._core.arrays import column_of, dense
from dratio._core.records import Array, Matrix, record
from dratio._learn.terms import Additive, Effects, Score, level_codes
from dratio._learn.training import Training
from dratio._numerics import screen
from dratio._numerics.trees import bins, boosting
from dratio._numerics.trees.boosting import Growth
from dratio._numerics.trees.forest import Forest

_FEW_LEVELS = 6
_LEVEL_SHRINKAGE = 3.0
"""Draws a level's effect towards 0, as a few rows would."""
_LENIENCE = 2.0
"""A split that chance might have given does little harm, since it gets a share of its height."""
_OUTCOME_BAR = 0.3
"""The share of the usual bar for an outcome, whose model errs by bias more than by noise."""
_OUTCOME_ROWS = 75_000
"""Of a fold. Beyond it the rounds find the fine structure, and large trees are slow to predict."""


@record
class TreeScore(Score):
    columns: Array
    recoded: tuple[Effects, ...]
    """These categories reach the trees as numbers."""
    forest: Forest
    rest: Additive

    def inputs(self, rows: Matrix) -> Array:
        values = np.ascontiguousarray(dense(rows[:, self.columns]))
        for effects in self.recoded:
            values[:, np.searchsorted(self.columns, effects.column)] = effects(rows)
        return values

    def __call__(self, rows: Matrix) -> Array:
        return self.forest(self.inputs(rows)) + self.rest(rows)


def _recode(training: Training, column: int) -> tuple[Effects, Array]:
    """A category as its levels' effects; and those at the training rows, from other folds.

    A tree that may group many levels freely always finds some split by chance.
    """
    levels, folds = training.layout.levels[column], training.folds
    codes = level_codes(column_of(training.rows, column), levels)
    cells, shape = folds * (levels + 1) + codes, (folds.max() + 1, levels + 1)
    sums, curvatures = (
        np.bincount(cells, terms, np.prod(shape)).reshape(shape)
        for terms in training.response.newton_terms(np.zeros(training.size))
    )
    total, curvature = sums.sum(axis=0), curvatures.sum(axis=0) + _LEVEL_SHRINKAGE
    return Effects(column, total / curvature), ((total - sums) / (curvature - curvatures)).flat[
        cells
    ]


def _training_inputs(training: Training, columns: Array) -> tuple[Array, tuple[Effects, ...]]:
    inputs, recoded = np.ascontiguousarray(dense(training.rows[:, columns])), []
    for place in np.flatnonzero(training.layout.levels[columns] > _FEW_LEVELS):
        effects, inputs[:, place] = _recode(training, int(columns[place]))
        recoded.append(effects)
    return inputs, tuple(recoded)


def boost(training: Training, start: Additive) -> tuple[TreeScore, Array]:
    """Trees that add to `start`, and each column's gain."""
    columns = training.likeliest_columns()
    levels, offset = training.layout.levels[columns], start(training.rows)
    inputs, recoded = _training_inputs(training, columns)
    bin_count = int(np.clip(training.response.information / 20, 100, 1000))
    binned = bins.cut(inputs, np.where(levels > _FEW_LEVELS, 0, levels), bin_count)
    growth = Growth(rate=0.3, least_gain=screen.chance(len(columns)) - _LENIENCE)
    if training.response.loss == "squared" and training.size <= _OUTCOME_ROWS:
        growth = Growth(rate=0.25, leaves=16, least_gain=_OUTCOME_BAR * growth.least_gain)
    boosted = boosting.boost(binned, training.response, growth, offset)
    gains = np.zeros(training.layout.columns)
    gains[columns] = boosted.gains
    return TreeScore(columns, recoded, boosted.forest, start), gains
