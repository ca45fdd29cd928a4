"""Numbers on a common scale that outliers and units cannot change."""

import numpy as np

from dratio._core.arrays import dense
from dratio._core.records import Array, Matrix, record
from dratio._numerics.kernels.warp import is_heavy_tailed, normal_scores

_ROWS = 10_000


def column_of(rows: Matrix, column: int) -> Array:
    return rows[:, column] if isinstance(rows, np.ndarray) else dense(rows[:, [column]]).ravel()


@record
class Coordinate:
    """A piecewise linear map of one column, flat beyond its knots."""

    column: int
    knots: Array
    values: Array
    at_gaps: float = 0.0

    def __call__(self, rows: Matrix) -> Array:
        numbers = column_of(rows, self.column)
        return np.where(
            np.isnan(numbers), self.at_gaps, np.interp(numbers, self.knots, self.values)
        )


def _known(rows: Matrix, column: int) -> Array:
    numbers = column_of(rows[:_ROWS], column)
    return np.sort(numbers[~np.isnan(numbers)])


def standard_score(rows: Matrix, column: int) -> Coordinate | None:
    """Deviations from the mean, or normal scores if the tails are heavy. None if it is constant."""
    ordered = _known(rows, column)
    if not len(ordered):
        return None
    if is_heavy_tailed(ordered):
        knots, values = normal_scores(ordered)
    else:
        trimmed = min(max(2, len(ordered) // 1000), (len(ordered) - 1) // 2)
        knots = np.unique(ordered[[trimmed, -1 - trimmed]])
        values = np.arange(len(knots), dtype=float)
    if len(knots) < 2:
        return None
    scores = np.interp(ordered, knots, values)
    # A rare value would otherwise lie very many deviations out.
    spread = max(scores.std(), np.ptp(values) / 12)
    return Coordinate(column, knots, (values - scores.mean()) / spread)


def rank(rows: Matrix, column: int) -> Coordinate:
    """The share of rows below, with ties at their middle."""
    ordered = _known(rows, column)
    knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, 41).astype(int)])
    middles = (np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, "right")) / 2
    return Coordinate(column, knots, middles / len(ordered))
