"""Learning from every row, with the sizes at which it starts made small."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._core.layout import Layout
from dratio._core.records import Block
from dratio._data.dataset import held
from dratio._data.encoding import Encoding
from dratio._learn.rounds import parts
from dratio._learn.stack import learner, regression
from tests import oracles


@pytest.fixture(autouse=True)
def short_is_long(monkeypatch):
    monkeypatch.setattr(learner, "LEAST_ROWS", 3000)
    monkeypatch.setattr(regression, "LEAST_ROWS", 1000)
    monkeypatch.setattr(parts, "PART_ROWS", 15_000)


def population(rows, rng):
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=list("abc"))
    table["c"] = table["c"].where(rng.random(rows) > 0.15)
    return table.assign(level=pd.Categorical(rng.integers(0, 300, rows)).rename_categories(str))


def chance(table):
    boxes = 1.0 * (table.a > 0.3) * (table.b < 0) + table.c.isna() * (table.a < 0)
    return np.exp(-1.2 * boxes - 0.8 * (table.b > 0.7) * (table.c > 0)).to_numpy()


def samples(rows, seed=0):
    rng = np.random.default_rng(seed)
    pool = population(2 * rows, rng)
    return pool[rng.random(len(pool)) < chance(pool)][:rows], population(rows, rng)


SOURCE, TARGET = samples(20_000)


def error(model, source):
    ratio = 1 / chance(source)
    return oracles.relative_error(model.weights_, ratio / ratio.mean())


def fitted(source=SOURCE, target=TARGET, max_rows="auto", **weights):
    model = dratio.DensityRatio(learners=["trees"], max_rows=max_rows)
    return model.fit(source, X_target=target, **weights)


def test_every_row_of_a_sorted_table_is_learned_from_whatever_its_chunks(tmp_path):
    source, target = SOURCE.sort_values("a", ignore_index=True), TARGET.sort_values("b")
    model = fitted(source, target)
    found = model.diagnostics_
    assert (found["learned_source_rows"], found["learned_target_rows"]) == (20_000, 20_000)
    assert found["learner_share"].sel(learner="all rows") > 0.6
    assert error(model, source) < 0.12
    chunked = fitted(dd.from_pandas(source, 7), dd.from_pandas(target, 3, sort=False))
    np.testing.assert_allclose(chunked.weights_, model.weights_, rtol=1e-6)
    model.save(tmp_path / "model.dratio", rows=False)
    np.testing.assert_allclose(dratio.load(tmp_path / "model.dratio").predict(source), model.ratio_)


def test_max_rows_asks_for_less():
    assert 4000 < fitted(max_rows=5000).diagnostics_["learned_source_rows"] <= 5000


def test_copies_of_a_row_are_not_taken_for_evidence():
    rng = np.random.default_rng(1)
    source = population(5000, rng).iloc[np.repeat(np.arange(5000), 4)]
    model = fitted(source, population(8000, rng))
    assert model.diagnostics_["learned_source_rows"] == 5000 and model.weights_.std() < 0.06


def test_rows_that_recur_in_both_samples_are_evidence():
    rng = np.random.default_rng(6)
    places = rng.normal(size=(4000, 3))
    source, target = (places[rng.integers(4000, size=8000)] for _ in range(2))
    assert fitted(source, target).diagnostics_["learned_source_rows"] == 8000


def test_signed_weights_subtract_their_rows():
    background = population(6000, np.random.default_rng(2)).assign(a=lambda t: t.a - 1.5)
    weights = np.repeat([1.0, -1.0], [23_000, 3000])
    model = fitted(target=pd.concat([TARGET, background]), target_weight=weights)
    assert error(model, SOURCE) < 0.17


def test_the_outcome_model_learns_from_all_rows_but_the_one_it_predicts(monkeypatch):
    monkeypatch.setattr(regression, "sample_rows", lambda layout: 400)
    rows, rng = SOURCE[["a", "b"]].to_numpy(), np.random.default_rng(3)
    truth, noise = np.sin(3 * rows[:, 0] + 2 * rows[:, 1]), rng.normal(0, 0.3, len(rows))
    source = held(Block(rows), "source", Encoding(2), Layout.of_numbers(2), 0)
    predicted = regression.fit(source, truth + noise, np.ones(len(rows))).out_of_fold(source)
    assert np.mean((predicted - truth) ** 2) < 0.05 * truth.var()
    assert abs(np.corrcoef(predicted - truth, noise)[0, 1]) < 0.03


@pytest.mark.parametrize("people", [5, 10**7])
def test_a_table_of_counts_is_learned_from_as_its_people(people):
    def ratio(table):
        return 1.0 + 2 * (table.a < 16) * (table.b > 15)

    source = pd.DataFrame(np.random.default_rng(4).integers(32, size=(4000, 2)), columns=["a", "b"])
    cells = pd.MultiIndex.from_product([range(32)] * 2, names=["a", "b"]).to_frame(index=False)
    model = fitted(source, dratio.Counts(cells, people * ratio(cells)))
    wanted = min(1536 * people, 40_000)
    assert model.diagnostics_["learned_target_rows"] == pytest.approx(wanted, 0.02)
    assert oracles.relative_error(model.weights_, ratio(source) / ratio(source).mean()) < 0.2


def test_rows_of_weight_zero_do_not_count_towards_the_limit():
    target, weights = population(80_000, np.random.default_rng(5)), np.arange(80_000) % 20 == 0
    model = fitted(SOURCE[:4000], target, target_weight=1.0 * weights)
    assert model.diagnostics_["learned_target_rows"] == 4000
