"""The one screen of columns: which of them go with a residual, be they numbers or categories."""

import numpy as np
from scipy import sparse

from dratio._core.arrays import spans
from dratio._core.records import Array, Matrix
from dratio._numerics.trees import bins

_BINS = 8
_EDGE_ROWS = 2000
_PARTNERS = 3
"""The strongest columns, with which every other is tried as a product."""
_TESTS_A_COLUMN = 100
"""About how many tests a column takes, times the odds against a false alarm in any column."""


def chance(columns: int) -> float:
    """The strength that the best of so many idle columns seldom reaches."""
    return float(2 * np.log(_TESTS_A_COLUMN * columns))


def _strength(cells: Array, is_category: bool, residual: Array, squares: Array) -> float:
    sums, variances = np.bincount(cells, residual), np.bincount(cells, squares)
    total = variances.sum()
    if not total:
        return 0.0
    sums, floor = sums - sums.sum() * variances / total, total / len(cells)
    if is_category:
        # Wilson and Hilferty's cube root makes a chi-squared statistic normal.
        count = max(int(np.count_nonzero(variances)) - 1, 1)
        root = np.cbrt((sums**2 / (variances + floor)).sum() / count)
        z = max(float((root - 1) * np.sqrt(4.5 * count) + np.sqrt(2 / (9 * count))), 0.0)
        return float(max(z**2, (sums**2 / (variances + floor)).max() - 2 * np.log(count)))
    # A bin that happens to lack the few large residuals must not be taken for a quiet one.
    variances = np.maximum(variances, floor * np.bincount(cells))
    total = variances.sum()
    # A trend or a bend across the bins; and any run of them, or the missing ones, against the rest.
    shapes = np.linspace(-1, 1, len(sums)) ** np.array([[1], [2], [4]])
    shapes -= (shapes @ variances / total)[:, None]
    trend = ((shapes @ sums) ** 2 / (shapes**2 @ variances + floor)).max()
    sums, variances = (np.cumsum(np.append(0, each)) for each in (sums, variances))
    inside = np.abs(variances[:, None] - variances)
    runs = (sums[:, None] - sums) ** 2 / (inside * (1 - inside / total) + floor)
    return float(max(trend, runs.max()))


def strengths(rows: Matrix, levels: Array, residual: Array) -> Array:
    """For each column, about the square of a z-score. The order of the columns plays no part.

    `residual` has a weighted value for each row and sums to 0: a centred outcome, or the target's
    shares and minus the source's. A column also counts if it matters with one of the strongest.
    """
    squares = residual**2
    if not isinstance(rows, np.ndarray):
        used = sparse.csr_array(rows != 0, dtype=float)
        inside = squares @ used
        spread = inside * (1 - inside / squares.sum()) + 5 * squares.mean()
        return np.asarray((residual @ used) ** 2 / spread)
    head = rows[:: max(len(rows) // _EDGE_ROWS, 1)]
    edges = [None if own else bins.edges_of(head[:, k], _BINS) for k, own in enumerate(levels)]
    cells = np.ascontiguousarray(bins.Binned.of(np.asfortranarray(rows), edges, levels).rows.T)

    def against(values: Array) -> Array:
        both = values, values**2
        return np.array([_strength(own, levels[k] > 0, *both) for k, own in enumerate(cells)])

    found = alone = against(residual)
    for partner in np.argsort(-alone, kind="stable")[:_PARTNERS]:
        if alone[partner] > chance(len(levels)):
            own = cells[partner]
            effects = np.bincount(own, residual) / (np.bincount(own, squares) + 5 * squares.mean())
            left = residual - squares * effects[own]
            found = np.maximum(found, against(left * effects[own]) - 2 * np.log(_PARTNERS))
    return found


def product_strengths(rows: Array, residual: Array) -> Array:
    """For each number, the strength of its best product with another. Two columns that do nothing
    alone show only here. It costs a product of matrices, which is quick up to a few hundred."""
    head = np.nan_to_num(rows[:_EDGE_ROWS])
    center, scale = head.mean(axis=0), head.std(axis=0) + 1e-300
    sums, variances = np.zeros((2, rows.shape[1], rows.shape[1]))
    for span in spans(len(rows), 4096):
        values = np.nan_to_num(np.clip((rows[span] - center) / scale, -2, 2).astype(np.float32))
        weighted = values * (residual[span] / residual.std()).astype(np.float32)[:, None]
        sums += weighted.T @ values
        variances += np.square(weighted).T @ np.square(values)
    return np.asarray((sums**2 / (variances + 5)).max(axis=1) - 2 * np.log(rows.shape[1]))


def strongest(strength: Array, fewest: int, most: int) -> Array:
    """The positions of the columns that beat chance: at least `fewest`, and at most `most`."""
    count = np.clip(np.count_nonzero(strength > chance(len(strength))), fewest, most)
    return np.sort(np.argsort(-strength, kind="stable")[:count])
