"""How each column differs between the samples: by itself, and in how it goes with another."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from dratio._core.records import Array
from dratio._diagnostics.contrast import Contrast, Imbalance, combined, upper_tail, z_score
from dratio._diagnostics.pooled import Ranked

_REPEATS = 3
"""A value that comes so often is a cell of its own."""


def own_imbalances(column: Ranked, contrast: Contrast, groups: int) -> dict[str, Imbalance]:
    """The imbalance in each respect, with the plainest first. A number is cut into `groups`."""
    found, distinct = {}, len(column.values)
    if column.counts[-1]:
        found["missing values"] = contrast.imbalance((column.codes == distinct).astype(np.intp))
    if column.is_category:
        return found | {"levels": contrast.imbalance(column.codes)}
    if distinct > 1:
        found["location"] = contrast.imbalance(half := column.cells(2))
    if distinct > 2:
        if not np.isnan(found["location"].p_value):
            found["location"] = _by_ranks(contrast, column.ranks(), half)
        found["shape"] = contrast.imbalance(column.cells(groups))
    is_repeated = column.counts >= _REPEATS
    if distinct > groups and is_repeated[:-1].any():
        cell = (is_repeated * np.cumsum(is_repeated))[column.codes]
        found["exact values"] = contrast.imbalance(cell)
    return found


def _by_ranks(contrast: Contrast, ranks: Array, half: Array) -> Imbalance:
    """Ranks find a moved column sooner than its halves do."""
    difference, pooled, variance = (part[:2] for part in contrast.cells(half))
    p_value = 2 * upper_tail(abs(z_score(*contrast.mean_difference(ranks))))
    return Imbalance.of(difference, variance * (1 - pooled), p_value)


class Pairs:
    """Whether two columns go together differently, whatever each does by itself.

    Each column gives its ranks and a few cells. The covariances of those are compared.
    """

    def __init__(self, columns: Sequence[Ranked]) -> None:
        features, owners, is_cell = [], [], []
        for number, column in enumerate(columns):
            cell = column.cells(5 if column.is_category else 3)
            own = [cell == k for k in np.flatnonzero(np.bincount(cell))]
            is_cell += [True] * len(own)
            if not column.is_category and len(column.values) > 2:
                own.append(column.ranks())
                is_cell.append(False)
            features += own
            owners += [number] * len(own)
        self._features = np.array(features, np.float32).T
        self._is_cell = np.array(is_cell)
        self._belongs = (np.array(owners)[:, None] == np.arange(len(columns))).astype(float)

    def _covariance(self, shares: Array) -> Array:
        used = np.flatnonzero(shares)
        rows, shares = self._features[used], shares[used].astype(np.float32)
        centered = rows - shares @ rows
        return ((centered.T * shares) @ centered).astype(float)

    def _variance(self, contrast: Contrast) -> Array:
        """Of each difference in a covariance. It is infinite where too few rows are expected."""
        pooled = contrast.unsigned.astype(np.float32)
        squares = np.square(self._features - pooled @ self._features)
        scaled = squares * np.abs(contrast.difference).astype(np.float32)[:, None]
        spread, total = (pooled @ squares).astype(float), contrast.squares.sum()
        independent = np.outer(spread, spread)
        seen = scaled.T @ scaled - total * self._covariance(contrast.unsigned) ** 2
        # A rank is as good as a cell that holds half the rows.
        common = np.where(self._is_cell, spread, 0.25)
        is_tested = np.outer(common, common) > 3 * contrast.noise
        return np.where(is_tested, np.maximum(seen, total * independent) + 1e-12, np.inf)

    def _by_pair(self, values: Array) -> Array:
        return self._belongs.T @ values @ self._belongs

    def compare(self, contrast: Contrast) -> tuple[Array, Array]:
        """For each two columns, the size of the imbalance and its p-value, or NaN if not tested."""
        difference = self._covariance(contrast.source.values)
        difference -= self._covariance(contrast.target.values)
        variance = self._variance(contrast)
        is_tested = np.isfinite(variance)
        tails = chdtrc(1, difference**2 / variance).clip(1e-250, 0.98)
        # Ranks carry half the weight of a pair, as in `combined`.
        cells = np.outer(self._is_cell, self._is_cell)
        weights = is_tested * np.where(np.outer(~self._is_cell, ~self._is_cell), 15.0, 1.0)
        totals = self._by_pair(weights)
        cauchy = self._by_pair(weights / np.tan(np.pi * tails)) / np.maximum(totals, 1.0)
        p_values = np.where(totals > 0, np.arctan2(1, cauchy) / np.pi, np.nan)
        np.fill_diagonal(p_values, np.nan)
        beyond_chance = np.sqrt(np.maximum(difference**2 - variance, 0.0))
        return self._by_pair(cells * beyond_chance) / 2, p_values


def overall(respects: dict[str, Imbalance]) -> float:
    """One p-value for a column."""
    return combined(np.array([each.p_value for each in respects.values()]))
