"""Whether two columns go together differently in the two samples, whatever each does by itself."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import chdtrc

from dratio._checks.contrast import Contrast, Imbalance
from dratio._checks.pooled import Pooled, Ranked
from dratio._core.records import Array

_LEVELS = 5
"""Covariances see so many of a category's levels, and thirds of a number."""
_CROSSED_COLUMNS = 12


def _covariance(terms: Array, shares: Array) -> Array:
    used = np.flatnonzero(shares)
    terms, shares = terms.take(used, axis=1), shares[used].astype(np.float32)
    terms -= (terms @ shares)[:, None]
    return ((terms * shares) @ terms.T).astype(float)


def by_covariances(columns: Sequence[Ranked], contrast: Contrast) -> tuple[Array, Array]:
    """For each two columns, the imbalance of their ranks and groups, and its p-value or NaN."""
    parts = [column.terms(_LEVELS if column.is_category else 3) for column in columns]
    terms, belongs = np.concatenate(parts), np.repeat(np.eye(len(parts)), list(map(len, parts)), 0)
    is_rank = terms.min(axis=1) < 0
    mine, theirs = (_covariance(terms, shares) for shares in contrast.shares)
    common = (contrast.noises[1] * mine + contrast.noises[0] * theirs) / contrast.noise

    pooled = contrast.unsigned.astype(np.float32)
    squares = np.square(terms - (terms @ pooled)[:, None])
    spread, total = (squares @ pooled).astype(float), contrast.squares.sum()
    squares *= np.abs(contrast.difference).astype(np.float32)
    seen = squares @ squares.T - total * common**2
    variance = np.maximum(seen, total * np.outer(spread, spread)) + 1e-12
    spread[is_rank] = 0.25  # A rank is as good as a group that holds half the rows.
    is_tested = np.outer(spread, spread) > 3 * contrast.noise

    tails = chdtrc(1, (mine - theirs) ** 2 / variance).clip(1e-250, 0.98)
    # This is `combined` for every pair at once. Ranks carry about half the weight of a pair.
    weights = is_tested * np.where(np.outer(is_rank, is_rank), 15.0, 1.0)
    sizes = is_tested * np.outer(~is_rank, ~is_rank) * ((mine - theirs) ** 2 - variance).clip(0)
    totals, cauchy, sizes = (
        belongs.T @ each @ belongs
        for each in (weights, weights / np.tan(np.pi * tails), sizes**0.5)
    )
    np.fill_diagonal(totals, 0.0)
    return sizes / 2, np.where(totals > 0, np.arctan2(totals, cauchy) / np.pi, np.nan)


def by_full_tables(pooled: Pooled, contrast: Contrast) -> dict[tuple[int, int], Imbalance]:
    """Two categories of many levels may differ in many small cells, and in neither margin.

    Weights that were fitted to those cells' noise hide what they leave. But they leave at least
    the shift, less the distance that they moved the source.
    """
    categories = [k for k, column in enumerate(pooled.ranked) if column.is_category]
    categories.sort(key=lambda k: -pooled.ranked[k].size)
    found = {}
    for j, k in combinations(categories[:_CROSSED_COLUMNS], 2):
        larger, smaller = pooled.ranked[j], pooled.ranked[k]
        if larger.size > _LEVELS + 1:
            _, cell = np.unique(larger.codes * len(smaller.counts) + smaller.codes, False, True)
            before, after = pooled.before.by(cell), contrast.by(cell)
            moved, shift = np.abs(after.shares - before.shares).sum() / 2, before.sparse_imbalance()
            least = Imbalance(shift.size - moved, shift.p_value)
            found[j, k] = max(after.sparse_imbalance(), least, key=lambda each: each.size)
    return found
