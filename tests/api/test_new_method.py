"""One file and one line of registration give a method everything."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._core import registry
from tests import oracles

SOURCE, TARGET, RATIO = oracles.shifted(300, 3000, 2)
CHUNKED = da.from_array(TARGET, (500, 2))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(registry.METHODS, "tilt", "tests.api.tilt:Tilt")


def test_it_has_dask_checkpoints_saving_checks_and_ensembles(tmp_path):
    for _ in range(2):
        with dratio.checkpoint(tmp_path / "saved") as saved:
            model = dratio.Tilt().fit(SOURCE, X_target=CHUNKED)
    assert saved.reused >= 6 and oracles.relative_error(model.weights_, RATIO) < 0.15
    assert model.summary().verdict == "good"
    mix = dratio.Ensemble([dratio.Tilt(), dratio.Tilt()]).fit(SOURCE, X_target=CHUNKED)
    for fitted in (model, mix):
        fitted.save(tmp_path / "m")
        np.testing.assert_allclose(dratio.load(tmp_path / "m").predict(SOURCE), fitted.weights_)


def test_it_has_the_command_line(cli):
    for name, rows in (("s.csv", SOURCE), ("t.csv", TARGET)):
        pd.DataFrame({"x": rows[:, 0], "side": np.where(rows[:, 1] > 0, "a", "b")}).to_csv(
            name, index=False
        )
    flags = ["--method", "tilt", "--max-weight", "2", "--model", "m.dratio", "--json"]
    code, out, _ = cli("weights", "s.csv", "t.csv", "-o", "w.npy", *flags)
    assert code == 0 and json.loads(out)["settings"]["estimator"] == "Tilt"
    assert cli("predict", "m.dratio", "s.csv", "-o", "p.npy")[0] == 0
    assert np.load("w.npy").max() == 2
    np.testing.assert_allclose(np.load("p.npy"), np.load("w.npy"))


def test_the_manual_shows_this_file():
    code = Path(__file__).with_name("tilt.py").read_text()
    assert code in (Path(__file__).parents[2] / "docs" / "add-a-method.md").read_text()
