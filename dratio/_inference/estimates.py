"""The estimate for each column of an outcome in each group. `population.py` gives the principle."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Matrix
from dratio._diagnostics.reach import Reach
from dratio._diagnostics.verdict import Concern, Problem
from dratio._inference import outcome_model, target_means
from dratio._inference.design import Design
from dratio._inference.groups import Groups
from dratio._inference.intervals import Answer, Estimate, contrast, influence
from dratio._inference.population import KnownRows, Modelled, Population
from dratio._inference.regression import Regression
from dratio._inference.replicates import Replicates
from dratio._inference.statistics import Statistic
from dratio._inference.target_means import TargetMeans
from dratio._inference.variables import Outcome

Cell = tuple[int, int]
"""A column of the outcome, and a group."""
Estimates = Iterator[tuple[Cell, Estimate]]

_NOT_IN_SOURCE = "The source has no such rows with a known outcome and a weight above zero."
_NOT_IN_TARGET = "The target has no such rows."
_UNBALANCED = Concern(
    Problem.IMBALANCE,
    "The weights give the group under half, or over twice, its share of the target.",
)
_REPLICATES = 200
_WINDOW_ROWS = 20_000
"""Of the source, from which the variance of a group that only the target has is found."""
_ROWS_PER_FEATURE = 10
_MOST_FEATURES = 300
_BEYOND_SHARE = 0.05


@dataclass(frozen=True)
class Question:
    outcome: Outcome
    weights: Array
    """For each source row. Where a missing outcome has a weight, the answer is for the others."""
    groups: Groups
    statistic: Statistic
    reference: int | None = None
    """The group that the others are compared with."""

    @cached_property
    def overall(self) -> Array:
        return np.asarray(self.weights / self.weights.sum())

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.groups.keys)), key=lambda group: group != self.reference)

    @property
    def cells(self) -> list[Cell]:
        return [(k, group) for k in range(len(self.outcome.labels)) for group in self.order]

    def inside(self, group: int) -> Array:
        of_row, known = self.groups.of_row, self.outcome.known
        return known & (of_row == group) if len(of_row) else known

    def rows(self, group: int) -> int:
        return int(self.inside(group).sum())

    def shares(self, group: int) -> Array:
        """The weights of a group's rows, scaled to sum to 1. All are 0 if that cannot be."""
        weights = self.weights * self.inside(group)
        return np.asarray(weights / total if (total := weights.sum()) > 0 else 0 * weights)

    def described(self, mean: Estimate, rows: int, values: Array, shares: Array) -> Estimate:
        """With its kind, its rows, and the variance that simple random sampling would give it."""
        simple = shares @ (values - shares @ values) ** 2 / max(rows - 1, 1)
        is_share = self.outcome.is_share and not (self.statistic.is_total and mean.value > 0.5)
        return replace(
            mean, kind="share" if is_share else "mean", rows=rows, simple_variance=simple
        )

    def lacking(self, group: int, why: str) -> Estimate:
        return replace(Estimate.lacking(why), rows=self.rows(group))


def in_source_groups(question: Question, population: Population) -> Estimates:
    """The target does not say who is in a group, so each cell has a model of its own."""
    overall, statistic = question.overall, question.statistic

    def linearised(column: int, group: int) -> Array:
        """Its weighted mean over all rows has the error of the group's statistic."""
        inside, shares = question.inside(group), question.shares(group)
        values = statistic.variable(question.outcome.column(column), shares)
        if statistic.is_total:
            return np.asarray(inside * values)
        return np.asarray(inside * (values - shares @ values) / (overall @ inside or 1.0))

    cells = question.cells
    models = population.models((linearised(*cell) for cell in cells), len(cells), overall)
    for (column, group), model in zip(cells, models, strict=True):
        if not (shares := question.shares(group)).any():
            yield (column, group), question.lacking(group, _NOT_IN_SOURCE)
            continue
        outcome = question.outcome.column(column)
        values, over = statistic.variable(outcome, shares), shares
        weighted = 0.0
        if statistic.is_total:
            values, over = linearised(column, group), overall
            weighted = float(overall @ values)
        errors = influence(overall, model.residuals, np.maximum(model.leverage, shares))
        mean = Estimate.of(over @ values, errors, population.design, shares)
        mean = question.described(mean, question.rows(group), values, over)
        if statistic.is_total:
            mean = replace(mean, effective_rows=effective_size(overall))
        scale = np.sqrt(model.variances[0] / (model.sampled @ model.sampled or 1.0))
        mean = replace(
            mean.plus_target(model.variances[0], model.target_rows[0]),
            correction=model.means[0] + overall @ model.residuals - weighted,
            errors=np.append(mean.errors, scale * model.sampled),
        )
        yield (column, group), statistic.of_mean(mean, outcome, shares, population.size or 0.0)


@dataclass(frozen=True)
class TargetGroups:
    """The target's share in each group."""

    census: TargetMeans
    places: dict[int, int]
    size: float

    def finished(
        self, question: Question, group: int, mean: Estimate, model: Modelled
    ) -> tuple[Estimate, float]:
        """With the target's sampling error; and the size of the group."""
        place = self.places[group]
        variance, rows, share = (
            model.variances[place],
            model.target_rows[place],
            self.census.shares[place],
        )
        if question.statistic.is_total:
            variance += mean.value**2 * (1 - share) / rows
        return mean.plus_target(variance, rows), share * self.size


def _by_group(question: Question, column: int) -> Array:
    """The variable of one model for all groups. Each has its own quantile."""
    values = question.outcome.column(column)
    if question.statistic.quantile is None:
        return values
    variable, out = question.statistic.variable, np.zeros(len(values))
    for group in question.order:
        out += question.inside(group) * variable(values, question.shares(group))
    return out


def shared_models(question: Question, population: Population) -> Iterator[Modelled]:
    columns, positions = range(len(question.outcome.labels)), question.groups.positions or ()
    variables = (_by_group(question, column) for column in columns)
    return population.models(variables, len(columns), question.overall, positions)


def in_shared_groups(
    question: Question, models: Iterable[Modelled], target: TargetGroups, design: Design
) -> Estimates:
    """Both samples have the groups' columns, so each group is a problem of its own."""
    for column, model in enumerate(models):
        outcome, values = question.outcome.column(column), _by_group(question, column)
        for group in question.order:
            shares, place = question.shares(group), target.places.get(group)
            if place is None or not shares.any():
                why = _NOT_IN_TARGET if place is None else _NOT_IN_SOURCE
                yield (column, group), question.lacking(group, why)
                continue
            offset, value = shares @ model.residuals, shares @ values
            weight = question.overall @ question.inside(group) / target.census.shares[place]
            if question.statistic.is_total:
                value *= weight
            errors = influence(shares, model.residuals - offset, np.maximum(shares, model.leverage))
            mean = question.described(
                Estimate.of(value, errors, design, shares), question.rows(group), values, shares
            )
            mean = replace(mean, correction=model.means[place] + offset - value)
            mean, size = target.finished(question, group, mean, model)
            mean = mean if 0.5 < weight < 2 else mean.doubted(_UNBALANCED)
            yield (column, group), question.statistic.of_mean(mean, outcome, shares, size)


def _is_beyond(reach: Reach, rows: Matrix) -> Array:
    return reach.first_far_column(rows) >= 0


def window_functions(population: KnownRows) -> list[Callable[[Matrix], Array]]:
    """What `in_target_groups` needs the means of: being out of reach, and the features."""
    source = population.source
    sample = source.sample(_WINDOW_ROWS)
    beyond = partial(_is_beyond, Reach.of(sample.rows, source.encoding))
    most = min(_MOST_FEATURES, sample.size // _ROWS_PER_FEATURE)
    return [beyond, source.layout.expand] if source.layout.features <= most else [beyond]


def in_target_groups(question: Question, population: KnownRows, target: TargetGroups) -> Estimates:
    """Only the target has the groups, so one model of the outcome carries each answer.

    The model's error in a group is taken to be that of a linear calibration of the source to the
    group's means, which grows as the group moves away.
    """
    overall, census = question.overall, target.census
    sample = population.source.sample(_WINDOW_ROWS)
    numbers = row_numbers(sample)
    features = population.source.layout.expand(sample.rows)[:, : census.means.shape[1] - 1]
    regression = Regression(features, overall[numbers] / overall[numbers].sum())
    kept = (overall[numbers] @ overall[numbers]) / (overall @ overall)
    for column, model in enumerate(shared_models(question, population)):
        values = question.outcome.column(column)
        for group in question.order:
            place, shares = target.places[group], np.zeros(len(overall))
            shares[numbers] = regression.weights(census.means[place, 1:])
            errors = kept**0.5 * influence(shares, model.residuals, overall)
            mean = Estimate.of(model.means[place], errors, population.design, shares)
            mean = question.described(mean, question.rows(group), values, overall)
            if (beyond := census.means[place, 0]) > _BEYOND_SHARE:
                message = "Over 5% of its rows lie far outside the source, where the model guesses."
                mean = mean.doubted(
                    Concern(Problem.NO_OVERLAP if beyond > 0.5 else Problem.IMBALANCE, message)
                )
            mean, size = target.finished(question, group, mean, model)
            yield (column, group), question.statistic.of_mean(mean, values, overall, size)


def labelled_models(
    question: Question, population: KnownRows, labels: Outcome, rows: Matrix
) -> Iterator[Modelled]:
    """The source's model, with a slope fitted to some labelled rows of the target.

    This is prediction-powered inference. A useless model gets no slope, which leaves the labels.
    """
    source, overall = population.source, question.overall
    equal, rows = np.full(rows.shape[0], 1 / rows.shape[0]), rows[:, : source.layout.columns]
    columns = range(len(labels.labels))
    functions = [
        outcome_model.fit(source, question.outcome.column(k), overall, population.design).predict
        for k in columns
    ]
    positions = question.groups.positions or ()
    found = target_means.scan(population.target, functions, rows.shape[1], positions)
    for k in columns:
        predicted, values = functions[k](rows), labels.column(k)
        slope = max(np.cov(predicted, values, ddof=0)[0, 1] / (predicted.var() or np.inf), 0.0)
        leverage = Regression(predicted[:, None], equal).leverage
        over_target = slope * found.means[:, k], slope**2 * found.variances[:, k]
        yield Modelled(values - slope * predicted, leverage, *over_target, found.effective_rows)


def _in_each_group(
    function: Callable[[Array, Array], float], question: Question, weights: Array
) -> Array:
    groups = map(question.inside, question.order)
    return np.array([function(rows, weights) if weights @ rows > 0 else np.nan for rows in groups])


def from_replicates(
    question: Question, function: Callable[[Array, Array], float], replicates: Replicates
) -> Estimates:
    """`function` takes which rows are in a group, and the weights of all rows."""
    values, design = partial(_in_each_group, function, question), replicates.design
    whole, draws = values(question.weights), np.array(replicates.each(values, _REPLICATES))
    for group, value, own in zip(question.order, whole, draws.T, strict=True):
        if not (shares := question.shares(group)).any():
            yield (0, group), question.lacking(group, _NOT_IN_SOURCE)
            continue
        found, is_finite = Estimate.of(value, 0 * shares, design, shares), np.isfinite(own)
        if is_finite.mean() < 0.9:
            found = found.without_interval("The statistic is undefined in over 10% of replicates")
        elif not np.isnan(found.variance):
            errors = (
                np.where(is_finite, own - own[is_finite].mean(), 0) / (is_finite.sum() - 1) ** 0.5
            )
            found = replace(found, variance=errors @ errors, errors=errors)
        yield (0, group), replace(found, rows=question.rows(group))


def answers(
    question: Question, estimates: Estimates, level: float, corrects: bool
) -> dict[Cell, Answer]:
    """Unless it `corrects`, each estimate is the weights' own, and only its interval is widened."""
    found, correlations, reference = {}, {}, Estimate()
    for cell, estimate in estimates:
        if cell[1] == question.reference:
            reference = estimate
        correlations[cell] = estimate.correlation(reference)
        estimate = replace(estimate, errors=np.zeros(0)).doubted(*question.outcome.concerns)
        found[cell] = estimate.corrected() if corrects else estimate
    if question.outcome.levels and not question.statistic.is_total:  # Shares sum to 1.
        sums = np.bincount([group for _, group in found], [e.value for e in found.values()])
        found = {
            cell: replace(e, value=e.value / (sums[cell[1]] or 1)) for cell, e in found.items()
        }
    if question.reference is None:
        return {cell: estimate.answer(level) for cell, estimate in found.items()}
    return {
        cell: contrast(estimate, found[cell[0], question.reference], correlations[cell], level)
        for cell, estimate in found.items()
        if cell[1] != question.reference
    }
