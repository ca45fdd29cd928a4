"""Every entry point states one problem, and nothing about it is guessed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import dratio

pytestmark = pytest.mark.filterwarnings("ignore:The outcome .* is missing")


def people(rows, seed, lean=0.0):
    """Pay is 20 + age / 2, so 45 on average. `lean` makes the young likelier."""
    rng = np.random.default_rng(seed)
    age = 20 + 60 * rng.beta(1, 1 + lean, rows)
    table = pd.DataFrame({"age": age.round(), "sex": rng.choice(["f", "m"], rows)})
    table["band"] = np.select([age < 40, age < 60], ["young", "middle"], "old")
    table["town"] = [f"t{k}" for k in rng.integers(0, 12, rows)]
    return table.assign(pay=(20 + age / 2 + rng.normal(0, 2, rows)).round(2))


POLL, CENSUS = people(600, 0, 0.6), people(3000, 1).drop(columns="pay")
SHARES = {"band": dict.fromkeys(["young", "middle", "old"], 1 / 3), "sex": {"f": 0.5, "m": 0.5}}
PERCENT = {"band": {"young": 33, "middle": 33, "old": 34}, "sex": {"f": 51, "m": 49}}
CELLS = CENSUS.value_counts(["band", "sex"], normalize=True).rename("share").reset_index()


def total(source, target, **options):
    options.setdefault("columns", None if target is None else ["band", "sex"])
    return dratio.estimate(source, target, "pay", statistic="total", **options)["estimate"].item()


@pytest.mark.filterwarnings("ignore:The target's 6 rows look like")
@pytest.mark.parametrize(
    "target, options",
    [
        (dratio.Margins(PERCENT), {}),
        (dratio.Margins(SHARES), {}),
        (dratio.Margins(SHARES), {"sample_weight": np.linspace(0.5, 1.5, 600)}),
        (CELLS, {"target_weight": "share"}),
        (CELLS.assign(share=100 * CELLS["share"]), {"target_weight": "share"}),
        (CENSUS, {"target_weight": np.linspace(0.2, 1.8, 3000)}),
        (CENSUS[:300], {}),
        (CENSUS, {"sample_weight": np.full(600, 500.0)}),
    ],
)
def test_a_population_size_is_never_invented(target, options):
    with pytest.raises(dratio.InputError, match=r"population= \(--population\)"):
        total(POLL, target, **options)
    assert total(POLL, target, population=50_000, **options) == pytest.approx(45 * 50_000, 0.03)


def test_a_total_takes_the_size_that_is_stated():
    by_design = total(POLL.assign(w=200_000 / 600), dratio.Margins(SHARES), sample_weight="w")
    assert by_design == pytest.approx(45 * 200_000, 0.02)
    assert total(POLL, CENSUS) == pytest.approx(45 * 3000, 0.02)
    assert total(POLL, None, population=6000) == pytest.approx(10 * POLL["pay"].sum())
    with pytest.raises(dratio.InputError, match="less than the sample's 600 rows"):
        total(POLL, CENSUS, population=100)


@pytest.fixture
def files(cli):
    """The old answer far less often, so those who answer earn about 40."""
    is_missing = np.random.default_rng(2).random(600) < (POLL["age"] - 20) / 70
    POLL.assign(pay=POLL["pay"].mask(is_missing)).to_csv("poll.csv", index=False)
    CENSUS.to_csv("census.csv", index=False)
    rows = [(name, *pair) for name, levels in SHARES.items() for pair in levels.items()]
    pd.DataFrame(rows, columns=["variable", "level", "value"]).to_csv("margins.csv", index=False)

    def run(line):
        code, out, errors = cli(*line.split(), "--json")
        return json.loads(out) | {"code": code, "errors": errors}

    return run


@pytest.mark.parametrize("target", ["census.csv --columns age sex", "--margins margins.csv"])
def test_missing_outcomes_mean_the_same_under_every_weighter(files, target):
    def answer(flags):
        found = files(f"estimate poll.csv {flags} --outcome pay")
        assert found["code"] == 0, found
        return found["table"][0]["estimate"]

    plain = answer(target)
    assert answer(f"{target} --seed 0") == plain == pytest.approx(45, abs=1.5)
    assert files(f"weights poll.csv {target} -o w.csv --model m.dratio")["code"] == 0
    for flags in (f"{target} --seed 3", f"{target} --weight-bounds 0.1 20", "--model m.dratio"):
        assert answer(flags) == pytest.approx(plain, abs=1.0), flags
        assert answer(f"{flags} --missing drop") < plain - 2, flags


def test_a_banners_base_is_those_who_answered(files):
    line = "estimate poll.csv --margins margins.csv --outcome pay"
    first = files(f"{line} --banner sex")["table"][0]
    assert first["n"] == pd.read_csv("poll.csv")["pay"].count()
    assert first["estimate"] == files(f"{line} --missing drop")["table"][0]["estimate"]


def test_a_setting_of_a_method_that_was_not_chosen_is_an_error(files):
    found = files("estimate poll.csv census.csv --outcome pay --alpha 0.05")
    assert found["code"] == 2 and "--method kmm" in found["error"] and "--level" in found["error"]


def hospitals(seed, treats_whole=False):
    rng = np.random.default_rng(seed)
    quality, at = rng.normal(0, 1, 30), rng.integers(0, 30, 2400)
    chance = (at % 2) if treats_whole else 1 / (1 + np.exp(-quality[at]))
    table = pd.DataFrame({"hospital": [f"h{k}" for k in at], "age": rng.normal(60, 9, 2400)})
    table["treated"] = rng.random(2400) < chance
    return table.assign(y=5 * quality[at] + table["treated"] + rng.normal(0, 1, 2400))


@pytest.mark.parametrize("role", ["cluster", "strata"])
def test_naming_the_clusters_keeps_a_confounder(role):
    plain = dratio.effect(hospitals(0), "treated", "y")
    named = dratio.effect(hospitals(0), "treated", "y", **{role: "hospital"})
    assert named["estimate"].item() == plain["estimate"].item() == pytest.approx(1, abs=0.2)
    assert named["low"].item() < 1 < named["high"].item() != plain["high"].item()


def test_clusters_that_were_treated_or_sampled_whole_are_no_covariate():
    trial = dratio.effect(hospitals(0, True), "treated", "y", cluster="hospital")
    assert trial.attrs["covariates"] == ["age"]
    some_towns = POLL[POLL["town"].isin(["t0", "t1", "t2", "t3", "t4"])]
    table = dratio.estimate(some_towns, CENSUS, "pay", cluster="town")
    assert table.attrs["covariates"] == ["age", "sex", "band"]


def test_replicates_keep_a_shift_that_lies_in_the_clusters():
    source = people(900, 3)[["town", "sex"]]
    source = source[(source["town"] > "t3") | (source.index % 3 == 0)]
    weights = dratio.replicate_weights(source, CENSUS, n_replicates=5, cluster="town")["weight"]
    np.testing.assert_array_equal(
        weights, dratio.DensityRatio().fit(source, X_target=CENSUS).weights_
    )
    assert weights[source["town"] <= "t3"].mean() > 2 * weights[source["town"] > "t3"].mean()


AREAS = pd.DataFrame({"area": np.repeat(["a", "b"], 100), "sex": ["f", "m"] * 100})
AREAS["y"] = np.where(AREAS["area"] == "a", 0, 10) + np.tile([-1, -1, 1, 1], 50)


def test_groups_keep_their_design_totals_or_take_the_targets_sizes():
    design, by_area = np.repeat([900.0, 100.0], 100), dratio.Grouped(by="area")
    margins = dratio.Margins({"sex": SHARES["sex"]})
    table = dratio.estimate(AREAS, margins, "y", sample_weight=design, weighter=by_area)
    assert table["estimate"].item() == pytest.approx(1)
    target = pd.concat([AREAS[:100]] * 9 + [AREAS[100:]]).drop(columns="y")
    assert dratio.estimate(AREAS, target, "y", weighter=by_area)[
        "estimate"
    ].item() == pytest.approx(1)
    weights = by_area.fit(AREAS.drop(columns="y"), X_target=target).weights_
    assert weights[:100].sum() == pytest.approx(180)


def test_a_function_gets_typed_columns_and_never_another_functions_results(tmp_path):
    POLL.to_csv(tmp_path / "poll.csv", index=False, sep=";", decimal=",")

    def run(function):
        with dratio.checkpoint(tmp_path / "saved"):
            target = dratio.Margins(SHARES)
            return dratio.estimate(tmp_path / "poll.csv", target, "pay", statistic=function).iloc[0]

    first = run(lambda table, w: w @ table["pay"] / w.sum())
    second = run(lambda table, w: 100 * w @ table["pay"] / w.sum())
    assert first["estimate"] == pytest.approx(45, abs=0.8)
    assert second["standard_error"] == pytest.approx(100 * first["standard_error"])


def test_a_model_that_cannot_predict_still_shows():
    model = dratio.KMM.paper().fit(POLL[["age"]][:80], X_target=CENSUS[:200])
    assert "weights_" in dir(model) and "KMM" in model._repr_html_()


@pytest.mark.filterwarnings("ignore::dratio.DratioWarning")
def test_good_is_said_only_after_a_check():
    week = np.minimum(CENSUS.index // 1450, 2)
    stream = CENSUS.assign(week=week, sex=CENSUS["sex"].where(week < 2, "x"))
    alone = dratio.estimate(POLL, stream, "pay", by="week", columns=["age", "sex"])
    assert list(alone["verdict"]) == ["caution", "caution", "unreliable"]
    assert alone.attrs["estimator"] == "outcome model"
    assert "outcome model alone" in " ".join(alone.attrs["concerns"])
    source = POLL.assign(week=np.minimum(POLL.index // 280, 2))
    shared = dratio.estimate(source, stream, "pay", by="week", columns=["age", "sex"])
    assert shared.loc[("pay", 2), "verdict"] == "unreliable"
    assert dratio.estimate(POLL, None, "pay")["verdict"].item() == "caution"
    third_area = pd.concat([AREAS, AREAS[:100].assign(area="c")]).drop(columns="y")
    table = dratio.estimate(AREAS, third_area, "y", weighter=dratio.Grouped(by="area"))
    assert table["verdict"].item() == "unreliable" and "'c'" in table.attrs["concerns"][0]


@pytest.mark.parametrize(
    "name, target, options",
    [
        ("design-based", None, {}),
        ("calibration", dratio.Margins(SHARES), {}),
        ("weighted", dratio.Margins(SHARES), {"weighter": dratio.DensityRatio()}),
        ("bootstrap", dratio.Margins(SHARES), {"statistic": lambda t, w: w @ t["pay"] / w.sum()}),
        ("doubly robust", CENSUS, {}),
        ("prediction-powered", CENSUS, {"labelled": people(80, 5)}),
    ],
)
def test_the_result_names_its_estimator(name, target, options):
    assert dratio.estimate(POLL, target, "pay", **options).attrs["estimator"] == name


def test_the_weights_and_the_banner_survive_rounding_and_copying(tmp_path):
    table = dratio.estimate(POLL, dratio.Margins(SHARES), "pay", by=[[], ["sex"]])
    for changed in (table.round(1), table.copy(), table[["estimate"]], table.head(1)):
        assert changed.weights_["pay"].equals(table.weights_["pay"])
        assert changed.banner_.equals(table.banner_)
    pd.concat([table, table.copy()]).to_parquet(tmp_path / "both.parquet")


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 3),
    kind=st.sampled_from(["rows", "counts", "margins"]),
    question=st.fixed_dictionaries(
        {}, optional={"by": st.just("sex"), "source_weight": st.just("w")}
    ),
    extras=st.fixed_dictionaries(
        {},
        optional={
            "cluster": st.just("town"),
            "strata": st.just("band"),
            "level": st.just(0.9),
            "report": st.just("report.html"),
        },
    ),
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_every_entry_point_gives_one_answer(files, seed, kind, question, extras):
    source = people(300, 10 + seed, 0.6).assign(w=np.linspace(1, 3, 300).round(2))
    source = source.drop(columns=["age", *["w"] * ("source_weight" not in question)])
    source.to_csv("source.csv", index=False)
    rows = CENSUS.drop(columns="age")
    cells = rows.value_counts().rename("n").reset_index()
    rows.to_csv("rows.csv", index=False)
    cells.to_csv("counts.csv", index=False)
    from_frame, from_file, keys = {
        "rows": (rows, "rows.csv", {"target": "rows.csv"}),
        "counts": (
            dratio.Counts(cells, "n"),
            dratio.Counts("counts.csv", "n"),
            {"target": "counts.csv", "target_counts": "n"},
        ),
        "margins": (
            dratio.Margins(SHARES),
            dratio.Margins("margins.csv"),
            {"margins": "margins.csv"},
        ),
    }[kind]
    options = {k.replace("source_", "sample_"): v for k, v in (question | extras).items()}
    table = dratio.estimate(source, from_frame, "pay", random_state=seed, **options)
    keys |= {"outcome": "pay", "seed": seed, "write_weights": "w.parquet", **question, **extras}
    job = "".join(f"{name} = {value!r}\n" for name, value in keys.items())
    job = f'command = "estimate"\n[inputs]\nsource = "source.csv"\ntable = "t.csv"\n{job}'
    Path("job.toml").write_text(job)
    flags = " ".join(f"--{k.replace('_', '-')} {v}" for k, v in keys.items() if k != "target")
    others = [
        dratio.estimate("source.csv", from_file, "pay", random_state=seed, **options),
        pd.DataFrame(files(f"estimate source.csv {keys.get('target', '')} {flags}")["table"]),
        pd.DataFrame(files("run job.toml")["table"]),
    ]
    for other in others:
        np.testing.assert_allclose(other[["estimate", "low"]], table[["estimate", "low"]], 1e-9)
        assert list(other["verdict"]) == list(table["verdict"])

    fitted = dratio.DensityRatio(random_state=seed).fit(
        source.drop(columns="pay"), X_target=from_frame, sample_weight=options.get("sample_weight")
    )
    design = {k: v for k, v in options.items() if k in ("sample_weight", "cluster", "strata")}
    weighter = dratio.DensityRatio(random_state=seed)
    replicated = dratio.replicate_weights(
        source.drop(columns="pay"), from_frame, weighter, 2, **design
    )
    for weights in (
        table.weights_["pay"],
        pd.read_parquet("w.parquet")["weight"],
        replicated["weight"],
    ):
        np.testing.assert_allclose(weights, fitted.weights_, 1e-9)
