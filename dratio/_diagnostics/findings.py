"""The costlier checks. They are made on first need, from the rows that a model keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import by_column, learned, margins, segments, shift_test
from dratio._diagnostics.contrast import Contrast, Imbalance, combined
from dratio._diagnostics.evidence import Evidence, Findings, Separation
from dratio._diagnostics.pooled import Pooled, pool
from dratio._engine.threads import parallel_map

_FALSE_SHARE = 0.01
"""Of the columns that are said to differ, the share that may do so by chance."""
_LEVEL = 0.02
"""The chance that any of a fit's columns, or any of a column's partners, is named in error."""
_PAIRED_COLUMNS = 20
_CROSSED_COLUMNS = 12
_MANY_LEVELS = 6
"""The test of pairs sees fewer levels than this."""
_FULL_TABLE_LEVEL = 1e-4
"""It is strict, since the test is approximate and there are many pairs."""
_ROWS_TO_SHOW = 50
"""The effective rows that a segment needs for a twofold error to be picked out by half of them,
at about four standard errors."""
_AS_TELLING = 0.5
"""Of the respects that explain this much of a column's imbalance, the clearest is named."""


@dataclass(frozen=True)
class _Differences:
    """Under one weighting: for each pooled column, its imbalance in each respect."""

    respects: list[dict[str, Imbalance]]
    own_p: Array
    pair_p: Array
    pair_total: Array
    """The sum of a column's imbalances with the others. It is largest for the one at fault."""
    pairs_p_value: float


def _paired(data: learned.Table, trees: Sequence[learned.Judge]) -> Array:
    gains = sum((one.gains for one in trees), np.zeros(len(data.columns)))
    return np.sort(data.columns[np.argsort(-gains, kind="stable")[:_PAIRED_COLUMNS]])


def _clear(p_values: Array) -> Array:
    """Benjamini and Hochberg's rule, since among many columns some differ by chance."""
    ordered = np.sort(np.nan_to_num(p_values, nan=1.0))
    passed = ordered[ordered <= _FALSE_SHARE * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= passed.max(initial=-1.0)


def _differences(
    own: Sequence[dict[str, Imbalance]],
    paired: Array,
    pairs: tuple[Array, Array],
    names: Sequence[str],
) -> _Differences:
    own_p = np.array([by_column.overall(column) for column in own])
    respects = [
        dict(column) if clear else {} for column, clear in zip(own, _clear(own_p), strict=True)
    ]
    sizes, p_values = pairs
    # The pairs were picked by a look at the data, so every pair that might have been counts.
    partners, upper = max(len(names) - 1, 1), p_values[np.triu_indices(len(paired), 1)]
    sizes = np.where(p_values < _LEVEL / partners, sizes, 0.0)
    pair_p, totals = np.full(len(own), np.nan), np.zeros(len(own))
    for k, column in enumerate(paired):
        others = np.delete(p_values[k], k)
        pair_p[column] = combined(others, np.full(len(others), 1 / partners))
        totals[column] = sizes[k].sum()
        if sizes[k].any():
            partner = names[paired[sizes[k].argmax()]]
            respects[column][f"how it goes with {partner}"] = Imbalance(
                sizes[k].max(), pair_p[column]
            )
    together = combined(upper, np.full(len(upper), 2 / (partners * (partners + 1))))
    return _Differences(respects, own_p, pair_p, totals, together)


def _add_full_tables(
    found: _Differences, pooled: Pooled, contrast: Contrast, names: Sequence[str]
) -> None:
    """Two categories of many levels may differ in many small cells, and in neither margin."""
    categories = [k for k, column in enumerate(pooled.ranked) if column.is_category]
    categories.sort(key=lambda k: -len(pooled.ranked[k].values))
    known = [max((each.size for each in own.values()), default=0.0) for own in found.respects]
    for j, k in combinations(categories[:_CROSSED_COLUMNS], 2):
        larger, smaller = pooled.ranked[j], pooled.ranked[k]
        if len(larger.values) <= _MANY_LEVELS:
            break
        _, cell = np.unique(larger.codes * len(smaller.counts) + smaller.codes, False, True)
        table = contrast.sparse_imbalance(cell)
        if table.p_value < _FULL_TABLE_LEVEL and table.size > 2 * max(
            segments.TOO_FAR, known[j], known[k]
        ):
            for column, partner in ((j, k), (k, j)):
                found.respects[column][f"how it goes with {names[partner]}"] = table
                found.pair_p[column] = np.fmin(found.pair_p[column], table.p_value)


def _of_origin(found: _Differences, parts: Sequence[int]) -> tuple[float, str, float]:
    """The imbalance, its respect and its p-value. A vector is as far off as its furthest part."""
    respects = [pair for k in parts for pair in found.respects[k].items() if pair[1].size]
    size = max((each.size for _, each in respects), default=0.0)
    telling = [pair for pair in respects if pair[1].size >= _AS_TELLING * size]
    respect = min(telling, key=lambda pair: pair[1].p_value)[0] if telling else ""
    both = np.array([combined(found.own_p[parts]), combined(found.pair_p[parts])])
    return size, respect, combined(both, np.array([0.75, 0.25]))


def _shifts(
    pooled: Pooled, origins: Sequence[str], before: _Differences, after: _Differences
) -> pd.DataFrame:
    parts: dict[str, list[int]] = {origin: [] for origin in origins}
    for k, position in enumerate(pooled.columns):
        parts[origins[position]].append(k)
    rows = []
    for origin, own in parts.items():
        if not own:
            rows.append(
                (origin, np.nan, np.nan, "(not checked)", "(not checked)", np.nan, np.nan, 0)
            )
            continue
        (was, how, p_before), (now, still, p_after) = (_of_origin(d, own) for d in (before, after))
        rows.append((origin, was, now, how, still, p_before, p_after, before.pair_total[own].sum()))
    table = pd.DataFrame(rows, columns=[*margins.SHIFT_COLUMNS, "pairs"])
    table["size"] = table["before"].round(9)
    order = {"size": False, "pairs": False, "p_before": True}
    table = table.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
    return table[margins.SHIFT_COLUMNS]


def _classifier(pooled: Pooled, judges: Sequence[learned.Judge]) -> tuple[Separation, Separation]:
    """Weights that stop short leave a faint copy of the shift, which the first judge sees best."""
    before, after = (judge.separation for judge in judges)
    again = learned.separation(judges[0].scores, pooled.after, pooled.quarter)
    return before, again if again.auc > after.auc else after


def of(evidence: Evidence, encoding: Encoding, seed: int) -> Findings:
    pooled = pool(evidence, seed)
    contrasts = pooled.before, pooled.after
    data = learned.table(pooled, np.array(encoding.column_kinds())[pooled.columns] == "date")
    judges = parallel_map(lambda one: learned.judge(data, one, pooled.quarter), contrasts)
    own = [by_column.own_imbalances(column, contrasts) for column in pooled.ranked]
    paired = _paired(data, judges)
    pairs = parallel_map(by_column.Pairs([pooled.ranked[k] for k in paired]).compare, contrasts)
    names = np.array(encoding.column_names(), object)[pooled.columns].tolist()
    before, after = (
        _differences([column[k] for column in own], paired, pairs[k], names) for k in range(2)
    )
    for found, contrast in zip((before, after), contrasts, strict=True):
        _add_full_tables(found, pooled, contrast, names)
    p_values = {
        "columns": combined(before.own_p, np.full(len(own), 1 / pooled.all_columns)),
        "pairs": before.pairs_p_value,
        "trees": judges[0].p_value,
    }
    shifts = _shifts(pooled, encoding.column_origins(), before, after)
    is_off = (shifts["after"] > segments.TOO_FAR) & (shifts["p_after"] < _LEVEL / len(shifts))
    return Findings(
        shifts,
        tuple(shifts["column"][is_off]),
        *segments.find(pooled, data, judges, encoding),
        p_values,
        shift_test.p_value(evidence, p_values, seed),
        _classifier(pooled, judges),
        _ROWS_TO_SHOW * pooled.after.noise,
    )
