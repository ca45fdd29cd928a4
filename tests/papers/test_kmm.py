import warnings

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dratio
from dratio import KMM, EnsembleKMM
from dratio._engine import holding
from dratio._papers.kmm import streamed
from tests import oracles

SOURCE, TARGET, RATIO = oracles.shifted(300, 2000)
FIXED = {"bandwidth": 1.5, "alpha": 0.01}


def fit(model, source=SOURCE, target=TARGET, **more):
    return model.fit(source, X_target=target, **more)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "matern"])
@pytest.mark.parametrize("penalty", ["entropy", "l2"])
@pytest.mark.parametrize("cap, tol", [(1000, 0), (1.8, 0), (1000, 0.5), (1000, 0.001)])
def test_the_primal_optimality_conditions_hold(kernel, penalty, cap, tol):
    w = fit(KMM(kernel=kernel, penalty=penalty, max_weight=cap, mean_tol=tol, **FIXED)).weights_
    gradient = oracles.kernel(SOURCE, SOURCE, 1.5, kernel) @ w / 300 - oracles.kernel(
        SOURCE, TARGET, 1.5, kernel
    ).mean(axis=1)
    gradient += 0.01 * (np.log(w) if penalty == "entropy" else w - 1)
    free = (w > 0) & (w < cap)
    level = gradient[free].mean() if abs(w.mean() - 1) > tol - 1e-8 else 0
    assert abs(w.mean() - 1) < tol + 1e-8 and w.min() >= 0 and w.max() <= cap
    assert np.abs(gradient[free] - level).max() < 1e-6
    assert (gradient[w == 0] > level - 1e-6).all() and (gradient[w == cap] < level + 1e-6).all()


@pytest.mark.parametrize(
    "more", [{}, {"max_weight": 2}, {"match_means": True}, {"mean_tol": 0.3}, {"rank": 20}]
)
def test_osqp_agrees_with_newton(more):
    first, second = (
        fit(KMM(penalty="l2", solver=solver, **FIXED, **more)) for solver in ("newton", "osqp")
    )
    np.testing.assert_allclose(first.weights_, second.weights_, atol=1e-5)
    assert second.diagnostics_["member_solver"].item() == "osqp"


@pytest.mark.parametrize("kind", [KMM, EnsembleKMM])
def test_defaults_recover_a_known_ratio(kind):
    model = fit(kind())
    assert oracles.relative_error(model.weights_, RATIO) < 0.25
    np.testing.assert_allclose(model.predict(SOURCE), model.weights_, rtol=1e-5)
    path = model.diagnostics_
    assert path["tuning_bandwidth"][path["tuning_loss"].values.argmin()] == model.bandwidth_
    again = fit(
        kind(
            bandwidth=model.bandwidth_,
            alpha=model.alpha_,
            scale=model.scale_,
            max_weight=model.max_weight_,
        )
    )
    np.testing.assert_allclose(again.weights_, model.weights_, rtol=1e-8)


def test_a_shift_in_one_column_of_many_is_found():
    source, target, ratio = oracles.shifted(300, 1500, 60)
    model = fit(KMM(), source, target)
    assert model.scaling_ == "shift" and oracles.relative_error(model.weights_, ratio) < 0.3


def test_a_lone_spike_is_capped_unless_a_cap_is_given():
    source = np.vstack([[7.0, 0, 0], SOURCE])
    target = np.vstack([TARGET, TARGET[:150] + np.array([6.4, 0, 0])])
    guarded, free = (fit(KMM(max_weight=cap), source, target) for cap in ("auto", 1000))
    assert (
        free.weights_[0]
        > guarded.weights_[0]
        == pytest.approx(1.5 * np.sort(free.weights_)[-2], rel=0.05)
    )
    assert guarded.weights_[0] == guarded.max_weight_ and guarded.weights_.mean() == pytest.approx(
        1
    )


def test_no_shift_leaves_weights_near_one():
    spreads = [
        fit(KMM(), *oracles.shifted(300, 1000, 5, 0, s)[:2]).weights_.std() for s in range(5)
    ]
    assert np.median(spreads) < 0.05 and max(spreads) < 0.3


@pytest.mark.parametrize("kind", [KMM, EnsembleKMM])
def test_min_ess_is_met_and_buys_balance(kind):
    tight, loose = (fit(kind(min_ess=share)).diagnostics_ for share in (0.4, 0.9))
    assert tight["ess_share"] >= 0.4 and 0.9 <= loose["ess_share"] < 0.91
    assert tight["mmd_after"] < loose["mmd_after"]


@pytest.mark.parametrize("kind", [KMM, EnsembleKMM])
def test_match_means(kind):
    chunked = da.from_array(TARGET, chunks=(500, 3))
    np.testing.assert_allclose(
        fit(kind(match_means=True), target=chunked).weights_ @ SOURCE / 300,
        TARGET.mean(axis=0),
        atol=1e-8,
    )
    gaps = np.abs(fit(kind(match_means=[2])).weights_ @ SOURCE / 300 - TARGET.mean(axis=0))
    assert gaps[2] < 1e-8 < gaps[0]


def test_aims_that_cannot_be_met_say_which():
    with pytest.raises(dratio.InputError, match="cannot be met for '1':"):
        fit(KMM(match_means=True, **FIXED), target=TARGET + np.array([-0.6, 6, 0]))
    with pytest.raises(dratio.InputError, match="cannot be met for '0'"):
        fit(KMM(match_means=True, max_weight=1.1, **FIXED))
    with pytest.raises(dratio.InputError, match=r"min_ess=0.99 cannot be met"):
        fit(KMM(match_means=True, min_ess=0.99))


def test_low_rank_reports_its_error_and_approaches_the_exact_fit():
    exact, coarse, fine = (fit(KMM(rank=rank, **FIXED)) for rank in (None, 10, 120))
    assert coarse.diagnostics_["rank_error"] > 100 * fine.diagnostics_["rank_error"] > 0
    assert coarse.rank_ == 10
    np.testing.assert_allclose(fine.weights_, exact.weights_, atol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        KMM(rank=40, match_means=[0], **FIXED),
        EnsembleKMM(n_members=3, rank=40, penalty="l2", **FIXED),
    ],
)
def test_a_streamed_source_gives_the_held_answer(model, monkeypatch):
    design = np.linspace(0, 2, 300)
    held = fit(model, sample_weight=design).weights_
    monkeypatch.setattr(holding, "HELD_CELLS", 0)
    source = da.from_array(SOURCE, chunks=((0, 113, 1, 186), 3))
    np.testing.assert_allclose(
        fit(model, source, sample_weight=da.from_array(design, 50)).weights_, held, atol=1e-6
    )


def test_design_weights_act_as_repeated_rows():
    rng = np.random.default_rng(0)
    mine, theirs = rng.integers(0, 4, 300), rng.integers(0, 4, 2000)
    weighted = fit(KMM(**FIXED), sample_weight=mine, target_weight=theirs)
    repeated = fit(KMM(**FIXED), SOURCE.repeat(mine, axis=0), TARGET.repeat(theirs, axis=0))
    np.testing.assert_allclose(weighted.ratio_.repeat(mine), repeated.weights_, rtol=1e-5)
    np.testing.assert_allclose(weighted.weights_, weighted.ratio_ * mine / mine.mean())


def test_sparse_input_gives_the_dense_answer():
    source, target = np.maximum(SOURCE, 0), np.maximum(TARGET, 0)
    found = fit(KMM(scale="range"), sparse.csr_matrix(source), sparse.csc_array(target))
    np.testing.assert_allclose(
        found.weights_, fit(KMM(scale="range"), source, target).weights_, rtol=1e-5
    )


def test_predict_is_lazy_for_dask():
    model = fit(KMM(**FIXED))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = model.predict(da.from_array(TARGET, chunks=(300, 2)))
    np.testing.assert_allclose(lazy.compute(), model.predict(TARGET))


def test_a_sparse_kde_stands_as_the_target():
    condensed = dratio.SparseKDE(100, bandwidth=0.4).fit(TARGET)
    np.testing.assert_allclose(
        fit(KMM(**FIXED), target=condensed).weights_, fit(KMM(**FIXED)).weights_, rtol=0.15
    )
    tuned = fit(KMM(match_means=True), target=condensed)
    assert oracles.relative_error(tuned.weights_, RATIO) < 0.25
    np.testing.assert_allclose(tuned.weights_ @ SOURCE / 300, TARGET.mean(axis=0), atol=1e-8)
    assert fit(KMM(), TARGET[::5], condensed).summary().verdict == "no shift"


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": "rbf"},
        {"bandwidth": -1},
        {"bandwidth": np.nan},
        {"alpha": 0},
        {"rank": 0.5},
        {"dtype": "int8"},
        {"solver": "active_set"},
        {"solver": "osqp", "penalty": "entropy"},
        {"min_ess": 1.5},
        {"scale": [1, 2]},
        {"min_ess": 0.5, "alpha": 1},
        {"alpha": 0.1, "penalty": None},
        {"rank": 5, "penalty": None},
        {"match_means": True, "penalty": None},
        {"random_state": "x"},
        {"max_weight": 0.5, "mean_tol": 0.1},
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings):
    with pytest.raises(dratio.InputError, match=next(iter(settings))):
        fit(KMM(**settings))


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(600, 4)), rng.normal([0.7, 0, 0, 0], size=(4000, 4))
    return source, target, fit(KMM(), source, target).weights_


@pytest.mark.parametrize("side, column", [(0, 0), (0, 2), (1, 0), (1, 2)])
def test_one_wild_cell_leaves_nearly_the_clean_weights(clean, side, column):
    samples = [clean[0].copy(), clean[1].copy()]
    samples[side][5, column] = 99999
    with warnings.catch_warnings(action="ignore", category=dratio.DratioWarning):
        model = fit(KMM(), *samples)
    assert oracles.relative_error(model.weights_, clean[2]) < 0.15
    assert list(model.diagnostics_["ranked_feature"].values) == [str(column)]


def test_a_heavy_tailed_column_costs_no_accuracy(clean, tmp_path):
    """Tuning may break a near tie another way, so both fits are compared with the true ratio."""
    source, target = clean[0].copy(), clean[1].copy()
    for rows in (source, target):
        rows[:, 0] = np.exp(3 * rows[:, 0])
    with warnings.catch_warnings(action="ignore", category=dratio.DratioWarning):
        model = fit(KMM(), source, target)
    ratio = (tilt := np.exp(0.7 * clean[0][:, 0])) / tilt.mean()
    error, clean_error = (oracles.relative_error(w, ratio) for w in (model.weights_, clean[2]))
    assert error < clean_error + 0.05
    model.save(tmp_path / "m.dratio")
    predicted = dratio.load(tmp_path / "m.dratio").predict(source)
    np.testing.assert_allclose(predicted, model.weights_, rtol=1e-6)


@pytest.mark.parametrize("penalty", ["entropy", "l2"])
def test_logs_of_predictions_are_finite(penalty):
    model = fit(KMM(penalty=penalty, bandwidth=1.5, alpha=1e-5), target=TARGET + 0.5)
    far = np.concatenate([SOURCE * factor for factor in (1, 3, 1e3, 1e50)])
    with warnings.catch_warnings(action="ignore", category=dratio.DratioWarning):
        assert np.isfinite(np.log(model.predict(far))).all()


def test_a_large_source_takes_its_hessians_from_a_sample(monkeypatch):
    source, target, _ = oracles.shifted(12_000, 3000)
    model = KMM(rank=30, bandwidth=1.5, alpha=1e-4)
    held = fit(model, source, target).weights_
    reads, gradient_sums = [], streamed._gradient_sums

    def counting(shared, block):
        reads.append(block.index)
        return gradient_sums(shared, block)

    monkeypatch.setattr(holding, "HELD_CELLS", 0)
    monkeypatch.setattr(streamed, "_SAMPLE_CELLS", 0)
    monkeypatch.setattr(streamed, "_gradient_sums", counting)
    monkeypatch.delattr(streamed, "_hessian_sums")
    np.testing.assert_allclose(fit(model, source, target).weights_, held, rtol=1e-3)
    assert 0 < reads.count(0) <= 12


def test_shared_landmarks_find_no_shift_where_there_is_none():
    source, target, _ = oracles.shifted(900, 3000, 150, 0)
    assert fit(KMM(rank=50), source, target).weights_.std() < 0.05
