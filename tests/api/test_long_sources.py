"""No number for each row of a long source reaches the client, and the answers stay the same."""

import contextlib
import json
import os
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._engine import row_values
from dratio._write import parquet

COLUMNS = ["a", "c"]
MARGINS = dratio.Margins({"c": {"x": 0.4, "y": 0.4, "z": 0.2}, "a": 0.2})


def people(rows, shift, seed):
    rng = np.random.default_rng(seed)
    a, c = (
        rng.normal(shift, 1, rows),
        pd.Categorical.from_codes(rng.integers(3, size=rows), [*"xyz"]),
    )
    table = pd.DataFrame({"a": a, "c": c, "w": rng.uniform(1, 2, rows), "y": rng.normal(2 * a)})
    table["t"] = rng.random(rows) < 1 / (1 + np.exp(-a / 2))
    return table.assign(wave=rng.integers(3, size=rows), town=rng.integers(90, size=rows))


SOURCE, TARGET = people(3000, 0, 0), people(1000, 0.3, 1)
LAZY = dd.from_pandas(SOURCE, 3)
GAPPED = LAZY.assign(y=LAZY["y"].where(LAZY["w"] < 1.9))


@contextlib.contextmanager
def nothing_gathered():
    """Inside, it is an error to bring as much as a half of the source's rows to this process."""
    whole = row_values.RowValues.whole

    def checked(values):
        assert len(values) < len(SOURCE) // 2
        return whole(values)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_values.RowValues, "whole", checked)
        yield


@pytest.fixture
def short_is_long(monkeypatch):
    return lambda: monkeypatch.setattr(row_values, "MOST_PLAIN_ROWS", 1200)


@pytest.mark.parametrize(
    "model, target",
    [
        (dratio.DensityRatio(learners=["additive"], max_weight=2), TARGET[COLUMNS]),
        (dratio.DensityRatio(weight_bounds=(0.4, 3), min_ess=0.8), MARGINS),
        (dratio.ULSIF(bandwidth=1, alpha=0.1), TARGET[COLUMNS]),
        (dratio.Grouped(by="wave"), MARGINS),
    ],
    ids=["stack", "raking", "ulsif", "groups"],
)
def test_a_fit(model, target, short_is_long, tmp_path):
    source = LAZY[[*COLUMNS, "w", "wave"]]
    wanted = model.fit(source, X_target=target, sample_weight="w").weights_, str(model.summary())
    short_is_long()
    with nothing_gathered():
        model.fit(source, X_target=target, sample_weight="w").save(tmp_path / "m")
        model.report(tmp_path / "report.html")
        assert "weights_" in dir(model) and "<div" in model._repr_html_()
        array = model.to_xarray()
        assert array.chunks and str(model.summary()) == wanted[1]
    np.testing.assert_allclose(array, wanted[0], 1e-6)
    assert type(model.weights_) is np.ndarray
    np.testing.assert_allclose(model.weights_, wanted[0], 1e-6)
    model.save(tmp_path / "m", rows=True)
    np.testing.assert_array_equal(dratio.load(tmp_path / "m").weights_, model.weights_)
    if isinstance(model, dratio.Grouped):
        assert model[1].to_xarray().to_series().index.equals(SOURCE.query("wave == 1").index)


QUESTIONS = {
    "robust": lambda: dratio.estimate(LAZY, TARGET[COLUMNS], "y", by="c", cluster="town"),
    "median": lambda: dratio.estimate(GAPPED, MARGINS, "y", statistic="median"),
    "banner": lambda: dratio.estimate(LAZY, MARGINS, "t", by=[[], ["wave"]], strata="wave"),
    "design": lambda: dratio.estimate(
        LAZY.assign(towns=200), None, "y", cluster="town", strata="wave", fpc="towns"
    ),
    "effect": lambda: dratio.effect(LAZY, "t", "y", "ATO", columns=COLUMNS),
}


@pytest.mark.filterwarnings("ignore:The outcome 'y' is missing")
@pytest.mark.parametrize("name", QUESTIONS)
def test_an_answer(name, short_is_long):
    """A long source's folds are not stratified, which moves a model's answer a little."""
    wanted, figures = QUESTIONS[name](), ["estimate", "standard_error", "n"]
    short_is_long()
    with nothing_gathered():
        found = QUESTIONS[name]()
    slack = 0.05 * wanted["standard_error"].min() if name in ("robust", "effect") else 1e-9
    np.testing.assert_allclose(found[figures], wanted[figures], atol=slack)
    (outcome,) = wanted.weights_
    pd.testing.assert_series_equal(found.weights_[outcome], wanted.weights_[outcome], rtol=1e-6)


@pytest.fixture(scope="module")
def long_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for number in range(3):
        people(180_000, 0, number)[[*COLUMNS, "y"]].to_parquet(folder / f"{number}.parquet")
    return folder


def test_a_cluster_gives_the_bits_of_threads_at_a_real_size(long_files, make_cluster):
    """The weights outlive a worker, and the cluster too, since files can be read again."""

    def fitted():
        with nothing_gathered():
            return dratio.DensityRatio().fit(long_files, X_target=MARGINS)

    with dask.config.set(scheduler="threads"):
        wanted, answer = fitted().weights_, dratio.estimate(long_files, MARGINS, "y")
    client = make_cluster(2)
    first, second = fitted(), fitted()
    pd.testing.assert_frame_equal(dratio.estimate(long_files, MARGINS, "y"), answer, rtol=0, atol=0)
    client.restart_workers(list(client.nthreads())[:1])
    np.testing.assert_array_equal(first.weights_, wanted)
    client.close()
    np.testing.assert_array_equal(second.weights_, wanted)


def test_weights_are_never_made_again_from_other_rows(
    short_is_long, make_cluster, tmp_path, monkeypatch
):
    short_is_long()
    monkeypatch.setattr("dratio._engine.holding.HELD_CELLS", 0)
    SOURCE.to_parquet(path := tmp_path / "source.parquet")
    client = make_cluster(1, processes=False, protocol="tcp")
    sources = dd.read_parquet(path), dd.read_parquet(path).persist()
    of_file, of_persisted = (dratio.DensityRatio().fit(s, X_target=MARGINS) for s in sources)
    client.close()
    SOURCE[::-1].to_parquet(path)
    for model, cause in ((of_file, "has changed since"), (of_persisted, "cannot be read again")):
        with pytest.raises(dratio.InputError, match=cause):
            model.weights_  # noqa: B018
        model.save(tmp_path / "m")
        assert dratio.load(tmp_path / "m").summary().verdict == model.summary().verdict == "good"


@pytest.fixture
def files(cli, short_is_long):
    short_is_long()
    Path("source").mkdir()
    for number, part in enumerate(LAZY.partitions):
        part.compute().to_parquet(f"source/{number}.parquet", index=False)
    Path("margins.csv").write_text("variable,level,value\nc,x,50\nc,y,30\nc,z,20\n")
    return "weights", "source", "--margins", "margins.csv"


def test_the_workers_write_a_folder_of_parts(cli, files, make_cluster):
    address = make_cluster(2, processes=False, protocol="tcp").scheduler.address
    Path("job.toml").write_text(
        '[inputs]\nsource = "source"\nmargins = "margins.csv"\n[outputs]\nweights = "w/"\n'
    )
    with nothing_gathered():
        assert cli(*files, "-o", "w.parquet", "--total", 9000, "--model", "m")[0] == 0
        assert cli("run", "job.toml", "--scheduler", address)[0] == 0
        assert cli("predict", "m", "source", "-o", "ratio.npy")[0] == 0
    assert sorted(os.listdir("w")) == ["_SUCCESS", *(f"part-0000{k}.parquet" for k in range(3))]
    parts, whole = pd.read_parquet("w"), pd.read_parquet("w.parquet")
    pd.testing.assert_frame_equal(parts, whole.assign(weight=whole["weight"] / 3))
    np.testing.assert_allclose(np.load("ratio.npy"), parts["weight"])
    assert parts.groupby("c", observed=True)["weight"].sum().round().tolist() == [1500, 900, 600]


def test_parts_appear_together_or_not_at_all(cli, files, monkeypatch):
    assert cli(*files, "-o", "w/")[0] == 0
    before, write = pd.read_parquet("w"), parquet.write

    def failing(path, *rest):
        if path.name == "part-00002.parquet":
            raise OSError(28, "No space left on device")
        write(path, *rest)

    monkeypatch.setattr(parquet, "write", failing)
    for name in ("w/", "new/"):
        code, _, err = cli(*files, "--total", 5, "-o", name)
        assert code == 5 and f"The disk is full while writing {name[:-1]}" in err
    pd.testing.assert_frame_equal(pd.read_parquet("w"), before)
    assert sorted(os.listdir()) == ["margins.csv", "source", "w"]
    Path("w/notes.txt").touch()
    code, _, err = cli(*files, "-o", "w/")
    assert code == 2 and "would destroy" in err


def test_a_checkpoint_resumes(cli, files):
    command = ("estimate", *files[1:], "--outcome", "y", "--checkpoint", "saved", "--json")
    first, second = (json.loads(cli(*command)[1]) for _ in range(2))
    assert second["table"] == first["table"] and second["chunks_reused"] > 0


def test_replicates_that_are_too_many_to_hold_are_regrouped_by_rows(cli, files, monkeypatch):
    assert cli(*files, "--replicates", 7, "-o", "held.parquet")[0] == 0
    monkeypatch.setattr("dratio._infer.replicates.can_hold", lambda cells: False)
    monkeypatch.setattr("dratio._infer.replicates._PIECE_CELLS", 3000)
    monkeypatch.setattr("dratio._infer.replicates._TASK_ROWS", 6000)
    monkeypatch.setattr("dratio._write.rows._RESULT_CELLS", 5000)
    for name in ("streamed.parquet", "parts/"):
        with nothing_gathered():
            assert cli(*files, "--replicates", 7, "-o", name)[0] == 0
        pd.testing.assert_frame_equal(pd.read_parquet(name), pd.read_parquet("held.parquet"))


def test_the_dry_runs_own_figure_is_accepted(cli, files, make_cluster):
    out = cli(*files, "-o", "w/", "--dry-run")[1]
    assert "Memory of this process: about" in out
    limit = out.split("Memory per worker: ")[1].split(",")[0]
    address = make_cluster(1, memory_limit=limit).scheduler.address
    assert cli(*files, "-o", "w/", "--scheduler", address)[0] == 0


def test_input_past_a_limit_is_refused_with_the_count_and_the_limit(cli, files):
    code, _, err = cli(*files, "--replicates", 10**7, "-o", "w.csv")
    assert code == 2 and "10,000,000, and the limit is 10,000" in err
    pairs = np.arange(40_000)
    table = pd.DataFrame({"a": pairs % 200, "b": pairs // 200, "c": "x", "y": pairs % 7})
    table.to_parquet("pairs.parquet")
    many = "pairs.parquet", "--margins", "margins.csv", "--by", "a", "b"
    assert "40,000 groups, and the limit is 20,000" in cli("weights", *many, "-o", "w.csv")[2]
    Path("margins.csv").write_text("variable,level,value\nc,x,100\n")
    assert "40,000 groups, and the limit is 2,000" in cli("estimate", *many, "--outcome", "y")[2]
    Path("cell.csv").write_text("c,note\nx,a\nx," + "a" * 2**26 + "\n")
    code, _, err = cli("weights", "cell.csv", "--margins", "margins.csv", "-o", "w.csv")
    assert code == 2 and "line 3, has a row of over 39 MiB, and the limit is 32 MiB" in err
