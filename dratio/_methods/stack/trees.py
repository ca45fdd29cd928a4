"""The tree learners: boosted trees, and the few of their rules that stand up to a refit.

Boosting finds where the steps are, but fits noise before it has reached their full height. The
refit picks the rules that matter, beside the additive model's curves, and gives them full height.
"""

from dataclasses import replace

import numpy as np

from dratio._core.arrays import dense
from dratio._core.records import Array, Matrix, record
from dratio._methods.stack.additive import Additive, Effects
from dratio._methods.stack.coordinates import Coordinate, column_of
from dratio._methods.stack.logistic import hessian_of, level_codes, newton_terms
from dratio._methods.stack.training import Labels, Score, Training
from dratio._numerics.trees import bins, boosting
from dratio._numerics.trees.boosting import Examples, Growth
from dratio._numerics.trees.forest import Forest

_FEW_LEVELS = 6
_GROWTH = Growth(rate=0.2, least_gain=4.0, patience=6, rounds=300)
_INTERACTION_INFORMATION = 2000
"""With less, trees that may split freely find more noise than interactions."""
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


def _level_ratios(codes: Array, levels: int, labels: Labels) -> Array:
    """Each level's log ratio, drawn towards 0 by a few rows."""
    target = np.bincount(codes, labels.weights * labels.is_target, levels + 1)
    source = np.bincount(codes, labels.weights, levels + 1) - target
    return np.log((target * np.exp(-labels.prior) + 5) / (source + 5))


def _recode(training: Training, column: int) -> tuple[Effects, Array]:
    """A category as its levels' log ratios; and those at the training rows, from other folds.

    A tree that may group many levels freely always finds some split by chance.
    """
    levels = training.layout.levels[column]
    codes, honest = level_codes(column_of(training.rows, column), levels), np.empty(training.size)
    for fold in np.unique(training.folds):
        own = training.folds == fold
        honest[own] = _level_ratios(codes[~own], levels, training.labels.take(~own))[codes[own]]
    return Effects(column, _level_ratios(codes, levels, training.labels)), honest


def _training_inputs(training: Training, columns: Array) -> tuple[Array, tuple[Effects, ...]]:
    inputs, recoded = np.ascontiguousarray(dense(training.rows[:, columns])), []
    for place in np.flatnonzero(training.layout.levels[columns] > _FEW_LEVELS):
        effects, inputs[:, place] = _recode(training, int(columns[place]))
        recoded.append(effects)
    return inputs, tuple(recoded)


def boost(training: Training, held_out: Training, columns: Array) -> tuple[TreeScore, Array]:
    """The trees, and each column's gain."""
    levels = training.layout.levels[columns]
    inputs, recoded = _training_inputs(training, columns)
    model = TreeScore(columns, recoded, Forest.of([]), Additive(0.0, ()))
    bin_count = int(np.clip(training.labels.information / 20, 100, 1000))
    pooled = np.vstack([inputs, model.inputs(held_out.rows)])
    binned = bins.cut(pooled, np.where(levels > _FEW_LEVELS, 0, levels), bin_count)

    def examples(part: Training, own: slice) -> Examples:
        offset = np.full(part.size, training.labels.prior)
        return Examples(binned.take(own), 1.0 * part.labels.is_target, part.labels.weights, offset)

    seen = examples(training, slice(training.size))
    unseen = examples(held_out, slice(training.size, None))
    free_every = 3 if training.labels.information > _INTERACTION_INFORMATION else 0
    growth = replace(_GROWTH, seed=training.seed, free_every=free_every)
    boosted = boosting.boost(seen, growth, unseen)
    gains = np.zeros(training.layout.columns)
    gains[columns] = boosted.gains
    return replace(model, forest=boosted.forest), gains


def _stepwise(hessian: Array, pull: Array, chosen: list[int]) -> list[int]:
    """Add and drop features of a quadratic loss until each one's gain is as it should be."""
    for _ in range(200):
        inverse = np.linalg.inv(hessian[np.ix_(chosen, chosen)])
        theta, crossed = inverse @ pull[chosen], hessian[:, chosen]
        kept_gains = theta**2 / inverse.diagonal()
        kept_gains[0] = np.inf  # The intercept stays.
        if kept_gains.min() < 0.99 * _RULE_GAIN:
            chosen.pop(int(kept_gains.argmin()))
            continue
        unexplained = hessian.diagonal() - ((crossed @ inverse) * crossed).sum(axis=1)
        gains = (pull - crossed @ theta) ** 2 / np.maximum(unexplained, 1e-3)
        gains[chosen] = 0.0
        if gains.max() < _RULE_GAIN:
            break
        chosen.append(int(gains.argmax()))
    return chosen


def _quadratic(features: Array, labels: Labels, score: Array) -> tuple[Array, Array]:
    """The Hessian and the linear term of the loss about this score, with a weak ridge."""
    working, curvature = newton_terms(labels, score, np.zeros_like(score))
    hessian = hessian_of(features, curvature, len(score))
    hessian += np.diag(1e-5 * hessian.diagonal() + 1.0)
    return hessian, working.astype(np.float32) @ features


def _refined(features: Array, labels: Labels, theta: Array) -> Array:
    """A few damped Newton steps from theta."""
    for _ in range(3):
        score = features @ theta
        step = np.linalg.solve(*_quadratic(features, labels, score)) - theta
        theta = theta + step / max(1.0, float(np.abs(features @ step).max()))
    return theta


def _sparse_fit(features: Array, labels: Labels, start: Array) -> Array:
    """Logistic coefficients, most of them 0. The last feature is the constant."""
    chosen, score = [features.shape[1] - 1], start
    # On many rows the trees' own score is close enough to choose by at once.
    for _ in range(2 if len(score) < 20_000 else 1):
        hessian, pull = _quadratic(features, labels, score)
        chosen = _stepwise(hessian, pull, chosen)
        own = features.take(chosen, axis=1)
        nearest = np.linalg.lstsq(own[:5000], start[:5000], rcond=1e-4)[0]
        theta = _refined(own, labels, nearest)
        score = own @ theta
    return np.bincount(chosen, theta, features.shape[1])


def refit(training: Training, trees: TreeScore, additive: Additive) -> TreeScore:
    """The rules learner."""
    training = training.take(slice(_RULE_ROWS))
    inputs, _ = _training_inputs(training, trees.columns)
    forest, nodes = trees.forest, trees.forest.children(_RULE_TREES)
    curves = [term for term in additive.terms if isinstance(term, Coordinate)]
    features = np.zeros((training.size, len(nodes) + len(curves) + 1), np.float32)
    forest.passes(inputs, _RULE_TREES, nodes, features)
    for place, curve in enumerate(curves, len(nodes)):
        features[:, place] = curve(training.rows)
    features[:, -1] = 1.0
    theta = _sparse_fit(features, training.labels, forest(inputs))
    factors = theta[len(nodes) : -1]
    kept = [replace(c, values=f * c.values) for c, f in zip(curves, factors, strict=True) if f]
    rules = forest.rescored(nodes, theta[: len(nodes)])
    return replace(trees, forest=rules, rest=Additive(float(theta[-1]), tuple(kept)))
