"""The classifier test: boosted trees tell the source from the target, on rows that they never saw.

They learn from half the rows and are judged on the third quarter. Then they learn from that too,
and are judged on the last. Unlike the folds of a cross-validation, those two judgements are
uncorrelated, so their sum has a known variance whatever the weights. Trees are added for as long
as they gain more than chance would, so more rows give a larger classifier.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from dratio._checks import cuts
from dratio._checks.contrast import Contrast
from dratio._checks.pooled import Pooled
from dratio._checks.shifts import PAIRED_COLUMNS
from dratio._core.records import Array
from dratio._data.encoding import Encoding
from dratio._numerics import screen
from dratio._numerics.response import Response
from dratio._numerics.trees.bins import Binned
from dratio._numerics.trees.boosting import Growth, boost
from dratio._numerics.trees.forest import Forest

_MOST_COLUMNS = 32
_BINS = 64
_FEWEST_ROWS = 40
"""Effective rows, below which trees learn nothing that the other tests would miss."""
_FIRST = Growth(rounds=8, rate=0.3, leaves=12, least_curvature=2.0, least_gain=1.0)
"""A change in how columns go together needs a first split of little gain."""
_LATER = Growth(rounds=60, rate=0.3, leaves=24, least_curvature=2.0, least_gain=8.0)
_STAGES = ((2, _FIRST), (2, _LATER), (3, _LATER))
"""Each learns from so many quarters, and is judged on the next."""


@dataclass(frozen=True)
class Separation:
    """How well a classifier tells the target from the source."""

    auc: float = np.nan
    error: float = np.nan
    """The standard error of the AUC."""

    @classmethod
    def of(cls, scores: Array, contrast: Contrast, quarter: Array) -> "Separation":
        """The AUC, less one half, is the difference between the two sides' mean ranks."""
        found = []
        for judged in (quarter == 2, quarter == 3):
            if not (part := contrast.take(judged)).noises.all() or not scores.any():
                return cls()
            cells = part.by(np.unique(scores[judged], return_inverse=True)[1])
            found.append(cells.mean_difference(np.cumsum(cells.pooled) - cells.pooled / 2))
        differences, errors = np.transpose(found)
        return cls(0.5 - differences.mean(), np.hypot(*errors) / 2)

    @property
    def excess(self) -> float:
        return self.auc - 0.5 if self.auc > 0.5 else 0.0

    @property
    def p_value(self) -> float:
        return float(ndtr((0.5 - self.auc) / self.error))

    @property
    def is_clear(self) -> bool:
        return self.excess > 3 * self.error


@dataclass(frozen=True)
class Trained:
    scores: Array
    """For each row of the last two quarters, its score from before the trees saw it."""
    gains: Array
    """What each pooled column gave the first trees."""
    first: Forest
    """Those trees. They have seen only the first half of the rows."""


class Classifier:
    """The first half of the rows picks its columns, so that the second is still a fair judge."""

    def __init__(self, pooled: Pooled, encoding: Encoding) -> None:
        self.pooled, levels, half = pooled, pooled.levels[pooled.columns], pooled.quarter < 2
        self._chosen = np.arange(len(levels))
        if len(levels) > _MOST_COLUMNS:
            found = screen.strengths(pooled.rows[half], levels, pooled.before.take(half).difference)
            self._chosen = screen.strongest(found, PAIRED_COLUMNS, _MOST_COLUMNS)
        self.rows = np.ascontiguousarray(pooled.rows[:, self._chosen])
        self.columns, kinds = pooled.columns[self._chosen], encoding.column_kinds()
        edges = [
            None if pooled.levels[k] else cuts.thresholds(values, _BINS, 1.0, kinds[k] == "date")
            for k, values in zip(self.columns, self.rows.T, strict=True)
        ]
        self._binned = Binned.of(self.rows, edges, levels[self._chosen])

    def trained(self, contrast: Contrast) -> Trained:
        quarter, gains = self.pooled.quarter, np.zeros(len(self.pooled.columns))
        scores, first = np.zeros(len(quarter)), Forest.of([])
        running = scores.copy()
        for quarters, growth in _STAGES if contrast.noise <= 1 / _FEWEST_ROWS else ():
            part = contrast.take(known := quarter < quarters)
            if not part.noises.all() or np.count_nonzero(part.difference) < _FEWEST_ROWS:
                break
            # A unit is on the side where it weighs more, so one that both hold alike has no say.
            response = Response(part.difference < 0, 2 * np.abs(part.difference) / part.noise)
            boosted = boost(self._binned.take(known), response, growth, running[known])
            running += boosted.forest(self.rows)
            scores[quarter == quarters] = running[quarter == quarters]
            if growth is _FIRST:
                gains[self._chosen], first = boosted.gains, boosted.forest
        return Trained(scores, gains, first)
