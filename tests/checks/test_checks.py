import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dratio
from dratio import KMM
from dratio._checks.kernel import Distances
from tests import oracles
from tests.checks.tables import checked

SOURCE, TARGET, _ = oracles.shifted(300, 900)
QUICK = {"bandwidth": 2.0, "alpha": 0.01}


def fit(source=SOURCE, target=TARGET, **settings):
    return KMM(**QUICK | settings).fit(source, X_target=target)


def test_figures_match_their_definitions():
    model = fit(max_weight=2)
    found, w, kernel = model.diagnostics_, model.weights_, Distances(model._state.evidence).kernel
    spread = np.sqrt((SOURCE.var(axis=0) + TARGET.var(axis=0)) / 2)
    assert found["ess"] == pytest.approx(w.sum() ** 2 / (w**2).sum())
    assert found["design_effect"] == pytest.approx(1 + w.var())
    assert found["share_at_cap"] == (w == 2).mean() > 0
    np.testing.assert_allclose(found["largest_weights"], np.sort(w)[:-11:-1])
    pooled = np.vstack([SOURCE, TARGET]) / kernel.scale
    for when, shares in (("before", np.full(300, 1 / 300)), ("after", w / w.sum())):
        mean = shares @ SOURCE
        np.testing.assert_allclose(found[f"smd_{when}"], (mean - TARGET.mean(axis=0)) / spread)
        np.testing.assert_allclose(
            found[f"variance_ratio_{when}"], shares @ (SOURCE - mean) ** 2 / TARGET.var(axis=0)
        )
        contrast = np.r_[shares, np.full(900, -1 / 900)]
        assert found[f"mmd_{when}"] == pytest.approx(
            np.sqrt(contrast @ oracles.kernel(pooled, pooled, kernel.bandwidth) @ contrast),
            rel=1e-3,
        )


@pytest.mark.parametrize(
    "n, d, shift, spread",
    [
        (100, 1, 1, 1),
        (300, 5, 1, 1),
        (500, 2, 0, 1.5),
        (300, 500, 1, 1),
        (300, 100, 0, 1.03),
        (300, 50, 0, 0.7),
    ],
)
def test_overlap_is_quiet_on_ordinary_shifts(n, d, shift, spread):
    for seed in range(3):
        source, target, _ = oracles.shifted(n, 800, d, shift, seed)
        assert checked(source, spread * target).diagnostics_["uncovered_share"] < 0.1


def test_overlap_names_one_bad_column_among_many():
    source, target = np.random.default_rng(0).random((2, 500, 60))
    target[:150, 17] += 1.2
    with pytest.warns(dratio.OverlapWarning, match=r"3\d% of the target.*responsible: '17'\."):
        fit(source, target)


def test_overlap_finds_a_missing_combination():
    source, target = np.random.default_rng(0).random((2, 1500, 3))
    source = source[~((source[:, 0] > 0.35) & (source[:, 2] > 0.35))]
    with pytest.warns(dratio.OverlapWarning):
        found = fit(source, target).diagnostics_
    assert 0.2 < found["uncovered_share"] < 0.45 and set(found["uncovered_column"].values) == {
        "0",
        "2",
    }


def test_the_shift_test_has_power_and_a_floor():
    for seed in range(3):
        assert fit(*oracles.shifted(40, 60, 2, 1.2, seed)[:2]).shift_test(99).p_value <= 0.05
    assert fit().shift_test(99).p_value == 0.01
    assert f"p = {fit().shift_test().p_value:.2g}" in fit().summary().facts[0]


def test_the_shift_test_honours_design_weights():
    source, target, ratio = oracles.shifted(2000, 900)
    assert (
        KMM(**QUICK).fit(source, X_target=target, sample_weight=ratio).shift_test().p_value > 0.01
    )
    skewed = np.r_[30, np.ones(1999)]
    assert (
        KMM(**QUICK).fit(source, X_target=target, sample_weight=skewed).shift_test().p_value < 0.01
    )


def test_the_interval_covers_the_targets_mean():
    covered, errors, halves = [], [], []
    for seed in range(100):
        source, target, _ = oracles.shifted(100, 200, 2, 0.5, seed)
        y = source[:, 0] + source[:, 0] ** 2 + np.random.default_rng(seed + 99).normal(size=100)
        found = (model := fit(source, target, alpha=0.05)).weighted_mean(y)
        assert found.estimate == pytest.approx(np.average(y, weights=model.weights_))
        covered.append(found.low < 0.5 + 1.25 < found.high)
        errors.append(found.estimate - 1.75)
        halves.append((found.high - found.low) / 2)
    assert sum(covered) >= stats.binom.ppf(0.025, 100, 0.95) == 90
    assert np.mean(halves) < 2.5 * np.sqrt(np.mean(np.square(errors)))
    with pytest.raises(dratio.InputError, match="each of the 100"):
        model.weighted_mean(y[:5])


def test_verdicts():
    assert fit().summary().verdict == "good"
    assert fit(TARGET[::3], TARGET).summary().verdict == "no shift"
    timid = fit(alpha=10).summary()
    assert timid.verdict == "caution" and "Still off the target: '0'" in str(timid)
    assert fit(target=SOURCE / 3, alpha=100).summary().verdict == "caution"


def test_a_small_source_still_sees_a_remote_cluster():
    with pytest.warns(dratio.OverlapWarning, match=r"2\d% of the target"):
        fit(SOURCE[:60], np.vstack([SOURCE, SOURCE[:100] + 50]))


def test_users_text_is_never_markup(tmp_path):
    names = ["<script>alert(1)</script>", r"$\bad$", "c"]
    model = fit(pd.DataFrame(SOURCE, columns=names), pd.DataFrame(TARGET, columns=names))
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page + model.summary()._repr_html_() and "&lt;script&gt;" in page
    text, images = re.subn(r'src="data:image/png;base64,[\w+/=]+"', "", page)
    assert images == 6
    assert not re.search(r"https?:|//|src=|href=|url\(|@import", text)


def test_plots_show_the_fit():
    model = fit()
    before, after = model.plot("balance").axes[0].lines
    assert (
        before.get_xdata()[0] == model.diagnostics_["smd_before"][0] > -1
        and abs(after.get_xdata()[0]) < 0.2
    )
    assert [axes.get_title() for axes in model.plot("columns", [2]).axes] == ["2"]
    assert sum(bar.get_height() for bar in model.plot("weights").axes[0].patches) == 300
    assert (np.diff(model.plot("tradeoff").axes[0].lines[0].get_xdata()) < 1e-6).all()


@pytest.mark.parametrize("sizes", [(200, 4000), (3000, 300), (2000, 2000)])
def test_a_sparse_table_of_two_categories_raises_no_false_alarm(sizes):
    rng = np.random.default_rng(0)
    for _ in range(2):
        source, target = (
            "level " + pd.DataFrame(rng.zipf(1.3, (size, 2)) % 40).astype(str) for size in sizes
        )
        model = dratio.KMM(bandwidth="median", alpha=1.0, rank=10)
        with warnings.catch_warnings(action="ignore", category=dratio.OverlapWarning):
            model.fit(source, X_target=target, sample_weight=rng.lognormal(0, 0.7, sizes[0]))
        assert model.shifts()["after"].max() < 0.1
