"""The one basis: functions of a column, as a table of their values at its knots or its levels."""

from dataclasses import replace
from typing import cast

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.records import Array, Matrix, record
from dratio._learn.terms import ColumnTerm, Curve, Effects, Pair, PairEffects, Term, level_codes
from dratio._numerics.kernels.warp import is_heavy_tailed, normal_scores
from dratio._numerics.trees import bins

_ROWS = 10_000
_RANK_KNOTS = 41


@record
class Grid:
    """The points at which a function of a column is given: each knot or level, and last missing."""

    column: int
    knots: Array | None
    """A function is straight between these, and flat beyond them. None for a category."""
    points: int

    def values(self, rows: Matrix) -> Array:
        return column_of(rows, self.column)

    def located(self, rows: Matrix) -> tuple[Array, Array]:
        """The point at or below each value, and how far the value lies towards the next."""
        values, missing = self.values(rows), self.points - 1
        if self.knots is None:
            return level_codes(values, missing), np.zeros(len(values), np.float32)
        place = bins.interpolated(values, self.knots, np.arange(missing), missing)
        below = place.astype(np.intp)
        return below, (place - below).astype(np.float32)

    def shares(self, rows: Matrix, weights: Array) -> Array:
        """The weight that falls on each point."""
        below, part = self.located(rows)
        onwards = np.bincount(below, weights * part, self.points)
        return np.bincount(below, weights, self.points) + np.roll(onwards, 1) - onwards

    def through(self, values: Array) -> Term:
        """The function with these values at the points."""
        if self.knots is None:
            return Effects(self.column, values)
        return Curve(self.column, self.knots, values[:-1], float(values[-1]))


@record
class PairGrid(Grid):
    pair: Pair

    def values(self, rows: Matrix) -> Array:
        return self.pair(rows)

    def through(self, values: Array) -> Term:
        return PairEffects(self.pair, values)


@record
class ColumnBasis(Grid):
    table: Array
    """A column for each function, and a row for each point."""

    @property
    def size(self) -> int:
        return int(self.table.shape[1])

    def __call__(self, rows: Matrix) -> Array:
        """Each function at each row, in single precision."""
        (below, part), table = self.located(rows), self.table.astype(np.float32)
        slopes = np.diff(table, axis=0, append=table[-1:])
        return np.take(table, below, axis=0) + part[:, None] * np.take(slopes, below, axis=0)

    def centered(self, shares: Array) -> "ColumnBasis":
        return replace(self, table=self.table - shares @ self.table)

    def term(self, coefficients: Array) -> ColumnTerm:
        """The weighted sum of the functions."""
        return cast(ColumnTerm, self.through(self.table @ coefficients))


def known_values(rows: Matrix, column: int) -> Array:
    """The first rows' values in order, with the two extremes at each end drawn in to the third.

    Knots are made of these, and a model must not quote the one largest income.
    """
    ordered = bins.known(column_of(rows[:_ROWS], column))
    if len(ordered) < 50 or ordered[2] == ordered[-3]:
        return ordered
    return ordered.clip(ordered[2], ordered[-3])


def standard_score(ordered: Array, column: int) -> Curve | None:
    """Deviations from the mean, or normal scores if the tails are heavy. None if it is constant."""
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
    return Curve(column, knots, (values - scores.mean()) / spread)


def cosines(ordered: Array, column: int, count: int, line: Curve | None = None) -> ColumnBasis:
    """The line if there is one, up to `count` cosines of the rank, and a flag of missing values."""
    cuts = bins.quantiles(ordered, np.linspace(0, 1, _RANK_KNOTS))
    if not len(cuts):
        return ColumnBasis(column, np.zeros(1), 2, np.array([[0.0], [1.0]]))
    ranks = (np.searchsorted(ordered, cuts) + np.searchsorted(ordered, cuts, "right")) / 2
    knots = cuts if line is None else np.union1d(cuts, line.knots)
    waves = np.arange(1, min(count, len(cuts) - 1 - (line is not None)) + 1)
    functions = np.cos(np.pi * np.outer(np.interp(knots, cuts, ranks / len(ordered)), waves))
    table = np.zeros((len(knots) + 1, (line is not None) + len(waves) + 1))
    table[:-1, -1 - len(waves) : -1], table[-1, -1] = functions / waves, 1.0
    if line is not None:
        table[:-1, 0] = np.interp(knots, line.knots, line.values)
    return ColumnBasis(column, knots, len(table), table)
