"""Divergences by the density ratio, against their closed forms."""

import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dratio


def normal(rows, columns, seed, mean=0.0):
    return np.random.default_rng(seed).normal(size=(rows, columns)) + mean * np.eye(columns)[0]


def quick(source, target, **weights):
    return dratio.DensityRatio(learners=["linear"]).fit(source, X_target=target, **weights)


def of_means(step):
    squared = step**2
    return [
        squared / 2,
        np.expm1(squared),
        -np.expm1(-squared / 8),
        2 * stats.norm.cdf(step / 2) - 1,
    ]


def test_a_known_pair_in_dask():
    source, target = (da.from_array(normal(8000, 3, k, 0.6 * k), (3000, 3)) for k in (0, 1))
    found = quick(source, target).divergence()
    assert list(found.index) == ["kl", "pearson", "hellinger", "total_variation"]
    assert list(found["estimate"]) == pytest.approx(of_means(0.6), rel=0.1, abs=0.02)
    assert (found["low"] < of_means(0.6)).all() and (found["high"] > of_means(0.6)).all()
    assert (found["high"] < 1.6 * found["low"]).all()


def test_it_is_of_the_target_from_the_source_whatever_the_weights_were_limited_to():
    rng = np.random.default_rng(0)
    mine, theirs = np.array([0.5, 0.45, 0.05]), np.array([0.2, 0.3, 0.5])
    source, target = (
        pd.DataFrame({"kind": rng.choice(list("abc"), 9000, p=p)}) for p in (mine, theirs)
    )
    found = dratio.DensityRatio(max_weight=2).fit(source, X_target=target).divergence()["estimate"]
    exact = [
        stats.entropy(theirs, mine),
        theirs @ (theirs / mine) - 1,
        1 - np.sqrt(mine * theirs).sum(),
        0.45,
    ]
    assert list(found) == pytest.approx(exact, rel=0.1)


def test_no_shift_once_design_weights_and_copies_are_counted():
    source, target = normal(2000, 2, 0, 0.5), normal(300, 2, 1).repeat(8, axis=0)
    found = quick(source, target, sample_weight=np.exp(-0.5 * source[:, 0])).divergence()
    assert (found["estimate"] < 0.02).all() and not found["low"].any() and (found["high"] > 0).all()


def test_poor_overlap_leaves_a_lower_bound():
    rng = np.random.default_rng(0)
    with pytest.warns(dratio.OverlapWarning):
        model = quick(rng.random((2000, 1)), rng.random((2000, 1)) + 0.3)
    with pytest.warns(dratio.OverlapWarning, match="only bounded from below"):
        found = model.divergence()
    assert np.isinf(found["high"]).tolist() == [True, True, False, False]
    assert found.loc["total_variation", "estimate"] == pytest.approx(0.3, abs=0.03)


def test_margins_and_a_few_rows_are_refused():
    source = pd.DataFrame({"kind": list("ab") * 50})
    with pytest.raises(dratio.InputError, match="needs rows of the target"):
        dratio.DensityRatio().fit(
            source, X_target=dratio.Margins({"kind": {"a": 0.4, "b": 0.6}})
        ).divergence()
    with pytest.raises(dratio.InputError, match="the target has 10"):
        quick(source, source[:10]).divergence()


def test_the_commands(cli):
    for name, seed, mean in (("a", 0, 0), ("b", 1, 0), ("c", 2, 1)):
        pd.DataFrame(normal(2000, 10, seed, mean)).add_prefix("x").to_csv(
            f"{name}.csv", index=False
        )
    matrix = json.loads(cli("compare", "?.csv", "--json")[1])["symmetric_kl"]
    assert matrix[0][1] < 0.02 and [matrix[0][2], matrix[1][2]] == pytest.approx([1, 1], abs=0.2)
    code, out, _ = cli("divergence", "a.csv", "c.csv", "--columns", "x0", "-o", "found.tsv")
    found = pd.read_csv("found.tsv", sep="\t", index_col="divergence")
    assert code == 0 and "total_variation" in out and found["low"]["kl"] < 0.5 < found["high"]["kl"]
    with open("job.toml", "w", encoding="utf-8") as job:
        job.write('command = "divergence"\n[inputs]\nsource = "a.csv"\ntarget = "c.csv"\n')
        job.write('columns = ["x0"]\n')
    assert cli("run", "job.toml")[1] in out
    assert "--method kde" in cli("compare", "?.csv", "--method", "ratio", "--components", 9)[2]


def test_samples_are_compared_in_each_direction():
    rng = np.random.default_rng(0)
    found = dratio.pairwise_kl(
        {"wide": rng.normal(0, 1.3, 6000), "narrow": rng.normal(0, 1, 6000)}, symmetric=False
    )
    exact = [[0, (1.69 - 1) / 2 - np.log(1.3)], [(1 / 1.69 - 1) / 2 + np.log(1.3), 0]]
    np.testing.assert_allclose(found, exact, atol=0.02)
