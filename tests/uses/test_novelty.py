"""Novel rows, and the validity of their p-values."""

import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import dratio
from tests.uses.events import events

REFERENCE = events(1500, 0)


def with_outliers():
    rows = events(1000, 1).set_axis(np.arange(1000)[::-1] + 50)
    rows.iloc[:20, 0] += 8
    return rows


def test_a_few_far_rows_are_found_and_keep_their_labels():
    found = dratio.novelty(REFERENCE.assign(label=1.0), rows := with_outliers())
    assert list(found) == ["score", "p_value"] and found.index.equals(rows.index)
    assert roc_auc_score(np.arange(1000) < 20, found["score"]) > 0.999
    assert (found["p_value"][:20] < 0.002).all()


@pytest.mark.parametrize(
    "change",
    [{"kind": "proton"}, {"kind": None}, {"pt": np.nan}, {"pt": 1e30}, {"pt": 2.0, "width": -2.5}],
)
def test_each_kind_of_novelty(change):
    usual = {"pt": 0.0, "width": 0.0, "kind": "e"}
    found = dratio.novelty(REFERENCE, pd.DataFrame([usual, usual | change]))["p_value"]
    assert found[0] > 0.2 and found[1] < 0.01
    assert dratio.novelty(REFERENCE.assign(y=1.0), usual | change)["p_value"].item() == found[1]


TABLES = {
    "mixed": lambda rows, seed: events(rows, seed),
    "categories": lambda rows, seed: events(rows, seed).round().astype(str),
    "wide": lambda rows, seed: np.random.default_rng(seed).standard_t(3, (rows, 40)),
    "sparse": lambda rows, seed: sparse.random_array((rows, 200), density=0.05, rng=seed).tocsr(),
}


@pytest.mark.parametrize("name", TABLES)
def test_usual_rows_are_flagged_no_more_often_than_the_level(name):
    draw = TABLES[name]
    found = [dratio.novelty(draw(200, seed), draw(300, 50 + seed))["p_value"] for seed in range(12)]
    rates = (np.concatenate(found)[:, None] <= [0.01, 0.1]).mean(axis=0)
    assert rates[0] < 0.016 and 0.04 < rates[1] < 0.12


def test_copies_in_the_reference_count_once():
    found = dratio.novelty(pd.concat([REFERENCE[:300]] * 5), events(1000, 1))
    assert (found["p_value"] <= 0.1).mean() == pytest.approx(0.1, abs=0.04)


def test_dask_input_gives_the_same_results_lazily():
    rows = with_outliers().sort_index()
    lazy = dratio.novelty(dd.from_pandas(REFERENCE, 3), dd.from_pandas(rows, 4))
    assert lazy.npartitions == 4
    pd.testing.assert_frame_equal(lazy.compute(), dratio.novelty(REFERENCE, rows))
    arrays = [table[["pt", "width"]].to_numpy() for table in (REFERENCE, rows)]
    lazy = dratio.novelty(*(da.from_array(array, (400, 2)) for array in arrays))
    np.testing.assert_allclose(lazy.compute(), dratio.novelty(*arrays))


def test_too_few_rows_and_a_stray_value_are_refused():
    with pytest.raises(dratio.InputError, match="has 5 independent rows"):
        dratio.novelty(REFERENCE[:5], REFERENCE)
    with pytest.raises(dratio.InputError, match="'pt' must hold numbers"):
        dratio.novelty(REFERENCE, REFERENCE[:2].assign(pt=["1", "high"]))


def test_the_command(cli):
    REFERENCE.to_csv("reference.csv", index=False)
    with_outliers().to_csv("new.csv", index_label="ticket")
    code, out, _ = cli(
        "novelty", "reference.csv", "new.csv", "-o", "s.csv", "--id", "ticket", "--json"
    )
    found, wanted = (
        pd.read_csv("s.csv", index_col="ticket"),
        dratio.novelty(REFERENCE, with_outliers()),
    )
    assert code == 0 and json.loads(out)["flagged"] == (wanted["p_value"] <= 0.01).sum()
    pd.testing.assert_frame_equal(found, wanted, check_names=False, atol=1e-3)


@pytest.mark.parametrize("rows", [3, 600])
@pytest.mark.parametrize("kind", [pd.DataFrame, np.array, sparse.csr_array])
def test_an_infinite_value_makes_its_row_novel(kind, rows):
    reference, new = (table[["pt", "width"]].copy() for table in (REFERENCE[:300], events(rows, 1)))
    usual = dratio.novelty(kind(reference), kind(new))
    new.iloc[0, 0], new.iloc[1, 1] = np.inf, -np.inf
    found = dratio.novelty(kind(reference), kind(new))
    assert (found["p_value"][:2] == 1 / 301).all() and found[2:].equals(usual[2:])
