"""Inputs that break other density-ratio tools, run against every estimator."""

import pickle
import subprocess
import sys
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import dratio
from dratio import KLIEP, KMM, ULSIF, ClassifierRatio, Ensemble, EnsembleKMM, InputError, KDERatio
from tests import oracles

DEFAULTS = {
    "auto": dratio.DensityRatio(),
    "kmm": KMM(),
    "ensemble-kmm": EnsembleKMM(n_members=3),
    "ulsif": ULSIF(),
    "kliep": KLIEP(n_centers=30),
    "classifier": ClassifierRatio(),
    "kde-ratio": KDERatio(n_components=30),
    "ensemble": Ensemble([KMM(), ULSIF()], n_members=2),
}
PAPER = {"paper": KMM.paper(), "ensemble-paper": EnsembleKMM.paper(n_members=3)}
SOURCE, TARGET, _ = oracles.shifted(150, 400, 2)


def over(models):
    return pytest.mark.parametrize("model", models.values(), ids=models.keys())


every, every_default = over(DEFAULTS | PAPER), over(DEFAULTS)


def fit(model, source=SOURCE, target=TARGET, settings=None, **more):
    """Apply the settings that the model, or each of an ensemble's estimators, has."""
    model = clone(model)
    for part in model.estimator if isinstance(model, Ensemble) else [model]:
        part.set_params(**{k: v for k, v in (settings or {}).items() if k in part.get_params()})
    return model.fit(source, X_target=target, **more)


def sane(weights, count):
    return weights.shape == (count,) and weights.min() >= 0 and 0.5 < weights.mean() < 1.5


@every
@pytest.mark.parametrize("settings", [{}, {"bandwidth": 1000.0}])
@pytest.mark.filterwarnings("ignore::dratio.OverlapWarning")
def test_copies_of_a_row_get_equal_weights(model, settings):
    fitted = fit(model, np.tile(SOURCE[:20], (5, 1)), settings=settings)
    copies = fitted.weights_.reshape(5, 20)
    assert sane(fitted.weights_, 100)
    np.testing.assert_allclose(copies, np.tile(copies[0], (5, 1)), rtol=1e-7, atol=1e-9)


@every
def test_an_infeasible_cap_is_refused_before_any_work(model):
    with pytest.raises(InputError, match="infeasible"):
        fit(model, object(), object(), {"max_weight": 0.5, "mean_tol": 0.1})


@every
def test_types_and_layouts(model):
    source, target = np.round(2 * SOURCE), np.round(2 * TARGET)
    wanted = fit(model, source, target).weights_
    frozen = source.copy()
    frozen.flags.writeable = False
    for form in (
        source.astype("float32"),
        source.astype(int),
        source.astype(object),
        np.asfortranarray(source),
        frozen,
    ):
        np.testing.assert_allclose(
            fit(model, form, target.astype(form.dtype)).weights_, wanted, rtol=1e-9, atol=1e-12
        )
        np.testing.assert_array_equal(form, np.round(2 * SOURCE))
    np.testing.assert_array_equal(
        fit(model, source > 0, target > 0).weights_,
        fit(model, 1.0 * (source > 0), 1.0 * (target > 0)).weights_,
    )


@over({name: DEFAULTS[name] for name in ("auto", "kmm", "ulsif", "kliep", "classifier")})
@pytest.mark.parametrize("n, m", [(500, 200_000), (200_000, 500)])
def test_memory_does_not_follow_the_product(model, n, m):
    source, target, _ = oracles.shifted(n, m, 2)
    tracemalloc.start()
    weights = fit(
        model, source, target, {"bandwidth": 1.0, "alpha": 0.01, "max_rows": 5000}
    ).weights_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sane(weights, n) and peak < 8 * n * m / 2


@every
def test_the_mean_moves_towards_the_target(model):
    source, target, _ = oracles.shifted(1001, 700, 1, 1.0)
    weights = fit(model, source[:, 0], target[:, 0]).weights_
    assert sane(weights, 1001) and 0.6 < np.average(source[:, 0], weights=weights) < 1.2


def test_fits_repeat_and_survive_a_new_process(tmp_path):
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    models = [fit(model) for model in (DEFAULTS | PAPER).values()]
    for model in models:
        np.testing.assert_array_equal(fit(model).weights_, model.weights_)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    code = (
        "import pickle, sys; models, x = pickle.load(sys.stdin.buffer); "
        "pickle.dump([m.predict(x) for m in models], sys.stdout.buffer)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        input=pickle.dumps((models[:-2], TARGET)),
        capture_output=True,
        check=True,
    )
    np.testing.assert_allclose(
        pickle.loads(done.stdout), [model.predict(TARGET) for model in models[:-2]], rtol=1e-12
    )


@every_default
def test_queries(model):
    fitted = fit(model)
    for shape in ((7,), (7, 3)):
        for query in (np.zeros(shape), da.zeros(shape)):
            with pytest.raises(InputError, match="Expected 2 features"):
                fitted.predict(query)
    with pytest.warns(dratio.OverlapWarning, match="2 of the 3 rows lie far outside"):
        far = fitted.predict([[1e3, -1e3], [1e30, 0], [0, 0]])
    assert np.isfinite(np.log(far)).all()
    assert fitted.predict(np.zeros((0, 2))).shape == (0,)


@every_default
def test_the_same_array_on_both_sides(model):
    assert np.abs(fit(model, TARGET, TARGET).weights_ - 1).max() < 0.1


@over(
    {
        "paper": KMM.paper(),
        "kmm": KMM(bandwidth=1.0, alpha=0.01),
        "ulsif": ULSIF(bandwidth=1.0, alpha=0.1, centers=TARGET[:30]),
        "kliep": KLIEP(bandwidth=1.0, centers=TARGET[:30]),
    }
)
def test_repeating_the_target_changes_nothing(model):
    np.testing.assert_allclose(
        fit(model, target=TARGET.repeat(3, axis=0)).weights_, fit(model).weights_, atol=2e-3
    )


@every_default
def test_defaults_are_free_of_units(model):
    wanted = fit(model).weights_
    for times, plus in (([1e6, 1], 0), (1, [1e9, 0]), (1e-9, 0)):
        found = fit(model, SOURCE * times + plus, TARGET * times + plus).weights_
        np.testing.assert_allclose(
            found, wanted, atol=0.02 if isinstance(model, KDERatio) else 1e-3
        )


@every
def test_constant_columns_and_mostly_identical_rows(model):
    source, target = (np.column_stack([x, np.full(len(x), 0.1)]) for x in (SOURCE, TARGET))
    source[:120, :2], target[:320, :2] = 0.3, 0.3
    fitted = fit(model, source, target)
    assert sane(fitted.weights_, 150) and 0 < getattr(fitted, "bandwidth_", 1) < np.inf
    np.testing.assert_allclose(fit(model, source[:50], target[:60]).weights_, 1, atol=1e-3)


@every
def test_design_weights(model):
    design = np.r_[1, 9, 0, np.ones(150)]
    fitted = fit(model, np.vstack([[[0.5, 0.0]] * 3, SOURCE]), sample_weight=design)
    assert fitted.weights_[1] == pytest.approx(9 * fitted.weights_[0]) and fitted.weights_[2] == 0
    for bad, message in (
        (-design[3:], "negative"),
        (design, "150 rows and 153 weights"),
        (np.zeros(150), "zero"),
    ):
        with pytest.raises(InputError, match=message):
            fit(model, sample_weight=bad)


@over(
    DEFAULTS
    | PAPER
    | {"osqp": KMM.paper(solver="osqp"), "l2": KMM(solver="osqp"), "exact-mean": KMM(penalty=None)}
)
@pytest.mark.filterwarnings("ignore::dratio.OverlapWarning")
def test_the_cap_holds(model):
    fitted = fit(model, target=TARGET + np.array([0.8, 0]), settings={"max_weight": 2})
    assert 1.5 < fitted.weights_.max() <= 2 and sane(fitted.weights_, 150)


@every
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_bad_value_is_located(model, value):
    target = TARGET.copy()
    target[-2, 1] = value
    with pytest.raises(InputError, match=r"target, in chunk 3, row 98 .* column 1"):
        fit(model, target=da.from_array(target, chunks=(100, 1)))
    with pytest.raises(InputError, match=r"source, in chunk 0, row 398 .* column 1"):
        fit(model, target, SOURCE)


@every
def test_levels_are_matched_by_name(model):
    source = pd.DataFrame({"x": SOURCE[:, 0], "level": ["a", "b"] * 75})
    target = pd.DataFrame({"level": ["b", "b", "b", "c"] * 100, "x": TARGET[:, 0]})
    with pytest.warns(dratio.OverlapWarning) as caught:
        weights = fit(model, source, target).weights_
    assert "25.0% of the target has a level of 'level' that the source lacks: 'c'" in str(
        caught[0].message
    )
    assert weights[1::2].sum() > 1.5 * weights[::2].sum()


@every
@pytest.mark.parametrize("start, share", [(5, 1.0), (0.5, 0.5)])
def test_samples_that_do_not_overlap(model, start, share):
    rng = np.random.default_rng(0)
    with pytest.warns(dratio.OverlapWarning, match=r"\d+% of the target"):
        fitted = fit(model, rng.random(200), start + rng.random(400))
    assert fitted.diagnostics_["uncovered_share"] == pytest.approx(share, abs=0.06)
    assert sane(fitted.weights_, 200) or fitted.mean_tol_ > 0
    assert fitted.shift_test(99).p_value == 0.01
    assert fitted.summary().verdict == "unreliable"


@every
def test_untidy_chunks(model):
    wanted = fit(model).weights_
    odd = da.from_array(TARGET, chunks=((0, 1, 0, 250, 1, 148, 0), (1, 1)))
    source = da.from_array(SOURCE, chunks=(70, 1))
    for target in (odd, odd[odd[:, 0] < 99]):
        np.testing.assert_allclose(
            fit(model, source, target).weights_,
            wanted,
            atol=0.02 if isinstance(model, KDERatio) else 1e-3,
        )
    for empty in (odd[odd[:, 0] > 99], TARGET[:0]):
        with pytest.raises(InputError, match="no rows"):
            fit(model, target=empty)


@every
@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_samples_give_sane_weights_or_a_clear_error(model, size):
    with warnings.catch_warnings(action="ignore", category=dratio.OverlapWarning):
        try:
            fitted = fit(model, SOURCE[:size], TARGET[:size])
        except InputError as error:
            assert "rows" in str(error)
            return
    assert (
        np.isfinite(fitted.weights_).all()
        and fitted.weights_.min() >= 0
        and fitted.weights_.sum() > 0
    )
    assert fitted.summary().verdict == "unreliable"
