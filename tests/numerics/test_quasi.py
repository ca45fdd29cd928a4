from functools import partial

import numpy as np
import pytest

from dratio._numerics.solvers import dual, quasi


@pytest.mark.parametrize("link", [dual.Link("entropy", 1000.0), dual.Link("l2", 2.0)])
@pytest.mark.parametrize("alpha", [1e-2, 1e-7])
@pytest.mark.parametrize("sample", [2000, 300])
def test_a_rough_hessian_finds_the_chosen_answer(link, alpha, sample):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, 2000)) * 0.6 ** np.arange(20)[:, None]
    features = np.vstack([features, np.ones(2000)])
    answer, ridge = 0.4 * rng.normal(size=21), np.append(np.full(20, alpha), 0.0)
    sums_at = partial(dual.sums, features, np.full(2000, 1 / 2000), link)
    moments = sums_at(answer, False).gradient + ridge * answer
    curvature = quasi.Curvature.of(features[:, :sample], np.full(sample, 1 / sample), link)
    x, _, is_solved = quasi.minimise(sums_at, curvature, moments, ridge, np.zeros(21), 40, 1e-18)
    assert is_solved
    np.testing.assert_allclose(x @ features, answer @ features, atol=1e-6)
