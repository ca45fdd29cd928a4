"""With margins, against the textbook formulas of survey sampling."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dratio
from tests.infer.people import people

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


def test_a_weighter_is_not_raked_again():
    model = dratio.DensityRatio(weight_bounds=(0.6, 1.4), balance_tol=0.5)
    found = dratio.estimate(SOURCE, MARGINS, ["y", "region"], weighter=model)
    weights = model.fit(SOURCE, X_target=MARGINS).weights_
    np.testing.assert_allclose(found.weights_["y"], weights)
    north = found.loc["region", "north"]
    assert north["estimate"] == pytest.approx(np.mean(weights * (SOURCE["region"] == "north")))
    assert north["estimate"] < 0.75 and north["high"] == pytest.approx(0.8)
    assert north["standard_error"] == 0
    assert found["estimate"].iloc[0] == pytest.approx(np.average(SOURCE["y"], weights=weights))


def test_a_total_under_design_weights_is_horvitz_and_thompsons():
    source = SOURCE.assign(w=10.0 + np.arange(400) % 7)
    found = dratio.estimate(source, None, "y", "region", sample_weight="w", statistic="total")
    terms = source["w"] * source["y"] * (source["region"] == "north")
    expected = [terms.sum(), terms.std() * 20]
    assert found.iloc[0, :2].tolist() == pytest.approx(expected, rel=0.005)
    assert found.attrs["design_effects"][0] == pytest.approx(1, abs=0.1)


def test_a_median_has_the_interval_of_the_order_statistics():
    row = dratio.estimate(SOURCE, None, "y", statistic="median").loc["y"]
    ranks = np.searchsorted(np.sort(SOURCE["y"]), row[["low", "estimate", "high"]].to_list())
    assert ranks.tolist() == pytest.approx([180, 199, 219], abs=1)


def test_a_function_gets_its_interval_from_replicates():
    def mean(table, weights):
        return np.average(table["y"], weights=weights)

    expected = dratio.estimate(SOURCE, MARGINS, "y").loc["y"]
    row = dratio.estimate(dd.from_pandas(SOURCE, 2), MARGINS, "y", statistic=mean).loc["y"]
    assert row["estimate"] == pytest.approx(expected["estimate"])
    assert row["standard_error"] == pytest.approx(expected["standard_error"], rel=0.12)


def test_a_difference_allows_for_the_clusters_that_groups_share():
    school = np.arange(400) % 40
    source = SOURCE.assign(y=SOURCE["y"] + np.random.default_rng(0).normal(0, 6, 40)[school])
    source["half"] = np.arange(400) // 200
    pairs = source.groupby(["half", school])["y"].mean()
    paired = stats.ttest_rel(pairs[1], pairs[0])
    row = dratio.estimate(source, None, "y", "half", cluster=school, versus=0).iloc[0]
    assert row[["low", "high"]].tolist() == pytest.approx(paired.confidence_interval(), abs=0.005)
    assert row["p_value"] == pytest.approx(paired.pvalue, abs=0.005)


def test_a_question_for_some_rows_keeps_the_weights_of_all():
    source = SOURCE.assign(y=SOURCE["y"].where(SOURCE["y"] > 2))
    weights = (SHARES / SOURCE["region"].value_counts())[SOURCE["region"]].to_numpy()
    expected = np.average(source["y"].dropna(), weights=weights[source["y"].notna()])
    found = dratio.estimate(source, MARGINS, "y", missing="drop")
    assert found.loc["y", "estimate"] == pytest.approx(expected)
    only_north = SOURCE.assign(y=SOURCE["y"].where(SOURCE["region"] == "north"))
    with (
        pytest.warns(dratio.DratioWarning, match='missing="drop"'),
        pytest.raises(dratio.InputError, match='missing="drop"'),
    ):
        dratio.estimate(only_north, MARGINS, "y")


def test_a_banner_is_in_percent_and_in_the_declared_order():
    size = pd.cut(SOURCE["y"], [-99, 0, 2, 99], labels=["small", "medium", "large"])
    source = SOURCE.assign(size=size, agrees=SOURCE["y"] > 1)
    banner = dratio.estimate(source, MARGINS, ["size", "agrees"], by=[[], ["region"]]).banner_
    shares = pd.crosstab(size, source["region"], normalize="columns")
    expected = 100 * np.column_stack([shares @ SHARES, shares])
    assert banner.loc["size"].index.tolist()[:3] == ["small, %", "medium, %", "large, %"]
    np.testing.assert_allclose(banner.loc["size"][:3], expected, atol=0.051)
    assert banner.iloc[-2].tolist() == [400, *source["region"].value_counts().sort_index()]
    assert banner.iloc[-3, 1] == round(
        100 * source["agrees"][source["region"] == "north"].mean(), 1
    )


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
def test_the_reports_header_does_not_follow_the_first_outcome(tmp_path):
    source = SOURCE.assign(
        few=SOURCE["y"].where((SOURCE["region"] == "south") | (SOURCE.index < 40))
    )
    found = dratio.estimate(source, MARGINS, ["few", "y"], report=tmp_path / "report.html")
    page, kish = (tmp_path / "report.html").read_text("utf-8"), np.mean(found.weights_["y"] ** 2)
    assert f'Kish design effect of the weights</th><td class="text">{kish:.2f}<' in page
    first, second = found.attrs["design_effects"]
    assert first > 3 * second and f"<td>{first:.2f}</td>" in page


def test_groups_that_were_weighted_apart_keep_their_weights():
    source = SOURCE.assign(state=np.where(SOURCE.index < 200, "a", "b"))
    cells = {"state": list("aabb"), "variable": "region", "level": ["north", "south"] * 2}
    margins = dratio.Margins(pd.DataFrame(cells | {"value": [0.8, 0.2, 0.3, 0.7]}))
    weighter = dratio.Grouped(dratio.DensityRatio(), by="state")
    found = dratio.estimate(source, margins, "y", "state", weighter=weighter)
    means = source.groupby(["state", "region"])["y"].mean() * [0.8, 0.2, 0.3, 0.7]
    np.testing.assert_allclose(found["estimate"], means.groupby("state").sum(), rtol=1e-6)


def test_grouped_weights_are_refused_for_other_rows_or_design_weights():
    source = SOURCE.assign(wave=SOURCE.index % 2, w=1 + SOURCE.index % 3)
    weighter = dratio.Grouped(by="wave").fit(source, X_target=MARGINS, sample_weight="w")
    found = dratio.estimate(source, None, "y", sample_weight="w", weighter=weighter)
    assert found["estimate"].item() == pytest.approx(weighter.weights_ @ source["y"] / 400)
    assert found.attrs["covariates"] == ["region", "wave"]
    for other in source.sort_values("y"), source[::-1], source.assign(wave=0):
        with pytest.raises(dratio.InputError, match="other rows"):
            dratio.estimate(other, None, "y", weighter=weighter)
    with pytest.raises(dratio.InputError, match="these design weights"):
        dratio.estimate(source, None, "y", sample_weight=4 - source["w"], weighter=weighter)


def test_weights_that_were_fitted_to_another_target_are_doubted():
    source = SOURCE.assign(y=SOURCE["y"] + 3 * (SOURCE["region"] == "south"))
    weighter = dratio.DensityRatio().fit(source, X_target=MARGINS)
    assert dratio.estimate(source, MARGINS, "y", weighter=weighter)["verdict"].item() == "good"
    other = dratio.Margins({"region": {"north": 0.4, "south": 0.6}})
    found = dratio.estimate(source, other, "y", weighter=weighter)
    assert found["verdict"].item() == "caution" and "this target" in found.attrs["concerns"][0]


def test_a_total_under_weights_with_a_mean_of_1_needs_the_population():
    weights = np.tile([0.0, 2.0], 200)
    asked = {"sample_weight": weights, "statistic": "total"}
    with pytest.raises(dratio.InputError, match="population="):
        dratio.estimate(SOURCE, None, "y", **asked)
    found = dratio.estimate(SOURCE, None, "y", **asked, population=4000)
    assert found["estimate"].item() == pytest.approx(10 * weights @ SOURCE["y"])
    assert found["n"].item() == 200


def test_a_wide_banner_is_stacked_and_a_function_must_give_one_number(tmp_path):
    source = SOURCE.assign(a=SOURCE.index % 8, b=SOURCE.index % 7)
    found = dratio.estimate(source, MARGINS, "y", [[], "a", "b"], report=tmp_path / "report.html")
    assert found.banner_.shape == (3, 16)
    assert (tmp_path / "report.html").read_text("utf-8").count("Base, unweighted") == 2
    with pytest.raises(dratio.InputError, match="one number"):
        dratio.estimate(SOURCE, MARGINS, "y", statistic=lambda _, weights: weights[:2])
