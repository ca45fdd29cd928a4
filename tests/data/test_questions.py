"""A guess never changes an answer: a reading is settled by the data, or asked about.

Each question is answered with the very argument or flag that its message names.
"""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import dratio
from dratio import InputError
from dratio._data import encoder
from dratio._data.variables import variable
from tests.data.decoded import QUICK, as_frame, csv, days, learned, opened, predicted, seen

NAN = np.nan
MANY = [20.5 + k for k in range(30)]


def table(cells):
    return pd.DataFrame({"z": pd.Series(cells, dtype=object)})


def question(function, *arguments):
    """The arguments of `dratio.read` that the error offers, and its flags."""
    with pytest.raises(InputError) as caught:
        function(*arguments)
    offers = re.findall(r"`dratio\.read\(\.\.\., (.*?)\)` or `(.*?)`", str(caught.value))
    assert offers, caught.value
    return [(eval(f"dict({python})"), shlex.split(flag)) for python, flag in offers]


def values(data):
    return list(seen(data)["z"])


def sav(path, cells, labels=None, missing=None, **columns):
    frame, labels = pd.DataFrame({"z": cells, **columns}), labels and {"z": labels}
    ranges = missing and {"z": missing}
    pyreadstat.write_sav(frame, str(path), variable_value_labels=labels, missing_ranges=ranges)
    return path


UNCLEAR = {
    # The cells, and what they are under each answer in the order of the message.
    "none": (["5", "none", "20"], [5, 0, 20], [5, NAN, 20]),
    "Nil": ([5, "Nil", 20.5], [5, 0, 20.5], [5, NAN, 20.5]),
    "percent": (["45%", "45", "7"], [45, 45, 7]),
    "one percent": (["45%", "1"], [45, 1]),
    "currencies": (["$5", "€6"], [5, 6]),
    "no": (["5", "No", "20"], [5, 0, 20], [5, NAN, 20]),
    "unit": ([f"{v} yrs" for v in MANY], MANY, [f"{v} yrs" for v in MANY]),
    "unit without a space": ([f"{v}kg" for v in MANY], MANY),
    "some units": ([*MANY, *(f"{v} m2" for v in MANY)], MANY * 2),
    "words after": ([f"{v} years old" for v in MANY], MANY),
    "words before": ([f"aged {v}" for v in MANY], MANY),
    "currency code": ([f"CHF {v}" for v in MANY], MANY),
    "a few doses": (["5 mg", "5", "10"], [5, 5, 10]),
    "many refusals": ([*MANY, *["refused"] * 30], [*MANY, *[NAN] * 30]),
    "top code": ([*MANY, "90+"], [*MANY, NAN], [*MANY, 90]),
    "padded": (["007", "7", "12"], [7, 7, 12], ["007", "7", "12"]),
    "spellings": (list("MmMmF"), list("MMMMF"), list("MmMmF")),
    "NA": (["NA", "EU", "APAC"], ["NA", "EU", "APAC"], [NAN, "EU", "APAC"]),
    "NA beside blanks": (["NA", "AB", None], ["NA", "AB", NAN], [NAN, "AB", NAN]),
    "thousands": (["1.250", "980"], [1.25, 980], [1250, 980]),
    "thousands alone": (["1.250", "2.500"], [1.25, 2.5], [1250, 2500]),
}


@pytest.mark.parametrize("case", UNCLEAR.values(), ids=UNCLEAR)
@pytest.mark.parametrize("form", ["frame", "file"])
def test_each_answer_gives_its_values_in_a_fit_an_outcome_and_predict(case, form, tmp_path):
    cells, *meanings = case
    data = table(cells).assign(n=1)
    if form == "file":
        data.to_csv(tmp_path / "t.tsv", sep="\t", index=False)
        data = tmp_path / "t.tsv"
    offers = question(seen, data)
    assert offers == question(variable, opened(data), "z")
    for (options, _), wanted in zip(offers, meanings, strict=False):
        (dataset,) = learned(dratio.read(data, **options))
        np.testing.assert_equal(list(as_frame(dataset)["z"]), wanted)
        found = variable(dratio.read(data, **options), "z").values
        np.testing.assert_equal(found, dataset.collect().rows[:, 0])
        np.testing.assert_equal(list(predicted(dataset.encoding, data)["z"]), wanted)
    assert len(offers) >= len(meanings)


CLEAR = {
    "percentages": (["45%", "5%"], [0.45, 0.05]),
    "a fraction among them": (["45%", "0.3", "0"], [0.45, 0.3, 0]),
    "one currency": (["$5", "6"], [5, 6]),
    "yes among 0 and 1": (["yes", "0", "1"], [1, 0, 1]),
    "none among words": (["none", "some"], ["none", "some"]),
    "none among dates": (["1970-01-02", "None"], [86400, NAN]),
    "doses": (["5 mg", "10 mg"], ["5 mg", "10 mg"]),
    "seats": ([f"{n}{s}" for n in range(15) for s in "AB"] * 3,) * 2,
    "a top band": (["2", "3", "a", "3 or more"],) * 2,
    "NA among words": (["Male", "NA", None], ["Male", NAN, NAN]),
    "NA among states": (["NY", "CA", "NA"], ["NY", "CA", NAN]),
}


@pytest.mark.parametrize("cells, wanted", CLEAR.values(), ids=CLEAR)
def test_an_ordinary_column_raises_no_question(cells, wanted):
    np.testing.assert_equal(values(table(cells)), wanted)


APART = {
    # One sample's cells, the other's, and both under the first answer.
    "percent": (["45%", "60%"], [45, 7], [45, 60], [45, 7]),
    "small percent": (["0.5%", "0.2%"], [0.5, 0.4], [0.5, 0.2], [0.5, 0.4]),
    "currencies": (["$5", "$6"], ["£7", "£8"], [5, 6], [7, 8]),
    "unit": ([f"{v} yrs" for v in MANY], MANY, MANY, MANY),
    "few with a unit": (["1 yr", "2 yrs"], [1, 2], [1, 2], [1, 2]),
}


@pytest.mark.parametrize("first, second, one, other", APART.values(), ids=APART)
@pytest.mark.parametrize("order", [1, -1])
def test_two_samples_that_are_written_differently(first, second, one, other, order):
    source, target = [table(first), table(second)][::order]
    options = question(learned, source, target)[0][0]
    for pair in (
        (dratio.read(source, **options), target),
        (source, dratio.read(target, **options)),
    ):
        assert [list(as_frame(each)["z"]) for each in learned(*pair)] == [one, other][::order]


def test_measurements_among_many_other_values_are_no_free_text():
    with pytest.raises(InputError, match=r"holds numbers, but .* has '0-9'.*--exclude z"):
        seen(table([*MANY, 0.25, *(f"{k}-{k + 9}" for k in range(15))]))


def test_yes_and_no_beside_codes_of_1_and_2():
    source, target = table(["Yes", "No"]), table([1, 2])
    assert question(learned, source, target)[0][0] == {"recode": {"z": {"No": 0, "Yes": 1}}}
    found = learned(dratio.read(source, recode={"z": {"Yes": 1, "No": 2}}), target)
    assert [list(as_frame(each)["z"]) for each in found] == [[1, 2]] * 2


NEW_ROWS = {
    # The fit's cells, a new cell, and its value under the first answer.
    "none": ([5, 20], "none", 0),
    "no": ([20, 30], "N", 0),
    "a bare percentage": (["45%", "60%"], 50, 0.5),
    "a percent sign": ([45, 60], "50%", 50),
    "another currency": (["$5", "$6"], "€7", 7),
    "a code for no": (["yes", "no"], 2, 0),
    "thousands": ([1250, 4000], "2.500", 2.5),
}


@pytest.mark.parametrize("cells, cell, wanted", NEW_ROWS.values(), ids=NEW_ROWS)
def test_a_new_row_that_is_written_otherwise_than_the_fit(cells, cell, wanted, tmp_path):
    rows = table(cells * 3)
    dratio.ULSIF(bandwidth=1.0, alpha=1.0).fit(rows, X_target=rows[1:]).save(tmp_path / "m")
    model = dratio.load(tmp_path / "m")
    options = question(model.predict, {"z": cell})[0][0]
    found = model.predict(dratio.read([{"z": cell}], **options))
    assert found == pytest.approx(model.predict({"z": wanted}))


def test_one_row_is_recoded_as_the_fit_was():
    data = dratio.read(table([5, 88, 99]), recode={"z": {88: 0, 99: None}})
    encoding = learned(data)[0].encoding
    found = encoder.few_rows(encoding, [{"z": 88}, {"z": 99}, {"z": 7}])
    np.testing.assert_equal(found.ravel(), [0, NAN, 7])


@pytest.mark.parametrize("sibling, size", [("0.5", 1.25), ("2,5", None), ("7", None)])
def test_an_outcome_goes_by_the_columns_that_are_not_used(tmp_path, sibling, size):
    path = csv(tmp_path / "t.tsv", f"z\tother\n1.250\t{sibling}\n")
    if size:
        assert variable(opened(path), "z").values == [size]
    else:
        assert question(variable, opened(path), "z")[1][0] == {"decimal": ","}


def test_the_other_samples_size_decides_whether_1_250_is_a_decimal(tmp_path):
    path = csv(tmp_path / "t.csv", "z,n\n1.250,1\n2.500,1\n")
    assert values(path) == [1.25, 2.5]
    assert list(as_frame(learned(table(["1.250"]), table([2.0]))[0])["z"]) == [1.25]
    assert question(learned, path, table([1300, 2000]))[1][0] == {"decimal": ","}


@pytest.mark.parametrize(
    "code, label", [(99, "Refused"), (-1, "Proxy"), (998, "Varie"), (0, "Not applicable")]
)
def test_a_labelled_code_among_numbers(tmp_path, code, label):
    path = sav(tmp_path / "s.sav", [20, 35, 50, code], {code: label})
    as_missing, as_value = (options for options, _ in question(seen, path))
    np.testing.assert_equal(values(dratio.read(path, **as_missing)), [20, 35, 50, NAN])
    assert values(dratio.read(path, **as_value)) == [20, 35, 50, code]
    assert values(dratio.read(path, recode={"z": {label: 1}})) == [20, 35, 50, 1]
    # The code may first come in the other sample, or in new rows.
    clean = sav(tmp_path / "clean.sav", [20, 35, 50], {code: label})
    assert question(learned, clean, table([30, code]))[0][0] == as_missing
    assert question(encoder.few_rows, learned(clean)[0].encoding, [{"z": code}])[0][0] == as_missing


@pytest.mark.parametrize(
    "cells, labels",
    [
        ([0, 3, 5, 6, 10], {0: "Left", 10: "Right"}),
        ([-2, 0, 1, 2], {-2: "Against", 2: "For"}),
        ([18, 40, 70, 99], {99: "99 or older"}),
        ([0, 10, 20], {0: "None"}),
        ([20, 35, 50], {99: "Refused"}),
    ],
)
def test_the_ends_of_a_scale_and_top_codes_are_numbers(tmp_path, cells, labels):
    assert values(sav(tmp_path / "s.sav", cells, labels)) == cells


def test_a_median_by_codes_asks_about_dont_know(tmp_path):
    path = sav(tmp_path / "s.sav", [1, 1, 2, 9, 9, 9, 9] * 9, {1: "Low", 2: "High", 9: "Unsure"})

    def median(data):
        return dratio.estimate(data, None, "z", statistic="median", missing="drop")["estimate"]

    assert list(median(dratio.read(path, **question(median, path)[0][0]))) == [1]


@pytest.mark.parametrize("declared", [[99], [{"lo": 97, "hi": np.inf}]])
@pytest.mark.parametrize("labels", [None, {1: "Few", 2: "Many", 99: "Refused"}])
def test_a_code_that_only_one_file_declares_missing(tmp_path, declared, labels):
    path, other = sav(tmp_path / "s.sav", [1, 2, 99], labels, declared), table([1, 2, 99])
    encoding = learned(path, table([2, 1]))[0].encoding
    for ask in ((learned, path, other), (learned, other, path), (predicted, encoding, other)):
        as_missing, as_value = (options for options, _ in question(*ask))
        found = as_frame(learned(path, dratio.read(other, **as_missing))[1])["z"]
        assert list(found.isna()) == [False, False, True]
        assert as_frame(learned(dratio.read(other, **as_value), path)[0])["z"].notna().all()


def test_the_same_code_may_be_an_answer_in_a_file_that_labels_it(tmp_path):
    first = sav(tmp_path / "1.sav", [1, 2, 9], {1: "A", 2: "B", 9: "Refused"}, [9])
    second = sav(tmp_path / "2.sav", [1, 2, 9], {1: "A", 2: "B", 9: "Other"})
    assert list(as_frame(learned(second, first)[0])["z"]) == ["A", "B", "Other"]


def test_codes_with_other_labels_in_two_files(tmp_path):
    first = sav(tmp_path / "1.sav", [1, 2], {1: "Male", 2: "Female"})
    second = sav(tmp_path / "2.sav", [1, 2], {1: "Women", 2: "Men"})
    by_code = {"recode": {"z": {"Women": "Male", "Men": "Female"}}}
    encoding = learned(first)[0].encoding
    for ask in ((learned, first, second), (predicted, encoding, second), (seen, tmp_path)):
        assert question(*ask)[0][0] == by_code
    assert values(dratio.read(tmp_path, **by_code)) == ["Male", "Female"] * 2
    paired = dratio.read(second, recode={"z": {"Women": "Female", "Men": "Male"}})
    assert list(as_frame(learned(first, paired)[1])["z"]) == ["Female", "Male"]
    assert list(predicted(encoding, paired)["z"]) == ["Female", "Male"]


def test_labels_that_differ_in_punctuation_or_in_unused_codes_match(tmp_path):
    first = sav(tmp_path / "1.sav", [1, 2], {1: "Full-time", 2: "None", 8: "DK"})
    second = sav(tmp_path / "2.sav", [2, 1], {1: "1. Full time", 2: "none", 8: "Unsure"})
    assert list(as_frame(learned(first, second)[1])["z"]) == ["None", "Full-time"]


def test_a_scale_that_runs_the_other_way_in_one_file(tmp_path):
    first = sav(tmp_path / "1.sav", [1, 2, 3, 4, 5], {1: "Agree", 5: "Disagree"})
    second = sav(tmp_path / "2.sav", [1, 2, 3, 4, 5], {1: "Disagree", 5: "Agree"})
    with pytest.raises(InputError, match="1 = Agree or Disagree"):
        learned(first, second)


BORN = [f"{year}-05-17" for year in range(1945, 2001, 5)]


@pytest.mark.parametrize("style", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%B %d, %y"])
def test_two_digit_years_take_the_century_of_the_other_dates(style):
    iso, short = table(BORN), table(pd.to_datetime(BORN).strftime(style))
    for pair in ((short, iso), (iso, short), (short, short)):
        first, second = learned(*pair)
        assert days(as_frame(first)["z"]) == days(as_frame(second)["z"]) == BORN
        assert first.encoding.columns[0].fill == pytest.approx(as_frame(first)["z"].mean())
        assert days(predicted(first.encoding, short[2:3])["z"]) == ["1955-05-17"]


def test_two_digit_years_that_nothing_settles():
    assert days(values(table(["05/17/99", "05/17/24"]))) == ["1999-05-17", "2024-05-17"]
    for tables in (
        [["05/17/55"]],
        [["05/17/20"], BORN],
        [["05/17/10"], ["1905-01-01", "2020-01-01"]],
    ):
        assert question(learned, *map(table, tables))[0][0] == {"first_year": 1930}
    found = values(dratio.read(table(["05/17/55", "05/17/29"]), first_year=1930))
    assert days(found) == ["1955-05-17", "2029-05-17"]


@pytest.mark.parametrize("name", ["caseid", "n", "Respondent"])
@pytest.mark.parametrize("kind", [int, float, str])
def test_a_serial_number_is_left_out_whatever_its_name(name, kind):
    rng = np.random.default_rng(0)
    numbers = np.arange(1, 61), rng.permutation(400)[:200] + 1
    tables = [
        pd.DataFrame({name: n.astype(kind), "x": rng.integers(0, 99, len(n))}) for n in numbers
    ]
    encoding = learned(*tables)[0].encoding
    assert encoding.names == ("x",) and not encoding.left_out and name in encoding.notes[0]
    assert name in learned(dratio.read(tables[0], numeric=[name]), tables[1])[0].encoding.names


def test_whole_numbers_that_differ_by_chance_or_by_cell_are_no_serial_number():
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"pay": rng.choice(10**6, 300, replace=False), "x": 1})
    assert learned(people)[0].encoding.names == ("pay", "x")
    cells = opened(pd.DataFrame({"age": range(100), "x": 1}), "target", np.ones(100))
    poll = opened(pd.DataFrame({"age": range(20, 40), "x": 1}))
    assert encoder.learn([poll, cells])[0].encoding.names == ("age", "x")


@pytest.fixture
def poll(cli):
    """`z` is 0 in the rows that say none, in which `y` is 3 lower."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=80), "z": ["none", "1"] * 40})
    frame.assign(y=[0, 3] * 40 + rng.normal(0, 0.01, 80)).to_csv("s.csv", index=False)
    frame[["x"]].to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    "command, wanted",
    [
        ("estimate s.csv t.csv --outcome z", [0.5]),
        ("estimate s.csv t.csv --outcome y --by z", [0, 3]),
        ("effect s.csv --treatment z --outcome y", [3]),
    ],
)
def test_the_flag_in_a_message_settles_an_outcome_a_group_and_a_treatment(
    cli, poll, command, wanted
):
    code, _, err = cli(*command.split())
    assert code == 2
    flag = shlex.split(re.search("`(--recode .*?)`", err)[1])
    rows = json.loads(cli(*command.split(), *flag, "--json")[1])["table"]
    assert [row["estimate"] for row in rows[: len(wanted)]] == pytest.approx(wanted, abs=0.05)


def test_a_flag_may_name_a_column_of_any_input_but_not_of_none(cli, poll):
    job = *["weights", "t.csv", "s.csv", "-o", "w.csv"], *QUICK
    assert cli(*job, "--categorical", "z", "--recode", "z:none=0")[0] == 0
    for flags in (["--numeric", "zz"], ["--recode", "zz:none=0"]):
        assert "no column 'zz'" in cli(*job, *flags)[2]
    assert "COLUMN:OLD=NEW" in cli(*job, "--recode", "none=0")[2]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"recode": {"z": {1: 2, 2: 1}}}, "recoded in turn"),
        ({"recode": {"none": 0}}, "a dict for each column"),
        ({"numeric": ["z"], "categorical": ["z"]}, "both categorical and numeric"),
        ({"first_year": 30}, "from 1700 to 2100"),
        ({"encoding": "utf-8"}, "are for files"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        dratio.read(table([1, 2]), **options)


def test_values_beside_the_table_are_told_to_join_it():
    with pytest.raises(InputError, match="must be a column of the table"):
        dratio.estimate(table([1, 2, 3]), None, ["5", "none", 3.0])


def test_columns_that_are_not_used_cause_no_warning_and_no_refusal(cli):
    rng = np.random.default_rng(0)
    odd = {f"q{k}": np.resize(case[0], 90).astype(str) for k, case in enumerate(UNCLEAR.values())}
    shared = {
        "x": rng.normal(size=90),
        "caseid": np.arange(90) + 1,
        "text": [f"a {k}" for k in range(90)],
    }
    sav("s.sav", [20, 35, 99] * 30, {99: "Refused"}, **shared, **odd)
    pd.DataFrame(shared).to_csv("t.csv", index=False)
    code, out, _ = cli("weights", "s.sav", "t.csv", *QUICK, "-o", "w.csv", "--json")
    result = json.loads(out)
    assert code == 0 and not result["warnings"] and result["verdict"] == "caution"
    twice = pd.DataFrame(np.column_stack([shared["x"]] * 3), columns=["x", "q", "q"])
    for pair in ((twice, "t.csv"), ("t.csv", twice), (dratio.read(twice, exclude=["q"]), twice)):
        assert learned(*pair)[0].encoding.names == ("x",)
