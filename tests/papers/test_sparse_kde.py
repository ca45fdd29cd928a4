import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.neighbors import KernelDensity

import dratio
from dratio import InputError, SparseKDE
from dratio._papers.kde import blocks as kde
from tests import oracles

rng = np.random.default_rng(0)
DATA = rng.normal(size=(1200, 2)) + 3 * rng.integers(2, size=(1200, 1))
POSTER = [
    {"method": method, "penalty": penalty, "max_kl": 0.1}
    for method in ("ise", "kfs")
    for penalty in ("l1", "l2", "l0")
]


def valid(model, rows):
    assert model.weights_.min() > 0 and model.weights_.sum() == pytest.approx(1)
    assert (
        np.isfinite(model.score_samples(rows)).all()
        and np.isfinite([model.error_, model.kl_]).all()
    )
    return True


@pytest.mark.parametrize("chunks", [None, (0, 300, 1, 899), 40])
def test_beats_k_means_and_reports_its_true_error(chunks):
    model = SparseKDE(30, bandwidth=0.4).fit(
        DATA if chunks is None else da.from_array(DATA, (chunks, 2))
    )
    means = KMeans(30, random_state=0).fit(DATA)
    assert model.n_components_ == len(model.centers_) == 30
    assert model.error_ == pytest.approx(
        oracles.l2_error(DATA, model.centers_, model.weights_, 0.4), rel=1e-6
    )
    assert (
        model.error_
        < oracles.l2_error(DATA, means.cluster_centers_, np.bincount(means.labels_) / 1200, 0.4) / 2
    )


def test_many_large_chunks_are_condensed_and_the_error_estimated(monkeypatch):
    monkeypatch.setattr(kde, "EXACT_ROWS", 0)
    data = np.random.default_rng(1).normal(size=(14_000, 2))
    model = SparseKDE(20, bandwidth=0.4).fit(da.from_array(data, (1200, 2)))
    full = dratio.kernel_mean(data, data, 0.4 * 2**0.5).mean()
    cross = model.weights_ @ dratio.kernel_mean(model.centers_, data, 0.4 * 2**0.5)
    own = (
        model.weights_
        @ oracles.kernel(model.centers_, model.centers_, 0.4 * 2**0.5)
        @ model.weights_
    )
    assert model.n_components_ == 20
    assert (
        model.error_ == pytest.approx(1 + (own - 2 * cross) / full, rel=0.4) and model.error_ < 0.01
    )


def test_scores_match_scikit_learn_and_stay_finite_in_the_tails():
    weights = np.linspace(0, 1, 100)
    model = SparseKDE(500, bandwidth=0.4).fit(DATA[:100], sample_weight=weights)
    theirs = KernelDensity(bandwidth=0.4).fit(DATA[1:100], sample_weight=weights[1:])
    np.testing.assert_allclose(
        model.score_samples(DATA[:50]), theirs.score_samples(DATA[:50]), rtol=1e-9
    )
    assert model.score(DATA[:50]) == pytest.approx(theirs.score(DATA[:50]))
    one = SparseKDE(bandwidth=[0.5, 2]).fit([[1.0, 1.0]])
    assert one.score_samples([[101.0, 1.0]])[0] == pytest.approx(
        stats.multivariate_normal([1, 1], [0.25, 4]).logpdf([101, 1])
    )
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = model.score_samples(da.from_array(DATA, 500))
    np.testing.assert_allclose(lazy.compute(), model.score_samples(DATA))


def test_draws_follow_the_density():
    model = SparseKDE(30, bandwidth=0.5).fit(DATA)
    draws = model.sample(20_000)
    np.testing.assert_allclose(draws.var(axis=0), DATA.var(axis=0) + 0.25, rtol=0.06)
    np.testing.assert_array_equal(model.sample(5), model.sample(5))


@pytest.mark.parametrize("limit, attribute", [({"tol": 0.01}, "error_"), ({"max_kl": 0.05}, "kl_")])
@pytest.mark.filterwarnings("ignore:The model is far")
def test_an_error_chooses_the_size(limit, attribute):
    model, (most,) = SparseKDE(bandwidth=0.4, **limit).fit(DATA), limit.values()
    assert (
        getattr(model, attribute)
        <= most
        < getattr(SparseKDE(model.n_components_ * 2 // 3, bandwidth=0.4).fit(DATA), attribute)
    )
    with pytest.raises(dratio.InputError, match=r"cannot be met.*raise n_components"):
        SparseKDE(2, bandwidth=0.4, **limit).fit(DATA)


@pytest.mark.parametrize("settings", [{"n_components": 25, "centers": "rows"}, {"method": "ise"}])
def test_centres_on_rows_come_with_their_indices(settings):
    for data in (DATA, da.from_array(DATA, (250, 2))):
        model = SparseKDE(bandwidth=0.5, **settings).fit(data)
        np.testing.assert_allclose(DATA[model.indices_], model.centers_, atol=1e-12)
        assert model.kl_ < 0.1


@pytest.mark.parametrize("settings", POSTER, ids=lambda s: f"{s['method']}-{s['penalty']}")
def test_penalties_thin_the_model_within_the_threshold(settings):
    plain = SparseKDE(bandwidth=0.5, method=settings["method"]).fit(DATA[:400])
    model = SparseKDE(bandwidth=0.5, **settings).fit(DATA[:400])
    assert model.n_components_ < plain.n_components_ and model.kl_ <= 0.1 and valid(model, DATA)
    fixed = SparseKDE(bandwidth=0.5, **settings | {"max_kl": None, "alpha": model.alpha_})
    assert fixed.fit(da.from_array(DATA, (400, 2))).n_components_ < 400


def test_plain_kfs_is_the_full_estimate_and_does_not_grow_with_chunks():
    assert SparseKDE(method="kfs").fit(DATA[:200]).error_ < 1e-12
    assert SparseKDE(method="kfs").fit(da.from_array(DATA, (200, 2))).n_components_ <= 200


def test_the_ise_meets_the_posters_optimality_conditions_for_each_reference():
    rows, other = DATA[:150], DATA[150:500]
    near = oracles.kernel(rows, rows, 0.5)
    terms = {
        "self": near.mean(axis=1),
        "loo": (near.sum(axis=1) - 1) / 149,
        "other": oracles.kernel(rows, other, 0.5).mean(axis=1),
    }
    for name, means in terms.items():
        model = SparseKDE(
            bandwidth=0.5, method="ise", reference=other if name == "other" else name
        ).fit(rows)
        q = oracles.kernel(rows, model.centers_, 0.5 * 2**0.5) / (2 * np.pi * 0.5)
        gradient = 2 * q @ model.weights_ - 2 * means / (2 * np.pi * 0.25)
        assert gradient[model.indices_].max() - gradient.min() < 1e-4


def test_a_model_that_cannot_stand_for_the_data_says_so():
    with pytest.warns(dratio.DratioWarning, match="far from the full estimate"):
        SparseKDE(20).fit(np.random.default_rng(0).normal(size=(500, 12)))
    with pytest.warns(dratio.DratioWarning, match="missing values in 'x'"):
        SparseKDE().fit(pd.DataFrame({"x": [1, 2, np.nan]}))


@pytest.mark.filterwarnings("ignore:The model is far")
def test_bandwidth_rules():
    scaled = DATA * [1, 1000]
    np.testing.assert_allclose(
        SparseKDE(5).fit(scaled).bandwidth_, scaled.std(axis=0) * 1200 ** (-1 / 6)
    )
    line = DATA[:, 0]
    assert SparseKDE(5, bandwidth="silverman").fit(line).bandwidth_[0] == pytest.approx(
        line.std() * 900**-0.2
    )
    apart = np.random.default_rng(0).normal(size=600) + 40 * (np.arange(600) % 2)
    assert 0.15 < SparseKDE(5, bandwidth="cv").fit(apart.repeat(2)).bandwidth_[0] < 0.7


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bandwidth": "cv"},
        {"bandwidth": "auto"},
        {"centers": "rows"},
        {"tol": 0.1},
        {"method": "ise"},
        {"method": "kfs", "penalty": "l2", "alpha": 0.01},
    ],
)
@pytest.mark.parametrize(
    "rows",
    [
        np.tile(DATA[:7], (30, 1)),
        np.column_stack([DATA[:300], np.ones(300)]),
        DATA[:1],
        np.ones((9, 2)),
        np.random.default_rng(0).normal(size=(60, 900)) * 1e3,
    ],
    ids=["repeats", "constant", "one-row", "all-equal", "wide"],
)
@pytest.mark.filterwarnings("ignore:The model is far")
@pytest.mark.filterwarnings("ignore:The model has holes")
@pytest.mark.filterwarnings("ignore:method=.ise. collapsed")
def test_awkward_data_gives_a_valid_density(rows, settings):
    model = SparseKDE(
        **({} if "method" in settings or "tol" in settings else {"n_components": 20}), **settings
    ).fit(rows)
    assert valid(model, rows) and model.n_components_ <= len(np.unique(rows, axis=0))


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 0},
        {"bandwidth": [1, 2, 3]},
        {"penalty": "l2"},
        {"method": "ise", "n_components": 5},
        {"method": "ise", "penalty": "l0"},
        {"reference": "loo"},
        {"tol": 0.1, "bandwidth": "auto"},
        {"method": "kfs", "alpha": 1},
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings):
    with pytest.raises(InputError, match=list(settings)[-1]):
        SparseKDE(**settings).fit(DATA)


def test_nan_is_located():
    with pytest.raises(InputError, match="NaN in column 1"):
        SparseKDE().fit([[0, 1], [1, np.nan]])


def test_kl_matches_the_closed_form_for_gaussians():
    models = {
        name: SparseKDE(bandwidth=width).fit([mean])
        for name, mean, width in [("a", 0, 1), ("b", 1, 2), ("c", 30, 1)]
    }
    forward, back = np.log(2) + 2 / 8 - 0.5, -np.log(2) + 5 / 2 - 0.5
    assert dratio.kl_divergence(models["a"], models["b"]) == pytest.approx(forward, rel=0.05)
    matrix = dratio.pairwise_kl(models)
    assert matrix.sel(p="b", q="a") == pytest.approx(forward + back, rel=0.05)
    assert (
        matrix.sel(p="a", q="c") == pytest.approx(900, rel=0.01) and matrix.sel(p="c", q="c") == 0
    )
    points = np.vstack(
        [line.get_xydata() for line in dratio.plot_mds(matrix, ["x", "x", "y"]).axes[0].lines]
    )
    assert np.linalg.norm(points[0] - points[2]) > 3 * np.linalg.norm(points[0] - points[1])
    with pytest.raises(InputError, match="same columns"):
        dratio.kl_divergence(models["a"], SparseKDE(2, bandwidth=2).fit(DATA))


@pytest.mark.parametrize("rule", ["scott", "auto"])
def test_more_rows_give_no_worse_a_density(rule):
    held_out, rows = np.split(np.random.default_rng(2).normal(size=(45_000, 2)), [5000])
    few, many = (SparseKDE(30, bandwidth=rule).fit(rows[:n]) for n in (2000, 40_000))
    assert many.score_samples(held_out).mean() > few.score_samples(held_out).mean() - 0.02
    assert many.error_ < 0.05
    assert any("too narrow for 30" in note for note in many.notes_) == (rule == "scott")


def test_a_rule_stands_where_the_size_can_bear_it():
    line = np.random.default_rng(2).normal(size=6000)
    model = SparseKDE(100).fit(line)
    assert model.bandwidth_[0] == pytest.approx(line.std() * 6000**-0.2) and not model.notes_


def test_the_automatic_bandwidth_follows_the_size_and_the_data():
    held_out, rows = np.split(np.random.default_rng(3).normal(size=(5000, 4)), [2000])
    small, large = (SparseKDE(size, bandwidth="auto").fit(rows) for size in (8, 100))
    assert (small.bandwidth_ > large.bandwidth_).all()
    assert small.score(held_out) > SparseKDE(8, bandwidth=0.65).fit(rows).score(held_out)
    apart = rows[:, 0] + 40 * (np.arange(3000) % 2)
    assert SparseKDE(30, bandwidth="auto").fit(apart).bandwidth_[0] < 0.7


def test_the_estimated_error_of_narrow_kernels_is_the_true_one(monkeypatch):
    rows = np.random.default_rng(2).normal(size=(8000, 2))
    with pytest.warns(dratio.DratioWarning, match='cannot cover the data.*bandwidth="auto"'):
        exact = SparseKDE(20, bandwidth=0.14).fit(rows)
        monkeypatch.setattr(kde, "EXACT_ROWS", 0)
        estimated = SparseKDE(20, bandwidth=0.14).fit(rows)
    assert estimated.error_ == pytest.approx(exact.error_, rel=0.15)


def test_a_collapse_of_the_ise_is_told_with_a_cure_that_works():
    levels = np.random.default_rng(0).random((200, 9)) < 0.15
    rows = levels / levels.std(axis=0)
    with pytest.warns(dratio.DratioWarning, match='collapsed to 1 centre.*method="auto"'):
        SparseKDE(method="ise").fit(rows)
    assert SparseKDE().fit(rows).kl_ < 0.01 and SparseKDE(method="kfs").fit(rows).kl_ < 0.01


def test_a_limit_that_the_ise_cannot_meet_is_refused_with_settings_that_meet_it():
    levels = np.random.default_rng(0).random((200, 9)) < 0.15
    rows, settings = levels / levels.std(axis=0), {"method": "ise", "penalty": "l0"}
    with pytest.raises(dratio.InputError, match=r'max_kl=0.5 cannot.*method="auto"') as caught:
        SparseKDE(**settings, max_kl=0.5).fit(rows)
    enough = float(str(caught.value).split("Give max_kl=")[1].split(",")[0])
    assert SparseKDE(**settings, max_kl=enough).fit(rows).kl_ <= enough
    assert SparseKDE(max_kl=0.5).fit(rows).kl_ <= 0.5
    assert SparseKDE(**settings, max_kl=0.5, bandwidth=3.0).fit(rows).kl_ <= 0.5


@pytest.mark.parametrize(("method", "penalty"), [("ise", "l1"), ("kfs", "l1"), ("kfs", "l2")])
def test_the_search_ends_close_under_its_limit_and_meets_it_in_chunks(method, penalty):
    model = SparseKDE(bandwidth=0.6, method=method, penalty=penalty, max_kl=0.2)
    assert 0.15 < model.fit(DATA[:200]).kl_ <= 0.2
    assert model.fit(da.from_array(DATA[:600], (200, 2))).kl_ <= 0.2


def test_fit_each_shares_one_bandwidth_and_one_order_of_columns():
    first = pd.DataFrame(DATA[:300], columns=["a", "b"])
    second = 2 * first[["b", "a"]]
    template = SparseKDE(20)
    models = template.fit_each([first, second])
    alone = SparseKDE(20).fit(first).bandwidth_
    for model, factor in zip(models, (1, 2), strict=True):
        np.testing.assert_allclose(model.bandwidth_, 1.5 * alone)
        np.testing.assert_allclose(model.weights_ @ model.centers_, factor * first.mean(), atol=0.1)
    assert not hasattr(template, "centers_")
    (squeezed,) = template.fit_each([100 * first], arcsinh=5)
    direct = SparseKDE(20).fit(np.arcsinh(20 * first))
    np.testing.assert_allclose(squeezed.bandwidth_, direct.bandwidth_)
    assert dratio.kl_divergence(squeezed, direct) < 1e-3
    with pytest.raises(InputError, match="list of samples"):
        template.fit_each(first)


CELLS = pd.DataFrame(DATA[:150].round(2), columns=["a", "b"]).drop_duplicates()
CELLS["n"] = np.random.default_rng(0).integers(0, 9, len(CELLS))
PEOPLE = CELLS.loc[CELLS.index.repeat(CELLS["n"]), ["a", "b"]]


@pytest.mark.parametrize(
    "settings",
    [
        {"n_components": 15},
        {"n_components": 15, "bandwidth": "auto"},
        {"n_components": 15, "bandwidth": "cv", "centers": "rows"},
        {"method": "ise", "reference": "loo"},
    ],
)
@pytest.mark.filterwarnings("ignore:The model is far")
def test_counts_give_the_model_of_the_expanded_rows(settings):
    counted, expanded = (SparseKDE(**settings).fit(x) for x in (dratio.Counts(CELLS, "n"), PEOPLE))
    np.testing.assert_allclose(counted.bandwidth_, expanded.bandwidth_)
    np.testing.assert_allclose(
        counted.score_samples(PEOPLE), expanded.score_samples(PEOPLE), atol=0.1
    )
    assert counted.error_ == pytest.approx(expanded.error_, rel=0.02)
    if hasattr(counted, "indices_"):
        np.testing.assert_allclose(PEOPLE.iloc[counted.indices_], counted.centers_, atol=1e-12)


def test_counts_of_billions_cost_only_their_cells(cli):
    CELLS.assign(n=CELLS["n"] * 10**7).to_csv("cells.csv", index=False)
    code, out, _ = cli("kde", "cells.csv", "-o", "m.dratio", "--counts", "n", "--bandwidth", 0.5)
    assert code == 0 and f"stand for {10**7 * len(PEOPLE):,} rows" in out
    wanted = KernelDensity(bandwidth=0.5).fit(PEOPLE).score_samples(PEOPLE)
    np.testing.assert_allclose(dratio.load("m.dratio").score_samples(PEOPLE), wanted)
    code, _, errors = cli("kde", "cells.csv", "-o", "k.dratio", "--counts", "n", "--weight", "n")
    assert code != 0 and "only one of" in errors
    code, _, errors = cli("kde", "cells.csv", "-o", "k.dratio", "--counts", "m", "--dry-run")
    assert code == 2 and "no column 'm'" in errors
    with pytest.raises(InputError, match="Leave sample_weight"):
        SparseKDE().fit(dratio.Counts(CELLS, "n"), sample_weight="n")


def test_the_number_of_threads_does_not_change_a_fit():
    data = np.random.default_rng(0).normal(size=(40_000, 2))
    fits = []
    for threads in (1, 3):
        with dask.config.set(num_workers=threads):
            fits.append(dratio.SparseKDE(100, bandwidth=0.4).fit(data))
    np.testing.assert_array_equal(fits[0].centers_, fits[1].centers_)
    assert fits[0].error_ < 1e-3


def test_a_model_that_drops_rare_rows_says_so():
    rows = np.vstack([DATA, np.random.default_rng(0).uniform(-300, 300, (60, 2))])
    with pytest.warns(dratio.DratioWarning, match="has holes"):
        model = SparseKDE(20, bandwidth=1.0).fit(rows)
    assert model.error_ < 0.05 and model.kl_ > 1
