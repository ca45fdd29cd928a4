"""Narrow peaks, curved boundaries and relations between columns, at real sizes."""

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._core.layout import Layout
from dratio._core.records import Block
from dratio._data.dataset import held
from dratio._data.encoding import Encoding
from dratio._learn.stack import regression
from dratio._numerics.trees import bins
from tests import oracles
from tests.fine_structure import decay_ratio, decays


def error(model, rows, ratio):
    return oracles.relative_error(model.predict(rows), ratio / ratio.mean())


def test_the_error_falls_from_a_short_table_to_a_long_one(tmp_path):
    new, errors, learners = decays(30_000, False), [], []
    for rows in (4000, 105_000):
        model = dratio.DensityRatio().fit(decays(rows, False, 1), X_target=decays(rows, True, 1))
        errors.append(error(model, new, decay_ratio(new)))
        learners.append({"network", "all rows"} & set(model.diagnostics_["learner"].values))
    assert errors[0] < 0.1 and errors[1] < min(errors[0] / 2, 0.015)
    assert learners == [set(), {"all rows"}]
    model.save(tmp_path / "model.dratio")
    np.testing.assert_allclose(
        dratio.load(tmp_path / "model.dratio").predict(new), model.predict(new)
    )


def test_the_network_earns_a_share_where_a_relation_is_too_complex_for_shapes():
    rng = np.random.default_rng(3)
    source, pool = rng.normal(size=(10_000, 4)), rng.normal(size=(30_000, 4))

    def chance(x):
        return 1 - 0.8 * (np.hypot(x[:, 0] - x[:, 1], x[:, 2] - x[:, 3]) < 1.2)

    target = pool[rng.random(len(pool)) < chance(pool)][:10_000]
    model = dratio.DensityRatio().fit(source, X_target=target)
    assert model.diagnostics_["learner_share"].sel(learner="network") > 0.3
    assert error(model, source, chance(source)) < 0.3


def inside_an_ellipse(table):
    return 0.3 + 0.7 * ((table["a"] - 0.3) ** 2 + (table["b"] / 1.3) ** 2 < 1)


def along_a_ratio(table):
    return 0.3 + 0.7 * np.exp(-0.5 * ((table["a"] - 0.5 * table["b"] + table["c"]) / 0.4) ** 2)


@pytest.mark.parametrize("chance", [inside_an_ellipse, along_a_ratio])
def test_a_curved_boundary_and_a_relation_of_three_columns(chance):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40_000, 5)), columns=list("abcde"))
    table["e"] = table["e"].where(rng.random(len(table)) > 0.1)
    source, pool = table[:10_000], table[10_000:]
    model = dratio.DensityRatio().fit(source, X_target=pool[rng.random(len(pool)) < chance(pool)])
    assert error(model, source, chance(source).to_numpy()) < 0.1


def test_background_that_is_subtracted_in_one_tail_costs_little():
    source, target, background = decays(8000, False), decays(8000, True), decays(6000, False, 1)
    background["x"] = np.random.default_rng(0).uniform(1.6, 2.5, 6000)
    both, weights = pd.concat([target, background]), np.repeat([1.0, -1.0], [11_000, 3000])
    model = dratio.DensityRatio().fit(source, X_target=both, target_weight=weights)
    assert error(model, source, decay_ratio(source)) < 0.05


def test_the_outcome_model_finds_shapes_too():
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(3000, 4))
    truth = np.sin(3 * rows[:, 0] + 2 * rows[:, 1]) + 2 * np.exp(-0.5 * (rows[:, 2] / 0.05) ** 2)
    source = held(Block(rows), "source", Encoding(4), Layout.of_numbers(4), 0)
    fit = regression.fit(source, truth + rng.normal(0, 0.5, 3000), np.ones(3000))
    assert np.mean((fit.out_of_fold(source) - truth) ** 2) < 0.05 * truth.var()


def test_many_small_categories_that_go_together_are_not_all_met_exactly():
    rng = np.random.default_rng(2)
    leanings = rng.normal(size=(14, 14_000)) + rng.normal(size=14_000)
    names = [list("abcdefgh"[: 2 + k % 7]) for k in range(14)]
    table = pd.DataFrame({f"c{k}": pd.qcut(leanings[k], len(n), n) for k, n in enumerate(names)})
    chance = np.where(table["c0"] == "b", 0.7, 0.15)
    rows = np.flatnonzero(rng.random(4000) < chance[:4000])[:1000]
    model, target = dratio.DensityRatio(), table[4000:]
    model.fit(source := table.iloc[rows], X_target=target)
    assert error(model, source, 1 / chance[rows]) < 0.1  # It is above 0.2 if all are met.
    share = np.average(source["c0"] == "b", weights=model.weights_)
    assert share == pytest.approx((target["c0"] == "b").mean(), abs=0.002)


@pytest.mark.parametrize("count", [1, 2, 3, 41])
def test_the_compiled_search_and_interpolation_agree_with_numpy(count):
    rng = np.random.default_rng(count)
    knots, heights = np.sort(rng.normal(size=count)), rng.normal(size=count)
    values = np.concatenate([rng.normal(0, 2, 3000), knots, [-np.inf, np.inf]])
    np.testing.assert_allclose(
        bins.interpolated(values, knots, heights), np.interp(values, knots, heights)
    )
    np.testing.assert_array_equal(bins.cells_of(values, knots), np.searchsorted(knots, values) + 1)
    missing = np.array([np.nan])
    assert (
        bins.interpolated(missing, knots, heights, 7.0) == 7 and bins.cells_of(missing, knots) == 0
    )
