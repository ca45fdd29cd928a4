"""Rows that lie far outside the source, where a fitted ratio rests on no data.

    reach = Reach.of(evidence, encoding)  # once; it is small, and can be pickled
    far = reach.flags(rows)               # for each encoded row
    warn(reach.message(count, total), OverlapWarning)

Only each number's own range is looked at, so a new combination of usual values is not flagged.
"""

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense
from dratio._core.records import Array, Matrix, record
from dratio._data.columns import listed
from dratio._data.encoding import Encoding
from dratio._diagnostics.evidence import AnyEvidence

_TAIL_ROWS = 5
_USUAL_SHARE = 0.2


def _varied_columns(rows: Matrix, is_number: Array) -> Array:
    if isinstance(rows, np.ndarray):
        return np.flatnonzero(is_number)
    filled = np.bincount(rows.indices, minlength=rows.shape[1])
    return np.flatnonzero(is_number & (filled >= _USUAL_SHARE * rows.shape[0]))


def _limits(column: Array) -> tuple[float, float]:
    """Past the range by half of it, or by more where the last rows show a long tail."""
    ordered = np.sort(column[~np.isnan(column)])
    if len(ordered) < 2 * _TAIL_ROWS:
        return -np.inf, np.inf
    # A column that is nearly always at one value, as a rare word is, shows no range.
    if np.mean(ordered != ordered[len(ordered) // 2]) < _USUAL_SHARE:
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
    def of(cls, evidence: AnyEvidence, encoding: Encoding) -> "Reach":
        rows, layout = evidence.source.kept().rows, evidence.source.layout
        low, high = np.full(layout.columns, -np.inf), np.full(layout.columns, np.inf)
        columns = _varied_columns(rows, layout.levels == 0)
        for k, values in zip(columns, dense(rows[:, columns]).T, strict=True):
            low[k], high[k] = _limits(values)
        return cls(low, high, tuple(encoding.column_origins()))

    def _cells(self, rows: Matrix) -> Matrix:
        if isinstance(rows, np.ndarray):
            return (rows < self.low) | (rows > self.high)
        beyond = (rows.data < self.low[rows.indices]) | (rows.data > self.high[rows.indices])
        return sparse.csr_array((beyond, rows.indices, rows.indptr), shape=rows.shape)

    def flags(self, rows: Matrix) -> Array:
        """Whether each encoded row is far outside the source."""
        cells = self._cells(rows)
        if isinstance(cells, np.ndarray):
            return np.asarray(cells.any(axis=1))
        return cells.sum(axis=1) > 0

    def by_column(self, rows: Matrix) -> Array:
        """How many of the rows are far outside in each column. Chunks' counts can be added."""
        return np.asarray(self._cells(rows).sum(axis=0))

    def message(self, count: int, total: int, by_column: Array | None = None) -> str:
        where = ""
        if by_column is not None:
            order = np.argsort(-by_column, kind="stable")
            names = list(dict.fromkeys(self.names[k] for k in order if by_column[k]))
            where = f" in {listed(names, 3)}"
        return (
            f"{count:,} of the {total:,} rows lie far outside the source{where}, so their ratios "
            "rest on no data. Check their units, or leave them out."
        )
