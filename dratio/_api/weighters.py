"""The `weighter` of an estimate: none, an estimator to fit, or one that is fitted already."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from dratio._api import base, conclusions, group_parts
from dratio._api.base import RatioEstimator, settings_of
from dratio._api.density_ratio import DensityRatio
from dratio._api.grouped import Grouped, fit_groups, template_of, verdict_on_absent
from dratio._api.job import Job
from dratio._api.stored import RowsNotSaved, encoding_of, has_rows, options_of, per_row, state_of
from dratio._core.arrays import dense
from dratio._core.errors import InputError
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data import design_columns, encoder, group_problems
from dratio._data.dataset import Dataset
from dratio._data.inputs import Inputs
from dratio._engine import checkpoint
from dratio._engine.indexing import cut_into
from dratio._engine.row_values import full, gathered, numbers
from dratio._infer.weighting import Weighting, Weightings
from dratio._read.sample import Sample, with_weights

_COMPARED_ROWS = 200


def _require_fitted_to(
    model: RatioEstimator, source: Dataset, rows: Array, design: Array | None, title: str
) -> None:
    """Refuse a weighter that was fitted to other rows than these, or with other design weights."""
    theirs, weights = state_of(model).evidence.source.sample, per_row(model)
    if is_same := len(rows) == len(weights):
        mine = source.sample()
        _, a, b = np.intersect1d(rows[row_numbers(theirs)], row_numbers(mine), return_indices=True)
        kept, given = dense(theirs.rows[a[:_COMPARED_ROWS]]), dense(mine.rows[b[:_COMPARED_ROWS]])
        is_same = np.allclose(kept, given[:, : kept.shape[1]], equal_nan=True)
    if not is_same:
        raise InputError(
            f"The weighter was fitted to other rows than those of {title}, or to them in "
            "another order. Pass the table that it was fitted to, or an unfitted weighter."
        )
    if design is not None and not np.allclose(weights, per_row(model, "ratio_") * design):
        raise InputError(
            "The weighter was not fitted with these design weights. Fit it with them, or leave "
            "sample_weight (--source-weight) out."
        )


def _as_read_by(model: RatioEstimator | Grouped, sample: Sample) -> tuple[Dataset, Array]:
    """The source as a fitted model reads it, with its design weights; and the model's weights."""
    weights, ratio = per_row(model), per_row(model, "ratio_")
    if (fitted := len(weights)) != (rows := sample.counted().blocks.rows):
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
        _require_fitted_to(model, source, numbers(source.sizes), design, sample.title)
    else:
        groups = state_of(model)
        source = encoder.apply(groups.encoding, sample)
        source.hold_if_small()
        members, design = group_parts.members(source, groups), source.design_weights()
        for place, own in enumerate(groups.models):
            if own is not None:
                at = members.get(place, np.arange(0))
                scaled = design[at] / design[at].mean() if source.weighted and len(at) else None
                _require_fitted_to(own, source, at, scaled, sample.title)
    weights, ratio = (cut_into(each, source.sizes) for each in (weights, ratio))
    if not source.is_long:
        weights, ratio = gathered([weights, ratio])
    if not source.weighted:
        design = np.divide(weights, ratio, full(weights, 1.0), where=ratio > 0)
        source = source if np.isclose(design.min(), design.max()) else source.reweighted(design)
    return source, weights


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
    """Read the source as a model saved without rows does, and make its weights again."""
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
    weights, members = np.full(whole.size, np.nan), group_parts.members(source, state)
    for place, own in enumerate(state.models):
        if own is not None:
            rows = whole.take(at := members.get(place, np.arange(1)))
            alone = group_parts.alone(rows, encoding_of(own), kept.seed)
            scale = state.factors[place] * rows.mass / rows.size
            weights[at] = scale * _weights_again(own, alone, sample.title)
    return source, weights / np.nanmean(weights)


def _read_by(model: RatioEstimator | Grouped, sample: Sample) -> tuple[Dataset, Array]:
    with checkpoint.suspended():
        return (_as_read_by if has_rows(model) else _as_predicted_by)(model, sample)


def _with_columns_of(model: RatioEstimator | Grouped, inputs: Inputs) -> Inputs:
    if inputs.target and inputs.columns is None and hasattr(model, "feature_names_in_"):
        return inputs.limited_to(list(model.feature_names_in_))
    return inputs


def _of_fitted(
    work: Job, inputs: Inputs, model: RatioEstimator, options: Mapping[str, object]
) -> Weightings:
    settings, inputs = settings_of(model), _with_columns_of(model, inputs)
    source, weights = _read_by(model, inputs.source)
    options = {**options, "the weights": weights}
    problem = work.problem(inputs, settings, options, for_intervals=True, encoded=source)
    if not inputs.has_target:
        problem = group_parts.with_kept_target(problem, model)
    summary = model.summary()
    checks = base.checks_of(model) if has_rows(model) else None
    given = Weighting(weights, summary.verdict, summary.concerns, checks)
    return Weightings(problem, settings, given, source)


def of_groups(
    work: Job, inputs: Inputs, model: Grouped, options: Mapping[str, object]
) -> Weightings:
    """The weights of groups that are weighted on their own. It fits the model if need be."""
    settings, read = settings_of(template_of(model)), None
    if not hasattr(model, "n_features_in_"):
        read = fit_groups(model, inputs)
    state, inputs = state_of(model), _with_columns_of(model, inputs)
    roles = inputs.roles.weighted_by(inputs.source, [column.name for column in state.by])
    inputs = replace(inputs, roles=roles)
    source, weights = _read_by(model, inputs.source)
    options = {
        **options,
        "the weights": weights,
        "the margins": inputs.identity().get("the margins"),
    }
    whole = replace(inputs, margins=None)  # They are each group's own.
    problem = work.problem(whole, settings, options, for_intervals=True, encoded=source)
    with checkpoint.suspended():
        if read is None and inputs.has_target:
            read = group_problems.read(inputs, settings.seed, model.merge_levels)
        problem = group_parts.with_parts(problem, model, inputs, read)
    summary, own = model.summary(), tuple(each.summary().verdict for each in state.models if each)
    given = Weighting(np.nan_to_num(weights), summary.verdict, summary.concerns)
    given = replace(given, part_verdicts=own, of_whole=verdict_on_absent(state))
    if missing := int(np.isnan(weights).sum()):
        message = f"{missing:,} rows are in groups that have no weights, so they are left out."
        given = given.lacking(missing, message)
    return Weightings(problem, settings, given, source)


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
    is_fitted = hasattr(model, "n_features_in_")
    inputs = design_columns.completed(inputs, implies_weights=not is_fitted)
    if isinstance(model, Grouped):
        found = of_groups(work, inputs, model if is_fitted else clone(model), options)
    elif is_fitted:
        found = _of_fitted(work, inputs, model, options)
    else:
        settings = settings_of(model)
        if inputs.margins and inputs.target is None:
            base.warn_of_idle_settings(model)
        found = Weightings(work.problem(inputs, settings, options, for_intervals=True), settings)
    found.problem = replace(found.problem, seed=seed)
    return found
