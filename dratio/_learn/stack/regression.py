"""The stack's learners with a squared loss: a cross-fitted model of an outcome."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.optimize import nnls

from dratio._core.arrays import effective_size
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Matrix, record
from dratio._data.dataset import Dataset
from dratio._data.units import fold_of
from dratio._data.views import WithValues, with_values
from dratio._engine import progress
from dratio._engine.row_values import by_rows, is_lazy, kept, numbers
from dratio._learn.folds import FOLDS
from dratio._learn.rounds.fitting import LEAST_ROWS
from dratio._learn.rounds.outcome import of_halves
from dratio._learn.stack import tasks
from dratio._learn.stack.stack import Stack
from dratio._learn.terms import Score
from dratio._learn.training import SCREENED, SUBFOLDS, Training, sample_rows
from dratio._numerics.response import Response

MODELS = ("additive", "trees", "corrected")
_LEAST_FOLD_ROWS = 2
_SMALLEST_SHARE = 0.02


def _predict(models: Sequence[Score], centers: Array, scale: float, block: WithValues) -> Array:
    out = np.zeros(block.size)
    for number, model in enumerate(models):
        rows = np.flatnonzero(block.values == number)
        out[rows] = model(block.rows[rows])
    return np.asarray(centers[block.values] + scale * out)


@record
class CrossFit:
    models: tuple[Stack, ...]
    """Of the standardised outcome. Each has seen no row of the fold with its number."""
    centers: Array
    scale: float
    folds: Array
    """Of each row."""

    def out_of_fold(self, rows: Dataset) -> Array:
        """At the rows that it was fitted to, or at the same rows with some values changed."""
        function = partial(_predict, self.models, self.centers, self.scale)
        return with_values(rows, self.folds).apply_to_blocks(function, "outcome")

    def average(self) -> "Average":
        factors = defaultdict[Score, float](float)  # Two folds may share a score.
        for model in self.models:
            for score, factor in zip(model.scores, model.factors, strict=True):
                factors[score] += factor * self.scale / len(self.models)
        return Average(Stack.of(factors, factors.values()), float(self.centers.mean()))


@record
class Average:
    """The mean of the folds' models, for new rows."""

    stack: Stack
    center: float

    def __call__(self, rows: Matrix) -> Array:
        return self.center + self.stack(rows)


def _convex_mix(predictions: Array, outcome: Array, weights: Array) -> Array:
    """The convex combination with the least squared error where the weights are large."""
    weights = np.minimum(weights, np.quantile(weights[weights > 0], 0.98))
    errors = (predictions - outcome[:, None]) * np.sqrt(weights)[:, None]
    gram = errors.T @ errors
    gram /= max(gram.diagonal().min(), 1e-12 * gram.max(), 1e-300)
    root = np.linalg.cholesky(gram + np.diag(1e-9 * gram.diagonal() + 1e-9)).T
    mix = nnls(np.vstack([root, np.ones(len(root))]), np.append(np.zeros(len(root)), 1.0))[0]
    mix[mix < _SMALLEST_SHARE * mix.sum()] = 0.0
    return np.asarray(mix / mix.sum())


@progress.plan(learning_the_outcome=1)
def fit(
    source: Dataset,
    outcome: Array,
    weights: Array,
    units: Array | None = None,
    strata: Array | None = None,
    emphasis: Array | None = None,
    models: Sequence[str] = MODELS,
    seed: int = 0,
) -> CrossFit:
    """Each array has a value for each row of the source. A row of weight 0 is only predicted.

    A unit, such as a cluster, stays in one fold, and each stratum is spread evenly over the folds.
    The models are mixed to be most accurate where `emphasis` is large.
    """
    is_used = weights != 0
    is_long = np.count_nonzero(is_used) > 2 * LEAST_ROWS  # Chance then spreads the strata evenly.
    strata = (
        None if is_long or is_lazy(weights) else ~is_used + 2 * (0 if strata is None else strata)
    )
    units = numbers(weights) if units is None else units
    subfolds = kept(by_rows(fold_of, units, FOLDS * SUBFOLDS, seed, strata).astype(np.int8))
    del units
    folds, standard = subfolds % FOLDS, np.where(is_used, outcome, 0.0)
    standard -= (center := float(weights @ standard / weights.sum()))
    standard /= (scale := float(np.average(standard**2, weights=np.abs(weights))) ** 0.5 or 1.0)
    learned_from = source if is_used.all() and not source.weighted else source.reweighted(weights)
    is_long &= "trees" in models
    sample = learned_from.sample((1 if is_long else 2) * sample_rows(source.layout))
    at, shares = (
        row_numbers(sample),
        weights[row_numbers(sample)] / weights[row_numbers(sample)].sum(),
    )
    response = Response(standard[at], shares * effective_size(shares), "squared")
    training = Training(sample.rows, source.layout, response, subfolds[at], seed)
    training = training.screened_once()
    # The last column is each fold's mean of the other folds, which needs no model.
    sums, masses = (np.bincount(folds, terms, FOLDS) for terms in (weights * standard, weights))
    others = masses.sum() - masses
    means = np.divide(sums.sum() - sums, others, where=others > 0, out=np.zeros(FOLDS))
    if np.bincount(training.folds, minlength=FOLDS).min() < _LEAST_FOLD_ROWS or not models:
        return CrossFit((Stack(),) * FOLDS, center + scale * means, scale, folds)
    wide = ["linear"] if source.layout.columns > SCREENED else []
    network = ["network"] if "trees" in models and not is_long else []
    fits = list(tasks.fit_all(training, [*models, *wide, *network]).values())
    if is_long:
        halves = of_halves(source, standard, weights, folds % 2, training)
        fits.append([tasks.Fold(training, k, {}).judged(halves[k % 2]) for k in range(FOLDS)])
    scores = np.column_stack([tasks.out_of_fold(fits, training), means[training.folds]])
    mix = _convex_mix(scores, response.values, np.abs(shares if emphasis is None else emphasis[at]))
    used = np.flatnonzero(mix[:-1])
    stacks = [Stack.of([fits[k][fold].score for k in used], mix[used]) for fold in range(FOLDS)]
    return CrossFit(tuple(stacks), center + scale * mix[-1] * means, scale, folds)
