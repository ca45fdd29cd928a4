"""The `weighter` of an estimate: none, an estimator to fit, or one that is fitted already."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from dratio._api import base
from dratio._api.base import RatioEstimator, settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.grouped import Grouped, fit_groups, places_in
from dratio._api.job import Job
from dratio._api.stored import options_of, state_of
from dratio._core.arrays import dense
from dratio._core.errors import InputError, warn
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data import encoder
from dratio._data.dataset import Dataset
from dratio._data.inputs import Inputs
from dratio._engine import checkpoint
from dratio._infer.weighted_mean import with_kept_target
from dratio._infer.weighting import Weighting, Weightings
from dratio._read.sample import Sample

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


def _as_read_by(model: RatioEstimator | Grouped, sample: Sample) -> Dataset:
    """The source as a fitted model reads it, with the design weights that the model had."""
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
        places = pd.Series(source.apply(partial(places_in, groups.by, groups.keys), "groups"))
        members, design = places.groupby(places).indices, source.design_weights()
        for place, own in enumerate(groups.models):
            if own is not None:
                at = members.get(place, np.arange(0))
                scaled = design[at] / design[at].mean() if source.weighted and len(at) else None
                _require_fitted_to(own, source, at, scaled, sample.title)
    if source.weighted:
        return source
    design = np.divide(model.weights_, model.ratio_, np.ones(fitted), where=model.ratio_ > 0)
    return source if np.allclose(design, design[0]) else source.reweighted(design)


def _given_by(model: RatioEstimator | Grouped) -> Weighting:
    summary, weights = model.summary(), model.weights_
    if missing := np.isnan(weights).sum():
        warn(f"{missing:,} rows are in groups that have no weights, so they are left out.")
    checks = base.checks_of(model) if isinstance(model, RatioEstimator) else None
    return Weighting(np.nan_to_num(weights), summary.verdict, summary.concerns, checks)


def _of_fitted(
    work: Job, inputs: Inputs, model: RatioEstimator | Grouped, options: Mapping[str, object]
) -> Weightings:
    is_single = isinstance(model, RatioEstimator)
    settings = settings_of(model if isinstance(model, RatioEstimator) else DensityRatio())
    if not is_single:  # Its margins are each group's own.
        inputs = replace(inputs, margins=None)
    if inputs.target and inputs.columns is None and hasattr(model, "feature_names_in_"):
        inputs = inputs.limited_to(list(model.feature_names_in_))
    with checkpoint.suspended():
        source = _as_read_by(model, inputs.source)
    options = {**options, "the weights": model.weights_}
    problem = work.problem(inputs, settings, options, for_intervals=True, encoded=source)
    if isinstance(model, RatioEstimator) and not inputs.has_target:
        state = state_of(model)
        problem = with_kept_target(problem, state.evidence, base.raking_terms(state))
    return Weightings(problem, settings, _given_by(model), source)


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
