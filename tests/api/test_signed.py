"""Negative design weights, as in background subtraction."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import DensityRatio, InputError
from tests import oracles

SOURCE, SIGNAL, RATIO = oracles.shifted(4000, 8000, 2, 0.6)


def subtracted(pure, count):
    """Background joins the rows, and as much of it again with a weight of -1."""
    background = np.random.default_rng(5).normal(-0.7, 0.8, (2 * count, 2))
    return np.vstack([pure, background]), np.repeat([1.0, -1.0], [len(pure) + count, count])


def test_a_target_with_its_background_subtracted_gives_the_ratio_of_the_signal():
    target, weights = subtracted(SIGNAL, 1700)
    model = DensityRatio().fit(SOURCE, X_target=target, target_weight=weights)
    assert model.ratio_.min() > 0 and oracles.relative_error(model.weights_, RATIO) < 0.05
    np.testing.assert_allclose(model.diagnostics_["mean_target"], weights @ target / 8000)
    assert model.diagnostics_["n_target"] == len(target)
    assert any("1,700 of the target's design weights are negative" in x for x in model.notes_)


def test_a_source_keeps_the_signs_of_its_weights():
    source, weights = subtracted(SOURCE, 400)
    model = DensityRatio().fit(source, X_target=SIGNAL, sample_weight=weights)
    assert (np.sign(model.weights_) == weights).all() and model.weights_.mean() == pytest.approx(1)
    assert oracles.relative_error(model.ratio_[:4000], RATIO) < 0.1


def test_chunks_whose_weights_cancel_still_count():
    target, weights = subtracted(SIGNAL[:2000], 500)
    chunks = ((2000, 1000), 2)
    lazy = {
        "X_target": da.from_array(target, chunks),
        "target_weight": da.from_array(weights, chunks[:1]),
    }
    whole = DensityRatio(learners="additive").fit(SOURCE, X_target=target, target_weight=weights)
    model = DensityRatio(learners="additive").fit(SOURCE, **lazy)
    np.testing.assert_allclose(model.weights_, whole.weights_, rtol=1e-5)
    np.testing.assert_allclose(model.diagnostics_["mean_target"], weights @ target / 2000)


@pytest.mark.parametrize("method", ["KMM", "ULSIF", "KLIEP", "ClassifierRatio", "KDERatio"])
def test_a_method_that_cannot_use_them_says_which_can(method):
    target, weights = subtracted(SIGNAL[:500], 50)
    with pytest.raises(InputError, match=r"50 of the target's .* negative.* DensityRatio"):
        getattr(dratio, method)().fit(SOURCE[:200], X_target=target, target_weight=weights)


def test_a_density_refuses_them():
    rows, weights = subtracted(SIGNAL[:500], 50)
    with pytest.raises(InputError, match=r"50 of the data's .* negative.* DensityRatio"):
        dratio.SparseKDE(10).fit(rows, sample_weight=weights)


def test_a_kernel_mean_subtracts():
    rows, weights = subtracted(SIGNAL[:500], 50)
    found = dratio.kernel_mean(SOURCE[:9], da.from_array(rows, ((500, 100), 2)), weights=weights)
    np.testing.assert_allclose(found, oracles.kernel(SOURCE[:9], rows, 1.0) @ weights / 500)
    with pytest.raises(InputError, match="sum to 0 or less"):
        dratio.kernel_mean(SOURCE[:9], rows, weights=-weights)


def test_raking_meets_the_margins_with_weights_of_both_signs():
    rows, weights = subtracted(SOURCE[:500], 50)
    source, margins = pd.DataFrame(rows, columns=["x", "z"]), dratio.Margins({"x": 0.3, "z": 0.1})
    model = dratio.KMM().fit(source, X_target=margins, sample_weight=weights)
    np.testing.assert_allclose(model.weights_ @ rows / 600, [0.3, 0.1])
    assert (np.sign(model.weights_) == weights).all()
    assert np.linalg.lstsq(np.c_[rows, np.ones(600)], np.log(model.ratio_))[1] < 1e-20


def test_matched_means_are_those_of_the_subtracted_target():
    target, weights = subtracted(SIGNAL[:500], 50)
    model = DensityRatio(learners="additive", match_means=True)
    model.fit(SOURCE[:400], X_target=target, target_weight=weights)
    np.testing.assert_allclose(model.weights_ @ SOURCE[:400] / 400, weights @ target / 500)


def test_a_code_for_a_missing_weight_is_refused():
    weights = np.append(-9, np.random.default_rng(0).uniform(1, 3, 299))
    source = pd.DataFrame({"x": SOURCE[:300, 0], "w": weights})
    with pytest.raises(ValueError, match="-9, like a code for a missing weight"):
        DensityRatio().fit(source, X_target=pd.DataFrame({"x": SIGNAL[:900, 0]}), sample_weight="w")
