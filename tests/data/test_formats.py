"""Decimal marks, the order of dates, and codes for missing values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import InputError
from tests.data.decoded import QUICK, csv, days, learned, predicted, seen


def fitted(path, text, **options):
    return learned(dratio.read(csv(path / "fit.csv", text), **options))[0].encoding


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("cell, value", [("4,125", 4.125), ("4.125", 4125), ("7", 7)])
@pytest.mark.parametrize("fit, options", [("1,250", {"decimal": ","}), ("1,25", {})])
def test_a_model_keeps_its_decimal_mark(tmp_path, separator, cell, value, fit, options):
    encoding = fitted(tmp_path, f"x;n\n{fit};1\n2;2\n", **options)
    batch = csv(tmp_path / "new.csv", f'x{separator}n\n"{cell}"{separator}1\n')
    assert predicted(encoding, batch)["x"][0] == value
    assert predicted(encoding, pd.DataFrame({"x": [cell], "n": [1]}))["x"][0] == value


@pytest.mark.parametrize("fit, options", [("01/02/2020", {"dates": "mdy"}), ("01/22/2020", {})])
def test_a_model_keeps_its_order_of_dates(tmp_path, fit, options):
    encoding = fitted(tmp_path, f"day,n\n{fit},1\n", **options)
    batch = csv(tmp_path / "new.csv", "day,n\n06.03.2020,1\n")
    assert days(predicted(encoding, batch)["day"]) == ["2020-06-03"]
    assert days(predicted(encoding, dratio.read(batch, dates="dmy"))["day"]) == ["2020-03-06"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("fit", ["1,25", "1.25", "1"])
@pytest.mark.parametrize("cell", ["4,125", "4.125"])
def test_a_row_has_one_answer_in_any_batch_or_is_refused(tmp_path, separator, fit, cell):
    encoding, answers = fitted(tmp_path, f"x\tn\n{fit}\t1\n2\t2\n"), set()
    for company in ("1", "3.5", "3,5"):
        text = f'x,n\n"{cell}",1\n"{company}",1\n'.replace("x,", f"x{separator}")
        try:
            batch = csv(tmp_path / "new.csv", text.replace('",', f'"{separator}'))
            answers.add(predicted(encoding, batch)["x"][0])
        except InputError as error:
            assert "--decimal" in str(error)
            answers.add(None)
    # With nothing to go on, such a value is refused when it comes alone.
    assert len(answers - {None}) == 1 or (fit == "1" and None in answers)


def test_spellings_and_codes_are_saved_with_the_model(cli, tmp_path):
    rng = np.random.default_rng(0)
    for name, mean in (("s.csv", 4), ("t.csv", 4.3)):
        frame = pd.DataFrame({"x": rng.normal(mean, 1, 80), "age": rng.integers(20, 70, 80)})
        frame.loc[:9, "age"] = -99
        frame.to_csv(name, index=False, decimal=",", float_format="%.3f")
    flags = "--decimal , --missing -99 -o w.csv --model m.dratio"
    assert cli("weights", "s.csv", "t.csv", *QUICK, *flags.split())[0] == 0
    csv(tmp_path / "new.csv", 'x,age\n"4,125",-99\n')
    assert cli("predict", "m.dratio", "new.csv", "-o", "p.csv")[0] == 0
    model, plain = dratio.load("m.dratio"), pd.DataFrame({"x": [4.125], "age": [np.nan]})
    assert pd.read_csv("p.csv")["ratio"][0] == pytest.approx(model.predict(plain)[0])
    parts = dd.from_pandas(pd.DataFrame({"x": ["4,125", "4,5"], "age": [-99, 30]}), npartitions=2)
    assert model.predict(parts).compute()[0] == pytest.approx(model.predict(plain)[0])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_what_one_file_settles_holds_for_its_siblings(tmp_path, separator):
    header = f"price{separator}day\n"
    csv(tmp_path / "1.csv", f"{header}4.600{separator}03.04.2020\n")
    csv(tmp_path / "2.csv", f'{header}"4.600,50"{separator}03.24.2020\n')
    frame = seen(tmp_path)
    assert list(frame["price"]) == [4600, 4600.5]
    assert days(frame["day"]) == ["2020-03-04", "2020-03-24"]


def test_files_that_disagree_leave_an_ambiguous_one_refused(tmp_path):
    for number, cell in enumerate(["4.600", "4,5", "4.5"]):
        csv(tmp_path / f"{number}.tsv", f"price\tn\n{cell}\t1\n")
    with pytest.raises(InputError, match=r"0\.tsv is ambiguous.*--decimal"):
        seen(tmp_path)
    assert list(seen(dratio.read(tmp_path, decimal=","))["price"]) == [4600, 4.5, 4.5]


def test_the_other_sample_casts_doubt_on_the_usual_reading():
    with pytest.raises(InputError, match="target is ambiguous"):
        learned(pd.DataFrame({"x": ["4.600,50"]}), pd.DataFrame({"x": ["4.600"]}))


@pytest.mark.parametrize("code", ["-99", -99, -99.0, "-99,0"])
@pytest.mark.parametrize("cell", ["-99", "-99.0", "-99,00", "-9.9e1"])
def test_codes_match_by_value(tmp_path, code, cell):
    path = csv(tmp_path / "t.csv", f"age;kind\n40;1\n52;2\n{cell};{cell}\n")
    (dataset,) = learned(dratio.read(path, missing=[code], categorical=["kind"]))
    age, kind = dataset.encoding.columns
    assert (age.fill, age.has_missing, kind.levels, kind.has_missing) == (
        46,
        True,
        ("1", "2"),
        True,
    )


def test_codes_match_in_typed_columns_and_dates(tmp_path):
    dates = np.array(["2020-01-01", "1900-01-01"], "datetime64[ms]")
    frame = pd.DataFrame({"a": np.float32([1, -99.9]), "b": [1, 999], "c": dates})
    frame.to_parquet(tmp_path / "t.parquet")
    found = seen(dratio.read(tmp_path / "t.parquet", missing=[-99.9, 999, "01.01.1900"]))
    assert found.isna().values.tolist() == [[False] * 3, [True] * 3]


def test_a_code_is_not_matched_under_the_other_spelling(tmp_path):
    path = csv(tmp_path / "t.csv", "x;n\n999.000;1\n1,5;2\n999;3\n")
    np.testing.assert_equal(
        seen(dratio.read(path, missing=[999]))["x"].values, [999e3, 1.5, np.nan]
    )


def test_a_model_reads_an_export_with_semicolons_and_decimal_commas(tmp_path):
    encoding = fitted(tmp_path, "x,y\n1.125,1.5\n")
    batch = csv(tmp_path / "new.csv", "x;y\n4,125;2,5\n")
    assert predicted(encoding, batch).values.tolist() == [[4.125, 2.5]]


def test_full_width_digits():
    assert list(seen(pd.DataFrame({"x": ["\uff15\uff0e\uff15", "2"]}))["x"]) == [5.5, 2]


def test_day_numbers_beside_dates_are_named():
    dates = pd.DataFrame({"x": pd.date_range("2020", periods=30)})
    with pytest.raises(InputError, match="dates in the target, and numbers in the source"):
        learned(pd.DataFrame({"x": range(44000, 44030)}), dates)


def test_an_empty_column_of_new_rows_is_warned_of(tmp_path):
    with pytest.warns(dratio.DratioWarning, match="'x' of the input is empty"):
        frame = predicted(fitted(tmp_path, "x\n1\n3\n"), pd.DataFrame({"x": [None] * 10}))
    assert set(frame["x"]) == {2}
