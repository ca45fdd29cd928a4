"""A small table whose columns go together, and a fit that leaves it as it is."""

import warnings

import numpy as np
import pandas as pd

import dratio
from dratio._api.base import RatioEstimator
from dratio._core.records import record
from dratio._learn.learner import Learned, Learner


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    delay = 10 * rng.normal(size=rows)
    return pd.DataFrame(
        {
            "hour": rng.integers(0, 24, rows),
            "delay": delay,
            "late": delay + 6 * rng.normal(size=rows),
            "wait": delay + 6 * rng.normal(size=rows),
            "port": rng.choice(["A", "B", "C"], rows),
        }
    )


@record
class GivenLearner(Learner):
    ratio: object
    reads_codes = True

    def takes_signed(self):
        return True

    def tune(self, source, target):
        return None

    def fit(self, source, target, settings):
        design = source.design_weights()
        return Learned(self.ratio * np.ones(len(design)) / np.mean(self.ratio * design))


class Given(RatioEstimator):
    """A ratio that is given, so that the checks can be tried on weights whose error is known."""

    def __init__(self, ratio=1.0, random_state=0):
        self.ratio, self.random_state = ratio, random_state

    def _learner(self):
        return GivenLearner(self.ratio)


def checked(source, target, ratio=1.0, **design):
    """With no `ratio`, the weights are the design weights."""
    with warnings.catch_warnings(action="ignore", category=dratio.DratioWarning):
        return Given(ratio).fit(source, X_target=target, **design)
