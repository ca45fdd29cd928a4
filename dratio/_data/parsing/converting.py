"""From a table's cells to checked numeric blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from dratio._core.arrays import spans, stack
from dratio._core.errors import InputError
from dratio._core.layout import UNSEEN
from dratio._core.records import Array, Block
from dratio._data.columns import Column
from dratio._data.dataset import Known
from dratio._data.parsing import first_read, levels
from dratio._data.parsing.first_read import Piece
from dratio._data.parsing.gate import Gate
from dratio._data.parsing.profiled import Profiled
from dratio._data.sampler import Drawn
from dratio._engine.blocks import Blocks, Chunks
from dratio._read import text
from dratio._read.cells import Cells, Text, cells_of, rounded, values_of
from dratio._read.design_weights import in_units, unit

_CACHED_CELLS = 2**16


@dataclass(frozen=True)
class Field:
    """One of the table's columns, and the column or the vector's columns that it becomes."""

    place: int
    """Among the columns that were read."""
    columns: Sequence[Column]
    formats: Mapping[str, str]
    """By file."""
    names: Mapping[str, str]
    """The level that each of this table's codes stands for."""

    def values(self, cells: Cells, file: str) -> Array:
        return rounded(self._values(cells, file), self.columns[0].bits)

    def _values(self, cells: Cells, file: str) -> Array:
        first = self.columns[0]
        if first.vector is not None:
            return self._vectors(cells)
        if first.kind != "category":
            values = values_of(cells, first.kind, self.formats.get(file, "dot"), first.missing)
        elif isinstance(cells, Text):
            labels = text.named(cells.labels, self.names)
            values = cells.spread(levels.codes_of(labels, first.levels, first.missing))
            return values if first.has_missing else np.nan_to_num(values, copy=False, nan=UNSEEN)
        else:
            raise InputError(f"Column {first.name!r} must hold categories, but it holds lists.")
        if first.has_missing or values.dtype.kind != "f" or not (absent := np.isnan(values)).any():
            return values
        return np.where(absent, np.float64(first.fill), values)

    def _vectors(self, cells: Cells) -> Array:
        fills = np.array([column.fill for column in self.columns])
        values = cells.codes if isinstance(cells, Text) else cells.values
        if values.ndim == 1:  # A chunk of nothing but missing values
            values = np.full((len(values), len(fills)), np.nan)
        if not (absent := np.isnan(values)).any():
            return values
        values = np.where(absent, fills, values)
        if self.columns[-1].has_missing:
            values[absent[:, -1], -1] = np.nan
        return values


def by_origin(columns: Sequence[Column]) -> list[list[Column]]:
    return [list(group) for _, group in groupby(columns, lambda column: column.origin)]


@dataclass(frozen=True)
class Converter:
    fields: Sequence[Field]
    weights: Field | None
    weight_unit: float
    gate: Gate

    def _matrix(self, cells: Mapping[int, Cells], file: str) -> Array:
        parts = [field.values(cells[field.place], file) for field in self.fields]
        parts = [part.reshape(len(part), -1) for part in parts]
        out = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)))
        # A few rows at a time, so that each line of the cache is fetched once, not once a column.
        for rows in spans(len(out), max(2048, _CACHED_CELLS // out.shape[1])):
            np.concatenate([part[rows] for part in parts], axis=1, out=out[rows])
        return out

    def convert(self, cells: Mapping[int, Cells], block: Block) -> Block:
        origins, weights = self.gate.origins, block.weights
        file = origins[block.index].files[0] if origins else ""
        if weights is None and self.weights is not None:
            weights = self.weights.values(cells[self.weights.place], file) / self.weight_unit
        return self.gate(replace(block, rows=self._matrix(cells, file), weights=weights))

    def __call__(self, block: Block) -> Block:
        if not block.size:
            return self.empty(block.index)
        fields = [*self.fields, *([self.weights] if self.weights else [])]
        cells = {
            field.place: cells_of(block.rows, field.place, field.columns[0].kind == "category")
            for field in fields
        }
        return self.convert(cells, block)

    def empty(self, index: int) -> Block:
        width = sum(len(field.columns) for field in self.fields)
        return Block(np.zeros((0, width)), np.zeros(0), index)

    def of_piece(self, piece: Piece) -> Block:
        weights = piece.weights
        if weights is not None and self.weight_unit != 1:
            weights = weights / self.weight_unit
        block = Block(np.zeros((0, 0)), weights, piece.chunk)
        return self.convert(dict(enumerate(piece.cells)), block)


def _held(table: Profiled, converter: Converter) -> Blocks:
    """The same chunks, in memory."""
    encoded = {piece.chunk: converter.of_piece(piece) for piece in table.found.pieces}
    blocks = [encoded.get(i) or converter.empty(i) for i in range(len(table.sizes))]
    weights = None
    if table.blocks.weights is not None or converter.weights is not None:
        weights = Chunks.of_values([block.weights for block in blocks])
    rows = Chunks.of_values([block.rows for block in blocks])
    return Blocks(table.sample.side, rows, table.sizes, weights)


def _drawn(table: Profiled, converter: Converter) -> Drawn | None:
    size = table.plan.sample_size
    pieces = first_read.thinned(table.found.pieces, size)
    try:
        blocks = list(map(converter.of_piece, pieces))
    except InputError:
        return None  # The next read meets the same value, and can say which row it is in.
    if not blocks:
        return None
    offsets = table.blocks.offsets()
    numbers = np.concatenate([offsets[piece.chunk] + np.asarray(piece.rows) for piece in pieces])
    weights = np.concatenate([block.row_weights() for block in blocks])
    joined = Block(stack([block.rows for block in blocks]), weights, numbers=numbers)
    order = np.argsort(np.concatenate([piece.keys for piece in pieces]))
    return Drawn(joined.take(order), size)


def known(table: Profiled, fields: Sequence[Field], weights: Field | None) -> Known:
    """The table's encoded blocks, with what its first read has found."""
    columns = [column for field in fields for column in field.columns]
    sums = table.found.weights
    gate = Gate(
        table.sample.side,
        [column.name for column in columns],
        origins=table.sample.storage.origins,
        sizes=table.sizes,
        has_missing=any(column.has_missing for column in columns),
    )
    converter = Converter(fields, weights, unit(sums.largest), gate)
    effective_rows = sums.total**2 / sums.squares if sums.squares else None
    if table.found.cells is not None:
        return Known(_held(table, converter), effective_rows=effective_rows)
    size = 8 * max(table.sizes) * len(columns)
    blocks = replace(
        in_units(table.blocks, converter.weight_unit), convert=converter, chunk_bytes=size
    )
    return Known(blocks, _drawn(table, converter), effective_rows)
