"""The checks that can be made when a target is known by its margins alone."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from dratio._core.arrays import effective_size
from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import segments
from dratio._diagnostics.balance import Balance
from dratio._diagnostics.contrast import combined
from dratio._diagnostics.evidence import MEAN, Evidence, Findings
from dratio._diagnostics.overlap import Overlap

SHIFT_COLUMNS = ["column", "before", "after", "differs_in", "left_in", "p_before", "p_after"]
_SEGMENTS = 5


def _spreads(evidence: Evidence, encoding: Encoding) -> Array:
    """A standard deviation for each row of the table. A number's is the source's."""
    table = evidence.margins
    variances = dict(zip(encoding.features(), evidence.source.moments.variance, strict=True))
    source, target = table["source"].to_numpy(), table["target"].to_numpy()
    of_numbers = [variances.get(name, np.nan) for name in table["variable"]]
    of_levels = (source * (1 - source) + target * (1 - target)) / 2
    variance = np.where(table["level"] == MEAN, of_numbers, of_levels)
    return np.sqrt(np.maximum(variance, 1e-24 + 1e-18 * target**2))


def balance(evidence: Evidence, encoding: Encoding) -> Balance:
    table, spread = evidence.margins, _spreads(evidence, encoding)
    source, weighted, target = (table[s].to_numpy() for s in ("source", "weighted", "target"))
    pairs = zip(table["variable"], table["level"], strict=True)
    unknown = np.full(len(table), np.nan)
    is_lacking = (table["level"] != MEAN) & (source == 0) & (target > 0)
    unreached = max(table[is_lacking].groupby("variable")["target"].sum(), default=0.0)
    return Balance(
        [name if level == MEAN else f"{name}={level}" for name, level in pairs],
        list(table["variable"]),
        (source, weighted, target),
        ((source - target) / spread, (weighted - target) / spread),
        (unknown, unknown),
        (np.nan, np.nan),
        Overlap(unreached, unknown, np.flatnonzero(is_lacking)),
    )


def _imbalance(margin: pd.DataFrame, side: str, rows: float) -> tuple[float, str, float]:
    """The share of rows in the wrong place, in what respect, and the p-value."""
    difference = (margin[side] - margin["target"]).to_numpy()
    if (margin["level"] == MEAN).all():
        apart = float(abs(difference[0]) / margin["spread"].iloc[0])
        # As for two normal curves whose means are so far apart.
        size, respect = float(2 * ndtr(apart / 2) - 1), "location"
        chi_squared, degrees = rows * apart**2, 1
    else:
        size, respect = float(np.abs(difference).sum() / 2), "levels"
        expected = np.maximum(margin["target"].to_numpy(), 1 / rows)
        chi_squared, degrees = rows * float(np.sum(difference**2 / expected)), len(margin) - 1
    return size, respect if size >= 5e-4 else "", float(chdtrc(max(degrees, 1), chi_squared))


def findings(evidence: Evidence, encoding: Encoding) -> Findings:
    """Every figure is exact, so none is reduced for chance."""
    table = evidence.margins.assign(spread=_spreads(evidence, encoding))
    rows = []
    for name, margin in table.groupby("variable", sort=False):
        was, how, p_before = _imbalance(margin, "source", evidence.source.moments.effective_rows)
        now, still, p_after = _imbalance(margin, "weighted", effective_size(evidence.weights))
        rows.append((name, was, now, how, still, p_before, p_after))
    shifts = pd.DataFrame(rows, columns=SHIFT_COLUMNS)
    shifts = shifts.sort_values("before", ascending=False, kind="stable", ignore_index=True)

    levels = table[table["level"] != MEAN]
    before, after = ((levels[side] - levels["target"]).abs() for side in ("source", "weighted"))
    widest = np.lexsort([-before.to_numpy(), after.to_numpy() <= segments.TOO_FAR])[:_SEGMENTS]
    listed = segments.as_table(
        [
            (f"{row.variable} = {row.level}", row.source, row.weighted, row.target, 0.0)
            for row in levels.iloc[widest].itertuples()
        ]
    )
    missed = tuple(np.flatnonzero(after.to_numpy()[widest] > segments.TOO_FAR).tolist())
    p_value = combined(shifts["p_before"].to_numpy())
    unbalanced = tuple(shifts["column"][shifts["after"] > segments.TOO_FAR])
    return Findings(shifts, unbalanced, listed, missed, {"columns": p_value}, p_value)
