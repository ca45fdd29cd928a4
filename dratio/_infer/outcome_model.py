"""Models of an outcome, each suited to what is known of the target.

Every estimate is that model's mean over the target, plus the weighted mean of its residuals. Only
the residuals are then subject to the source's sampling error.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np

from dratio._core.arrays import dense, effective_size
from dratio._core.layout import Layout
from dratio._core.records import Array, Matrix
from dratio._data import views
from dratio._data.dataset import Dataset
from dratio._data.design import Design, TargetDesign
from dratio._data.moments import Moments
from dratio._data.problem import Parts, Problem
from dratio._data.targets.margin_terms import Matched
from dratio._engine.indexing import appended
from dratio._engine.row_values import full
from dratio._infer import target_means
from dratio._infer.intervals import Estimate
from dratio._infer.regression import Regression
from dratio._learn.stack import regression
from dratio._learn.stack.regression import MODELS, CrossFit

_MOST_WITH_TREES = 12
"""The most models of one outcome that use trees. If there are more, all are additive."""
_MOST_MODELS = 120
"""The most models for groups that the target lacks. With more, the weights are used alone."""
_MOST_FEATURES = 300
_BATCH_CELLS = 2**22
"""Models share a pass over the target while their residuals fit in this many numbers."""


@dataclass(frozen=True)
class Surveyed:
    """A model's prediction at each row of a target that has a design."""

    values: Array
    places: Array
    """The place of each row's group among the target's."""
    target: TargetDesign

    def added_to(self, mean: Estimate, place: int, population: float | None) -> Estimate:
        """Add the target's sampling error to an estimate.

        For a total, pass the `population`'s size.

        The group's size is then estimated too, and so is a population that is the weights' sum.
        """
        weights = self.target.weights
        shares = weights * (self.places == place)
        shares /= shares.sum()
        influence = shares * (self.values - shares @ self.values)
        if population is not None:
            whole = 0 if np.isclose(population, weights.sum()) else weights / weights.sum()
            influence += (mean.value + mean.correction) * (shares - whole)
        return mean.plus_survey(influence, shares, self.target)


@dataclass(frozen=True)
class Fitted:
    """A model's residuals in the source, and its predictions in each of the target's groups."""

    residuals: Array
    leverage: Array
    means: Array
    variances: Array = field(default_factory=lambda: np.zeros(1))
    """The variances of the predictions' means, which come from the target being a sample."""
    target_rows: Array = field(default_factory=lambda: np.full(1, np.inf))
    """The effective number of the target's rows behind each mean."""
    sampled: Array = field(default_factory=lambda: np.zeros(0))
    """The centred predictions at a few random rows of the target."""
    surveyed: Surveyed | None = None
    """The predictions in a target with clusters or strata. They then give its sampling error."""

    @property
    def target_errors(self) -> Array:
        """The parts of the sampling error of a target of one group.

        The inner product of two models' parts is their covariance.
        """
        sampled = self.sampled if len(self.sampled) else np.ones(1)
        return np.asarray(sampled * np.sqrt(self.variances[0] / (sampled @ sampled or 1.0)))

    def with_target_error(self, mean: Estimate, population: float | None) -> Estimate:
        """Add the sampling error of a target of one group.

        For a total, pass the `population`'s size.
        """
        if self.surveyed is not None:
            return self.surveyed.added_to(mean, 0, population)
        mean = replace(mean, errors=appended(mean.errors, self.target_errors))
        return mean.plus_target(self.variances[0], self.target_rows[0])


def fit(
    source: Dataset,
    outcome: Array,
    weights: Array,
    design: Design,
    seed: int,
    arms: Array | None = None,
    models: Sequence[str] = MODELS,
) -> CrossFit:
    """Cross-fit a model of the outcome to the rows that have a weight.

    The model is most accurate where the weights are large.

    Rows count equally, which is the most precise, unless negative ones must cancel others.
    """
    if (least := weights.min()) > 0:
        counts = full(weights, 1.0)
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
    """Predict every row's outcome in some arms, mixing a model of both arms with the arm's own.

    The first learns more where the effect is simple, and the second where it is not.
    """
    treated, predictions = arms[1] != 0, {}
    pooled = fit(
        views.with_column(source, treated), outcome, arms[0] + arms[1], design, seed, treated
    )
    for arm in wanted:
        both = pooled.out_of_fold(views.with_column(source, full(treated, bool(arm))))
        step = fit(source, outcome, arms[arm], design, seed).out_of_fold(source) - both
        emphasis = np.abs(arms[arm]) * step
        share = emphasis @ (outcome - both) / (emphasis @ step or 1.0)
        predictions[arm] = both + np.clip(share, 0, 1) * step
    return predictions


def _constant(values: Array, shares: Array) -> Fitted:
    return Fitted(values - shares @ values, shares, np.array([shares @ values]))


def _batches(variables: Iterable[Array], rows: int) -> Iterator[list[Array]]:
    variables = iter(variables)
    while batch := list(islice(variables, max(_BATCH_CELLS // rows, 1))):
        yield batch


def _cross_fitted(
    problem: Problem, variables: Iterable[Array], count: int, shares: Array, groups: Sequence[int]
) -> Iterator[Fitted]:
    source, survey = problem.source, problem.target_design
    learners = MODELS if count <= _MOST_WITH_TREES else ["additive"]
    places = target_means.places_of_rows(problem, groups) if survey else np.zeros(0)
    for batch in _batches(variables, len(shares)):
        functions = []
        for k, values in enumerate(batch):
            model = fit(source, values, shares, problem.design, problem.seed, None, learners)
            functions.append(model.average())
            batch[k] = values - model.out_of_fold(source)
        found = target_means.scan(problem, functions, groups)
        for k, residuals in enumerate(batch):
            residuals -= (mean := shares @ residuals)
            over_target = found.means[:, k] + mean, found.variances[:, k], found.effective_rows
            rows = None
            if survey is not None:
                rows = Surveyed(target_means.at_rows(problem, functions[k]), places, survey)
            yield Fitted(residuals, shares, *over_target, found.sampled[:, k], rows)


def _on_margins(
    problem: Problem, margins: Matched, variables: Iterable[Array], count: int, shares: Array
) -> Iterator[Fitted]:
    """Regress each variable on the margins.

    If a target survey stands beside the margins, the residuals carry its sampling error.
    """
    regression = Regression(margins.features(), shares)
    for values in variables:
        mean, residuals = regression.fit(values, margins.goals)
        surveyed = None
        if problem.target_design is not None and problem.target is not None:
            surveyed = next(_cross_fitted(problem, [residuals], count, shares, ())).surveyed
        yield Fitted(residuals, regression.leverage, np.array([mean]), surveyed=surveyed)


def _surveyed_in_parts(
    target: TargetDesign, parts: Parts, fits: Sequence[Fitted | None], sizes: Array
) -> Surveyed:
    """Predictions whose mean over the whole target has the error of the parts' joint mean."""
    values, weights = np.zeros(len(target.weights)), target.weights / target.weights.sum()
    for part, own, size in zip(parts.each, fits, sizes, strict=True):
        if own is not None and own.surveyed is not None:
            rows = slice(None) if part.target_rows is None else part.target_rows
            centered = own.surveyed.values - np.average(own.surveyed.values, weights=weights[rows])
            level = own.means[0] if parts.are_scaled else 0.0
            values[rows] += (centered + level) * size / weights[rows].sum()
    return Surveyed(values, np.zeros(len(values), np.int16), target)


def _joined(problem: Problem, parts: Parts, fits: Sequence[Fitted | None], shares: Array) -> Fitted:
    """One model of all rows from each part's own. A part whose variable is all 0 has none."""
    sizes = np.array([shares[part.rows].sum() for part in parts.each])
    means = np.array([0.0 if own is None else own.means[0] for own in fits])
    residuals, leverage, mean = np.zeros(len(shares)), np.zeros(len(shares)), sizes @ means
    # Unless the target sets the parts' sizes, those vary from sample to sample too.
    center = 0.0 if problem.population == problem.source.moments().mass else mean
    for part, own, level in zip(parts.each, fits, means, strict=True):
        residuals[part.rows] = 0.0 if parts.are_scaled else level - center
        if own is not None:
            residuals[part.rows] += own.residuals
            leverage[part.rows] = own.leverage
    found = Fitted(residuals, leverage, np.array([mean if parts.are_scaled else center]))
    if (survey := problem.target_design) is not None:
        return replace(found, surveyed=_surveyed_in_parts(survey, parts, fits, sizes))
    errors = np.zeros((len(fits), target_means.SAMPLED_ROWS))
    rows = np.array([np.inf if own is None else own.target_rows[0] for own in fits])
    for k, own in enumerate(fits):
        if own is not None:
            errors[k, : len(own.target_errors)] = sizes[k] * own.target_errors
    if parts.have_one_target or np.isinf(rows).all():
        sampled, effective = errors.sum(axis=0), rows.min()
    else:
        counted = sizes * np.isfinite(rows)
        effective = counted.sum() ** 2 / (counted**2 @ (1 / rows))
        between = np.sqrt(sizes * counted.sum() / effective) * (means - mean) * parts.are_scaled
        sampled = np.append(errors, between)
    variances = np.array([sampled @ sampled])
    return replace(found, variances=variances, target_rows=np.array([effective]), sampled=sampled)


def _in_parts(
    problem: Problem, parts: Parts, variables: Iterable[Array], count: int, shares: Array
) -> Iterator[Fitted]:
    """Fit a separate model in each group that was weighted on its own."""
    for batch in _batches(variables, len(shares)):
        needed = [
            [k for k, values in enumerate(batch) if values[part.rows].any()]
            if shares[part.rows].sum() > 0
            else []
            for part in parts.each
        ]
        fitted, fits = count * sum(map(len, needed)) // len(batch), []
        for part, own in zip(parts.each, needed, strict=True):
            weights = shares[part.rows] / (shares[part.rows].sum() or 1.0)
            alone = replace(part.problem, seed=problem.seed)
            found = models(alone, (batch[k][part.rows] for k in own), fitted, weights)
            fits.append(dict(zip(own, found, strict=False)))
        for k in range(len(batch)):
            yield _joined(problem, parts, [own.get(k) for own in fits], shares)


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
    if problem.parts is not None:
        yield from _in_parts(problem, problem.parts, variables, count, shares)
    elif problem.margins is not None:
        yield from _on_margins(problem, problem.margins, variables, count, shares)
    elif problem.target_moments is not None:
        yield from _on_means(problem.source, problem.target_moments, variables, shares)
    elif problem.target is not None and (groups or problem.target_design or count <= _MOST_MODELS):
        yield from _cross_fitted(problem, variables, count, shares, groups)
    elif problem.target is not None or problem.population != problem.source.moments().mass:
        yield from (_constant(values, shares) for values in variables)
    else:
        yield from (Fitted(values, shares, np.zeros(1)) for values in variables)
