import itertools
from dataclasses import replace

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

from dratio._numerics.response import Response
from dratio._numerics.trees import bins
from dratio._numerics.trees.boosting import Growth, boost

RNG = np.random.default_rng(0)
ROWS = np.column_stack([RNG.normal(size=3000), RNG.integers(0, 9, 3000), RNG.random(3000)])
ROWS[RNG.random(ROWS.shape) < 0.1] = np.nan
TRUTH = 1.0 * (ROWS[:, 0] > 0.5) + np.isin(ROWS[:, 1], [2, 7]) - np.isnan(ROWS[:, 0])
NOISE = RNG.logistic(size=3000)
LEVELS = np.array([0, 9, 0])
ONE_TREE = Growth(rounds=1, rate=1.0, ridge=1e-9, least_curvature=5, least_gain=0.0)


def squared(outcome, weights=None):
    return Response(outcome, np.ones(len(outcome)) if weights is None else weights, "squared")


@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_known_function_is_found(loss):
    values = TRUTH + NOISE > 0 if loss == "logistic" else TRUTH + NOISE / 2
    response = Response(values, np.ones(3000), loss)
    found = boost(bins.cut(ROWS, LEVELS), response, Growth(least_gain=12))
    assert np.mean((found.forest.require_sound()(ROWS) - TRUTH) ** 2) < 0.25 * TRUTH.var()
    assert found.gains.argmin() == 2
    with pytest.raises(ValueError, match="do not hold together"):
        replace(found.forest, lefts=0 * found.forest.lefts).require_sound()


def test_a_tree_is_the_one_that_scikit_learn_grows():
    rows, weights = np.round(ROWS[:, [0, 2]], 1), RNG.uniform(0.5, 2, 3000)
    outcome = TRUTH + np.nan_to_num(rows[:, 1]) + NOISE
    ours = boost(bins.cut(rows, np.zeros(2, int)), squared(outcome, weights), ONE_TREE).forest
    theirs = DecisionTreeRegressor(max_leaf_nodes=8, min_weight_fraction_leaf=5 / weights.sum())
    np.testing.assert_allclose(ours(rows), theirs.fit(rows, outcome, weights).predict(rows), 1e-6)


def test_a_category_is_split_into_its_best_two_sets():
    codes, outcome = np.nan_to_num(ROWS[:, [1]]), TRUTH + NOISE
    stump = boost(bins.cut(codes, LEVELS[[1]]), squared(outcome), replace(ONE_TREE, leaves=2))
    sides = (
        np.isin(codes[:, 0], s) for k in range(1, 5) for s in itertools.combinations(range(9), k)
    )
    best = min(sum(outcome[s].var() * s.sum() for s in (side, ~side)) for side in sides)
    assert np.sum((outcome - stump.forest(codes)) ** 2) == pytest.approx(best)


def test_only_the_order_of_the_values_counts():
    bent = ROWS.copy()
    bent[:, 0] = np.exp(3 * ROWS[:, 0]) + 7
    plain, other = (
        boost(bins.cut(rows, LEVELS), squared(TRUTH + NOISE), Growth(9)) for rows in (ROWS, bent)
    )
    np.testing.assert_array_equal(plain.forest(ROWS), other.forest(bent))


def test_bins_are_equal_and_agree_with_a_plain_search():
    binned, values = bins.cut(ROWS, LEVELS, 10), ROWS[:, 0]
    expected = np.where(np.isnan(values), 0, np.searchsorted(binned.edges[0], values) + 1)
    np.testing.assert_array_equal(binned.rows[:, 0], expected)
    assert np.ptp(np.bincount(expected)[1:]) <= 1 and list(binned.starts) == [0, 11, 21, 32]
