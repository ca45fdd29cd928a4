"""An effect in another population, and Table 1."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dratio

RNG = np.random.default_rng(0)
STUDY = pd.DataFrame({"age": RNG.choice(["old", "young"], 1500, p=[0.3, 0.7])})
STUDY["ill"] = RNG.normal(size=1500)
STUDY["z"] = RNG.random(1500) < 1 / (1 + np.exp(-0.7 * STUDY["ill"]))
STUDY["y"] = 2 * STUDY["ill"] + STUDY["z"] * (1 + 4 * (STUDY["age"] == "old"))
STUDY["y"] += RNG.normal(0, 0.5, 1500)
SHARES = {"old": 0.7, "young": 0.3}


@pytest.mark.parametrize("people", [None, 100, 10**6])
def test_the_effect_is_the_targets_although_it_lacks_the_confounder(people):
    """Its error is the study's, and that of the target's share of the old times the gap of 4."""
    target = dratio.Margins({"age": SHARES})
    if people:
        cells = pd.DataFrame({"age": list(SHARES), "n": [0.7 * people, 0.3 * people]})
        target = dratio.Counts(cells.round(), "n")
    found = dratio.effect(STUDY, "z", "y", target=target)
    row = found.loc["y"]
    assert row["estimate"] == pytest.approx(3.8, abs=0.1) and row["verdict"] == "good"
    of_target = 4 * np.sqrt(0.21 / (people or np.inf))
    assert row["standard_error"] == pytest.approx(np.hypot(0.04, of_target), rel=0.25)
    assert found.attrs["target_covariates"] == ["age"]
    old = found.balance_.loc[("age", "old"), ["untreated_after", "treated_after", "target"]]
    np.testing.assert_allclose(old.astype(float), 0.7, atol=0.04)


def test_the_command_counts_a_surveys_clusters(cli):
    STUDY.to_csv("study.csv", index=False)
    survey = pd.DataFrame({"town": np.arange(800) // 20})
    survey.assign(age=np.where(survey["town"] < 28, "old", "young")).to_csv("s.csv", index=False)
    command = "effect study.csv --treatment z --outcome y --columns age ill --target s.csv --json"
    row = json.loads(cli(*command.split(), "--target-cluster", "town")[1])["table"][0]
    assert row["estimate"] == pytest.approx(3.8, abs=0.1)
    assert row["standard_error"] == pytest.approx(4 * np.sqrt(0.21 / 39), rel=0.05)
    assert "each name a population" in cli(*command.split(), "--estimand", "ATT")[2]


def test_table_one_has_each_arms_means_among_the_known(tmp_path):
    study = STUDY.assign(ill=STUDY["ill"].mask(STUDY.index % 10 == 0))
    found = dratio.effect(study, "z", "y", "ATE", report=tmp_path / "report.html")
    arms, row = study.groupby("z")["ill"], found.round(2).balance_.loc[("ill", "")]
    assert [row["untreated_before"], row["treated_before"]] == pytest.approx(arms.mean().tolist())
    assert row["treated_sd_before"] == pytest.approx(arms.std(ddof=0)[True])
    pooled = np.sqrt(arms.var(ddof=0).mean())
    assert row["difference_before"] == pytest.approx(arms.mean().diff()[True] / pooled)
    treated = study[study["z"]].dropna()
    weights = found.weights_["y"][treated.index]
    assert row["treated_after"] == pytest.approx(np.average(treated["ill"], weights=weights))
    assert found.love_plot().axes[0].get_yticklabels()[0].get_text() == "ill"
    page = Path(tmp_path / "report.html").read_text("utf-8")
    assert f"{row['treated_before']:.2f} (" in page and "The arms&#x27; overlap" in page


@pytest.mark.parametrize("by", ["age", ["age", "half"]])
@pytest.mark.filterwarnings("ignore")
def test_a_group_that_only_one_population_has_gets_no_effect(by):
    study, target = STUDY.assign(half=STUDY.index % 2), pd.DataFrame({"age": ["old"] * 497})
    target = pd.concat([target, pd.DataFrame({"age": ["child"] * 3})], ignore_index=True)
    found = dratio.effect(study[:700], "z", "y", target=target, by=by)
    ages = found.index.get_level_values("age")
    assert np.allclose(found["estimate"][ages == "old"], 5, atol=0.4)
    assert found["estimate"][ages != "old"].isna().all()
    assert set(found["verdict"][ages != "old"]) == {"unreliable"}
    if by == "age":
        assert set(ages) == {"child", "old", "young"} and found.attrs["heterogeneity"]["y"] is None


@pytest.mark.filterwarnings("ignore")
def test_a_group_with_a_margin_of_zero_gets_no_effect():
    target = dratio.Margins({"age": {"old": 1, "young": 0}})
    found = dratio.effect(STUDY[:400], "z", "y", target=target, by="age").loc["y"]
    assert found["estimate"].isna().to_dict() == {"old": False, "young": True}


@pytest.mark.filterwarnings("ignore")
def test_an_effect_advises_no_setting_that_it_lacks():
    target = dratio.Margins({"ill": 1.9})
    said = " ".join(dratio.effect(STUDY[:400], "z", "y", target=target).attrs["concerns"])
    assert "Collect more source rows" in said
    assert not any(word in said for word in ("min_ess", "match_means", "loosen"))


def test_weights_of_any_scale_are_no_covariates_and_a_bodys_weight_is_one():
    study = STUDY[:300]
    made = np.exp(study["y"] / 9)
    expected = dratio.effect(study, "z", "y")["estimate"]
    scaled = {"weight": made / made.sum() * 100_000, "weight_1": 333 * made**2}
    for columns in (scaled, {"ratio": made, "variation_1": made**2}):
        assert dratio.effect(study.assign(**columns), "z", "y")["estimate"].equals(expected)
    with pytest.raises(dratio.InputError, match="'ratio' may be the weights"):
        dratio.effect(study.assign(ratio=made), "z", "y")
    kilos = np.tile([143, 154, 144, 153, 176], 60) / 2.2
    assert "weight" in dratio.effect(study.assign(weight=kilos), "z", "y").attrs["covariates"]
