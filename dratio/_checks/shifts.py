"""Which columns differ between two weightings, and how far, with false alarms kept in check."""

from dataclasses import dataclass

import numpy as np

from dratio._checks import pairs
from dratio._checks.contrast import Contrast, Imbalance, combined
from dratio._checks.pooled import Pooled
from dratio._core.records import Array
from dratio._data.encoding import Encoding

PAIRED_COLUMNS = 20
"""Of more, those that trees find most telling are tested in pairs."""
_FALSE_SHARE = 0.01
"""Of the columns that are said to differ, the share that may do so by chance."""
_PAIRS_LEVEL = 0.02
"""The chance that any pair is named in error."""
_FULL_TABLE_LEVEL = 1e-4
"""It is strict, since the test is approximate and there are many pairs."""
_LARGE_FULL_TABLE = 0.1
_AS_TELLING = 0.5
"""Of the respects that explain this much of a column's imbalance, the clearest is named."""


@dataclass(frozen=True)
class Shift:
    """Of one of the user's columns."""

    size: float = np.nan
    respect: str = "(not checked)"
    p_value: float = np.nan
    pair_total: float = 0.0
    """The sum of its imbalances with the others. It is largest for the column at fault."""


def in_order(shifts: dict[str, Shift]) -> dict[str, Shift]:
    """The most shifted first."""
    keys = [(s.p_value, -s.pair_total, -round(s.size, 9)) for s in shifts.values()]
    named = list(shifts.items())
    return dict(named[k] for k in np.lexsort(np.transpose(keys)))


def largest(respects: dict[str, Imbalance]) -> float:
    return max((each.size for each in respects.values()), default=0.0)


def _discoveries(p_values: Array) -> Array:
    """Benjamini and Hochberg's rule, since among many columns some differ by chance."""
    ordered = np.sort(np.nan_to_num(p_values, nan=1.0))
    passed = ordered[ordered <= _FALSE_SHARE * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= passed.max(initial=-1.0)


class Shifts:
    """Of each pooled column. Those with the largest `gains` are tested in pairs."""

    own: list[dict[str, Imbalance]]
    """By itself, in each respect. It is empty if chance explains the column."""
    pairs: Array
    """The imbalance with each other column, or 0 where chance explains it."""
    p_values: dict[str, float]
    """Of all the "columns", and of all the "pairs"."""

    def __init__(self, pooled: Pooled, contrast: Contrast, gains: Array) -> None:
        self._pooled, count = pooled, len(pooled.ranked)
        alone = map(contrast.clustered, pooled.design_effects)
        tested = [
            x.imbalances(own, pooled.groups) for x, own in zip(pooled.ranked, alone, strict=True)
        ]
        self._own_p = np.array(
            [combined(np.array([x.p_value for x in t.values()])) for t in tested]
        )
        clear = _discoveries(self._own_p)
        self.own = [respects if clear[k] else {} for k, respects in enumerate(tested)]

        paired = np.sort(np.argsort(-gains, kind="stable")[:PAIRED_COLUMNS])
        sizes, p_values = pairs.by_covariances([pooled.ranked[k] for k in paired], contrast)
        # The pairs were picked by a look at the data, so every pair that might have been counts.
        each_partner, each_pair = 1 / max(count - 1, 1), 2 / max(count * (count - 1), 2)
        self.pairs, self._pair_p = np.zeros((count, count)), np.full(count, np.nan)
        self.pairs[np.ix_(paired, paired)] = sizes * (p_values < _PAIRS_LEVEL * each_pair)
        for k, column in enumerate(paired):
            others = np.delete(p_values[k], k)
            self._pair_p[column] = combined(others, np.full(len(others), each_partner))
        known = np.maximum(list(map(largest, self.own)), self.pairs.max(axis=1))
        for (j, k), table in pairs.by_full_tables(pooled, contrast).items():
            least = max(_LARGE_FULL_TABLE, 2 * known[j], 2 * known[k])
            if table.p_value < _FULL_TABLE_LEVEL and table.size > least:
                self.pairs[j, k] = self.pairs[k, j] = table.size
                self._pair_p[[j, k]] = np.fmin(self._pair_p[[j, k]], table.p_value)

        upper = p_values[np.triu_indices(len(paired), 1)]
        self.p_values = {
            "columns": combined(self._own_p, np.full(count, 1 / len(pooled.levels))),
            "pairs": combined(upper, np.full(len(upper), each_pair)),
        }

    def by_origin(self, encoding: Encoding) -> dict[str, Shift]:
        """Of the user's columns, in order. A vector is as far off as its furthest part."""
        columns, names = self._pooled.columns, encoding.column_names()
        origins = np.array(encoding.column_origins(), object)
        found = dict.fromkeys(origins, Shift())
        for origin in dict.fromkeys(origins[columns]):
            own = np.flatnonzero(origins[columns] == origin)
            respects = [pair for k in own for pair in self.own[k].items()]
            for k in own:
                together = Imbalance(self.pairs[k].max(), self._pair_p[k])
                partner = names[columns[self.pairs[k].argmax()]]
                respects.append((f"how it goes with {partner}", together))
            size = max(each.size for _, each in respects)
            telling = [pair for pair in respects if pair[1].size >= _AS_TELLING * size > 0]
            respect = min(telling, key=lambda pair: pair[1].p_value)[0] if telling else ""
            both = np.array([combined(self._own_p[own]), combined(self._pair_p[own])])
            p_value = combined(both, np.array([0.75, 0.25]))
            found[origin] = Shift(size, respect, p_value, self.pairs[own].sum())
        return in_order(found)
