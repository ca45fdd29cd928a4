"""Which columns differ between two weightings, and how far, with false alarms kept in check."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from dratio._core.records import Array
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import by_column
from dratio._diagnostics.contrast import Contrast, Imbalance, combined
from dratio._diagnostics.pooled import Pooled
from dratio._diagnostics.results import Shift

PAIRED_COLUMNS = 20
"""Of more, those that trees find most telling are tested in pairs."""
_FALSE_SHARE = 0.01
"""Of the columns that are said to differ, the share that may do so by chance."""
_PAIRS_LEVEL = 0.02
"""The chance that any pair is named in error."""
_CROSSED_COLUMNS = 12
_MANY_LEVELS = 6
"""The test of pairs sees fewer levels than this."""
_FULL_TABLE_LEVEL = 1e-4
"""It is strict, since the test is approximate and there are many pairs."""
_LARGE_FULL_TABLE = 0.1
_AS_TELLING = 0.5
"""Of the respects that explain this much of a column's imbalance, the clearest is named."""


@dataclass(frozen=True)
class Shifts:
    """Each field but the p-values has an entry for each pooled column."""

    own: list[dict[str, Imbalance]]
    """By itself, in each respect. It is empty if chance explains the column."""
    own_p: Array
    pairs: Array
    """The imbalance with each other column, or 0 where chance explains it."""
    pair_p: Array
    p_values: dict[str, float]
    """Of all the "columns", and of all the "pairs"."""

    def by_origin(self, pooled: Pooled, encoding: Encoding) -> dict[str, Shift]:
        """A vector is as far off as its furthest part."""
        names, origins = encoding.column_names(), encoding.column_origins()
        parts: dict[str, list[int]] = {}
        for k, position in enumerate(pooled.columns):
            parts.setdefault(origins[position], []).append(k)
        found = dict.fromkeys(origins, Shift())
        for origin, own in parts.items():
            respects = [pair for k in own for pair in self.own[k].items()]
            for k in own:
                partner = names[pooled.columns[self.pairs[k].argmax()]]
                together = Imbalance(self.pairs[k].max(), self.pair_p[k])
                respects.append((f"how it goes with {partner}", together))
            size = max(each.size for _, each in respects)
            telling = [pair for pair in respects if pair[1].size >= _AS_TELLING * size > 0]
            respect = min(telling, key=lambda pair: pair[1].p_value)[0] if telling else ""
            both = np.array([combined(self.own_p[own]), combined(self.pair_p[own])])
            p_value = combined(both, np.array([0.75, 0.25]))
            found[origin] = Shift(size, respect, p_value, self.pairs[own].sum())
        return found


def largest(respects: dict[str, Imbalance]) -> float:
    return max((each.size for each in respects.values()), default=0.0)


def _discoveries(p_values: Array) -> Array:
    """Benjamini and Hochberg's rule, since among many columns some differ by chance."""
    ordered = np.sort(np.nan_to_num(p_values, nan=1.0))
    passed = ordered[ordered <= _FALSE_SHARE * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= passed.max(initial=-1.0)


def _full_tables(pooled: Pooled, contrast: Contrast) -> dict[tuple[int, int], Imbalance]:
    """Two categories of many levels may differ in many small cells, and in neither margin."""
    categories = [k for k, column in enumerate(pooled.ranked) if column.is_category]
    categories.sort(key=lambda k: -len(pooled.ranked[k].values))
    found = {}
    for j, k in combinations(categories[:_CROSSED_COLUMNS], 2):
        larger, smaller = pooled.ranked[j], pooled.ranked[k]
        if len(larger.values) > _MANY_LEVELS:
            _, cell = np.unique(larger.codes * len(smaller.counts) + smaller.codes, False, True)
            found[j, k] = contrast.sparse_imbalance(cell)
    return found


def of(pooled: Pooled, contrast: Contrast, gains: Sequence[float] | Array) -> Shifts:
    """The columns with the largest `gains` are tested in pairs."""
    count = len(pooled.ranked)
    tested = [by_column.own_imbalances(column, contrast, pooled.groups) for column in pooled.ranked]
    own_p = np.array([by_column.overall(respects) for respects in tested])
    own = [each if clear else {} for each, clear in zip(tested, _discoveries(own_p), strict=True)]

    paired = np.sort(np.argsort(np.negative(gains), kind="stable")[:PAIRED_COLUMNS])
    sizes, p_values = by_column.Pairs([pooled.ranked[k] for k in paired]).compare(contrast)
    # The pairs were picked by a look at the data, so every pair that might have been counts.
    partners, each_pair = max(count - 1, 1), 2 / max(count * (count - 1), 2)
    pairs, pair_p = np.zeros((count, count)), np.full(count, np.nan)
    pairs[np.ix_(paired, paired)] = np.where(p_values < _PAIRS_LEVEL * each_pair, sizes, 0.0)
    for k, column in enumerate(paired):
        others = np.delete(p_values[k], k)
        pair_p[column] = combined(others, np.full(len(others), 1 / partners))
    known = np.maximum(list(map(largest, own)), pairs.max(axis=1))
    for (j, k), table in _full_tables(pooled, contrast).items():
        least = max(_LARGE_FULL_TABLE, 2 * known[j], 2 * known[k])
        if table.p_value < _FULL_TABLE_LEVEL and table.size > least:
            pairs[j, k] = pairs[k, j] = table.size
            pair_p[[j, k]] = np.fmin(pair_p[[j, k]], table.p_value)

    upper = p_values[np.triu_indices(len(paired), 1)]
    together = {
        "columns": combined(own_p, np.full(count, 1 / len(pooled.levels))),
        "pairs": combined(upper, np.full(len(upper), each_pair)),
    }
    return Shifts(own, own_p, pairs, pair_p, together)
