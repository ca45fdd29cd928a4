"""ROOT's trees."""

import awkward
import numpy as np
import pandas as pd
import pytest
import uproot

import dratio
from dratio import DratioWarning, InputError
from tests.data.decoded import QUICK, seen

EVENTS = {"pt": np.linspace(1, 9, 5000, dtype="f4"), "n": np.arange(5000) % 3}


@pytest.mark.parametrize("make", ["mktree", "mkrntuple"])
def test_branches_are_columns_and_ragged_ones_are_left_out(tmp_path, make):
    jets = awkward.unflatten(np.ones(EVENTS["n"].sum()), EVENTS["n"])
    with uproot.recreate(tmp_path / "t.root") as file:
        getattr(file, make)("events", EVENTS | {"jets": jets})
    assert len(dratio.read(tmp_path / "t.root").blocks) == 2
    with pytest.warns(DratioWarning, match="Left out 'jets'"):
        frame = seen(tmp_path / "t.root")
    np.testing.assert_array_equal(frame[list(EVENTS)], pd.DataFrame(EVENTS))


def test_one_of_several_trees_is_named(cli):
    with uproot.recreate("t.root") as file:
        file.mktree("sim/events", {name: values[:60] for name, values in EVENTS.items()})
        file.mktree("data", {name: values[10:50] for name, values in EVENTS.items()})
    with pytest.raises(InputError, match=r"'sim/events', 'data'.*t\.root:sim/events"):
        dratio.read("t.root")
    assert cli("weights", "t.root:sim/events", "t.root:data", *QUICK, "-o", "w.csv")[0] == 0
    weights = pd.read_csv("w.csv")["weight"]
    assert len(weights) == 60 and weights[10:50].mean() > 2 * weights[:5].mean()
