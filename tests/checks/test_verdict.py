"""The verdict on inputs that fool a look at means, and on the models that hold few rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dratio
from dratio._checks import deferred_checks
from tests import oracles
from tests.checks.tables import checked, trips

ESTIMATORS = {
    "default": dratio.DensityRatio(),
    "kmm": dratio.KMM(bandwidth="median", alpha=0.01),
    "ulsif": dratio.ULSIF(bandwidth="median", alpha=0.1),
    "classifier": dratio.ClassifierRatio(),
}


def test_only_trees_see_a_hole_among_three_columns():
    """Each column, and each two, are the same on both sides."""
    source, target = np.random.default_rng(0).uniform(-1, 1, (2, 3000, 3))
    target[:, 2] = np.abs(target[:, 2]) * np.sign(target[:, 0] * target[:, 1])
    model = checked(source, target)
    found = model.shift_test(99).p_values
    assert found["trees"] < 1e-6 and min(found["columns"], found["pairs"]) > 0.01
    assert model.summary().verdict == "caution" and "AUC 0.7" in str(model.summary())
    assert model.segments()["rule"][0].count(" and ") == 2


def test_an_imbalance_is_the_share_of_rows_in_the_wrong_place():
    source, target = trips(6000, 0), trips(6000, 1)
    target["port"] = np.random.default_rng(2).choice(["A", "B", "C"], 6000, p=[0.6, 0.2, 0.2])
    shares = [side["port"].value_counts(normalize=True) for side in (source, target)]
    shifts = dratio.KMM(bandwidth="median", alpha=1e-3).fit(source, X_target=target).shifts()
    assert list(shifts.index[:1]) == ["port"] and set(shifts.index) == set(source)
    assert shifts.at["port", "before"] == pytest.approx(abs(np.subtract(*shares)).sum() / 2, 0.01)
    assert shifts.at["port", "after"] == 0 and shifts["before"].iloc[1:].max() < 0.04


def test_a_segment_that_the_weights_miss_is_named_with_its_true_shares():
    source, target = trips(9000, 2), trips(6000, 1)

    def rule(table):
        return (table["hour"] > 16) & (table["port"] == "B")

    source = source[rule(source) | (np.arange(len(source)) % 3 == 0)]
    model = checked(source, target)
    first = model.segments().iloc[0]
    assert first["rule"] == "hour > 16 and port = B"
    for side, table in (("source", source), ("weighted", source), ("target", target)):
        assert first[side] == pytest.approx(rule(table).mean(), abs=0.02)
    assert model.summary().verdict == "caution" and first["rule"] in model.summary().concerns[0]
    mended = dratio.DensityRatio().fit(source, X_target=target)
    assert mended.summary().verdict == "good"
    assert mended.segments().iloc[0]["weighted"] == pytest.approx(rule(target).mean(), abs=0.02)


def test_many_rows_do_not_make_a_small_imbalance_a_concern():
    source, target, _ = oracles.shifted(40_000, 40_000, 2, 0.06)
    model = checked(source, target)
    assert model.shifts()["p_after"].min() < 1e-4
    assert model.summary().verdict == "good" and not model.summary().concerns


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_outlier_is_named_and_hides_no_shift(name):
    source, target, _ = oracles.shifted(300, 900, 3, 0.7)
    target[41, 0] = 99999
    model = ESTIMATORS[name].fit(source, X_target=target)
    assert model.summary().verdict != "no shift" and model.shifts().index[0] == "0"
    named = "Column '0' of the target has an outlier: 99999 in row 41 "
    for lines in (model.notes_, model.summary().concerns):
        assert sum(line.startswith(named) for line in lines) == 1


def test_an_outlier_among_rows_that_were_not_kept_is_still_named():
    source, target, _ = oracles.shifted(300, 60_000, 2, 0)
    unkept = np.setdiff1d(
        np.arange(9), checked(source, target)._state.evidence.target.kept().numbers
    )
    target[unkept[0], 1] = 1e7
    assert "Column '1' of the target has an outlier" in checked(source, target).notes_[0]


def test_a_long_tail_is_no_outlier_and_hides_no_shift():
    source, target, _ = oracles.shifted(300, 900, 3, 0.7)
    model = checked(np.exp(3 * source), np.exp(3 * target))
    assert model.notes_ == () and "Still off the target: '0'" in str(model.summary())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_source_that_is_part_of_its_target(name):
    everyone = trips(500, 0)
    chance = np.where(everyone["hour"] > 12, 0.9, 0.6)
    treated = everyone[np.random.default_rng(1).random(500) < chance]
    model = ESTIMATORS[name].fit(treated, X_target=everyone)
    assert model.summary().verdict != "no shift" and model.shift_test().p_value < 0.01
    assert model.shifts().index[0] == "hour"


def test_no_shift_needs_the_weights_to_agree():
    source, target, _ = oracles.shifted(300, 900, 3, 0)
    assert checked(source, target).summary().verdict == "no shift"
    wild = dratio.KMM.paper(bandwidth=0.5).fit(source, X_target=target).summary()
    assert wild.verdict in ("good", "caution")


def test_a_column_that_the_target_lacks_is_a_concern():
    source = trips(300, 0)
    summary = checked(source, trips(600, 1).drop(columns="wait")).summary()
    assert summary.verdict == "caution"
    assert summary.concerns == (
        "Column 'wait' was left out, and so neither weighted nor checked: the target lacks it. "
        "Mend that, or name the columns to use.",
    )
    assert "how an outcome depends" in summary.facts[-1]


@pytest.mark.parametrize("rows, heavy, share", [(400, 100, 0), (400, 100, 0.55), (40_000, 2, 0.55)])
def test_a_level_that_the_source_lacks_counts_by_its_weight(rows, heavy, share):
    target = trips(rows, 1)
    target.loc[: heavy - 1, "port"] = "Z"
    weights = np.where(target["port"] == "Z", share / heavy, (1 - share) / (rows - heavy))
    model = checked(trips(300, 0), target, target_weight=weights)
    assert model.diagnostics_["uncovered_share"] == pytest.approx(share, abs=1e-9)
    assert model.summary().verdict == ("unreliable" if share else "no shift")
    assert not share or f"{share:.0%} of the target" in str(model.summary())


def test_the_checks_wait_until_asked_and_are_made_once(monkeypatch, tmp_path):
    calls, real = [], deferred_checks.of
    monkeypatch.setattr(deferred_checks, "of", lambda *args: calls.append(1) or real(*args))
    model = dratio.KMM.paper().fit(oracles.shifted()[0], X_target=oracles.shifted()[1])
    assert not calls
    summary = model.summary()
    model.save(tmp_path / "m")
    for copy in (model, dratio.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == summary
        pd.testing.assert_frame_equal(copy.shifts(), model.shifts())
        pd.testing.assert_frame_equal(copy.segments(), model.segments())
    assert len(calls) == 1  # A model file holds what was found.


def test_a_model_of_format_1_is_checked_from_the_rows_that_it_holds(tmp_path):
    model = dratio.load(Path(__file__).parents[1] / "fixtures" / "v1" / "kmm.dratio")
    assert set(model.shifts().index) == set(model.feature_names_in_)
    model.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert model.summary().headline in page
    assert page.count("<section>") == model.n_features_in_


def test_wide_sparse_rows_are_screened():
    rng = np.random.default_rng(0)
    source, target = (rng.random((2, 400, 900)) < 0.02).astype(float)
    target[:120, 700] = 1
    shifts = checked(sparse.csr_array(source), sparse.csr_array(target)).shifts()
    assert shifts.index[0] == "700" and shifts["before"].iloc[0] == pytest.approx(0.29, abs=0.03)
    assert len(shifts) == 900 and (shifts["differs_in"] == "(not checked)").sum() == 500
