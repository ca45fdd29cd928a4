import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import dratio
from tests.infer.people import people, study

SOURCE = people(200, 0).assign(school=lambda table: table.index % 25)
TARGET = people(500, 1, center=0.4).drop(columns="y")


@pytest.fixture
def files(cli):
    SOURCE.to_parquet("source.parquet")
    TARGET.to_parquet("target.parquet")


def test_estimate_gives_pythons_table_and_resumes(cli, files):
    command = "estimate source.parquet target.parquet --outcome y --by region --cluster school"
    command += " -o table.csv --json --checkpoint kept"
    code, out, _ = cli(*command.split(), "--report", "report.html")
    expected = dratio.estimate(SOURCE, TARGET, "y", by="region", cluster="school").reset_index()
    assert code == 0
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(out)["table"]), expected)
    pd.testing.assert_frame_equal(pd.read_csv("table.csv"), expected)
    assert f"<td>{expected['estimate'][0]:.4g}</td>" in Path("report.html").read_text("utf-8")
    again = json.loads(cli(*command.split())[1])
    assert again["chunks_reused"] >= 5 and again["table"] == json.loads(out)["table"]
    assert again["warnings"] == []
    code, _, errors = cli(*command.replace("--by region", "").split())
    assert code == 2 and "another job" in errors


def test_margins_counts_commas_and_missing_codes(cli):
    source = SOURCE[["region", "y"]].round(2)
    source.assign(y=source["y"].mask(source.index < 9, -99)).to_csv(
        "poll.csv", sep=";", decimal=",", index=False
    )
    Path("margins.csv").write_text("variable,level,value\nregion,north,0.9\nregion,south,0.1\n")
    Path("cells.csv").write_text("region,n\nnorth,900000\nsouth,100000\n")
    expected = source[9:].groupby("region")["y"].mean() @ [0.9, 0.1]
    for target, near in ("--margins margins.csv", 1e-6), ("cells.csv --target-counts n", 0.05):
        out = cli(*f"estimate poll.csv {target} --outcome y --missing -99 --json".split())[1]
        result = json.loads(out)
        assert result["table"][0]["estimate"] == pytest.approx(expected, abs=near)
        assert result["missing"] == {"y": 9}


def test_a_saved_model_and_the_options_of_weights_give_the_delivered_weights(cli, files):
    Path("margins.csv").write_text("variable,level,value\nregion,north,0.9\nregion,south,0.1\n")
    fit = "source.parquet --margins margins.csv --weight-bounds 0.5 1.5 --balance-tol auto"
    assert cli(*f"weights {fit} -o weights.csv --model kept.dratio".split())[0] == 0
    weights = pd.read_csv("weights.csv")["weight"]
    for how in fit, "source.parquet --model kept.dratio", "weights.csv --source-weight weight":
        out = cli(*f"estimate {how} --outcome y --json --write-weights again.csv".split())[1]
        assert json.loads(out)["table"][0]["estimate"] == pytest.approx(
            (weights * SOURCE["y"]).mean()
        )
        assert pd.read_csv("again.csv")["weight"].tolist() == pytest.approx(weights.tolist())


def test_a_job_file_takes_the_questions_keys(cli):
    source = SOURCE.assign(y=SOURCE["y"].where(SOURCE["x"] > -1), w=2.0)
    source.to_parquet("poll.parquet")
    Path("job.toml").write_text(
        'command = "estimate"\n[inputs]\nsource = "poll.parquet"\nsource_weight = "w"\n'
        'outcome = "y"\nby = "region"\nversus = "north"\nstatistic = 0.25\nmissing = "drop"\n'
        '[outputs]\ntable = "table.csv"\n'
    )
    assert cli("run", "job.toml")[0] == 0
    lower = source.dropna().groupby("region")["y"].agg(np.quantile, 0.25, method="inverted_cdf")
    assert pd.read_csv("table.csv")["estimate"].item() == pytest.approx(lower.diff()["south"])


def test_a_banner_keeps_a_files_labels(cli):
    poll = pd.DataFrame({"q": [1.0, 2, 2, 2] * 20, "sex": [1.0] * 40 + [2.0] * 40, "w": 1.0})
    labels = {"q": {1: "Yes, often", 2: "Hardly"}, "sex": {1: "Woman", 2: "Man"}}
    pyreadstat.write_sav(
        poll, "poll.sav", column_labels={"q": "Do you <cycle>?"}, variable_value_labels=labels
    )
    command = "estimate poll.sav --source-weight w --outcome q --banner sex -o banner.csv"
    code, out, _ = cli(*command.split(), "--report", "report.html")
    assert code == 0 and "Do you <cycle>?" in out and "Yes, often, %" in out and "25.0" in out
    written = pd.read_csv("banner.csv")
    assert list(written)[2:] == ["Total: All", "sex: Woman", "sex: Man"]
    assert written["sex: Man"].tolist() == [25, 75, 40, 40]
    assert "Do you &lt;cycle&gt;?" in Path("report.html").read_text("utf-8")
    medians = dratio.estimate("poll.sav", None, "q", statistic="median")
    assert medians["estimate"].tolist() == [2]
    assert dratio.estimate("poll.sav", None, "q", "sex", versus=1).index[0][2] == "Man"


def test_a_guess_at_counts_is_a_warning(cli, files):
    Path("cells.csv").write_text("region,n\nnorth,9000\nsouth,1000\n")
    command = "estimate source.parquet cells.csv --target-weight n --outcome y --json"
    out = cli(*command.split())[1]
    assert any("--target-counts" in line for line in json.loads(out)["warnings"])


def test_effect_runs_from_a_job_file_in_a_new_process(tmp_path):
    table = study(200, 0)
    table.to_parquet(tmp_path / "study.parquet")
    (tmp_path / "job.toml").write_text(
        'command = "effect"\n[inputs]\ndata = "study.parquet"\ntreatment = "z"\noutcome = "y"\n'
        '[outputs]\ntable = "effect.parquet"\nreport = "effect.html"\n'
    )
    command = [sys.executable, "-m", "dratio", "run", str(tmp_path / "job.toml")]
    out = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "The effect of 'z' on the treated, with 95% intervals" in out
    written = pd.read_parquet(tmp_path / "effect.parquet").set_index("outcome")
    pd.testing.assert_frame_equal(written, dratio.effect(table, "z", "y"))
    assert "Effect on the treated" in (tmp_path / "effect.html").read_text("utf-8")


@pytest.mark.parametrize(
    "command",
    ["estimate source.parquet target.parquet", "effect source.parquet --treatment region"],
)
def test_a_dry_run_checks_the_columns_and_writes_nothing(cli, files, command):
    code, out, _ = cli(*command.split(), "--outcome", "y", "-o", "table.csv", "--dry-run")
    assert code == 0 and "Memory per worker" in out and not Path("table.csv").exists()
    code, _, errors = cli(*command.split(), "--outcome", "pay", "--dry-run")
    assert code == 2 and "no column 'pay'" in errors


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("--outcome y", "no target"),
        ("target.parquet --outcome y --columns x y", "cannot be a covariate"),
        ("target.parquet --outcome y -o table.npy", "Cannot tell how to write"),
        ("--source-weight school --outcome y --target-weight x", "need the target's file"),
        (
            "target.parquet --outcome y --labelled source.parquet --write-weights w.csv",
            "no weights",
        ),
        ("target.parquet --outcome y --level 95", "--level=95"),
    ],
)
def test_bad_usage_is_refused(cli, files, rest, message):
    code, _, errors = cli("estimate", "source.parquet", *rest.split())
    assert code == 2 and message in errors
