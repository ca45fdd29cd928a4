"""What every density-ratio estimator shares: the fit, the ratio at new rows, and the checks."""

import copy
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection
from sklearn.utils.validation import check_is_fitted

from dratio._api import closure, conclusions, divergences, options
from dratio._api.job import job
from dratio._api.rowwise import Rowwise
from dratio._api.source_rows import labelled_weights, settle, source_labels
from dratio._api.stored import (
    PerRow,
    Stored,
    attributes_of,
    options_of,
    per_row,
    remember_inputs,
    resolved_settings,
)
from dratio._checks import seen_rows
from dratio._checks.checks import Checks, ShiftTest
from dratio._checks.diagnostics import check
from dratio._checks.disclosure import with_levels_hidden
from dratio._checks.margins import kind_of_checks
from dratio._checks.overlap import Uncovered
from dratio._checks.summary import Summary, summarise
from dratio._core.errors import InputError, warn
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Matrix
from dratio._data.inputs import Inputs
from dratio._data.problem import Problem
from dratio._data.targets.terms import Terms
from dratio._engine import progress
from dratio._engine.row_values import gathered, is_lazy
from dratio._infer.conformal import Thresholds, warn_of_infinite
from dratio._infer.weighted_mean import WeightedMean, weighted_mean
from dratio._learn.calibration.constraints import Constraints
from dratio._learn.calibration.fit import Calibrated
from dratio._learn.conditional import conditioned
from dratio._learn.fit import Settings, fit
from dratio._learn.learner import Learner, RatioFit
from dratio._learn.variations import side_by_side, variations
from dratio._read.names import listed
from dratio._read.sample import Sample, aligned
from dratio._write.model_format.states import NO_FUNCTION, Conclusions, Predictor, RatioState
from dratio._write.pages import inline
from dratio._write.pages.inline import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RAKING_SETTINGS = (
    "balance_tol",
    "estimator",
    "match_means",
    "max_weight",
    "min_ess",
    "n_variations",
    "random_state",
    "weight_bounds",
)


class RatioEstimator(Stored[RatioState]):
    """The base of the density-ratio estimators. A subclass turns its settings into a learner."""

    # With metadata routing on, a pipeline or a search hands the target over without being asked.
    __metadata_request__fit = {"X_target": True, "target_weight": True}  # noqa: RUF012

    random_state: Any
    weights_ = PerRow()
    ratio_ = PerRow()
    diagnostics_: xr.Dataset

    def _learner(self) -> Learner[Any]:
        """Check the settings, and give the learner that they describe. No data is read."""
        raise NotImplementedError

    def _constraints(self) -> Constraints:
        """The constraints that a calibration to margins must keep to."""
        return Constraints(options.cap(getattr(self, "max_weight", None)))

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
        settings = settings_of(self)
        with job(reading=1, learning=17, checking=2) as work:
            inputs = inputs_of(
                X, X_target, sample_weight=sample_weight, target_weight=target_weight
            )
            problem = work.problem(inputs, settings, options_of(self))
            fit_to(self, problem, settings, inputs.source)
        remember_inputs(self, inputs.source, inputs.target, X_target)
        self.notes_ = tuple(work.notes)
        return self

    def _without_rows(self) -> Self:
        if isinstance(state := self._state, Predictor):
            return self
        checks, predictor = checks_of(self), state.predictor
        kept = conclusions.of(state, checks, per_row(self, "ratio_"), self._constraints())
        attributes = attributes_of(self, "weights_", "ratio_")
        attributes["diagnostics"] = conclusions.diagnostics_of(checks)
        attributes["notes"] = checks.disclosure.lines(self.notes_)
        # Margins name every level themselves, and are matched to the levels again by name.
        rare = checks.disclosure.features if state.evidence.has_rows else frozenset()
        columns = tuple(with_levels_hidden(each, rare) for each in predictor.encoding.columns)
        encoding = replace(predictor.encoding, columns=columns, notes=())
        return copy.copy(self)._store(
            replace(predictor, encoding=encoding, conclusions=kept), attributes
        )

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, on the scale of `ratio_`. Lazy for Dask input; labels are kept.

        Rows far outside the source are counted in an `OverlapWarning`: for Dask input, by chunk.
        """
        predictor = predictor_of(self)
        return Rowwise(predictor.encoding, function_of(predictor), "ratio", predictor.reach)(X)

    def predict_variations(self, X: Any) -> Any:
        """The ratio at new rows under each refit to resampled rows, in a column for each.

        Compute any weighted figure with each column. The standard deviation of the results is the
        error that the limited rows of the fit put into that figure. It needs `n_variations`.
        """
        predictor = predictor_of(self)
        if not predictor.variations:
            raise InputError(
                "This model has no variations. Fit it again with DensityRatio(n_variations=20) "
                "(--n-variations 20)."
            )
        names = tuple(f"variation_{k + 1}" for k in range(len(predictor.variations)))
        function = partial(side_by_side, predictor.variations)
        return Rowwise(predictor.encoding, function, "variation", predictor.reach, names)(X)

    def to_xarray(self) -> xr.DataArray:
        """The weights under the source's own labels, with the settings as attributes.

        They are a Dask array if the source was a Dask collection, or files with very many rows.
        """
        return labelled_weights(self)

    def _for_each_source_row(self, values: Any, what: str) -> Array:
        index = gathered(self._fitted().index)
        if hasattr(values, "compute"):
            values = values.compute()
        values = aligned(values, index, what)
        try:
            values = np.asarray(values, dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The {what} must be numbers: {error}") from error
        if values.shape != self.weights_.shape:
            raise InputError(
                f"The {what} has shape {values.shape}. Give one value for each of the "
                f"{len(self.weights_)} source rows."
            )
        return values

    def weighted_mean(self, y: Any, level: float = 0.95) -> WeightedMean:
        """The target's mean of an outcome `y` that is known for the source's rows.

        Its interval, at `level`, assumes independent rows, and unreliable weights give none.
        `dratio.estimate` takes clusters and strata, and corrects the mean by a model of `y`.
        """
        state = self._fitted()
        _require_unconditional(self, "means")
        options.number("level", level, high=1)
        y = self._for_each_source_row(y, "outcome")
        if not (finite := np.isfinite(y)).all():
            raise InputError(
                f"The outcome is {y[finite.argmin()]} at row {finite.argmin()}. Fit on the rows "
                "where it is known."
            )
        terms = raking_terms(state)
        with job(estimating=1):
            found = weighted_mean(state.evidence, state.encoding, terms, y, level, state.seed)
            if self.summary().verdict != "unreliable":
                return found
        return replace(found, low=np.nan, high=np.nan, standard_error=np.nan)

    def conformal(self, scores: Any, X: Any, level: float = 0.9) -> Any:
        """For each row of X, a threshold that its own score stays within with chance `level`.

        This is weighted split-conformal prediction. With absolute residuals as scores, the
        prediction plus and minus the threshold is a prediction interval. It assumes that the
        scored model was not trained on the source's rows, and that the score depends on the
        columns in the same way in both samples.

        A threshold is infinite where the source has too few rows to keep the promise, as at a
        level that it lacks or outside its range, and a warning says how many are.

        Parameters
        ----------
        scores
            One for each row of the source, larger where the prediction is worse.
        X
            New rows. As in `predict`, the result is lazy for Dask input and keeps labels.
        level
            The share of rows whose scores should stay within their thresholds.
        """
        state, predictor = self._fitted(), predictor_of(self)
        encoding = predictor.encoding
        _require_unconditional(self, "thresholds")
        options.number("level", level, high=1)
        scores = self._for_each_source_row(scores, "list of scores")
        if (missing := np.isnan(scores)).any():
            raise InputError(
                f"The score of row {missing.argmax()} is NaN. Fit on the rows that have a score."
            )
        is_in_dask = is_dask_collection(X)
        uncovered = Uncovered.of(state.evidence, state.encoding)
        thresholds = Thresholds.of(
            function_of(predictor),
            partial(_on_first_columns, uncovered, state.evidence.source.layout.columns),
            scores,
            self.weights_,
            self.ratio_,
            level,
            is_in_dask,
        )
        result = Rowwise(encoding, thresholds, "threshold")(X)
        if not is_in_dask:
            warn_of_infinite(np.asarray(result), level, "rows")
        elif state.evidence.has_rows and encoding is state.encoding:
            # A worker's own warning may reach only its log.
            sampled = thresholds.values(state.evidence.target.sample.rows)
            warn_of_infinite(sampled, level, "rows sampled from the fit's target")
        return result

    def shift_test(self, n_permutations: int = 999) -> ShiftTest:
        """A two-sample test of whether the unweighted source and the target differ at all.

        It joins tests of each column, of pairs of columns, by trees and by a kernel. The last is
        a permutation test, and the p-value is never below `1 / (n_permutations + 1)`.
        """
        options.count("n_permutations", n_permutations)
        return checks_of(self).shift_test(n_permutations)

    def summary(self) -> Summary:
        """Whether the weights balance the columns, and what to do if they do not."""
        kept = conclusions_of(self)
        return kept.summary if kept else summarise(checks_of(self))

    def shifts(self) -> pd.DataFrame:
        """How far each column is from the target's, with the most shifted first.

        The imbalance, `before` and `after` weighting, is the share of rows that would have to move
        for the column to match. What chance adds is taken off, and one within chance is 0.
        `differs_in` and `left_in` say in what respect, and `p_before` and `p_after` test it.
        """
        return (conclusions_of(self) or checks_of(self).findings).shifts.set_index("column")

    def segments(self) -> pd.DataFrame:
        """Rules that pick out groups of rows whose share differs between the samples.

        Each has its share of the `source`, the `weighted` source and the `target`.

        Half of the rows pick the rules, and the other half measure them. `margin` is the 95%
        margin of error of the weighted share less the target's. Those left furthest off come first.
        """
        return (conclusions_of(self) or checks_of(self).findings).segments.copy()

    def divergence(self, level: float = 0.95) -> pd.DataFrame:
        """How far the target is from the source: an `estimate`, `low` and `high` of four measures.

        With r the ratio and E the mean over the source, "kl" is E[r log r], "pearson" is
        E[(r - 1)^2], "hellinger" is 1 - E[sqrt(r)], and "total_variation" is E[|r - 1|] / 2.
        They describe the samples, so the ratio is learned again in folds, by the default learner
        and without limits on the weights. Where the overlap is too poor to bound one from above,
        its `high` is infinite, and a warning says so. `level` is that of the intervals.
        """
        options.number("level", level, high=1)
        return divergences.of_fit(checks_of(self), level)

    def closure(
        self,
        X: Any,
        *,
        X_target: Any,
        sample_weight: Any = None,
        target_weight: Any = None,
        columns: Sequence[str] | None = None,
        report: inline.Destination = None,
    ) -> Summary:
        """The verdict on the fitted ratio, from rows of both samples that the fit never saw.

        Parameters
        ----------
        X, X_target, sample_weight, target_weight
            As in `fit`. X is weighted by `predict`, times its design weights.
        columns
            Those to check, which may include some that the fit did not use. By default, the fit's.
        report
            A path for an HTML report, with weighted histograms, their ratios and the worst pairs
            of columns. True shows it in a notebook.
        """
        predictor, kept = predictor_of(self), conclusions_of(self)
        fitted = closure.FittedRows(kept.source, kept.sketch) if kept else None
        if isinstance(self._state, RatioState):
            side = self._state.evidence.source
            fitted = closure.FittedRows(side.moments, seen_rows.sketch(side.sample))
        weights = {"sample_weight": sample_weight, "target_weight": target_weight}
        inputs = inputs_of(X, X_target, columns=columns, **weights)
        function, settings = function_of(predictor), settings_of(self)
        return closure.of(function, predictor.encoding, fitted, settings, inputs, report)

    def plot(self, kind: str = "balance", columns: Sequence[str | int] | None = None) -> "Figure":
        """A matplotlib figure of the fit.

        `kind` is "weights", "balance" (a love plot), "shifts", "tradeoff" or "columns". The last
        draws each variable in both samples, or only those in `columns`.
        """
        from dratio._write.pages import plots  # Importing matplotlib is slow.

        checks = checks_of(self)
        options.choice("kind", kind, *plots.KINDS, "columns")
        if kind == "columns":
            return plots.columns(checks.variables(columns))
        if columns is not None:
            raise InputError('Columns can be chosen only for the plot of kind "columns".')
        return plots.KINDS[kind](checks)

    def report(
        self, path: str | os.PathLike[str] | None = None, *, total: float | None = None
    ) -> Report:
        """The verdict, the shifts, the segments and each variable, as one HTML page.

        It is written to `path` if there is one. A notebook shows the result inline. If you deliver
        the weights scaled to a `total`, give that, and the page states it.
        """
        from dratio._write.pages import weights  # Importing matplotlib is slow.

        inline.check(path)
        options.number("total", total, None)
        said = resolved_settings(self), self.notes_, "Weighting report"
        page = weights.render(checks_of(self), *said, {}, self._constraints(), total)
        return inline.deliver(page, path)


def _require_unconditional(estimator: RatioEstimator, what: str) -> None:
    if options.columns("given", getattr(estimator, "given", None)):
        raise InputError(
            f"Weights with `given` do not stand for the target, so they give no {what} for it. "
            "Fit again without `given`."
        )


def _on_first_columns(function: Callable[[Matrix], Array], count: int, rows: Matrix) -> Array:
    return function(rows if rows.shape[1] == count else rows[:, :count])


def inputs_of(source: Any, target: Any, **others: Any) -> Inputs:
    """Open the inputs of a fit, and raise an error if there is no target."""
    if target is None:
        raise InputError("There is no target. Pass its rows, dratio.Counts or dratio.Margins.")
    return Inputs.of(source, target, **others)


def settings_of(estimator: RatioEstimator) -> Settings:
    """Check an estimator's settings. No data is read."""
    options.count("n_variations", count := getattr(estimator, "n_variations", 0), low=0)
    return Settings(
        method=type(estimator).__name__,
        learner=estimator._learner(),
        constraints=estimator._constraints(),
        seed=options.seed(estimator.random_state),
        checks_few_rows=getattr(estimator, "penalty", "") is None,
        given=options.columns("given", getattr(estimator, "given", None)),
        n_variations=int(count),
    )


def settings_of_part(estimator: RatioEstimator) -> Settings:
    """The settings of an estimator that is a member of an ensemble, or a learner of a stack."""
    if (settings := settings_of(estimator)).given or settings.n_variations:
        raise InputError(
            "`given` and n_variations cannot be set inside another estimator. Set them on an "
            "outer DensityRatio, which takes other estimators as its learners."
        )
    return settings


def warn_of_idle_settings(estimator: RatioEstimator) -> None:
    defaults = signature(type(estimator).__init__).parameters
    idle = [
        name
        for name, value in estimator.get_params(deep=False).items()
        if name not in _RAKING_SETTINGS and str(value) != str(defaults[name].default)
    ]
    if idle:
        warn(
            f"With margins alone the weights are raked, so {listed(idle)} had no effect. "
            "To use a method's settings, give rows of the target beside the margins."
        )


def fit_to(
    estimator: RatioEstimator, problem: Problem, settings: Settings, source: Sample | None
) -> None:
    """Weight a problem, check the weights, and keep both on the estimator."""
    if problem.target is None and not settings.given:  # With `given`, margins are refused.
        warn_of_idle_settings(estimator)
    progress.begin("learning", passes=1 + bool(settings.given) + bool(settings.n_variations))
    stated, problem = problem, conditioned(problem, settings.given)
    weights = fit(problem, settings)
    refits = variations(stated, settings)
    progress.begin("checking")
    checks, learned = check(problem, weights, settings), weights.learned
    index = source_labels(source, weights.values)
    state = RatioState(
        checks.encoding,
        learned.fit,
        checks.evidence,
        index,
        checks.seed,
        problem.weight_column,
        refits,
    )
    results = {"weights": weights.values, "ratio": learned.ratio, "diagnostics": checks.diagnostics}
    estimator._store(state, {**results, **learned.attributes, "notes": ()})
    settle(estimator, source, problem.source.sizes)
    if is_lazy(weights.values):  # The summary and `save` then need no cluster.
        weights.values[row_numbers(checks.evidence.source.kept())]
        learned.ratio[row_numbers(checks.evidence.source.sample)]


def relabel(estimator: RatioEstimator, index: pd.Index) -> None:
    """Give a fitted estimator the labels of its source's rows."""
    estimator._state = replace(estimator._state, index=index)


def predictor_of(estimator: RatioEstimator) -> Predictor:
    check_is_fitted(estimator)
    state = estimator._state
    return state if isinstance(state, Predictor) else state.predictor


def function_of(predictor: Predictor) -> RatioFit:
    if predictor.fit is None:
        raise InputError(NO_FUNCTION)
    return predictor.fit


def conclusions_of(estimator: RatioEstimator) -> Conclusions | None:
    """The conclusions that a model keeps in place of its rows, if it was saved without them."""
    check_is_fitted(estimator)
    return estimator._state.conclusions if isinstance(estimator._state, Predictor) else None


def checks_of(estimator: RatioEstimator) -> Checks:
    state, name = estimator._fitted(), type(estimator).__name__
    if "checks" not in estimator._cache:
        kind = kind_of_checks(state.evidence)
        checks = kind(state.evidence, state.encoding, estimator.diagnostics_, state.seed, name)
        estimator._cache["checks"] = checks
    return cast(Checks, estimator._cache["checks"])


def raking_terms(state: RatioState) -> Terms | None:
    """The margins' features, if the target was margins alone."""
    return None if state.evidence.has_rows else cast(Calibrated, state.fit).terms
