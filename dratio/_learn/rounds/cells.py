"""Rows as a byte for each column: a number's quantile, or a category's level."""

import numpy as np
from scipy.special import ndtri

from dratio._core.arrays import column_of, dense
from dratio._core.records import Array, Matrix, record
from dratio._learn import basis
from dratio._learn.terms import level_codes
from dratio._learn.training import Training
from dratio._numerics.network import Network
from dratio._numerics.trees import bins
from dratio._numerics.trees.boxes import CELLS

_MOST_PAGES = 8
_CUT_ROWS = 60_000
_ALIKE, _FEW_VALUES, _ROWS_FOR_BOTH = 0.1, 8, 100_000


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
    def of(cls, training: Training, used: Array | None = None) -> "Cells":
        """Cuts of these columns, or of the likeliest. The response plays no part in them."""
        columns, cuts, rows = list[int](), list[Array](), training.rows[:_CUT_ROWS]
        for column in map(int, training.likeliest_columns() if used is None else used):
            values, levels = column_of(rows, column), training.layout.levels[column]
            own = _pages(values, levels) if levels else [bins.edges_of(values, CELLS - 1)]
            columns, cuts = columns + [column] * len(own), cuts + own
        return cls(np.array(columns), tuple(cuts), training.layout.levels[columns] > 0)

    @property
    def identity(self) -> bytes:
        return b"".join(each.tobytes() for each in (self.columns, *self.cuts))

    def __call__(self, rows: Matrix) -> Array:
        values, out = dense(rows[:, self.columns]), np.empty((rows.shape[0], len(self.cuts)), "u1")
        for k, own in enumerate(self.cuts):
            if self.is_category[k]:
                out[:, k] = own[level_codes(values[:, k], len(own) - 1)]
            else:
                out[:, k] = bins.cells_of(values[:, k], own)
        return out

    def network(self, rows: Matrix, width: int, seed: int) -> Network:
        """An untrained network over these cells, whose inputs are scaled to these random rows.

        A number enters on its own scale, so that a difference of two columns is one direction,
        and given enough rows, by its normal score too if that differs. Its missing values are an
        input of their own.
        """
        tables = list[tuple[int, Array]]()
        for k in np.flatnonzero(~self.is_category).tolist():
            column, edges = int(self.columns[k]), self.cuts[k]
            ordered = basis.known_values(rows, column)
            if len(edges) and (line := basis.standard_score(ordered, column)):
                scores = np.interp(ordered, line.knots, line.values)
                own = bins.cells_of(ordered, edges)
                counts = np.bincount(own, minlength=CELLS)
                seen = np.flatnonzero(counts)
                means = np.bincount(own, scores)[seen] / counts[seen]
                normal = ndtri((np.cumsum(counts) - counts / 2)[seen] / len(own))
                is_alike = np.average((normal - means) ** 2, weights=counts[seen]) < _ALIKE**2
                is_few = len(seen) < _FEW_VALUES or rows.shape[0] < _ROWS_FOR_BOTH
                for scale in [means] if is_alike or is_few else [means, normal]:
                    tables.append((k, np.append(0.0, np.interp(np.arange(1, CELLS), seen, scale))))
            if np.isnan(column_of(rows[:_CUT_ROWS], column)).any():
                tables.append((k, 1.0 * (np.arange(CELLS) == 0)))
        values = np.reshape([table for _, table in tables], (-1, CELLS))
        named = np.flatnonzero(self.is_category)
        return Network.of(np.array([k for k, _ in tables], int), values, named, width, seed)


def _pages(values: Array, levels: int) -> list[Array]:
    counts = np.bincount(level_codes(values, levels), minlength=levels + 1)[:-1]
    page, place = np.divmod(np.argsort(np.argsort(-counts, kind="stable")), CELLS - 1)
    pages = range(min(page.max() + 1, _MOST_PAGES))
    return [np.append(np.where(page == k, place + 1, 0), 0).astype(np.uint8) for k in pages]
