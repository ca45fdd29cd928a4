"""Weighted split-conformal thresholds (Tibshirani, Barber, Candes and Ramdas, 2019)."""

from collections.abc import Callable

import numpy as np

from dratio._core.errors import warn
from dratio._core.records import Array, Matrix, record


@record
class Thresholds:
    """Gives each new row's conformal threshold.

    That is a quantile of the weighted scores, with the new row's own weight placed at infinity.
    """

    ratio: Callable[[Matrix], Array]
    uncovered: Callable[[Matrix], Array]
    """A function that marks the rows where the source has none.

    The true ratio is unbounded there.
    """
    scores: Array
    """The source's scores in rising order, followed by infinity."""
    cumulative: Array
    level: float
    design_weight: float
    """The design weight given to a new row: that of a typical member of the source's population."""
    warns: bool
    """Whether each call warns of its own infinite thresholds, because no caller sees them all."""

    @classmethod
    def of(
        cls,
        ratio: Callable[[Matrix], Array],
        uncovered: Callable[[Matrix], Array],
        scores: Array,
        weights: Array,
        ratios: Array,
        level: float,
        warns: bool,
    ) -> "Thresholds":
        design = weights[ratios > 0] / ratios[ratios > 0]
        order = np.argsort(scores)
        ordered = np.append(scores[order], np.inf)
        cumulative = np.maximum.accumulate(np.cumsum(weights[order]))
        typical = float(design @ design / design.sum())
        return cls(ratio, uncovered, ordered, cumulative, level, typical, warns)

    def values(self, rows: Matrix) -> Array:
        total = self.cumulative[-1] + self.design_weight * self.ratio(rows)
        total[self.uncovered(rows)] = np.inf
        # With equal weights the quantile falls exactly on a step, which rounding must not pass.
        return self.scores[np.searchsorted(self.cumulative, self.level * total * (1 - 1e-12))]

    def __call__(self, rows: Matrix) -> Array:
        values = self.values(rows)
        if self.warns:
            warn_of_infinite(values, self.level, "rows in one chunk")
        return values


def warn_of_infinite(thresholds: Array, level: float, rows: str) -> None:
    if count := int(np.isposinf(thresholds).sum()):
        warn(
            f"{count:,} of {len(thresholds):,} {rows} get an infinite threshold: the source has "
            f"too few rows like them to promise {100 * level:g}% coverage. Lower the level, or "
            "score more source rows."
        )
