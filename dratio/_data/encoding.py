"""What a model knows of its columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.errors import InputError
from dratio._core.layout import Layout
from dratio._core.records import Array, record
from dratio._data.columns import Column
from dratio._read.names import Finder


@record
class Encoding:
    """How a model reads its columns.

    For arrays that is a width and perhaps names, and for tables also each column's type.
    """

    width: int
    names: tuple[str, ...] | None = None
    columns: tuple[Column, ...] = ()
    feature_dim: str | None = None
    left_out: tuple[tuple[str, str], ...] = ()
    """The source's columns that the user may expect to be used and are not, with the reasons."""
    notes: tuple[str, ...] = ()
    """What was skipped or merged in reading."""
    bits: int = 64
    """The precision of the floats that a model of arrays was fitted to. See `Column.bits`."""
    is_open: bool = False
    """Whether it is a reference's, against which any value may be judged. See `Column.is_open`."""

    def layout(self, is_sparse: bool = False) -> Layout:
        if not self.columns:
            return Layout.of_numbers(self.width, is_sparse)
        return Layout(
            levels=np.array([len(column.levels) for column in self.columns]),
            has_missing=np.array([column.has_missing for column in self.columns]),
            fills=np.array([column.fill for column in self.columns], float),
        )

    def beside(self, other: "Encoding") -> "Encoding":
        """This encoding with another's columns appended."""
        names = (*(self.names or ()), *(other.names or ()))
        columns = self.columns + other.columns
        return replace(self, width=self.width + other.width, names=names, columns=columns)

    def column_names(self) -> list[str]:
        """A name for each column of the layout."""
        return [column.name for column in self.columns] or self.features()

    def column_levels(self) -> list[tuple[str, ...]]:
        """The levels of each column of the layout, in the order of their codes."""
        return [column.levels for column in self.columns] or [()] * self.width

    def column_kinds(self) -> list[str]:
        """For each column of the layout: "number", "date" or "category"."""
        return [column.kind for column in self.columns] or ["number"] * self.width

    def column_origins(self) -> list[str]:
        """The user's column behind each column of the layout."""
        return [column.origin for column in self.columns] or self.features()

    def features(self) -> list[str]:
        if self.columns:
            return [name for column in self.columns for name in column.features()]
        return list(self.names or map(str, range(self.width)))

    def origins(self) -> list[str]:
        """The user's column behind each feature."""
        return [c.origin for c in self.columns for _ in c.features()] or self.features()

    def positions(self, wanted: Sequence[str | int]) -> Array:
        """The features of some columns, given by name or by position."""
        if any(isinstance(w, bool | np.bool_) for w in wanted):
            raise InputError("Give columns by name or position, and not as a mask of booleans.")
        names = list(self.names or self.features())
        finder = Finder(names, "the fitted columns")
        chosen = {
            names[w]
            if isinstance(w, int | np.integer) and 0 <= w < len(names) and str(w) not in names
            else names[finder.require(str(w))]
            for w in wanted
        }
        return np.array([i for i, name in enumerate(self.origins()) if name in chosen], int)
