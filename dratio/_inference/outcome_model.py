"""A cross-fitted model of an outcome: a stack of ridge regressions and boosted trees."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from dratio._core.arrays import dense, spans
from dratio._core.hashing import uniforms
from dratio._core.records import Array, Matrix, record
from dratio._engine.reduction import given, join
from dratio._engine.run import run_each
from dratio._inference import additive
from dratio._inference.additive import Additive
from dratio._numerics.response import Response
from dratio._numerics.trees import bins
from dratio._numerics.trees.boosting import Growth, boost
from dratio._numerics.trees.forest import Forest

FOLDS = 5
_TRAINING_ROWS = 100_000
_TRAINING_CELLS = 2**23
_COLUMNS = 500
_ROWS_FOR_TREES = 40
_FIRST_TREES = Growth(rounds=80, rate=0.25, leaves=8, patience=8)
_SECOND_TREES = Growth(rounds=150, rate=0.15, leaves=8, patience=10)
MEMBERS = 5


@record
class FoldModel:
    """Its members are the mean, a linear model, an additive one, trees, and trees on top of the
    additive model. They work on the standardised outcome."""

    center: float
    scale: float
    columns: Array | None
    """Those that it uses, if the rows are too wide."""
    linear: Additive
    smooth: Additive
    trees: Forest
    corrections: Forest

    def _narrowed(self, rows: Matrix) -> Array:
        return dense(rows if self.columns is None else rows[:, self.columns])

    def members(self, rows: Matrix) -> Array:
        rows = self._narrowed(rows)
        smooth = self.smooth(rows)
        parts = 0 * smooth, self.linear(rows), smooth, self.trees(rows)
        values = np.column_stack([*parts, smooth + self.corrections(rows)])
        return self.center + self.scale * values

    def predict(self, rows: Matrix, mix: Array) -> Array:
        _, linear, smooth, trees, corrected = mix
        functions: list[Additive | Forest] = [
            self.linear,
            self.smooth,
            self.trees,
            self.corrections,
        ]
        shares = linear, smooth + corrected, trees, corrected
        out = np.zeros(rows.shape[0])
        for span in spans(len(out), 2**14):
            part = self._narrowed(rows[span])
            for share, function in zip(shares, functions, strict=True):
                if share:
                    out[span] += share * function(part)
        return self.center + self.scale * out


@record
class OutcomeModel:
    folds: tuple[FoldModel, ...]
    mix: Array

    @property
    def center(self) -> float:
        return self.folds[0].center

    def out_of_fold(self, rows: Matrix, folds: Array) -> Array:
        """At each row, the model that did not see that row's fold."""
        out = np.zeros(len(folds))
        for number, model in enumerate(self.folds):
            own = np.flatnonzero(folds == number)
            out[own] = model.predict(rows[own], self.mix)
        return out

    def average(self, rows: Matrix) -> Array:
        return np.asarray(np.mean([model.predict(rows, self.mix) for model in self.folds], axis=0))


@record
class Training:
    rows: Matrix
    levels: Array
    outcomes: Array
    """A column for each model."""
    folds: Array
    with_trees: bool


def _screened(rows: Matrix, outcome: Array, levels: Array) -> Array | None:
    """The categories, and the numbers that are most correlated with a centred outcome."""
    if rows.shape[1] <= _COLUMNS:
        return None
    if isinstance(rows, np.ndarray):
        rows = np.nan_to_num(rows)
    share = np.full(len(outcome), 1 / len(outcome))
    variance = np.maximum(share @ (rows * rows) - (share @ rows) ** 2, 1e-300)
    strength = np.where(levels > 0, np.inf, np.abs(outcome @ rows) / np.sqrt(variance))
    return np.sort(np.argsort(-strength, kind="stable")[:_COLUMNS])


def _fit_fold(training: Training, number: int) -> list[FoldModel]:
    outcome, out = training.outcomes[:, number // FOLDS], training.folds == number % FOLDS
    # With one cluster there is nothing else to learn from. Its answer gets no standard error.
    used = ~out if not out.all() else out
    center, scale = float(outcome[used].mean()), float(outcome[used].std()) or 1.0
    outcome = (outcome - center) / scale
    columns = _screened(training.rows[np.flatnonzero(used)], outcome[used], training.levels)
    rows = dense(training.rows if columns is None else training.rows[:, columns])
    levels = training.levels if columns is None else training.levels[columns]
    own = np.asfortranarray(rows[used])
    terms = additive.terms_of(own, levels)
    linear, none = additive.fit(own, outcome[used], terms), Forest.of([])
    if not training.with_trees or used.sum() < _ROWS_FOR_TREES or not out.any():
        return [FoldModel(center, scale, columns, linear, linear, none, none)]

    binned, response = (
        bins.cut(own, levels, 100),
        Response(outcome[used], np.ones(len(own)), "squared"),
    )
    validation = np.arange(len(own)) % 5 == 0
    trees = boost(binned, response, _FIRST_TREES, None, validation)
    smooth = additive.fit(own, outcome[used], terms, trees.gains)
    corrections = boost(binned, response, _SECOND_TREES, smooth(own), validation)
    return [FoldModel(center, scale, columns, linear, smooth, trees.forest, corrections.forest)]


def training_rows(candidates: Array, width: int) -> Array:
    """A bounded random part of these row numbers, in order."""
    most = min(_TRAINING_ROWS, _TRAINING_CELLS // min(width, _COLUMNS))
    return np.sort(candidates[np.argsort(uniforms(candidates, 1))[:most]])


def fit_folds(training: Training) -> list[tuple[FoldModel, ...]]:
    """For each outcome, a model for each fold. Every one of them is a task."""
    count = FOLDS * training.outcomes.shape[1]
    models = run_each("outcome", given(training), _fit_fold, join, count)
    return [tuple(models[span]) for span in spans(count, FOLDS)]


def members_out_of_fold(models: Sequence[FoldModel], rows: Matrix, folds: Array) -> Array:
    out = np.zeros((len(folds), MEMBERS))
    for number, model in enumerate(models):
        own = np.flatnonzero(folds == number)
        for span in spans(len(own), 2**14):
            out[own[span]] = model.members(rows[own[span]])
    return out


def best_mix(predictions: Array, outcome: Array, weights: Array) -> Array:
    """The convex combination with the least squared error where the weights are large."""
    weights = np.minimum(weights, np.quantile(weights[weights > 0], 0.98))
    errors = (predictions - outcome[:, None]) * np.sqrt(weights)[:, None]
    gram = errors.T @ errors
    gram /= max(gram.diagonal().min(), 1e-12 * gram.max(), 1e-300)
    root = np.linalg.cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-9)).T
    mix = nnls(np.vstack([root, np.ones(len(root))]), np.append(np.zeros(len(root)), 1.0))[0]
    mix[mix < 0.02 * mix.sum()] = 0.0
    return np.asarray(mix / mix.sum())


def fit(training: Training, weights: Array) -> list[OutcomeModel]:
    """A model for each outcome. The weights say where it should be accurate."""
    models = []
    for outcome, folds in zip(training.outcomes.T, fit_folds(training), strict=True):
        members = members_out_of_fold(folds, training.rows, training.folds)
        models.append(OutcomeModel(folds, best_mix(members, outcome, weights)))
    return models
