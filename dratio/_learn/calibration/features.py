"""Sums over rows of features that are cells and numbers, without making a column for each cell."""

import numpy as np

from dratio._core.jit import jit
from dratio._core.records import Array, Matrix, record
from dratio._data.targets.terms import Terms
from dratio._engine.row_values import MOST_PLAIN_ROWS, by_rows, is_lazy, summed


@record
class TermFeatures:
    """The features of `Terms`, and last a constant."""

    cells: Array
    numbers: Array
    starts: Array

    @classmethod
    def of(cls, terms: Terms, rows: Matrix) -> "TermFeatures":
        return cls(terms.cells(rows), terms.numbers(rows), terms.starts)

    @property
    def size(self) -> int:
        return int(self.starts[-1]) + self.numbers.shape[1] + 1

    def scores(self, x: Array) -> Array:
        if is_lazy(self):
            return by_rows(TermFeatures.scores, self, x)
        out = _cell_scores(self.cells, self.starts, x)
        if self.numbers.shape[1]:
            out += self.numbers @ x[self.starts[-1] : -1]
        return out

    def sums(self, weights: Array) -> Array:
        if is_lazy((self, weights)):
            return summed(TermFeatures.sums, self, weights)
        in_cells = _cell_sums(self.cells, self.starts, weights)
        return np.concatenate([in_cells, weights @ self.numbers, [weights.sum()]])

    def products(self, weights: Array) -> Array:
        """The weighted sum of each pair of features' product."""
        if is_lazy((self, weights)):
            return summed(TermFeatures.products, self, weights)
        first, out = self.starts[-1], np.zeros((self.size, self.size))
        _add_cell_products(self.cells, self.numbers, self.starts, weights, out)
        out += out.T
        out[first:-1, first:-1] = (self.numbers.T * weights) @ self.numbers
        out[-1] = out[:, -1] = self.sums(weights)
        out[np.arange(first), np.arange(first)] = out[-1, :first]
        return out

    def distinct(self, weights: Array) -> "tuple[TermFeatures, Array] | None":
        """The distinct rows and the sum of the weights of each, if there can be only a few."""
        shape = tuple(int(size) + 1 for size in np.diff(self.starts))
        most = min(len(self.cells), MOST_PLAIN_ROWS)
        if self.numbers.shape[1] or not shape or np.prod(shape, dtype=float) > most:
            return None
        counts, sums = summed(_by_combination, self.cells, weights, shape)
        used = np.flatnonzero(counts)
        cells = np.column_stack(np.unravel_index(used, shape)).astype(np.int32) - 1
        return TermFeatures(cells, np.zeros((len(cells), 0)), self.starts), sums[used]


def _by_combination(cells: Array, weights: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    keys, size = np.ravel_multi_index(tuple(cells.T + 1), shape), int(np.prod(shape))
    return np.bincount(keys, minlength=size), np.bincount(keys, weights, size)


@jit()
def _cell_scores(cells: Array, starts: Array, x: Array) -> Array:
    out = np.empty(len(cells))
    for i in range(len(cells)):
        score = x[-1]
        for k in range(cells.shape[1]):
            if cells[i, k] >= 0:
                score += x[starts[k] + cells[i, k]]
        out[i] = score
    return out


@jit()
def _cell_sums(cells: Array, starts: Array, weights: Array) -> Array:
    out = np.zeros(starts[-1])
    for i in range(len(cells)):
        for k in range(cells.shape[1]):
            if cells[i, k] >= 0:
                out[starts[k] + cells[i, k]] += weights[i]
    return out


@jit()
def _add_cell_products(
    cells: Array, numbers: Array, starts: Array, weights: Array, out: Array
) -> None:
    """Fills the part above the diagonal, in the rows of the cells."""
    for i in range(len(cells)):
        weight = weights[i]
        for k in range(cells.shape[1]):
            if cells[i, k] < 0:
                continue
            place = starts[k] + cells[i, k]
            for other in range(k + 1, cells.shape[1]):
                if cells[i, other] >= 0:
                    out[place, starts[other] + cells[i, other]] += weight
            for j in range(numbers.shape[1]):
                out[place, starts[-1] + j] += weight * numbers[i, j]
