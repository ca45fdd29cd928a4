"""Workbooks: typed cells, merged cells and errors."""

import datetime
import struct
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dratio
from dratio import DratioWarning, InputError
from tests.data.decoded import as_frame, csv, days, learned, seen


@pytest.fixture
def sheet(tmp_path):
    def write(rows, *merged):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


def test_a_merged_cell_holds_its_value_in_every_row(sheet):
    rows = [["Census"], ["sex", "age", "n"]]
    rows += [[sex, age, 10] for sex in ("f", "m") for age in ("young", "middle", "old")]
    frame = seen(sheet(rows, "A1:C1", "A3:A5", "A6:A8", "C7:C8"))
    assert list(frame["sex"]) == list("fffmmm") and set(frame["n"]) == {10}


def test_margins_with_merged_cells(sheet):
    rows = [["variable", "level", "value"], ["sex", "f", 0.7], [None, "m", 0.3]]
    (table,) = dratio.Margins(sheet(rows, "A2:A3")).tables
    assert list(table.values) == [0.7, 0.3]


@pytest.mark.parametrize("text, value", [("2,5", 2.5), ("1.250,5", 1250.5), ("2.5", 2.5)])
@pytest.mark.parametrize("decimal", [None, ",", "."])
def test_a_typed_number_is_never_parsed_again(sheet, text, value, decimal):
    path = sheet([["x"], [3.167], [text], [4], [1e-7], [-1.25]])
    assert list(seen(dratio.read(path, decimal=decimal))["x"]) == [3.167, value, 4, 1e-7, -1.25]


def test_a_typed_date_is_never_parsed_again(sheet):
    path = sheet([["on"], [datetime.date(2020, 3, 4)], ["25/12/2020"], ["01/02/2020"]])
    assert days(seen(path)["on"]) == ["2020-03-04", "2020-12-25", "2020-02-01"]


def test_durations_and_times_are_seconds(sheet):
    path = sheet([["took", "at"], [datetime.timedelta(hours=30), datetime.time(1, 30)]])
    assert seen(path).values.tolist() == [[30 * 3600, 5400]]


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#N/A"])
def test_an_error_cell_is_missing_with_a_note(sheet, error):
    (dataset,) = learned(sheet([["x", "k"], [1.5, "a"], [error, "b"], [2.5, error]]))
    frame = as_frame(dataset)
    np.testing.assert_equal(frame["x"].values, [1.5, np.nan, 2.5])
    assert list(frame["k"].isna()) == [False, False, True]
    assert sum("1 cell(s) with a spreadsheet's error" in n for n in dataset.encoding.notes) == 2


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_formulas_without_results_are_refused_only_if_they_are_used(tmp_path, engine):
    path = tmp_path / "t.xlsx"
    pd.DataFrame({"x": [1, 2, 3], "y": ["=2*A2", 4, 6]}).to_excel(path, engine=engine, index=False)
    with pytest.raises(InputError, match=r"'y'.*never saved, as in B2"):
        seen(path)
    assert list(seen(dratio.read(path, exclude=["y"]))["x"]) == [1, 2, 3]


def zipped(path, parts):
    with zipfile.ZipFile(path, "w") as book:
        for name, data in parts.items():
            book.writestr(name, data)
    return path


def ods(path):
    def cell(word, more=""):
        value = f'office:value-type="string"><text:p>{word}</text:p>'
        return f"<table:table-cell {more} {value}</table:table-cell>"

    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    rows = [
        cell("sex") + cell("age"),
        cell("f", 'table:number-rows-spanned="3"') + cell("young"),
        *["<table:covered-table-cell/>" + cell(age) for age in ("middle", "old")],
        cell("m") + cell("old"),
    ]
    body = "".join(f"<table:table-row>{margin}{row}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="a"><table:table-row table:number-rows-repeated="2">{margin}'
        f"</table:table-row>{body}"
        "</table:table></office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped(path, {"mimetype": kind, "META-INF/manifest.xml": "<m/>", "content.xml": content})


def xlsb(path):
    def record(number, data=b""):
        code = [number] if number < 128 else [128 + number % 128, number // 128]
        return bytes([*code, len(data)]) + data

    def wide(word):
        return struct.pack("<I", len(word)) + word.encode("utf-16-le")

    rows = [["sex", "age"], ["f", "young"], ["", "middle"], ["", "old"], ["m", "old"]]
    cells = b"".join(
        record(0, struct.pack("<I13x", i))
        + b"".join(record(6, struct.pack("<I4x", j) + wide(w)) for j, w in enumerate(row) if w)
        for i, row in enumerate(rows)
    )
    merges = record(177, struct.pack("<I", 1)) + record(176, struct.pack("<4I", 1, 3, 0, 0))
    extent = record(129) + record(148, struct.pack("<4I", 0, 4, 0, 1))
    entry = record(156, struct.pack("<2I", 0, 1) + wide("rId1") + wide("a"))
    link = '<Relationships><Relationship Id="{}" Type="{}" Target="{}"/></Relationships>'
    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    parts = {
        "_rels/.rels": link.format("rId1", f"{kinds}/officeDocument", "xl/workbook.bin"),
        "xl/workbook.bin": entry + record(144) + record(132),
        "xl/_rels/workbook.bin.rels": link.format("rId1", f"{kinds}/worksheet", "worksheets/1.bin"),
        "xl/worksheets/1.bin": extent + record(145) + cells + record(146) + merges + record(178),
    }
    return zipped(path, parts)


@pytest.mark.parametrize("write", [ods, xlsb])
def test_merged_cells_in_other_kinds_of_workbook(tmp_path, write):
    frame = seen(write(tmp_path / f"t.{write.__name__}"))
    assert frame.values.tolist() == [["f", "young"], ["f", "middle"], ["f", "old"], ["m", "old"]]


@pytest.mark.parametrize("form", ["csv", "xlsx", "merged"])
@pytest.mark.parametrize("box", ["", "Response"])
def test_a_header_that_is_blank_over_a_grid(sheet, tmp_path, form, box):
    items = [f"Item {letter}" for letter in "ABCDEFGH"]
    rows = [["Age", "Region", "How do you rate these?", *[""] * 7], [box, box, *items]]
    rows += [[20 + i, "ab"[i % 2], *[1 + (i + j) % 5 for j in range(8)]] for i in range(12)]
    path = csv(tmp_path / "t.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))
    if form != "csv":
        path = sheet(rows, *["C1:J1"] * (form == "merged"))
    with pytest.warns(DratioWarning, match="extra header row"):
        frame = seen(path)
    assert list(frame) == [*rows[0][:3], *items[1:]] and frame.values.tolist() == rows[2:]
