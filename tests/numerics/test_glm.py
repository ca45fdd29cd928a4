import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge

from dratio._numerics import glm, screen
from dratio._numerics.response import Response

RNG = np.random.default_rng(0)
X, CODES = RNG.normal(size=(20_000, 6)), RNG.integers(50, size=(2, 20_000))
EFFECTS = RNG.normal(size=50) / 2
TRUTH = X[:, 0] - 0.5 * X[:, 1] + EFFECTS[CODES[0]]
RESPONSES = {
    "logistic": Response(RNG.random(20_000) < expit(TRUTH), np.ones(20_000)),
    "squared": Response(TRUTH + 0.3 * RNG.normal(size=20_000), np.ones(20_000), "squared"),
}


@pytest.mark.parametrize("loss", RESPONSES)
def test_the_self_tuned_ridge_finds_the_truth_and_drops_idle_groups(loss):
    features = np.column_stack([X, np.ones(20_000)]).astype(np.float32)
    categories = [(CODES[0], 50), (CODES[1], 50)]
    fitted = glm.fit(features, np.array([0, 1, 2, 2, 3, 3]), RESPONSES[loss], categories)
    np.testing.assert_allclose(fitted.dense[:2], [1, -0.5], atol=0.05)
    assert np.abs(fitted.dense[2:]).max() < 0.02 and np.abs(fitted.effects[1]).max() < 0.02
    assert np.corrcoef(fitted.effects[0][:50], EFFECTS)[0, 1] > 0.95


@pytest.mark.parametrize("loss", RESPONSES)
def test_the_newton_terms_are_the_derivatives_of_half_the_deviance(loss):
    row, step = RESPONSES[loss].take(slice(1)), 1e-4
    below, at, above = (row.deviance(np.array([0.3 + k * step])) / 2 for k in (-1, 0, 1))
    descent, curvature = row.newton_terms(np.array([0.3]))
    assert descent[0] == pytest.approx((below - above) / (2 * step), abs=1e-6)
    assert curvature[0] == pytest.approx((above - 2 * at + below) / step**2, abs=2e-4)


def test_the_ridge_path_is_that_of_scikit_learn():
    response, ridges = RESPONSES["squared"].take(slice(300)), (100.0, 1.0)
    for ridge, theta in zip(
        ridges, glm.ridge_path(X[:300], response, ridges, 99, 1e-14), strict=True
    ):
        other = Ridge(ridge).fit(X[:300], response.values)
        np.testing.assert_allclose(theta, [*other.coef_, other.intercept_], atol=1e-5)


def test_the_screen_finds_a_category_and_its_partner_among_noise_in_any_order():
    rows = np.column_stack([RNG.integers(6, size=(4000, 80)), RNG.normal(size=(4000, 40))])
    levels, flag = np.repeat([6, 0], [80, 40]), rows[:, 70] < 3
    outcome = 0.5 * flag + (flag - 0.5) * rows[:, 100] + RNG.normal(size=4000)
    found = screen.strengths(rows, levels, outcome - outcome.mean())
    assert list(screen.strongest(found, 0, 10)) == [70, 100]
    reversed_ = screen.strengths(rows[:, ::-1], levels[::-1], outcome - outcome.mean())
    np.testing.assert_allclose(reversed_[::-1], found)
