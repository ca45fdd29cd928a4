"""Columns that pass through come out as they went in, or the command stops before the work."""

import datetime
import gzip
import os
from decimal import Decimal
from pathlib import Path

import netCDF4
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xarray as xr

import dratio
from dratio import InputError
from dratio._read.files import readers
from tests.data.decoded import csv, seen

ROWS = 6
SEX = ["f", "f", "m"] * 2
WEIGHTS = [0.75, 0.75, 1.5] * 2


@pytest.fixture
def weigh(cli):
    """Rake a source to equal shares of sex, and return the notes or the error."""
    csv(Path("margins.csv"), "variable,level,value\nsex,f,50\nsex,m,50\n")

    def run(source, output, *more, code=0):
        found, _, err = cli("weights", source, "--margins", "margins.csv", "-o", output, *more)
        is_few = source != "waves"  # Six rows are unreliable, and are written all the same.
        assert found == (code or 8 * is_few), err
        assert code == 0 or ("Fitting" not in err and not os.path.exists(output))
        return err

    return run


def parquet(name="s.parquet", **columns):
    pq.write_table(pa.table({"sex": SEX, **columns}), name)
    return name


def column(path, name):
    """A written column, as a library other than dratio reads it."""
    if path.endswith(".xlsx"):
        header, *rows = openpyxl.load_workbook(path).active.values
        return [row[header.index(name)] for row in rows]
    return getattr(pyreadstat, f"read_{path[-3:]}")(path)[0][name].tolist()


@pytest.mark.parametrize(
    "encoding, separator, newline, name",
    [
        ("cp1252", ";", "\r\n", "w.csv"),
        ("utf-8-sig", ",", "\n", "w.csv"),
        ("utf-16", "\t", "\r\n", "w.csv.gz"),
    ],
)
def test_text_keeps_its_bytes(weigh, encoding, separator, newline, name):
    rows = [
        ["sex", "name", "zip"],
        *zip(SEX, ["Hélène", "Françoise"] * 3, ["007"] * 6, strict=True),
    ]
    lines = [separator.join(row) for row in rows]
    Path("s.csv").write_bytes(newline.join(lines).encode(encoding))
    weigh("s.csv", name)
    data = gzip.decompress(Path(name).read_bytes()) if "gz" in name else Path(name).read_bytes()
    assert data.startswith(lines[0].encode(encoding))
    written = [line.rpartition(separator) for line in data.decode(encoding).split(newline)[:-1]]
    assert [line for line, *_ in written] == lines
    assert written[3][2].startswith(("1,5", "1,49") if separator == ";" else ("1.5", "1.49"))


@pytest.mark.parametrize("name", ["w.csv", "w.tsv", "w.xlsx", "w.sav", "w.dta"])
def test_thousands_are_still_thousands_when_the_output_is_read(weigh, name):
    csv(Path("s.csv"), "sex;income\n" + "".join(f"{s};{i + 2}.804\n" for i, s in enumerate(SEX)))
    weigh("s.csv", name, "--decimal", ",")
    again = seen(name)
    assert list(again["income"]) == [1000 * i + 2804 for i in range(ROWS)]
    np.testing.assert_allclose(again["weight"], WEIGHTS, rtol=1e-6)


def test_text_in_parquet_remembers_that_its_points_may_be_thousands(weigh):
    csv(Path("s.csv"), "sex;income\n" + "".join(f"{sex};7.804\n" for sex in SEX))
    weigh("s.csv", "w.parquet", "--decimal", ",")
    with pytest.raises(InputError, match="--decimal"):
        seen("w.parquet")


@pytest.mark.parametrize(
    "source, cell, separator, mark",
    [
        ("s.csv", ";2.5", ";", "."),
        ("s.csv", ',"1,2"', ",", "."),
        ("s.tsv", "\t12,5", ";", ","),
        ("s.tsv", "\t2.5", ",", "."),
    ],
)
def test_the_weights_take_the_sources_decimal_mark(weigh, source, cell, separator, mark):
    csv(Path(source), f"sex{cell[0]}x\n" + "".join(f"{sex}{cell}\n" for sex in SEX))
    weigh(source, "w.csv")
    weights = pd.read_csv("w.csv", sep=separator, decimal=mark)["weight"]
    np.testing.assert_allclose(weights, WEIGHTS, rtol=1e-6)


def test_only_what_a_spreadsheet_could_run_is_guarded(weigh):
    plain = ["+44 20 7946 0958", "-Nx3kQ9", "-$5.00", "@anna", "-1e-05", "one\rtwo"]
    risky = ["=A1", "+1+1", "@SUM(A1)", "-2+cmd|' /C x'!A0", " =1", "-A1&B1"]
    assert "In 'risky', cells" in weigh(parquet(plain=plain, risky=risky), "w.csv")
    written = pd.read_csv("w.csv", dtype=str)
    assert list(written["plain"]) == plain
    assert list(written["risky"]) == [f"'{cell}" for cell in risky]


@pytest.mark.parametrize("name", ["w.csv", "w.dta"])
def test_all_old_weights_are_renamed(weigh, name):
    old = ["WEIGHT", "weight_original", *(f"weight_{i}" for i in range(1, 6)), "Weight_6"]
    source = parquet(**{own: [i] * ROWS for i, own in enumerate(old)}, weight_kg=[70] * ROWS)
    weigh(source, name, "--replicates", "2")
    written = pd.read_csv(name) if name == "w.csv" else pd.read_stata(name)
    renamed = ["WEIGHT_original_2", "weight_original", *(f"{own}_original" for own in old[2:])]
    assert list(written) == ["sex", *renamed, "weight_kg", "weight", "weight_1", "weight_2"]
    assert list(written[renamed].iloc[0]) == list(range(len(old)))


@pytest.mark.parametrize("name", ["w.csv", "w.parquet", "w.xlsx", "w.sav"])
def test_a_folder_gives_every_column_of_every_file(weigh, name):
    Path("waves").mkdir()
    parquet("waves/1.parquet", code=[2**60 + 1] * ROWS)
    parquet("waves/2.parquet", q2=["yes"] * ROWS, code=[0.5] * ROWS)
    weigh("waves", name)
    written = pd.concat(readers.frames(dratio.read(name))).fillna("")
    assert list(written["q2"]) == [""] * ROWS + ["yes"] * ROWS
    assert list(written["code"]) == [str(2**60 + 1)] * ROWS + ["0.5"] * ROWS


@pytest.mark.parametrize("name", ["w.xlsx", "w.sav", "w.dta"])
def test_no_value_is_rounded_or_merged(weigh, name):
    ids = [Decimal(10**30 + i) for i in range(ROWS)]
    noon = datetime.datetime(2020, 1, 2, 12)
    source = parquet(
        id=pa.array(ids, pa.decimal128(38, 0)),
        price=pa.array([Decimal("1.10")] * ROWS),
        exact=[0.1 + 0.2] * ROWS,
        ok=[True, None, False] * 2,
        at=pa.array([noon] * ROWS, pa.timestamp("s")),
        fine=pa.array(range(ROWS), pa.timestamp("ns")),
        markup=["<r>&</r>"] * ROWS,
    )
    weigh(source, name)
    assert column(name, "id") == list(map(str, ids)) and len(set(column(name, "fine"))) == ROWS
    first = [column(name, own)[0] for own in ("price", "exact", "at", "markup")]
    assert first == [1.1, 0.1 + 0.2, noon, "<r>&</r>"]
    np.testing.assert_equal(np.array(column(name, "ok"), float), [1, np.nan, 0] * 2)


@pytest.mark.parametrize("name", ["w.xlsx", "w.sav", "w.dta"])
@pytest.mark.parametrize("flags", ["--id item part n", "--categorical item part", ""])
def test_codes_that_look_like_numbers_stay_text(weigh, name, flags):
    items = ["1.1", "1.10", "1.2"] * 2
    rows = (
        f"{sex},{item},2.10,{i}\n" for i, (sex, item) in enumerate(zip(SEX, items, strict=True))
    )
    csv(Path("s.csv"), "sex,item,part,n\n" + "".join(rows))
    weigh("s.csv", name, *flags.split())
    assert column(name, "item") == items and column(name, "n") == list(range(ROWS))
    assert column(name, "part")[0] == ("2.10" if flags else 2.1)


@pytest.mark.parametrize("name", ["w.nc", "w.zarr"])
@pytest.mark.parametrize("source", ["s.csv", "s.parquet"])
def test_whole_number_ids_stay_numbers_in_arrays(weigh, name, source):
    ids = {"id": [2**62 + i for i in range(ROWS)], "zip code": ["007", None] * 3}
    pd.read_parquet(parquet(**ids)).to_csv("s.csv", index=False)
    weigh(source, name, "--id", *ids)
    written = xr.load_dataset(name, **({"consolidated": False} if "zarr" in name else {}))
    assert written["id"].values.tolist() == ids["id"]
    assert written["zip code"].values.tolist() == ["007", ""] * 3
    np.testing.assert_allclose(written["weight"], WEIGHTS, rtol=1e-6)


def test_what_names_the_rows_goes_with_them(weigh):
    names = list("abcdef")
    pd.DataFrame({"sex": SEX, "n": pd.array([1, None] * 3)}, names).to_parquet("s.parquet")
    weigh("s.parquet", "w.parquet")
    written = pd.read_parquet("w.parquet")
    assert list(written.iloc[:, 0]) == names and written["n"].dtype == "Int64"
    with netCDF4.Dataset("s.nc", "w") as file:
        file.createDimension("obs", ROWS)
        for name, values in (("sex", SEX), ("station", names)):
            file.createVariable(name, str, ("obs",))[:] = np.array(values, object)
        file["sex"].coordinates = "station"
        file.createVariable("id", "i8", ("obs",), fill_value=-1)[:] = [2**60 + 1, -1] * 3
    weigh("s.nc", "w.csv")
    written = pd.read_csv("w.csv", dtype=str).fillna("")
    assert list(written["station"]) == names and list(written["id"]) == [str(2**60 + 1), ""] * 3
    weigh("s.nc", "w.nc")
    assert list(xr.load_dataset("w.nc")["station"]) == names


@pytest.mark.parametrize(
    "name, cell, cause",
    [
        ("w.xlsx", "x" * 40_000, "40,000 characters"),
        ("w.sav", "x" * 40_000, "over 32,767 bytes"),
        ("w.sav", "a\0b", "NUL"),
        ("w.nc", "a\0b", "cannot hold"),
        ("w.dta", np.inf, "infinite"),
    ],
    ids=lambda value: str(value)[:8],
)
def test_what_a_format_cannot_hold_is_refused_before_the_work(weigh, name, cell, cause):
    source = parquet(odd=[None] * (ROWS - 1) + [cell])
    assert cause in weigh(source, name, "--id", "odd", code=2)


def test_a_sheets_limits_are_checked_before_the_work(weigh):
    wide = parquet(**{f"q{k}": [1] * ROWS for k in range(6383)})
    assert "16,384 columns" in weigh(wide, "w.xlsx", "--replicates", "10000", code=2)
    pq.write_table(pa.table({"sex": pa.repeat("f", 2**20)}), "long.parquet")
    assert "1,048,575 rows" in weigh("long.parquet", "w.xlsx", code=2)


def labelled(name, columns, labels=None, **more):
    frame = pd.DataFrame({"sex": SEX, **columns})
    getattr(pyreadstat, f"write_{name[-3:]}")(frame, name, variable_value_labels=labels, **more)
    return name


def test_stata_gets_format_118_and_names_and_labels_that_it_allows(weigh):
    question, long = "Why, " * 15 + "then?" + "x", "a" * 32
    source = labelled("s.sav", {long: 1.0}, {long: {1: "One"}}, column_labels={long: question})
    notes = weigh(source, "w.dta")
    assert b"<release>118<" in Path("w.dta").read_bytes() and "to 80 characters" in notes
    about = pyreadstat.read_dta("w.dta")[1]
    assert about.column_labels[1] == question[:80]
    assert about.variable_value_labels == {long[:31]: {1: "One"}}
    source = parquet(
        **{name: range(ROWS) for name in ("@timestamp", "_id", "_n", "in", "a b", "a_b")}
    )
    for name, wanted in (
        ("w.dta", ["_timestamp", "_id", "v__n", "v_in", "a_b_1", "a_b"]),
        ("w.sav", ["v_@timestamp", "v__id", "v__n", "in", "a_b_1", "a_b"]),
    ):
        assert f"@timestamp as {wanted[0]}" in weigh(source, name)
        assert [column(name, own)[1] for own in wanted] == [1] * len(wanted)


def test_stata_keeps_empty_numbers_and_labels_that_no_row_has(weigh):
    labels = {"q": {1: "Yes", "a": "Refused"}}
    columns = {"q": [1.0] * ROWS, "empty": pd.array([None] * ROWS, "Int8")}
    weigh(labelled("s.dta", columns, labels, missing_user_values={"q": ["a"]}), "w.dta")
    about = pyreadstat.read_dta("w.dta")[1]
    assert about.variable_value_labels == labels
    assert about.readstat_variable_types["empty"] == "int32"


def test_spss_keeps_the_width_of_text_and_names_what_is_lost(weigh):
    data = Path(labelled("s.sav", {"remark": "ok".ljust(200), "a": 1.0, "b": 0.0})).read_bytes()
    sets = b"$media=D1 1 5 Media a b\n"
    record = np.array([7, 7, 1, len(sets)], "i4").tobytes() + sets
    end = np.array([999, 0], "i4").tobytes()
    Path("s.sav").write_bytes(data.replace(end, record + end, 1))
    assert "multiple-response sets 'media'" in weigh("s.sav", "w.sav")
    frame, about = pyreadstat.read_sav("w.sav")
    assert about.original_variable_types["remark"] == "A200" and set(frame["remark"]) == {"ok"}


def test_long_value_labels_stay_apart_in_spss(weigh):
    labels = {"q": {1: "é" * 70 + " yes", 2: "é" * 70 + " no", 3: "Short"}}
    assert "120 bytes" in weigh(labelled("s.dta", {"q": [1, 2, 3] * 2}, labels), "w.sav")
    cut = pyreadstat.read_sav("w.sav")[1].variable_value_labels["q"]
    assert cut == {1: "é" * 58 + " (1)", 2: "é" * 58 + " (2)", 3: "Short"}


def test_kinds_of_missing_value_survive_between_spss_and_stata(weigh):
    labels, hours = {"hours": {98: "Don't know", 99: "Refused"}}, [35.5, 98, 99, None, 0, 99]
    labelled("s.sav", {"hours": hours}, labels, missing_ranges={"hours": [98, 99]})
    weigh("s.sav", "w.dta")
    weigh("w.dta", "w.sav")
    for read, name in ((pyreadstat.read_dta, "w.dta"), (pyreadstat.read_sav, "w.sav")):
        np.testing.assert_equal(column(name, "hours"), [35.5, np.nan, np.nan, np.nan, 0, np.nan])
        frame, about = read(name, user_missing=True)
        named = frame["hours"].map(about.variable_value_labels["hours"]).fillna("")
        assert list(named) == ["", "Don't know", "Refused", "", "", "Refused"]
    assert "missing values of 'hours' are empty cells" in weigh("s.sav", "w.csv")
    Path("waves").mkdir()
    for wave in "12":
        os.link("s.sav", f"waves/{wave}.sav")
    weigh("waves", "all.sav")
    stored = pyreadstat.read_sav("all.sav", user_missing=True)[0]["hours"]
    np.testing.assert_equal(stored.values, np.array(hours * 2, float))
