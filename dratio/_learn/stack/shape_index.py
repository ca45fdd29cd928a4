"""The index of a shape: a smooth function of one to four numbers, and the features that span it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from dratio._core.arrays import column_of
from dratio._core.records import Array, Matrix
from dratio._learn import basis
from dratio._learn.basis import ColumnBasis
from dratio._learn.terms import Additive, Curve, Product, Term
from dratio._numerics.trees import bins

WAVES = 7
"""The cosines of a number's rank that its smooth curve has."""
FINE, COARSE = 255, 32
"""The bins of a number by itself, and in a pair. One more holds its missing values."""
LINE, _SQUARE, SKEW, _MISSING, _BENDS = range(5)
"""The places of a number's functions. An index takes the first `_IN_INDEX` of them."""
_IN_INDEX = _BENDS + 4
_FEWEST_VALUES = 12
_NEGLIGIBLE = 1e-3


@dataclass(frozen=True, eq=False)
class Number:
    """A numeric column of some rows."""

    rows: Matrix
    ordered: Array
    line: Curve
    """The standard score."""

    @classmethod
    def of(cls, rows: Matrix, column: int) -> "Number | None":
        """None if the column has too few values to have a shape."""
        ordered = basis.known_values(rows, column)
        if np.count_nonzero(np.diff(ordered)) < _FEWEST_VALUES:
            return None
        line = basis.standard_score(ordered, column)
        return cls(rows, ordered, line) if line else None

    @property
    def column(self) -> int:
        return self.line.column

    @cached_property
    def cells(self) -> Array:
        """Each row's fine bin. The bins share the ranks equally, so ties leave some empty."""
        edges = self.ordered[len(self.ordered) * np.arange(1, FINE) // FINE]
        return (bins.cells_of(column_of(self.rows, self.column), edges) - 1).astype(np.uint8)

    @cached_property
    def functions(self) -> ColumnBasis:
        """The standard score, its square, the normal score less the standard one, a flag of missing
        values, and cosines of the rank."""
        evenly = np.interp(np.linspace(-3, 3, 25), self.line.values, self.line.knots)
        knots = np.union1d(bins.quantiles(self.ordered, np.linspace(0, 1, 33)), evenly)
        below, upto = (np.searchsorted(self.ordered, knots, side) for side in ("left", "right"))
        ranks = (below + upto + 1) / (2 * len(self.ordered) + 2)
        line, waves = np.interp(knots, self.line.knots, self.line.values), np.arange(2, WAVES + 1)
        cosines = np.cos(np.pi * np.outer(ranks, waves)) / waves
        table = np.column_stack([line, line**2 - 1, ndtri(ranks) - line, 0 * line, cosines])
        table = np.vstack([table, np.arange(table.shape[1]) == _MISSING])
        return ColumnBasis(self.column, knots, len(table), table)

    @cached_property
    def at_rows(self) -> Array:
        """A line for each function."""
        return np.ascontiguousarray(self.functions(self.rows).T)

    def middles(self, count: int) -> Array:
        """The value at the middle of each of so many bins, and last a missing one."""
        places = (np.arange(count) + 0.5) / count * len(self.ordered)
        return np.append(self.ordered[places.astype(int)], np.nan)

    def at_bins(self, count: int) -> Array:
        return replace(self.functions, column=0)(self.middles(count)[:, None]).T


def features_of(functions: Sequence[Array]) -> tuple[Array, Array]:
    """An index's features and their groups, given each number's functions.

    One number needs only its line. Of several, each adds its own functions and its products with
    those before it, so that an index can take on another number and keep its coefficients.
    """
    lines, sizes = [np.ones((1, functions[0].shape[1]), np.float32)], [1]
    if len(functions) == 1:
        return np.vstack([*lines, functions[0][[LINE, _MISSING]]]), np.arange(3)
    for k, own in enumerate(functions):
        lines += [own[:_IN_INDEX], *(own[[LINE]] * other[LINE] for other in functions[:k])]
        sizes += [1] * _BENDS + [_IN_INDEX - _BENDS] + [1] * k
    return np.vstack(lines), np.repeat(np.arange(len(sizes)), sizes)


def index_of(numbers: Sequence[Number], theta: Array) -> Additive:
    """The index that has these coefficients of its features."""
    if len(numbers) == 1:
        line = replace(numbers[0].line.times(theta[1]), at_missing=float(theta[2]))
        return Additive(float(theta[0]), (line,))
    rest, terms = theta[1:], list[Term]()
    for k, number in enumerate(numbers):
        own, products, rest = np.split(rest, [_IN_INDEX, _IN_INDEX + k])
        terms.append(number.functions.term(np.pad(own, (0, number.functions.size - _IN_INDEX))))
        for factor, other in zip(products, numbers, strict=False):
            terms += [Product(number.line.times(factor), other.line)] * int(
                abs(factor) > _NEGLIGIBLE
            )
    return Additive(float(theta[0]), tuple(terms))
