import numpy as np
import pytest
from scipy import sparse

from dratio._inference import additive, outcome_model
from dratio._inference.outcome_model import Training

RNG = np.random.default_rng(0)


def _out_of_fold(rows, levels, outcome):
    folds = np.arange(len(outcome)) % outcome_model.FOLDS
    training = Training(rows, np.array(levels), outcome[:, None], folds, True)
    (model,) = outcome_model.fit(training, np.ones(len(outcome)))
    return model.out_of_fold(rows, folds)


def test_the_linear_model_is_least_squares_when_noise_is_small():
    rows = RNG.normal(size=(500, 3)) * [1, 1e6, 1e-6] + [0, 0, 5]
    outcome = rows @ [1, 2e-6, -3e6] + RNG.normal(0, 0.01, 500)
    design = np.column_stack([np.ones(500), (rows - rows.mean(axis=0)) / rows.std(axis=0)])
    expected = design @ np.linalg.lstsq(design, outcome)[0]
    found = additive.fit(rows, outcome, additive.terms_of(rows, np.zeros(3, int)))(rows)
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01)


def test_the_stack_finds_curves_products_steps_levels_and_gaps():
    rng = np.random.default_rng(1)
    a, b, c = rng.normal(size=(3, 1500))
    level, gaps = rng.integers(4, size=1500), rng.random(1500) < 0.2
    signal = np.sin(2 * a) + a * b + (level == 2) + np.where(gaps, -1, c > 0.5)
    rows = np.column_stack([a, b, np.where(gaps, np.nan, c), level])
    found = _out_of_fold(rows, [0, 0, 0, 4], signal + rng.normal(0, 0.5, 1500))
    assert np.mean((found - signal) ** 2) < 0.03 * signal.var()


def test_noise_is_not_learned():
    rng = np.random.default_rng(2)
    noise = rng.normal(size=300)
    found = _out_of_fold(rng.normal(size=(300, 20)), [0] * 20, noise)
    assert np.var(noise - found) == pytest.approx(noise.var(), rel=0.04)


def test_wide_sparse_rows_are_screened(monkeypatch):
    monkeypatch.setattr(outcome_model, "_COLUMNS", 10)
    rows = sparse.random_array((400, 300), density=0.2, format="csr", random_state=0)
    outcome = 3 * rows[:, [250]].toarray()[:, 0]
    assert np.var(outcome - _out_of_fold(rows, [0] * 300, outcome)) < 0.01 * outcome.var()
