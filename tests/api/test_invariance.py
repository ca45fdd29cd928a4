"""The order of the columns, float32 for float64, and copies of rows for design weights change
nothing that matters, in any estimator."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dratio
from dratio._core import registry

pytestmark = pytest.mark.filterwarnings("ignore::dratio.DratioWarning")

FIXED = {"bandwidth": "median", "alpha": 0.01, "scale": "std"}
MODELS = {name: registry.resolve(place)() for name, place in registry.METHODS.items()}
MODELS["ensemble-kmm"].set_params(n_members=3, **FIXED)
MODELS["kde-ratio"].set_params(n_components=20)
MODELS["kliep"].set_params(n_centers=10)
MODELS["paper"] = dratio.KMM.paper()
MODELS["calibrated"] = dratio.KMM(balance_tol=0.01, **FIXED)
MODELS["ensemble"] = dratio.Ensemble(dratio.KMM(**FIXED), n_members=2)
MODELS["grouped"] = dratio.Grouped(dratio.ULSIF(n_centers=25), by="kind")
DOSES = [0.1, 0.2, 0.3, 0.7]


def table(rows, shift, seed):
    rng = np.random.default_rng(seed)
    chances = np.exp(shift * np.arange(4))
    return pd.DataFrame(
        {
            "x": rng.normal(shift, 1, rows),
            "dose": rng.choice(DOSES, rows, p=chances / chances.sum()),
            "kind": rng.choice(["a", "b"], rows, p=[0.5 - shift / 4, 0.5 + shift / 4]),
            "noise": rng.normal(size=rows),
        }
    )


SOURCE, TARGET = table(160, 0, 0), table(320, 0.6, 1)
COPIES = np.random.default_rng(2).integers(1, 6, len(SOURCE))
TARGET_COPIES = np.random.default_rng(3).integers(1, 4, len(TARGET))


def single(rows):
    return rows.astype(dict.fromkeys(rows.select_dtypes("number"), "float32"))


def repeated(rows, copies):
    return rows.loc[rows.index.repeat(copies)].reset_index(drop=True)


def ratio(name, source, target):
    model = clone(MODELS[name])
    model.fit(source, X_target=target, sample_weight=COPIES, target_weight=TARGET_COPIES)
    return model.weights_ / COPIES


@functools.cache
def usual(name):
    return ratio(name, SOURCE, TARGET)


def change(found, wanted):
    """The squared difference, as a share of what no weights at all would have."""
    found, wanted = found / found.mean(), wanted / wanted.mean()
    return np.mean((found - wanted) ** 2) / np.var(wanted)


@pytest.mark.parametrize("name", MODELS)
def test_reversed_columns_and_float32_on_one_side(name):
    assert change(ratio(name, SOURCE.iloc[:, ::-1], single(TARGET)), usual(name)) < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_copies_of_rows_are_design_weights(name):
    model = clone(MODELS[name])
    model.fit(repeated(SOURCE, COPIES), X_target=repeated(TARGET, TARGET_COPIES))
    assert change(model.weights_[np.cumsum(COPIES) - 1], usual(name)) < 0.02


@pytest.mark.parametrize("name", ["kmm", "kde-ratio"])
def test_a_shift_behind_many_idle_categories(name):
    rng = np.random.default_rng(0)
    source, target = (
        pd.DataFrame(rng.choice(["u", "v"], (len(rows), 20))).add_prefix("idle").join(rows)
        for rows in (SOURCE, TARGET)
    )
    assert change(ratio(name, source.iloc[:, ::-1], target), ratio(name, source, target)) < 0.01


def test_raking():
    margins = dratio.Margins({"dose": dict.fromkeys(DOSES, 0.25), "x": 0.3})
    wanted = dratio.KMM().fit(SOURCE, X_target=margins, sample_weight=COPIES).ratio_
    found = dratio.KMM().fit(single(repeated(SOURCE, COPIES)).iloc[:, ::-1], X_target=margins)
    np.testing.assert_allclose(found.weights_, wanted.repeat(COPIES), rtol=1e-5)


def test_a_sparse_kde():
    rows, model = SOURCE.drop(columns="kind"), dratio.SparseKDE(20, bandwidth=0.8)
    wanted = model.fit(rows, sample_weight=COPIES).score_samples(rows)
    found = model.fit(single(repeated(rows, COPIES)).iloc[:, ::-1]).score_samples(rows)
    np.testing.assert_allclose(found, wanted, atol=0.02)
