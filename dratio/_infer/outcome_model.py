"""The model of an outcome that what is known of the target allows.

Every estimate is that model's mean over the target, plus the weighted mean of its residuals. Only
the residuals are then subject to the source's sampling error.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from dratio._core.arrays import dense, effective_size
from dratio._core.layout import Layout
from dratio._core.records import Array, Matrix
from dratio._data import views
from dratio._data.dataset import Dataset
from dratio._data.design import Design
from dratio._data.moments import Moments
from dratio._data.problem import Problem
from dratio._infer import target_means
from dratio._infer.regression import Regression
from dratio._learn.stack import regression
from dratio._learn.stack.regression import MODELS, CrossFit

_MOST_WITH_TREES = 12
"""The most models of one outcome that get trees. With more, each is additive."""
_MOST_MODELS = 120
"""The most outcome models that one call fits. Further groups use the weights alone."""
_MOST_FEATURES = 300
_BATCH_CELLS = 2**22
"""Models share a pass over the target while their residuals fit in so many numbers."""


@dataclass(frozen=True)
class Fitted:
    """A model's residuals in the source, and its predictions in each of the target's groups."""

    residuals: Array
    leverage: Array
    means: Array
    variances: Array = field(default_factory=lambda: np.zeros(1))
    """The variances of those means, which come from the target being a sample."""
    target_rows: Array = field(default_factory=lambda: np.full(1, np.inf))
    """The effective number of the target's rows behind each mean."""
    sampled: Array = field(default_factory=lambda: np.zeros(0))
    """The centred predictions at a few random rows of the target."""


def fit(
    source: Dataset,
    outcome: Array,
    weights: Array,
    design: Design,
    seed: int,
    arms: Array | None = None,
    models: Sequence[str] = MODELS,
) -> CrossFit:
    """It learns from the rows that have a weight, and is most accurate where that is large.

    Rows count equally, which is the most precise, unless negative ones must cancel others.
    """
    if (least := weights.min()) > 0:
        counts = np.broadcast_to(1.0, len(weights))  # It takes no memory.
    else:
        counts = (weights != 0) * (source.design_weights() if least < 0 else 1.0)
    return regression.fit(source, outcome, counts, design.fold_units, arms, weights, models, seed)


def of_arms(
    source: Dataset,
    outcome: Array,
    arms: Sequence[Array],
    design: Design,
    seed: int,
    wanted: Sequence[int],
) -> dict[int, Array]:
    """Every row's outcome under some arms, from a mix of a model of both arms and the arm's own.

    The first learns more where the effect is simple, and the second where it is not.
    """
    treated, predictions = arms[1] != 0, {}
    pooled = fit(
        views.with_column(source, treated), outcome, arms[0] + arms[1], design, seed, treated
    )
    for arm in wanted:
        both = pooled.out_of_fold(views.with_column(source, np.full(len(treated), bool(arm))))
        step = fit(source, outcome, arms[arm], design, seed).out_of_fold(source) - both
        emphasis = np.abs(arms[arm]) * step
        share = emphasis @ (outcome - both) / (emphasis @ step or 1.0)
        predictions[arm] = both + np.clip(share, 0, 1) * step
    return predictions


def _constant(values: Array, shares: Array) -> Fitted:
    return Fitted(values - shares @ values, shares, np.array([shares @ values]))


def _cross_fitted(
    problem: Problem, variables: Iterable[Array], count: int, shares: Array, groups: Sequence[int]
) -> Iterator[Fitted]:
    source, variables = problem.source, iter(variables)
    learners = MODELS if count <= _MOST_WITH_TREES else ["additive"]
    while batch := list(islice(variables, max(_BATCH_CELLS // len(shares), 1))):
        functions = []
        for k, values in enumerate(batch):
            model = fit(source, values, shares, problem.design, problem.seed, None, learners)
            functions.append(model.average())
            batch[k] = values - model.out_of_fold(source)
        found = target_means.scan(problem, functions, groups)
        for k, residuals in enumerate(batch):
            residuals -= (mean := shares @ residuals)
            over_target = found.means[:, k] + mean, found.variances[:, k], found.effective_rows
            yield Fitted(residuals, shares, *over_target, found.sampled[:, k])


def _features(layout: Layout, chosen: Array, rows: Matrix) -> Array:
    return dense(layout.expand(rows)[:, chosen])


def _on_means(
    source: Dataset, target: Moments, variables: Iterable[Array], shares: Array
) -> Iterator[Fitted]:
    """A regression on the features that differ most, where only the target's means are known."""
    mine, most = source.moments(), min(_MOST_FEATURES, int(effective_size(shares)) // 10)
    spreads = np.sqrt(mine.variance + target.variance).clip(1e-300)
    chosen = np.argsort(-np.abs(mine.mean - target.mean) / spreads, kind="stable")[: max(most, 1)]
    regression = Regression(source.apply(partial(_features, source.layout, chosen)), shares)
    rows = np.array([target.effective_rows])
    for values in variables:
        mean, residuals = regression.fit(values, target.mean[chosen])
        spread = shares @ (values - residuals - shares @ values) ** 2
        yield Fitted(residuals, regression.leverage, np.array([mean]), abs(spread) / rows, rows)


def models(
    problem: Problem,
    variables: Iterable[Array],
    count: int,
    shares: Array,
    groups: Sequence[int] = (),
) -> Iterator[Fitted]:
    """A model for each of `count` variables in turn. `groups` are columns of the target's rows.

    Margins allow a regression on them, and rows a cross-fitted stack. With only the population's
    size known the model is a constant, and with nothing known it is 0.
    """
    if (margins := problem.margins) is not None:
        regression = Regression(margins.features(), shares)
        for values in variables:
            mean, residuals = regression.fit(values, margins.goals)
            yield Fitted(residuals, regression.leverage, np.array([mean]))
    elif problem.target_moments is not None:
        yield from _on_means(problem.source, problem.target_moments, variables, shares)
    elif problem.target is not None and (groups or count <= _MOST_MODELS):
        yield from _cross_fitted(problem, variables, count, shares, groups)
    elif problem.target is not None or problem.population != problem.source.moments().mass:
        yield from (_constant(values, shares) for values in variables)
    else:
        yield from (Fitted(values, shares, np.zeros(1)) for values in variables)
