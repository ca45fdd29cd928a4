"""The costlier checks. They are made on first need, from the rows that a model keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from dratio._core.records import Array
from dratio._data.encoding import Encoding
from dratio._diagnostics import by_column, learned, margins, segments, shift_test
from dratio._diagnostics.contrast import Gap, combined
from dratio._diagnostics.evidence import AnyEvidence, Evidence, Findings, MarginEvidence
from dratio._diagnostics.pooled import Pooled, pool
from dratio._engine.threads import parallel_map, single_blas

_PAIRED_COLUMNS = 20
_AS_TELLING = 0.7
"""A plainer account of a difference is preferred if it explains this much of it."""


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


def _differences(
    own: Sequence[dict[str, Gap]], paired: Array, pairs: tuple[Array, Array], names: Sequence[str]
) -> _Differences:
    (sizes, p_values), gaps = pairs, [dict(column) for column in own]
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
    own_p = np.array([by_column.overall(column) for column in own])
    return _Differences(gaps, own_p, pair_p, totals, together)


def _of_origin(found: _Differences, parts: Sequence[int]) -> tuple[float, str, float]:
    """The gap, its respect and its p-value. A vector is as far off as its furthest part."""
    gaps = [(respect, gap.size) for k in parts for respect, gap in found.gaps[k].items()]
    size = max((size for _, size in gaps), default=0.0)
    respect = next((name for name, own in gaps if own >= _AS_TELLING * size > 0), "")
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
    # A column with many levels has a large gap whenever it has one at all, even by chance.
    table["clear"] = table["p_before"] < shift_test.LEVEL / len(table)
    table["size"] = table["before"].round(9)
    order = {"clear": False, "size": False, "pairs": False, "p_before": True}
    table = table.sort_values(list(order), ascending=list(order.values()), ignore_index=True)
    return table[margins.SHIFT_COLUMNS]


def _from_rows(evidence: Evidence, encoding: Encoding, seed: int) -> Findings:
    pooled = pool(evidence, seed)
    contrasts = pooled.before, pooled.after
    data = learned.table(pooled, np.array(encoding.column_kinds())[pooled.columns] == "date")
    trees = parallel_map(partial(learned.separation, data, quarter=pooled.quarter), contrasts)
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
    )


def of(evidence: AnyEvidence, encoding: Encoding, seed: int) -> Findings:
    if isinstance(evidence, MarginEvidence):
        return margins.findings(evidence, encoding)
    if evidence.cache.findings is None:
        with single_blas():
            evidence.cache.findings = _from_rows(evidence, encoding, seed)
    return evidence.cache.findings
