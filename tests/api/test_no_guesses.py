"""A guess never changes an answer, and an answer that cannot be trusted has no interval."""

import json

import numpy as np
import pandas as pd
import pytest

import dratio

EDUC = {"school": 0.6, "degree": 0.4}


def people(rows, seed, graduates=0.4, women=0.5):
    rng = np.random.default_rng(seed)
    educ = rng.choice(["school", "degree"], rows, p=[1 - graduates, graduates])
    return pd.DataFrame({"educ": educ, "sex": rng.choice(["f", "m"], rows, p=[women, 1 - women])})


POLL, CENSUS = people(1000, 0, 0.65, 0.7), people(20_000, 1)
CELLS = CENSUS.value_counts().rename("n").reset_index()
CROSSED = {(e, s): share / 2 for e, share in EDUC.items() for s in "fm"}
TARGETS = {
    "rows": CENSUS,
    "counts": dratio.Counts(CELLS.assign(n=1000 * CELLS["n"]), "n"),
    "margins": dratio.Margins({"educ": EDUC, "sex": {"f": 0.5, "m": 0.5}}),
    "crossed": dratio.Margins({("educ", "sex"): CROSSED, "sex": {"f": 0.5, "m": 0.5}}),
}


@pytest.mark.parametrize("blanks", [1, 100])
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_value_that_only_the_source_lacks_is_unknown(target, blanks):
    is_blank = POLL.index < blanks
    poll = POLL.assign(educ=POLL["educ"].mask(is_blank))
    model = dratio.DensityRatio().fit(poll, X_target=target)
    weights, is_woman = model.weights_, poll["sex"] == "f"
    assert weights[is_blank].mean() == pytest.approx(1, abs=0.1 if blanks > 1 else 0.5)
    known = np.average(poll["educ"] == "degree", weights=weights * ~is_blank)
    assert known == pytest.approx(0.4, abs=0.015)
    assert np.average(is_woman, weights=weights) == pytest.approx(0.5, abs=0.015)
    if blanks > 1:
        assert weights[is_blank & ~is_woman].mean() > 1.5 * weights[is_blank & is_woman].mean()
    assert model.summary().verdict == "good"
    np.testing.assert_allclose(model.predict(poll), weights, 1e-6)


@pytest.mark.parametrize("method", [dratio.DensityRatio(), dratio.KMM()], ids=["default", "kmm"])
def test_rows_that_skip_several_questions_and_are_unlike_the_others_keep_their_share(method):
    rng = np.random.default_rng(2)
    poll = POLL.assign(age=rng.triangular(20, 30, 80, 1000))
    skipped = (poll["age"] > 50) & (rng.random(1000) < 0.5)
    poll.loc[skipped, ["educ", "sex"]] = None
    model = method.fit(poll, X_target=CENSUS.assign(age=rng.triangular(20, 45, 80, 20_000)))
    assert model.weights_[skipped].mean() == pytest.approx(1, abs=0.15)
    assert np.average(poll["age"], weights=model.weights_) == pytest.approx(48.3, abs=0.8)


def test_unknown_values_in_groups_and_estimates():
    poll = POLL.assign(y=10.0 * (POLL["educ"] == "degree") + POLL.index % 2, wave=POLL.index % 2)
    poll["educ"] = poll["educ"].mask(poll.index < 100)
    grouped = dratio.Grouped(by="wave").fit(poll, X_target=TARGETS["margins"])
    assert grouped.weights_[:100].mean() == pytest.approx(1)
    table = dratio.estimate(poll, CENSUS, "y", by="educ", columns=["sex"])
    assert table["estimate"].round().to_dict() in (
        {("y", "degree"): a, ("y", "school"): b} for a in (10, 11) for b in (0, 1)
    )
    mostly = POLL.assign(educ=POLL["educ"].mask(POLL.index < 600))
    assert dratio.DensityRatio().fit(mostly, X_target=CENSUS).summary().verdict == "caution"


@pytest.mark.parametrize(
    "target, name",
    [
        (CENSUS[:500].assign(weight=np.arange(500) % 7 + 1), "weight"),
        (CENSUS[:500].assign(PERWT=np.arange(500) % 7 + 1), "PERWT"),
        (CELLS, "n"),
        (CELLS.rename(columns={"n": "Einwohner"}), "Einwohner"),
    ],
)
def test_a_targets_unnamed_weights_or_counts_are_asked_about(target, name, cli):
    with pytest.raises(dratio.InputError, match=f"target_weight='{name}'.*Counts"):
        dratio.DensityRatio().fit(POLL, X_target=target)
    POLL.to_csv("poll.csv", index=False)
    target.to_csv("target.csv", index=False)
    line = ["weights", "poll.csv", "target.csv", "-o", "w.csv"]
    assert cli(*line)[0] == 2 and cli(*line, "--target-weight", "none")[0] == 0


def test_other_spare_columns_of_a_target_are_not_asked_about():
    target = CENSUS[:500].assign(id=range(500), income=np.arange(500) % 9, birth_weight=3.4)
    assert dratio.DensityRatio().fit(POLL, X_target=target).summary().verdict == "good"


def study(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.uniform(20, 60, 600), "weight": rng.normal(70, 9, 600)})
    table["z"] = rng.random(600) < 0.9 - table["age"] / 80
    return table.assign(pay=table["age"] / 2 + 3 * table["z"] + rng.normal(0, 3, 600))


@pytest.mark.parametrize("names", [("trained", "untrained"), (1, 2), ("placebo", "control")])
def test_a_treatment_that_does_not_say_who_was_treated_is_asked_about(names):
    table = study().assign(z=np.where(study()["z"], *names))
    with pytest.raises(dratio.InputError, match=r"treated=.*\(--treated\)"):
        dratio.effect(table, "z", "pay")
    found = dratio.effect(table, "z", "pay", treated=names[0])
    assert found["estimate"].item() == pytest.approx(3, abs=0.7)


def test_a_default_covariate_that_gives_the_outcome_is_asked_about():
    table = study().eval("tax = 0.3 * pay") + 0
    table["tax"] += np.random.default_rng(1).normal(0, 0.3, 600)
    with pytest.raises(dratio.InputError, match=r"'tax' all but determines.*--columns"):
        dratio.effect(table, "z", "pay")


def test_weights_that_dratio_wrote_are_no_covariate(cli):
    study().to_csv("study.csv", index=False)
    flags = ["--treatment", "z", "--outcome", "pay", "--json"]
    first = json.loads(cli("effect", "study.csv", "--write-weights", "w.csv", *flags)[1])
    again = json.loads(cli("effect", "w.csv", *flags)[1])
    assert again["covariates"] == ["age", "weight_original"]
    assert again["table"][0]["estimate"] == pytest.approx(first["table"][0]["estimate"])


def test_whole_number_codes_are_also_tried_as_levels():
    rng, misses = np.random.default_rng(3), 0
    for _ in range(3):
        level = rng.normal(0, 1, 40)
        states = rng.choice(40, 1500, p=np.exp(0.6 * level) / np.exp(0.6 * level).sum())
        source = pd.DataFrame({"state": states, "y": 5 * level[states] + rng.normal(0, 1, 1500)})
        target = pd.DataFrame({"state": np.arange(8000) % 40})
        row = dratio.estimate(source, target, "y").iloc[0]
        misses += not row["low"] < 5 * level.mean() < row["high"]
        assert row["standard_error"] < 0.1
    assert misses == 0


def test_an_unreliable_answer_has_no_interval_and_the_command_exits_with_8(cli):
    ages = np.random.default_rng(4).uniform(20, 50, 400)
    pd.DataFrame({"age": ages, "y": ages}).to_csv("young.csv", index=False)
    pd.DataFrame({"age": np.linspace(20, 80, 900)}).to_csv("all.csv", index=False)
    assert cli("estimate", "young.csv", "all.csv", "--outcome", "y", "-o", "t.csv")[0] == 8
    row = pd.read_csv("t.csv").iloc[0]
    assert row["verdict"] == "unreliable" and row[["standard_error", "low", "high"]].isna().all()
    assert cli("weights", "young.csv", "all.csv", "--exclude", "y", "-o", "w.csv")[0] == 8
    assert len(pd.read_csv("w.csv")) == 400
    with pytest.warns(dratio.OverlapWarning):
        model = dratio.DensityRatio().fit(ages, X_target=np.linspace(20, 80, 900))
    assert np.isnan(model.weighted_mean(ages).low)


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
@pytest.mark.parametrize("gap", ["level", "range", "hole"])
def test_conformal_thresholds_are_infinite_where_the_source_has_no_rows(gap):
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"x": rng.uniform(0, 1.45, 4000), "kind": rng.choice([*"abcd"], 4000)})
    is_new = {"level": rows.kind == "d", "range": rows.x > 1, "hole": rows.x.between(0.5, 0.9)}[gap]
    scores = np.abs(rng.normal(0, 1 + 9 * is_new))
    is_source = (rows.index < 2000) & ~is_new
    model = dratio.DensityRatio().fit(rows[is_source], X_target=rows[2000:])
    thresholds = model.conformal(scores[is_source], rows[2000:], 0.9)
    assert np.mean(scores[2000:] <= thresholds) > 0.89
    assert (
        np.isinf(thresholds[is_new[2000:]]).mean()
        > 0.9
        > 0.05
        > np.isinf(thresholds[~is_new[2000:]]).mean()
    )


@pytest.mark.filterwarnings("ignore::dratio.OverlapWarning")
@pytest.mark.parametrize("seed", range(4))
def test_signed_weights_without_overlap_are_unreliable_and_no_error(seed):
    rng = np.random.default_rng(seed)
    source, target = (
        pd.DataFrame({"count": rng.poisson(mean, 300), "x": rng.normal(size=300)})
        for mean in (11, 25)
    )
    signs = np.where(rng.random(300) < 0.13, -1.0, 1.0)
    summary = dratio.DensityRatio().fit(source, X_target=target, sample_weight=signs).summary()
    assert summary.verdict == "unreliable" and "'count'" in " ".join(summary.concerns)
