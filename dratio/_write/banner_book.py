"""A banner as a workbook that can be sent out: its tables, their intervals, and its notes."""

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dratio._infer.banner import BASE, EFFECTIVE_BASE, Banner, Table, flag
from dratio._write import destinations, workbook

_MOST_COLUMNS = 16
"""The most columns that can be read on a printed page. A wider banner goes on in further sheets."""
_LABEL_WIDTH, _FIGURE_WIDTH = 40, 11
"""The widths of the columns, in characters."""
_LINE, _POINTS_A_CHARACTER = 13.5, 5.5
_PAGE_WIDTH, _PAGE_HEIGHT = 720, 485
"""The printable area in points that fits both A4 and Letter, in landscape."""
_HEADING = {"bold": True, "font_color": "white", "bg_color": "#1f3a5f", "text_wrap": True}
_CENTRED, _RIGHT = {"align": "center"}, {"align": "right"}
_TITLE = {"bold": True, "bg_color": "#dde5ef", "text_wrap": True}
_QUIET = {"font_color": "#555555", "italic": True}
_MARKS = {"font_color": "#0050a0", "bold": True, "font_size": 8, "text_wrap": True}


def _lines(text: object, width: float) -> int:
    return max(len(textwrap.wrap(str(text), max(int(width), 1))), 1)


def _number_format(decimals: int, suffix: str = "") -> str:
    return "#,##0" + f".{'0' * decimals}" * bool(decimals) + f'"{suffix}"' * bool(suffix)


class _Sheet:
    """A sheet that is filled row by row, and prints one page wide."""

    def __init__(self, book: Any, name: str, widths: Sequence[int]) -> None:
        self.book, self.sheet, self.widths = book, book.add_worksheet(name), widths
        self.heights: list[float] = []
        self._formats: dict[object, Any] = {}
        for column, width in enumerate(widths):
            self.sheet.set_column(column, column, width)
        self.sheet.hide_gridlines(2)
        self.sheet.set_landscape()
        self.sheet.set_paper(9)
        self.sheet.set_margins(0.5, 0.5, 0.6, 0.7)
        self.sheet.fit_to_pages(1, 0)
        self.sheet.set_footer("&L&A&RPage &P of &N")

    def put(self, column: int, value: object, style: Mapping[str, object], span: int = 1) -> None:
        """Write a cell of the last row, which grows to hold its text."""
        if (key := tuple(style.items())) not in self._formats:
            plain = {"font_name": "Arial", "font_size": 10, "valign": "vcenter"}
            self._formats[key] = self.book.add_format({**plain, **style})
        row, format = len(self.heights) - 1, self._formats[key]
        if span > 1:
            self.sheet.merge_range(row, column, row, column + span - 1, "", format)
        if not isinstance(value, str):
            self.sheet.write_number(row, column, value, format)
        elif not value:
            self.sheet.write_blank(row, column, None, format)
        else:
            workbook.write_text(self.sheet, row, column, value, format)
        if style.get("text_wrap"):
            lines = _lines(value, sum(self.widths[column : column + span]) - 1)
            self.heights[row] = min(max(self.heights[row], _LINE * lines + 2), 409)
        self.sheet.set_row(row, self.heights[row])

    def new_row(self) -> None:
        self.heights.append(_LINE + 2)
        self.sheet.set_row(len(self.heights) - 1, self.heights[-1])

    def line(self, text: str, style: Mapping[str, object]) -> None:
        """A new row of text that runs across the sheet."""
        self.new_row()
        self.put(0, text, {**style, "text_wrap": True}, len(self.widths))

    def freeze(self, columns: int) -> None:
        """Freeze the rows so far, so that they stay in view and head each printed page."""
        self.sheet.freeze_panes(len(self.heights), columns)
        self.sheet.repeat_rows(0, len(self.heights) - 1)

    def keep_together(self, starts: Sequence[int]) -> None:
        """Break pages only at these rows, wherever that can be. The first follows the heading."""
        scale = min(_PAGE_WIDTH / (_POINTS_A_CHARACTER * sum(self.widths)), 1)
        room, used, breaks = _PAGE_HEIGHT / scale - sum(self.heights[: starts[0]]), 0.0, []
        for start, stop in itertools.pairwise([*starts, len(self.heights)]):
            height = sum(self.heights[start:stop])
            if used and used + height > room:
                breaks.append(start)
                used = 0.0
            used += height
        self.sheet.set_h_pagebreaks(breaks)


def _figure(value: float, decimals: int) -> float | str:
    return round(float(value), decimals) + 0.0 if math.isfinite(value) else "-"


def _headings(sheet: _Sheet, columns: pd.MultiIndex, title: str) -> list[dict[str, object]]:
    """Write the banner's headings, and give each column's style.

    A line sets each variable apart.
    """
    sheet.new_row()
    sheet.put(0, title, _HEADING)
    styles: list[dict[str, object]] = []
    for variable, own in itertools.groupby(columns.get_level_values(0)):
        ruled, span = {**_CENTRED, "left": 1, "left_color": "#aab4c0"}, len(list(own))
        sheet.put(len(styles) + 1, variable, {**_HEADING, **ruled}, span)
        styles.append(ruled)
        styles.extend({**_CENTRED} for _ in range(span - 1))
    for depth in 1, 2:
        sheet.new_row()
        sheet.put(0, "", _HEADING)
        for k, label in enumerate(columns.get_level_values(depth)):
            sheet.put(k + 1, label, {**_HEADING, **styles[k]})
    sheet.freeze(1)
    return styles


def _question(
    sheet: _Sheet, table: Table, measure: str, part: list[int], styles: list[dict[str, object]]
) -> None:
    sheet.line(table.title, _TITLE)
    for name, sizes in (BASE, table.bases), (EFFECTIVE_BASE, table.effective_bases):
        sheet.new_row()
        sheet.put(0, name, _QUIET)
        for k, size in enumerate(sizes.iloc[part]):
            shown = _number_format(0, flag(size) if name == EFFECTIVE_BASE else "")
            sheet.put(k + 1, _figure(size, 0), {**_QUIET, **styles[k], "num_format": shown})
    ruled = {"top": 1, "top_color": "#dddddd"}
    shown = _number_format(table.decimals, "%" * table.is_share)
    for row, answer in enumerate(table.values.index):
        sheet.new_row()
        sheet.put(0, answer or measure, {**ruled, "text_wrap": True})
        for k, value in enumerate(table.values.iloc[row, part]):
            style = {**ruled, **styles[k], "num_format": shown}
            sheet.put(k + 1, _figure(value, table.decimals), style)
        if any(marks := list(table.marks.iloc[row, part])):
            sheet.new_row()
            for k, letters in enumerate(marks):
                sheet.put(k + 1, letters, {**_MARKS, **styles[k]})
    sheet.new_row()


def _tables(
    book: Any, name: str, banner: Banner, tables: Sequence[Table], part: list[int], title: str
) -> None:
    columns = banner.columns[part]
    longest = max(len(f"{x:,.0f}") for own in tables for x in own.values.abs().max())
    words = [max(map(len, group.split()), default=0) for group in columns.get_level_values(1)]
    widths = [max(_FIGURE_WIDTH, longest + 2, min(size + 3, 20)) for size in words]
    sheet = _Sheet(book, name, [_LABEL_WIDTH, *widths])
    styles, starts = _headings(sheet, columns, title), []
    for table in tables:
        starts.append(len(sheet.heights))
        _question(sheet, table, banner.measure_of(table), part, styles)
    for line in banner.key():
        sheet.line(line, {**_QUIET, "font_size": 9})
    sheet.keep_together(starts)


def _intervals(book: Any, banner: Banner, tables: Sequence[Table]) -> None:
    limits = [f"{100 * banner.level:g}% interval, {end}" for end in ("low", "high")]
    names = ["Answer", "Variable", "Group", "Estimate", "Standard error", *limits]
    sheet = _Sheet(book, "Intervals", [50, 28, 26, *[13] * 6])
    sheet.new_row()
    for k, name in enumerate([*names, "Base", "Verdict"]):
        sheet.put(k, name, {**_HEADING, "align": "left" if k < 3 else "right"})
    sheet.freeze(0)
    for table in tables:
        sheet.line(table.title, _TITLE)
        cells = banner.cells[banner.cells["question"] == table.title]
        order = np.argsort(pd.factorize(cells["answer"])[0], kind="stable")
        for cell in cells.iloc[order].itertuples():
            sheet.new_row()
            labels = cell.answer or banner.measure_of(table), cell.variable, cell.group
            for k, label in enumerate(labels):
                sheet.put(k, label, {"text_wrap": True})
            for k, value in enumerate((cell.estimate, cell.standard_error, cell.low, cell.high), 3):
                decimals = table.decimals + (k == 4)
                style = {**_RIGHT, "num_format": _number_format(decimals, "%" * table.is_share)}
                sheet.put(k, _figure(value * (100 if table.is_share else 1), decimals), style)
            sheet.put(7, cell.n, {"num_format": _number_format(0)})
            sheet.put(8, cell.verdict, _RIGHT)


def _notes(book: Any, notes: Mapping[str, Sequence[str]]) -> None:
    sheet = _Sheet(book, "Notes", [100])
    for heading, lines in notes.items():
        if lines:
            sheet.line(heading, _TITLE)
            for line in lines:
                sheet.line(line, {})
            sheet.new_row()


def write(path: Path, banner: Banner, title: str, notes: Mapping[str, Sequence[str]]) -> None:
    """Write the banner's workbook.

    `notes` are the lines of its last sheet, under their headings.
    """
    tables, parts = list(banner.tables()), banner.parts(_MOST_COLUMNS)
    workbook.require_room(len(banner.cells), _MOST_COLUMNS)
    with destinations.writing(path, "data") as draft, workbook.new_workbook(draft) as book:
        for number, part in enumerate(parts, 1):
            name = "Tables" if len(parts) == 1 else f"Tables {number}"
            _tables(book, name, banner, tables, part, title)
        _intervals(book, banner, tables)
        _notes(book, notes)
