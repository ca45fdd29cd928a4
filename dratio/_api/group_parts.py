"""The groups of a fitted `Grouped` as the parts of a problem, each with its own target."""

import copy
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from dratio._api import base
from dratio._api.base import RatioEstimator
from dratio._api.grouped import Grouped, places_in
from dratio._api.stored import encoding_of, state_of
from dratio._core.errors import held_warnings
from dratio._core.records import Array, Block
from dratio._data import encoder, population
from dratio._data.dataset import Dataset, held
from dratio._data.encoding import Encoding
from dratio._data.group_problems import GroupedSamples
from dratio._data.inputs import Inputs
from dratio._data.problem import Part, Parts, Problem
from dratio._data.targets import margin_terms
from dratio._infer import weighted_mean
from dratio._learn.calibration.fit import Calibrated
from dratio._write.model_format.states import GroupedState


def members(rows: Dataset, state: GroupedState) -> dict[int, Array]:
    """The numbers of each group's rows, by the group's place in the model."""
    places = pd.Series(rows.apply(partial(places_in, state.by, state.keys), "groups"))
    return dict(places.groupby(places).indices)


def alone(rows: Block, encoding: Encoding, seed: int) -> Dataset:
    """One group's rows, with just the columns that its own model reads."""
    rows = Block(np.ascontiguousarray(rows.rows[:, : len(encoding.columns)]), rows.weights)
    return held(rows, "source", encoding, encoding.layout(), seed)


def with_kept_target(problem: Problem, model: RatioEstimator) -> Problem:
    """The problem with what a fitted model has kept of its target."""
    if (kept := base.conclusions_of(model)) is None:
        state = state_of(model)
        return weighted_mean.with_kept_target(problem, state.evidence, base.raking_terms(state))
    if kept.target.rows:
        is_as_wide = len(kept.target.mean) == problem.source.layout.features
        return replace(problem, target_moments=kept.target if is_as_wide else None)
    terms = cast(Calibrated, base.predictor_of(model).fit).terms
    return replace(problem, margins=margin_terms.restored(terms, kept.margins, problem.source))


def _from_kept_targets(state: GroupedState, source: Dataset) -> Parts:
    whole, groups, parts, targets = source.collect(), members(source, state), [], []
    for place, own in enumerate(state.models):
        if own is not None:
            kept = base.conclusions_of(own)
            encoding = state_of(own).encoding if kept is None else encoding_of(own)
            problem = Problem(alone(whole.take(groups[place]), encoding, source.seed))
            parts.append(Part(groups[place], with_kept_target(problem, own)))
            targets.append(state_of(own).evidence.target.moments if kept is None else kept.target)
    is_one = all(np.array_equal(each.mean, targets[0].mean) and each.rows for each in targets)
    return Parts(tuple(parts), not np.allclose(state.factors, 1), is_one)


def _from_samples(model: Grouped, whole: Problem, inputs: Inputs, read: GroupedSamples) -> Parts:
    state, source, parts = state_of(model), whole.source, []
    is_common, of_target = read.problems.common_target is not None, {}
    if whole.target_design is not None and inputs.target is not None and not is_common:
        labels = replace(read.regrouped.encoding, columns=state.by)
        of_target = members(encoder.apply(labels, inputs.target), state)
    groups = members(source, state)
    for place, rows in ((k, groups[k]) for k, own in enumerate(state.models) if own is not None):
        group = int(read.regrouped.group_of_row[rows[0]])
        problem = read.problems.problem(group, read.regrouped.blocks(group))[0]
        if source.weighted and not problem.source.weighted:
            weights = source.design_weights()[rows]
            problem = replace(problem, source=problem.source.reweighted(weights))
        parts.append(
            Part(rows, replace(problem, grouped_target=problem.target), of_target.get(place))
        )
    are_stated = all(part.problem.population is not None for part in parts)
    return Parts(tuple(parts), bool(model.scale_to_target) and are_stated, is_common, read)


def _population(whole: Problem, inputs: Inputs, read: GroupedSamples, parts: Parts) -> float | None:
    """The size of the population that the groups with weights stand for."""
    margins, grouped = copy.copy(inputs.margins), read.problems.margins
    of_all = grouped.total() if grouped else np.nan
    if margins is not None and margins.total is None and of_all > whole.source.count_rows():
        margins.total = of_all
    target = read.target and inputs.stands_for(read.target)
    size = population.size_of(replace(inputs, margins=margins), whole.source, target)
    if size is None or not parts.are_scaled:
        return size
    of_all = read.regrouped.masses.sum() if np.isnan(of_all) else of_all
    return size * min(sum(part.problem.population or 0 for part in parts.each) / of_all, 1.0)


def with_parts(
    whole: Problem, model: Grouped, inputs: Inputs, read: GroupedSamples | None
) -> Problem:
    """The problem with a part for each group that has weights, in the order of the model's fits.

    Their targets are those that were `read`, or else what the fits have kept.
    """
    with held_warnings():  # The fit has said what there is to say of these rows.
        if read is None:
            parts, size = _from_kept_targets(state_of(model), whole.source), whole.population
        else:
            parts = _from_samples(model, whole, inputs, read)
            size = _population(whole, inputs, read, parts)

    def with_designs(part: Part) -> Part:
        design = replace(whole.design, units=whole.design.units[part.rows])
        own = replace(part.problem, design=design, target_design=whole.target_design)
        return replace(part, problem=replace(own, population=None))

    parts = replace(parts, each=tuple(map(with_designs, parts.each)))
    return replace(whole, parts=parts, population=size)
