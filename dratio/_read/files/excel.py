"""Spreadsheets. A sheet is small, and cannot be read in parts, so it is read once and held."""

import contextlib
import datetime
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from dratio._core.errors import InputError, note
from dratio._read.files import dialect
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions, row_chunks
from dratio._read.files.sheet_markup import markup_of
from dratio._read.files.stray_rows import refuse_totals
from dratio._read.frames import copied
from dratio._read.metadata import ReadOptions
from dratio._read.names import key, listed, require_few_columns
from dratio._read.text import label

_HEAD_ROWS = 300


def _is_blank(row: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip(dialect.BLANK) for cell in row)


def _filled_columns(cells: list[list[Any]]) -> list[int]:
    return [i for i, column in enumerate(zip(*cells, strict=True)) if not _is_blank(column)]


def _rows(cells: list[list[Any]], filled: list[int]) -> list[tuple[int, list[Any]]]:
    """The rows that are not blank, each with its number."""
    return [(n, [row[i] for i in filled]) for n, row in enumerate(cells, 1) if not _is_blank(row)]


def _header(
    cells: list[list[Any]], filled: list[int], name: str, missing: Sequence[str]
) -> dialect.Header:
    head = [(n, list(map(label, row))) for n, row in _rows(cells, filled)[:_HEAD_ROWS]]
    return dialect.find_header(head, len(filled), name, missing)


def _column_keys(sheet: Any) -> set[str]:
    cells = sheet.to_python(nrows=_HEAD_ROWS)
    with contextlib.suppress(InputError):
        return set(map(key, _header(cells, _filled_columns(cells), "", ()).names)) - {""}
    return set()


def _data_sheet(file: Location, sheets: Sequence[Any]) -> Any:
    """The largest sheet, if the others are plainly a cover, notes or a codebook.

    One that has columns of the largest, or half as many cells, could be the data too.
    """
    largest = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if len(sheets) == 1:
        return largest
    columns = _column_keys(largest)

    def could_be_data(sheet: Any) -> bool:
        own = _column_keys(sheet) if sheet.height > 1 else set()
        is_large = 2 * sheet.height * sheet.width >= largest.height * largest.width
        is_alike = len(own & columns) >= max(1, min(2, len(own), len(columns)))
        return is_alike or (is_large and sheet.width >= min(2, largest.width))

    candidates = [sheet.name for sheet in sheets if sheet is largest or could_be_data(sheet)]
    if len(candidates) > 1:
        raise InputError(
            f"{file.name} has tables in the sheets {listed(candidates)}. Name one with --variable "
            f"(variable=), or after a colon, as in '{file.name}:{candidates[0]}'."
        )
    others = [sheet.name for sheet in sheets if sheet is not largest]
    note(f"Read the sheet {largest.name!r} of {file.name}, and skipped {listed(others)}.")
    return largest


def _sheet(file: Location, name: str | None) -> Any:
    calamine = optional("python_calamine", "excel")
    with file.open() as stream:
        book = calamine.CalamineWorkbook.from_filelike(stream)
    if name is not None:
        if name not in book.sheet_names:
            raise InputError(
                f"{file.name} has the sheets {listed(book.sheet_names)}. "
                "Name one of them with --variable (variable=)."
            )
        return book.get_sheet_by_name(name)
    visible = calamine.SheetVisibleEnum.Visible
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
    return _data_sheet(file, sheets) if sheets else book.get_sheet_by_index(0)


def _unmerge(cells: list[list[Any]], ranges: Any, header: int, width: int) -> None:
    """Fill each merged range with its value, unless it is a line of text across the table."""
    for (top, left), (bottom, right) in ranges:
        if header <= top < len(cells) and (right == left or right - left + 1 < width):
            for row in cells[top : bottom + 1]:
                row[left : right + 1] = cells[top][left : left + 1] * len(row[left : right + 1])


def _column(cells: Sequence[Any]) -> pa.Array:
    """The cells as an array of one type if they agree on it, and otherwise as a union of types."""
    values = [None if cell == "" else cell for cell in cells]
    types = {type(value) for value in values if value is not None}
    if types == {datetime.date, datetime.datetime}:
        stamps = [value and datetime.datetime.fromisoformat(str(value)) for value in values]
        return pa.array(stamps)
    if types and types <= {int, float}:
        is_whole = all(value is None or (value % 1 == 0 and abs(value) < 2**53) for value in values)
        return pa.array(values, pa.float64()).cast(pa.int64() if is_whole else pa.float64())
    if len(types) <= 1:
        return pa.array(values, None if types else pa.string())
    kinds = sorted(types, key=str)
    children = [pa.array([v if type(v) is kind else None for v in values]) for kind in kinds]
    codes = [0 if value is None else kinds.index(type(value)) for value in values]
    return pa.UnionArray.from_sparse(pa.array(codes, pa.int8()), children)


def _selected(table: pa.Table, positions: Positions) -> pa.Table:
    return table if positions is None else table.select(list(positions))


def read(file: Location, options: ReadOptions) -> Opened:
    sheet = _sheet(file, file.member or options.variable)
    cells, markup = sheet.to_python(skip_empty_area=False), markup_of(file, sheet.name)
    for (row, column), shown in (dict.fromkeys(markup.unsaved, "") | markup.errors).items():
        if row < len(cells) and column < len(cells[row]):
            cells[row][column] = shown
    filled = _filled_columns(cells)
    require_few_columns(len(filled), file.name)
    header = _header(cells, filled, file.name, options.missing)
    header.report(file.name)
    merged = sheet.merged_cell_ranges if markup.merged is None else markup.merged
    _unmerge(cells, merged or (), header.lines, len(filled))
    body = [row for number, row in _rows(cells, filled) if number > header.lines]
    if len(filled) > 1 and header.names in body:
        note(f"Skipped the repeats of the header within {file.name}.")
        body = [row for row in body if row != header.names]
    kept = [i for i in range(len(filled)) if header.names[i] or any(row[i] != "" for row in body)]
    names = {filled[i]: header.names[i].strip() or f"Unnamed: {i}" for i in kept}
    table = pa.table([_column([row[i] for row in body]) for i in kept], [*names.values()])
    refuse_totals(table, file.name)
    refusals = {
        names[column]: f"Column {names[column]!r} of {file.name} has formulas whose results were "
        f"never saved, as in {address}. Open the file in a spreadsheet program, have it "
        "calculated and save it, or leave the column out of the fit (its --exclude, or exclude=)."
        for (row, column), address in reversed(markup.unsaved.items())
        if row >= header.lines and column in names
    }
    chunks = row_chunks(lambda rows: copied(table[rows]), len(table), len(names))
    chunks = [replace(chunk, load=partial(_selected, chunk.load())) for chunk in chunks]
    return Opened.of_table(chunks, names.values(), refusals=refusals)
