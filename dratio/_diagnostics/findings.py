"""The costlier checks. They are made on first need, from the rows that a model keeps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import by_column, crossed, learned, margins, segments, shift_test
from dratio._diagnostics.contrast import Gap, combined
from dratio._diagnostics.evidence import AnyEvidence, Evidence, Findings, MarginEvidence
from dratio._diagnostics.pooled import Pooled, pool
from dratio._engine.threads import parallel_map, single_blas

_FALSE_SHARE = 0.01
_PAIRED_COLUMNS = 20
_AS_TELLING = 0.5
"""Of the respects that explain this much of a column's gap, the clearest is named."""


@dataclass(frozen=True)
class _Differences:
    """Under one weighting: for each pooled column, its gap in each respect."""

    gaps: list[dict[str, Gap]]
    own_p: Array
    pair_p: Array
    pair_total: Array
    """The sum of a column's gaps with all the others, which is largest for the one at fault."""
    pairs_p_value: float


def _paired(data: learned.Table, trees: Sequence[learned.Separation]) -> Array:
    gains = sum((one.gains for one in trees), np.zeros(len(data.columns)))
    return np.sort(data.columns[np.argsort(-gains, kind="stable")[:_PAIRED_COLUMNS]])


def _clear(p_values: Array) -> Array:
    """Benjamini and Hochberg's rule, since among many columns some differ by chance."""
    ordered = np.sort(np.nan_to_num(p_values, nan=1.0))
    passed = ordered[ordered <= _FALSE_SHARE * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= passed.max(initial=-1.0)


def _differences(
    own: Sequence[dict[str, Gap]], paired: Array, pairs: tuple[Array, Array], names: Sequence[str]
) -> _Differences:
    own_p = np.array([by_column.overall(column) for column in own])
    gaps = [dict(column) if clear else {} for column, clear in zip(own, _clear(own_p), strict=True)]
    sizes, p_values = pairs
    # The pairs were picked by a look at the data, so every pair that might have been counts.
    partners, upper = max(len(names) - 1, 1), p_values[np.triu_indices(len(paired), 1)]
    sizes = np.where(p_values < 0.02 / partners, sizes, 0.0)
    pair_p, totals = np.full(len(own), np.nan), np.zeros(len(own))
    for k, column in enumerate(paired):
        others = np.delete(p_values[k], k)
        pair_p[column] = combined(others, np.full(len(others), 1 / partners))
        totals[column] = sizes[k].sum()
        if sizes[k].any():
            partner = names[paired[sizes[k].argmax()]]
            gaps[column][f"how it goes with {partner}"] = Gap(sizes[k].max(), pair_p[column])
    together = combined(upper, np.full(len(upper), 2 / (partners * (partners + 1))))
    return _Differences(gaps, own_p, pair_p, totals, together)


def _of_origin(found: _Differences, parts: Sequence[int]) -> tuple[float, str, float]:
    """The gap, its respect and its p-value. A vector is as far off as its furthest part."""
    gaps = [pair for k in parts for pair in found.gaps[k].items() if pair[1].size]
    size = max((gap.size for _, gap in gaps), default=0.0)
    telling = [pair for pair in gaps if pair[1].size >= _AS_TELLING * size]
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


def _from_rows(evidence: Evidence, encoding: Encoding, seed: int) -> Findings:
    pooled = pool(evidence, seed)
    contrasts = pooled.before, pooled.after
    data = learned.table(pooled, np.array(encoding.column_kinds())[pooled.columns] == "date")
    trees = parallel_map(
        lambda one: learned.separation(data, one, pooled.quarter, one is pooled.before), contrasts
    )
    own = [by_column.own_gaps(column, contrasts) for column in pooled.ranked]
    paired = _paired(data, trees)
    pairs = parallel_map(by_column.Pairs([pooled.ranked[k] for k in paired]).compare, contrasts)
    names = np.array(encoding.column_names(), object)[pooled.columns].tolist()
    before, after = (
        _differences([gaps[k] for gaps in own], paired, pairs[k], names) for k in range(2)
    )
    p_values = {
        "columns": combined(before.own_p, np.full(len(own), 1 / pooled.all_columns)),
        "pairs": before.pairs_p_value,
        "trees": trees[0].p_value,
    }
    table, missed = segments.find(pooled, data, trees, encoding)
    return Findings(
        shifts=_shifts(pooled, encoding.column_origins(), before, after),
        segments=table,
        missed=missed,
        p_values=p_values,
        p_value=shift_test.p_value(evidence, p_values, seed),
        trees_before=trees[0].gap,
        trees_after=trees[1].gap,
        trees_error=trees[1].error,
        crossed=crossed.left_off(pooled, names),
    )


def of(evidence: AnyEvidence, encoding: Encoding, seed: int) -> Findings:
    if isinstance(evidence, MarginEvidence):
        return margins.findings(evidence, encoding)
    if evidence.cache.findings is None:
        with single_blas():
            evidence.cache.findings = _from_rows(evidence, encoding, seed)
    return evidence.cache.findings
