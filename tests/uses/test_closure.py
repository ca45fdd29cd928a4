"""A fit, judged on rows that it never saw."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._checks import closure
from dratio._write.pages import closure as page
from tests.uses.events import events

SOURCE, TARGET = events(6000, 0), events(6000, 1, pt=0.4)
NEW_SOURCE, NEW_TARGET = events(4000, 2), events(4000, 3, pt=0.4)


@pytest.fixture(scope="module")
def model():
    return dratio.DensityRatio(learners=["additive"]).fit(SOURCE, X_target=TARGET)


def test_a_good_fit_closes_in_memory_in_dask_and_after_saving(model, tmp_path):
    found = model.closure(NEW_SOURCE.assign(unused=1.0), X_target=NEW_TARGET.assign(unused=2.0))
    assert found.verdict == "good" and "4,000" in str(found)
    model.save(tmp_path / "m.dratio")
    source, target = (dd.from_pandas(rows, 3) for rows in (NEW_SOURCE, NEW_TARGET))
    assert dratio.load(tmp_path / "m.dratio").closure(source, X_target=target) == found


def test_what_the_weights_miss_is_named(model):
    found = model.closure(NEW_SOURCE, X_target=events(4000, 3, pt=0.4, width=0.5))
    assert found.verdict == "caution" and "'width'" in " ".join(found.concerns)
    source, target = NEW_SOURCE.eval("mass = width"), NEW_TARGET.eval("mass = width + 1")
    found = model.closure(source, X_target=target, columns=["pt", "mass"])
    assert found.verdict == "caution" and "'mass'" in " ".join(found.concerns)


def test_the_rows_of_the_fit_prove_nothing(model):
    found = model.closure(SOURCE, X_target=TARGET)
    assert found.verdict == "caution" and "source rows of the fit" in found.concerns[0]


def test_a_conditional_ratio_is_held_to_its_own_target():
    model = dratio.DensityRatio(learners=["additive"], given=["pt"])
    model.fit(SOURCE, X_target=events(6000, 1, pt=0.4, width=0.3))
    assert model.closure(NEW_SOURCE, X_target=events(4000, 3, 0.4, 0.3)).verdict == "good"


def test_histograms_are_weighted_and_the_broken_pair_comes_first(model, tmp_path, monkeypatch):
    drawn, weights = [], np.random.default_rng(0).uniform(-0.5, 2, 4000)
    for name in ("_histogram", "_pair"):
        draw = getattr(page, name)
        monkeypatch.setattr(page, name, lambda x, draw=draw: drawn.append(x) or draw(x))
    target = NEW_TARGET.assign(width=NEW_TARGET["width"].to_numpy()[::-1])
    model.closure(NEW_SOURCE, X_target=target, sample_weight=weights, report=tmp_path / "c.html")
    found = next(each for each in drawn[:3] if each.binning.name == "pt")
    edges, weights = [-np.inf, *found.binning.edges, np.inf], weights * model.predict(NEW_SOURCE)
    wanted = np.histogram(NEW_SOURCE["pt"], edges, weights=weights / weights.sum())[0]
    np.testing.assert_allclose(found.after.shares[0], wanted, atol=1e-12)
    assert closure.chi_squared(found.after)[0] < 60 < closure.chi_squared(found.before)[0]
    assert {drawn[3].down.name, drawn[3].across.name} == {"pt", "width"}
    assert (tmp_path / "c.html").read_text("utf-8").count("<img") == 7


def test_the_command_reads_as_the_fit_did(cli):
    tables = {"s": SOURCE, "t": TARGET, "new_s": NEW_SOURCE, "new_t": NEW_TARGET}
    for name, rows in tables.items():
        rows = rows.assign(pt=rows["pt"].mask(rows.index % 20 == 0, -999))
        rows.assign(kind=pd.factorize(rows["kind"], sort=True)[0]).to_csv(
            f"{name}.csv", index=False
        )
    fit = "s.csv t.csv -o w.csv --model m.dratio --missing=-999 --categorical kind"
    assert cli("weights", *fit.split())[0] == 0
    Path("job.toml").write_text(
        'command = "closure"\n[inputs]\nmodel = "m.dratio"\nsource = "new_s.csv"\n'
        'target = "new_t.csv"\n[outputs]\nreport = "c.html"\n'
    )
    code, out, _ = cli("run", "job.toml", "--json")
    assert code == 0 and json.loads(out)["verdict"] == "good" and not json.loads(out)["concerns"]
    assert "Worst pairs" in Path("c.html").read_text("utf-8")


def test_a_part_of_the_fits_rows_proves_nothing_even_to_a_saved_model(model, tmp_path):
    model.save(tmp_path / "m.dratio")
    for each in (model, dratio.load(tmp_path / "m.dratio")):
        found = each.closure(SOURCE[500:2000], X_target=NEW_TARGET[:1500])
        assert found.verdict == "caution" and "source rows of the fit" in found.concerns[0]


def test_a_fitted_column_that_is_far_off_fails(model):
    found = model.closure(NEW_SOURCE[:1000], X_target=events(1000, 3, pt=0.4, width=1.2))
    assert found.verdict == "unreliable" and "leave 'width' over 25 points" in found.concerns[0]
    assert "loosen" not in str(found)
