"""The ratio of some columns given the others."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dratio
from tests.uses.events import events, ratio_given_pt

SOURCE, TARGET = events(3000, 0), events(3000, 1, pt=0.5, width=0.5)


def additive(**settings):
    return dratio.DensityRatio(learners=["additive"], **settings)


@pytest.fixture(scope="module")
def model():
    return additive(given=["pt"]).fit(SOURCE, X_target=TARGET)


def test_the_given_column_keeps_its_distribution_and_the_others_follow_the_target(model):
    weights, truth = model.weights_, ratio_given_pt(SOURCE, 0.5)
    assert np.mean((weights - truth) ** 2) < 0.12 * np.mean((1 - truth) ** 2)
    for cut in (-1, 0, 1):
        is_above = SOURCE["pt"] > cut
        assert np.average(is_above, weights=weights) == pytest.approx(is_above.mean(), abs=0.015)
    assert model.summary().verdict == "good"


def test_a_shift_in_the_given_column_alone_leaves_flat_weights():
    weights = additive(given="pt").fit(SOURCE, X_target=events(3000, 2, pt=0.5)).weights_
    assert weights.std() < 0.1


def test_streamed_partitions_with_design_weights_give_the_same_weights(monkeypatch):
    target = TARGET.assign(w=np.linspace(1, 2, 3000))
    held = additive(given=["pt"]).fit(SOURCE, X_target=target, target_weight="w")
    monkeypatch.setattr("dratio._engine.holding.can_hold", lambda cells: False)
    lazy = [dd.from_pandas(table, npartitions=3) for table in (SOURCE, target)]
    with dask.config.set(scheduler="sync"):
        found = additive(given=["pt"]).fit(lazy[0], X_target=lazy[1], target_weight="w")
    np.testing.assert_allclose(found.weights_, held.weights_, rtol=1e-4)


def test_the_command_and_a_saved_model_agree_with_the_library(model, cli):
    SOURCE.to_parquet("mc.parquet"), TARGET.to_parquet("data.parquet")
    flags = "--given", "pt", "--learners", "additive", "--model", "m.dratio"
    assert cli("weights", "mc.parquet", "data.parquet", "-o", "w.csv", *flags)[0] == 0
    np.testing.assert_allclose(pd.read_csv("w.csv")["weight"], model.weights_)
    np.testing.assert_allclose(dratio.load("m.dratio").predict(SOURCE), model.weights_)


@pytest.mark.parametrize(
    "given, target, message",
    [
        (["pz"], TARGET, "'pz'"),
        (["pt", "width", "kind"], TARGET, "names every column"),
        (["kind"], TARGET[TARGET["kind"] != "tau"], "values of 'kind' that the target lacks"),
        (["pt"], dratio.Margins({"kind": {"e": 0.2, "mu": 0.3, "tau": 0.5}}), "target's rows"),
    ],
)
@pytest.mark.filterwarnings("error:With margins alone")
def test_a_ratio_that_cannot_be_known_is_refused(given, target, message):
    with pytest.raises(dratio.InputError, match=message):
        additive(given=given).fit(SOURCE, X_target=target)


def test_conditional_weights_give_no_estimate_of_the_target(model):
    source = SOURCE.assign(y=SOURCE["pt"] ** 2)
    for weighter in (model, additive(given=["pt"])):
        with pytest.raises(dratio.InputError, match="do not stand for the target"):
            dratio.estimate(source, TARGET, "y", weighter=weighter)
    with pytest.raises(dratio.InputError, match="do not stand for the target"):
        model.weighted_mean(source["y"])
    with pytest.raises(dratio.InputError, match="do not stand for the target"):
        model.conformal(source["y"], TARGET)
    with pytest.raises(dratio.InputError, match="cannot be set inside"):
        dratio.Ensemble([additive(given=["pt"])]).fit(SOURCE, X_target=TARGET)
