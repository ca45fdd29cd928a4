import numpy as np
import pytest

from dratio._core.layout import Layout
from dratio._core.records import Block
from dratio._data.dataset import held
from dratio._data.encoding import Encoding
from dratio._data.units import fold_of, units_of
from dratio._learn import basis
from dratio._learn.folds import Folds
from dratio._learn.stack import regression
from dratio._learn.stack.stack import Stack
from dratio._learn.terms import Additive, Curve, Effects, Product

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(1200, 4))


def test_shared_rows_are_one_unit_and_chance_matches_are_not():
    mine, theirs = units_of(Block(ROWS[::-2]), Block(ROWS))
    np.testing.assert_array_equal(mine, theirs[::-2])
    few, other = (Block(1.0 * RNG.integers(8, size=(400, 3))) for _ in range(2))
    assert len(np.unique(units_of(few, other))) == 800


def test_rows_that_repeat_in_both_samples_are_cells_and_not_copies():
    stores = RNG.normal(size=(50, 6))
    source, target = (Block(stores[RNG.integers(50, size=600)]) for _ in range(2))
    assert len(np.unique(units_of(source, target))) == 1200


def test_copies_are_seen_when_the_source_is_part_of_the_target():
    whole = np.repeat(ROWS[:200], 10, axis=0)
    mine, theirs = units_of(Block(whole[:1000]), Block(whole))
    np.testing.assert_array_equal(mine, theirs[:1000])
    assert len(np.unique(theirs)) == 200


def test_a_merged_stack_is_the_same_function_with_one_term_a_column():
    rows = np.column_stack([np.where(ROWS[:, 1] > 1, np.nan, ROWS[:, 0]), np.arange(1200) % 4 - 1])
    line = Curve(0, np.array([-1.0, 1.0]), np.array([0.0, 2.0]), 0.5)
    bend = Curve(0, np.array([-2.0, 0.3, 0.5]), np.array([1.0, -1.0, 3.0]), -2.0)
    levels = Effects(1, np.array([1.0, 2.0, 4.0, -3.0]))
    first = Additive(0.3, (line, levels, Product(bend, levels)))
    stack = Stack.of([first, Additive(-1.0, (bend, levels)), first], [0.2, 0.7, 0.4], 5.0)
    (only,) = stack.merged().scores
    assert [term.columns for term in only.terms] == [(0,), (1,), (0, 1), (0, 1)]
    np.testing.assert_allclose(stack.merged()(rows), stack(rows), atol=1e-12)


def test_copies_become_one_row_with_their_weight():
    folds = Folds.of(Block(np.repeat(ROWS[:200], 10, axis=0)), Block(ROWS[200:]), 0)
    assert list(folds.source.weights) == [10] * 200 and folds.target.size == 1000


def test_folds_keep_units_whole_and_spread_each_stratum_evenly():
    units = RNG.permutation(np.repeat(np.arange(40), 3))
    folds = fold_of(units, 4, 0, strata=units % 5 == 0)
    assert len(set(zip(units, folds, strict=True))) == 40
    assert list(np.bincount(folds[units % 5 == 0])) == [6] * 4


def test_a_basis_gives_what_its_terms_give():
    rows = np.where(RNG.random((1200, 1)) < 0.1, np.nan, ROWS[:, :1])
    ordered = basis.known_values(rows, 0)
    functions = basis.cosines(ordered, 0, 3, basis.standard_score(ordered, 0))
    expected = np.column_stack([functions.term(unit)(rows) for unit in np.eye(5)])
    np.testing.assert_allclose(functions(rows), expected, atol=1e-5)
    shares = functions.shares(rows, np.full(1200, 1 / 1200))
    np.testing.assert_allclose(shares @ functions.table, expected.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize("noise", [0.01, 0.5])
def test_the_outcome_model_is_accurate_and_blind_to_the_fold_that_it_predicts(noise):
    source = held(Block(ROWS), "source", Encoding(4), Layout.of_numbers(4), 0)
    truth = np.sin(2 * ROWS[:, 0]) + (ROWS[:, 1] > 0) + ROWS[:, 2] * ROWS[:, 3] / 2
    outcome = truth + noise * RNG.normal(size=1200)
    model = regression.fit(source, outcome, np.ones(1200))
    assert np.mean((model.out_of_fold(source) - truth) ** 2) < 0.08 * truth.var()
    assert np.mean((model.average()(ROWS) - truth) ** 2) < 0.08 * truth.var()
    own = model.folds == 0
    outcome[own] = RNG.permutation(outcome[own])
    other = regression.fit(source, outcome, np.ones(1200))
    before, after = (found.models[0].scores[-1](ROWS[own]) for found in (model, other))
    assert np.quantile(np.abs(after - before), 0.95) < 1e-3  # Rounding can tip a tied split.
