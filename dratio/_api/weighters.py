"""The `weighter` of an estimate: none, an estimator to fit, or one that is fitted already."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import clone

from dratio._api import base, conclusions
from dratio._api.base import RatioEstimator, settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.grouped import Grouped, fit_groups, places_in
from dratio._api.job import Job
from dratio._api.stored import RowsNotSaved, encoding_of, options_of, state_of
from dratio._checks.overlap import WARNING_SHARE
from dratio._checks.verdict import Concern, Doubt
from dratio._core.arrays import dense
from dratio._core.errors import InputError, warn
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block
from dratio._data import encoder
from dratio._data.dataset import Dataset, held
from dratio._data.inputs import Inputs
from dratio._data.problem import Problem
from dratio._data.targets import margin_terms
from dratio._engine import checkpoint
from dratio._infer.weighted_mean import with_kept_target
from dratio._infer.weighting import Weighting, Weightings
from dratio._learn.calibration.fit import Calibrated
from dratio._read.sample import Sample, with_weights
from dratio._write.model_format.states import GroupedState

_COMPARED_ROWS = 200


def _require_fitted_to(
    model: RatioEstimator, source: Dataset, rows: Array, design: Array | None, title: str
) -> None:
    """Its weights would be wrong for any other rows than these, or other design weights."""
    theirs, mine = state_of(model).evidence.source.sample, source.sample()
    if is_same := len(rows) == len(model.weights_):
        _, a, b = np.intersect1d(rows[row_numbers(theirs)], row_numbers(mine), return_indices=True)
        kept, given = dense(theirs.rows[a[:_COMPARED_ROWS]]), dense(mine.rows[b[:_COMPARED_ROWS]])
        is_same = np.allclose(kept, given[:, : kept.shape[1]], equal_nan=True)
    if not is_same:
        raise InputError(
            f"The weighter was fitted to other rows than those of {title}, or to them in "
            "another order. Pass the table that it was fitted to, or an unfitted weighter."
        )
    if design is not None and not np.allclose(model.weights_, model.ratio_ * design):
        raise InputError(
            "The weighter was not fitted with these design weights. Fit it with them, or leave "
            "sample_weight (--source-weight) out."
        )


def _members(source: Dataset, state: GroupedState) -> dict[int, Array]:
    places = pd.Series(source.apply(partial(places_in, state.by, state.keys), "groups"))
    return dict(places.groupby(places).indices)


def _as_read_by(model: RatioEstimator | Grouped, sample: Sample) -> tuple[Dataset, Array]:
    """The source as a fitted model reads it, with its design weights; and the model's weights."""
    if (fitted := len(model.weights_)) != (rows := sample.counted().blocks.rows):
        raise InputError(
            f"The weighter was fitted to {fitted:,} rows, and {sample.title} has {rows:,}. Pass "
            "the table that it was fitted to."
        )
    if isinstance(model, RatioEstimator):
        state = state_of(model)
        is_sparse = state.evidence.source.layout.sparse
        source = encoder.apply(state.encoding, sample, state.seed, is_sparse)
        source.hold_if_small()
        design = source.design_weights() if source.weighted else None
        _require_fitted_to(model, source, np.arange(fitted), design, sample.title)
    else:
        groups = state_of(model)
        source = encoder.apply(groups.encoding, sample)
        source.hold_if_small()
        members, design = _members(source, groups), source.design_weights()
        for place, own in enumerate(groups.models):
            if own is not None:
                at = members.get(place, np.arange(0))
                scaled = design[at] / design[at].mean() if source.weighted and len(at) else None
                _require_fitted_to(own, source, at, scaled, sample.title)
    if not source.weighted:
        design = np.divide(model.weights_, model.ratio_, np.ones(fitted), where=model.ratio_ > 0)
        source = source if np.allclose(design, design[0]) else source.reweighted(design)
    return source, model.weights_


def _weights_again(model: RatioEstimator, source: Dataset, title: str) -> Array:
    predictor, constraints = base.predictor_of(model), settings_of(model).constraints
    if (weights := conclusions.weights_at(predictor, source, constraints)) is None:
        raise InputError(
            f"The weighter was fitted to other rows than those of {title}, or with other design "
            "weights. Pass the table that it was fitted to, with the same sample_weight "
            "(--source-weight)."
        )
    return weights


def _as_predicted_by(model: RatioEstimator | Grouped, sample: Sample) -> tuple[Dataset, Array]:
    """The same for a model that was saved without rows, whose weights are made again."""
    models = [model] if isinstance(model, RatioEstimator) else state_of(model).models
    if (kept := base.conclusions_of(next(filter(None, models)))) is None:
        raise RowsNotSaved
    if sample.weight_column is None and sample.blocks.weights is None:
        sample = with_weights(sample, kept.weight_column)
    source = encoder.apply(encoding_of(model), sample, kept.seed, sample.sparse)
    source.hold_if_small()
    if isinstance(model, RatioEstimator):
        return source, _weights_again(model, source, sample.title)
    state, whole = state_of(model), source.collect()
    weights, members = np.full(whole.size, np.nan), _members(source, state)
    for place, own in enumerate(state.models):
        if own is not None:
            encoding, rows = encoding_of(own), whole.take(at := members.get(place, np.arange(1)))
            rows = Block(np.ascontiguousarray(rows.rows[:, : len(encoding.columns)]), rows.weights)
            alone = held(rows, "source", encoding, encoding.layout(), kept.seed)
            scale = state.factors[place] * rows.mass / rows.size
            weights[at] = scale * _weights_again(own, alone, sample.title)
    return source, weights / np.nanmean(weights)


def _given_by(model: RatioEstimator | Grouped, weights: Array) -> Weighting:
    summary, has_rows = model.summary(), hasattr(model, "weights_")
    checks = base.checks_of(model) if isinstance(model, RatioEstimator) and has_rows else None
    found = Weighting(np.nan_to_num(weights), summary.verdict, summary.concerns, checks)
    if not (missing := np.isnan(weights).sum()):
        return found
    warn(message := f"{missing:,} rows are in groups that have no weights, so they are left out.")
    is_many = missing >= WARNING_SHARE * len(weights)
    return found.doubted([Concern(Doubt.NO_OVERLAP if is_many else Doubt.IMBALANCE, message)])


def _with_kept_target(problem: Problem, model: RatioEstimator) -> Problem:
    if (kept := base.conclusions_of(model)) is None:
        state = state_of(model)
        return with_kept_target(problem, state.evidence, base.raking_terms(state))
    if kept.target.rows:
        is_as_wide = len(kept.target.mean) == problem.source.layout.features
        return replace(problem, target_moments=kept.target if is_as_wide else None)
    terms = cast(Calibrated, base.predictor_of(model).fit).terms
    return replace(problem, margins=margin_terms.restored(terms, kept.margins, problem.source))


def _of_fitted(
    work: Job, inputs: Inputs, model: RatioEstimator | Grouped, options: Mapping[str, object]
) -> Weightings:
    settings = settings_of(model if isinstance(model, RatioEstimator) else DensityRatio())
    if isinstance(model, Grouped):  # Its margins are each group's own.
        inputs = replace(inputs, margins=None)
    if inputs.target and inputs.columns is None and hasattr(model, "feature_names_in_"):
        inputs = inputs.limited_to(list(model.feature_names_in_))
    with checkpoint.suspended():
        read = _as_read_by if hasattr(model, "weights_") else _as_predicted_by
        source, weights = read(model, inputs.source)
    options = {**options, "the weights": weights}
    problem = work.problem(inputs, settings, options, for_intervals=True, encoded=source)
    if isinstance(model, RatioEstimator) and not inputs.has_target:
        problem = _with_kept_target(problem, model)
    return Weightings(problem, settings, _given_by(model, weights), source)


def weightings(
    work: Job, inputs: Inputs, weighter: Any, seed: int, question: Mapping[str, object]
) -> Weightings:
    """Read the inputs, and give the source of their weights. `seed` is the outcome models'."""
    if not isinstance(weighter, RatioEstimator | Grouped | None):
        raise InputError(
            f"weighter={weighter!r} is not one of dratio's estimators. Pass one, such as "
            "DensityRatio(); or for weights from elsewhere, sample_weight and no target."
        )
    model = DensityRatio(random_state=seed) if weighter is None else weighter
    options = {**question, "the seed": seed, "the weighter": weighter and options_of(weighter)}
    if not hasattr(model, "n_features_in_") and weighter is not None and not inputs.has_target:
        raise InputError("The weighter is not fitted. Fit it, or give a target.")
    if isinstance(model, Grouped) and not hasattr(model, "n_features_in_"):
        fit_groups(model := clone(model), inputs)
    if hasattr(model, "n_features_in_"):
        found = _of_fitted(work, inputs, model, options)
    else:
        assert isinstance(model, RatioEstimator)
        settings = settings_of(model)
        if inputs.margins and inputs.target is None:
            base.warn_of_idle_settings(model)
        found = Weightings(work.problem(inputs, settings, options, for_intervals=True), settings)
    found.problem = replace(found.problem, seed=seed)
    return found
