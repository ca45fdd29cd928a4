"""Banners: their letters, bases and options, and the workbook that a client gets."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from scipy import stats

import dratio
from dratio import estimate

RNG = np.random.default_rng(0)


def test_letters_are_welchs_tests_for_equal_weights():
    group = np.repeat(list("abcde"), [200, 150, 120, 60, 20])
    poll = pd.DataFrame({"g": group})
    for k in range(6):
        poll[f"y{k}"] = RNG.normal(size=len(poll)) + 0.12 * pd.factorize(group)[0]
    found = estimate(poll, None, list(poll)[1:], [[], ["g"]]).xs("g", level="variable")
    assert found["higher_than"].str.len().sum() > 5
    for (outcome, name), row in found.iterrows():
        values = dict(list(poll.groupby("g")[outcome]))
        tests = {k: stats.ttest_ind(values[name], values[k], equal_var=False) for k in "abcd"}
        lower = [k.upper() for k, own in tests.items() if own.pvalue < 0.05 < own.statistic]
        assert row["higher_than"].split() == ([] if name == "e" else lower)
        assert row["letter"] == name.upper()


def test_letters_allow_for_clusters_and_bases_for_weights():
    rng = np.random.default_rng(1)
    poll = pd.DataFrame({"town": np.arange(1200) // 40, "w": rng.uniform(0.2, 3, 1200)})
    poll["side"] = poll["town"] % 2
    poll["y"] = np.tile([-3, -2.6, 3, 3.4, 0, 0.4], 5)[poll["town"]] + rng.normal(0, 0.1, 1200)
    asked = {"by": [[], ["side"]], "sample_weight": "w"}
    assert estimate(poll, None, "y", **asked)["higher_than"].tolist() == ["", "", "A"]
    found = estimate(poll, None, "y", cluster="town", **asked)
    assert found["higher_than"].tolist() == ["", "", ""]
    kish = poll["w"].sum() ** 2 / (poll["w"] ** 2).sum()
    assert found.banner_.loc[("y", "Base, effective")].iloc[0] == round(kish)


@pytest.mark.parametrize("mark", [";", "|", ", "])
@pytest.mark.parametrize("options", [("bus", "car", "foot"), ("1", "2", "3")])
def test_a_select_all_question_has_a_share_for_each_option(mark, options):
    ticks = np.random.default_rng(2).random((300, 3)) < [0.7, 0.4, 0.1]
    poll = pd.DataFrame({"mode": [mark.join(np.compress(row, options)) or None for row in ticks]})
    found = estimate(poll, None, "mode", [[]]).droplevel([0, 2, 3])["estimate"]
    assert found.to_dict() == pytest.approx(
        dict(zip(options, ticks[ticks.any(axis=1)].mean(axis=0), strict=True))
    )


def test_a_report_hides_rare_options_and_not_rare_combinations(tmp_path):
    poll = pd.DataFrame({"q": ["bus", "bus;car"] * 40 + ["car", "bus;yacht"], "wave": 1.0})
    found = estimate(poll, None, "q", [[], ["wave"], ["wave"]], report=tmp_path / "report.html")
    assert found.banner_.columns.tolist() == [("Total", "All"), ("wave", "1")]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "car, %" in page and "yacht" not in page


def test_answers_with_a_comma_stay_whole():
    answers = ["No", "No, never", "Yes", "Yes, often", "Yes, sometimes"]
    found = estimate(pd.DataFrame({"q": answers * 20}), None, "q")
    assert found.index.get_level_values("level").tolist() == answers
    lists = dratio.read(pd.DataFrame({"q": ["a", "b", "a;b"] * 20}), categorical=["q"])
    assert len(estimate(lists, None, "q")) == 3


def test_a_category_that_nobody_chose_has_a_share_of_zero():
    scale = pd.Categorical(["low", "high"] * 50, ["low", "middle", "high"])
    found = estimate(pd.DataFrame({"q": scale}), None, "q").loc["q"]
    assert list(found["estimate"].items()) == [("low", 0.5), ("middle", 0), ("high", 0.5)]
    assert 0.02 < found.loc["middle", "high"] < 0.05


@pytest.fixture
def poll(cli):
    rng, n = np.random.default_rng(3), 400
    table = pd.DataFrame({"sex": rng.choice([1.0, 2, 9], n, p=[0.57, 0.4, 0.03])})
    table["q1"] = np.where(rng.random(n) < 0.2 + 0.4 * (table["sex"] == 2), 1, 3.0)
    table.loc[:19, "q1"] = 9
    table["trust"] = rng.integers(1, 6, n) * 1.0
    table["q2_1"], table["q2_2"] = (np.where(rng.random(n) < p, 1, np.nan) for p in (0.7, 0.3))
    table["member"] = 1.0 * (rng.random(n) < 0.4)
    labels = {
        "sex": {1: "Woman", 2: "Man", 9: "Refused"},
        "q1": {1: "=Agree", 2: "Neither", 3: "Disagree", 9: "Refused"},
        "trust": {1: "None", 5: "Complete"},
        "member": {1: "Ticked"},
        "q2_1": {1: "Ticked"},
        "q2_2": {1: "Ticked"},
    }
    titles = {"q1": "Is <it> good?", "q2_1": "How do you go? Bus", "q2_2": "How do you go? Car"}
    pyreadstat.write_sav(
        table,
        "poll.sav",
        column_labels=titles | {"sex": "Your sex"},
        variable_value_labels=labels,
        missing_ranges={"sex": [9], "q1": [9]},
    )
    with open("margins.csv", "w") as file:
        file.write("variable,level,value\nsex,Woman,50\nsex,Man,50\n")
    return table


def test_one_command_gives_a_workbook_that_can_be_sent_out(poll, cli):
    command = "estimate poll.sav --margins margins.csv --outcome q1 q2_1 q2_2 trust --banner sex"
    code, out, _ = cli(*command.split(), "-o", "all.xlsx")
    assert code == 0 and "(missing)" in out and "**" in out
    assert cli(*command.split(), "--hide-missing", "-o", "banner.xlsx")[0] == 0
    book = openpyxl.load_workbook("banner.xlsx")
    sheet = book["Tables"]
    rows = list(sheet.values)
    assert [row[1:] for row in rows[:3]] == [
        ("Total", "Your sex", None),
        ("All", "Woman", "Man"),
        (None, "A", "B"),
    ]
    assert sheet.freeze_panes == "B4" and sheet.print_title_rows == "$1:$3"
    answered = poll[poll["q1"] != 9]
    agree = (answered["q1"] == 1).groupby(poll["sex"])
    assert rows[3][0] == "Is <it> good?" and rows[4][1:] == (380, *agree.size()[:2])
    assert rows[6][0] == "=Agree" and sheet["A7"].data_type == "s"
    assert rows[6][2:] == tuple((100 * agree.mean()[:2]).round(1))
    assert rows[7] == (None, None, None, "A") and rows[8] == ("Neither", 0, 0, 0)
    labels = [row[0] for row in rows]
    women = poll[(poll["sex"] == 1) & poll[["q2_1", "q2_2"]].notna().any(axis=1)]
    assert labels.index("Bus") == labels.index("How do you go?") + 3 and "Refused" not in labels
    assert rows[labels.index("Bus")][2] == round(100 * women["q2_1"].notna().mean(), 1)
    numbers = [x for own in book for row in own.values for x in row if isinstance(x, float)]
    assert all(round(x, 3) == x for x in numbers)
    assert "A" in [
        row["higher_than"] for row in json.loads(cli(*command.split(), "--json")[1])["table"]
    ]


@pytest.mark.filterwarnings("ignore:Only some values")
def test_columns_that_are_labelled_at_some_codes_take_any_role(poll):
    found = estimate("poll.sav", None, ["member", "trust"], [[], ["trust"], ["member"]])
    assert found["estimate"].iloc[0] == pytest.approx(poll["member"].mean())
    groups = found.banner_.columns.get_level_values(1).tolist()
    assert groups == ["All", "None", "2", "3", "4", "Complete", "0", "Ticked"]
    by = estimate("poll.sav", None, "member", "trust")["estimate"]
    np.testing.assert_allclose(by, poll.groupby("trust")["member"].mean())
    effect = dratio.effect("poll.sav", "member", "trust", columns=["sex"])
    assert effect["mean_treated"].item() == pytest.approx(poll["trust"][poll["member"] == 1].mean())


@pytest.mark.filterwarnings("ignore:Only some values")
@pytest.mark.parametrize("first", [0, 8])
def test_a_scale_with_labelled_ends_keeps_its_order_as_categories(first, tmp_path):
    table = pd.DataFrame({"q": np.resize([first, 2.0, 9, 10, 11], 50)})
    labels = {"q": {0: "None", 11: "All"}}
    pyreadstat.write_sav(table, str(path := tmp_path / "q.sav"), variable_value_labels=labels)
    levels = estimate(dratio.read(path, categorical=["q"]), None, "q").loc["q"].index
    assert list(map(str, levels)) == ["None", "2", *["8"][:first], "9", "10", "All"]


def test_a_wide_banner_goes_on_in_further_sheets(tmp_path):
    poll = pd.DataFrame({"a": np.arange(600) % 12, "b": np.arange(600) // 30, "y": RNG.random(600)})
    estimate(poll, None, "y", [[], ["a"], ["b"]]).write_banner(tmp_path / "wide.xlsx")
    sheets = [own for own in openpyxl.load_workbook(tmp_path / "wide.xlsx") if "Tab" in own.title]
    letters = [cell.value for own in sheets for cell in own[3][2:]]
    assert len(set(letters)) == 32 and letters[-1] == "AF"
    assert all(own["B2"].value == "All" for own in sheets)


def test_the_weighting_report_and_the_weights_can_be_sent_out(poll, cli):
    command = "weights poll.sav --margins margins.csv --weight-bounds 0.5 3 --total 8000 -o w.sav"
    assert cli(*command.split(), "--report", "report.html")[0] == 0
    table, about = pyreadstat.read_sav("w.sav")
    assert about.column_names_to_labels["weight"] == "Weight to the target"
    assert about.original_variable_types["weight"].endswith(".6")
    with open("report.html", encoding="utf-8") as file:
        top, _, rest = file.read().partition("<h2>")
    size = table["weight"].sum() ** 2 / (table["weight"] ** 2).sum()
    assert f"\u00b1{196 * np.sqrt(0.25 / size):.1f} points" in top and "sum to 8,000" in top
    assert "above 3 times the mean (rows at that bound: 0)" in top and "Your sex" in top
    assert rest.index("<h3>Your sex") < rest.index(">Woman<") < rest.index(">Man<")


def test_boxes_that_each_hold_their_own_code_are_one_question():
    is_ticked = np.random.default_rng(0).random((200, 3)) < [0.3, 0.5, 0.2]
    names = ["q5_1", "q5_2", "q5_3"]
    poll = pd.DataFrame(np.where(is_ticked, [1, 2, 3], np.nan), columns=names).assign(w=1.0)
    found = dratio.estimate(poll, None, names, sample_weight="w", missing="drop")
    np.testing.assert_allclose(found["estimate"], is_ticked[is_ticked.any(axis=1)].mean(axis=0))
