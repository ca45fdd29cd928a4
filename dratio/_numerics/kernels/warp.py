"""Normal scores for columns with outliers or heavy tails, which would otherwise rule a kernel."""

import numpy as np
from scipy.special import ndtr

from dratio._core.arrays import dense
from dratio._core.records import Array, Matrix, record

_HEAVY = 25
"""A column is heavy-tailed if its range is this many times that of its middle half."""
_SCORES = np.linspace(-3, 3, 49)


@record
class Warp:
    """A rising, piecewise linear map for each of some columns. It is flat beyond its knots."""

    columns: Array
    knots: tuple[Array, ...]
    values: tuple[Array, ...]

    def __call__(self, rows: Matrix) -> Matrix:
        out = rows.copy()
        for column, knots, values in zip(self.columns, self.knots, self.values, strict=True):
            # Zero stays where it is, so that sparse rows stay sparse.
            shifted = values - np.interp(0.0, knots, values)
            if isinstance(out, np.ndarray):
                out[:, column] = np.interp(out[:, column], knots, shifted)
            else:
                stored = out.indices == column
                out.data[stored] = np.interp(out.data[stored], knots, shifted)
        return out


def is_heavy_tailed(ordered: Array) -> bool:
    """Judged on the distinct values, so that a column that is nearly always 0 does not count."""
    values = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    last = len(values) - 1
    if last < 2:
        return False
    middle = values[3 * last // 4] - values[last // 4]
    return bool(values[-1] - values[0] > _HEAVY * middle)


def normal_scores(ordered: Array) -> tuple[Array, Array]:
    """Knots at the quantiles of a sorted column, and their normal scores. Ties share their mean."""
    count = len(ordered)
    inner = min(2, (count - 1) // 2)  # No lone value at either end is a knot.
    places = np.clip((ndtr(_SCORES) * count).astype(int), inner, count - 1 - inner)
    knots, group = np.unique(ordered[places], return_inverse=True)
    return knots, np.bincount(group, _SCORES) / np.bincount(group)


def fit_warp(pooled: Matrix) -> Warp | None:
    """The map for the heavy-tailed columns of both samples together, if there are any."""
    candidates = np.arange(pooled.shape[1])
    if not isinstance(pooled, np.ndarray):
        filled = np.bincount(pooled.indices, minlength=pooled.shape[1])
        candidates = candidates[2 * filled > pooled.shape[0]]
    columns = np.sort(dense(pooled[:, candidates]).T, axis=1)
    heavy = [i for i, ordered in enumerate(columns) if is_heavy_tailed(ordered)]
    if not heavy:
        return None
    knots, values = zip(*(normal_scores(columns[i]) for i in heavy), strict=True)
    return Warp(candidates[heavy], knots, values)
