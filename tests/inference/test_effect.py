import numpy as np
import pytest

import dratio
from tests.inference.people import is_near, study

STUDY = study(500, 0)
ON_THE_TREATED = 1 + STUDY["x"][STUDY["z"] == 1].mean()


@pytest.fixture(scope="module")
def on_the_treated():
    return dratio.effect(STUDY, "z", "y").loc["y"]


def test_both_estimands_are_found(on_the_treated):
    on_everyone = dratio.effect(STUDY, "z", "y", "ATE").loc["y"]
    assert is_near(on_the_treated, ON_THE_TREATED) and is_near(on_everyone, 1 + STUDY["x"].mean())
    assert not is_near(on_everyone, ON_THE_TREATED)
    assert on_everyone["standard_error"] == pytest.approx(np.sqrt((1 + 0.25 * 4.8) / 500), rel=0.2)
    assert (on_everyone["n"], on_everyone["verdict"]) == (500, "good")


@pytest.mark.parametrize(
    ("labels", "treated"), [(("control", "active"), None), ((2, 1), 1), (("No", "Yes"), None)]
)
def test_the_treated_are_known_by_any_label(on_the_treated, labels, treated):
    found = dratio.effect(STUDY.assign(z=np.array(labels)[STUDY["z"]]), "z", "y", treated=treated)
    assert found.loc["y", "estimate"] == pytest.approx(on_the_treated["estimate"])


def test_a_guess_at_the_treated_and_gaps_are_warned_of():
    table = STUDY.assign(z=STUDY["z"] + 1.0)
    table.loc[:4, "z"] = np.nan
    table.loc[(table["x"] > 0.5) & (table.index % 2 == 0), "y"] = np.nan
    with pytest.warns(dratio.DratioWarning) as caught:
        found = dratio.effect(table, "z", "y").loc["y"]
    said = " ".join(str(each.message) for each in caught)
    assert "is '2' are taken for the treated" in said and "Left out 5 row" in said
    assert is_near(found, ON_THE_TREATED) and found["n"] == len(table.dropna())


def test_design_weights_choose_the_population():
    weights = np.where(STUDY["x"] > 0, 1.0, 4.0)
    found = dratio.effect(STUDY, "z", "y", "ATE", sample_weight=weights).loc["y"]
    assert is_near(found, 1 + np.average(STUDY["x"], weights=weights)) and not is_near(found, 1)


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
        ({}, {"estimand": "LATE"}, "'ATC' or 'ATO'"),
    ],
)
def test_bad_input_is_refused(changes, options, message):
    with pytest.raises(dratio.InputError, match=message):
        dratio.effect(STUDY.assign(**changes), "z", **{"outcome": "y"} | options)
