"""Excel, Stata and SPSS."""

import sys

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import dratio
from dratio import InputError
from dratio._read.files import statistical
from tests.data.decoded import seen
from tests.data.people import people

PEOPLE = people(300, 0, 0.3)


def test_a_sheet_is_read_like_a_frame(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"About": ["A panel"]}).to_excel(book, sheet_name="cover", index=False)
        PEOPLE.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1, na_rep="n/a")
        book.sheets["data"]["B1"] = "Panel 2024"
        pd.DataFrame({"code": [1, 2]}).to_excel(book, sheet_name="codes", index=False)
    pd.testing.assert_frame_equal(seen(sample := dratio.read(tmp_path / "t.xlsx")), seen(PEOPLE))
    assert "skipped 'cover', 'codes'" in sample.notes[0]
    assert list(seen(dratio.read(tmp_path / "t.xlsx", variable="codes"))["code"]) == [1, 2]
    with pytest.raises(InputError, match="has the sheets 'cover', 'data', 'codes'"):
        dratio.read(tmp_path / "t.xlsx", variable="other")


@pytest.mark.parametrize("other", [PEOPLE[:5], PEOPLE.add_prefix("household ")])
def test_two_sheets_that_could_be_the_data_are_asked_about(tmp_path, other):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        other.to_excel(book, sheet_name="May", index=False)
        PEOPLE.to_excel(book, sheet_name="June", index=False)
    with pytest.raises(InputError, match=r"'May', 'June'.*--variable.*t\.xlsx:May"):
        dratio.read(path)
    pd.testing.assert_frame_equal(seen(f"{path}:June"), seen(PEOPLE))


def test_a_codebook_before_the_data_is_skipped(tmp_path):
    codebook = pd.DataFrame({"variable": [f"q{i}" for i in range(60)], "question": "Why?"})
    with pd.ExcelWriter(tmp_path / "t.xlsx", engine="openpyxl") as book:
        codebook.to_excel(book, sheet_name="codebook", index=False)
        PEOPLE.to_excel(book, sheet_name="data", index=False)
    pd.testing.assert_frame_equal(seen(tmp_path / "t.xlsx"), seen(PEOPLE))


def test_labels_of_a_column_that_is_not_used_cause_no_warning(tmp_path):
    frame = pd.DataFrame({"age": [20, 30, 40], "hours": [35, 40, 99]})
    pyreadstat.write_sav(
        frame, tmp_path / "t.sav", variable_value_labels={"hours": {99: "Refused"}}
    )
    assert list(seen(dratio.read(tmp_path / "t.sav", columns=["age"]))["age"]) == [20, 30, 40]


def test_a_sheets_totals_are_refused(tmp_path):
    pd.DataFrame({"k": ["a", "b", "Total"], "n": [1, 2, 3]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    with pytest.raises(InputError, match="'Total'"):
        dratio.read(tmp_path / "t.xlsx")


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_labels_dates_and_missing_codes(tmp_path, ending, monkeypatch):
    monkeypatch.setattr(statistical, "CHUNK_CELLS", 1)
    labels = {1: "north", 2: "süd", 3: "east"}
    frame = PEOPLE.assign(region=PEOPLE["region"].map({v: k for k, v in labels.items()}))
    frame = frame.astype({"member": int})
    options = {"variable_value_labels": {"region": labels}}
    path = str(tmp_path / f"t.{ending}")
    if ending == "sav":
        frame = frame.fillna({"income": -99})
        pyreadstat.write_sav(frame, path, missing_ranges={"income": [-99]}, **options)
    else:
        frame = frame.astype({"income": object}).fillna({"income": "a"})
        pyreadstat.write_dta(frame, path, missing_user_values={"income": ["a"]}, **options)
    assert len(dratio.read(path).blocks) == 2
    pd.testing.assert_frame_equal(seen(path), seen(PEOPLE))


def test_a_number_with_a_few_labels_stays_a_number(tmp_path):
    path = str(tmp_path / "t.sav")
    labels = {"age": {99: "refused"}}
    pyreadstat.write_sav(pd.DataFrame({"age": [20, 30, 99]}), path, variable_value_labels=labels)
    assert list(seen(dratio.read(path, numeric=["age"]))["age"]) == [20, 30, 99]
    for missing in (99, "refused"):
        ages = seen(dratio.read(path, missing=missing))["age"]
        np.testing.assert_equal(ages.values, [20, 30, np.nan])


@pytest.mark.parametrize(
    "name, module, extra",
    [
        ("t.xlsx", "python_calamine", "excel"),
        ("t.dta", "pyreadstat", "stats"),
        ("t.root", "uproot", "root"),
        ("t.nc", "h5netcdf", "netcdf"),
        ("_delta_log/0.json", "deltalake", "delta"),
    ],
)
def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("anything")
    if extra == "delta":
        PEOPLE.to_parquet(tmp_path / "0.parquet")
    with pytest.raises(InputError, match=rf"\[{extra}\]"):
        dratio.read(tmp_path)
