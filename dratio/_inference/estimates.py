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
from dratio._inference.design import Design
from dratio._inference.groups import Groups
from dratio._inference.intervals import Answer, Estimate, contrast, influence
from dratio._inference.population import KnownRows, Modelled, Population
from dratio._inference.regression import Regression
from dratio._inference.replicates import Replicates
from dratio._inference.statistics import MEAN, Statistic
from dratio._inference.variables import Outcome

Cell = tuple[int, int]
"""A column of the outcome, and a group."""
Estimates = Iterator[tuple[Cell, Estimate]]

_NOT_IN_SOURCE = "The source has no such rows with a known outcome and a weight above zero."
_UNBALANCED = "The weights give the group under half, or over twice, its share of the target."
_BIASED = (
    "The imbalance that the weights leave moves the estimate by over two standard errors, so the "
    "interval is widened on one side. Check that they were fitted to this target."
)
_BEYOND = "Over 5% of its rows lie far outside the source, where the model guesses."
_BEYOND_SHARE = 0.05
_REPLICATES = 200
_CALIBRATED_ROWS = 20_000
"""Of the source, from which the variance of a group that only the target has is found."""
_ROWS_PER_FEATURE = 10
_MOST_FEATURES = 300


@dataclass(frozen=True)
class Question:
    outcome: Outcome
    weights: Array
    """For each source row. Where a missing outcome has a weight, the answer is for the others."""
    groups: Groups
    statistic: Statistic = MEAN
    reference: int | None = None
    """The group that the others are compared with. It comes first in `order`."""

    @cached_property
    def overall(self) -> Array:
        return np.asarray(self.weights / self.weights.sum())

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.groups.keys)), key=lambda group: group != self.reference)

    def inside(self, group: int) -> Array:
        of_row, known = self.groups.of_row, self.outcome.known
        return known & (of_row == group) if len(of_row) else known

    def count(self, rows: Array) -> int:
        """Of those that have a weight."""
        return int(np.count_nonzero(self.weights[rows]))

    def shares(self, group: int) -> Array:
        """The weights of a group's rows, scaled to sum to 1. All are 0 if that cannot be."""
        weights = self.weights * self.inside(group)
        return np.asarray(weights / total if (total := weights.sum()) > 0 else 0 * weights)

    def variable(self, column: int) -> Array:
        """The one that a model of all groups learns. Each group has its own quantile."""
        values, variable = self.outcome.column(column), self.statistic.variable
        if self.statistic.quantile is None:
            return values
        return np.asarray(
            sum(self.inside(g) * variable(values, self.shares(g)) for g in self.order)
        )

    def described(self, mean: Estimate, values: Array, shares: Array) -> Estimate:
        """With its kind, and the variance that simple random sampling would give it."""
        rows = int(np.count_nonzero(shares))
        simple = shares @ (values - shares @ values) ** 2 / max(rows - 1, 1)
        is_share = self.outcome.is_share and not (self.statistic.is_total and mean.value > 0.5)
        variance = mean.variance * (mean.variance > 1e-20 * simple)  # Less is only rounding.
        mean = replace(mean, variance=variance, simple_variance=simple, rows=rows)
        return replace(mean, kind="share") if is_share else mean

    def in_target(self, group: int, mean: Estimate, model: Modelled) -> Estimate:
        """With the sampling error of the target's rows in a group, and of their number."""
        place = self.groups.places[group]
        variance, rows = model.variances[place], model.target_rows[place]
        if self.statistic.is_total:
            variance += mean.value**2 * (1 - self.groups.target_shares[place]) / rows
        return mean.plus_target(variance, rows)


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

    cells = [(k, group) for k in range(len(question.outcome.labels)) for group in question.order]
    models = population.models((linearised(*cell) for cell in cells), len(cells), overall)
    for cell, model in zip(cells, models, strict=True):
        if not (shares := question.shares(cell[1])).any():
            yield cell, Estimate.lacking(_NOT_IN_SOURCE)
            continue
        outcome = question.outcome.column(cell[0])
        values, over = statistic.variable(outcome, shares), shares
        correction = model.means[0] + overall @ model.residuals
        if statistic.is_total:
            values, over = linearised(*cell), overall
            correction -= overall @ values
        errors = influence(overall, model.residuals, np.maximum(model.leverage, shares))
        mean = Estimate.of(over @ values, errors, population.design, shares)
        scale = np.sqrt(model.variances[0] / (model.sampled @ model.sampled or 1.0))
        mean = replace(
            question.described(mean, values, over),
            correction=correction,
            effective_rows=effective_size(over),
            errors=np.append(mean.errors, scale * model.sampled),
        ).plus_target(model.variances[0], model.target_rows[0])
        yield cell, statistic.of_mean(mean, outcome, shares, population.size)


def shared_models(question: Question, population: Population) -> Iterator[Modelled]:
    count, positions = len(question.outcome.labels), question.groups.positions
    variables = map(question.variable, range(count))
    return population.models(variables, count, question.overall, positions)


def in_shared_groups(
    question: Question, models: Iterable[Modelled], design: Design, size: float
) -> Estimates:
    """Both samples have the groups' columns, so each group is a problem of its own."""
    for column, model in enumerate(models):
        outcome, values = question.outcome.column(column), question.variable(column)
        for group in question.order:
            shares, place = question.shares(group), question.groups.places.get(group)
            if place is None or not shares.any():
                why = "The target has no such rows." if place is None else _NOT_IN_SOURCE
                yield (column, group), Estimate.lacking(why)
                continue
            target_share, offset = question.groups.target_shares[place], shares @ model.residuals
            weight = question.overall @ question.inside(group) / target_share
            value = shares @ values * (weight if question.statistic.is_total else 1)
            errors = influence(shares, model.residuals - offset, np.maximum(shares, model.leverage))
            mean = question.described(Estimate.of(value, errors, design, shares), values, shares)
            mean = replace(mean, correction=model.means[place] + offset - value)
            mean = question.in_target(group, mean, model)
            if not 0.5 < weight < 2:
                mean = mean.doubted(Concern(Problem.IMBALANCE, _UNBALANCED))
            found = question.statistic.of_mean(mean, outcome, shares, target_share * size)
            yield (column, group), found


def _is_beyond(reach: Reach, rows: Matrix) -> Array:
    return reach.first_far_column(rows) >= 0


def in_target_groups(question: Question, population: KnownRows) -> Estimates:
    """Only the target has the groups, so one model of the outcome carries each answer.

    The model's error in a group is taken to be that of a linear calibration of the source to the
    group's means, which grows as the group moves away.
    """
    overall, source = question.overall, population.source
    sample = source.sample(_CALIBRATED_ROWS)
    functions: list[Callable[[Matrix], Array]]
    functions = [partial(_is_beyond, Reach.of(sample.rows, source.encoding)), source.layout.expand]
    if source.layout.features > min(_MOST_FEATURES, sample.size // _ROWS_PER_FEATURE):
        functions.pop()
    target = population.means(functions, question.groups.positions)
    features = source.layout.expand(sample.rows)[:, : target.means.shape[1] - 1]
    sampled = overall[numbers := row_numbers(sample)]
    regression = Regression(features, sampled / sampled.sum())
    scale = np.sqrt(effective_size(sampled) / effective_size(overall))
    for column, model in enumerate(shared_models(question, population)):
        values = question.outcome.column(column)
        for group in question.order:
            place, shares = question.groups.places[group], np.zeros(len(overall))
            shares[numbers] = regression.weights(target.means[place, 1:])
            errors = scale * influence(shares, model.residuals, overall)
            mean = Estimate.of(model.means[place], errors, population.design, shares)
            mean = question.in_target(group, question.described(mean, values, overall), model)
            if (beyond := target.means[place, 0]) > _BEYOND_SHARE:
                problem = Problem.NO_OVERLAP if beyond > 0.5 else Problem.IMBALANCE
                mean = mean.doubted(Concern(problem, _BEYOND))
            size = target.shares[place] * population.size
            yield (column, group), question.statistic.of_mean(mean, values, overall, size)


def from_replicates(
    question: Question, function: Callable[[Array, Array], float], replicates: Replicates
) -> Estimates:
    """`function` takes which rows are in a group, and the weights of all rows."""

    def in_each_group(weights: Array) -> list[float]:
        groups = map(question.inside, question.order)
        return [function(rows, weights) if weights @ rows > 0 else np.nan for rows in groups]

    draws = np.transpose(replicates.each(in_each_group, _REPLICATES))
    values = in_each_group(question.weights)
    for group, value, own in zip(question.order, values, draws, strict=True):
        if not (shares := question.shares(group)).any():
            yield (0, group), Estimate.lacking(_NOT_IN_SOURCE)
            continue
        found, finite = Estimate.of(value, 0 * shares, replicates.design, shares), np.isfinite(own)
        if finite.mean() < 0.9:
            found = found.without_interval("The statistic is undefined in over 10% of replicates")
        elif not np.isnan(found.variance):
            errors = np.where(finite, own - own[finite].mean(), 0) / (finite.sum() - 1) ** 0.5
            found = replace(found, variance=errors @ errors, errors=errors)
        yield (0, group), found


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
        noise = max(estimate.variance, estimate.simple_variance)
        if not corrects and estimate.correction**2 > 4 * noise > 0:
            estimate = estimate.doubted(Concern(Problem.IMBALANCE, _BIASED))
        found[cell] = estimate.corrected() if corrects else estimate
    if question.outcome.levels and not question.statistic.is_total:  # Shares sum to 1.
        sums = np.bincount([group for _, group in found], [e.value for e in found.values()])
        found = {at: replace(e, value=e.value / (sums[at[1]] or 1)) for at, e in found.items()}

    def answer(cell: Cell) -> Answer:
        rows, versus = question.inside(cell[1]), question.reference
        if versus is None:
            return replace(found[cell].answer(level), rows=question.count(rows))
        own = contrast(found[cell], found[cell[0], versus], correlations[cell], level)
        return replace(own, rows=question.count(rows | question.inside(versus)))

    return {cell: answer(cell) for cell in found if cell[1] != question.reference}
