import re

import numpy as np
import pandas as pd
import pytest

import dratio
from tests.infer.people import is_near, study

STUDY = study(500, 0)
ON_THE_TREATED = 1 + STUDY["x"][STUDY["z"] == 1].mean()


@pytest.fixture(scope="module")
def on_the_treated():
    return dratio.effect(STUDY, "z", "y").loc["y"]


def test_both_estimands_are_found(on_the_treated):
    on_everyone = dratio.effect(STUDY, "z", "y", "ATE").loc["y"]
    assert is_near(on_the_treated, ON_THE_TREATED, 0.15)
    assert is_near(on_everyone, 1 + STUDY["x"].mean(), 0.15)
    assert ON_THE_TREATED - 1 - STUDY["x"].mean() > 0.35
    assert on_everyone["standard_error"] == pytest.approx(np.sqrt((1 + 0.25 * 4.8) / 500), rel=0.2)
    assert (on_everyone["n"], on_everyone["verdict"]) == (500, "good")


@pytest.mark.parametrize(
    ("labels", "treated"), [(("control", "active"), None), ((2, 1), 1), (("No", "Yes"), None)]
)
def test_the_treated_are_known_by_any_label(on_the_treated, labels, treated):
    found = dratio.effect(STUDY.assign(z=np.array(labels)[STUDY["z"]]), "z", "y", treated=treated)
    assert found.loc["y", "estimate"] == pytest.approx(on_the_treated["estimate"])


def test_the_treated_are_not_guessed_and_missing_values_are_warned_of():
    table = STUDY.assign(z=STUDY["z"] + 1.0)
    table.loc[:4, "z"] = np.nan
    table.loc[(table["x"] > 0.5) & (table.index % 2 == 0), "y"] = np.nan
    with pytest.raises(dratio.InputError, match="do not say who was treated"):
        dratio.effect(table, "z", "y")
    with pytest.warns(dratio.DratioWarning) as caught:
        found = dratio.effect(table, "z", "y", treated=2).loc["y"]
    said = " ".join(str(each.message) for each in caught)
    assert "Left out 5 row" in said
    assert is_near(found, ON_THE_TREATED, 0.15) and found["n"] == len(table.dropna())


def test_design_weights_choose_the_population():
    weights = np.where(STUDY["x"] > 0, 1.0, 4.0)
    found = dratio.effect(STUDY, "z", "y", "ATE", sample_weight=weights).loc["y"]
    assert is_near(found, 1 + np.average(STUDY["x"], weights=weights), 0.2)


def test_the_untreated_and_the_overlap_are_populations_too(on_the_treated):
    on_the_untreated = dratio.effect(STUDY, "z", "y", "ATC").loc["y"]
    assert is_near(on_the_untreated, 1 + STUDY["x"][STUDY["z"] == 0].mean(), 0.15)
    table = study(1500, 2).query("x > -0.5 or z == 0 or other > 1")
    chance = (0.15 + 0.6 / (1 + np.exp(-2 * table["x"]))).to_numpy()
    kept = np.where((table["x"] > -0.5) | (table["other"] > 1), chance, 0)
    truth = 1 + np.average(table["x"], weights=kept * (1 - chance))
    assert is_near(dratio.effect(table, "z", "y", "ATO").loc["y"], truth, 0.1)
    assert truth - 1 - table["x"].mean() > 0.2


def test_the_arms_means_the_weights_and_the_report(tmp_path):
    found = dratio.effect(STUDY, "z", "y", report=tmp_path / "report.html")
    row, arms, weights = found.loc["y"], STUDY.groupby("z")["x"], found.weights_["y"]
    assert row["mean_treated"] == pytest.approx(STUDY["y"][STUDY["z"] == 1].mean())
    assert row["mean_treated"] - row["mean_untreated"] == pytest.approx(row["estimate"])
    assert found.attrs["covariates"] == ["x", "other", "region"] and row["p_value"] < 1e-20
    weighted = (STUDY["x"] * weights).groupby(STUDY["z"]).sum() / weights.groupby(STUDY["z"]).sum()
    before, after = (
        np.diff(m).item() / arms.var(ddof=0).mean() ** 0.5 for m in (arms.mean(), weighted)
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    differences = re.search(r"<th>x</th>(.*?)</tr>", page)[1].split("</td>")[2::3]
    assert differences == [f"<td>{before:.2f}", f"<td>{after:.2f}"]
    assert before > 0.6 and abs(after) < 0.15 and "z is 1" in page and "love plot" in page


def _trial(events, sizes):
    """Arms with these numbers of events, and a covariate that does not matter."""
    outcome = np.concatenate([np.arange(n) < k for k, n in zip(events, sizes, strict=True)])
    return pd.DataFrame({"z": np.repeat([1, 0], sizes), "y": 1 * outcome, "x": 0.0})


def test_ratios_and_the_e_value_are_those_of_a_two_by_two_table():
    table = _trial((120, 120), (300, 600))
    ratio, odds = (
        dratio.effect(table, "z", "y", scale=s).loc["y"] for s in ("ratio", "odds_ratio")
    )
    katz, woolf = 2 / 120 - 1 / 300 - 1 / 600, 2 / 120 + 1 / 180 + 1 / 480
    for row, value, variance in (ratio, 2, katz), (odds, 8 / 3, woolf):
        expected = value * np.exp(np.array([0, -1.96, 1.96]) * variance**0.5)
        assert row[["estimate", "low", "high"]].tolist() == pytest.approx(expected, rel=0.015)
        assert row["e_value"] == pytest.approx(2 + 2**0.5, rel=0.01)


def test_an_arm_with_no_event_leaves_an_interval_that_holds_zero():
    row = dratio.effect(_trial((0, 15), (100, 1000)), "z", "y").loc["y"]
    assert row[["low", "high"]].tolist() == pytest.approx(
        [-0.0246, 0.0225], abs=0.002
    )  # Newcombe's
    assert row["p_value"] > 0.05


def test_groups_get_effects_and_a_test_that_they_differ():
    """The series is named x, and x stays a covariate."""
    table = STUDY.assign(same=STUDY["y"] - STUDY["z"] * STUDY["x"])
    found = dratio.effect(table, "z", ["y", "same"], by=table["x"] > 0)
    treated = table["x"][table["z"] == 1]
    truths = [*(1 + treated.groupby(treated > 0).mean()), 1, 1]
    np.testing.assert_allclose(found["estimate"], truths, atol=0.2)
    tests = found.attrs["heterogeneity"]
    assert tests["y"] < 1e-6 and tests["same"] > 0.05 and "x" in found.attrs["covariates"]


def test_a_covariate_that_holds_the_outcome_is_named():
    with pytest.raises(dratio.InputError, match="covariate 'y' all but determines"):
        dratio.effect(STUDY, "z", STUDY["y"] > 2)
    with pytest.warns(dratio.OverlapWarning):
        found = dratio.effect(STUDY, "z", STUDY["y"] > 2, columns=["x", "y"])
    assert found["verdict"].item() == "unreliable" and "y" in found.attrs["covariates"]


def test_labels_in_another_order_than_the_tables_are_refused():
    shuffled = STUDY.sample(frac=1, random_state=0)
    table, fresh = shuffled.drop(columns="y"), pd.Series(shuffled["y"].to_numpy())
    with pytest.raises(dratio.InputError, match=r"outcome.*another order.*to_numpy\(\)"):
        dratio.effect(table, "z", fresh)
    assert is_near(dratio.effect(table, "z", fresh.to_numpy()).iloc[0], ON_THE_TREATED, 0.15)


def test_poor_overlap_is_named():
    """Nobody with a low x is treated, which matters only for the effect on everyone."""
    table = STUDY.assign(z=STUDY["z"] * (STUDY["x"] > -0.2))
    with pytest.warns(dratio.OverlapWarning, match="the treated as the source.*'x'"):
        found = dratio.effect(table, "z", "y", "ATE")
    assert found.loc["y", "verdict"] == "unreliable"
    assert dratio.effect(table, "z", "y").loc["y", "verdict"] != "unreliable"


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"z": 1}, {}, "two values, and it has 1: '1'"),
        ({"z": np.arange(500) % 3}, {}, "it has 3: '0', '1', '2'"),
        ({"z": np.arange(500) == 0}, {}, "Among the treated, 1 row"),
        ({}, {"treated": "yes"}, "no value 'yes'"),
        ({}, {"columns": ["x", "z"]}, "'z' is the treatment"),
        ({}, {"outcome": "z"}, "both the treatment and an outcome"),
        ({}, {"estimand": "LATE"}, "'ATC', 'ATO'"),
    ],
)
def test_bad_input_is_refused(changes, options, message):
    with pytest.raises(dratio.InputError, match=message):
        dratio.effect(STUDY.assign(**changes), "z", **{"outcome": "y"} | options)


@pytest.mark.filterwarnings("ignore:The 800 rows are copies")
def test_negative_design_weights_subtract_rows():
    """Rows with another effect come twice, with the weights 1 and -1."""
    other = study(150, 5).eval("y = y + 4 * z")
    table = pd.concat([STUDY.assign(w=1.0), other.assign(w=1.0), other.assign(w=-1.0)])
    found = dratio.effect(table.reset_index(drop=True), "z", "y", sample_weight="w").loc["y"]
    assert is_near(found, ON_THE_TREATED, 0.4)
