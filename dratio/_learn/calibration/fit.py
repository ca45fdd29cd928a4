"""A calibrated ratio, at new rows."""

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, Matrix, record
from dratio._data.encoding import Encoding
from dratio._data.targets.terms import Terms
from dratio._learn.calibration.features import TermFeatures
from dratio._learn.learner import RatioFit
from dratio._numerics.solvers.link import Link

_LOWEST_BASE = 1e-6
"""A ratio of 0 could never be raised."""


def log_base(ratio: Array) -> Array:
    return np.log(np.maximum(ratio, _LOWEST_BASE))


@record
class Calibrated(RatioFit):
    """New rows have no design weight, so they are treated as rows of average weight."""

    base: RatioFit | None
    """None is flat."""
    base_columns: int
    """The base reads these first columns. Only the margins read any others."""
    terms: Terms
    coefficients: Array
    score_range: tuple[float, float]
    """That of the source's rows. A row far from them is moved no more than any of them was."""
    ratio_range: tuple[float, float]
    quadratic: float

    def __call__(self, rows: Matrix) -> Array:
        features = TermFeatures.of(self.terms, rows)
        scores = np.clip(features.scores(self.coefficients), *self.score_range)
        logs = 0.0 if self.base is None else log_base(self.base(rows[:, : self.base_columns]))
        floor, cap = self.ratio_range
        return Link("entropy", cap, floor, logs, self.quadratic or None).ratio(scores)


@record
class OnMoreColumns(RatioFit):
    """A fit that also reads columns which the margins have and the target's rows lack."""

    encoding: Encoding
    fit: RatioFit

    def __call__(self, rows: Matrix) -> Array:
        raise InputError(
            "This model's margins have a column that its target's rows lack, so it offers only "
            "predict at new rows. Fit it with that column in the target's rows too."
        )
