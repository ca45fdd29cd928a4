"""With no shift, p-values are not small too often, however the rows were drawn."""

import numpy as np
import pytest
from scipy import stats

from dratio._checks import checks
from dratio._checks.classifier import Classifier, Separation
from dratio._checks.contrast import Contrast, combined
from dratio._checks.evidence import Evidence, Side
from dratio._checks.kernel import Distances
from dratio._checks.pooled import pool
from dratio._checks.shifts import Shifts
from dratio._core.layout import Layout
from dratio._core.records import Block
from dratio._data import moments
from dratio._data.encoding import Encoding

RUNS = 120


def side(rows, weights=None):
    layout, block = Layout.of_numbers(2), Block(rows, weights, numbers=np.arange(len(rows)))
    return Side(layout, moments.of_block(layout, block), block)


def samples(design, rng):
    source, target = rng.normal(size=(100, 2)), rng.normal(size=(140, 2))
    if design == "design weights":  # The weights undo a shift.
        source = source + np.array([0.4, 0])
        return side(source, np.exp(-0.4 * source[:, 0])), side(target, rng.lognormal(0, 0.3, 140))
    if design == "shared rows":
        return side(target[:100]), side(target)
    if design == "repeated rows":
        return side(source), side(np.repeat(target[:100], 2, axis=0))
    return side(source), side(target)


def p_values(design, seed):
    source, target = samples(design, np.random.default_rng(seed))
    evidence = Evidence(source, target, source.sample.row_weights(), np.zeros(2), np.ones(2))
    pooled = pool(source.sample, target.sample, np.zeros(2, int), seed)
    trees = Classifier(pooled, Encoding(2)).trained(pooled.before)
    found = Shifts(pooled, pooled.before, trees.gains).p_values | {
        "trees": Separation.of(trees.scores, pooled.before, pooled.quarter).p_value,
        "kernel": Distances(evidence).test(99, seed)[1],
    }
    return [checks.joint_p_value(found, 99), *found.values()]


@pytest.mark.parametrize("design", ["plain", "design weights", "shared rows", "repeated rows"])
def test_false_alarms_are_consistent_with_the_level(design):
    found = np.array([p_values(design, seed) for seed in range(RUNS)])
    for level in (0.05, 0.25):
        alarms = (found <= level).sum(axis=0)
        assert alarms[0] <= stats.binom.ppf(0.975, RUNS, level)
        assert alarms.max() <= stats.binom.ppf(0.999, RUNS, level)
    assert alarms[0] >= stats.binom.ppf(0.001, RUNS, 0.2)


def test_with_equal_weights_an_imbalance_is_tested_as_by_pearson():
    rng = np.random.default_rng(0)
    mine, theirs = rng.choice(4, 300, p=[0.4, 0.3, 0.2, 0.1]), rng.choice(4, 900)
    contrast = Contrast.of(np.arange(1200) < 300, np.arange(1200) >= 300).by(np.r_[mine, theirs])
    pearson = stats.chi2_contingency([np.bincount(mine), np.bincount(theirs)])
    assert contrast.imbalance().p_value == pytest.approx(pearson.pvalue, rel=1e-6, abs=0)


def test_combining_keeps_uniform_p_values_uniform():
    draws = np.random.default_rng(0).random((4000, 5))
    assert np.mean([combined(row) <= 0.05 for row in draws]) == pytest.approx(0.05, abs=0.012)
    assert combined(np.array([0.2, np.nan, 0.2])) == pytest.approx(0.2)
