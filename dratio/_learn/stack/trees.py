"""The tree learners: boosted trees, and the few of their rules that stand up to a refit.

Boosting finds where the steps are, but fits noise before it has reached their full height. The
refit picks the rules that matter, beside the additive model's curves, and gives them full height.
"""

from dataclasses import replace

import numpy as np

from dratio._core.arrays import column_of, dense
from dratio._core.records import Array, Matrix, record
from dratio._learn.terms import Additive, Curve, Effects, Score, level_codes
from dratio._learn.training import Training
from dratio._numerics import glm, screen
from dratio._numerics.response import Response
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
_RULE_TREES = 14
_RULE_GAIN = 18.0
"""A rule is the best of thousands that the trees tried, so chance alone gives nearly this much."""
_RULE_ROWS = 200_000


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


def _stepwise(hessian: Array, linear: Array, chosen: list[int]) -> list[int]:
    """Add and drop features of a quadratic loss until each one's gain is as it should be."""
    for _ in range(200):
        inverse = np.linalg.inv(hessian[np.ix_(chosen, chosen)])
        theta, crossed = inverse @ linear[chosen], hessian[:, chosen]
        kept_gains = theta**2 / inverse.diagonal()
        kept_gains[0] = np.inf  # The intercept stays.
        if kept_gains.min() < 0.99 * _RULE_GAIN:
            chosen.pop(int(kept_gains.argmin()))
            continue
        unexplained = hessian.diagonal() - ((crossed @ inverse) * crossed).sum(axis=1)
        gains = (linear - crossed @ theta) ** 2 / np.maximum(unexplained, 1e-3)
        gains[chosen] = 0.0
        if gains.max() < _RULE_GAIN:
            break
        chosen.append(int(gains.argmax()))
    return chosen


def _quadratic(features: Array, response: Response, score: Array) -> tuple[Array, Array]:
    """The Hessian and the linear term of the loss about this score, with a weak ridge."""
    descent, curvature = response.in_units_of(response.dispersion(score)).newton_terms(score)
    hessian = glm.hessian_of(features, curvature, len(score))
    hessian += np.diag(1e-5 * hessian.diagonal() + 1.0)
    return hessian, (descent + curvature * score).astype(np.float32) @ features


def _refined(features: Array, response: Response, theta: Array) -> Array:
    """A few damped Newton steps from theta."""
    for _ in range(3):
        score = features @ theta
        step = np.linalg.solve(*_quadratic(features, response, score)) - theta
        theta = theta + step / max(1.0, float(np.abs(features @ step).max()))
    return theta


def _sparse_fit(features: Array, response: Response, start: Array) -> Array:
    """Coefficients, most of them 0. The last feature is the constant."""
    chosen, score = [features.shape[1] - 1], start
    # On many rows the trees' own score is close enough to choose by at once.
    for _ in range(2 if len(score) < 20_000 else 1):
        hessian, linear = _quadratic(features, response, score)
        chosen = _stepwise(hessian, linear, chosen)
        own = features.take(chosen, axis=1)
        nearest = np.linalg.lstsq(own[:5000], start[:5000], rcond=1e-4)[0]
        theta = _refined(own, response, nearest)
        score = own @ theta
    return np.bincount(chosen, theta, features.shape[1])


def refit(training: Training, trees: TreeScore, additive: Additive) -> TreeScore:
    """The rules learner."""
    training = training.take(slice(_RULE_ROWS))
    inputs, _ = _training_inputs(training, trees.columns)
    forest, nodes = trees.forest, trees.forest.children(_RULE_TREES)
    curves = [term for term in additive.terms if isinstance(term, Curve)]
    features = np.zeros((training.size, len(nodes) + len(curves) + 1), np.float32)
    forest.passes(inputs, _RULE_TREES, nodes, features)
    for place, curve in enumerate(curves, len(nodes)):
        features[:, place] = curve(training.rows)
    features[:, -1] = 1.0
    theta = _sparse_fit(features, training.response, forest(inputs))
    factors = theta[len(nodes) : -1]
    kept = [curve.times(f) for curve, f in zip(curves, factors, strict=True) if f]
    rules = forest.rescored(nodes, theta[: len(nodes)])
    return replace(trees, forest=rules, rest=Additive(float(theta[-1]), tuple(kept)))
