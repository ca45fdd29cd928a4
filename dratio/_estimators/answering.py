"""The answers that every fitted density-ratio estimator can give."""

from typing import Any, cast

import numpy as np
from dask.base import is_dask_collection

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.inputs.sample import aligned
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics.evidence import Evidence, MarginEvidence
from dratio._diagnostics.reach import Reach
from dratio._estimators import options
from dratio._estimators.rowwise import Rowwise
from dratio._estimators.stored import Stored
from dratio._inference.conformal import Thresholds, warn_of_infinite
from dratio._inference.raked_mean import raked_mean
from dratio._inference.weighted_mean import WeightedMean, weighted_mean
from dratio._io.model_format.states import RatioState
from dratio._methods.calibration.fit import Calibrated, OnMoreColumns
from dratio._methods.learner import RatioFit


class Answering(Stored[RatioState]):
    weights_: Array
    ratio_: Array

    def _ratio_function(self) -> tuple[Encoding, RatioFit]:
        """The ratio, and how the rows that it takes are read."""
        state = self._fitted()
        if state.fit is None:
            raise InputError(
                "This model has weights for the source's rows, but no function to predict at new "
                "ones. That is so for KMM with no penalty, as in paper(), and for an ensemble with "
                "a member that cannot predict. Use DensityRatio(), or set a penalty."
            )
        if isinstance(state.fit, OnMoreColumns):
            return state.fit.encoding, state.fit.fit
        return state.encoding, state.fit

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, on the scale of `ratio_`. Lazy for Dask input; labels are kept.

        Rows far outside the source are counted in an `OverlapWarning`: for Dask input, by chunk.
        """
        state, (encoding, ratio) = self._fitted(), self._ratio_function()
        reach = Reach.of(state.evidence, encoding) if encoding is state.encoding else None
        return Rowwise(encoding, ratio, "ratio", reach)(X)

    def _for_each_source_row(self, values: Any, what: str) -> Array:
        if hasattr(values, "compute"):
            values = values.compute()
        try:
            values = np.asarray(aligned(values, self._fitted().index), dtype=float)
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
        if isinstance(state.evidence, MarginEvidence):
            _, raked = self._ratio_function()
            return raked_mean(state.evidence, cast(Calibrated, raked).terms, y, level)
        return weighted_mean(state.evidence, y, level)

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

        A threshold is infinite where the source has too few rows to keep the promise, and a
        warning says how many are.
        """
        state = self._fitted()
        encoding, ratio = self._ratio_function()
        options.number("level", level, high=1)
        scores = self._for_each_source_row(scores, "list of scores")
        if (gaps := np.isnan(scores)).any():
            raise InputError(
                f"The score of row {gaps.argmax()} is NaN. Fit on the rows that have a score."
            )
        is_lazy = is_dask_collection(X)
        thresholds = Thresholds.of(ratio, scores, self.weights_, self.ratio_, level, is_lazy)
        result = Rowwise(encoding, thresholds, "threshold")(X)
        if not is_lazy:
            warn_of_infinite(np.asarray(result), level, "rows")
        elif isinstance(state.evidence, Evidence) and encoding is state.encoding:
            # A worker's own warning may reach only its log.
            sampled = thresholds.values(state.evidence.target.sample.rows)
            warn_of_infinite(sampled, level, "rows sampled from the fit's target")
        return result
