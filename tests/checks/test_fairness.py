"""The verdict errs neither way: it raises no false alarm, and says what is left or unseen."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dratio
from dratio._api.base import checks_of
from tests import oracles
from tests.checks.tables import checked, trips

SOURCE, TARGET = trips(400, 0), trips(800, 1).eval("delay = delay + 5")
ESTIMATORS = {
    "default": dratio.DensityRatio(),
    "kmm": dratio.KMM(bandwidth="median", alpha=0.01),
    "classifier": dratio.ClassifierRatio(),
}
MARKS = {
    "year": (2023, 2024),
    "label": ("old", "new"),
    "empty": (np.where(np.arange(400) < 8, np.nan, np.arange(400) % 50), np.nan),
}


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_column_that_marks_the_sample_spoils_no_other(name, mark, tmp_path):
    model, (mine, theirs) = ESTIMATORS[name], MARKS[mark]
    without = model.fit(SOURCE, X_target=TARGET).weights_
    with pytest.warns(dratio.DratioWarning):
        model.fit(source := SOURCE.assign(mark=mine), X_target=TARGET.assign(mark=theirs))
    assert model.summary().verdict == "unreliable"
    assert model.summary().concerns[0].endswith("in common in 'mark'. Leave that column out.")
    assert "The weights ignore 'mark', where the samples share no value." in model.notes_
    assert oracles.relative_error(model.weights_, without) < 0.15
    model.save(tmp_path / "m")
    swapped = dratio.load(tmp_path / "m").predict(source.assign(mark=source["mark"].values[::-1]))
    np.testing.assert_allclose(swapped, model.predict(source))


def test_counts_and_sparse_rows_may_have_such_a_column():
    cells = pd.DataFrame({"port": list("ABC"), "year": 2024, "n": [6000, 3000, 1000]})
    poll = SOURCE[["port"]].assign(year=2023)
    with pytest.warns(dratio.OverlapWarning, match="'year'. Leave"):
        model = dratio.DensityRatio().fit(poll, X_target=dratio.Counts(cells, "n"))
    assert model.weights_ @ (poll["port"] == "A") / 400 == pytest.approx(0.6, abs=0.02)
    source, target, ratio = oracles.shifted(400, 800, 3, 0.7)
    source[:, 2], target[:, 2] = 1, 2
    with pytest.warns(dratio.OverlapWarning, match="'2'. Leave"):
        model = ESTIMATORS["kmm"].fit(sparse.csr_array(source), X_target=sparse.csr_array(target))
    assert oracles.relative_error(model.weights_, ratio) < 0.3


def test_the_imbalance_of_many_whole_values_is_not_inflated_by_chance():
    ages = np.arange(90)
    shares = np.where(ages < 45, 1.06, 0.94) / 90
    found = []
    for rng in map(np.random.default_rng, range(12)):
        source, target = rng.choice(ages, 8000), rng.choice(ages, 3000, p=shares)
        model = checked(pd.DataFrame({"age": source}), pd.DataFrame({"age": target}))
        found.append((model.shifts()["after"].item(), model.summary().verdict))
    sizes, verdicts = zip(*found, strict=True)
    assert 0.01 < np.mean(sizes) < 0.04 and verdicts.count("caution") <= 1


def tied(rows, rng):
    """Like a survey: a few levels, whole numbers, a heap at 0 and missing values."""
    age = rng.integers(18, 90, rows)
    return pd.DataFrame(
        {
            "age": age,
            "children": rng.poisson(age / 40),
            "income": np.where(rng.random(rows) < 0.4, 0, 1000 * rng.lognormal(3, 1, rows).round()),
            "state": "s" + pd.Series(rng.zipf(1.4, rows) % 30).astype(str),
            "vote": rng.choice(["a", "b", None], rows, p=[0.5, 0.4, 0.1]),
        }
    )


@pytest.mark.filterwarnings("ignore::dratio.OverlapWarning")
def test_two_halves_of_a_table_with_ties_get_flat_weights():
    tables = (tied(1400, rng) for rng in map(np.random.default_rng, range(10)))
    models = [dratio.DensityRatio().fit(table[:400], X_target=table[400:]) for table in tables]
    calm = [
        m.summary().verdict == "no shift" and m.diagnostics_["ess_share"] > 0.99 for m in models
    ]
    assert sum(calm) >= 9


def removed(model):
    found = re.search(r"removed (\d+)% \((?:at least (\d+)%|perhaps none)\)", str(model.summary()))
    return int(found[1]), int(found[2] or 0)


@pytest.mark.parametrize("power, verdict", [(0, "caution"), (0.5, "caution"), (1, "good")])
def test_the_share_of_the_shift_that_was_removed(power, verdict):
    source, target, ratio = oracles.shifted(5000, 5000, 3, 0.6)
    model = checked(source, target, ratio**power)
    share, least = removed(model)
    assert share == pytest.approx(100 * power, abs=12) and least <= 100 * power
    assert model.summary().verdict == verdict


def test_more_rows_show_finer_structure_and_the_summary_says_what_fewer_miss():
    def waves(rows):
        rng = np.random.default_rng(0)
        source, pool = rng.random((rows, 3)), rng.random((2 * rows, 3))
        fine = 1 + 0.7 * np.sin(16 * pool[:, 0]) * np.sin(16 * pool[:, 1])
        target = pool[2 * rng.random(2 * rows) < fine]
        target[:, 2] **= 0.7
        return checked(source, target, source[:, 2] ** (1 / 0.7 - 1))

    few, many = waves(800), waves(20_000)
    assert few.summary().verdict == "good"
    assert re.search(r"can miss .* smaller than 1\d% of the sample", str(few.summary()))
    assert many.summary().verdict == "caution" and removed(many)[0] < 60
    assert re.search(r"can miss .* smaller than 0\.5\d?% of the sample", str(many.summary()))


@pytest.mark.parametrize("fitted", [0, 0.3])
def test_weights_that_fit_the_noise_of_many_cells_do_not_hide_a_shift_in_them(fitted):
    rng = np.random.default_rng(0)
    ratio = 1 + 0.7 * (np.indices((25, 25)).sum(axis=0) % 2 * 2 - 1).ravel()
    cells = rng.choice(625, 2000), rng.choice(625, 2000, p=ratio / ratio.sum())
    mine, theirs = (np.bincount(each, minlength=625) for each in cells)
    tables = ("L" + pd.DataFrame({"a": each // 25, "b": each % 25}).astype(str) for each in cells)
    model = checked(*tables, (1 + fitted * (theirs / np.maximum(mine, 1) - 1))[cells[0]])
    assert model.summary().verdict == "caution" and "how it goes with" in str(model.summary())


def subtracted(pure, count, seed):
    background = np.random.default_rng(seed).normal(-0.7, 0.8, (2 * count, pure.shape[1]))
    return np.vstack([pure, background]), np.repeat([1.0, -1.0], [len(pure) + count, count])


@pytest.mark.parametrize("side", ["sample_weight", "target_weight"])
def test_background_that_is_subtracted_is_no_shift(side):
    found = []
    for seed in range(12):
        pure = oracles.shifted(1000, 1000, 2, 0, seed)[:2]
        mixed, signs = subtracted(pure[side == "target_weight"], 300, 100 + seed)
        samples = (mixed, pure[1]) if side == "sample_weight" else (pure[0], mixed)
        model = checked(*samples, **{side: signs})
        found.append(model.summary().verdict)
    assert found.count("no shift") >= 10
    assert checks_of(model).effective_rows[side == "target_weight"] == pytest.approx(1000**2 / 1600)
    assert checked(*samples).summary().verdict == "caution"


def test_signed_weights_on_both_sides_are_judged_by_what_is_left():
    source, target, _ = oracles.shifted(3000, 3000, 2, 0.6)
    (source, mine), (target, theirs) = subtracted(source, 600, 1), subtracted(target, 600, 2)
    design, ratio = {"sample_weight": mine, "target_weight": theirs}, np.exp(0.6 * source[:, 0])
    model = checked(source, target, ratio, **design)
    weights = ratio * mine
    assert model.diagnostics_["ess"] == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    assert model.shifts().at["0", "before"] == pytest.approx(0.236, abs=0.04)
    assert model.summary().verdict == "good" and model.diagnostics_["uncovered_share"] < 0.02
    assert checked(source, target, **design).summary().verdict == "caution"
