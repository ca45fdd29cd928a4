"""Prediction-powered inference (Angelopoulos and others, 2023), from a few labelled target rows.

They take the source's place, and the source only lends its model of the outcome, with a slope that
is fitted to them. A useless model gets no slope, which leaves the labels' own mean.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dratio._core.errors import InputError
from dratio._data.inputs.sample import Sample
from dratio._data.parsing import encoder
from dratio._data.schema.encoding import Encoding
from dratio._data.targets.terms import column_of
from dratio._inference import outcome_model
from dratio._inference.design import Design
from dratio._inference.estimates import Estimates, Question, in_shared_groups
from dratio._inference.population import KnownRows, Modelled
from dratio._inference.regression import Regression


def from_labels(
    question: Question, population: KnownRows, labelled: Sample
) -> tuple[Question, Estimates]:
    """With the question as it is put to the labelled rows."""
    outcome, source, positions = question.outcome, population.source, question.groups.positions
    alone = Encoding(1, (outcome.name,), (outcome.encoded,))
    labels = replace(outcome, values=column_of(0, encoder.apply(alone, labelled).collect().rows))
    usable = np.isin(labels.values, list(labels.levels)) if labels.levels else labels.known
    if not usable.all():
        raise InputError(
            f"In row {usable.argmin() + 1} of {labelled.title}, {outcome.name!r} is missing or "
            "has a level that the source lacks. Every labelled row needs its outcome."
        )
    block = encoder.apply(population.target.encoding, labelled).collect()
    groups, of_row = question.groups.including(np.asarray(block.rows[:, list(positions)]))
    if len(groups.keys) > len(question.groups.keys):
        raise InputError(f"Some rows of {labelled.title} are in a group that the target lacks.")
    shares, columns = block.shares(), map(outcome.column, range(len(outcome.labels)))
    functions = [
        outcome_model.fit(source, values, question.overall, population.design).average()
        for values in columns
    ]

    def models() -> Iterator[Modelled]:
        target = population.means(functions, positions)
        for k, function in enumerate(functions):
            predicted, values = function(block.rows[:, : source.layout.columns]), labels.column(k)
            regression = Regression(predicted[:, None], shares)
            slope = max(regression.slopes(values)[0], 0.0)
            means = slope * target.means[:, k], slope**2 * target.variances[:, k]
            residuals = values - slope * predicted
            yield Modelled(residuals, regression.leverage, *means, target.effective_rows)

    own = replace(question, outcome=labels, weights=shares, groups=replace(groups, of_row=of_row))
    found = in_shared_groups(own, models(), Design.of(block.size, None, None), population.size)
    return own, ((cell, estimate.skewed()) for cell, estimate in found)
