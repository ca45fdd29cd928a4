import re

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import dratio
from dratio import KMM, InputError, Margins

MARGINS = Margins({"group": {"a": 0.2, "b": 0.3, "c": 0.5}, "x": 0.3})


def table(rows, shift, shares, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "group": rng.choice(list("abcd")[: len(shares)], rows, p=shares),
            "x": rng.normal(shift, 1, rows),
            "z": np.where(rng.random(rows) < 0.1 + shift / 5, np.nan, rng.normal(shift, 2, rows)),
        }
    )


SOURCE = table(200, 0, [0.4, 0.3, 0.3], 0)
TARGET = table(1000, 0.5, [0.2, 0.3, 0.5], 1)
WIDER = table(1000, 0.5, [0.2, 0.3, 0.495, 0.005], 1)
DESIGN = np.random.default_rng(3).uniform(1, 4, len(SOURCE))


def imbalances(model):
    return np.abs(model.diagnostics_["smd_after"].to_series())


def test_bounded_weights_are_the_closest_that_a_general_optimiser_finds():
    source, design = SOURCE[:60], DESIGN[:60] / DESIGN[:60].mean()
    model = KMM(weight_bounds=(0.35, 2.2)).fit(source, X_target=MARGINS, sample_weight=design)
    features = np.column_stack([pd.get_dummies(source["group"]), source["x"]]).astype(float).T / 60
    means = [0.2, 0.3, 0.5, 0.3]
    best = optimize.minimize(
        lambda w: (w @ np.log(w / design), np.log(w / design) + 1),
        np.ones(60),
        jac=True,
        method="SLSQP",
        bounds=[(0.35, 2.2)] * 60,
        constraints=optimize.LinearConstraint(features, means, means),
        tol=1e-12,
    )
    np.testing.assert_allclose(model.weights_, best.x, atol=1e-4)
    assert (model.weights_.min(), model.weights_.max()) == pytest.approx((0.35, 2.2))


def test_bounds_that_are_too_tight_are_refused_with_some_that_work():
    with pytest.raises(InputError, match=r"weight_bounds=\(0.8, 1.2\) cannot be met") as caught:
        KMM(weight_bounds=(0.8, 1.2)).fit(SOURCE, X_target=MARGINS)
    wider = tuple(map(float, re.findall(r"to \((\S+), (\S+)\)", str(caught.value))[0]))
    weights = KMM(weight_bounds=wider).fit(SOURCE, X_target=MARGINS).weights_
    assert wider[0] <= weights.min() and weights.max() <= wider[1] < 2.5
    assert weights @ SOURCE["x"] / len(SOURCE) == pytest.approx(0.3)


@pytest.mark.parametrize("kind", [KMM, dratio.DensityRatio])
def test_every_constraint_holds_at_once_and_the_model_is_saved(kind, tmp_path):
    model = kind(balance_tol=0.02, weight_bounds=(0.2, 4.5), min_ess=0.45)
    weights = model.fit(SOURCE, X_target=TARGET, sample_weight=DESIGN).weights_
    assert 0.019 < imbalances(model).max() <= 0.02
    assert weights.min() >= 0.2 - 1e-12 and weights.max() <= 4.5 + 1e-12
    assert weights.mean() == pytest.approx(1)
    assert model.diagnostics_["ess_share"] >= 0.45
    model.save(tmp_path / "m.dratio")
    loaded = dratio.load(tmp_path / "m.dratio")
    np.testing.assert_allclose(loaded.predict(TARGET), model.predict(TARGET))


@pytest.mark.filterwarnings("ignore::dratio.OverlapWarning")
@pytest.mark.parametrize("kind", [KMM, dratio.DensityRatio])
def test_a_refusal_gives_the_smallest_tolerance_that_works(kind):
    with pytest.raises(InputError, match=r"match_means cannot be met for 'group=d'") as caught:
        kind(match_means=True).fit(SOURCE, X_target=WIDER)
    tolerance = float(re.findall(r"balance_tol=(\S+) ", str(caught.value))[0])
    share = (WIDER["group"] == "d").mean()
    least = share / np.sqrt(share * (1 - share) / 2)
    assert least <= tolerance <= 1.1 * least
    model = kind(match_means=True, balance_tol=tolerance).fit(SOURCE, X_target=WIDER)
    assert imbalances(model).max() <= tolerance
    with pytest.raises(InputError, match=f"within.*balance_tol={tolerance}"):
        kind(balance_tol=0.98 * least).fit(SOURCE, X_target=WIDER)


def test_a_tolerance_holds_only_for_the_columns_named_and_changes_nothing_needlessly():
    model = KMM(match_means=["z"], balance_tol=0.0).fit(SOURCE, X_target=TARGET)
    assert imbalances(model).filter(like="z").max() < 1e-8 < imbalances(model)["x"]
    np.testing.assert_allclose(model.predict(SOURCE), model.ratio_, 1e-5)
    loose = KMM(balance_tol=5.0, max_weight=50).fit(SOURCE, X_target=TARGET)
    plain = KMM(max_weight=50).fit(SOURCE, X_target=TARGET)
    np.testing.assert_allclose(loose.weights_, plain.weights_, 1e-6)


def test_sparse_rows_are_balanced_too():
    rng = np.random.default_rng(0)
    source, target = (sparse.csr_array(1.0 * (rng.random((300, 6)) < p)) for p in (0.2, 0.3))
    weights = KMM(balance_tol=0.0).fit(source, X_target=target).weights_
    np.testing.assert_allclose(weights @ source / 300, target.mean(axis=0), 1e-7)


def test_min_ess_reaches_the_most_that_the_margins_allow():
    features = np.column_stack([pd.get_dummies(SOURCE["group"]), SOURCE["x"]]).astype(float)
    evenest = np.linalg.lstsq(features.T, [0.2, 0.3, 0.5, 0.3])[0]
    most = 1 / (evenest @ evenest) / len(SOURCE)
    model = KMM(min_ess=most - 0.01).fit(SOURCE, X_target=MARGINS, sample_weight=DESIGN)
    assert model.diagnostics_["ess_share"] == pytest.approx(most - 0.01, abs=1e-5)
    with pytest.raises(InputError, match=f"leave at most {str(most)[:4]}"):
        KMM(min_ess=most + 0.01).fit(SOURCE, X_target=MARGINS, sample_weight=DESIGN)


@pytest.mark.parametrize(
    "settings",
    [
        {"weight_bounds": (2, 5)},
        {"weight_bounds": 5},
        {"weight_bounds": (0.1, np.nan)},
        {"balance_tol": -1},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        KMM(**settings).fit(SOURCE, X_target=TARGET)


def test_a_margin_overrides_the_matched_mean_of_its_column():
    margins = Margins({"group": {"a": 0.3, "b": 0.3, "c": 0.4}}, rows=TARGET)
    weights = KMM(match_means=["group", "x"]).fit(SOURCE, X_target=margins).weights_
    assert np.average(SOURCE["group"] == "a", weights=weights) == pytest.approx(0.3)
    assert np.average(SOURCE["x"], weights=weights) == pytest.approx(TARGET["x"].mean())


def test_auto_loosens_only_the_margin_that_conflicts():
    source = SOURCE.assign(sex=np.where(SOURCE["x"] > 0.3, "f", "m"))
    margins = Margins({"sex": {"f": 0.45, "m": 0.55}, "group": {"a": 0.1, "b": 0.1, "c": 0.8}})
    with pytest.raises(InputError, match='balance_tol="auto"'):
        KMM(weight_bounds=(0.2, 2)).fit(source, X_target=margins)
    sexes, is_c = pd.get_dummies(source["sex"]).T / 200, (source["group"] == "c") / 200
    most = -optimize.linprog(-is_c, A_eq=sexes, b_eq=[0.45, 0.55], bounds=(0.2, 2)).fun
    with pytest.warns(dratio.DratioWarning, match=f"'group=c' is {most:.1%} for 80.0%. All other"):
        weights = (
            KMM(weight_bounds=(0.2, 2), balance_tol="auto").fit(source, X_target=margins).weights_
        )
    assert weights @ is_c == pytest.approx(most, abs=1e-4)
    assert np.average(source["sex"] == "f", weights=weights) == pytest.approx(0.45, abs=1e-9)


def test_auto_matches_the_means_that_can_be_matched():
    with pytest.warns(dratio.DratioWarning, match="'group=d' is 0.0% for"):
        model = KMM(balance_tol="auto", bandwidth=2.0, alpha=0.1).fit(SOURCE, X_target=WIDER)
    assert imbalances(model)[["x", "z"]].max() < 1e-8


def test_the_command_leaves_four_margins_exact_when_a_rare_level_of_the_fifth_conflicts(cli):
    rng, names = np.random.default_rng(0), ["sex", "age", "race", "region"]
    poll = pd.DataFrame(rng.choice(["u", "v"], (2000, 4), p=[0.55, 0.45]), columns=names)
    poll["school"] = rng.choice(["none", "some"], 2000, p=[0.03, 0.97])
    poll.to_csv("poll.csv", index=False)
    lines = [(name, level, 0.5) for name in names for level in "uv"]
    lines += [("school", "none", 0.1), ("school", "some", 0.9)]
    pd.DataFrame(lines, columns=["variable", "level", "value"]).to_csv("m.csv", index=False)
    words = "weights poll.csv --margins m.csv --weight-bounds 0.5 2.5 --balance-tol auto -o w.csv"
    code, out, errors = cli(*words.split())
    weights = pd.read_csv("w.csv")["weight"]
    assert code == 0 and "'school=none' is" in out + errors
    np.testing.assert_allclose(np.average(poll[names] == "u", 0, weights), 0.5, atol=1e-8)
    np.testing.assert_allclose(weights[poll["school"] == "none"], 2.5)
