import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

AGES = {"18-29": 0.2, "30-44": 0.25, "45-59": 0.25, "60+": 0.3}
MARGINS = "variable,level,value\nsex,f,52%\nsex,m,48%\nvoted,yes,600\nvoted,no,400\n"


@pytest.fixture(autouse=True)
def files(cli):
    rng, n = np.random.default_rng(0), 400
    poll = {
        "id": np.arange(n),
        "age": rng.choice(list(AGES), n, p=[0.4, 0.3, 0.2, 0.1]),
        "sex": rng.choice(["f", "m"], n),
        "voted": rng.choice(["yes", "no"], n, p=[0.75, 0.25]),
        "pw": rng.uniform(10, 40, n),
    }
    pd.DataFrame(poll).to_csv("poll.csv", index=False)
    cells = [(age, sex, round(5e5 * share)) for age, share in AGES.items() for sex in "fm"]
    pd.DataFrame(cells, columns=["age", "sex", "n"]).to_csv("census.csv", index=False)
    Path("margins.csv").write_text(MARGINS)


def shares(column):
    return pd.read_csv("w.csv").groupby(column)["weight"].sum() / 400


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("flag", ["--target-counts", "--target-weight"])
def test_a_poll_is_weighted_to_the_cells_of_a_census(cli, flag):
    code, out, _ = cli(
        "weights", "poll.csv", "-o", "w.csv", "census.csv", flag, "n", "--columns=age,sex", "--json"
    )
    result = strict_json(out)
    assert (code, result["verdict"], result["n_target"]) == (0, "good", 1_000_000)
    assert shares("age").to_dict() == pytest.approx(AGES, abs=0.005)


def test_margins_bounds_and_a_total_in_a_new_process():
    flags = "--source-weight pw --weight-bounds 0.5 2 --total 4e6 --report r.html --model m.dratio"
    command = f"-m dratio weights poll.csv --margins margins.csv -o w.csv --json {flags}"
    done = subprocess.run([sys.executable, *command.split()], capture_output=True, check=True)
    result, weights = strict_json(done.stdout), pd.read_csv("w.csv")["weight"]
    assert (weights.sum(), weights.min(), weights.max()) == pytest.approx((4e6, 5e3, 2e4))
    assert (shares("sex")["f"], shares("voted")["no"]) == pytest.approx((5200, 4000))
    assert result["mmd_after"] is None
    assert "cannot judge overlap" in " ".join(result["facts"])
    assert "'id', 'age' have no margin" in " ".join(result["notes"])
    assert "voted" in Path("r.html").read_text()


@pytest.mark.parametrize("rows", ["", 'target = "../census.csv"\ntarget_counts = "n"'])
def test_a_job_file_takes_it_all(cli, rows):
    Path("job").mkdir()
    Path("job/poll.toml").write_text(
        f'[inputs]\nsource = "../poll.csv"\nmargins = "../margins.csv"\n{rows}\n'
        'exclude = ["id", "pw"]\n[method]\nweight_bounds = [0.3, 4.5]\nbalance_tol = 0.05\n'
        '[outputs]\nweights = "../w.csv"\ntotal = 800\n'
    )
    assert cli("run", "job/poll.toml", "--dry-run")[0] == 0
    assert cli("run", "job/poll.toml")[0] == 0
    assert pd.read_csv("w.csv")["weight"].between(0.6 - 1e-9, 9 + 1e-9).all()
    assert shares("voted")["no"] == pytest.approx(0.8, abs=1e-6 if rows else 0.05)
    assert (abs(shares("age")["60+"] - 0.6) < 0.04) == bool(rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "There is no target"),
        ("margins.csv", "Put --margins before its name"),
        ("census.csv --target-counts people", "no column 'people'"),
        ("census.csv --target-counts n --target-weight n", "not allowed with"),
        ("--margins margins.csv --target-counts n", "need the target's file"),
        ("--margins census.csv", "use dratio.Counts"),
        ("--margins poll.csv", "Head it with variable, level and value"),
        ("--margins margins.csv --total 0", "--total is 0"),
        ("--margins margins.csv --weight-bounds 5", "must be (low, high)"),
        ("--margins margins.csv --weight-bounds low,high", "Give two numbers"),
        ("--margins margins.csv --weight-bounds 0.9,1.1", "Widen the bounds to"),
    ],
)
def test_mistakes_are_explained_and_nothing_is_written(cli, flags, message):
    code, _, errors = cli("weights", "poll.csv", "-o", "w.csv", *flags.split())
    assert code == 2 and message in errors
    assert not Path("w.csv").exists()


def test_groups_from_a_job_file_with_one_that_fails(cli):
    rows = [f"{age},sex,{sex},{500 + 100 * (sex == 'f')}" for age in list(AGES)[1:] for sex in "fm"]
    Path("margins.csv").write_text("\n".join(["Age,variable,level,value", *rows]))
    Path("job.toml").write_text(
        '[inputs]\nsource = "poll.csv"\nmargins = "margins.csv"\nby = "age"\n'
        "[method]\nscale_to_target = true\nmerge_levels = false\n"
        '[outputs]\nweights = "w.csv"\nmodel = "m.dratio"\nreport = "r.html"'
    )
    command = [sys.executable, "-m", "dratio", "run", "job.toml", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 6 and "missing: '18-29'" in done.stderr
    assert [row["ess"] is None for row in strict_json(done.stdout)["groups"]] == [1, 0, 0, 0]
    written = pd.read_csv("w.csv", keep_default_na=False, na_values="")
    assert written["weight"].isna().equals(written["age"] == "18-29")
    totals = written.dropna().groupby(["age", "sex"])["weight"].sum()
    np.testing.assert_allclose(totals / totals.sum(), np.tile([6, 5], 3) / 33, rtol=1e-6)
    assert cli("predict", "m.dratio", "poll.csv", "-o", "p.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("p.csv")["ratio"], written["weight"])


@pytest.mark.parametrize("flags", ["--exclude voted", "--columns sex"])
def test_a_margin_that_a_flag_cannot_leave_out_is_named(cli, flags):
    code, _, err = cli(*f"weights poll.csv --margins margins.csv -o w.csv {flags}".split())
    assert code == 0 and "The margins of 'voted' are met" in err
    assert shares("voted")["yes"] == pytest.approx(0.6)
