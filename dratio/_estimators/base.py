"""What every density-ratio estimator shares: the input gate, the fit and its results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any, Self, cast

import pandas as pd
import xarray as xr
from dask.tokenize import tokenize

from dratio._core.errors import collected_notes, note, warn
from dratio._data.dataset import Dataset
from dratio._data.inputs.sample import Sample, feature_dimension, labelled
from dratio._data.schema.names import listed
from dratio._data.targets.counts import Counts
from dratio._data.targets.margins import Margins
from dratio._data.targets.target import Target
from dratio._diagnostics import dataset
from dratio._diagnostics.evidence import AnyEvidence
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import options, targets
from dratio._estimators.answering import Answering
from dratio._estimators.checked import Checked
from dratio._estimators.stored import opened
from dratio._estimators.targets import WithMargins
from dratio._io.model_format.states import RatioState
from dratio._methods.calibration.fit import OnMoreColumns
from dratio._methods.calibration.goals import Constraints
from dratio._methods.calibration.learner import CalibratedLearner
from dratio._methods.learner import Learned, Learner

_RAKING_SETTINGS = (
    "balance_tol",
    "estimator",
    "match_means",
    "max_weight",
    "min_ess",
    "random_state",
    "weight_bounds",
)


class RatioEstimator(Checked, Answering):
    """A subclass stores its settings, and turns them into a learner."""

    # With metadata routing on, a pipeline or a search hands the target over without being asked.
    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    random_state: Any

    def _learner(self) -> Learner[Any]:
        """Check the settings. No data is read."""
        raise NotImplementedError

    def _constraints(self) -> Constraints:
        """What a calibration to margins must keep to."""
        return Constraints(options.cap(getattr(self, "max_weight", None)))

    def _as_read(self, target: Target) -> Target:
        """The target, in the form that the learner needs."""
        return target

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any,
        sample_weight: Any = None,
        target_weight: Any = None,
    ) -> Self:
        """Estimate the ratio of the target's density to the source's.

        Parameters
        ----------
        X, X_target
            The source and the target: NumPy, SciPy sparse, pandas, Dask, xarray, or files
            (a path, or `dratio.read`). Tables are matched by column name.
            The target may also be `Counts`, `Margins` or a fitted `SparseKDE`.
        y
            Not used; scikit-learn passes it.
        sample_weight, target_weight
            Design weights: one for each row, or the name of a column of the table.
        """
        learner, seed = self._learner(), options.seed(self.random_state)
        with collected_notes() as notes, single_blas():
            dim = feature_dimension(X, X_target)
            source = opened(X, "source", sample_weight, dim)
            target = targets.open_target(X_target, target_weight, dim)
            inputs = {"source": (source, sample_weight), "target": (target.rows, target_weight)}
            with resumable(lambda: self._job(inputs) | _target_job(X_target)):
                sample_size = partial(self._sample_size, learner)
                mine, theirs = targets.encoded(source, target, seed, dim, sample_size)
                _take_notes([source] if target.rows is None else [source, target.rows], mine)
                index = source.index() if source.index else None
                self._fit_encoded(learner, mine, theirs, index)
        self._name_inputs(source, target.rows)
        self.notes_ = tuple(notes)
        return self

    def _fit_encoded(
        self,
        learner: Learner[Any],
        source: Dataset,
        target: Target | WithMargins,
        index: pd.Index | None,
    ) -> None:
        source.count_rows()  # Weights are found by row number, so those must be true.
        source.hold_if_small()
        if isinstance(target, WithMargins):
            learned, rows = self._meet_margins(learner, source, target), target.rows
        else:
            learned, rows = learner.learn(source, self._as_read(target)), target
        fit = learned.fit
        if isinstance(target, WithMargins) and fit and target.encoding is not source.encoding:
            fit, learned = OnMoreColumns(target.encoding, fit), replace(learned, fit=None)
        weights = learned.ratio * source.design_weights()
        evidence: AnyEvidence
        if rows is None:
            table = cast(WithMargins, target).table(learned)
            evidence, diagnostics = self._check_margins(source, learned, weights, table)
        else:
            evidence, diagnostics = self._check_fit(source, rows, learned, weights)
        index = pd.RangeIndex(len(weights)) if index is None else index
        results = {"weights": weights, "ratio": learned.ratio, "diagnostics": diagnostics}
        state = RatioState(source.encoding, fit, evidence, index, source.seed)
        self._store(state, {**results, **learned.attributes, "notes": ()})
        dataset.warn_of_overlap(diagnostics)

    def _meet_margins(self, learner: Learner[Any], source: Dataset, target: WithMargins) -> Learned:
        if not isinstance(learner, CalibratedLearner):
            learner = CalibratedLearner(learner, self._constraints())
        if target.rows is not None:
            return learner.meet(source, self._as_read(target.rows), target.matched)
        self._warn_of_idle_settings()
        if target.unchecked:
            note(f"No margin speaks of {listed(target.unchecked)}: neither weighted nor checked.")
        return learner.meet(source, None, target.matched)

    def _warn_of_idle_settings(self) -> None:
        defaults = signature(type(self).__init__).parameters
        idle = [
            name
            for name, value in self.get_params(deep=False).items()
            if name not in _RAKING_SETTINGS and str(value) != str(defaults[name].default)
        ]
        if idle:
            warn(
                f"With margins alone the weights are raked, so {listed(idle)} had no effect. "
                "To use a method's settings, give rows of the target beside the margins."
            )

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes."""
        index = self._fitted().index
        return labelled(self.weights_, index, "weight", self._settings())


def _target_job(target: object) -> dict[str, object]:
    """What a checkpoint must agree with, beyond the target's rows."""
    if isinstance(target, Margins):
        return {"the margins": tokenize(target), **_target_job(target.rows)}
    return {"the target's counts": target.count} if isinstance(target, Counts) else {}


def _take_notes(samples: Sequence[Sample], encoded: Dataset) -> None:
    for message in (
        *(line for sample in samples for line in sample.notes),
        *encoded.encoding.notes,
    ):
        note(message)
