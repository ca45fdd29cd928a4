"""What calamine does not show of a sheet, read from the workbook's own markup.

It takes error cells and formulas without a result for empty cells, and it finds merged cells only
in .xlsx and .xls.
"""

import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeAlias
from xml.etree import ElementTree

from dratio._read.files.location import Location
from dratio._read.text import ERROR_WORDS

Cell: TypeAlias = tuple[int, int]
"""A row and a column, counted from 0."""

_ERROR_CELL = re.compile(r'<c r="(\w+)"[^>]* t="e"[^>]*(?<!/)>.*?<v>([^<]*)')
_FORMULA = re.compile(r'<c r="(\w+)"([^>]*)><f[^<]*(?:</f>)?(?:<v ?/>|<v>([^<]*)</v>)?</c>')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_SPAN = re.compile(rb"""number-(rows|columns)-spanned=["'](?!1["'])""")
_XLSB_MERGES = re.compile(rb"(?s)\xb1\x01\x04.{4}((?:\xb0\x01\x10.{16})+)\xb2\x01\x00")
"""The records BrtBeginMergeCells, BrtMergeCell for each range, and BrtEndMergeCells."""


@dataclass(frozen=True)
class Markup:
    errors: dict[Cell, str] = field(default_factory=dict)
    unsaved: dict[Cell, str] = field(default_factory=dict)
    """The address, such as B2, of each formula whose result was never calculated."""
    merged: list[tuple[Cell, Cell]] | None = None
    """The first and the last cell of each merged range, where calamine cannot give them."""


def _cell(address: str) -> Cell:
    letters = address.rstrip("0123456789")
    column = reduce(lambda number, letter: 26 * number + ord(letter) - 64, letters, 0)
    return int(address[len(letters) :]) - 1, column - 1


def _linked_parts(book: zipfile.ZipFile, index: str) -> dict[str, str]:
    links = ElementTree.fromstring(book.read(f"xl/_rels/{index}.rels"))
    return {link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"])[1:] for link in links}


def _xlsx(book: zipfile.ZipFile, sheet: str) -> Markup:
    entries = list(ElementTree.fromstring(book.read("xl/workbook.xml")).iter())
    own = next(e.attrib for e in entries if e.tag.endswith("}sheet") and e.get("name") == sheet)
    link = next(value for name, value in own.items() if name.endswith("}id"))
    cells = book.read(_linked_parts(book, "workbook.xml")[link]).decode()
    formulas = _FORMULA.findall(cells)
    # Some libraries store 0 for every formula, and ask the spreadsheet to calculate on opening.
    are_stand_ins = all(value in ("", "0") for *_, value in formulas) and any(
        entry.get("fullCalcOnLoad") in ("1", "true") for entry in entries
    )
    return Markup(
        errors={
            _cell(address): error if error.lower() in ERROR_WORDS else "#VALUE!"
            for address, error in (_ERROR_CELL.findall(cells) if 't="e"' in cells else ())
        },
        unsaved={
            _cell(address): address
            for address, attributes, value in formulas
            if 't="str"' not in attributes and (are_stand_ins or not value)
        },
    )


def _wide_string(text: str) -> bytes:
    units = text.encode("utf-16-le")
    return struct.pack("<I", len(units) // 2) + units


def _xlsb(book: zipfile.ZipFile, sheet: str) -> Markup:
    index, parts = book.read("xl/workbook.bin"), _linked_parts(book, "workbook.bin")
    link = next(link for link in parts if _wide_string(link) + _wide_string(sheet) in index)
    records = b"".join(_XLSB_MERGES.findall(book.read(parts[link])))
    ranges = struct.iter_unpack("<3x4I", records)
    return Markup(merged=[((top, left), (bottom, right)) for top, bottom, left, right in ranges])


def _ods_merges(table: ElementTree.Element) -> Iterator[tuple[Cell, Cell]]:
    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_TABLE}number-{what}", 1))

    top = 0
    for row in table.iter(f"{_TABLE}table-row"):
        left, repeats = 0, count(row, "rows-repeated")
        for cell in row:
            height, width = count(cell, "rows-spanned"), count(cell, "columns-spanned")
            for first in range(top, top + repeats) if height * width > 1 else ():
                yield (first, left), (first + height - 1, left + width - 1)
            left += count(cell, "columns-repeated")
        top += repeats


def _ods(book: zipfile.ZipFile, sheet: str) -> Markup:
    if not _ODS_SPAN.search(content := book.read("content.xml")):
        return Markup()
    tables = ElementTree.fromstring(content).iter(f"{_TABLE}table")
    own = next(table for table in tables if table.get(f"{_TABLE}name") == sheet)
    return Markup(merged=list(_ods_merges(own)))


def markup_of(file: Location, sheet: str) -> Markup:
    with file.open() as stream:
        if stream.read(2) != b"PK":  # The old .xls is no zip, whatever its name says.
            return Markup()
        with zipfile.ZipFile(stream) as book:
            readers = {"xl/workbook.xml": _xlsx, "xl/workbook.bin": _xlsb, "content.xml": _ods}
            read = next((readers[name] for name in book.namelist() if name in readers), None)
            return read(book, sheet) if read else Markup()
