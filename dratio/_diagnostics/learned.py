"""Boosted trees try to tell the source from the target, and are judged on rows that they never saw.

They learn from half the rows and are judged on the third quarter. Then they learn from that too,
and are judged on the last. Unlike the folds of a cross-validation, those two judgements are
uncorrelated, so their sum has a known variance whatever the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import cuts
from dratio._diagnostics.contrast import Contrast, upper_tail, z_score
from dratio._diagnostics.pooled import Pooled, screened
from dratio._diagnostics.results import UNTESTED, Separation
from dratio._numerics.response import Response
from dratio._numerics.trees.bins import Binned
from dratio._numerics.trees.boosting import Growth, boost

_COLUMNS = 32
_BINS = 64
_FEWEST_ROWS = 40
"""Effective rows, below which trees learn nothing that the other tests would miss."""
_GROWTHS = {
    2: Growth(rounds=12, rate=0.3, leaves=12, least_curvature=2.0, least_gain=1.0),
    3: Growth(rounds=6, rate=0.2, leaves=12, least_curvature=2.0, least_gain=4.0),
}
"""By the quarter that judges. A change in how columns go together needs a first split of little
gain, so the threshold starts low."""


@dataclass(frozen=True)
class Table:
    """The columns that trees and rules may use."""

    columns: Array
    """Positions among the pooled columns."""
    rows: Array
    binned: Binned


def table(pooled: Pooled, encoding: Encoding) -> Table:
    """The first half picks the columns, so that the second is still a fair judge."""
    levels, half = pooled.levels[pooled.columns], pooled.first_half
    contrasts = [each.take(half) for each in dict.fromkeys([pooled.before, pooled.after])]
    columns = screened(pooled.rows[half], levels, contrasts, _COLUMNS)
    rows, kinds = np.ascontiguousarray(pooled.rows[:, columns]), encoding.column_kinds()
    edges = [
        None if levels[k] else cuts.thresholds(own, _BINS, 1.0, kinds[pooled.columns[k]] == "date")
        for k, own in zip(columns, rows.T, strict=True)
    ]
    return Table(columns, rows, Binned.of(rows, edges, levels[columns]))


@dataclass(frozen=True)
class Judge:
    gains: Array
    """What each column of the table gave the trees, on the first half of the rows."""
    scores: Array
    """For each row of the last two quarters, its score from before the trees saw it."""
    separation: Separation = UNTESTED

    @property
    def p_value(self) -> float:
        auc, error = self.separation.auc, self.separation.error
        return np.nan if np.isnan(auc) else upper_tail(z_score(auc - 0.5, error**2))


def _response(contrast: Contrast) -> Response:
    """A unit is on the side where it weighs more, so one that both hold alike teaches nothing."""
    return Response(contrast.difference < 0, 2 * np.abs(contrast.difference) / contrast.noise)


def separation(scores: Array, contrast: Contrast, quarter: Array) -> Separation:
    """The AUC, less one half, is the difference between the two sides' mean ranks."""
    found = []
    for judged in (quarter == k for k in _GROWTHS):
        if not (part := contrast.take(judged)).is_usable:
            return UNTESTED
        _, level = np.unique(scores[judged], return_inverse=True)
        shares = np.bincount(level, part.pooled)
        found.append(part.mean_difference((np.cumsum(shares) - shares / 2)[level]))
    difference, variance = np.sum(found, axis=0)
    return Separation(0.5 - difference / len(found), variance**0.5 / len(found))


def judge(data: Table, contrast: Contrast, quarter: Array) -> Judge:
    gains, running, scores = np.zeros(len(data.columns)), *np.zeros((2, len(quarter)))
    if contrast.noise > 1 / _FEWEST_ROWS:
        return Judge(gains, scores)
    for judged, growth in _GROWTHS.items():
        known = quarter < judged
        if not (part := contrast.take(known)).is_usable:
            return Judge(gains, scores)
        response = _response(part)
        if np.count_nonzero(response.weights) < _FEWEST_ROWS:
            return Judge(gains, scores)
        boosted = boost(data.binned.take(known), response, growth, running[known])
        running += boosted.forest(data.rows)
        scores[quarter == judged] = running[quarter == judged]
        if judged == min(_GROWTHS):
            gains = boosted.gains
    return Judge(gains, scores, separation(scores, contrast, quarter))


def gains(pooled: Pooled, data: Table, judges: Sequence[Judge]) -> Array:
    """What each pooled column gave the trees."""
    return np.bincount(data.columns, sum(each.gains for each in judges), len(pooled.ranked))
