"""Checkpoints, condensed targets and samples, for every estimator."""

import dask.array as da
import numpy as np
import pytest

import dratio
from dratio._core import registry
from dratio._data import dataset
from tests import oracles

SOURCE, TARGET, RATIO = oracles.shifted(200, 1200, 2)
CHUNKED = da.from_array(TARGET, (300, 2))
MODELS = {name: registry.resolve(place)() for name, place in registry.METHODS.items()}
MODELS["ensemble"] = dratio.Ensemble([dratio.ULSIF(), dratio.KLIEP(n_centers=20)])
MODELS["kde-ratio"].set_params(n_components=20)
MODELS["kliep"].set_params(n_centers=20)


@pytest.fixture(scope="module")
def condensed():
    return dratio.SparseKDE(60, bandwidth=0.4).fit(TARGET)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_gives_the_same_weights_without_reading_again(name, tmp_path):
    reads, weights = [], []
    for _ in range(2):
        with dratio.checkpoint(tmp_path) as saved:
            weights.append(MODELS[name].fit(SOURCE, X_target=CHUNKED).weights_)
        reads.append(saved.reused)
    chunks = [int(path.stem.removeprefix("0-")) for path in tmp_path.glob("*/*.part")]
    assert reads == [0, sum(chunks)] and reads[1] > 4
    np.testing.assert_array_equal(*weights)
    with (
        pytest.raises(dratio.InputError, match="differs in the target"),
        dratio.checkpoint(tmp_path),
    ):
        MODELS[name].fit(SOURCE, X_target=CHUNKED + 1)


def test_a_checkpoint_serves_one_job_at_a_time(tmp_path):
    with dratio.checkpoint(tmp_path), pytest.raises(dratio.InputError, match="in use by another"):
        dratio.checkpoint(tmp_path).__enter__()


@pytest.mark.parametrize("name", MODELS)
def test_a_condensed_target_stands_for_its_rows(name, condensed):
    weights = MODELS[name].fit(SOURCE, X_target=condensed).weights_
    assert weights.mean() == pytest.approx(1, abs=1e-5)
    assert oracles.relative_error(weights, RATIO) < 0.7


def test_a_relative_ratio_keeps_its_scale_with_a_condensed_target(condensed):
    model = dratio.ULSIF(relative=0.2, bandwidth=1.0, alpha=0.1, centers=TARGET[:30])
    wanted = model.fit(SOURCE, X_target=TARGET).weights_
    np.testing.assert_allclose(model.fit(SOURCE, X_target=condensed).weights_, wanted, atol=0.03)


def test_the_distance_before_weighting_is_the_same_for_every_estimator():
    source, target, _ = oracles.shifted(2600, 2500, 1, 0.8)
    target = target[target[:, 0] > -0.5]
    models = (
        dratio.KMM(bandwidth=1.0, alpha=1e-4, penalty="l2", rank=20),
        dratio.ULSIF(bandwidth=1.0, alpha=0.1),
    )
    fits = [model.fit(source, X_target=target) for model in models]
    assert (fits[0].weights_ == 0).any()
    assert fits[0].diagnostics_["mmd_before"] == fits[1].diagnostics_["mmd_before"]


def test_max_rows_is_honoured_or_the_cut_is_named(monkeypatch):
    monkeypatch.setattr("dratio._data.dataset._SAMPLE_CELLS", 2)
    sizes, sample = [], dataset.Dataset.sample

    def spy(self, size=None):
        sizes.append((found := sample(self, size)).size)
        return found

    monkeypatch.setattr(dataset.Dataset, "sample", spy)
    dratio.ClassifierRatio(max_rows=1100).fit(SOURCE, X_target=TARGET)
    assert 1100 in sizes
    monkeypatch.setattr(dataset, "_LARGEST_SAMPLE_CELLS", 1400)
    with pytest.warns(dratio.DratioWarning, match="Only 700 random rows of the target"):
        dratio.ClassifierRatio(max_rows=1100).fit(SOURCE, X_target=TARGET)
