"""Telling the columns that drive a shift from those that only follow them.

A column follows if most of its imbalance goes once the samples are balanced on the others that
moved. That is a statement about the data, and not about causes.
"""

from collections.abc import Sequence

import numpy as np

from dratio._checks.contrast import Contrast
from dratio._checks.pooled import Pooled, Ranked
from dratio._checks.shifts import Shifts, largest
from dratio._core.records import Array

_MOST_CANDIDATES = 25
_CELLS = 12
_EXPLAINED = 0.5
"""A column follows if under this share of its imbalance is left."""
_APART = 0.8
"""A column with more imbalance leaves too few comparable rows to explain any other."""
_RIDGE = 1e-6


class _Propensity:
    """Linear models of which sample a row is from, on any of some columns."""

    def __init__(self, columns: dict[int, Ranked], contrast: Contrast) -> None:
        parts = [x.terms(3 * _CELLS if x.is_category else _CELLS) for x in columns.values()]
        self._owners = np.repeat(list(columns), list(map(len, parts)))
        self._terms, self._contrast = np.concatenate(parts), contrast
        both = contrast.shares.sum(axis=0).astype(np.float32)
        self._terms -= (self._terms @ both / 2)[:, None]
        self._gram = ((self._terms * both) @ self._terms.T).astype(float)
        self._sums = self._terms @ contrast.shares[1]

    def _coefficients(self, columns: Sequence[int]) -> Array:
        used, out = np.isin(self._owners, columns), np.zeros(len(self._sums))
        gram = self._gram[np.ix_(used, used)] + _RIDGE * np.eye(used.sum())
        out[used] = np.linalg.solve(gram, self._sums[used])
        return out

    def fit(self, columns: Sequence[int]) -> float:
        """The variance that they explain, less what so many terms would by chance."""
        chance = np.isin(self._owners, columns).sum() * self._contrast.noise / 8
        return float(self._coefficients(columns) @ self._sums - chance)

    def balanced(self, columns: Sequence[int]) -> Contrast:
        """Both samples under overlap weights, which balance these columns."""
        chance = 0.5 + self._coefficients(columns).astype(np.float32) @ self._terms
        return Contrast.of(*self._contrast.shares * [chance, 1 - chance])


def _of_own(pooled: Pooled, sizes: Array) -> list[int]:
    """Backward elimination: the column that adds least to the others is tried first."""
    moved = [k for k in np.argsort(-sizes, kind="stable").tolist() if 0 < sizes[k] <= _APART]
    kept, drivers = moved[:_MOST_CANDIDATES], np.flatnonzero(sizes > _APART).tolist()
    if len(moved) < 2:
        return drivers + moved
    model = _Propensity({k: pooled.ranked[k] for k in kept}, pooled.before)

    def follows(column: int, balanced: Contrast) -> bool:
        if not balanced.noises.all():
            return False
        left = pooled.ranked[column].imbalances(balanced, pooled.groups)
        return largest(left) < _EXPLAINED * sizes[column]

    untried = list(kept)
    while untried and len(kept) > 1:
        others = {k: [j for j in kept if j != k] for k in untried}
        untried.remove(column := max(untried, key=lambda k: model.fit(others[k])))
        if follows(column, model.balanced(others[column])):
            kept.remove(column)
    balanced = model.balanced(kept)
    return drivers + kept + [k for k in moved[_MOST_CANDIDATES:] if not follows(k, balanced)]


def of(pooled: Pooled, shifts: Shifts) -> list[int]:
    """The positions of the drivers among the pooled columns."""
    sizes = np.array(list(map(largest, shifts.own)))
    drivers = _of_own(pooled, sizes)
    # A shift in one column also changes, a little, how its followers go together.
    pairs = np.where(shifts.pairs > _EXPLAINED * sizes.max(), shifts.pairs, 0.0)
    while True:
        pairs[drivers] = pairs[:, drivers] = 0.0
        if not (totals := pairs.sum(axis=1)).any():
            return drivers
        # Of a pair that stands alone, either may be at fault.
        drivers += np.flatnonzero(totals > 0.999 * totals.max()).tolist()
