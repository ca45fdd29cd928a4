import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import Counts, DratioWarning, InputError

AGES = ["18-29", "30-44", "45-59", "60+"]
CELLS = pd.DataFrame(
    {
        "age": np.repeat(AGES, 2),
        "sex": ["f", "m"] * 4,
        "n": [601, 640, 750, 733, 760, 712, 1003, 797],
    }
)
ROWS = CELLS.loc[CELLS.index.repeat(CELLS["n"]), ["age", "sex"]]


@pytest.fixture(scope="module")
def poll():
    rng = np.random.default_rng(0)
    ages = rng.choice(AGES, 300, p=[0.4, 0.3, 0.2, 0.1])
    return pd.DataFrame({"age": ages, "sex": rng.choice(["f", "m"], 300, p=[0.6, 0.4])})


def old_share(poll, model):
    return np.average(poll["age"] == "60+", weights=model.weights_)


@pytest.mark.parametrize(
    "make",
    [
        dratio.DensityRatio,
        dratio.KMM,
        dratio.KMM.paper,
        dratio.ULSIF,
        dratio.KLIEP,
        dratio.ClassifierRatio,
        dratio.KDERatio,
        lambda: dratio.EnsembleKMM(n_members=7),
        lambda: dratio.Ensemble(dratio.ULSIF(), n_members=3),
    ],
)
def test_the_weights_are_those_of_the_expanded_rows(poll, make):
    counted = make().fit(poll, X_target=Counts(CELLS, "n"))
    np.testing.assert_allclose(counted.weights_, make().fit(poll, X_target=ROWS).weights_, 1e-4)


def test_the_checks_and_the_interval_are_those_of_the_expanded_rows(poll):
    counted, expanded = (dratio.KMM().fit(poll, X_target=t) for t in (Counts(CELLS, "n"), ROWS))
    assert counted.summary().verdict == expanded.summary().verdict != "no shift"
    assert counted.shift_test().p_value == expanded.shift_test().p_value
    assert counted.diagnostics_["n_target"] == len(ROWS)
    y = (poll["age"] == "60+") + np.random.default_rng(1).normal(size=len(poll))
    errors = [model.weighted_mean(y).standard_error for model in (counted, expanded)]
    assert errors[0] == pytest.approx(errors[1], 1e-4)


def test_a_billion_people_cost_no_more_than_their_cells(poll, tmp_path):
    CELLS.assign(n=CELLS["n"] * 10**6).to_csv(tmp_path / "census.csv", index=False)
    model = dratio.KMM().fit(poll, X_target=Counts(tmp_path / "census.csv", "n"))
    assert model.diagnostics_["n_target"] == len(ROWS) * 10**6
    assert old_share(poll, model) == pytest.approx(0.3, abs=0.03)


def test_cells_given_as_design_weights_are_recognised(poll):
    with pytest.warns(DratioWarning, match="counts of 5,996 people.*Counts"):
        model = dratio.KMM().fit(poll, X_target=CELLS, target_weight="n")
    assert model.diagnostics_["n_target"] == len(ROWS)
    with pytest.warns(DratioWarning, match="exact shares.*Counts"):
        model.fit(poll, X_target=CELLS.assign(n=CELLS["n"] / len(ROWS)), target_weight="n")
    assert old_share(poll, model) == pytest.approx(0.3, abs=0.03)
    with pytest.warns(DratioWarning, match="survey of 8 people.*Counts"):
        model.fit(poll[["age"]], X_target=CELLS, target_weight="n")


def test_cells_given_without_their_counts_are_refused(poll):
    with pytest.raises(InputError, match=r"'n' of the target looks like.*--target-counts"):
        dratio.KMM().fit(poll, X_target=CELLS)


@pytest.mark.parametrize("measured", [False, True])
def test_a_survey_with_whole_weights_is_still_a_survey(poll, measured):
    rng = np.random.default_rng(2)
    survey = ROWS.sample(200, random_state=0).assign(w=rng.integers(50, 500, 200))
    if measured:
        poll, survey = (frame.assign(x=rng.normal(size=len(frame))) for frame in (poll, survey))
    model = dratio.KMM().fit(poll, X_target=survey, target_weight="w")
    assert model.diagnostics_["n_target"] == 200
    assert not any("Counts" in line for line in model.notes_)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (CELLS["n"] / len(ROWS), "look like shares"),
        (-CELLS["n"], "negative"),
        (0 * CELLS["n"], "zero"),
    ],
)
def test_what_are_not_counts_is_refused(poll, counts, message):
    with pytest.raises(InputError, match=message):
        dratio.KMM().fit(poll, X_target=Counts(CELLS.assign(n=counts), "n"))
