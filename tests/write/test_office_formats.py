"""Weights that go back into a sheet, or an SPSS or Stata file."""

import datetime
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from tests.data.decoded import QUICK, csv

ROWS = 12
SURVEY = pd.DataFrame(
    {
        "id": 10**11 + np.arange(ROWS, dtype=float),
        "sex": [1.0, 2.0] * 6,
        "age": [*range(30, 41), 99.0],
        "zip": ["007", "=1+1"] * 6,
        "day": [datetime.date(2020, 1, 1 + i) for i in range(ROWS)],
        "weight": 2.0,
    }
)
ABOUT = {
    "column_labels": {"sex": "Your sex?", "weight": "Design weight"},
    "variable_value_labels": {"sex": {1: "Male", 2: "Female"}, "weight": {2: "Twice"}},
}


def weigh(cli, source, output, *more):
    code, _, err = cli("weights", source, source, *QUICK, "--columns", "sex", "-o", output, *more)
    assert code == 0, err


def test_an_spss_file_comes_back_whole_from_a_new_process(cli):
    more = {"missing_ranges": {"age": [99]}, "variable_measure": {"sex": "nominal"}}
    pyreadstat.write_sav(SURVEY, "s.sav", "Panel", variable_format={"id": "F12.0"}, **ABOUT, **more)
    job = "-m", "dratio", "weights", "s.sav", "s.sav", *QUICK, "--columns", "sex", "-o", "w.sav"
    subprocess.run([sys.executable, *job], check=True, capture_output=True)
    (before, old), (after, new) = (
        pyreadstat.read_sav(name, user_missing=True) for name in ("s.sav", "w.sav")
    )
    renamed = {"weight": "weight_original"}
    pd.testing.assert_frame_equal(after.drop(columns="weight"), before.rename(columns=renamed))
    np.testing.assert_allclose(after["weight"], 1, atol=1e-4)
    for about in ("variable_value_labels", "missing_ranges", "original_variable_types"):
        wanted = {renamed.get(name, name): value for name, value in getattr(old, about).items()}
        assert {k: v for k, v in getattr(new, about).items() if k != "weight"} == wanted
    assert new.column_labels == [*old.column_labels, "Weight to the target"]
    assert new.file_label == "Panel"
    assert new.variable_measure["sex"] == "nominal"


def test_statas_missing_values_keep_their_letters(cli):
    frame = SURVEY.assign(age=[*range(30, 41), "a"])
    labels = {"sex": {1: "Male", 2: "Female"}, "age": {"a": "Refused"}}
    missing = {"missing_user_values": {"age": ["a"]}}
    pyreadstat.write_dta(frame, "s.dta", variable_value_labels=labels, **missing)
    weigh(cli, "s.dta", "w.dta", "--id", "id", "age", "day")
    after, new = pyreadstat.read_dta("w.dta", user_missing=True)
    assert after.iloc[-1].tolist()[:3] == [10**11 + 11, "a", datetime.date(2020, 1, 12)]
    assert new.variable_value_labels == {"age": {"a": "Refused"}}
    np.testing.assert_allclose(after["weight"], 1, atol=1e-4)


def test_a_stata_file_from_another_writer_comes_back_whole(cli):
    frame = SURVEY.assign(
        sex=pd.Categorical(["Male", "Female", None] * 4, ["Male", "Female"]),
        small=np.int8(range(ROWS)),
        single=np.float32(0.1),
        remark="é" * 3000,
        day=pd.Timestamp("2020-03-01"),
    ).drop(columns="weight")
    frame.to_stata("s.dta", write_index=False, version=118, convert_dates={"day": "tm"})
    weigh(cli, "s.dta", "w.dta")
    before, after = pd.read_stata("s.dta"), pd.read_stata("w.dta").drop(columns="weight")
    pd.testing.assert_frame_equal(after, before, check_dtype=False)


def test_codes_and_labels_pass_to_another_format(cli):
    pyreadstat.write_sav(SURVEY, "s.sav", **ABOUT)
    for output in ("w.dta", "w.csv", "w.xlsx"):
        weigh(cli, "s.sav", output)
    after, new = pyreadstat.read_dta("w.dta")
    assert after.iloc[1].tolist()[:5] == SURVEY.iloc[1].tolist()[:5]
    assert new.variable_value_labels["sex"] == {1: "Male", 2: "Female"}
    assert new.column_names_to_labels["sex"] == "Your sex?"
    for frame in (
        pd.read_csv("w.csv", dtype=str),
        pd.read_excel("w.xlsx", dtype=str, engine="openpyxl"),
    ):
        assert frame.iloc[0].tolist()[:3] == ["100000000000", "Male", "30"]


@pytest.mark.parametrize("ending", ["xlsx", "sav", "dta"])
def test_a_text_files_numbers_become_numbers_and_its_text_stays(cli, tmp_path, ending):
    rows = [
        f"{3 * 10**9 + i};{10**17 + i};00{i};{'mf'[i % 2]};{i},5;1.250;=A{i}" for i in range(ROWS)
    ]
    csv(tmp_path / "s.csv", "\n".join(["id;long id;zip;sex;x;unclear;by", *rows]))
    weigh(cli, "s.csv", f"w.{ending}")
    if ending == "xlsx":
        cells = openpyxl.load_workbook("w.xlsx").active[3]
        assert [cell.data_type for cell in cells] == list("nsssnssn")
        row = [cell.value for cell in cells]
    else:
        row = getattr(pyreadstat, f"read_{ending}")(f"w.{ending}")[0].iloc[1].tolist()
    assert row[:7] == [3 * 10**9 + 1, str(10**17 + 1), "001", "f", 1.5, "1.250", "=A1"]


@pytest.mark.parametrize("ending", ["xlsx", "sav", "dta", "csv", "parquet"])
def test_a_sheets_types_come_back(cli, ending):
    book = openpyxl.Workbook()
    book.active.append(["sex", "mixed", "at", "took", "ok", "empty"])
    for i in range(ROWS):
        at, took = datetime.datetime(2020, 1, 2, i), datetime.timedelta(hours=30)
        book.active.append(["mf"[i % 2], [3.167, "2,5", 4][i % 3], at, took, i > 3, None])
    book.save("s.xlsx")
    weigh(cli, "s.xlsx", f"w.{ending}")
    if ending == "xlsx":
        before, after = (list(openpyxl.load_workbook(f"{n}.xlsx").active.values) for n in "sw")
        assert [row[:-1] for row in after] == before
    elif ending in ("csv", "parquet"):
        assert list(getattr(pd, f"read_{ending}")(f"w.{ending}")["mixed"][:3]) == [
            "3.167",
            "2,5",
            "4",
        ]
    else:
        frame = getattr(pyreadstat, f"read_{ending}")(f"w.{ending}")[0]
        assert frame["at"][3] == pd.Timestamp("2020-01-02 03:00") and "weight" in frame


def test_an_old_kind_of_sheet_is_refused_before_the_work(cli, tmp_path):
    csv(tmp_path / "s.csv", "x\n1\n2\n")
    code, _, err = cli("weights", "s.csv", "s.csv", "-o", "w.xls")
    assert code == 2 and ".xlsx, .root, .sav, .dta" in err
