"""ROOT's trees."""

import awkward
import numpy as np
import pandas as pd
import pytest
import uproot

import dratio
from dratio import InputError
from tests.data.decoded import QUICK, seen

EVENTS = {"pt": np.linspace(1, 9, 5000, dtype="f4"), "n": np.arange(5000) % 3}


@pytest.mark.parametrize("make", ["mktree", "mkrntuple"])
def test_branches_are_columns_and_ragged_ones_are_left_out(tmp_path, make):
    jets = awkward.unflatten(np.ones(EVENTS["n"].sum()), EVENTS["n"])
    with uproot.recreate(tmp_path / "t.root") as file:
        getattr(file, make)("events", EVENTS | {"jets": jets})
    assert len(dratio.read(tmp_path / "t.root").blocks) == 2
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


def test_records_give_a_column_for_each_field(tmp_path):
    muon = awkward.zip({"pt": EVENTS["pt"], "at": awkward.zip({"n": EVENTS["n"]})}, depth_limit=1)
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mkrntuple("events", {"muon": muon})
    frame = seen(tmp_path / "t.root")
    assert list(frame) == ["muon.pt", "muon.at.n"]
    np.testing.assert_array_equal(frame, pd.DataFrame(EVENTS))


def test_a_leaf_list_and_a_count_that_is_a_float(tmp_path, monkeypatch):
    """uproot writes neither, so it is made to describe this file as it describes those."""
    leaves = np.array([(1.5, 7), (2.5, 8)], [("x", ">f8"), ("y", ">i4")])
    with uproot.recreate(tmp_path / "t.root") as file:
        file.mktree("T", {"hit": leaves.view(">i4").reshape(2, 3).astype("i4")})
    as_leaves = uproot.AsDtype(leaves.dtype)
    monkeypatch.setattr(uproot.interpretation.identify, "interpretation_of", lambda *_: as_leaves)
    monkeypatch.setattr(uproot.behaviors.TTree.TTree, "num_entries", 2.0)
    assert seen(tmp_path / "t.root").to_dict("list") == {"hit.x": [1.5, 2.5], "hit.y": [7, 8]}


def test_a_cycle_of_a_tree_can_be_named(tmp_path):
    with uproot.recreate(tmp_path / "t.root") as file:
        for values in ([1.0, 2.0], [3.0, 4.0]):
            file.mktree("T", {"x": np.array(values)})
    for member, wanted in (("", [3, 4]), (":T;1", [1, 2]), (":T;2", [3, 4])):
        assert list(seen(f"{tmp_path}/t.root{member}")["x"]) == wanted
