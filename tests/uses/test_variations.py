"""Refits to resampled rows, and the friend tree that holds them."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import uproot

import dratio
from tests.uses.events import events
from tests.write.test_no_rows import contents

SOURCE, TARGET, NEW = events(803, 0), events(901, 1, pt=0.4), events(4000, 2)


def additive(**settings):
    return dratio.DensityRatio(learners=["additive"], **settings)


@pytest.fixture(scope="module")
def model():
    return additive(n_variations=12).fit(SOURCE, X_target=TARGET)


def test_their_spread_is_the_sampling_error_and_the_fit_is_unchanged(model):
    varied = model.predict_variations(NEW)
    assert varied.shape == (4000, 12) and varied.index.equals(NEW.index)
    means = varied.mul(NEW["pt"], axis=0).sum() / varied.sum()
    assert means.std() == pytest.approx(np.sqrt(1 / 803 + 1 / 901), rel=0.5)
    assert means.mean() == pytest.approx(np.average(NEW["pt"], weights=model.predict(NEW)), 0.1)
    np.testing.assert_array_equal(model.weights_, additive().fit(SOURCE, X_target=TARGET).weights_)


def test_dask_input_gives_the_same_variations_lazily(model):
    lazy = [dd.from_pandas(table, npartitions=3) for table in (SOURCE, TARGET, NEW)]
    found = additive(n_variations=2).fit(lazy[0], X_target=lazy[1]).predict_variations(lazy[2])
    expected = model.predict_variations(NEW).iloc[:, :2]
    pd.testing.assert_frame_equal(found.compute(), expected, rtol=1e-5)


def test_arrays_give_arrays():
    source, target = (table[["pt", "width"]].to_numpy() for table in (SOURCE, TARGET))
    fitted = additive(n_variations=2).fit(source, X_target=target)
    lazy = fitted.predict_variations(da.from_array(source, chunks=(300, 2)))
    assert lazy.shape == (803, 2)
    np.testing.assert_allclose(lazy.compute(), fitted.predict_variations(source))


def test_a_saved_model_keeps_them_and_no_row(model, tmp_path):
    model.save(tmp_path / "m.dratio")
    loaded = dratio.load(tmp_path / "m.dratio")
    pd.testing.assert_frame_equal(loaded.predict_variations(NEW), model.predict_variations(NEW))
    assert not any({803, 901} & set(array.shape) for array in contents(tmp_path / "m.dratio")[1])


def test_a_model_without_them_says_how_to_get_them():
    with pytest.raises(dratio.InputError, match="n_variations=20"):
        additive().fit(SOURCE, X_target=TARGET).predict_variations(NEW)
    with pytest.raises(dratio.InputError, match="n_variations"):
        additive(n_variations=-1).fit(SOURCE, X_target=TARGET)


def test_commands_write_a_friend_tree(model, cli):
    SOURCE.assign(event=2**40 + np.arange(803)).to_parquet("mc.parquet")
    TARGET.to_parquet("data.parquet"), NEW.to_parquet("new.parquet")
    flags = "--n-variations", 2, "--learners", "additive", "--model", "m.dratio"
    assert cli("weights", "mc.parquet", "data.parquet", "-o", "w.root", *flags)[0] == 0
    with uproot.open("w.root:dratio") as tree:
        assert tree.classname == "TTree"
        found = tree.arrays(library="np")
    assert list(found) == ["entry", "weight", "variation_1", "variation_2"]
    np.testing.assert_array_equal(found["entry"], np.arange(803))
    np.testing.assert_allclose(found["weight"], model.weights_)
    second = model.predict_variations(SOURCE)["variation_2"]
    np.testing.assert_allclose(found["variation_2"], second / second.mean())

    assert cli("predict", "m.dratio", "mc.parquet", "-o", "w.root", "--id", "event")[0] == 0
    with uproot.open("w.root:dratio") as tree:
        assert tree.keys() == ["event", "ratio", "variation_1", "variation_2"]
        np.testing.assert_array_equal(tree["event"].array(library="np"), 2**40 + np.arange(803))

    with uproot.recreate("mine.root") as file:
        file["events"] = {"pt": np.ones(3)}
    code, _, error = cli("predict", "m.dratio", "new.parquet", "-o", "mine.root")
    assert code == 2 and "mine.root" in error
    with uproot.open("mine.root") as file:
        assert file.keys() == ["events;1"]


@pytest.mark.parametrize("target", [TARGET, dratio.Margins({"pt": 0.4})])
def test_variations_keep_to_the_bounds(target):
    settings = {"learners": ["additive"]} if target is TARGET else {}
    model = dratio.DensityRatio(n_variations=3, weight_bounds=(0.4, 2), **settings)
    varied = model.fit(SOURCE, X_target=target).predict_variations(NEW)
    assert varied.min(axis=None) == pytest.approx(0.4) and np.allclose(varied.max(), 2)
    means = varied.mul(NEW["pt"], axis=0).sum() / varied.sum()
    assert means.std() > 1e-3 and means.mean() == pytest.approx(0.4, abs=0.12)
