"""The answers that every fitted density-ratio estimator can give."""

from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array
from dratio._data.sample import aligned
from dratio._estimators import options
from dratio._estimators.rowwise import Rowwise
from dratio._estimators.stored import Stored
from dratio._inference.weighted_mean import WeightedMean, weighted_mean
from dratio._io.model_format.states import RatioState


class Answering(Stored[RatioState]):
    weights_: Array
    ratio_: Array

    def predict(self, X: Any) -> Any:
        """The ratio at new rows, on the scale of `ratio_`. Lazy for Dask input; labels are kept."""
        state = self._fitted()
        if state.fit is None:
            raise InputError(
                "This model has weights for the source's rows, but no function to predict at new "
                "ones. That is so for KMM with no penalty, as in paper(), and for an ensemble with "
                "a member that cannot predict. Use KMM(), or set a penalty."
            )
        return Rowwise(state.encoding, state.fit, "ratio")(X)

    def weighted_mean(self, y: Any, level: float = 0.95) -> WeightedMean:
        """The target's mean of an outcome that is known for the source's rows, with an interval."""
        state = self._fitted()
        options.number("level", level, high=1)
        try:
            y = np.asarray(aligned(y, state.index), dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"The outcome must be numbers: {error}") from error
        if y.shape != self.weights_.shape:
            raise InputError(
                f"The outcome has shape {y.shape}. Give one value for each of the "
                f"{len(self.weights_)} source rows."
            )
        if not (finite := np.isfinite(y)).all():
            raise InputError(
                f"The outcome is {y[finite.argmin()]} at row {finite.argmin()}. Fit on the rows "
                "where it is known."
            )
        return weighted_mean(state.evidence, y, level)
