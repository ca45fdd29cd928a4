from dataclasses import replace

import lightgbm
import numpy as np
import pytest

from dratio._numerics.trees import bins, boosting
from dratio._numerics.trees.boosting import Examples, Growth

RNG = np.random.default_rng(0)
ROWS = np.column_stack([RNG.normal(size=3000), RNG.integers(0, 9, 3000), RNG.random(3000)])
ROWS[RNG.random(ROWS.shape) < 0.1] = np.nan
TRUTH = 1.0 * (ROWS[:, 0] > 0.5) + np.isin(ROWS[:, 1], [2, 7]) - np.isnan(ROWS[:, 0])
LEVELS = np.array([0, 9, 0])


def examples(outcome, rows=ROWS):
    return Examples(bins.cut(rows, LEVELS), outcome, np.ones(3000), np.zeros(3000))


@pytest.mark.parametrize("library", [lightgbm, None], ids=["lightgbm", "bare machine"])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_known_function_is_found(library, loss, monkeypatch):
    monkeypatch.setattr(boosting, "_lightgbm", lambda: library)
    noise = np.random.default_rng(1).logistic(size=3000)
    data = examples(1.0 * (TRUTH + noise > 0) if loss == "logistic" else TRUTH + noise / 2)
    found = boosting.boost(
        data.take(slice(2400)), Growth(loss, leaves=4), data.take(slice(2400, None))
    )
    assert np.mean((found.forest.require_sound()(ROWS) - TRUTH) ** 2) < 0.15 * TRUTH.var()
    assert found.gains.argmin() == 2


def test_the_arrays_predict_as_the_library_does(monkeypatch):
    boosters, make = [], lightgbm.Booster
    monkeypatch.setattr(lightgbm, "Booster", lambda *a: boosters.append(make(*a)) or boosters[0])
    data = examples(TRUTH + np.random.default_rng(1).normal(size=3000))
    forest = boosting.boost(data, Growth("squared", rounds=30)).forest
    np.testing.assert_allclose(forest(ROWS), boosters[0].predict(data.binned.rows), atol=1e-9)
    with pytest.raises(ValueError, match="do not hold together"):
        replace(forest, lefts=0 * forest.lefts).require_sound()


def test_only_the_order_of_the_values_counts():
    outcome, bent = TRUTH + np.random.default_rng(1).normal(size=3000), ROWS.copy()
    bent[:, 0] = np.exp(3 * ROWS[:, 0]) + 7
    plain, other = (
        boosting.boost(examples(outcome, r), Growth("squared", 9)) for r in (ROWS, bent)
    )
    np.testing.assert_array_equal(plain.forest(ROWS), other.forest(bent))


def test_a_free_tree_finds_a_column_that_matters_only_with_another():
    sign, level = np.resize([-1.0, 1.0], 3000), np.resize([0.0, 0.0, 1.0, 1.0], 3000)
    rows, truth = np.column_stack([sign, level, 0 * sign]), sign * level
    data = examples(truth + np.random.default_rng(1).normal(0, 0.3, 3000), rows)
    growth = Growth("squared", rounds=30, rate=0.3, least_gain=4.0)
    floored, freed = (boosting.boost(data, replace(growth, free_every=k)) for k in (0, 3))
    assert floored.gains[1] == 0
    assert np.var(freed.forest(rows) - truth) < np.var(floored.forest(rows) - truth) / 4


def test_free_trees_find_two_categories_that_matter_only_together():
    rng = np.random.default_rng(0)
    rows = 1.0 * np.column_stack([np.arange(8000) % 2, np.arange(8000) // 2 % 2])
    outcome = 1.0 * (rng.random(8000) < 0.3 + 0.4 * (rows[:, 0] != rows[:, 1]))
    binned = bins.cut(rows, np.array([2, 2]), 100)
    examples = boosting.Examples(binned, outcome, np.ones(8000), np.zeros(8000))
    growth = boosting.Growth(rate=0.2, least_gain=8, patience=6, free_every=3)
    boosted = boosting.boost(examples.take(slice(6000)), growth, examples.take(slice(6000, None)))
    odds = np.log(0.7 / 0.3)
    np.testing.assert_allclose(boosted.forest(rows[:4]), [-odds, odds, odds, -odds], atol=0.15)
