"""Workbooks: typed cells, merged cells and errors."""

import datetime

import numpy as np
import openpyxl
import pytest

import dratio
from dratio import DratioWarning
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


def test_a_formula_without_a_result_is_missing_with_a_warning(sheet):
    with pytest.warns(DratioWarning, match="the formulas in 'B2' have no saved result"):
        frame = seen(sheet([["x", "y"], [1, "=2*A2"], [2, 4], [3, 6]]))
    np.testing.assert_equal(frame["y"].values, [np.nan, 4, 6])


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
