"""How a table's columns are held as numbers, and how they become features.

An encoded row has one float for each column: a number, or a category's code. A missing value is
NaN, and a level that the fit did not meet is -1. Trees and counts work on those. Kernels and linear
models work on features, where each level and each column's missing values have an indicator.
"""

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, frozen
from dratio._core.jit import jit
from dratio._core.records import Array, Matrix, record

UNSEEN = -1.0
_DENSE_CELLS = 2**24  # A larger block of mostly one-hot features is kept sparse.
_DENSE_FEATURES = 1000


@record
class Layout:
    levels: Array
    """For each column, how many levels it has, or 0 for a number."""
    has_missing: Array
    """Whether each column may hold NaN, which then has a feature of its own."""
    fills: Array
    """For each column, the value that replaces a missing number among the features."""
    sparse: bool = False
    """Whether the encoded rows are a sparse matrix."""

    @classmethod
    def of_numbers(cls, width: int, is_sparse: bool = False) -> "Layout":
        return cls(np.zeros(width, int), np.zeros(width, bool), np.zeros(width), is_sparse)

    @property
    def columns(self) -> int:
        return len(self.levels)

    @property
    def starts(self) -> Array:
        """The position of each column's first feature, and last the number of features."""
        return np.append(0, np.cumsum(np.maximum(self.levels, 1) + self.has_missing))

    @property
    def features(self) -> int:
        return int(self.starts[-1])

    @property
    def is_plain(self) -> bool:
        """Whether the encoded rows are already features, so that none needs expanding."""
        return not self.levels.any() and not self.has_missing.any()

    @property
    def _mostly_zero(self) -> bool:
        return 4 * (self.columns + int(self.has_missing.sum())) < self.features

    def expanded(self) -> "Layout":
        """The layout in which each feature is a column of its own."""
        wide = self._mostly_zero and self.features > _DENSE_FEATURES
        return Layout.of_numbers(self.features, self.sparse or wide)

    def expand(self, rows: Matrix) -> Matrix:
        """The rows' features. Memory follows the columns, and not the levels."""
        if self.is_plain:
            return rows
        places, values = _cells(frozen(dense(rows)), *self._arrays())
        count, per_row = places.shape
        shape = count, self.features
        large = count * self.features > _DENSE_CELLS or self.features > _DENSE_FEATURES
        if self._mostly_zero and large:
            starts = np.arange(count + 1) * per_row
            matrix = sparse.csr_array((values.ravel(), places.ravel(), starts), shape=shape)
            matrix.eliminate_zeros()
            return matrix
        out = np.zeros(shape)
        np.put_along_axis(out, places, values, axis=1)
        return out

    def compact(self, features: Matrix) -> Matrix:
        """The rows that `expand` turns into these features."""
        if self.is_plain:
            return features
        out, starts = np.empty((features.shape[0], self.columns)), self.starts
        for column, levels in enumerate(self.levels):
            own = dense(features[:, starts[column] : starts[column + 1]])
            if levels:
                known = own[:, :levels].any(axis=1)
                out[:, column] = np.where(known, own[:, :levels].argmax(axis=1), UNSEEN)
            else:
                out[:, column] = own[:, 0]
            if self.has_missing[column]:
                out[own[:, -1] > 0, column] = np.nan
        return out

    def moments(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        """The weighted mean and variance of each feature, without making the features."""
        return _moments(frozen(rows), frozen(weights), *self._arrays())

    def _arrays(self) -> tuple[Array, Array, Array, Array]:
        levels = frozen(self.levels.astype(np.int64))
        return levels, frozen(self.has_missing), frozen(self.fills), frozen(self.starts)


@jit()
def _cells(
    rows: Array, levels: Array, has_missing: Array, fills: Array, starts: Array
) -> tuple[Array, Array]:
    """The position and the value of each feature that may not be zero."""
    places = np.empty((len(rows), len(levels) + has_missing.sum()), np.int32)
    values = np.empty(places.shape)
    for i in range(len(rows)):
        at = 0
        for k in range(len(levels)):
            value = rows[i, k]
            if levels[k]:
                known = 0 <= value < levels[k]
                places[i, at] = starts[k] + (int(value) if known else 0)
                values[i, at] = known
            else:
                places[i, at] = starts[k]
                values[i, at] = fills[k] if np.isnan(value) else value
            at += 1
            if has_missing[k]:
                places[i, at] = starts[k + 1] - 1
                values[i, at] = np.isnan(value)
                at += 1
    return places, values


@jit()
def _moments(
    rows: Array, weights: Array, levels: Array, has_missing: Array, fills: Array, starts: Array
) -> tuple[Array, Array]:
    origin, sums, squares = np.zeros(starts[-1]), np.zeros(starts[-1]), np.zeros(starts[-1])
    for k in range(len(levels)):
        if not levels[k]:
            origin[starts[k]] = fills[k] if np.isnan(rows[0, k]) else rows[0, k]
    mass = 0.0
    for i in range(len(rows)):
        weight = weights[i]
        mass += weight
        for k in range(len(levels)):
            value = rows[i, k]
            if np.isnan(value):
                value = -1.0 if levels[k] else fills[k]
                if has_missing[k]:
                    sums[starts[k + 1] - 1] += weight
                    squares[starts[k + 1] - 1] += weight
            if not levels[k]:
                offset = value - origin[starts[k]]
                sums[starts[k]] += weight * offset
                squares[starts[k]] += weight * offset * offset
            elif 0 <= value < levels[k]:
                sums[starts[k] + int(value)] += weight
                squares[starts[k] + int(value)] += weight
    return origin + sums / mass, np.maximum(squares / mass - (sums / mass) ** 2, 0.0)
