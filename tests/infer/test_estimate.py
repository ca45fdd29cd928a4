import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from tests.infer.people import is_near, people

SOURCE, WHOLE = people(300, 0), people(900, 1, center=0.5)
TARGET = WHOLE.drop(columns="y")


@pytest.fixture(scope="module")
def overall():
    return dratio.estimate(SOURCE, TARGET, "y")


def test_the_mean_and_its_error_are_near_those_of_the_true_model(overall):
    row = overall.loc["y"]
    assert list(overall) == ["estimate", "standard_error", "low", "high", "n", "verdict"]
    assert is_near(row, 2.5, 0.2) and abs(SOURCE["y"].mean() - 2.5) > 0.8
    efficient = np.sqrt(0.25 * np.exp(0.25) / 300 + 4.25 / 900)
    assert row["standard_error"] == pytest.approx(efficient, rel=0.15)
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * row["standard_error"], rel=0.03)
    assert (row["n"], row["verdict"]) == (300, "good")


def test_the_form_of_the_input_does_not_matter(overall):
    """An outcome in the target is no covariate, and a shuffled Series is matched by label."""
    lazy = dratio.estimate(dd.from_pandas(SOURCE, 3), dd.from_pandas(WHOLE, 4), "y")
    named = SOURCE.rename(index="row {}".format)
    beside = dratio.estimate(named.drop(columns="y"), TARGET, named["y"][::-1])
    pd.testing.assert_frame_equal(lazy, overall, rtol=1e-3)
    pd.testing.assert_frame_equal(beside, overall)


def test_a_cluster_gives_the_same_answer(overall, make_cluster):
    make_cluster(2, processes=False, protocol="tcp://")
    pd.testing.assert_frame_equal(dratio.estimate(SOURCE, TARGET, "y"), overall)


def test_arrays_work():
    columns = ["x", "other"]
    found = dratio.estimate(SOURCE[columns].values, TARGET[columns].values, SOURCE["y"].values)
    assert is_near(found.loc["outcome"], 2.5, 0.2)


@pytest.mark.parametrize("in_target", [True, False])
def test_groups_need_not_be_in_the_target(in_target):
    target = TARGET if in_target else TARGET.drop(columns="region")
    source = people(1200, 2)
    found = dratio.estimate(source, target, "y", by="region", columns=["x"]).loc["y"]
    assert is_near(found.loc["north"], 2, 0.3) and is_near(found.loc["south"], 3, 0.3)
    assert found["n"].to_dict() == source["region"].value_counts().to_dict()


def test_text_gives_shares_that_sum_to_one():
    def band(table):
        return pd.cut(table["y"], [-99, 1, 4, 99], labels=["low", "mid", "high"]).astype(str)

    source = SOURCE.assign(band=band(SOURCE), y=np.where(SOURCE["y"] > 2.5, "Yes", "No"))
    found = dratio.estimate(source, TARGET, ["band", "y"])
    for name, share in band(WHOLE).value_counts(normalize=True).items():
        assert is_near(found.loc["band", name], share, 0.06)
    assert is_near(found.loc["y", "Yes"], 0.5, 0.06)
    assert found["estimate"].groupby("outcome").sum().tolist() == pytest.approx([1, 1])


def test_missing_outcomes_are_counted_and_weighted_for():
    lost = (SOURCE["x"] > 0) & (np.arange(300) % 2 == 0)
    with pytest.warns(dratio.DratioWarning, match=f"missing in {lost.sum()} of 300"):
        found = dratio.estimate(SOURCE.assign(y=SOURCE["y"].mask(lost)), TARGET, "y")
    assert is_near(found.loc["y"], 2.5, 0.2) and found.loc["y", "n"] == 300 - lost.sum()
    assert found.attrs["missing"] == {"y": lost.sum()}


def test_counts_answer_as_their_rows_do():
    source, target = (table.assign(x=table["x"].round().clip(-1, 2)) for table in (SOURCE, TARGET))
    columns = ["x", "region"]
    cells = dratio.Counts(target.value_counts(columns).reset_index(), "count")
    found = [dratio.estimate(source, each, "y", columns=columns) for each in (cells, target)]
    pd.testing.assert_frame_equal(*found, rtol=0.03)


def test_copies_of_a_row_count_once_as_a_cluster():
    copies = SOURCE[:100].loc[np.repeat(np.arange(100), 4)].reset_index(names="person")
    copies["y"] += np.repeat(np.random.default_rng(0).normal(0, 5, 100), 4)
    alone = dratio.estimate(copies[::4], TARGET, "y", columns=["x"])
    clustered = dratio.estimate(copies, TARGET, "y", columns=["x"], cluster="person")
    assert clustered["standard_error"].item() == pytest.approx(
        alone["standard_error"].item(), rel=0.3
    )


@pytest.mark.filterwarnings("ignore::dratio.OverlapWarning")
def test_groups_with_one_row_or_none_get_no_interval():
    source, target = SOURCE.copy(), TARGET.copy()
    source.loc[0, "region"], source.loc[1, "region"] = "east", "abroad"
    target.loc[:3, "region"], target.loc[4:6, "region"] = "east", "west"
    with pytest.warns(dratio.DratioWarning) as caught:
        found = dratio.estimate(source, target, "y", by="region").loc["y"]
    odd = found.loc[["abroad", "east", "west"]]
    assert odd["n"].tolist() == [1, 1, 0]
    assert odd["estimate"].notna().tolist() == [False, True, False]
    assert odd["low"].isna().all() and set(odd["verdict"]) == {"unreliable"}
    assert is_near(found.loc["north"], 2, 0.35)
    assert any("west: the source has no such rows" in str(each.message) for each in caught)


def test_a_series_takes_no_role_from_the_column_with_its_name():
    found = dratio.estimate(SOURCE, TARGET, "y", by=SOURCE["x"] > 0.5)
    truths = WHOLE["y"].groupby(WHOLE["x"] > 0.5).mean()
    assert "x" in found.attrs["covariates"]
    assert (truths - SOURCE["y"].groupby(SOURCE["x"] > 0.5).mean()).max() > 0.5
    np.testing.assert_allclose(found["estimate"], truths, atol=0.15)


def test_weights_that_are_guessed_to_be_counts_are_warned_of():
    source = SOURCE.assign(x=SOURCE["x"].round().clip(-1, 2))[["x", "region", "y"]]
    cells = source.value_counts(["x", "region"]).reset_index()
    with pytest.warns(dratio.DratioWarning, match="taken for the counts.*dratio.Counts"):
        guessed = dratio.estimate(source, cells, "y", target_weight="count")
    pd.testing.assert_frame_equal(
        guessed, dratio.estimate(source, dratio.Counts(cells, "count"), "y")
    )


def test_a_target_of_one_row_gives_no_interval():
    with pytest.warns(dratio.DratioWarning, match="size is just one"):
        row = dratio.estimate(SOURCE, TARGET[:1], "y").loc["y"]
    assert row[["standard_error", "low", "high"]].isna().all() and row["verdict"] == "unreliable"


def test_a_total_and_a_quantile_are_the_targets():
    total = dratio.estimate(SOURCE, TARGET, "y", by="region", statistic="total")
    np.testing.assert_allclose(total["estimate"], WHOLE.groupby("region")["y"].sum(), rtol=0.06)
    quantile = dratio.estimate(SOURCE, TARGET, "y", statistic=0.75).loc["y"]
    assert is_near(quantile, WHOLE["y"].quantile(0.75), 0.25)


def test_a_fitted_weighter_answers_with_or_without_its_target():
    model = dratio.ULSIF(n_centers=20).fit(SOURCE[["x"]], X_target=TARGET[["x"]])
    given, kept = (dratio.estimate(SOURCE, t, "y", weighter=model) for t in (TARGET, None))
    assert given.loc["y", "estimate"] == pytest.approx(
        np.average(SOURCE["y"], None, model.weights_)
    )
    pd.testing.assert_frame_equal(given, kept, rtol=1e-6)
    with pytest.raises(dratio.InputError, match="fitted to other rows"):
        dratio.estimate(SOURCE[::-1], None, "y", weighter=model)
    with pytest.raises(dratio.InputError, match="not fitted with these design weights"):
        dratio.estimate(SOURCE, None, "y", weighter=model, sample_weight=1.0 + SOURCE.index % 2)


def test_groups_that_only_the_target_has_are_answered_by_one_model():
    week = np.digitize(TARGET["x"], [0, 1])
    far = TARGET[:50].assign(x=TARGET["x"] + 30, week=3)
    found = dratio.estimate(SOURCE, pd.concat([TARGET.assign(week=week), far]), "y", by="week")
    np.testing.assert_allclose(found["estimate"][:3], WHOLE["y"].groupby(week).mean(), atol=0.2)
    assert found["verdict"].tolist() == ["caution"] * 3 + ["unreliable"] and not found.weights_
    assert found["standard_error"].isna().tolist() == [False] * 3 + [True]


@pytest.mark.parametrize("is_useful", [True, False])
def test_labelled_rows_correct_a_concept_drift(is_useful):
    """The outcome is 1 higher in the target. A useless model leaves the labels' own interval."""
    source = SOURCE if is_useful else SOURCE.assign(y=-SOURCE["y"])
    labelled = WHOLE[:100].assign(y=WHOLE["y"] + 1)
    row = dratio.estimate(source, TARGET, "y", labelled=labelled).loc["y"]
    if is_useful:
        assert is_near(row, WHOLE["y"].mean() + 1, 0.15) and row["n"] == 100
    else:
        assert row["estimate"] == pytest.approx(labelled["y"].mean())
        assert row["standard_error"] == pytest.approx(labelled["y"].sem(), rel=0.03)


def test_labelled_rows_are_refused_with_an_outcome_that_is_no_column():
    with pytest.raises(dratio.InputError, match="given as values"):
        dratio.estimate(SOURCE, TARGET, SOURCE["y"] > 0, labelled=WHOLE[:100])


def test_labelled_rows_count_by_the_targets_weights():
    whole = WHOLE.assign(w=np.where(WHOLE["other"] > 0, 4.5, 0.5))
    whole["y"] += 2 * (whole["other"] > 0)
    target, truth = whole.drop(columns="y"), np.average(whole["y"], weights=whole["w"])
    found = dratio.estimate(SOURCE, target, "y", target_weight="w", labelled=whole[:200])
    assert is_near(found.loc["y"], truth, 0.2) and truth - whole["y"].mean() > 0.6


def test_negative_weights_subtract_a_background():
    """Each side holds a background, and as many like it with the weight -1."""

    def mixed(signal, seed):
        noise = people(len(signal) // 2, seed, center=-0.5)
        noise = noise.assign(y=noise["y"] - 3, w=np.resize([1.0, -1.0], len(noise)))
        return pd.concat([signal.assign(w=1.0), noise], ignore_index=True)

    source, target = mixed(people(800, 2), 3), mixed(WHOLE, 4).drop(columns="y")
    row = dratio.estimate(source, target, "y", sample_weight="w", target_weight="w").loc["y"]
    assert is_near(row, 2.5, 0.3)
    plain, weights = (
        dratio.estimate(source, None, "y", sample_weight="w").loc["y"],
        source["w"] / 800,
    )
    assert plain["estimate"] == pytest.approx(weights @ source["y"])
    errors = weights * (source["y"] - plain["estimate"])
    assert plain["standard_error"] == pytest.approx(np.sqrt(errors @ errors), rel=0.01)


def test_a_constant_outcome_is_its_own_mean():
    found = dratio.estimate(SOURCE.assign(y=7.5, never=0), TARGET, ["y", "never"])
    assert found.loc["y", ["estimate", "low", "high"]].tolist() == pytest.approx([7.5] * 3)
    assert found.loc["never", "estimate"] == 0 and 0.005 < found.loc["never", "high"] < 0.04
    assert set(found["verdict"]) == {"caution"}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"columns": ["x", "y"]}, "'y' is the outcome, so it cannot be a covariate"),
        ({"y": np.nan}, {}, "missing in every row"),
        ({"y": "NA"}, {}, "missing in every row"),
        ({"y": np.inf}, {}, "inf"),
        ({"y": pd.Timestamp(0)}, {}, "holds dates"),
        ({"y": [f"text {i}" for i in range(300)]}, {}, "has 300 levels"),
        ({}, {"outcome": "pay"}, "no column 'pay'"),
        ({}, {"outcome": np.ones(4)}, "each of the 300 rows"),
        ({}, {"outcome": []}, "no outcome"),
        ({}, {"by": "y"}, "both an outcome"),
        ({}, {"versus": "north"}, "`by`, which is not given"),
        ({}, {"by": "region", "versus": "west"}, "which has 'north', 'south'"),
        ({}, {"statistic": 90}, "statistic=90"),
        ({}, {"weighter": dratio.KMM}, "not one of dratio's estimators"),
        ({}, {"labelled": TARGET}, "no column 'y' in the labelled table"),
        ({}, {"labelled": WHOLE, "statistic": "median"}, "means, shares and totals"),
        ({}, {"labelled": WHOLE, "target_weight": np.ones(900)}, "need their target_weight"),
        ({}, {"level": 95}, "level=95"),
        ({"c": 1}, {"cluster": "c"}, "only one cluster"),
        ({"c": [None, *range(299)]}, {"cluster": "c"}, "first in row 1"),
    ],
)
def test_bad_input_is_refused(changes, options, message):
    with pytest.raises(dratio.InputError, match=message):
        dratio.estimate(SOURCE.assign(**changes), TARGET, **{"outcome": "y"} | options)
