"""A fitted estimator's weighted mean, with an interval from the rows that it has kept."""

from dataclasses import replace

import numpy as np

from dratio._checks.evidence import Evidence
from dratio._core.arrays import effective_size
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset, held
from dratio._data.design import Design
from dratio._data.encoding import Encoding
from dratio._data.problem import Problem
from dratio._data.targets import margin_terms
from dratio._data.targets.terms import Terms
from dratio._infer import outcome_model
from dratio._infer.intervals import Estimate, influence


@record
class WeightedMean:
    estimate: float
    low: float
    high: float
    standard_error: float
    bias: float
    """The estimated bias of `estimate`, from the imbalance that the weights leave."""


def with_kept_target(problem: Problem, evidence: Evidence, terms: Terms | None) -> Problem:
    """The problem with what a fit has kept of its target: margins with these terms, or rows."""
    source = problem.source
    if terms is not None:
        return replace(problem, margins=margin_terms.restored(terms, evidence.margins, source))
    target = held(evidence.target.kept(), "target", source.encoding, source.layout, source.seed)
    return replace(problem, target=target, grouped_target=target)


def _kept_source(evidence: Evidence, encoding: Encoding, seed: int) -> tuple[Dataset, Array]:
    kept = evidence.source.kept()
    kept = kept.take(np.argsort(row_numbers(kept)))
    rows = Block(kept.rows, kept.weights)
    return held(rows, "source", encoding, evidence.source.layout, seed), row_numbers(kept)


def weighted_mean(
    evidence: Evidence, encoding: Encoding, terms: Terms | None, y: Array, level: float, seed: int
) -> WeightedMean:
    """The weighted mean of `y`, with its variance and bias from a model of the outcome.

    `terms` are those of weights that were raked to margins.
    """
    source, numbers = _kept_source(evidence, encoding, seed)
    whole, values = evidence.weights / evidence.weights.sum(), y[numbers]
    shares = whole[numbers] / whole[numbers].sum()
    problem = Problem(source, design=Design.of(numbers), seed=seed)
    problem = with_kept_target(problem, evidence, terms)
    if (margins := problem.margins) is not None:
        # The kept rows' means are asked to move by just what the weights leave in all the rows.
        weighted = evidence.margins.assign(target=evidence.margins["weighted"])
        left = margins.goals - margin_terms.restored(margins.terms, weighted, source).goals
        goals = shares @ margins.features() + left
        problem = replace(problem, margins=replace(margins, goals=goals))
    model = next(outcome_model.models(problem, [values], 1, shares))
    errors = influence(shares, model.residuals, model.leverage)
    variance = errors @ errors * effective_size(shares) / effective_size(whole) + model.variances[0]
    predicted = values - model.residuals
    if (
        margins is None
    ):  # The bias is measured on the kept rows, which adds noise if there are more.
        spread = shares**2 @ (predicted - shares @ predicted) ** 2
        variance += (1 - len(numbers) / evidence.source.moments.used_rows) * spread
    correction = float(model.means[0] - shares @ predicted)
    found = Estimate(whole @ y, variance, max(effective_size(whole) - 1, 1), correction=correction)
    return WeightedMean(**found.answer(level).figures, bias=-correction)
