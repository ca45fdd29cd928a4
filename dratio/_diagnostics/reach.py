"""Rows that lie far outside the source, where a fitted ratio rests on no data.

Only each number's own range is looked at, so a new combination of usual values is not flagged.
"""

from collections import Counter

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense
from dratio._core.errors import OverlapWarning, warn
from dratio._core.records import Array, Matrix, record
from dratio._data.schema.encoding import Encoding
from dratio._data.schema.names import listed

_TAIL_ROWS = 5
_USUAL_SHARE = 0.2


def beyond(rows: Matrix, low: Array, high: Array) -> Matrix:
    """Which cells lie outside their column's limits. Of sparse rows, only stored cells do."""
    if isinstance(rows, np.ndarray):
        return (rows < low) | (rows > high)
    flags = (rows.data < low[rows.indices]) | (rows.data > high[rows.indices])
    return sparse.csr_array((flags, rows.indices, rows.indptr), shape=rows.shape)


def _limits(column: Array) -> tuple[float, float]:
    """Past the range by half of it, or by more where the last rows show a long tail."""
    ordered = np.sort(column[~np.isnan(column)])
    # A column that is nearly always at one value, as a rare word is, shows no range.
    if (
        len(ordered) < 2 * _TAIL_ROWS
        or np.mean(ordered != ordered[len(ordered) // 2]) < _USUAL_SHARE
    ):
        return -np.inf, np.inf
    low, high = ordered[0], ordered[-1]
    below = max((high - low) / 2, 4 * (ordered[_TAIL_ROWS - 1] - low))
    above = max((high - low) / 2, 4 * (high - ordered[-_TAIL_ROWS]))
    return low - below, high + above


@record
class Reach:
    low: Array
    high: Array
    names: tuple[str, ...]

    @classmethod
    def of(cls, rows: Matrix, encoding: Encoding) -> "Reach":
        """From random rows of the source."""
        layout = encoding.layout()
        low, high = np.full(layout.columns, -np.inf), np.full(layout.columns, np.inf)
        is_filled = (rows != 0).sum(axis=0) >= _USUAL_SHARE * rows.shape[0]
        columns = np.flatnonzero(is_filled & (layout.levels == 0))
        for k, values in zip(columns, dense(rows[:, columns]).T, strict=True):
            low[k], high[k] = _limits(values)
        return cls(low, high, tuple(encoding.column_origins()))

    def first_far_column(self, rows: Matrix) -> Array:
        """For each encoded row, the first column in which it is far outside, or else -1."""
        if not rows.shape[0]:
            return np.zeros(0, int)
        cells = beyond(rows, self.low, self.high)
        return np.where(cells.sum(axis=1) > 0, np.ravel(cells.argmax(axis=1)), -1)

    def warn_of(self, far_columns: Array) -> None:
        """`far_columns` is what `first_far_column` gave."""
        far = far_columns[far_columns >= 0].astype(int)
        if not len(far):
            return
        names = list(dict.fromkeys(self.names[k] for k, _ in Counter(far).most_common()))
        warn(
            f"{len(far):,} of the {len(far_columns):,} rows lie far outside the source in "
            f"{listed(names, 3)}, so their ratios rest on no data. Check their units, or leave "
            "them out.",
            OverlapWarning,
        )
