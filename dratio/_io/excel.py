"""Spreadsheets. A sheet is small, and cannot be read in parts, so it is read once and held."""

import datetime
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from dratio._core.errors import InputError, warn
from dratio._data.parsing.text import label
from dratio._data.schema.names import listed, require_few_columns
from dratio._io import dialect
from dratio._io.arrays import row_pieces
from dratio._io.formats import optional
from dratio._io.location import Location
from dratio._io.opened import Opened, Options, Piece, Positions
from dratio._io.stray_rows import refuse_totals

_HEAD_ROWS = 300


def _sheet(file: Location, variable: str | None) -> list[list[Any]]:
    calamine = optional("python_calamine", "excel")
    with file.open() as stream:
        book = calamine.CalamineWorkbook.from_filelike(stream)
    if variable is not None:
        if variable not in book.sheet_names:
            raise InputError(
                f"{file.name} has the sheets {listed(book.sheet_names)}. "
                "Name one of them with --variable."
            )
        return book.get_sheet_by_name(variable).to_python(skip_empty_area=False)
    visible = calamine.SheetVisibleEnum.Visible
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    sheets = {name: sheet for name in names if (sheet := book.get_sheet_by_name(name)).height}
    if not sheets:
        return []
    # A cover or a few notes may come before the data.
    tallest = max(sheet.height for sheet in sheets.values())
    first = next(name for name, sheet in sheets.items() if 5 * sheet.height >= min(tallest, 100))
    if others := [name for name in sheets if name != first]:
        warn(
            f"Read the sheet {first!r} of {file.name}, and skipped {listed(others)}. "
            "To read another, name it with --variable."
        )
    return sheets[first].to_python(skip_empty_area=False)


def _column(cells: Sequence[Any]) -> pa.Array:
    """One type if the cells agree on it, and otherwise text."""
    values = [None if cell == "" else cell for cell in cells]
    types = {type(value) for value in values if value is not None}
    if types == {datetime.date, datetime.datetime}:
        stamps = [value and datetime.datetime.fromisoformat(str(value)) for value in values]
        return pa.array(stamps)
    if types and types <= {int, float}:
        is_whole = all(value is None or (value % 1 == 0 and abs(value) < 2**53) for value in values)
        return pa.array(values, pa.float64()).cast(pa.int64() if is_whole else pa.float64())
    if len(types) == 1:
        return pa.array(values)
    return pa.array([None if value is None else label(value) for value in values], pa.string())


def _selected(table: pa.Table, positions: Positions) -> pa.Table:
    return table if positions is None else table.select(list(positions))


def _is_blank(row: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip(dialect.BLANK) for cell in row)


def read(file: Location, options: Options) -> Opened:
    sheet = _sheet(file, options.variable)
    filled = [i for i, cells in enumerate(zip(*sheet, strict=True)) if not _is_blank(cells)]
    require_few_columns(len(filled), file.name)
    rows = [(n, [row[i] for i in filled]) for n, row in enumerate(sheet, 1) if not _is_blank(row)]
    head = [(number, list(map(label, row))) for number, row in rows[:_HEAD_ROWS]]
    header = dialect.find_header(head, len(filled), file.name)
    header.report(file.name)
    body = [row for number, row in rows if number > header.lines]
    kept = [i for i in range(len(filled)) if header.names[i] or any(row[i] != "" for row in body)]
    names = tuple(header.names[i].strip() or f"Unnamed: {i}" for i in kept)
    table = pa.table([_column([row[i] for row in body]) for i in kept], list(names))
    refuse_totals(table, file.name)
    pieces = [
        # Taking copies, so that a chunk does not carry the whole sheet to its worker.
        Piece(partial(_selected, piece.load()), piece.rows, piece.bytes)
        for piece in row_pieces(
            lambda rows: table.take(list(range(rows.start, rows.stop))), len(table), len(names)
        )
    ]
    return Opened(pieces, len(names), names, table=True)
