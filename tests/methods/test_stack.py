import numpy as np
from scipy.special import expit

from dratio._core.records import Block
from dratio._methods.folds import paired_folds
from dratio._methods.stack import logistic
from dratio._methods.stack.training import Labels

RNG = np.random.default_rng(0)


def test_the_self_tuned_ridge_finds_the_truth_and_drops_idle_groups():
    x, codes = RNG.normal(size=(20_000, 6)), RNG.integers(50, size=(2, 20_000))
    effects = RNG.normal(size=50) / 2
    is_target = RNG.random(20_000) < expit(x[:, 0] - 0.5 * x[:, 1] + effects[codes[0]])
    features = np.column_stack([x, np.ones(20_000)]).astype(np.float32)
    labels, categories = Labels(is_target, np.ones(20_000)), [(codes[0], 50), (codes[1], 50)]
    fitted = logistic.fit(features, np.array([0, 1, 2, 2, 3, 3]), labels, categories)
    np.testing.assert_allclose(fitted.coefficients[:2], [1, -0.5], atol=0.05)
    assert np.abs(fitted.coefficients[2:]).max() < 0.02 and not fitted.effects[1].any()
    assert np.corrcoef(fitted.effects[0][:50], effects)[0, 1] > 0.95


def test_shared_rows_share_a_fold_and_chance_matches_do_not():
    rows = RNG.normal(size=(400, 2))
    folds = paired_folds(Block(rows[::-2]), Block(rows), 4, 0)
    np.testing.assert_array_equal(folds[:200], folds[200:][::-2])
    few, other = (Block(1.0 * RNG.integers(300, size=(400, 1))) for _ in range(2))
    assert set(np.bincount(paired_folds(few, other, 4, 0)[400:])) == {100}
