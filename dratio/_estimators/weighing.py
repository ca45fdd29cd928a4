"""Where the weights of an `estimate` come from, and what they make known of the target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import clone

from dratio._core.arrays import dense
from dratio._core.errors import InputError, note
from dratio._core.hashing import row_numbers
from dratio._core.records import Array
from dratio._data.dataset import Dataset, SummarisedTarget, held
from dratio._data.inputs.sample import Sample, with_weights
from dratio._data.parsing import encoder
from dratio._data.schema.columns import finder
from dratio._data.schema.names import key
from dratio._data.targets.target import Target
from dratio._diagnostics.verdict import Concern, Problem
from dratio._estimators import base, targets
from dratio._estimators.base import RatioEstimator
from dratio._estimators.density_ratio import DensityRatio
from dratio._estimators.grouped import Grouped, places_in
from dratio._inference.design import Design
from dratio._inference.population import KnownMargins, KnownRows, Population
from dratio._inference.replicates import Replicates
from dratio._inference.roles import Roles
from dratio._inference.views import subset
from dratio._inference.weighted_mean import margin_means
from dratio._inference.weighting import Weighting

_COMPARED_ROWS = 200


def _require_fitted_to(
    model: RatioEstimator, source: Dataset, rows: Array, design: Array | None, title: str
) -> None:
    """Its weights would be wrong for any other rows than these, or other design weights."""
    theirs, mine = model._fitted().evidence.source.sample, source.sample()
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


def _rows_of_fit(model: RatioEstimator, sample: Sample) -> Dataset:
    """The sample as the model reads it."""
    state = model._fitted()
    source = encoder.apply(state.encoding, sample, state.seed, state.evidence.source.layout.sparse)
    source.hold_if_small()
    design = source.design_weights() if source.weighted else None
    _require_fitted_to(model, source, np.arange(source.count_rows()), design, sample.title)
    return source


def _rows_of_groups(grouped: Grouped, sample: Sample) -> Dataset:
    state = grouped._fitted()
    source = encoder.apply(state.encoding, sample)
    source.hold_if_small()
    places = pd.Series(source.apply(partial(places_in, state.by, state.keys), "groups"))
    members, design = places.groupby(places).indices, source.design_weights()
    for place, model in enumerate(state.models):
        if model is not None:
            rows = members.get(place, np.arange(0))
            own = design[rows] / design[rows].mean() if source.weighted and len(rows) else None
            _require_fitted_to(model, source, rows, own, sample.title)
    return source


def _kept_population(model: RatioEstimator, source: Dataset, design: Design) -> Population:
    """What a fitted estimator has kept of its target."""
    evidence, terms = model._fitted().evidence, model._raking_terms()
    if terms is None:
        target = held(evidence.target.kept(), "target", source.encoding, source.layout, source.seed)
        return KnownRows(design, source=source, target=target)
    features = terms.joined(source.apply(terms.cells), source.apply(terms.numbers))
    return KnownMargins(design, features=features, goals=margin_means(evidence, terms, "target"))


class Weighing:
    """The weights are the design weights, a weighter's, or else `DensityRatio`'s."""

    source: Dataset
    target: Target

    def __init__(
        self,
        roles: Roles,
        target: targets.OpenTarget,
        columns: Sequence[str] | None,
        weighter: Any,
        feature_dim: str | None,
    ) -> None:
        if not isinstance(weighter, RatioEstimator | None):  # `Grouped` has margins for each group.
            target = replace(target, margins=None)
        self.roles, self.opened, self.weighter = roles, target, weighter
        self.feature_dim, self.design = feature_dim, roles.design()
        self.margins = target.margins.variables if target.margins else ()
        self.has_target = target.rows is not None or target.margins is not None
        self.covariates: list[str] = []
        self._weightings: dict[bytes, Weighting] = {}
        if target.rows and columns is None and hasattr(weighter, "feature_names_in_"):
            roles = replace(roles, table=replace(roles.table, only=(*weighter.feature_names_in_,)))
        self.sample = roles.table
        if self.has_target:
            self.sample = roles.covariates(columns, target.rows, self.margins)

    def fit(self, target: Any, target_weight: Any) -> None:
        """Fit a copy of the weighter, if it needs that."""
        if not hasattr(self.weighter, "n_features_in_"):
            if target is None:
                raise InputError("The weighter is not fitted. Fit it, or give a target.")
            self.weighter = clone(self.weighter)
            self.weighter.fit(self.sample, X_target=target, target_weight=target_weight)
        if (fitted := len(self.weighter.weights_)) != (rows := len(self.design.units)):
            raise InputError(
                f"The weighter was fitted to {fitted:,} rows, and {self.sample.title} has "
                f"{rows:,}. Pass the table that it was fitted to."
            )

    def _encoded(self, sample: Sample) -> tuple[Dataset, Target]:
        model, rows = DensityRatio(), self.opened.rows
        sample_size = partial(model._sample_size, model._learner())
        source, target = targets.encoded(sample, self.opened, 0, self.feature_dim, sample_size)
        base._take_notes([sample] if rows is None else [sample, rows], source)
        source.hold_if_small()
        self.covariates = (target.margin_encoding or source.encoding).column_origins()
        return source, target

    def population(self, sample_weight: Any) -> Population:
        """Read both sides, and set `design_weights`."""
        is_stored = isinstance(self.weighter, RatioEstimator)
        fitted_rows = _rows_of_fit(self.weighter, self.roles.table) if is_stored else None
        if isinstance(self.weighter, Grouped):
            encoding = _rows_of_groups(self.weighter, self.roles.table).encoding
            self.covariates = encoding.column_origins()
        if not self.has_target:
            self.design_weights = self.roles.weights(sample_weight)
            if fitted_rows is None:
                return Population(self.design, float(self.design_weights.sum()))
            self.covariates = fitted_rows.encoding.column_origins()
            self.design = self.design.with_copies(fitted_rows)
            return _kept_population(self.weighter, fitted_rows, self.design)
        source, target = self.source, self.target = self._encoded(self.sample)
        design = self.design = self.design.with_copies(source)
        self.design_weights = np.broadcast_to(1.0, source.count_rows())  # It takes no memory.
        if source.weighted:
            self.design_weights = source.design_weights()
        size = target.moments().mass if target.has_rows else np.nan
        if (margins := target.margins) is not None:
            size = cast(Any, self.opened.margins).total or size
            return KnownMargins(design, size, features=margins.features(), goals=margins.goals)
        if isinstance(target, SummarisedTarget):  # Its few rows match smooth functions, not trees.
            target = held(target.sample(), target.side, target.encoding, target.layout, target.seed)
        if own := sorted(self.roles.names("group", place="target")):
            rows = cast(Sample, self.opened.rows)
            wide = source.encoding.beside(targets.only(rows, own, 0).encoding)
            target = self.opened.complete(encoder.apply(wide, rows))
        return KnownRows(design, size, source=source, target=target)

    def replicates(self, weighting: Weighting) -> Replicates:
        """Only one estimator's weights, with its target at hand, can be made again."""
        if self.has_target and isinstance(model := weighting.model, RatioEstimator):
            ratio = model.weights_ / np.where(self.design_weights, self.design_weights, 1)
            return Replicates.of(ratio, model._constraints(), self.source, self.target, self.design)
        if weighting.model is not None:
            note("The replicates were not weighted again, so the interval may be too wide.")
        return Replicates(weighting.weights, self.design)

    def _unweighted(self) -> list[str]:
        """A message for each column that a user may take to be weighted on, and that is not."""
        if self.opened.rows is None:
            lacking = (n for n in self.sample.only or () if key(n) not in map(key, self.margins))
            return [f"No margin speaks of {name!r}, so it was not weighted on." for name in lacking]
        return [
            f"Column {name!r} marks the clusters, so it was not weighted on, though the target has "
            "it too. To weight on it, name it in `columns`."
            for name in self.roles.names("cluster") - set(self.covariates)
            if finder(self.opened.rows).get(name) is not None
        ]

    def _fitted(self, rows: Array | None) -> Weighting:
        if self.weighter is not None:
            return Weighting.of(self.weighter)
        if not self.has_target:
            return Weighting(self.design_weights, "good")
        source, target, model = self.source, self.target, DensityRatio()
        if rows is not None and target.margins is not None:  # They are laid over every row.
            without = (*self.sample.without, *filter(None, [self.sample.weight_column]))
            sample = replace(self.sample, weight_column=None, without=without)
            source, target = self._encoded(with_weights(sample, self.design_weights * rows))
            rows = None
        source = source if rows is None else subset(source, rows, "source")
        model._fit_encoded(model._learner(), source, target, None)
        files = self.sample.files, self.opened.rows.files if self.opened.rows else ()
        model._state = replace(model._state, evidence=model._state.evidence.named(*files))
        concerns = [Concern(Problem.UNCHECKED_COLUMN, each) for each in self._unweighted()]
        return Weighting.of(model, rows).doubted(concerns)

    def weighting(self, rows: Array | None = None) -> Weighting:
        """Of these rows alone, or of all. A weighter is only ever asked for all."""
        counted = self.design_weights != 0
        rows = None if rows is None or rows[counted].all() else rows & counted
        if (name := b"" if rows is None else np.packbits(rows).tobytes()) not in self._weightings:
            self._weightings[name] = self._fitted(rows)
        return self._weightings[name]
