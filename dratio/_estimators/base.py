"""What every density-ratio estimator shares: the fit, the ratio at new rows, and the checks."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection
from dask.tokenize import tokenize
from sklearn.utils.validation import check_is_fitted

from dratio._core.errors import InputError, collected_notes, note, warn
from dratio._core.records import Array
from dratio._data.dataset import Dataset
from dratio._data.inputs.sample import Sample, aligned, feature_dimension, labelled
from dratio._data.schema.encoding import Encoding
from dratio._data.schema.names import listed
from dratio._data.targets.counts import Counts
from dratio._data.targets.margins import Margins
from dratio._data.targets.target import Target
from dratio._data.targets.terms import Terms
from dratio._diagnostics import dataset
from dratio._diagnostics.checks import Checks, ShiftTest
from dratio._diagnostics.evidence import Evidence, wanted_rows
from dratio._diagnostics.margins import kind_of_checks
from dratio._diagnostics.summary import Summary, summarise
from dratio._engine import memory, progress
from dratio._engine.checkpoint import resumable
from dratio._engine.threads import single_blas
from dratio._estimators import options, targets
from dratio._estimators.planning import need_of
from dratio._estimators.rowwise import Rowwise
from dratio._estimators.stored import Stored, opened
from dratio._inference.conformal import Thresholds, warn_of_infinite
from dratio._inference.weighted_mean import WeightedMean, weighted_mean
from dratio._io import writers
from dratio._io.model_format.states import Predictor, RatioState
from dratio._methods.calibration.constraints import Constraints
from dratio._methods.calibration.fit import Calibrated, OnMoreColumns
from dratio._methods.calibration.learner import CalibratedLearner
from dratio._methods.ignoring import Ignoring, blanked
from dratio._methods.learner import Learned, Learner, RatioFit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RAKING_SETTINGS = (
    "balance_tol",
    "estimator",
    "match_means",
    "max_weight",
    "min_ess",
    "random_state",
    "weight_bounds",
)


class RatioEstimator(Stored[RatioState]):
    """A subclass stores its settings, and turns them into a learner."""

    # With metadata routing on, a pipeline or a search hands the target over without being asked.
    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    random_state: Any
    weights_: Array
    ratio_: Array
    diagnostics_: xr.Dataset

    def _learner(self) -> Learner[Any]:
        """Check the settings. No data is read."""
        raise NotImplementedError

    def _constraints(self) -> Constraints:
        """What a calibration to margins must keep to."""
        return Constraints(options.cap(getattr(self, "max_weight", None)))

    def _as_read(self, target: Target) -> Target:
        """The target, in the form that the learner needs."""
        return target

    def _rows_to_check(self, source_rows: int | None) -> int:
        """A `paper()` fit, which has no penalty, takes no more rows than the usual sample."""
        return 0 if getattr(self, "penalty", "") is None else wanted_rows(source_rows)

    def _sample_size(self, learner: Learner[Any], source_rows: int | None) -> int:
        """The most random rows that the fit and its checks will ask for, as in `Learner`."""
        return max(learner.sample_size(source_rows), self._rows_to_check(source_rows))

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
        self._fit(X, X_target, sample_weight, target_weight)
        return self

    def _fit(
        self, X: Any, X_target: Any, sample_weight: Any, target_weight: Any
    ) -> tuple[Dataset, Target]:
        """Gives both sides as they were encoded."""
        learner, seed = self._learner(), options.seed(self.random_state)
        with collected_notes() as notes, single_blas(), progress.plan(reading=1, fitting=19):
            dim = feature_dimension(X, X_target)
            source = opened(X, "source", sample_weight, dim)
            target = targets.open_target(X_target, target_weight, dim)
            inputs = {"source": (source, sample_weight), "target": (target.rows, target_weight)}
            with (
                resumable(lambda: self._job(inputs) | _target_job(X_target)),
                memory.expected(need_of(learner, source, target.rows)),
            ):
                sample_size = partial(self._sample_size, learner)
                mine, theirs = targets.encoded(source, target, seed, dim, sample_size)
                _take_notes([source] if target.rows is None else [source, target.rows], mine)
                index = source.index() if source.index else None
                progress.begin("fitting", passes=1)
                self._fit_encoded(learner, mine, theirs, index)
        files = source.files, target.rows.files if target.rows else ()
        self._state = replace(self._state, evidence=self._state.evidence.named(*files))
        self.notes_ = tuple(notes)
        return mine, theirs

    @progress.plan(reading=1, learning=16, checking=2)
    def _fit_encoded(
        self, learner: Learner[Any], source: Dataset, target: Target, index: pd.Index | None
    ) -> None:
        source.count_rows()  # Weights are found by row number, so those must be true.
        source.hold_if_small()
        progress.begin("learning")
        learned = self._learned(learner, source, target)
        progress.begin("checking")
        self._keep(learned, source, target, index)
        disjoint = self.diagnostics_["disjoint_column"].values
        if 0 < len(disjoint) < source.layout.columns and target.margins is None:
            # Such a column tells the samples apart by itself, and would spoil the others' weights.
            columns = np.flatnonzero(np.isin(source.encoding.column_names(), disjoint))
            sides = (cast(Dataset, x).mapped(partial(blanked, columns)) for x in (source, target))
            learned = self._learned(learner, *sides)
            fit = learned.fit and Ignoring(columns, learned.fit)
            self._keep(replace(learned, fit=fit), source, target, index)
            note(f"The weights ignore {listed(list(disjoint))}, where the samples share no value.")
        dataset.announce(self._state.evidence, source.encoding, self.diagnostics_)

    def _learned(self, learner: Learner[Any], source: Dataset, target: Target) -> Learned:
        if target.margins is not None and not isinstance(learner, CalibratedLearner):
            learner = CalibratedLearner(learner, self._constraints())
        if not target.has_rows:
            self._warn_of_idle_settings()
        return learner.learn(source, self._as_read(target))

    def _keep(
        self, learned: Learned, source: Dataset, target: Target, index: pd.Index | None
    ) -> None:
        """Store the fit with the cheap checks. The others wait until they are asked for."""
        fit, weights = learned.fit, learned.ratio * source.design_weights()
        if fit and target.margin_encoding not in (None, source.encoding):
            fit = OnMoreColumns(cast(Encoding, target.margin_encoding), fit)
        evidence = Evidence.gather(source, target, weights, self._rows_to_check(len(weights)))
        diagnostics = dataset.build(evidence, source.encoding, learned)
        index = pd.RangeIndex(len(weights)) if index is None else index
        results = {"weights": weights, "ratio": learned.ratio, "diagnostics": diagnostics}
        state = RatioState(source.encoding, fit, evidence, index, source.seed)
        self._store(state, {**results, **learned.attributes, "notes": ()})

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

    @property
    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return self._state if isinstance(self._state, Predictor) else self._state.predictor

    def _without_rows(self) -> Predictor:
        return replace(self._predictor, encoding=replace(self._predictor.encoding, notes=()))

    def _ratio_function(self) -> tuple[Encoding, RatioFit]:
        """The ratio, and how the rows that it takes are read."""
        return self._predictor.encoding, self._predictor.fit

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, on the scale of `ratio_`. Lazy for Dask input; labels are kept.

        Rows far outside the source are counted in an `OverlapWarning`: for Dask input, by chunk.
        """
        return Rowwise(*self._ratio_function(), "ratio", self._predictor.reach)(X)

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes."""
        index = self._fitted().index
        return labelled(self.weights_, index, "weight", self._settings())

    def _for_each_source_row(self, values: Any, what: str) -> Array:
        index = self._fitted().index
        if hasattr(values, "compute"):
            values = values.compute()
        try:
            values = np.asarray(aligned(values, index, what), dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The {what} must be numbers: {error}") from error
        if values.shape != self.weights_.shape:
            raise InputError(
                f"The {what} has shape {values.shape}. Give one value for each of the "
                f"{len(self.weights_)} source rows."
            )
        return values

    def weighted_mean(self, y: Any, level: float = 0.95) -> WeightedMean:
        """The target's mean of an outcome that is known for the source's rows, with an interval.

        The interval assumes independent rows. `dratio.estimate` takes clusters and strata, and
        corrects the estimate by a model of the outcome.
        """
        state = self._fitted()
        options.number("level", level, high=1)
        y = self._for_each_source_row(y, "outcome")
        if not (finite := np.isfinite(y)).all():
            raise InputError(
                f"The outcome is {y[finite.argmin()]} at row {finite.argmin()}. Fit on the rows "
                "where it is known."
            )
        return weighted_mean(state.evidence, self._raking_terms(), y, level)

    def _raking_terms(self) -> Terms | None:
        """The margins' features, if the target was margins alone."""
        state = self._fitted()
        return None if state.evidence.has_rows else cast(Calibrated, state.fit).terms

    def conformal(self, scores: Any, X: Any, level: float = 0.9) -> Any:
        """For each row of X, a threshold that its own score stays within with chance `level`.

        This is weighted split-conformal prediction. With absolute residuals as scores, the
        prediction plus and minus the threshold is a prediction interval. It assumes that the
        scored model was not trained on the source's rows, and that the score depends on the
        columns in the same way in both samples.

        Parameters
        ----------
        scores
            One for each row of the source, larger where the prediction is worse.
        X
            New rows. As in `predict`, the result is lazy for Dask input and keeps labels.

        A threshold is infinite where the source has too few rows to keep the promise, as far
        outside its range, and a warning says how many are.
        """
        state = self._fitted()
        encoding = self._predictor.encoding
        options.number("level", level, high=1)
        scores = self._for_each_source_row(scores, "list of scores")
        if (missing := np.isnan(scores)).any():
            raise InputError(
                f"The score of row {missing.argmax()} is NaN. Fit on the rows that have a score."
            )
        is_lazy = is_dask_collection(X)
        thresholds = Thresholds.of(
            self._predictor.fit,
            self._predictor.reach,
            scores,
            self.weights_,
            self.ratio_,
            level,
            is_lazy,
        )
        result = Rowwise(encoding, thresholds, "threshold")(X)
        if not is_lazy:
            warn_of_infinite(np.asarray(result), level, "rows")
        elif state.evidence.has_rows and encoding is state.encoding:
            # A worker's own warning may reach only its log.
            sampled = thresholds.values(state.evidence.target.sample.rows)
            warn_of_infinite(sampled, level, "rows sampled from the fit's target")
        return result

    @cached_property
    def _checks(self) -> Checks:
        state, name = self._fitted(), type(self).__name__
        kind = kind_of_checks(state.evidence)
        return kind(state.evidence, state.encoding, self.diagnostics_, state.seed, name)

    def shift_test(self, n_permutations: int = 999) -> ShiftTest:
        """A two-sample test of whether the unweighted source and the target differ at all.

        It joins tests of each column, of pairs of columns, by trees and by a kernel. The last is
        a permutation test, and the p-value is never below `1 / (n_permutations + 1)`.
        """
        options.count("n_permutations", n_permutations)
        return self._checks.shift_test(n_permutations)

    def summary(self) -> Summary:
        """Whether the weights balance the columns, and what to do if they do not."""
        return summarise(self._checks)

    def shifts(self) -> pd.DataFrame:
        """How far each column is from the target's, with the most shifted first.

        The imbalance, `before` and `after` weighting, is the share of rows that would have to move
        for the column to match. What chance adds is taken off, and one within chance is 0.
        `differs_in` and `left_in` say in what respect, and `p_before` and `p_after` test it.
        """
        return self._checks.findings.shifts.set_index("column")

    def segments(self) -> pd.DataFrame:
        """A few rules, with the share of the `source`, the `weighted` source and the `target`.

        Half of the rows pick the rules, and the other half measure them. `margin` is the 95%
        margin of error of the weighted share less the target's. Those left furthest off come first.
        """
        return self._checks.findings.segments

    def plot(self, kind: str = "balance", columns: Sequence[str | int] | None = None) -> "Figure":
        """A figure: "weights", "balance" (a love plot), "shifts", "columns" or "tradeoff"."""
        from dratio._diagnostics import plots  # Importing matplotlib is slow.

        checks = self._checks
        options.choice("kind", kind, *plots.KINDS, "columns")
        if kind == "columns":
            return plots.columns(checks.variables(columns))
        if columns is not None:
            raise InputError('Columns can be chosen only for the plot of kind "columns".')
        return plots.KINDS[kind](checks)

    def _report_page(self, title: str, first: Mapping[str, str], notes: Sequence[str]) -> str:
        from dratio._diagnostics import report  # Importing matplotlib is slow.

        return report.render(self._checks, self._settings(), notes, title, first)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, the shifts, the segments and each variable as one HTML file."""
        writers.check_destination(Path(path))
        writers.write_text(Path(path), self._report_page("Weighting report", {}, self.notes_))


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
