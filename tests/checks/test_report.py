"""What the report and the plots show."""

import re

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio._checks import cuts, histograms
from tests.checks.tables import checked

AGES = ["Under 18", "18-29", "30-99", "100+"]
AREAS = [f"area {k}" for k in range(1, 67)]


def people(rows, seed, chances):
    rng = np.random.default_rng(seed)
    income = np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(10, 1, rows))
    joined = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, rows), "D")
    age, area = rng.choice(AGES, rows, p=chances), rng.choice(AREAS, rows)
    return pd.DataFrame({"age": age, "area": area, "income": income, "joined": joined})


SOURCE, TARGET = people(700, 0, [0.1, 0.2, 0.3, 0.4]), people(9000, 1, None)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    SOURCE.to_csv(folder / "poll.csv", index=False)
    TARGET.to_parquet(folder / "census.parquet")
    model = dratio.KMM(bandwidth="median", alpha=0.01)
    source, target = dratio.read(folder / "poll.csv"), dratio.read(folder / "census.parquet")
    return model.fit(source, X_target=target)


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    model.report(path := tmp_path_factory.mktemp("report") / "report.html")
    return path.read_text()


def table_of(page, name):
    section = re.search(f"<section><h3>{name}</h3>(.*?)</section>", page)[1]
    assert section.count("<table") == section.count("<img") == 1
    rows = [re.findall("<td[^>]*>(.*?)</td>", row) for row in section.split("<tr>")[2:]]
    return {row[0]: list(map(float, row[1:4])) for row in rows}


def test_it_names_the_inputs_and_gives_the_design_effect(model, page):
    assert "poll.csv: 700 rows" in page and "census.parquet: 9,000 rows" in page
    assert f"design effect of the weights {1 + model.weights_.var():.2f}" in page
    assert model.segments()["rule"][0].replace(">", "&gt;").replace("<", "&lt;") in page


@pytest.mark.parametrize("name, levels", [("age", AGES), ("area", AREAS)])
def test_table_and_plot_hold_every_level_in_order_with_exact_shares(model, page, name, levels):
    sides = (SOURCE, None), (SOURCE, model.weights_), (TARGET, None)
    exact = [[100 * np.average(t[name] == k, weights=w) for t, w in sides] for k in levels]
    table, (axes,) = table_of(page, name), model.plot("columns", [name]).axes
    assert list(table) == levels == [label.get_text() for label in axes.get_yticklabels()]
    np.testing.assert_allclose(list(table.values()), exact, atol=0.0501)
    drawn = [*(line.get_xdata() for line in axes.lines), [bar.get_width() for bar in axes.patches]]
    np.testing.assert_allclose(np.transpose(drawn), exact, atol=1e-9)


def test_a_number_has_round_groups_and_means_that_skip_its_gaps(model, page):
    table = table_of(page, "income")
    lowest = float(next(iter(table)).removeprefix("up to "))
    assert lowest % 100 == 0
    assert next(iter(table.values()))[0] == round(100 * np.mean(SOURCE["income"] <= lowest), 1)
    assert table["(missing)"][2] == round(100 * TARGET["income"].isna().mean(), 1)
    assert f"target {TARGET['income'].mean():,.0f}." in page
    assert re.fullmatch(r"up to 2020-\d\d-\d\d", next(iter(table_of(page, "joined"))))


def test_a_number_with_two_values_has_exact_shares():
    source, target = np.random.default_rng(0).choice([-0.5, 0.5], (2, 20_000, 1))
    state = checked(source[:300], target)._state
    (shown,) = histograms.of(state.evidence, state.encoding, ["0"])
    assert shown.shares[1, 2] == pytest.approx(np.mean(target > 0)) and not shown.is_sampled


def test_a_vector_is_one_variable():
    source, target = np.random.default_rng(0).normal(size=(2, 300, 40))
    target[:, 7] += 1
    model = checked(*(pd.DataFrame({"text": list(rows)}) for rows in (source, target)))
    assert list(model.shifts().index) == ["text"]
    (shown,) = histograms.of(model._state.evidence, model._state.encoding, ["text"])
    assert "7" in shown.name and shown.means[2] == pytest.approx(target[:, 7].mean())


@pytest.mark.parametrize("scale, offset", [(1, 0), (1e-9, 0), (1e12, 0), (1, 1e9), (1, -50)])
def test_cuts_are_round_and_near_their_quantiles_in_any_units(scale, offset):
    values = np.sort(scale * np.random.default_rng(0).normal(size=2000) + offset)
    found = cuts.thresholds(values, 10, 0.4, False)
    below = np.searchsorted(values, found, "right") / 2000
    np.testing.assert_allclose(below, np.arange(1, 10) / 10 + 0.02, atol=0.021)
    np.testing.assert_allclose((steps := (found - offset) / scale * 100), steps.round(), atol=1e-3)
