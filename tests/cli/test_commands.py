import errno
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import dratio
from tests import oracles
from tests.data.people import people

SOURCE, TARGET = people(200, 0, 0.3), people(600, 1, 0.6)


@pytest.fixture
def files(cli):
    SOURCE.assign(who=[f"=cmd({i})" for i in range(200)]).to_csv("s.csv", index=False)
    Path("pop").mkdir()
    TARGET[:250].to_parquet("pop/a.parquet")
    TARGET[250:].to_parquet("pop/b.parquet")
    return cli


def listing():
    return sorted(map(str, Path().rglob("*")))


def test_from_a_csv_to_weights_a_report_and_predictions(files):
    code, out, err = files(
        "weights",
        "s.csv",
        "pop/*.parquet",
        "-o",
        "w.csv",
        "--report",
        "r.html",
        "--model",
        "m.dratio",
    )
    assert code == 0 and "can be trusted" in out and "Left out 'who'" in err
    written, wanted = (
        pd.read_csv("w.csv"),
        dratio.DensityRatio().fit(SOURCE, X_target=TARGET).weights_,
    )
    assert list(written) == [*SOURCE, "who", "weight"] and written["who"][3] == "'=cmd(3)"
    np.testing.assert_allclose(written["weight"], wanted, rtol=1e-6)
    assert "Left out &#x27;who&#x27;" in Path("r.html").read_text()
    assert files("predict", "m.dratio", "s.csv", "-o", "p.parquet", "--id", "who")[0] == 0
    predicted = pd.read_parquet("p.parquet")
    assert list(predicted) == ["who", "ratio"] and predicted["who"][3] == "=cmd(3)"
    np.testing.assert_allclose(predicted["ratio"], wanted, rtol=1e-5)


@pytest.mark.parametrize(
    "flags, model",
    [
        (
            # A narrow kernel, so that the QP determines its weights.
            "--method ensemble-kmm --paper --scale std --members 4 --bandwidth 0.05",
            dratio.EnsembleKMM.paper(scale="std", n_members=4, bandwidth=0.05),
        ),
        (
            "--method kmm --match-means age --max-weight 3 --penalty l2 --seed 2",
            dratio.KMM(match_means=["age"], max_weight=3, penalty="l2", random_state=2),
        ),
        (
            "--method kmm --min-ess 0.9 --kernel matern --rank 30",
            dratio.KMM(min_ess=0.9, kernel="matern", rank=30),
        ),
        ("--method ulsif --alpha 0.1,1", dratio.ULSIF(alpha=[0.1, 1])),
        (
            "--learners trees,additive --max-rows 300",
            dratio.DensityRatio(learners=["trees", "additive"], max_rows=300),
        ),
        ("--method classifier", dratio.ClassifierRatio()),
    ],
)
def test_flags_reach_the_estimator(files, flags, model):
    code, out, _ = files(
        "weights",
        "s.csv",
        "pop",
        "-o",
        "w.npy",
        "--columns",
        "age,region",
        "--json",
        *flags.split(),
    )
    model.fit(SOURCE[["age", "region"]], X_target=TARGET[["age", "region"]])
    np.testing.assert_allclose(np.load("w.npy"), model.weights_, atol=1e-4)
    assert code == 0 and json.loads(out)["ess"] == pytest.approx(
        float(model.diagnostics_["ess"]), rel=1e-4
    )


def test_codes_can_be_categories_or_missing_and_lists_add_up(cli):
    pd.DataFrame({"code": [1, 2, 3, -99] * 30, "a": 1, "b": 2}).to_csv("s.csv", index=False)
    pd.DataFrame({"code": [1, 1, 3, 3, 2, -99, -99, -99] * 30, "a": 5, "b": 6}).to_parquet(
        "t.parquet"
    )
    flags = "--categorical code --missing -99 --exclude a --exclude b --match-means"
    assert cli("weights", "s.csv", "t.parquet", "-o", "w.csv", *flags.split())[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("w.csv")[["code", "weight"]][:4].T, [[1, 2, 3, -99], [1, 0.5, 1, 1.5]]
    )


def test_identifiers_and_types_come_back_unchanged(files):
    Path("waves").mkdir()
    ids = pd.array([None, *range(2**63, 2**63 + 199)], "UInt64")
    source = SOURCE.assign(uid=ids, joined=SOURCE["joined"].dt.date)
    source[:100].assign(note=None).to_parquet("waves/1.parquet", index=False)
    source[100:].assign(note="x", extra=1).to_parquet("waves/2.parquet", index=False)
    Path("waves/notes.xlsx").touch()
    code, _, err = files("weights", "waves", "pop", "-o", "w.parquet")
    assert code == 0 and "Skipped 'notes.xlsx'" in err
    written = pd.read_parquet("w.parquet", dtype_backend="pyarrow")
    assert list(written["extra"].fillna(0)) == [0] * 100 + [1] * 100
    assert list(written["uid"][1:]) == list(ids[1:]) and list(written["joined"]) == list(
        source["joined"]
    )
    np.testing.assert_allclose(
        written["weight"].to_numpy(float),
        dratio.DensityRatio().fit(SOURCE, X_target=TARGET).weights_,
        rtol=1e-6,
    )
    SOURCE[["age"]].set_axis(pd.Index(np.arange(200) * 7, name="resp")).to_xarray().to_netcdf(
        "s.nc", engine="h5netcdf"
    )
    assert files("weights", "s.nc", "pop", "-o", "w.csv")[0] == 0
    assert pd.read_csv("w.csv")["resp"][3] == 21


def test_design_weights_keep_their_column(files):
    SOURCE.assign(weight=np.arange(200) % 3).to_csv("d.csv", index=False)
    assert files("weights", "d.csv", "pop", "-o", "w.tsv", "--source-weight", "weight")[0] == 0
    written = pd.read_csv("w.tsv", sep="\t")
    assert ((written["weight"] == 0) == (written["weight_original"] == 0)).all()


@pytest.mark.parametrize("name", ["w.zarr", "w.nc"])
def test_arrays_in_and_labelled_weights_out(cli, name):
    source, target, _ = oracles.shifted()
    np.save("s.npy", source)
    zarr.create_array("t.zarr", data=target, chunks=(100, 3))
    for _ in range(2):
        assert cli("weights", "s.npy", "t.zarr", "-o", name)[0] == 0
    written = (xr.open_zarr(name, consolidated=False) if "zarr" in name else xr.load_dataset(name))[
        "weight"
    ]
    np.testing.assert_allclose(
        written, dratio.DensityRatio().fit(source, X_target=target).weights_, rtol=1e-6
    )
    assert written.attrs["estimator"] == "DensityRatio"


@pytest.mark.parametrize(
    "flags, code, message",
    [
        ("-o s.csv", 2, "would change the input"),
        ("-o pop/a.parquet", 2, "would change the input"),
        ("-o nowhere/w.csv", 2, "no folder nowhere"),
        ("-o pop/w.csv", 2, "read as an input next time"),
        ("-o w.csv.zst", 2, ".gz"),
        ("-o w.csv --report r.pdf", 2, ".html"),
        ("-o w.csv --columns age --id age", 2, "both --columns and --id"),
        ("-o w.csv --source-weight w --dry-run", 2, "no column 'w'"),
        ("-o w.csv --checkpoint s.csv", 2, "is a file"),
        ("-o w.docx", 2, "Cannot tell how to write"),
        ("-o w.csv --model w.csv", 2, "both named"),
        ("-o w.csv --report pop", 2, "would change"),
        ("-o w.csv --columns agee", 2, "no column 'agee'"),
        ("-o w.csv --exclude agee", 2, "no column 'agee'"),
        ("-o w.csv --id nobody", 2, "no column 'nobody'"),
        ("-o w.csv --method ulsif --min-ess 0.5", 2, "--min-ess does not apply"),
        ("-o w.csv --method kmm --bandwidth wide", 2, "bandwidth='wide'"),
        ("-o w.csv --colour", 2, "unrecognized"),
        ("-o w.csv --tls-key k.pem", 2, "does not apply"),
        ("-o w.csv --method kmm --max-iter 1", 3, "did not reach the optimum"),
        ("-o w.csv --scheduler-file none.json", 4, "scheduler file"),
    ],
)
def test_a_failure_gives_one_message_and_no_output(files, flags, code, message):
    before = listing()
    found, out, err = files("weights", "s.csv", "pop", *flags.split())
    (line,) = [line for line in err.splitlines() if line.startswith("dratio: error: ")]
    assert (found, out, listing()) == (code, "", before)
    assert message in line


def test_a_full_disk_keeps_the_old_output(files, monkeypatch):
    def full(_, path, rows):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    Path("w.csv").write_text("old")
    before = listing()
    monkeypatch.setattr("dratio.DensityRatio.save", full)
    code, out, err = files("weights", "s.csv", "pop", "-o", "w.csv", "--model", "m", "--json")
    assert code == json.loads(out)["exit_code"] == 5 and "disk is full" in err
    assert listing() == before and Path("w.csv").read_text() == "old"


def test_kde_then_weights_and_compare(cli):
    source, target, _ = oracles.shifted(300, 900, 2)
    for name, rows in (("a", source), ("b", target[:450]), ("c", target[450:])):
        pd.DataFrame(rows, columns=["x", "y"]).to_csv(f"{name}.csv", index=False)
    code, out, _ = cli("kde", "[bc].csv", "-o", "t.dratio", "--components", 40, "--json")
    assert (
        code == 0 and json.loads(out)["components"] == 40 == dratio.load("t.dratio").n_components_
    )
    assert cli("weights", "a.csv", "t.dratio", "-o", "w.npy")[0] == 0
    assert np.average(source[:, 0], weights=np.load("w.npy")) > 0.4
    assert cli("predict", "t.dratio", "a.csv", "-o", "d.csv")[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("d.csv")["log_density"], dratio.load("t.dratio").score_samples(source)
    )
    code, out, _ = cli(
        "compare",
        "?.csv",
        "--columns",
        "x",
        "--components",
        20,
        "--arcsinh",
        5,
        "-o",
        "kl.tsv",
        "--plot",
        "map.png",
    )
    assert code == 0 and "Closest: a.csv and d.csv" in out and Path("map.png").stat().st_size > 1000
    assert pd.read_csv("kl.tsv", sep="\t", index_col=0).loc["a.csv", "b.csv"] > 0.1


JOB = """
[inputs]
source = "../s.csv"
target = "../pop/*.parquet"
id = "who"
[method]
name = "kmm"
match_means = ["age"]
[outputs]
weights = "w.csv"
"""


def test_a_job_file_is_the_command(files):
    Path("jobs").mkdir()
    Path("jobs/job.toml").write_text(JOB)
    Path("jobs/kde.toml").write_text(
        'command = "kde"\n[inputs]\ndata = "../pop"\n'
        '[method]\ncomponents = 7\n[outputs]\nmodel = "k.dratio"'
    )
    assert files("run", "jobs/job.toml")[0] == files("run", "jobs/kde.toml")[0] == 0
    assert np.average(SOURCE["age"], weights=pd.read_csv("jobs/w.csv")["weight"]) == pytest.approx(
        TARGET["age"].mean()
    )
    assert dratio.load("jobs/k.dratio").n_components_ == 7


def test_a_dry_run_prints_the_plan_and_writes_nothing(files):
    Path("job.toml").write_text(
        JOB.replace("../", "")
        + '[cluster]\nkind = "slurm"\nmemory = "8GB"\ncores = 4\nqueue = "short"'
    )
    before = listing()
    code, out, _ = files("run", "job.toml", "--dry-run")
    assert code == 0 and listing() == before
    for part in (
        "2 chunk(s), so 4 tasks",
        "Memory per worker",
        "#SBATCH -p short",
        "--tls-key",
        "--nthreads 4",
        "--lifetime 3240s",
    ):
        assert part in out


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("match_means", "match_mean", "'match_mean' is not a setting"),
        ('name = "kmm"', "max_weight = false", "max_weight='False'"),
        ('["age"]', "[]", "empty list"),
        ("[method]", "[methods]", "'methods' is not one of"),
        ('weights = "w.csv"', "", "[outputs] needs weights"),
        ('"kmm"', "kmm", "line 7"),
        ('"w.csv"', '"w.csv"\n[cluster]\nkind = "local"\nqueue = "x"', "queue does not apply"),
        ('"w.csv"', '"w.csv"\n[cluster]\nworkers = "two"', "a whole number"),
    ],
)
def test_a_bad_job_file(files, old, new, message):
    Path("job.toml").write_text(JOB.replace("../", "").replace(old, new))
    code, _, err = files("run", "job.toml")
    assert code == 2 and message in err


def test_help_has_examples_and_imports_nothing_heavy():
    script = """
import contextlib, sys
from dratio._cli.main import main
for command in "demo weights predict kde compare run".split():
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert "numpy" not in sys.modules
"""
    out = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert out.count("example:") == out.count("exit codes:") == 6


def test_the_demo_brings_the_sample_closer(cli, forked_workers):
    code, out, _ = cli("demo", "--json")
    errors = [value for value in json.loads(out).values() if isinstance(value, dict)]
    assert code == 0 and len(errors) == 3 and all(e["after"] < e["before"] / 2 for e in errors)


def test_saving_a_model_that_cannot_predict_says_so(files):
    code, _, err = files("weights", "s.csv", "pop", "-o", "w.csv", "--paper", "--model", "m.dratio")
    assert code == 0 and "'dratio predict' cannot use it" in err


def test_a_dry_run_charges_each_method_its_own_memory(cli):
    np.save("s.npy", np.zeros((9000, 2)))

    def planned(*flags):
        out = cli("weights", "s.npy", "s.npy", "-o", "w.npy", "--dry-run", "--json", *flags)[1]
        return json.loads(out)["worker_bytes"]

    assert planned("--method", "ulsif") < planned("--method", "kmm") < planned("--paper")


def test_the_default_is_the_stack_and_another_methods_setting_is_refused(files):
    def run(*flags):
        return json.loads(files("weights", "s.csv", "pop", "-o", "w.npy", "--json", *flags)[1])

    found = run()
    assert found["settings"]["estimator"] == "DensityRatio"
    assert {row["column"] for row in found["shifts"][:2]} == {"region", "member"}
    assert sum(row["learner_share"] for row in found["learners"]) > 0.5
    assert "alpha" not in found["settings"]
    assert "add --method kmm or" in run("--alpha", 0.1)["error"]
    assert run("--paper")["settings"]["estimator"] == "KMM"
