"""A column of encoded rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from dratio._core.records import Array, record
from dratio._read.cells import as_number
from dratio._read.columns.parser import ColumnType
from dratio._read.sample import Sample

MISSING = "(missing)"


@record
class Column(ColumnType):
    """A number, a date or a category, with what the encoder does where it is missing.

    A vector is encoded as one such column for each of its numbers.
    """

    fill: float = 0.0
    """What stands in for a missing number or date: its mean in the source."""
    has_missing: bool = False
    """Whether the fit met missing values. If so, they stay NaN and get a feature of their own."""
    vector: str | None = None
    """The column of lists that this is an element of. The elements follow one another."""

    @property
    def origin(self) -> str:
        """The user's name for the column. For an element of a vector, that is the vector's name."""
        return self.name if self.vector is None else self.vector

    def features(self) -> list[str]:
        names = [self.name]
        if self.kind == "category":
            names = [f"{self.name}={level}" for level in self.levels]
        return [*names, f"{self.origin} {MISSING}"] if self.has_missing else names


def columns_of(typed: ColumnType, mean: Array, has_missing: bool) -> list[Column]:
    """The encoded columns of one typed column."""
    column = Column(**vars(typed))
    if typed.kind != "vector":
        return [replace(column, fill=float(mean), has_missing=has_missing)]
    element = replace(column, kind="number", length=1, vector=typed.name)
    elements = [
        replace(element, name=f"{typed.name}[{i}]", fill=fill)
        for i, fill in enumerate(np.ravel(mean).tolist())
    ]
    # One marker stands for a missing value anywhere in the vector.
    return [*elements[:-1], replace(elements[-1], has_missing=has_missing)]


def types_of(columns: Sequence[Column]) -> list[Column]:
    """The typed columns that these were encoded from. A vector's elements become one again."""
    groups = (list(group) for _, group in groupby(columns, lambda column: column.origin))
    return [
        last
        if (last := group[-1]).vector is None
        else replace(last, name=last.origin, kind="vector", length=len(group))
        for group in groups
    ]


def code_of(column: Column, level: str) -> float:
    """The number behind a level: its code, its band's lower end or its own value. Otherwise NaN."""
    codes = (code for code, name in column.value_labels if name == level)
    lows = (low for name, low, _ in column.bands if name == level)
    return as_number(next(chain(codes, lows), level))


def declared_order(sample: Sample, column: Column) -> list[int]:
    """The positions of a category's levels, in the order of its codes or of its type.

    A scale may be labelled only at its ends, and its other points still fall between those.
    """
    order = [level for _, level in column.value_labels] or sample.about(column.name).order
    ranks: Mapping[str, float] = {level.strip(): rank for rank, level in enumerate(order)}
    if not ranks.keys() >= set(column.levels):
        codes = {level: code_of(column, level) for level in column.levels}
        ranks = ranks if np.isnan(list(codes.values())).any() else codes
    return sorted(range(len(column.levels)), key=lambda i: ranks.get(column.levels[i], len(ranks)))
