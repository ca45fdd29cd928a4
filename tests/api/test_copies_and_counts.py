"""Repeated rows and whole weights, in every estimator and command."""

import json

import numpy as np
import pandas as pd
import pytest

import dratio
from tests import oracles
from tests.api.test_bad_inputs import every_default, fit

ROWS, OTHERS, _ = oracles.shifted(200, 1500, 4, 0)
COPIES = ROWS.repeat(10, axis=0)
CELLS = pd.DataFrame([(age, sex) for age in "abcdef" for sex in "fm"], columns=["age", "sex"])
COUNTS = np.arange(3, 15)
POLL = CELLS.sample(300, replace=True, random_state=0, ignore_index=True)
GUESS = r"taken for the counts of 102(,000)? people.*dratio\.Counts \(--target-counts\)"


@every_default
def test_copies_of_a_row_are_its_design_weight(model):
    weighted = fit(model, ROWS, OTHERS, sample_weight=np.full(200, 10))
    repeated = fit(model, COPIES, OTHERS)
    assert repeated.summary().verdict == weighted.summary().verdict == "no shift"
    assert "worth about 200 independent" in str(repeated.summary())
    assert repeated.diagnostics_["ess_share"] > 0.9
    assert repeated.predict(OTHERS).mean() == pytest.approx(weighted.predict(OTHERS).mean(), 0.1)


def test_the_commands_see_no_shift_in_copies(cli):
    y = np.random.default_rng(1).normal(size=200)
    pd.DataFrame(COPIES, columns=list("abcd")).assign(y=y.repeat(10)).to_csv("s.csv", index=False)
    pd.DataFrame(OTHERS, columns=list("abcd")).to_csv("t.csv", index=False)
    command = "weights s.csv t.csv --exclude y -o w.csv --json"
    weights = json.loads(cli(*command.split())[1])
    assert weights["verdict"] == "no shift" and pd.read_csv("w.csv")["weight"].std() < 0.1
    assert not json.loads(cli("drift", "s.csv", "t.csv", "--exclude", "y", "--json")[1])["drift"]
    assert cli("estimate", "s.csv", "t.csv", "--outcome", "y", "-o", "e.csv")[0] == 0
    answer = pd.read_csv("e.csv").iloc[0]
    assert answer["verdict"] == "no shift"
    assert answer["standard_error"] == pytest.approx(y.std() / 200**0.5, 0.2)


def test_copies_do_not_narrow_an_effect_or_replicates():
    y, treated = np.random.default_rng(1).normal(size=200).repeat(10), np.arange(2000) % 20 < 10
    with pytest.warns(dratio.DratioWarning, match="2,000 rows are copies of 200"):
        effect = dratio.effect(pd.DataFrame(COPIES), treated, y)
    assert effect["standard_error"].item() == pytest.approx(2 * y.std() / 200**0.5, 0.2)
    with pytest.warns(dratio.DratioWarning, match="2,000 rows are copies of 200"):
        weights = dratio.replicate_weights(COPIES, OTHERS, dratio.ClassifierRatio(), 100)
    assert np.std(y @ weights / weights.sum()) == pytest.approx(y.std() / 200**0.5, 0.25)


@every_default
def test_a_guess_that_whole_weights_are_counts_is_a_warning(model):
    with pytest.warns(dratio.DratioWarning, match=GUESS):
        guessed = fit(model, POLL, CELLS, target_weight=COUNTS)
    settled = fit(model, POLL, dratio.Counts(CELLS, COUNTS))
    np.testing.assert_allclose(guessed.weights_, settled.weights_)


@pytest.mark.parametrize("factor", [1, 1000])
@pytest.mark.parametrize("command", ["weights --exclude y -o w.csv", "estimate --outcome y"])
def test_the_commands_warn_of_that_guess(cli, command, factor):
    POLL.assign(y=np.arange(300) % 7).to_csv("poll.csv", index=False)
    CELLS.assign(n=factor * COUNTS).to_csv("cells.csv", index=False)
    name, *flags = command.split()
    for flag, is_guessed in (("--target-weight", True), ("--target-counts", False)):
        code, _, errors = cli(name, "poll.csv", "cells.csv", *flags, flag, "n")
        assert code == 0 and ("To be sure, use dratio.Counts" in errors) == is_guessed


def test_copies_in_an_arm_and_in_the_whole_are_no_lack_of_overlap():
    y, treated = np.random.default_rng(1).normal(size=200).repeat(10), np.arange(2000) % 20 < 10
    with pytest.warns(dratio.DratioWarning) as caught:
        effect = dratio.effect(pd.DataFrame(COPIES), treated, y, estimand="ATE")
    assert dratio.OverlapWarning not in [warning.category for warning in caught]
    assert effect["verdict"].item() in ("no shift", "good")
