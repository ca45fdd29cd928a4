import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import dratio
from dratio import DensityRatio
from dratio._learn.stack import interactions
from tests import oracles

SOURCE, TARGET, RATIO = oracles.shifted(600, 4000, 3, 0.7)
CHANCES = {
    "rules": lambda t: 0.1 + 0.5 * ((t["a"] > 0.3) & (t["kind"] == "x")) + 0.4 * t["c"].isna(),
    "difference": lambda t: 0.1 + 0.9 * expit(2 * (t["a"] - t["b"])),
    "product": lambda t: 0.15 + 0.85 * expit(2.5 * t["a"] * t["b"]),
    "crossed": lambda t: (
        0.25
        + 0.5
        * ((t["kind"] == "x") * (t["flag"] - 0.5) + (t["kind"] == "y") * (0.5 - t["flag"]) + 0.5)
    ),
    "slopes": lambda t: 0.1 + 0.8 * expit(3 * t["d"] * t["kind"].map({"x": -1, "y": 1, "z": 0})),
    "missing": lambda t: 0.5 + 0.55 * (t["c"].isna() - 0.2) * (2 * t["flag"] - 1),
    "levels": lambda t: 0.1 + 0.9 * expit(2 * np.sin(7 * t["town"].str[1:].astype(int))),
}


def mixed(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    return table.assign(
        c=table["c"].mask(rng.random(rows) < 0.2),
        flag=rng.integers(2, size=rows),
        kind=rng.choice(list("xyz"), rows),
        town=[f"t{i}" for i in rng.integers(30, size=rows)],
    )


def selected(shift, rows):
    pool = mixed(6 * rows, 0)
    source = pool[np.random.default_rng(1).random(len(pool)) < CHANCES[shift](pool)][:rows]
    ratio = 1 / CHANCES[shift](source).to_numpy()
    return source, mixed(3 * rows, 2), ratio / ratio.mean()


@pytest.mark.parametrize(
    "shift, error, learners",
    [
        ("rules", 0.06, {"trees", "rules"}),
        ("difference", 0.15, {"kernel", "additive"}),
        ("product", 0.25, {"kernel", "additive"}),
        ("crossed", 0.3, {"additive", "kernel", "rules"}),
        ("missing", 0.15, {"additive", "kernel", "rules"}),
        ("slopes", 0.25, {"additive", "kernel"}),
        ("levels", 0.2, {"additive", "kernel", "trees", "rules"}),
    ],
)
def test_each_kind_of_shift_goes_to_its_learner(shift, error, learners, tmp_path):
    source, target, ratio = selected(shift, 2000)
    model = DensityRatio().fit(source, X_target=target)
    shares, losses = (model.diagnostics_[f"learner_{f}"].to_series() for f in ("share", "loss"))
    assert oracles.relative_error(model.weights_, ratio) < error
    assert shares.idxmax() in learners and losses.min() < 0.98
    model.save(tmp_path / "m")
    loaded = dratio.load(tmp_path / "m")
    np.testing.assert_allclose(loaded.predict(source), model.weights_, rtol=1e-9)
    found = model.weights_ @ pd.get_dummies(source["kind"]) / 2000
    np.testing.assert_allclose(found, pd.get_dummies(target["kind"]).mean(), atol=1e-3)
    assert model.weights_ @ source["flag"] / 2000 == pytest.approx(target["flag"].mean(), abs=1e-3)


def test_more_rows_give_better_weights():
    errors = []
    for rows in (400, 4000):
        source, target, ratio = selected("rules", rows)
        weights = DensityRatio(learners="trees").fit(source, X_target=target).weights_
        errors.append(oracles.relative_error(weights, ratio))
    assert errors[1] < errors[0] / 3


def test_no_shift_leaves_the_rows_alone():
    fits = [DensityRatio().fit(mixed(300, s), X_target=mixed(600, s + 9)) for s in range(4)]
    assert min(fit.diagnostics_["ess_share"] for fit in fits) > 0.95


def test_rows_that_the_learners_never_saw_still_count():
    source, target, _ = oracles.shifted(20_000, 40_000, 2, 0.1)
    model = DensityRatio(max_rows=50).fit(source, X_target=da.from_array(target, (7000, 2)))
    assert model.diagnostics_["learned_source_rows"] == 50
    assert np.abs(model.diagnostics_["smd_after"]).max() < 0.015


def test_a_source_that_is_part_of_the_target():
    inside = np.random.default_rng(0).random(4000) < expit(-1.5 - TARGET[:, 1])
    ratio = 1 / expit(-1.5 - TARGET[inside, 1])
    weights = DensityRatio().fit(TARGET[inside], X_target=TARGET).weights_
    assert oracles.relative_error(weights, ratio / ratio.mean()) < 0.25


@pytest.mark.parametrize("harm", ["source cell", "target cell", "tails"])
def test_outliers_and_heavy_tails_do_not_matter(harm):
    source, target = SOURCE.copy(), TARGET.copy()
    if harm == "tails":
        source[:, 0], target[:, 0] = np.exp(3 * source[:, 0]), np.exp(3 * target[:, 0])
    else:
        (source if harm == "source cell" else target)[5, 0] = 99999
    clean, weights = (
        np.delete(DensityRatio().fit(mine, X_target=theirs).weights_, 5)
        for mine, theirs in ((SOURCE, TARGET), (source, target))
    )
    assert oracles.relative_error(weights, clean) < 0.05


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
def test_predictions_far_from_the_source_stay_within_its_weights():
    model = DensityRatio().fit(SOURCE, X_target=TARGET)
    far = model.predict(np.array([[1e3, 0, 0], [-1e30, 5, 5], [40, -40, 40]]))
    assert far.max() <= model.weights_.max() * (1 + 1e-9) and np.isfinite(np.log(far)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_shift_spread_over_many_columns(form, tmp_path):
    rng = np.random.default_rng(0)
    source, target = 1.0 * (rng.random((500, 80)) < 0.2), 1.0 * (rng.random((1500, 80)) < 0.235)
    ratio = np.exp(source.sum(axis=1) * np.log(0.235 * 0.8 / 0.765 / 0.2))
    model = DensityRatio().fit(form(source), X_target=form(target))
    assert oracles.relative_error(model.weights_, ratio / ratio.mean()) < 0.7
    assert model.diagnostics_["learner_share"].to_series().idxmax() in (
        "linear",
        "round kernel",
    )
    model.save(tmp_path / "m")
    np.testing.assert_allclose(dratio.load(tmp_path / "m").predict(form(source)), model.weights_)


class Slope:
    def fit(self, X, X_target):
        self.slope = X_target[:, 0].mean() - X[:, 0].mean()

    def predict(self, X):
        return np.exp(self.slope * X[:, 0] - self.slope**2 / 2)


@pytest.mark.parametrize(
    "learner",
    [
        "trees",
        "additive",
        "kernel",
        "linear",
        LogisticRegression(),
        Slope(),
        dratio.ClassifierRatio(),
    ],
    ids=lambda learner: learner if isinstance(learner, str) else type(learner).__name__,
)
def test_each_learner_works_alone(learner):
    model = DensityRatio(learners=[learner]).fit(SOURCE, X_target=TARGET[:1500])
    name = learner if isinstance(learner, str) else type(learner).__name__
    assert set(model.diagnostics_["learner"].values) - {"rules"} == {name}
    assert oracles.relative_error(model.weights_, RATIO) < 0.4


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"learners": ["forest"]}, "'forest' is not a learner"),
        ({"learners": []}, "learners is empty"),
        ({"learners": [dratio.KMM.paper()]}, "KMM cannot predict"),
        ({"max_rows": 3}, "max_rows=3 is not allowed"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(dratio.InputError, match=message):
        DensityRatio(**settings).fit(SOURCE[:60], X_target=TARGET[:90])


def test_it_works_in_an_ensemble():
    model = dratio.Ensemble(DensityRatio(learners="additive"), n_members=2)
    assert oracles.relative_error(model.fit(SOURCE, X_target=TARGET).weights_, RATIO) < 0.2


def test_pairs_of_categories_come_closer_than_raking_leaves_them(tmp_path):
    rng = np.random.default_rng(0)
    cells = pd.MultiIndex.from_product([list("abcd"), list("vwxyz")]).to_frame(index=False)
    cells.columns = ["one", "two"]
    chance = np.exp(0.2 * rng.normal(size=20) + np.repeat([0, 0.3, 0.6, 0.9], 5))
    source, target = (
        cells.sample(2000, replace=True, weights=chance, random_state=0),
        cells.loc[cells.index.repeat(400)],
    )
    even = dratio.Margins({name: target[name].value_counts() for name in cells})
    raked, model = (DensityRatio().fit(source, X_target=given) for given in (even, target))
    gaps = [
        np.abs(np.bincount(source.index, m.weights_) / 2000 - 0.05).sum() for m in (raked, model)
    ]
    assert gaps[1] < 0.6 * gaps[0]
    model.save(tmp_path / "m")
    np.testing.assert_allclose(dratio.load(tmp_path / "m").predict(source), model.weights_)


def test_balancing_does_not_drown_a_slight_shift_among_many_categories():
    rng = np.random.default_rng(0)
    pool = pd.DataFrame(rng.choice(list("abcde"), (12_000, 10))).add_prefix("q")
    chance = np.where(pool["q0"].isin(["a", "b"]), 0.9, 0.5)
    taken = np.flatnonzero(rng.random(4000) < chance[:4000])
    model = DensityRatio().fit(pool.iloc[taken], X_target=pool[4000:])
    ratio = 1 / chance[taken]
    assert oracles.relative_error(model.weights_, ratio / ratio.mean()) < 0.15


def test_a_shift_in_three_of_many_columns_is_not_lost_among_them():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(500, 200)), rng.normal(size=(2000, 200))
    target[:, :3] += 0.4
    ratio = np.exp(0.4 * source[:, :3].sum(axis=1))
    model = DensityRatio(learners="additive").fit(source, X_target=target)
    assert oracles.relative_error(model.weights_, ratio / ratio.mean()) < 0.2


def checkered(rows, seed, levels, shifted=False):
    """Pairs of categories. In the target, those whose levels sum to an odd number are commoner."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(np.repeat(levels, 2), size=(8 * rows, 2 * len(levels)))
    ratio = np.where((codes[:, ::2] + codes[:, 1::2]) % 2, 1.6, 0.4).prod(axis=1)
    taken = rng.choice(8 * rows, rows, replace=False, p=ratio / ratio.sum() if shifted else None)
    table = "level " + pd.DataFrame(codes[taken]).add_prefix("q").astype(str)
    return table, ratio[taken] / ratio[taken].mean()


def test_large_pairs_leave_room_for_a_small_one(monkeypatch):
    monkeypatch.setattr(interactions, "_MOST_FEATURES", 30)
    (source, ratio), (target, _) = (checkered(3000, k, [6, 6, 2], k == 1) for k in range(2))
    weights = DensityRatio(learners="additive").fit(source, X_target=target).weights_
    is_odd = source["q4"] != source["q5"]
    assert weights @ is_odd / 3000 == pytest.approx(ratio @ is_odd / 3000, abs=0.06)


def test_a_pair_with_too_many_levels_to_learn_is_not_called_good(tmp_path):
    (source, _), (target, _) = (checkered(4000, k, [30], k == 1) for k in range(2))
    summary = (model := DensityRatio().fit(source, X_target=target)).summary()
    assert summary.verdict == "caution"
    assert "in how it goes with q1" in summary.concerns[0]
    model.save(tmp_path / "m")
    assert dratio.load(tmp_path / "m").summary() == summary


def test_a_shift_that_only_the_learners_find_is_not_called_no_shift():
    model = DensityRatio().fit(TARGET[:600], X_target=TARGET[600:])
    assert model.summary().verdict == "no shift"
    model.diagnostics_["learner_share"][0] = 1.0
    assert model.summary().verdict == "good"
