"""A column's type, and the parser that turns its cells into values of that type.

A typed column is an array with NaN for a missing value. It holds numbers, dates as seconds since
1970, or the codes of a category's levels. A column of vectors is a matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dratio._core.errors import InputError
from dratio._core.records import Array, Block, record
from dratio._read import text
from dratio._read.cells import Cells, Text, rounded, values_of
from dratio._read.columns import levels
from dratio._read.columns.profile import Wanted
from dratio._read.metadata import Bands, Origin, Ranges


@record
class ColumnType:
    """What a column holds and how it is written. The fit settles that, for new rows too."""

    name: str
    kind: str
    """"number", "date", "category" or "vector"."""
    levels: tuple[str, ...] = ()
    length: int = 1
    """The numbers in a vector."""
    format: str | None = None
    """How to read text that both formats of its kind fit, if the fit showed that."""
    is_firm: bool = False
    """The user stated the format, or the fit read a comma by it. No separator overrides it."""
    missing: tuple[str, ...] = ()
    """The user's codes for a missing value."""
    channel: str | None = None
    """Its cytometer channel, by which a file without markers names it."""
    compensate: bool = False
    """Whether to undo an FCS file's spillover. Models of format 1 did not."""
    value_labels: tuple[tuple[str, str], ...] = ()
    """The codes that a labelled file has for this column, each with its name."""
    bits: int = 64
    """The precision of the coarsest floats in the fit, to which all its values are rounded."""
    recode: tuple[tuple[str, str], ...] = ()
    """What the user said that some values and labels stand for."""
    is_numeric: bool = False
    """The user said to read its numbers as they are written, without their units."""
    signs: tuple[str, ...] = ()
    """The signs that its numbers were written with, such as "%". The empty one is for none."""
    magnitude: float = 0.0
    """A power of ten that no number in the fit exceeded."""
    no_answers: Ranges = ()
    """Codes that a file of the fit declares missing, or labels as if they were."""
    years: tuple[int, ...] = ()
    """The first and last year of its dates, by which a year of two digits gets its century."""
    bands: Bands = ()
    """For a category, the levels into which numbers fall."""
    label: str = ""
    """What its file calls it, such as the wording of a question."""
    is_open: bool = False
    """It is a reference's, so a level that it lacks is a finding, and no cause for a warning."""


@record
class TypedChunk:
    """The rows of a block, as typed columns."""

    columns: Sequence[Array]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns[0]), len(self.columns)


@dataclass(frozen=True)
class ColumnParser:
    """Reads one column of one table, under the formats that were settled for its files."""

    place: int
    """The column's position among those that are read."""
    type: ColumnType
    wanted: Wanted
    formats: Mapping[str, str] = field(default_factory=dict)
    """The decimal mark or the order of dates, by file."""
    years: Mapping[int, int] = field(default_factory=dict)
    """The full year of each one of two digits, if any is not the one that parsing gives."""
    is_percent: bool = False
    """Its numbers are percentages without their sign."""

    def __call__(self, cells: Cells, file: str) -> Array:
        column = self.type
        if column.kind == "category":
            if not isinstance(cells, Text):
                raise InputError(
                    f"Column {column.name!r} must hold categories, but it holds lists."
                )
            labels = text.named(cells.labels, self.wanted.names)
            return cells.spread(levels.codes_of(labels, column.levels, column.missing))
        if column.kind == "vector":
            values = cells.codes if isinstance(cells, Text) else cells.values
            if values.ndim == 1:  # Every vector of this chunk is missing.
                values = np.full((len(values), column.length), np.nan)
        else:
            format = self.formats.get(file, "dot")
            values = values_of(cells, column.kind, format, column.missing, self.years)
            values = values / 100 if self.is_percent else values
        return rounded(values, column.bits)


@dataclass(frozen=True)
class ChunkParser:
    """Turns a block of a table into one whose rows are a `TypedChunk`."""

    columns: Sequence[ColumnParser]
    weights: ColumnParser | None
    """The parser of the design weights, if they are a column of the table."""
    weight_unit: float
    origins: Sequence[Origin]

    def of_cells(self, cells: Mapping[int, Cells] | Sequence[Cells], block: Block) -> Block:
        file, weights = self.origins[block.index].files[0] if self.origins else "", block.weights
        if weights is None and self.weights is not None:
            weights = self.weights(cells[self.weights.place], file) / self.weight_unit
        typed: Any = TypedChunk([parse(cells[parse.place], file) for parse in self.columns])
        return replace(block, rows=typed, weights=weights)

    def __call__(self, block: Block) -> Block:
        if not block.size:
            return self.empty(block.index)
        cells = {
            parser.place: parser.wanted.cells(
                block.rows, parser.place, parser.type.kind == "category"
            )
            for parser in filter(None, [*self.columns, self.weights])
        }
        return self.of_cells(cells, block)

    def empty(self, index: int) -> Block:
        typed: Any = TypedChunk([np.zeros((0, parser.type.length)) for parser in self.columns])
        return Block(typed, np.zeros(0), index)
