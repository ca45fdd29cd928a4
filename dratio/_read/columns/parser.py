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
    """What a column holds and how it is written. The fit settles that, and new rows follow it."""

    name: str
    kind: str
    """The kind of column: "number", "date", "category" or "vector"."""
    levels: tuple[str, ...] = ()
    length: int = 1
    """How many numbers a vector has."""
    format: str | None = None
    """The decimal mark or order of dates for ambiguous text, if the fit showed it."""
    is_firm: bool = False
    """Whether the format is fixed, whatever a file's separator suggests.

    It is if the user stated it, or the fit relied on it to read a comma.
    """
    missing: tuple[str, ...] = ()
    """The user's codes for a missing value."""
    channel: str | None = None
    """The column's cytometer channel, by which a file without markers names it."""
    compensate: bool = False
    """Whether to undo an FCS file's spillover. Models of format 1 did not."""
    value_labels: tuple[tuple[str, str], ...] = ()
    """The codes that a labelled file has for this column, each with its name."""
    bits: int = 64
    """The precision of the coarsest floats in the fit, to which all its values are rounded."""
    recode: tuple[tuple[str, str], ...] = ()
    """What the user said that some values and labels stand for."""
    is_numeric: bool = False
    """Whether the user asked to read the numbers as they are written, without their units."""
    signs: tuple[str, ...] = ()
    """The signs that the numbers were written with, such as "%".

    An empty one marks bare numbers.
    """
    magnitude: float = 0.0
    """A power of ten that no number in the fit exceeded."""
    no_answers: Ranges = ()
    """Codes that a file of the fit declares missing, or labels as if they were."""
    years: tuple[int, ...] = ()
    """The first and last year of the column's dates, which give a two-digit year its century."""
    bands: Bands = ()
    """For a category, the levels into which numbers fall."""
    label: str = ""
    """The column's label in its file, such as the wording of a question."""
    is_open: bool = False
    """Whether new levels and infinite values pass in silence, as they do against a reference."""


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
    """The full year of each two-digit year, if any differs from the one that parsing gives."""
    is_percent: bool = False
    """Whether the column's numbers are percentages written without their sign."""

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
