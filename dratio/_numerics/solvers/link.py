"""The map from a row's score to its ratio, which a penalty on the ratio and its bounds imply."""

import numpy as np
from scipy.special import wrightomega

from dratio._core.records import Array, record

_LOG_RANGE = -231.0, 100.0
"""Ratios stay positive, so that they have a logarithm, and their squares stay finite."""


@record
class Link:
    """The ratio r from `floor` to `cap` that maximises score * r - penalty(r).

    The "entropy" penalty is r log(r / base) - r + quadratic * r^2 / 2, and "l2" is (r - 1)^2 / 2.
    Each number may also be an array, with a value for each row.
    """

    penalty: str = "entropy"
    cap: Array | float = np.inf
    floor: Array | float = 0.0
    log_base: Array | float = 0.0
    quadratic: Array | float | None = None

    def ratio(self, scores: Array) -> Array:
        if self.penalty == "l2":
            return np.clip(1.0 + scores, self.floor, self.cap)
        logs = scores + self.log_base
        if self.quadratic is not None:
            logs -= wrightomega(logs + np.log(np.maximum(self.quadratic, 1e-300)))
        ratio = np.exp(logs.clip(*_LOG_RANGE, out=logs), out=logs)
        return np.asarray(ratio.clip(self.floor, self.cap, out=ratio))

    def derivative(self, ratio: Array) -> Array:
        """Of the penalty."""
        if self.penalty == "l2":
            return ratio - 1.0
        slope = np.log(ratio) - self.log_base
        return np.asarray(slope if self.quadratic is None else slope + self.quadratic * ratio)

    def terms(self, scores: Array) -> tuple[Array, Array, Array]:
        """The penalty's convex conjugate and its two derivatives: the ratio, and the curvature."""
        ratio = self.ratio(scores)
        is_free = (ratio > self.floor) & (ratio < self.cap)
        if self.penalty == "l2":
            return ratio * scores - (ratio - 1) ** 2 / 2, ratio, 1.0 * is_free
        if self.quadratic is None and is_free.all():
            return ratio, ratio, ratio
        held_back = 0.0 if self.quadratic is None else self.quadratic * ratio
        conjugate = ratio * (scores - self.derivative(ratio) + 1 + held_back / 2)
        return conjugate, ratio, is_free * ratio / (1 + held_back)
