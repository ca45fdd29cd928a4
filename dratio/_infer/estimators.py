"""The estimators of `dratio.estimate`. Each is a function of a problem and a weighted question.

`outcome_model.py` gives the principle that most of them share.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from dratio._checks.verdict import Concern, Doubt
from dratio._core.arrays import column_of, effective_size
from dratio._core.errors import InputError
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data import encoder
from dratio._data.dataset import Dataset
from dratio._data.design import Design
from dratio._data.encoding import Encoding
from dratio._data.problem import Problem
from dratio._engine import checkpoint, row_values
from dratio._engine.indexing import placed
from dratio._infer import outcome_model, target_means
from dratio._infer.intervals import Estimate, influence
from dratio._infer.outcome_model import Fitted
from dratio._infer.question import Question
from dratio._infer.regression import Regression
from dratio._infer.tables import Cell
from dratio._read.sample import Sample

Estimates: TypeAlias = Iterator[tuple[Cell, Estimate]]

_NOT_IN_SOURCE = "The source has no such rows with a known outcome and a weight above zero."
_UNBALANCED = "The weights give the group under half, or over twice, its share of the target."
_BIASED = (
    "The imbalance that the weights leave moves the estimate by over two standard errors, so the "
    "interval is widened on one side. Check that they were fitted to this target."
)
_MODEL_ALONE = (
    "The source does not have these groups, so the answer rests on the outcome model alone, and "
    "no weights were checked."
)
_REPLICATES = 200
_CALIBRATED_ROWS = 20_000
"""The number of source rows used to find the variance of a group that only the target has."""
_ROWS_PER_FEATURE = 10
_MOST_FEATURES = 300


def _size(problem: Problem) -> float:
    return problem.population or np.nan


def _in_source_groups(problem: Problem, question: Question) -> Estimates:
    """Estimate groups whose columns the target lacks, with a model for each group and level."""
    overall, statistic, design = question.overall, question.statistic, problem.design

    def linearised(column: int, group: int) -> Array:
        """A variable whose weighted mean over all rows has the error of the group's statistic."""
        inside, shares = question.inside(group), question.shares(group)
        values = statistic.variable(question.outcome.column(column), shares)
        if statistic.is_total:
            return cast(Array, inside * values)
        return cast(Array, inside * (values - shares @ values) / (overall @ inside or 1.0))

    cells = [(k, group) for k in range(len(question.outcome.labels)) for group in question.order]
    models = outcome_model.models(problem, (linearised(*c) for c in cells), len(cells), overall)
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
        mean = Estimate.of(over @ values, errors, design, shares)
        mean = question.described(mean, values, over)
        mean = replace(mean, correction=correction, effective_rows=design.effective_size(over))
        mean = model.with_target_error(mean, question.population)
        yield cell, statistic.of_mean(mean, outcome, shares, _size(problem))


def _shared_models(problem: Problem, question: Question) -> Iterator[Fitted]:
    count, positions = len(question.outcome.labels), question.groups.positions
    variables = map(question.variable, range(count))
    return outcome_model.models(problem, variables, count, question.overall, positions)


def _in_shared_groups(
    question: Question, models: Iterable[Fitted], design: Design, size: float
) -> Estimates:
    """Estimate groups whose columns both samples have, each against its part of the target."""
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
            mean = question.in_target(group, mean, model).doubted(*question.groups.concerns(group))
            if not 0.5 < weight < 2:
                mean = mean.doubted(Concern(Doubt.IMBALANCE, _UNBALANCED))
            found = question.statistic.of_mean(mean, outcome, shares, target_share * size)
            yield (column, group), found


def _weighted_with_corrections(problem: Problem, question: Question) -> Estimates:
    """Each weighted statistic, beside the correction that a model of the outcome would add."""
    if question.is_for_some or not question.groups.places:
        return _in_source_groups(problem, question)
    models = _shared_models(problem, question)
    return _in_shared_groups(question, models, problem.design, _size(problem))


def design_based(problem: Problem, question: Question) -> Estimates:
    """The statistic under the design weights, with its variance by linearisation."""
    return _in_source_groups(problem, question)


def weighted(problem: Problem, question: Question) -> Estimates:
    """The statistic under exactly a weighter's weights. The interval covers the imbalance left."""
    for cell, estimate in _weighted_with_corrections(problem, question):
        is_biased = (
            estimate.correction**2 > 4 * max(estimate.variance, estimate.simple_variance) > 0
        )
        yield cell, estimate.doubted(Concern(Doubt.IMBALANCE, _BIASED)) if is_biased else estimate


def calibration(problem: Problem, question: Question) -> Estimates:
    """The raked statistic, with the variance of the residuals from a regression on the margins."""
    return ((cell, each.corrected()) for cell, each in _in_source_groups(problem, question))


def doubly_robust(problem: Problem, question: Question) -> Estimates:
    """A cross-fitted model's mean over the target, plus the weighted mean of its residuals."""
    found = _weighted_with_corrections(problem, question)
    return ((cell, each.corrected()) for cell, each in found)


def model_based(problem: Problem, question: Question) -> Estimates:
    """The outcome model's mean in each group that only the target has.

    The model's error in a group is taken to be that of a linear calibration of the source to the
    group's means, which grows as the group moves away.
    """
    overall, source = question.overall, problem.source
    sample = source.sample(_CALIBRATED_ROWS)
    is_narrow = source.layout.features <= min(_MOST_FEATURES, sample.size // _ROWS_PER_FEATURE)
    functions = [source.layout.expand] if is_narrow else []
    target = target_means.scan(problem, functions, question.groups.positions)
    features = source.layout.expand(sample.rows)[:, : target.means.shape[1]]
    sampled = overall[numbers := row_numbers(sample)]
    is_sampled = np.isin(row_values.numbers(overall), numbers)
    regression = Regression(features, sampled / sampled.sum())
    scale = np.sqrt(effective_size(sampled) / effective_size(overall))
    for column, model in enumerate(_shared_models(problem, question)):
        values = question.outcome.column(column)
        for group in question.order:
            place = question.groups.places[group]
            shares = placed(
                is_sampled, regression.weights(target.means[place])[np.argsort(numbers)]
            )
            errors = scale * influence(shares, model.residuals, overall)
            mean = Estimate.of(model.means[place], errors, problem.design, shares)
            mean = question.in_target(group, question.described(mean, values, overall), model)
            concerns = *question.groups.concerns(group), Concern(Doubt.UNCHECKED, _MODEL_ALONE)
            size = target.shares[place] * _size(problem)
            found = question.statistic.of_mean(mean.doubted(*concerns), values, overall, size)
            yield (column, group), found.corrected()


def put_to_labelled_rows(problem: Problem, question: Question) -> Question:
    """The same question, with the labelled rows of the target in place of the source."""
    outcome, labelled = question.outcome, cast(Sample, problem.labelled)
    alone = Encoding(1, (outcome.name,), (outcome.encoded,))
    labels = replace(outcome, values=column_of(encoder.apply(alone, labelled).collect().rows, 0))
    usable = np.isin(labels.values, labels.codes) if labels.levels else labels.known
    if not usable.all():
        raise InputError(
            f"In row {usable.argmin() + 1} of {labelled.title}, {outcome.name!r} is missing or "
            "has a level that the source lacks. Every labelled row needs its outcome."
        )
    block = encoder.apply(cast(Dataset, problem.grouped_target).encoding, labelled).collect()
    keys = np.asarray(block.rows[:, list(question.groups.positions)])
    groups, of_row = question.groups.including(keys)
    if len(groups.keys) > len(question.groups.keys):
        raise InputError(f"Some rows of {labelled.title} are in a group that the target lacks.")
    groups = replace(groups, of_row=of_row, beyond=0 * groups.beyond)  # The labels reach them all.
    return replace(question, outcome=labels, weights=block.shares(), groups=groups)


def prediction_powered(problem: Problem, question: Question) -> Estimates:
    """Prediction-powered inference (Angelopoulos and others, 2023), from labelled target rows.

    They take the source's place, and the source only lends its model of the outcome, with a slope
    that is fitted to them. A useless model gets no slope, which leaves the labels' own mean.
    """
    own, source = put_to_labelled_rows(problem, question), problem.source
    rows = encoder.apply(source.encoding, cast(Sample, problem.labelled)).collect().rows
    functions = [
        outcome_model.fit(source, values, question.overall, problem.design, problem.seed).average()
        for values in map(question.outcome.column, range(len(question.outcome.labels)))
    ]

    def models() -> Iterator[Fitted]:
        target = target_means.scan(problem, functions, question.groups.positions)
        for k, function in enumerate(functions):
            predicted, values = function(rows), own.outcome.column(k)
            regression = Regression(predicted[:, None], own.weights)
            slope = max(regression.slopes(values)[0], 0.0)
            means = slope * target.means[:, k], slope**2 * target.variances[:, k]
            residuals = values - slope * predicted
            yield Fitted(residuals, regression.leverage, *means, target.effective_rows)

    independent = Design.of(own.weights)
    found = _in_shared_groups(own, models(), independent, _size(problem))
    return ((cell, each.skewed().corrected()) for cell, each in found)


def bootstrap(problem: Problem, question: Question) -> Estimates:
    """The user's own statistic, with its variance among replicates of the weights."""
    function, replicates = question.statistic.function, question.replicates
    assert function is not None and replicates is not None

    def in_each_group(weights: Array) -> list[float]:
        groups = map(question.inside, question.order)
        return [function(rows, weights) if weights @ rows > 0 else np.nan for rows in groups]

    with checkpoint.suspended():  # Nothing can tell whether a function is still the same.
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


Estimator: TypeAlias = Callable[[Problem, Question], Estimates]
NAMES: dict[Estimator, str] = {
    design_based: "design-based",
    weighted: "weighted",
    calibration: "calibration",
    doubly_robust: "doubly robust",
    model_based: "outcome model",
    prediction_powered: "prediction-powered",
    bootstrap: "bootstrap",
}
