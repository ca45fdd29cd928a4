import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from tests.inference.people import is_near, people

SOURCE, WHOLE = people(300, 0), people(900, 1, center=0.5)
TARGET = WHOLE.drop(columns="y")


@pytest.fixture(scope="module")
def overall():
    return dratio.estimate(SOURCE, TARGET, "y")


def test_the_mean_and_its_error_are_near_those_of_the_true_model(overall):
    row = overall.loc["y"]
    assert list(overall) == ["estimate", "standard_error", "low", "high", "n", "verdict"]
    assert is_near(row, 2.5) and abs(SOURCE["y"].mean() - 2.5) > 0.8
    efficient = np.sqrt(0.25 * np.exp(0.25) / 300 + 4.25 / 900)
    assert row["standard_error"] == pytest.approx(efficient, rel=0.15)
    assert row["high"] - row["low"] == pytest.approx(2 * 1.96 * row["standard_error"], rel=0.03)
    assert (row["n"], row["verdict"]) == (300, "good")


def test_the_form_of_the_input_does_not_matter(overall):
    """An outcome in the target is no covariate, and a shuffled Series is matched by label."""
    lazy = dratio.estimate(dd.from_pandas(SOURCE, 3), dd.from_pandas(WHOLE, 4), "y")
    with pytest.warns(dratio.DratioWarning, match="matched by label"):
        beside = dratio.estimate(SOURCE.drop(columns="y"), TARGET, SOURCE["y"][::-1])
    pd.testing.assert_frame_equal(lazy, overall, rtol=1e-3)
    pd.testing.assert_frame_equal(beside, overall)


def test_a_cluster_gives_the_same_answer(overall, make_cluster):
    make_cluster(2, processes=False, protocol="tcp://")
    pd.testing.assert_frame_equal(dratio.estimate(SOURCE, TARGET, "y"), overall)


def test_arrays_work():
    columns = ["x", "other"]
    found = dratio.estimate(SOURCE[columns].values, TARGET[columns].values, SOURCE["y"].values)
    assert is_near(found.loc["outcome"], 2.5)


@pytest.mark.parametrize("in_target", [True, False])
def test_groups_need_not_be_in_the_target(in_target):
    target = TARGET if in_target else TARGET.drop(columns="region")
    found = dratio.estimate(SOURCE, target, "y", by="region", columns=["x"]).loc["y"]
    assert is_near(found.loc["north"], 2) and is_near(found.loc["south"], 3)
    assert found["n"].to_dict() == SOURCE["region"].value_counts().to_dict()


def test_text_gives_shares_that_sum_to_one():
    def band(table):
        return pd.cut(table["y"], [-99, 1, 4, 99], labels=["low", "mid", "high"]).astype(str)

    source = SOURCE.assign(band=band(SOURCE), y=np.where(SOURCE["y"] > 2.5, "Yes", "No"))
    found = dratio.estimate(source, TARGET, ["band", "y"])
    for name, share in band(WHOLE).value_counts(normalize=True).items():
        assert is_near(found.loc["band", name], share)
    assert is_near(found.loc["y", "Yes"], 0.5)
    assert found["estimate"].groupby("outcome").sum().tolist() == pytest.approx([1, 1])


def test_missing_outcomes_are_counted_and_weighted_for():
    lost = (SOURCE["x"] > 0) & (np.arange(300) % 2 == 0)
    with pytest.warns(dratio.DratioWarning, match=f"missing in {lost.sum()} of 300"):
        found = dratio.estimate(SOURCE.assign(y=SOURCE["y"].mask(lost)), TARGET, "y")
    assert is_near(found.loc["y"], 2.5) and found.loc["y", "n"] == 300 - lost.sum()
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
    assert odd["n"].tolist() == [1, 1, 0] and odd["estimate"].notna().tolist() == [
        False,
        True,
        False,
    ]
    assert odd["low"].isna().all() and set(odd["verdict"]) == {"unreliable"}
    assert is_near(found.loc["north"], 2)
    assert any("west: the source has no such rows" in str(each.message) for each in caught)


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
        ({}, {"level": 95}, "level=95"),
        ({"c": 1}, {"cluster": "c"}, "only one cluster"),
        ({"c": [None, *range(299)]}, {"cluster": "c"}, "first in row 1"),
        (
            {},
            {"cluster": np.arange(300) // 100, "strata": np.arange(300) // 200},
            "one cluster.*'1'",
        ),
    ],
)
def test_bad_input_is_refused(changes, options, message):
    with pytest.raises(dratio.InputError, match=message):
        dratio.estimate(SOURCE.assign(**changes), TARGET, **{"outcome": "y"} | options)
