"""Writing Excel workbooks. One is built whole in memory, and signed as dratio's."""

import contextlib
import datetime
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from dratio._core.errors import InputError
from dratio._read.files.formats import optional
from dratio._read.sample import Sample
from dratio._write import signatures
from dratio._write.cells import Column, as_text, for_doubles, whole_columns

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_CELL = 2**20 - 1, 2**14, 2**15 - 1
_FIRST_DAY = 1900, 3
"""The first month written as dates. Spreadsheets disagree on the days before March 1900."""
_FORMATS = {
    int: "0",
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}


class _Unrounded(float):
    """A float that keeps all its digits. XlsxWriter would write 16, and some doubles need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self).upper()


def _cell(value: Any) -> Any:
    """The value as a sheet can hold it, which may be as text."""
    if isinstance(value, float):
        return _Unrounded(value) if math.isfinite(value) else str(value)
    if isinstance(value, datetime.date) and (value.year, value.month) < _FIRST_DAY:
        return str(value)
    if isinstance(value, datetime.timedelta) and value.days < 0:
        return str(value)
    return value if value is None or isinstance(value, (str, *_FORMATS)) else as_text(value)


def require_room(rows: int, columns: int) -> None:
    for count, most, what in ((rows, _MOST_ROWS, "rows"), (columns, _MOST_COLUMNS, "columns")):
        if count > most:
            raise InputError(
                f"A sheet holds at most {most:,} {what}, and the output has at least {count:,}. "
                "Write .csv or .parquet."
            )


def _within_a_sheet(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    rows = 0
    for table in chunks:
        require_room(rows := rows + len(table), table.num_columns)
        yield table


def _columns(chunks: Iterable[pa.Table], sample: Sample | None) -> Iterator[Column]:
    for column in map(for_doubles, whole_columns(_within_a_sheet(chunks), sample)):
        texts = (value for value in (column.name, *column.values) if isinstance(value, str))
        if (longest := max(map(len, texts))) > _LONGEST_CELL:
            raise InputError(
                f"A cell of {column.name[:60]!r} has {longest:,} characters, and a sheet's limit "
                f"is {_LONGEST_CELL:,}. Write .csv or .parquet."
            )
        yield column


def check(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    for _ in _columns(chunks, sample):
        pass


def write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> int:
    """Write text so that it is never taken for a formula, a link or XlsxWriter's <r> markup."""
    if text.startswith("<r>") and text.endswith("</r>"):
        return sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    return sheet.write_string(row, column, text, *style)


@contextlib.contextmanager
def new_workbook(path: Path) -> Iterator[Any]:
    """Yield an empty workbook of XlsxWriter's, and then sign it and write it."""
    unsigned = io.BytesIO()
    book = optional("xlsxwriter", "excel").Workbook(
        unsigned, {"in_memory": True, "use_zip64": True}
    )
    book.set_custom_property(signatures.NAME, signatures.UNSIGNED)
    yield book
    book.close()
    path.write_bytes(signatures.signed_workbook(unsigned.getvalue()))


def _short_format(column: Column) -> str:
    """A number format that shows four digits of the column's largest number."""
    sizes = (abs(x) for x in column.values if isinstance(x, float) and math.isfinite(x))
    decimals = 3 - math.floor(math.log10(largest := max(sizes, default=0) or 1))
    return "0.000E+00" if not 1e-4 < largest < 1e9 else f"#,##0.{'0' * decimals}".rstrip(".")


def _add_sheet(book: Any, columns: Iterable[Column], is_result: bool) -> None:
    """Add a sheet whose cells hold every digit.

    A table of results shows only a few, and prints one page wide.
    """
    styles = {kind: book.add_format({"num_format": shown}) for kind, shown in _FORMATS.items()}
    sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
    widths, to_the_right = {}, book.add_format({"bold": True, "align": "right"})
    sheet.freeze_panes(1, 0)
    sheet.add_write_handler(str, write_text)
    for place, column in enumerate(columns):
        times = (value.time() for value in column.values if isinstance(value, datetime.datetime))
        are_days = all(time == datetime.time() for time in times)
        own = styles | ({datetime.datetime: styles[datetime.date]} if are_days else {})
        if is_result and float in column.types:
            own[_Unrounded] = book.add_format({"num_format": _short_format(column)})
            widths[place] = max(len(column.name) + 2, 12)
        sheet.write(0, place, column.name, to_the_right if place in widths else bold)
        for row, value in enumerate(map(_cell, column.values), 1):
            if value is not None:
                sheet.write(row, place, value, own.get(type(value)))
    sheet.autofit()
    for place, width in widths.items():
        sheet.set_column(place, place, width)
    if is_result:
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        sheet.repeat_rows(0)


def write(path: Path, chunks: Iterable[pa.Table], sample: Sample | None) -> None:
    with new_workbook(path) as book:
        _add_sheet(book, _columns(chunks, sample), is_result=sample is None)
