"""Fitted functions of one or two columns, and their sum."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.records import Array, Matrix, record
from dratio._numerics.trees.bins import interpolated


class Score(ABC):
    """A fitted log ratio, or a prediction of an outcome. Subclasses are records."""

    @abstractmethod
    def __call__(self, rows: Matrix) -> Array:
        """The score at each encoded row."""


def level_codes(column: Array, levels: int) -> Array:
    """Missing values, and levels that the fit did not meet, share the code after the last."""
    return np.where((column >= 0) & (column < levels), column, levels).astype(np.intp)


class _OfOneColumn:
    column: int

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,)


@record
class Curve(_OfOneColumn):
    """A piecewise linear function of a number, flat beyond its knots."""

    column: int
    knots: Array
    values: Array
    at_missing: float = 0.0

    @classmethod
    def of_missing(cls, column: int, value: float) -> "Curve":
        return cls(column, np.zeros(1), np.zeros(1), value)

    def times(self, factor: float) -> "Curve":
        return Curve(self.column, self.knots, factor * self.values, float(factor * self.at_missing))

    def __call__(self, rows: Matrix) -> Array:
        return interpolated(column_of(rows, self.column), self.knots, self.values, self.at_missing)


@record
class Effects(_OfOneColumn):
    """A value for each level of a category, and last for its missing values and unseen levels."""

    column: int
    values: Array

    def times(self, factor: float) -> "Effects":
        return Effects(self.column, factor * self.values)

    def __call__(self, rows: Matrix) -> Array:
        return self.values[level_codes(column_of(rows, self.column), len(self.values) - 1)]


@record
class Pair:
    """Two categories as one. A missing value or an unseen level in either gives -1."""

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

    @property
    def columns(self) -> tuple[int, ...]:
        return self.pair.columns

    def __call__(self, rows: Matrix) -> Array:
        return self.values[level_codes(self.pair(rows), self.pair.size)]


ColumnTerm = Curve | Effects


@record
class Product:
    first: ColumnTerm
    second: ColumnTerm

    @property
    def columns(self) -> tuple[int, ...]:
        return self.first.column, self.second.column

    def times(self, factor: float) -> "Product":
        return Product(self.first.times(factor), self.second)

    def __call__(self, rows: Matrix) -> Array:
        return self.first(rows) * self.second(rows)


@record
class Shape:
    """A piecewise linear function of an index of a few numbers, flat beyond its knots."""

    index: "Additive"
    knots: Array
    values: Array

    @property
    def columns(self) -> tuple[int, ...]:
        return self.index.columns

    def times(self, factor: float) -> "Shape":
        return Shape(self.index, self.knots, factor * self.values)

    def __call__(self, rows: Matrix) -> Array:
        return interpolated(self.index(rows), self.knots, self.values)


Term = ColumnTerm | PairEffects | Product | Shape


def _added(terms: Sequence[Any]) -> ColumnTerm:
    """The sum of one column's effects, or of its curves."""
    if isinstance(terms[0], Effects):
        return Effects(terms[0].column, np.sum([term.values for term in terms], axis=0))
    knots = np.unique(np.concatenate([term.knots for term in terms]))
    values = np.sum([np.interp(knots, term.knots, term.values) for term in terms], axis=0)
    return Curve(terms[0].column, knots, values, float(sum(term.at_missing for term in terms)))


@record
class Additive(Score):
    intercept: float = 0.0
    terms: tuple[Term, ...] = ()

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(column for term in self.terms for column in term.columns))

    @classmethod
    def sum_of(cls, models: Sequence[tuple["Additive", float]]) -> "Additive":
        """Of these models times their factors, which have no effects of pairs of levels."""
        by_column, joint = defaultdict(list), list[Term]()
        for model, factor in models:
            for term in model.terms:
                assert not isinstance(term, PairEffects)
                if isinstance(term, Product | Shape):
                    joint.append(term.times(factor))
                else:
                    by_column[term.column].append(term.times(factor))
        intercept = sum(factor * model.intercept for model, factor in models)
        return cls(float(intercept), (*map(_added, by_column.values()), *joint))

    def __call__(self, rows: Matrix) -> Array:
        total = np.full(rows.shape[0], self.intercept)
        for term in self.terms:
            total += term(rows)
        return total
