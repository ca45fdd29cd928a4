"""The features of a row whose weighted means a calibration sets: cells of tables, and numbers."""

import numpy as np
import pandas as pd
from scipy import sparse

from dratio._core.arrays import column_of, dense
from dratio._core.records import Array, Matrix, record

NONE = -1


@record
class Cut:
    """Sorts a column's values, or its codes, into numbered levels."""

    column: int
    lows: Array
    """The lower end of each band, in rising order. Both ends belong to a band."""
    highs: Array
    levels: Array
    """The level of each band."""
    missing: int
    """The level of a missing value, or NONE."""

    def __call__(self, values: Array) -> Array:
        """Each value's level, or NONE."""
        band = np.searchsorted(self.lows, values, "right") - 1
        is_inside = values <= np.append(self.highs, -np.inf)[band]
        outside = np.where(np.isnan(values), self.missing, NONE)
        return np.where(is_inside, np.append(self.levels, NONE)[band], outside)


@record
class Crossing:
    """The cells of one column, or of several together."""

    cuts: tuple[Cut, ...]
    cells: Array
    """For each cell, its level in each of the crossed columns."""

    def __call__(self, rows: Matrix) -> Array:
        """Each row's cell, or NONE."""
        shape = tuple(self.cells.max(axis=0) + 2)
        levels = [cut(column_of(rows, cut.column)) + 1 for cut in self.cuts]
        listed = pd.Index(np.ravel_multi_index(list(self.cells.T + 1), shape))
        return listed.get_indexer(np.ravel_multi_index(levels, shape)).astype(np.int32)


@record
class Terms:
    """A feature of 0 and 1 for each cell of each crossing, and then one for each number.

    A number's feature is (value - center) / scale, and 0 where it is missing.
    """

    crossings: tuple[Crossing, ...]
    columns: Array
    centers: Array
    scales: Array

    @property
    def starts(self) -> Array:
        """The position of each crossing's first feature, and last that of the first number."""
        return np.cumsum([0, *(len(crossing.cells) for crossing in self.crossings)])

    def cells(self, rows: Matrix) -> Array:
        """Each row's cell of each crossing."""
        out = np.empty((rows.shape[0], len(self.crossings)), np.int32)
        for k, crossing in enumerate(self.crossings):
            out[:, k] = crossing(rows)
        return out

    def numbers(self, rows: Matrix) -> Array:
        return np.nan_to_num((dense(rows[:, self.columns]) - self.centers) / self.scales)

    def joined(self, cells: Array, numbers: Array) -> sparse.csr_array:
        """The features, from `cells` and `numbers`. Each row has the same number of entries."""
        starts, (count, width) = self.starts.astype(np.int32), numbers.shape
        places = np.maximum(cells, 0) + starts[:-1]
        values = (cells != NONE).astype(float)
        if width:
            own = starts[-1] + np.arange(width, dtype=np.int32)
            places = np.hstack([places, np.broadcast_to(own, numbers.shape)])
            values = np.hstack([values, numbers])
        ends = np.arange(count + 1, dtype=np.int32 if places.size < 2**31 else np.int64)
        return sparse.csr_array(
            (values.ravel(), places.ravel(), ends * places.shape[1]),
            shape=(count, starts[-1] + width),
        )

    def __call__(self, rows: Matrix) -> sparse.csr_array:
        return self.joined(self.cells(rows), self.numbers(rows))
