"""A toy method: tilt the source as if both samples were Gaussians of one variance."""

import numpy as np

from dratio._api import options
from dratio._api.base import RatioEstimator
from dratio._core.records import record
from dratio._learn.fits import normalised
from dratio._learn.learner import Learner, RatioFit
from dratio._write.model_format.kinds import Kind


@record
class TiltFit(RatioFit):
    center: np.ndarray
    slope: np.ndarray

    def __call__(self, rows):
        return np.exp((rows - self.center) @ self.slope)


def column_sums(block):
    return block.row_weights() @ block.rows


@record
class TiltLearner(Learner):
    cap: float

    def tune(self, source, target):
        return source.sample().rows.var(axis=0) + 1e-12

    def fit(self, source, target, variance):
        center = source.mean("columns", column_sums)
        slope = (target.mean("columns", column_sums) - center) / variance
        return normalised(source, TiltFit(center, slope), self.cap, {"slope": slope}, {})


class Tilt(RatioEstimator):
    _kinds = (Kind("tilt", TiltFit, ("center", "slope")),)

    def __init__(self, *, max_weight=1000.0, random_state=0):
        self.max_weight = max_weight
        self.random_state = random_state

    def _learner(self):
        return TiltLearner(options.feasible_cap(self.max_weight))
