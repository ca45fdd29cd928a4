import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyreadstat
import pytest

import dratio
from dratio._api.group_fits import GroupJob
from dratio._data import regrouping


def people(size, seed, tilt):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "wave": rng.choice([2, 10, 7], size, p=[0.6, 0.2, 0.2] if tilt else None),
            "sex": rng.choice(["f", "m"], size, p=[0.5 + tilt, 0.5 - tilt]),
            "age": rng.choice(["a", "b", "c"], size, p=[1 / 3 - tilt, 1 / 3, 1 / 3 + tilt]),
            "income": rng.normal(tilt, 1, size),
        },
        index=np.arange(size)[::-1],
    )


SOURCE, TARGET = people(450, 0, 0.15), people(900, 1, 0)
CROSSED = {("wave", name): TARGET.groupby(["wave", name]).size() for name in ("sex", "age")}
LONG = pd.DataFrame(
    [(*cell, key[1], 1000 * n) for key, table in CROSSED.items() for cell, n in table.items()],
    columns=["wave", "level", "variable", "value"],
)
CELLS = TARGET.groupby(["wave", "sex", "age"]).size().reset_index(name="n")
SEXES = dratio.Margins({"sex": {"f": 0.5, "m": 0.5}})
QUICK = dratio.ULSIF(bandwidth=2.0, alpha=0.1)
pytestmark = pytest.mark.filterwarnings("ignore:Left out 'income'")


def own(table, wave):
    return table[table["wave"] == wave].drop(columns="wave")


def raked(source, wave, design=1.0):
    """Iterative proportional fitting."""
    weights, target = pd.Series(design, source.index), own(TARGET, wave)
    for name in ["sex", "age"] * 15:
        wanted = source[name].map(target[name].value_counts(normalize=True))
        weights *= wanted / weights.groupby(source[name]).transform("sum")
    return weights / weights.mean()


@pytest.mark.parametrize("form", ["column", "crossed"])
def test_each_group_is_raked_to_its_own_margins_and_scaled_to_its_share(form):
    margins = dratio.Margins(LONG if form == "column" else CROSSED)
    design = pd.Series(np.exp(SOURCE["income"] / 3 + SOURCE["wave"] / 5))
    model = dratio.Grouped(by="wave", scale_to_target=True)
    model.fit(SOURCE, X_target=margins, sample_weight=design)
    assert list(model.groups_.index) == [2, 7, 10]
    for wave, share in TARGET["wave"].value_counts(normalize=True).items():
        inside = SOURCE["wave"] == wave
        wanted = raked(SOURCE[inside], wave, design[inside])
        np.testing.assert_allclose(model[wave].to_xarray().to_series(), wanted, rtol=1e-5)
        assert model[wave].to_xarray().to_series().index.equals(wanted.index)
        np.testing.assert_allclose(model.weights_[inside], wanted * share / inside.mean(), 1e-5)
    np.testing.assert_allclose(model.ratio_ * design / design.mean(), model.weights_)
    np.testing.assert_allclose(model.predict(SOURCE), model.ratio_)


TARGETS = {
    "rows": lambda part: part(TARGET),
    "counts": lambda part: dratio.Counts(part(CELLS), "n"),
    "rows for every group": lambda part: TARGET.drop(columns="wave"),
    "margins beside rows": lambda part: dratio.Margins(
        part(LONG), part(TARGET.drop(columns="sex"))
    ),
}


@pytest.mark.parametrize("most_rows", [10_000, 450], ids=["tasks", "a large group"])
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_the_weights_are_those_of_a_loop(target, most_rows, monkeypatch):
    monkeypatch.setattr(regrouping, "_MOST_ROWS", most_rows)
    source = SOURCE if most_rows > 450 else dd.from_pandas(SOURCE, npartitions=3, sort=False)
    model = dratio.Grouped(QUICK, "wave", scale_to_target=False)
    model.fit(source, X_target=target(lambda table: table))
    for wave in (2, 7):
        alone = QUICK.fit(own(SOURCE, wave), X_target=target(lambda t, w=wave: own(t, w)))
        np.testing.assert_allclose(model.weights_[SOURCE["wave"] == wave], alone.weights_, 1e-6)


def test_reads_do_not_grow_with_the_groups():
    def reads(count):
        read = []
        table = dd.from_pandas(SOURCE.assign(wave=SOURCE.index % count), npartitions=1)
        source = table.map_partitions(lambda part: read.append(1) or part, meta=table._meta)
        dratio.Grouped(by="wave").fit(source, X_target=SEXES)
        return len(read)

    assert reads(2) == reads(9)


LACKING = SOURCE[(SOURCE["wave"] != 7) | (SOURCE["age"] != "a")]


def test_a_bad_group_is_named_and_missing_and_the_rest_survive_a_file(tmp_path):
    with pytest.warns(dratio.DratioWarning, match="1 of 3 groups could not be weighted.*'7'"):
        model = dratio.Grouped(by="wave").fit(LACKING, X_target=dratio.Margins(LONG))
    assert (np.isnan(model.weights_) == (LACKING["wave"] == 7)).all()
    assert model.groups_.loc[7, "verdict"] == "failed" and "'a'" in model.groups_.loc[7, "cause"]
    assert model.summary().verdict == "caution"
    model.save(tmp_path / "m.dratio")
    loaded = dratio.load(tmp_path / "m.dratio")
    pd.testing.assert_frame_equal(loaded.groups_, model.groups_)
    with pytest.warns(dratio.DratioWarning, match="in groups that have no model"):
        np.testing.assert_allclose(loaded.predict(LACKING), model.ratio_)
    with pytest.raises(dratio.InputError, match="7 could not be weighted"):
        loaded[7]
    loaded.report(tmp_path / "r.html")
    tally = " ".join(loaded.summary().facts)
    opening = f'</h1><p>{tally}</p><h2>Groups</h2><div class="wide"><table>'
    assert opening in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize("target", [dratio.Margins(LONG), TARGET], ids=["margins", "rows"])
def test_a_level_that_a_group_lacks_is_merged_with_its_neighbour(target):
    exact = dratio.DensityRatio(learners="linear", match_means=True) if target is TARGET else None
    with pytest.warns(dratio.DratioWarning, match="'7': age: 'a' into 'b'"):
        model = dratio.Grouped(exact, "wave", merge_levels=True).fit(LACKING, X_target=target)
    share = np.average(own(LACKING, 7)["age"] == "b", weights=model[7].weights_)
    assert share == pytest.approx((own(TARGET, 7)["age"] != "c").mean(), abs=1e-6)


@pytest.mark.parametrize("ordered", ["counts", "categories"])
def test_a_neighbour_is_that_in_the_users_order(ordered):
    kind, source, target = pd.CategoricalDtype(list("acb"), ordered=True), LACKING, TARGET
    if ordered == "counts":
        target = dratio.Counts(CELLS.sort_values("age", key=lambda age: age.astype(kind)), "n")
    else:
        source = source.astype({"age": kind})
    with pytest.warns(dratio.DratioWarning, match="'7': age: 'a' into 'c'"):
        dratio.Grouped(QUICK, "wave", merge_levels=True).fit(source, X_target=target)


def test_a_labelled_group_answers_to_its_code(tmp_path):
    labels = {"wave": {2: "Spring", 7: "Summer", 10: "Autumn"}}
    pyreadstat.write_sav(SOURCE, tmp_path / "s.sav", variable_value_labels=labels)
    model = dratio.Grouped(by="wave").fit(tmp_path / "s.sav", X_target=SEXES)
    assert model[7] is model["Summer"] and len(model[7].weights_) == len(own(SOURCE, 7))


def test_a_checkpoint_keeps_each_finished_group(tmp_path, monkeypatch):
    fit, fitted = GroupJob._fit, []

    def stopping(job, label, sides):
        fitted.append(label)
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return fit(job, label, sides)

    def weights():
        with dask.config.set(scheduler="sync"), dratio.checkpoint(tmp_path):
            model = dratio.Grouped(by="wave", scale_to_target=False)
            return model.fit(SOURCE, X_target=dratio.Margins(LONG)).weights_

    monkeypatch.setattr(GroupJob, "_fit", stopping)
    with pytest.raises(KeyboardInterrupt):
        weights()
    np.testing.assert_allclose(weights()[SOURCE["wave"] == 2], raked(own(SOURCE, 2), 2), 1e-5)
    assert len(fitted) == 4


@pytest.mark.parametrize(
    "model, target, message",
    [
        (dratio.Grouped(by="wav"), TARGET, "'wave'"),
        (dratio.Grouped(QUICK, ["wave", "sex"]), TARGET.drop(columns="sex"), "'sex'"),
        (dratio.Grouped(by="wave", scale_to_target=True), own(TARGET, 2), "not give the size"),
        (dratio.Grouped(by="sex"), dratio.Margins(LONG), "a level more than once"),
        (dratio.DensityRatio(), dratio.Margins(LONG), r"dratio.Grouped \(--by "),
        (dratio.Grouped(by="wave"), dratio.Margins(LONG.assign(wave=LONG.wave + 1)), "No group"),
    ],
)
def test_refusals(model, target, message):
    with pytest.raises(dratio.InputError, match=message):
        model.fit(SOURCE, X_target=target)
