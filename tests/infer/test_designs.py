"""Intervals that count the whole design, against textbook formulas written out here."""

import json

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import Grouped, Margins, estimate, replicate_weights

SHARES = {"a": 0.5, "b": 0.3, "c": 0.2}
MARGINS = Margins({"kind": SHARES})


def error_of(totals, strata=None):
    """The standard error of the sum of some units' totals, which were drawn with replacement."""
    own = totals.groupby(np.zeros(len(totals)) if strata is None else strata)
    return np.sqrt((own.var() * own.size()).sum())


def replicated(table, statistic):
    values = np.array([statistic(table[name]) for name in table])
    return np.sqrt(np.mean((values[1:] - values[0]) ** 2))


@pytest.fixture(scope="module")
def firms():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": np.repeat(["large", "small"], [30, 300])})
    is_large = table["size"] == "large"
    table["sales"] = rng.lognormal(np.where(is_large, 7, 1.5), 1)
    return table.assign(firms=np.where(is_large, 30, 6000), w=np.where(is_large, 1.0, 20.0))


def test_a_stratum_that_was_taken_whole_adds_no_error(firms):
    expected = 6000 * firms["sales"][30:].sem() * np.sqrt(1 - 300 / 6000)
    asked = {"strata": "size", "statistic": "total"}
    for design in (
        {"sample_weight": "w", "fpc": "firms"},
        {"fpc": "firms"},
        {"sample_weight": "w", "fpc": 1 / firms["w"].to_numpy()},
    ):
        row = estimate(firms, None, "sales", **asked, **design).iloc[0]
        assert row["estimate"] == pytest.approx(firms["w"] @ firms["sales"])
        assert row["standard_error"] == pytest.approx(expected, rel=0.005)
    large = estimate(firms, None, "sales", "size", strata="size", fpc="firms").iloc[0]
    assert large["low"] == large["high"] == pytest.approx(firms["sales"][:30].mean())
    table = replicate_weights(firms, None, None, 800, "w", strata="size", fpc="firms")
    assert (table[:30] == 1).all(axis=None) and table["weight"].equals(firms["w"])
    assert replicated(table, firms["sales"].dot) == pytest.approx(expected, rel=0.07)


@pytest.mark.filterwarnings("ignore:The outcome 'sales' is missing")
def test_refusals_in_a_whole_stratum_do_add_error(firms):
    source = firms.assign(sales=firms["sales"].where(~firms.index.isin(range(10))))
    sizes = Margins({"size": {"large": 30, "small": 6000}})
    row = estimate(source, sizes, "sales", "size", strata="size", fpc="firms").iloc[0]
    expected = source["sales"][:30].sem() * np.sqrt(1 - 20 / 30)
    assert row["standard_error"] == pytest.approx(expected, rel=0.03)


def test_rows_that_were_drawn_within_clusters_keep_their_error():
    rng = np.random.default_rng(1)
    pupils = pd.DataFrame({"school": np.arange(200) // 10, "y": rng.normal(size=200)})
    pupils = pupils.assign(schools=25, w=25 / 20 * 40 / 10)
    means = pupils.groupby("school")["y"]
    expected = np.sqrt(0.2 * means.mean().var() / 20 + 0.8 * 0.75 * means.var().mean() / 200)
    design = {"sample_weight": "w", "cluster": "school", "fpc": "schools"}
    found = estimate(pupils, None, "y", **design)["standard_error"].item()
    assert found == pytest.approx(expected, rel=0.005)
    table = replicate_weights(pupils, n_replicates=800, **design)
    assert table.min(axis=None) > 0
    found = replicated(table, lambda w: np.average(pupils["y"], weights=w))
    assert found == pytest.approx(expected, rel=0.07)


@pytest.mark.parametrize(
    "fpc, message",
    [
        (np.arange(330) + 7000, "differ within the stratum 'large'"),
        (np.full(330, 100), "100 for the stratum 'small', of which the sample has 300"),
        (np.zeros(330), "a number above zero"),
    ],
)
def test_a_wrong_fpc_is_refused(firms, fpc, message):
    with pytest.raises(dratio.InputError, match=message):
        estimate(firms, None, "sales", strata="size", fpc=fpc)


def test_a_lonely_cluster_is_measured_from_the_mean_of_all():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"psu": np.arange(250) // 10, "y": rng.normal(size=250)})
    table["stratum"] = table["psu"] // 2
    table["y"] += 3 * (table["psu"] == 24)
    found = estimate(table, None, "y", cluster="psu", strata="stratum")
    totals = (table["y"] - table["y"].mean()).groupby(table["psu"]).sum() / 250
    expected = np.hypot(error_of(totals[:24], totals.index[:24] // 2), totals[24])
    assert found["standard_error"].item() == pytest.approx(expected, rel=0.005)
    assert any("only one cluster: '12'" in line for line in found.attrs["notes"])
    weights = replicate_weights(table, None, None, 800, cluster="psu", strata="stratum")
    found = replicated(weights, lambda w: np.average(table["y"], weights=w))
    assert found == pytest.approx(expected, rel=0.1)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"district": np.arange(1200) // 20})
    table["region"] = table["district"] // 20
    table["x"] = rng.normal(size=60).repeat(20) + rng.normal(size=1200) + table["region"] - 1
    return table.assign(w=rng.uniform(50, 150, 60).repeat(20))


def test_the_targets_clusters_and_strata_count(survey):
    rng = np.random.default_rng(4)
    poll = pd.DataFrame({"x": rng.normal(0.3, 2, 1500), "district": rng.integers(900, size=1500)})
    poll["y"] = 2 * poll["x"] + rng.normal(0, 0.1, 1500)
    design = {"target_weight": "w", "target_cluster": "district", "target_strata": "region"}
    shares, y = survey["w"] / survey["w"].sum(), 2 * survey["x"]
    by_district, strata = survey["district"], np.arange(60) // 20
    expected = error_of((shares * (y - shares @ y)).groupby(by_district).sum(), strata)
    found = estimate(poll, survey, "y", **design)
    assert found.attrs["covariates"] == ["x"] and found["verdict"].item() == "good"
    assert found["standard_error"].item() == pytest.approx(expected, rel=0.03)
    total = estimate(poll.eval("y = y + 9"), survey, "y", statistic="total", **design)
    of_total = error_of((survey["w"] * (y + 9)).groupby(by_district).sum(), strata)
    assert total["standard_error"].item() == pytest.approx(of_total, rel=0.03)
    table = replicate_weights(poll.drop(columns="y"), survey, **design)
    found = replicated(table, lambda w: np.average(poll["y"], weights=w))
    assert found == pytest.approx(expected, rel=0.15)


def test_a_non_response_adjustment_adds_both_errors_in_each_cluster(survey):
    rng = np.random.default_rng(5)
    whole = survey[["district", "x"]]
    y = whole["x"] + 2 * whole.groupby("district")["x"].transform("mean")
    answered = whole.assign(y=y)[rng.random(1200) < 0.9]
    expected = y.groupby(whole["district"]).mean().sem()
    found = estimate(answered, whole, "y", columns=["x"], target_cluster="district")
    assert found["standard_error"].item() == pytest.approx(expected, rel=0.05)
    design = {"cluster": "district", "target_cluster": "district"}
    table = replicate_weights(answered.drop(columns="y"), whole, **design)
    found = replicated(table, lambda w: np.average(answered["y"], weights=w))
    assert found == pytest.approx(expected, rel=0.15)


def test_only_a_surveys_rows_have_a_design(survey):
    source = pd.DataFrame({"kind": list("abc") * 9, "y": np.arange(27.0)})
    for target in None, MARGINS, dratio.Counts(survey, "w"):
        with pytest.raises(dratio.InputError, match="a survey's rows"):
            estimate(source, target, "y", target_cluster="district")


@pytest.fixture(scope="module")
def waves():
    rng = np.random.default_rng(6)
    kinds = [rng.choice(list(SHARES), 400, p=p) for p in ([0.2, 0.3, 0.5], [0.6, 0.3, 0.1])]
    table = pd.DataFrame({"wave": np.repeat([1, 2], 400), "kind": np.concatenate(kinds)})
    table["sex"] = rng.choice([1, 2], 800)
    return table.assign(y=table["kind"].map({"a": 0, "b": 2, "c": 5}) + rng.normal(size=800))


def post_stratified(rows):
    kinds, shares = rows.groupby("kind")["y"], pd.Series(SHARES)
    return shares @ kinds.mean(), np.sqrt(shares**2 @ kinds.sem() ** 2)


@pytest.mark.parametrize("form", ["unfitted", "fitted", "fitted, with its target", "saved"])
def test_waves_that_are_raked_alone_get_the_credit(waves, form, tmp_path):
    weighter, target = Grouped(by="wave"), MARGINS
    if form != "unfitted":
        weighter.fit(waves, X_target=MARGINS)
        target = MARGINS if "target" in form else None
    if form == "saved":
        weighter.save(tmp_path / "model.dratio")
        weighter = dratio.load(tmp_path / "model.dratio")
    found = estimate(waves, target, "y", "wave", weighter=weighter)
    expected = [post_stratified(rows) for _, rows in waves.groupby("wave")]
    np.testing.assert_allclose(found[["estimate", "standard_error"]], expected, rtol=0.005)


def test_replicates_rake_each_wave_again(waves):
    table = replicate_weights(waves, MARGINS, Grouped(by="wave"), 300)
    second = waves["wave"] == 2
    shares = table[second].groupby(waves["kind"]).sum() / table[second].sum()
    np.testing.assert_allclose(shares.T, [list(SHARES.values())] * 301, atol=1e-6)
    found = replicated(table[second], lambda w: np.average(waves["y"][second], weights=w))
    assert found == pytest.approx(post_stratified(waves[second])[1], rel=0.12)


@pytest.mark.filterwarnings("ignore:The outcome 'y' is missing")
def test_each_waves_answers_are_raked_on_their_own(waves):
    source = waves.assign(y=waves["y"].mask((waves["kind"] == "a") & (waves.index % 2 == 0)))
    found = estimate(source, MARGINS, "y", "wave", weighter=Grouped(by="wave"))
    expected = [post_stratified(rows) for _, rows in source.groupby("wave")]
    np.testing.assert_allclose(found[["estimate", "standard_error"]], expected, rtol=0.01)


def test_waves_that_share_a_target_of_rows_share_its_error(waves):
    target = pd.DataFrame({"kind": np.repeat(list(SHARES), [50, 30, 20])})
    weighter = Grouped(dratio.DensityRatio(learners=["additive"], match_means=True), by="wave")
    each = estimate(waves, target, "y", "wave", weighter=weighter)["standard_error"]
    change = estimate(waves, target, "y", "wave", weighter=weighter, versus=1)["standard_error"]
    own = np.array([post_stratified(rows)[1] for _, rows in waves.groupby("wave")])
    of_target = target["kind"].map({"a": 0, "b": 2, "c": 5}).sem()
    np.testing.assert_allclose(each, np.hypot(own, of_target), rtol=0.08)
    assert change.item() == pytest.approx(np.hypot(*own), rel=0.12)


def test_the_change_between_waves_within_each_subgroup(waves, cli):
    waves.to_csv("waves.csv", index=False)
    pd.DataFrame({"variable": "kind", "level": list(SHARES), "value": SHARES.values()}).to_csv(
        "margins.csv", index=False
    )
    command = [
        "estimate",
        "waves.csv",
        "--margins",
        "margins.csv",
        "--outcome",
        "y",
        "--by",
        "sex",
        "wave",
        "--json",
    ]
    assert "--weight-by wave" in json.loads(cli(*command)[1])["concerns"][0]
    assert "--versus sex=1" in cli(*command, "--versus", 1)[2]
    command += ["--weight-by", "wave"]
    levels = pd.DataFrame(json.loads(cli(*command)[1])["table"]).set_index(["wave", "sex"])
    for versus in "1", "wave=1":
        found = pd.DataFrame(json.loads(cli(*command, "--versus", versus)[1])["table"])
        assert found[["sex", "wave"]].to_numpy().tolist() == [[1, 2], [2, 2]]
        np.testing.assert_allclose(found["estimate"], levels["estimate"][2] - levels["estimate"][1])
        errors = np.hypot(levels["standard_error"][2], levels["standard_error"][1])
        np.testing.assert_allclose(found["standard_error"], errors, rtol=0.01)


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
def test_each_group_has_its_own_verdict_and_total(waves):
    source = waves.assign(state=np.repeat(["large", "thin", "failed"], [600, 150, 50]))
    source.loc[602:, "kind"] = "c"
    source.loc[600:601, "kind"] = "a", "b"
    rows = [
        (state, "kind", kind, size * share)
        for state, size in {"large": 9000, "thin": 3000, "failed": 500}.items()
        for kind, share in SHARES.items()
    ]
    margins = Margins(pd.DataFrame(rows, columns=["state", "variable", "level", "value"]))
    asked = {"weighter": Grouped(by="state")}
    found = estimate(source, margins, "y", "state", statistic="total", **asked).loc["y"]
    assert found["verdict"].to_dict() == {
        "failed": "unreliable",
        "large": "good",
        "thin": "unreliable",
    }
    expected = 9000 * np.array(post_stratified(source[:600]))
    np.testing.assert_allclose(found.loc["large"].iloc[:2].to_numpy(float), expected, rtol=0.005)
    assert estimate(source, margins, "y", **asked)["verdict"].item() == "unreliable"
    with pytest.raises(dratio.InputError, match="each group's totals"):
        asked = {"weighter": Grouped(by="wave"), "statistic": "total", "population": 1e4}
        estimate(waves, MARGINS, "y", "wave", **asked)


def test_the_command_replicates_the_design_alone_and_groups(firms, waves, cli):
    firms.to_csv("firms.csv", index=False)
    command = [
        "weights",
        "firms.csv",
        "--replicates",
        "3",
        "--strata",
        "size",
        "--fpc",
        "firms",
        "-o",
        "out.csv",
    ]
    assert cli(*command)[0] == 0
    expected = replicate_weights(firms, n_replicates=3, strata="size", fpc="firms")
    np.testing.assert_allclose(pd.read_csv("out.csv")[list(expected)], expected)
    assert "--weight-bounds needs a target" in cli(*command, "--weight-bounds", 0.5, 2)[2]
    waves.to_csv("waves.csv", index=False)
    with open("m.csv", "w") as file:
        file.write("variable,level,value\nkind,a,50\nkind,b,30\nkind,c,20\n")
    assert (
        cli(
            *[
                "weights",
                "waves.csv",
                "--margins",
                "m.csv",
                "--by",
                "wave",
                "--replicates",
                "3",
                "-o",
                "w.csv",
            ]
        )[0]
        == 0
    )
    expected = replicate_weights(waves, MARGINS, Grouped(by="wave"), 3)
    np.testing.assert_allclose(pd.read_csv("w.csv")[list(expected)], expected)


def test_the_median_of_a_scale_reaches_the_next_point_and_mirrors():
    scale = pd.DataFrame({"y": np.repeat([1, 3, 5], [30, 19, 51])})
    for values, expected in (scale, [3, 5, 5]), (6 - scale, [1, 1, 3]):
        row = estimate(values, None, "y", statistic="median").iloc[0]
        assert row[["low", "estimate", "high"]].tolist() == expected
    top_coded = pd.DataFrame({"y": np.minimum(np.arange(200.0), 177)})
    row = estimate(top_coded, None, "y", statistic=0.9).iloc[0]
    assert row[["low", "estimate", "high"]].tolist() == [171, 177, 177]


def test_the_e_value_of_an_event_does_not_depend_on_its_codes():
    rng = np.random.default_rng(7)
    study = pd.DataFrame({"x": rng.normal(size=400), "z": np.arange(400) % 2})
    study["y"] = 1 * (rng.random(400) < 0.05 + 0.2 * study["z"])
    found = dratio.effect(study.assign(coded=study["y"] + 1), "z", ["y", "coded"])["e_value"]
    assert found["y"] > 5 and found["coded"] == pytest.approx(found["y"])


@pytest.mark.parametrize("form", ["frame", "text", "decimal commas"])
def test_counts_may_have_bands_of_a_number(form, tmp_path):
    rng = np.random.default_rng(8)
    poll = pd.DataFrame({"age": rng.triangular(18, 18, 90, 600).round(1), "y": rng.random(600)})
    names = ["18-29", "30-64", "65+"]
    banded = poll.assign(age=pd.cut(poll["age"], [18, 30, 65, 99], right=False, labels=names))
    counts = dratio.Counts(pd.DataFrame({"age": names, "n": [2000, 5000, 3000]}), "n")
    source, style = poll, {"sep": ";", "decimal": ","} if "commas" in form else {}
    if form != "frame":
        poll.to_csv(source := tmp_path / "poll.csv", index=False, **style)
    model = dratio.DensityRatio(learners=["additive"], match_means=True)
    shares = pd.Series(model.fit(source, X_target=counts).weights_).groupby(banded["age"]).sum()
    np.testing.assert_allclose(shares / 600, [0.2, 0.5, 0.3], atol=1e-6)
    model.save(tmp_path / "model.dratio")
    new = dratio.load(tmp_path / "model.dratio").predict(pd.DataFrame({"age": [29.9, 30, 101]}))
    np.testing.assert_allclose(new, model.predict(pd.DataFrame({"age": names})))
    if form == "frame":
        found = estimate(poll, counts, "y", "age", weighter=model).loc["y", "estimate"]
        assert found.to_dict() == pytest.approx(banded.groupby("age")["y"].mean().to_dict())
        with pytest.raises(dratio.InputError, match="numbers in none of them"):
            model.fit(poll.assign(age=poll["age"] - 2), X_target=counts)


def test_a_target_that_is_the_whole_population_of_fpc_has_no_error():
    rng = np.random.default_rng(0)
    everyone = pd.DataFrame({"x": rng.choice(["a", "b"], 1000)})
    everyone["y"] = 3 * (everyone["x"] == "a") + rng.normal(size=1000)
    sample = everyone[rng.random(1000) < np.where(everyone["x"] == "a", 0.9, 0.7)].assign(N=1000)
    counts = everyone.value_counts(["x"]).reset_index()
    expected = np.sqrt((1 - len(sample) / 1000) / len(sample))
    for target in (everyone[["x"]], dratio.Counts(counts, "count")):
        found = dratio.estimate(sample, target, "y", fpc="N")
        assert found["standard_error"].item() == pytest.approx(expected, rel=0.15)
    found = dratio.estimate(sample, everyone[["x"]][:500], "y", fpc="N")
    assert found["standard_error"].item() > 3 * expected
