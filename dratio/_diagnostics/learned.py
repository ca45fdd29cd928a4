"""Boosted trees try to tell the source from the target, and are judged on rows that they never saw.

They learn from half the rows and are judged on the third quarter. Then they learn from that too,
and are judged on the last. Unlike the folds of a cross-validation, those two judgements are
uncorrelated, so their sum has a known variance whatever the weights.
"""

from dataclasses import dataclass

import numpy as np

from dratio._core.records import Array
from dratio._diagnostics import cuts
from dratio._diagnostics.contrast import Contrast, upper_tail, z_score
from dratio._diagnostics.pooled import Pooled, Ranked
from dratio._numerics.trees.bins import Binned
from dratio._numerics.trees.boosting import Examples, Growth, boost

_COLUMNS = 32
_BINS = 64
_FEWEST_ROWS = 40
"""Effective rows, below which trees learn nothing that the other tests would miss."""
_BEYOND_DOUBT = 6.0
_SMALL_GAP = 0.05
_GROWTHS = {
    2: Growth(rounds=12, rate=0.3, leaves=12, least_hessian=2.0, least_gain=1.0),
    3: Growth(rounds=6, rate=0.2, leaves=12, least_hessian=2.0, least_gain=4.0),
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


def _strength(column: Ranked, difference: Array) -> float:
    """The largest gap in the share below a cut, or the gap over the commonest levels."""
    gaps = np.bincount(column.cells(8), difference)
    return float(np.abs(gaps).sum() / 2 if column.is_category else np.ptp(np.cumsum(gaps)))


def _screened(pooled: Pooled) -> Array:
    """The first half picks the columns, so that the second is still a fair judge."""
    if len(pooled.ranked) <= _COLUMNS:
        return np.arange(len(pooled.ranked))
    orders = []
    for contrast in (pooled.before, pooled.after):
        difference = np.zeros(len(pooled.rows))
        difference[pooled.first_half] = contrast.take(pooled.first_half).difference
        strengths = np.array([_strength(column, difference) for column in pooled.ranked])
        orders.append(np.argsort(-strengths, kind="stable"))
    return np.sort(list(dict.fromkeys(np.column_stack(orders).ravel()))[:_COLUMNS])


def table(pooled: Pooled, is_date: Array) -> Table:
    columns = _screened(pooled)
    rows = np.ascontiguousarray(pooled.rows[:, columns])
    bins, edges = np.where(rows < 0, np.nan, rows), list[Array | None]()
    for k, position in enumerate(columns):
        column = pooled.ranked[position]
        if column.is_category:
            edges.append(None)
            continue
        own = cuts.thresholds(column.values, column.counts[:-1], _BINS, 1.0, is_date[position])
        bins[:, k] = np.append(np.searchsorted(own, column.values) + 1, np.nan)[column.codes]
        edges.append(own)
    return Table(columns, rows, Binned(bins.astype(np.float32), tuple(edges)))


@dataclass(frozen=True)
class Separation:
    gains: Array
    """What each column of the table gave the trees, on the first half of the rows."""
    p_value: float = np.nan
    gap: float = 0.0
    """Of the rows that the trees take for the target's: its share, less the source's."""
    error: float = 0.0


def _examples(binned: Binned, contrast: Contrast, score: Array) -> Examples:
    """A unit is on the side where it weighs more, so one that both hold alike teaches nothing."""
    weights = np.abs(contrast.difference) / contrast.noise
    examples = Examples(binned, (contrast.difference < 0).astype(float), 2 * weights, score)
    return examples.take(np.flatnonzero(weights))


def separation(data: Table, contrast: Contrast, quarter: Array, tests: bool = True) -> Separation:
    """The second round is saved if the first leaves no doubt. With `tests` off, it is also saved
    if the gap is plainly small, and there is then no p-value."""
    gains, score = np.zeros(len(data.columns)), np.zeros(len(quarter))
    parts = [contrast.take(quarter == k) for k in range(4)]
    if contrast.noise > 1 / _FEWEST_ROWS or not all(part.is_usable for part in parts):
        return Separation(gains)
    means, shares = [], []
    for judge, growth in _GROWTHS.items():
        known, judged = quarter < judge, quarter == judge
        examples = _examples(data.binned.take(known), contrast.take(known), score[known])
        if len(examples.outcome) < _FEWEST_ROWS:
            return Separation(gains)
        boosted = boost(examples, growth)
        score += boosted.forest(data.rows)
        if judge == min(_GROWTHS):
            gains = boosted.gains
        means.append(parts[judge].mean_gap(np.tanh(score[judged] / 2)))
        shares.append(parts[judge].share_gap(score[judged] > 0))
        gap, error = shares[-1]
        if -z_score(*means[-1]) > _BEYOND_DOUBT or (not tests and error - gap < _SMALL_GAP):
            break
    z = -z_score(*np.sum(means, axis=0))
    gaps, errors = np.array(shares).T
    error = float(np.linalg.norm(errors)) / len(errors)
    return Separation(gains, upper_tail(z) if tests else np.nan, -float(gaps.mean()), error)
