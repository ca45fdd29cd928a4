"""Rows as a byte for each column: a number's quantile, or a category's level."""

import numpy as np

from dratio._core.arrays import column_of, dense
from dratio._core.records import Array, Matrix, record
from dratio._learn.terms import level_codes
from dratio._learn.training import Training
from dratio._numerics.trees import bins
from dratio._numerics.trees.boxes import CELLS

_MOST_PAGES = 8


@record
class Cells:
    """Cell 0 holds missing values. A category with too many levels for a byte takes several pages,
    the commonest levels first, and on each page cell 0 holds the levels of the others too."""

    columns: Array
    """The table's column for each column of cells."""
    cuts: tuple[Array, ...]
    """For a number, the edges between its cells. For a category, the cell of each level's code."""
    is_category: Array

    @classmethod
    def of(cls, training: Training) -> "Cells":
        columns, cuts = list[int](), list[Array]()
        for column in map(int, training.likeliest_columns()):
            values, levels = column_of(training.rows, column), training.layout.levels[column]
            own = _pages(values, levels) if levels else [bins.edges_of(values, CELLS - 1)]
            columns, cuts = columns + [column] * len(own), cuts + own
        return cls(np.array(columns), tuple(cuts), training.layout.levels[columns] > 0)

    def __call__(self, rows: Matrix) -> Array:
        values, out = dense(rows[:, self.columns]), np.empty((rows.shape[0], len(self.cuts)), "u1")
        for k, own in enumerate(self.cuts):
            if self.is_category[k]:
                out[:, k] = own[level_codes(values[:, k], len(own) - 1)]
            else:
                out[:, k] = bins.cells_of(values[:, k], own)
        return out


def _pages(values: Array, levels: int) -> list[Array]:
    counts = np.bincount(level_codes(values, levels), minlength=levels + 1)[:-1]
    page, place = np.divmod(np.argsort(np.argsort(-counts, kind="stable")), CELLS - 1)
    pages = range(min(page.max() + 1, _MOST_PAGES))
    return [np.append(np.where(page == k, place + 1, 0), 0).astype(np.uint8) for k in pages]
