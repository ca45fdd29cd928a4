import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import KMM, Margins, replicate_weights

RNG = np.random.default_rng(0)
POLL = pd.DataFrame(
    {
        "sex": RNG.choice(["f", "m"], 600, p=[0.7, 0.3]),
        "x": RNG.normal(size=600),
        "school": np.arange(600) // 10,
        "region": np.arange(600) // 200,
    },
    index=np.arange(600) + 7,
)
Y = 3.0 * (POLL["sex"] == "m") + RNG.normal(size=60).repeat(10) + 2 * POLL["region"]
MARGINS = Margins({"sex": {"f": 0.5, "m": 0.5}})
FIXED = {"bandwidth": 2.0, "alpha": 1e-3}


def standard_error(table, y):
    means = np.asarray(y) @ table.to_numpy() / table.sum().to_numpy()
    return np.sqrt(np.mean((means[1:] - means[0]) ** 2))


@pytest.mark.parametrize("cluster, strata", [(None, None), ("school", None), ("school", "region")])
def test_raked_replicates_give_the_linearised_standard_error(cluster, strata):
    table = replicate_weights(POLL, MARGINS, None, 600, cluster=cluster, strata=strata)
    assert table.index.equals(POLL.index) and list(table)[:2] == ["weight", "weight_1"]
    np.testing.assert_allclose(table[POLL["sex"] == "f"].sum(), 300)
    scores = table["weight"] * (Y - Y.groupby(POLL["sex"]).transform("mean")) / 600
    keys = [POLL[strata] if strata else 0 * Y, POLL[cluster] if cluster else POLL.index]
    totals = scores.groupby(keys).sum().groupby(level=0)
    expected = np.sqrt((totals.var() * totals.size()).sum())
    assert standard_error(table, Y) == pytest.approx(expected, rel=0.1)


def test_each_copy_of_a_row_keeps_the_bounds_and_a_miss_is_reported():
    with pytest.warns(dratio.DratioWarning, match=r"\d+ of 40 replicates lack the rows"):
        high = 1.01 * 0.5 / np.mean(POLL["sex"] == "m")
        bounded = replicate_weights(POLL, MARGINS, KMM(weight_bounds=(0.5, high)), 40)
    free = replicate_weights(POLL, MARGINS, None, 40).iloc[:, 1:]
    copies = free / free[free > 0].groupby(POLL["sex"]).transform("min")
    assert (bounded.iloc[:, 1:] / copies).max().max() == pytest.approx(high * 600 / 599)


@pytest.mark.parametrize("rows, counted", [(100, False), (100, True), (3000, False)])
def test_the_targets_sampling_error_counts(rows, counted):
    target = pd.DataFrame({"x": np.random.default_rng(1).normal(0.3, 1, rows)})
    given = dratio.Counts(target, np.full(rows, 400)) if counted else target
    table = replicate_weights(POLL[["x"]], given, KMM(match_means=True, **FIXED), 300)
    expected = target["x"].std() / np.sqrt(rows * (400 if counted else 1))
    assert standard_error(table, POLL["x"]) == pytest.approx(expected, rel=0.12)


def test_imbalance_that_the_weights_leave_counts():
    target = pd.DataFrame({"x": np.random.default_rng(1).normal(0.3, 1, 5000)})
    table = replicate_weights(POLL[["x"]], target, KMM(bandwidth=2.0, alpha=10), 50)
    left = target["x"].mean() - np.average(POLL["x"], weights=table["weight"])
    assert left > 0.2 and standard_error(table, POLL["x"]) == pytest.approx(left, rel=0.05)


def test_margins_beside_rows_stay_exact_and_a_checkpoint_resumes(tmp_path):
    target = Margins({"sex": {"f": 0.5, "m": 0.5}}, rows=POLL[["x"]] + 0.2)
    tables, poll = [], POLL.drop(columns="region")
    for _ in range(2):
        with dratio.checkpoint(tmp_path):
            tables.append(replicate_weights(poll, target, KMM(**FIXED), 5, cluster="school"))
    assert any(tmp_path.glob("*replicates*/*.part")) and tables[0].equals(tables[1])
    np.testing.assert_allclose(tables[0][POLL["sex"] == "f"].sum(), 300)


JOB = """
[inputs]
source = "poll.csv"
margins = "m.csv"
cluster = "school"
strata = "region"
[outputs]
weights = "out.csv"
replicates = 4
total = 1200
"""


def test_a_job_file_writes_the_same_replicates(tmp_path):
    POLL.to_csv(tmp_path / "poll.csv", index=False)
    (tmp_path / "m.csv").write_text("variable,level,value\nsex,f,0.5\nsex,m,0.5\n")
    (tmp_path / "job.toml").write_text(JOB)
    subprocess.run([sys.executable, "-m", "dratio", "run", "job.toml"], cwd=tmp_path, check=True)
    expected = replicate_weights(POLL, MARGINS, None, 4, cluster="school", strata="region")
    written = pd.read_csv(tmp_path / "out.csv")
    assert list(written) == [*POLL, *expected]
    np.testing.assert_allclose(written[list(expected)], 2 * expected)
