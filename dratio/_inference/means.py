"""The target's mean of some outcomes, by group, from its rows or from its margins.

With rows, the estimate is an outcome model's mean over the target, plus the weighted mean of the
source's residuals. It is right if either the weights or the model are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Matrix
from dratio._data.targets.target import Target
from dratio._inference import outcome_model, target_means
from dratio._inference.answers import Answer, judged
from dratio._inference.design import Design
from dratio._inference.groups import Groups
from dratio._inference.outcome_model import FOLDS, OutcomeModel, Training
from dratio._inference.variables import Outcome

_MOST_WITH_TREES = 12
_MOST_MODELS = 120
_NOT_IN_SOURCE = "The source has no such rows with a known outcome and a weight above zero."
_NOT_IN_TARGET = "The target has no such rows."
_UNBALANCED = "The weights give the group under half, or over twice, its share of the target."


@dataclass(frozen=True)
class Question:
    outcome: Outcome
    weights: Array
    """For each source row. It is 0 where the outcome is missing."""

    def shares(self, groups: Groups, group: int) -> Array:
        """The weights of a group's rows, scaled to sum to 1 unless they are all 0."""
        weights = np.where(groups.of_row == group, self.weights, 0.0)
        return weights / (weights.sum() or 1.0)

    def deviations(self, groups: Groups, column: int, group: int) -> Array:
        """Their weighted mean over all rows is the error of the group's weighted mean."""
        values, inside = self.outcome.column(column), groups.of_row == group
        share = self.weights @ inside / self.weights.sum()
        return inside * (values - self.shares(groups, group) @ values) / (share or 1.0)

    def cells(self, groups: Groups) -> Iterator[tuple[int, int]]:
        """Each row of its table: a column of the outcome, and a group."""
        return ((k, g) for g in range(len(groups.keys)) for k in range(self.outcome.width))


@dataclass(frozen=True)
class Source:
    rows: Matrix
    levels: Array
    design: Design


def weighted_residuals(shares: Array, residuals: Array) -> Array:
    """Each row's part in the error of the residuals' weighted mean.

    A heavy row pulls that mean towards itself, so its distance from it is scaled up.
    """
    return np.asarray(shares * (residuals - shares @ residuals) / np.sqrt(1 - shares.clip(0, 0.5)))


def _answer(
    design: Design,
    estimate: float | Array,
    influence: Array,
    shares: Array,
    known_variance: float = 0.0,
) -> Answer:
    if not shares.any():
        return Answer().doubted("unreliable", _NOT_IN_SOURCE)
    spread = design.spread(influence, shares).plus_known(known_variance)
    return judged(Answer(float(estimate), spread), design, shares)


@dataclass(frozen=True)
class _Fitted:
    """The models of one question. They are of its columns, or else of its cells' deviations."""

    question: Question
    folds: Array
    models: Sequence[OutcomeModel]


def _fit(source: Source, question: Question, groups: Groups) -> _Fitted:
    used = question.weights > 0
    folds = source.design.folds(FOLDS, used)
    taken = outcome_model.training_rows(np.flatnonzero(used), len(source.levels))
    if groups.positions is not None:
        columns = [question.outcome.column(k)[taken] for k in range(question.outcome.width)]
    elif len(groups.keys) * question.outcome.width <= _MOST_MODELS:
        columns = [question.deviations(groups, *cell)[taken] for cell in question.cells(groups)]
    else:
        return _Fitted(question, folds, ())
    with_trees = len(columns) <= _MOST_WITH_TREES
    outcomes = np.column_stack(columns)
    training = Training(source.rows[taken], source.levels, outcomes, folds[taken], with_trees)
    return _Fitted(question, folds, outcome_model.fit(training, question.weights[taken]))


def _in_shared_groups(
    source: Source, fitted: _Fitted, groups: Groups, places: Array, found: target_means.TargetMeans
) -> list[Answer]:
    """Both samples have the groups' columns, so each group is a problem of its own."""
    question, answers = fitted.question, {}
    in_target = {group: row for row, group in enumerate(places)}
    weighted_shares = np.bincount(groups.of_row, question.weights, len(groups.keys))
    weighted_shares = weighted_shares / weighted_shares.sum()
    for column, model in enumerate(fitted.models):
        residuals = question.outcome.column(column) - model.out_of_fold(source.rows, fitted.folds)
        for group in range(len(groups.keys)):
            if (row := in_target.get(group)) is None:
                answers[column, group] = Answer().doubted("unreliable", _NOT_IN_TARGET)
                continue
            shares = question.shares(groups, group)
            estimate = found.means[row, column] + shares @ residuals
            influence = weighted_residuals(shares, residuals)
            variance = found.variances[row, column]
            answer = _answer(source.design, estimate, influence, shares, variance)
            is_balanced = 0.5 < weighted_shares[group] / found.shares[row] < 2
            if shares.any() and not is_balanced:
                answer = answer.doubted("caution", _UNBALANCED)
            answers[column, group] = answer
    return [answers[cell] for cell in question.cells(groups)]


def _in_source_groups(
    source: Source, fitted: _Fitted, groups: Groups, found: target_means.TargetMeans
) -> list[Answer]:
    """Only the source has the groups' columns. A model corrects each group's weighted mean."""
    question, answers = fitted.question, []
    overall = question.weights / question.weights.sum()
    for number, (column, group) in enumerate(question.cells(groups)):
        shares, residuals = (
            question.shares(groups, group),
            question.deviations(groups, column, group),
        )
        estimate, variance = shares @ question.outcome.column(column), 0.0
        if fitted.models:
            residuals -= fitted.models[number].out_of_fold(source.rows, fitted.folds)
            estimate += found.means[0, number] + overall @ residuals
            variance = found.variances[0, number]
        influence = weighted_residuals(overall, residuals) / np.sqrt(1 - shares.clip(0, 0.5))
        answers.append(_answer(source.design, estimate, influence, shares, variance))
    return answers


def doubly_robust(
    source: Source, target: Target, questions: Sequence[Question], groups: Groups
) -> tuple[Groups, list[list[Answer]]]:
    """The groups of both samples, and for each question an answer for each of its cells."""
    fits = [_fit(source, question, groups) for question in questions]
    models = [model for fitted in fits for model in fitted.models]
    found = target_means.scan(target, models, groups.positions or ())
    places = np.zeros(1, int)
    if groups.positions:
        groups, places = groups.including(found.keys)
    answers, start = [], 0
    for fitted in fits:
        span = slice(start, start + len(fitted.models))
        own = replace(found, means=found.means[:, span], variances=found.variances[:, span])
        if groups.positions is None:
            answers.append(_in_source_groups(source, fitted, groups, own))
        else:
            answers.append(_in_shared_groups(source, fitted, groups, places, own))
        start = span.stop
    return groups, answers


def calibrated(
    features: Matrix, design: Design, question: Question, groups: Groups
) -> list[Answer]:
    """The weighted means, for weights that make the means of `features` exact.

    Only what a regression on those features leaves unexplained is then still random.
    """
    overall = question.weights / question.weights.sum()
    center, width = overall @ features, features.shape[1]
    runs = list(spans(len(overall), max(2**22 // width, 1)))
    gram = np.zeros((width, width))
    for run in runs:
        centered = dense(features[run]) - center
        gram += (centered.T * overall[run]) @ centered
    scale = np.sqrt(gram.diagonal())
    scale = np.where(scale > 1e-12 * np.abs(center), scale, np.inf)
    scales = np.outer(scale, scale)
    inverse = np.linalg.pinv(gram / scales, 1e-10, hermitian=True) / scales
    leverage = overall.copy()
    for run in runs:
        centered = dense(features[run]) - center
        leverage[run] *= 1 + np.einsum("ij,ij->i", centered @ inverse, centered)
    answers = []
    for column, group in question.cells(groups):
        shares, residuals = (
            question.shares(groups, group),
            question.deviations(groups, column, group),
        )
        beta = inverse @ ((overall * residuals) @ features)
        residuals -= features @ beta - center @ beta
        influence = overall * residuals / np.sqrt(1 - np.maximum(leverage, shares).clip(0, 0.75))
        answers.append(_answer(design, shares @ question.outcome.column(column), influence, shares))
    return answers


def completed(question: Question, groups: Groups, answers: Sequence[Answer]) -> list[Answer]:
    """With their counts of rows. Shares lie between 0 and 1, and those of a group sum to 1."""
    outcome, width = question.outcome, question.outcome.width
    counts = np.bincount(groups.of_row[outcome.known], minlength=len(groups.keys))
    estimates = np.array([answer.estimate for answer in answers]).reshape(-1, width)
    if outcome.is_share:
        estimates = estimates.clip(0, 1)
    if outcome.levels:
        estimates /= np.maximum(estimates.sum(axis=1, keepdims=True), 1e-300)
    return [
        replace(answer, estimate=float(estimate), rows=int(count))
        for answer, estimate, count in zip(
            answers, estimates.flat, counts.repeat(width), strict=True
        )
    ]
