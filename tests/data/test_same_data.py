"""Labelled files, shuffled labels and float32, through each estimator, function and command."""

import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import dratio
from tests.api.test_invariance import FIXED, MODELS, SOURCE, TARGET, single
from tests.data.decoded import QUICK

pytestmark = pytest.mark.filterwarnings("ignore::dratio.DratioWarning")

KMM = dratio.KMM(**FIXED)
RNG = np.random.default_rng(0)
TABLE = SOURCE.iloc[RNG.permutation(len(SOURCE))]
NUMBERS = TABLE[["x", "dose"]]
ARM = pd.Series(RNG.integers(0, 2, len(SOURCE)))
"""With a fresh index, unlike the table."""
Y = 3 * ARM + SOURCE["x"]


def own(values):
    return values.reindex(TABLE.index).to_numpy()


def estimate(**more):
    more = {"outcome": own(Y)} | more
    return dratio.estimate(TABLE, dratio.Margins({"x": 0.2}), **more)["standard_error"]


def effect(**more):
    more = {"treatment": own(ARM), "outcome": own(Y)} | more
    return dratio.effect(TABLE[["x"]], **more)["estimate"]


def fit(model=KMM, **more):
    return clone(model).fit(TABLE, X_target=TARGET, **more)


def importance_weighted(y):
    model = dratio.ImportanceWeighted(LinearRegression(), KMM)
    return model.fit(NUMBERS, own(Y), X_target=TARGET, sample_weight=y + 1).predict(NUMBERS)


def replicates(**more):
    return dratio.replicate_weights(TABLE, dratio.Margins({"x": 0.2}), n_replicates=2, **more)


TAKERS = {
    "sample_weight": lambda v: fit(sample_weight=v + 1).weights_,
    "target_weight": lambda v: clone(KMM).fit(TARGET, X_target=TABLE, target_weight=v + 1).weights_,
    "grouped": lambda v: fit(dratio.Grouped(KMM, by="kind"), sample_weight=v + 1).weights_,
    "kde": lambda v: dratio.SparseKDE(5, bandwidth=1).fit(NUMBERS, sample_weight=v + 1).weights_,
    "kernel_mean": lambda v: dratio.kernel_mean(NUMBERS[:3], NUMBERS, bandwidth=1, weights=v + 1),
    "weighted_mean": lambda v: fit().weighted_mean(v).estimate,
    "conformal": lambda v: fit().conformal(v, TABLE[:9], 0.5),
    "importance weighted": importance_weighted,
    "replicates": lambda v: replicates(strata=v),
    "outcome": lambda v: estimate(outcome=v),
    "by": lambda v: estimate(by=v),
    "strata": lambda v: estimate(strata=v),
    "treatment": lambda v: effect(treatment=v),
    "drift": lambda v: dratio.drift(TABLE, TARGET, by="kind", reference_weight=v + 1)["distance"],
}


@pytest.mark.parametrize("take", TAKERS.values(), ids=TAKERS)
def test_a_fresh_index_beside_a_shuffled_table_is_asked_about(take):
    with pytest.raises(dratio.InputError, match=r"^The index.*\.to_numpy\(\).*\.reindex\(table"):
        take(ARM)
    np.testing.assert_allclose(take(ARM.reindex(TABLE.index)), take(own(ARM)), rtol=1e-6)


def coded(rows):
    """`kind` holds letters that are both false, and most steps of the scale share a label."""
    steps = np.clip(rows["x"].round() + 4, 1, 7)
    return rows[["dose"]].assign(kind=rows["kind"].map({"a": "F", "b": "N"}), trust=steps)


@pytest.fixture
def files(cli):
    """A labelled source beside a target of its bare codes in float32; and both in one form."""
    labels = {"kind": {1: "F", 2: "N"}, "trust": dict.fromkeys(range(2, 7), "Some")}
    labels["trust"] |= {1: "None", 7: "Full"}
    source, target = coded(SOURCE).assign(y=Y, arm=ARM), coded(TARGET)
    source.astype({"dose": "float32"}).to_parquet("plain-s.parquet")
    single(target).to_parquet("plain-t.parquet")
    source, target = (f.assign(kind=f["kind"].map({"F": 1, "N": 2})) for f in (source, target))
    pyreadstat.write_sav(source, "s.sav", variable_value_labels=labels | {"arm": {0: "Z", 1: "A"}})
    single(target).to_parquet("t.parquet")
    return ("s.sav", "t.parquet"), ("plain-s.parquet", "plain-t.parquet")


@pytest.mark.parametrize("name", MODELS)
def test_each_estimator(files, name):
    found, wanted = (
        clone(MODELS[name]).fit(dratio.read(s, exclude=["y", "arm"]), X_target=t).weights_
        for s, t in files
    )
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
    assert np.average(SOURCE["kind"] == "b", weights=found) > (SOURCE["kind"] == "b").mean() - 1e-6


COMMANDS = {
    "weights {} {} -o w.csv " + " ".join(QUICK): "ess",
    "estimate {} {} --outcome y --by kind": "table",
    "effect {} --treatment arm --outcome y": "table",
    "drift {} {} --by kind --columns dose trust": "table",
    "compare {} {} --columns dose trust": "symmetric_kl",
}


def numbers(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers(item)]
    return [value] if isinstance(value, float) else []


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_each_command(cli, files, command):
    results = [json.loads(cli(*command.format(*pair).split(), "--json")[1]) for pair in files]
    found, wanted = (numbers(result[COMMANDS[command]]) for result in results)
    # An effect's one file has doubles where the other has singles, which differ by about 1e-7.
    assert found and found == pytest.approx(
        wanted, rel=1e-6, abs=1e-7 * ("effect" in command) or None
    )


def test_predict_reads_a_column_that_our_own_output_escaped(cli):
    SOURCE.rename(columns={"x": "=x"}).to_csv("s.csv", index=False)
    TARGET.rename(columns={"x": "=x"}).to_csv("t.csv", index=False)
    assert cli("weights", "s.csv", "t.csv", *QUICK, "-o", "w.csv", "--model", "m.dratio")[0] == 0
    assert cli("predict", "m.dratio", "w.csv", "-o", "p.csv")[0] == 0
    found = pd.read_csv("p.csv")
    assert "'=x" in found
    np.testing.assert_allclose(found["ratio"], found["weight"], rtol=1e-3)
