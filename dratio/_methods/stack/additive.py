"""The additive learner: a smooth curve for each number, and an effect for each level."""

import numpy as np

from dratio._core.arrays import dense
from dratio._core.records import Array, Matrix, record
from dratio._methods.stack import logistic
from dratio._methods.stack.coordinates import Coordinate, column_of, rank, standard_score
from dratio._methods.stack.logistic import level_codes
from dratio._methods.stack.training import Score, Training

_WAVES = 7


@record
class Effects:
    """A value for each level of a category, and last for its gaps and unseen levels."""

    column: int
    values: Array

    def __call__(self, rows: Matrix) -> Array:
        return self.values[level_codes(column_of(rows, self.column), len(self.values) - 1)]


@record
class GapEffect:
    column: int
    value: float

    def __call__(self, rows: Matrix) -> Array:
        return self.value * np.isnan(column_of(rows, self.column))


@record
class Pair:
    """Two categories as one. A gap or an unseen level in either gives -1."""

    columns: tuple[int, int]
    levels: tuple[int, int]

    @property
    def size(self) -> int:
        return self.levels[0] * self.levels[1]

    def __call__(self, rows: Matrix) -> Array:
        first, second = (column_of(rows, column) for column in self.columns)
        return np.where((first >= 0) & (second >= 0), first * self.levels[1] + second, -1.0)


@record
class PairEffects:
    pair: Pair
    values: Array

    def __call__(self, rows: Matrix) -> Array:
        return self.values[level_codes(self.pair(rows), self.pair.size)]


Factor = Coordinate | Effects


@record
class Product:
    first: Factor
    second: Factor

    def __call__(self, rows: Matrix) -> Array:
        return self.first(rows) * self.second(rows)


ColumnTerm = Factor | GapEffect
Term = ColumnTerm | PairEffects | Product


@record
class Additive(Score):
    intercept: float
    terms: tuple[Term, ...]

    def __call__(self, rows: Matrix) -> Array:
        total = np.full(rows.shape[0], self.intercept)
        for term in self.terms:
            total += term(rows)
        return total


def categories_of(training: Training, columns: Array) -> list[tuple[Array, int]]:
    levels = training.layout.levels
    return [(level_codes(column_of(training.rows, c), levels[c]), int(levels[c])) for c in columns]


def _curves(line: Coordinate, training: Training) -> tuple[Array, Array]:
    """Knots, and at them the standard score and some cosines of the rank."""
    ranks = rank(training.rows, line.column)
    knots = np.union1d(line.knots, ranks.knots)
    at_rank = np.interp(knots, ranks.knots, ranks.values)
    waves = np.arange(1, min(_WAVES, len(ranks.knots) - 2) + 1)
    cosines = np.cos(np.pi * np.outer(at_rank, waves)) / waves
    return knots, np.column_stack([np.interp(knots, line.knots, line.values), cosines])


def _interpolated(numbers: Array, knots: Array, table: Array) -> Array:
    """Each column of the table at the numbers, and 0 at the gaps."""
    place = np.interp(np.nan_to_num(numbers, nan=knots[0]), knots, np.arange(len(knots)))
    below = np.minimum(place.astype(np.intp), len(knots) - 2)
    table, part = table.astype(np.float32), (place - below).astype(np.float32)
    values = np.take(table, below, axis=0) + part[:, None] * np.take(
        np.diff(table, axis=0), below, axis=0
    )
    values[np.isnan(numbers)] = 0.0
    return values


def fit(training: Training, columns: Array) -> Additive:
    layout, rows = training.layout, training.rows
    numbers, named = columns[layout.levels[columns] == 0], columns[layout.levels[columns] > 0]
    lines = [line for c in numbers if (line := standard_score(rows, c)) is not None]
    curves, gappy = (
        [_curves(line, training) for line in lines],
        numbers[layout.has_missing[numbers]],
    )
    sizes = [table.shape[1] for _, table in curves]
    starts = np.cumsum([0, *sizes])
    features = np.ones((training.size, starts[-1] + len(gappy) + 1), np.float32)
    groups = np.empty(features.shape[1] - 1, int)
    for i, (line, curve) in enumerate(zip(lines, curves, strict=True)):
        own = slice(starts[i], starts[i + 1])
        features[:, own] = _interpolated(column_of(rows, line.column), *curve)
        groups[own] = 2 * i + (np.arange(sizes[i]) > 0)  # The line is one group, the bends another.
    if len(gappy):
        features[:, starts[-1] : -1] = np.isnan(dense(rows[:, gappy]))
    groups[starts[-1] :] = 2 * len(lines) + np.arange(len(gappy))
    categories = categories_of(training, named)
    fitted = logistic.fit(features, groups, training.labels, categories, candidates=layout.columns)
    theta = np.split(fitted.coefficients, starts[1:])
    terms: list[Term] = [
        Coordinate(line.column, knots, table @ own)
        for line, (knots, table), own in zip(lines, curves, theta, strict=False)
        if own.any()
    ]
    terms += [GapEffect(int(c), float(v)) for c, v in zip(gappy, theta[-1], strict=True) if v]
    terms += [Effects(int(c), v) for c, v in zip(named, fitted.effects, strict=True) if v.any()]
    return Additive(fitted.intercept, tuple(terms))
