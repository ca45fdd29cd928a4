"""A model that is saved without rows."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import dratio
from tests.checks.tables import trips

SOURCE = trips(400, 0).set_index(pd.Index([f"patient {k}" for k in range(400)]))
TARGET = trips(600, 1).eval("delay = delay + 4")
MARGINS = dratio.Margins({"port": {"A": 0.5, "B": 0.3, "C": 0.2}})


@pytest.fixture(scope="module")
def fitted():
    return dratio.DensityRatio().fit(SOURCE, X_target=TARGET)


def served(model, folder):
    model.save(folder / "model", rows=False)
    return dratio.load(folder / "model")


def test_it_predicts_alike_and_holds_nothing_for_each_row(fitted, tmp_path):
    model = served(fitted, tmp_path)
    with zipfile.ZipFile(tmp_path / "model") as file:
        assert not any(b"patient" in file.read(name) for name in file.namelist())
        arrays = [np.load(file.open(name)) for name in file.namelist() if name.endswith(".npy")]
    for values in (*SOURCE[["delay", "late"]].T.to_numpy(), fitted.weights_):
        assert np.isin(values, np.concatenate([a.ravel() for a in arrays])).mean() < 0.25
    for same in (model, served(model, tmp_path), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_series_equal(same.predict(TARGET), fitted.predict(TARGET))
    with pytest.warns(dratio.OverlapWarning, match="far outside the source in 'late'"):
        model.predict(TARGET[:1].assign(late=1e4))


def test_whatever_needs_the_rows_says_so(fitted, tmp_path):
    model, y = served(fitted, tmp_path), np.zeros(400)
    calls = [model.shift_test, model.plot]
    calls += [model.to_xarray, lambda: model.report(tmp_path / "r"), lambda: model.weights_]
    calls += [lambda: model.weighted_mean(y), lambda: model.conformal(y, TARGET)]
    for call in calls:
        with pytest.raises(dratio.InputError, match="saved without them"):
            call()
    assert model.summary().verdict == fitted.summary().verdict
    pd.testing.assert_frame_equal(model.shifts(), fitted.shifts())
    assert model.fit(SOURCE, X_target=MARGINS).summary().verdict == "good"


def test_kernel_methods_keep_their_centres_and_predict(tmp_path):
    kmm = dratio.KMM(bandwidth="median", alpha=0.1).fit(SOURCE[:50], X_target=TARGET[:50])
    np.testing.assert_allclose(served(kmm, tmp_path).predict(SOURCE[:50]), kmm.predict(SOURCE[:50]))
    kde, rows = dratio.SparseKDE(5).fit(SOURCE[["delay"]]), TARGET[["delay"]]
    np.testing.assert_allclose(served(kde, tmp_path).score_samples(rows), kde.score_samples(rows))


def test_groups_and_the_commands(cli):
    SOURCE.assign(wave=np.arange(400) % 2).to_csv("poll.csv", index=False)
    pd.DataFrame({"variable": "port", "level": list("ABC"), "value": [5, 3, 2]}).to_csv(
        "margins.csv", index=False
    )
    command = "weights poll.csv --margins margins.csv --by wave -o w.csv --model m --no-rows"
    assert cli(*command.split())[0] == cli("predict", "m", "poll.csv", "-o", "r.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("r.csv")["ratio"], pd.read_csv("w.csv")["weight"])
    with pytest.raises(dratio.InputError, match="saved without them"):
        dratio.load("m").to_xarray()
