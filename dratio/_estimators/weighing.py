"""Where the weights of an `estimate` come from, and what they make known of the target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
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
from dratio._diagnostics.verdict import Concern, Problem, decide
from dratio._estimators import base, targets
from dratio._estimators.base import RatioEstimator
from dratio._estimators.density_ratio import DensityRatio
from dratio._inference.design import Design
from dratio._inference.population import KnownMargins, KnownRows, Population
from dratio._inference.replicates import Replicates
from dratio._inference.roles import Roles
from dratio._inference.statistics import Statistic
from dratio._inference.views import subset
from dratio._inference.weighted_mean import margin_means
from dratio._inference.weighting import Weighting

_COMPARED_ROWS = 200


def _rows_of_fit(model: RatioEstimator, sample: Sample) -> Dataset:
    """The sample as the model reads it. Its weights would be wrong for any other rows."""
    state = model._fitted()
    source = encoder.apply(state.encoding, sample, state.seed, state.evidence.source.layout.sparse)
    source.hold_if_small()
    theirs, mine = state.evidence.source.sample.head(_COMPARED_ROWS), source.sample()
    _, a, b = np.intersect1d(row_numbers(theirs), row_numbers(mine), return_indices=True)
    if not np.allclose(dense(theirs.rows[a]), dense(mine.rows[b]), equal_nan=True):
        raise InputError(
            f"The weighter was fitted to other rows than those of {sample.title}, or to them in "
            "another order. Pass the table that it was fitted to, or an unfitted weighter."
        )
    return source


class Weighing:
    """The weights are the design weights, a weighter's, or else `DensityRatio`'s."""

    source: Dataset
    target: Target
    weighter: Any

    def __init__(
        self,
        roles: Roles,
        target: targets.OpenTarget,
        columns: Sequence[str] | None,
        sample_weight: Any,
        weighter: Any,
        feature_dim: str | None,
    ) -> None:
        if weighter is not None and (
            isinstance(weighter, type) or not hasattr(weighter, "summary")
        ):
            raise InputError(
                f"weighter={weighter!r} is not one of dratio's estimators. Pass one, such as "
                "DensityRatio(); or for weights from elsewhere, sample_weight and no target."
            )
        self.roles, self.opened, self.weighter, self.feature_dim = (
            roles,
            target,
            weighter,
            feature_dim,
        )
        self.margins = target.margins.variables if target.margins else ()
        self.has_target = target.rows is not None or target.margins is not None
        self.total = target.margins.total if target.margins else None
        self.covariates: list[str] = []
        self.sample = roles.table
        if target.rows and columns is None and hasattr(self.weighter, "feature_names_in_"):
            roles = replace(
                roles, table=replace(roles.table, only=tuple(self.weighter.feature_names_in_))
            )
        if self.has_target:
            self.sample = roles.covariates(columns, target.rows, self.margins)
        else:
            self.design_weights = roles.weights(sample_weight)

    def require_answerable(self, statistic: Statistic | None, is_labelled: bool) -> None:
        """A statistic of None is the user's function."""
        if not self.roles.outcomes:
            raise InputError("There is no outcome. Name a column, or give a value for each row.")
        for name in self.roles.names("outcome") if self.weighter is None else ():
            if key(name) in map(key, self.margins) and not self.roles.is_banner:
                raise InputError(
                    f"Column {name!r} is the outcome, and the margins give it already. "
                    "Take it out of the margins."
                )
        if is_labelled or self.roles.names("group", place="target"):
            what = "Labelled rows" if is_labelled else "Groups that only the target has"
            if self.opened.rows is None or self.margins or self.weighter is not None:
                raise InputError(
                    f"{what} are answered by a model of the outcome, and not by weights. Give rows "
                    "of the target, with no margins and no weighter."
                )
            if statistic not in (Statistic(), Statistic(is_total=True)):
                raise InputError(f"{what} give means, shares and totals. Ask for one of those.")
        lacks_size = self.opened.rows is None and self.total is None
        if statistic and statistic.is_total and lacks_size and (self.margins or self.weighter):
            raise InputError(
                "A total needs the size of the population. Give the target's rows or counts, "
                "or its margins as totals."
            )

    def fit(self, target: Any, target_weight: Any) -> None:
        """Fit a copy of the weighter, if it needs that."""
        if self.weighter is not None and not hasattr(self.weighter, "n_features_in_"):
            if not self.has_target:
                raise InputError("The weighter is not fitted. Fit it, or give a target.")
            self.weighter = clone(self.weighter).fit(
                self.sample, X_target=target, target_weight=target_weight
            )
        rows = self.sample.counted().blocks.rows
        if self.weighter is not None and len(self.weighter.weights_) != rows:
            raise InputError(
                f"The weighter was fitted to {len(self.weighter.weights_):,} rows, and "
                f"{self.sample.title} has {rows:,}. Pass the table that it was fitted to."
            )

    def _encoded(self, sample: Sample) -> tuple[Dataset, Target]:
        model, rows = DensityRatio(), self.opened.rows
        sample_size = partial(model._sample_size, model._learner())
        source, target = targets.encoded(sample, self.opened, 0, self.feature_dim, sample_size)
        base._take_notes([sample] if rows is None else [sample, rows], source)
        source.hold_if_small()
        self.covariates = list(
            dict.fromkeys((target.margin_encoding or source.encoding).column_origins())
        )
        return source, target

    def _as_fitted(self, source: Dataset, design: Design) -> Population:
        """What the weighter has kept of its target."""
        evidence, terms = self.weighter._fitted().evidence, self.weighter._raking_terms()
        self.covariates = list(dict.fromkeys(source.encoding.column_origins()))
        if terms is not None:
            features = terms.joined(source.apply(terms.cells), source.apply(terms.numbers))
            return KnownMargins(
                design, features=features, goals=margin_means(evidence, terms, "target")
            )
        target = held(evidence.target.kept(), "target", source.encoding, source.layout, source.seed)
        return KnownRows(design, source=source, target=target)

    def population(self, design: Design) -> tuple[Population, Array]:
        """With the source's design weights."""
        is_stored = isinstance(self.weighter, RatioEstimator)
        fitted_rows = _rows_of_fit(self.weighter, self.roles.table) if is_stored else None
        if not self.has_target:
            if fitted_rows is not None:
                return self._as_fitted(fitted_rows, design), self.design_weights
            return Population(design, float(self.design_weights.sum())), self.design_weights
        source, target = self.source, self.target = self._encoded(self.sample)
        self.design_weights, size = (
            source.design_weights(),
            self.total,
        )
        size = target.moments().mass if size is None and target.has_rows else size
        if (margins := target.margins) is not None:
            found = KnownMargins(design, size, features=margins.features(), goals=margins.goals)
            return found, self.design_weights
        if isinstance(
            target, SummarisedTarget
        ):  # Its few rows match smooth functions, and not trees.
            target = held(target.sample(), target.side, target.encoding, target.layout, target.seed)
        if own := sorted(self.roles.names("group", place="target")):
            rows = cast(Sample, self.opened.rows)
            wide = source.encoding.beside(targets.only(rows, own, 0).encoding)
            target = self.opened.complete(encoder.apply(wide, rows))
        return KnownRows(design, size, source=source, target=target), self.design_weights

    def replicates(self, design: Design, weighting: Weighting) -> Replicates:
        """Only one estimator's weights, with its target at hand, can be made again."""
        if self.has_target and isinstance(model := weighting.model, RatioEstimator):
            ratio = model.weights_ / np.where(self.design_weights, self.design_weights, 1)
            return Replicates.of(ratio, model._constraints(), self.source, self.target, design)
        if weighting.model is not None:
            note("The replicates were not weighted again, so the interval may be too wide.")
        return Replicates(weighting.weights, design)

    def _unweighted(self) -> list[str]:
        """A message for each column that a user may take to be weighted on, and that is not."""
        if self.opened.rows is None:
            lacking = [
                name for name in self.sample.only or () if key(name) not in map(key, self.margins)
            ]
            return [f"No margin speaks of {name!r}, so it was not weighted on." for name in lacking]
        return [
            f"Column {name!r} marks the clusters, so it was not weighted on, though the target has "
            "it too. To weight on it, name it in `columns`."
            for name in self.roles.names("cluster") - set(self.covariates)
            if finder(self.opened.rows).get(name) is not None
        ]

    def __call__(self, rows: Array | None) -> Weighting:
        """The weights of these rows alone, or of all. A weighter is only ever asked for all."""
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
        model._fit_encoded(
            model._learner(),
            source if rows is None else subset(source, rows, "source"),
            target,
            None,
        )
        found, messages = Weighting.of(model, rows), self._unweighted()
        verdict = decide(
            [Concern(Problem.UNCHECKED_COLUMN, each) for each in messages], found.verdict
        )
        return replace(found, verdict=verdict, concerns=(*found.concerns, *messages))
