"""With margins, against the textbook formulas of survey sampling."""

import numpy as np
import pandas as pd
import pytest

import dratio
from tests.inference.people import people

SHARES = pd.Series({"north": 0.8, "south": 0.2})
MARGINS = dratio.Margins({"region": SHARES.to_dict()})
SOURCE = people(400, 0)[["region", "y"]]


def test_a_stratified_sample_has_the_stratified_variance():
    row = dratio.estimate(SOURCE, MARGINS, "y", strata="region").loc["y"]
    strata = SOURCE.groupby("region")["y"]
    assert row["estimate"] == pytest.approx(SHARES @ strata.mean())
    assert row["standard_error"] == pytest.approx(np.sqrt(SHARES**2 @ strata.sem() ** 2), rel=0.01)


def test_clusters_agree_with_the_jackknife():
    school = np.arange(400) % 40
    source = SOURCE.assign(y=SOURCE["y"] + np.random.default_rng(0).normal(0, 2, 40)[school])
    left = [SHARES @ source[school != k].groupby("region")["y"].mean() for k in range(40)]
    clustered = dratio.estimate(source, MARGINS, "y", cluster=school).loc["y", "standard_error"]
    assert clustered == pytest.approx(np.sqrt(39 * np.var(left)), rel=0.03)
    assert dratio.estimate(source, MARGINS, "y").loc["y", "standard_error"] < 0.6 * clustered


def test_a_group_that_is_a_margin_is_its_own_sample():
    found = dratio.estimate(SOURCE, MARGINS, "y", by="region").loc["y"]
    groups = SOURCE.groupby("region")["y"]
    np.testing.assert_allclose(found["estimate"], groups.mean())
    np.testing.assert_allclose(found["standard_error"], groups.sem(), rtol=0.01)


def test_rows_with_an_outcome_are_raked_by_themselves():
    source = SOURCE.assign(w=1.0 + np.arange(400) % 3)
    source.loc[(source["region"] == "north") & (source.index < 250), "y"] = np.nan
    with pytest.warns(dratio.DratioWarning, match="is missing in"):
        found = dratio.estimate(source, MARGINS, "y", sample_weight="w")
    complete = dratio.estimate(source.dropna(), MARGINS, "y", sample_weight="w")
    pd.testing.assert_frame_equal(found.iloc[:, :5], complete.iloc[:, :5], rtol=2e-3)


def test_an_outcome_among_the_margins_is_refused():
    with pytest.raises(dratio.InputError, match="the margins give it already"):
        dratio.estimate(SOURCE, MARGINS, "region")


def test_a_group_may_have_the_name_of_a_result():
    found = dratio.estimate(SOURCE.assign(n=SOURCE.index % 2), MARGINS, "y", by="n")
    assert found.reset_index()[["n_group", "n"]].to_numpy().tolist() == [[0, 200], [1, 200]]
