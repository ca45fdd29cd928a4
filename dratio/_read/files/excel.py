"""Spreadsheets. A sheet is small, and cannot be read in parts, so it is read once and held."""

import datetime
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from dratio._core.errors import InputError, note, warn
from dratio._read.files import dialect
from dratio._read.files.arrays import row_chunks
from dratio._read.files.formats import optional
from dratio._read.files.location import Location
from dratio._read.files.opened import Opened, Positions
from dratio._read.files.stray_rows import refuse_totals
from dratio._read.frames import copied
from dratio._read.metadata import ReadOptions
from dratio._read.names import listed, require_few_columns
from dratio._read.text import ERROR_WORDS, label

_HEAD_ROWS = 300
_ERROR_CELL = re.compile(r'<c r="([A-Z]+)(\d+)"[^>]* t="e"[^>]*(?<!/)>.*?<v>([^<]*)')
_UNSAVED_FORMULA = re.compile(
    r'<c r="(\w+)"(?![^>]* t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def _sheet(file: Location, variable: str | None) -> Any:
    calamine = optional("python_calamine", "excel")
    with file.open() as stream:
        book = calamine.CalamineWorkbook.from_filelike(stream)
    if variable is not None:
        if variable not in book.sheet_names:
            raise InputError(
                f"{file.name} has the sheets {listed(book.sheet_names)}. "
                "Name one of them with --variable."
            )
        return book.get_sheet_by_name(variable)
    visible = calamine.SheetVisibleEnum.Visible
    names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    sheets = {name: sheet for name in names if (sheet := book.get_sheet_by_name(name)).height}
    if not sheets:
        return book.get_sheet_by_index(0)
    # A cover or a few notes may come before the data.
    tallest = max(sheet.height for sheet in sheets.values())
    first = next(name for name, sheet in sheets.items() if 5 * sheet.height >= min(tallest, 100))
    if others := [name for name in sheets if name != first]:
        warn(
            f"Read the sheet {first!r} of {file.name}, and skipped {listed(others)}. "
            "To read another, name it with --variable."
        )
    return sheets[first]


def _errors(file: Location, sheet: str) -> Iterator[tuple[int, int, str]]:
    """The place and text of each error in an .xlsx sheet. calamine takes those for empty cells."""
    with file.open() as stream, zipfile.ZipFile(stream) as book:
        sheets, links = (
            ElementTree.fromstring(book.read(f"xl/{name}")).iter()
            for name in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        own = next(each.attrib.values() for each in sheets if each.get("name") == sheet)
        path = next(each.attrib["Target"] for each in links if each.get("Id") in own)
        cells = book.read(posixpath.join("/xl", path)[1:]).decode()
    if unsaved := _UNSAVED_FORMULA.findall(cells):
        warn(
            f"In {file.name}, the formulas in {listed(unsaved, 3)} have no saved result, and are "
            "missing values. Open it in a spreadsheet program and save it."
        )
    for letters, row, error in _ERROR_CELL.findall(cells) if 't="e"' in cells else ():
        column = reduce(lambda number, letter: 26 * number + ord(letter) - 64, letters, 0)
        yield int(row) - 1, column - 1, error if error.lower() in ERROR_WORDS else "#VALUE!"


def _cells(file: Location, sheet: Any) -> list[list[Any]]:
    cells = sheet.to_python(skip_empty_area=False)
    ending = posixpath.splitext(file.name.lower())[1]
    for row, column, error in _errors(file, sheet.name) if ending in (".xlsx", ".xlsm") else ():
        cells[row][column] = error
    if ending == ".ods":
        with file.open() as stream, zipfile.ZipFile(stream) as book:
            if re.search(rb'number-rows-spanned="(?!1")', book.read("content.xml")):
                warn(
                    f"{file.name} has merged cells, which are empty below their first row. "
                    "If they are data, save it as .xlsx."
                )
    return cells


def _unmerge(cells: list[list[Any]], ranges: Any, header: int, width: int) -> None:
    """A merged cell holds its value throughout, unless it is a line of text across the table."""
    for (top, left), (bottom, right) in ranges or ():
        if header <= top < len(cells) and (right == left or right - left + 1 < width):
            for row in cells[top : bottom + 1]:
                row[left : right + 1] = cells[top][left : left + 1] * len(row[left : right + 1])


def _column(cells: Sequence[Any]) -> pa.Array:
    """One type if the cells agree on it, and otherwise each cell's own."""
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


def _is_blank(row: Sequence[Any]) -> bool:
    return all(isinstance(cell, str) and not cell.strip(dialect.BLANK) for cell in row)


def _rows(cells: list[list[Any]], filled: list[int]) -> list[tuple[int, list[Any]]]:
    return [(n, [row[i] for i in filled]) for n, row in enumerate(cells, 1) if not _is_blank(row)]


def read(file: Location, options: ReadOptions) -> Opened:
    sheet = _sheet(file, options.variable)
    cells = _cells(file, sheet)
    filled = [i for i, column in enumerate(zip(*cells, strict=True)) if not _is_blank(column)]
    require_few_columns(len(filled), file.name)
    head = [(n, list(map(label, row))) for n, row in _rows(cells, filled)[:_HEAD_ROWS]]
    header = dialect.find_header(head, len(filled), file.name)
    header.report(file.name)
    _unmerge(cells, sheet.merged_cell_ranges, header.lines, len(filled))
    body = [row for number, row in _rows(cells, filled) if number > header.lines]
    if len(filled) > 1 and header.names in body:
        note(f"Skipped the repeats of the header within {file.name}.")
        body = [row for row in body if row != header.names]
    kept = [i for i in range(len(filled)) if header.names[i] or any(row[i] != "" for row in body)]
    names = [header.names[i].strip() or f"Unnamed: {i}" for i in kept]
    table = pa.table([_column([row[i] for row in body]) for i in kept], names)
    refuse_totals(table, file.name)
    chunks = row_chunks(lambda rows: copied(table[rows]), len(table), len(names))
    return Opened.of_table([replace(c, load=partial(_selected, c.load())) for c in chunks], names)
