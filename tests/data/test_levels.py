import re
import warnings

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import DratioWarning, OverlapWarning
from dratio._data import encoder
from tests.data.decoded import QUICK, as_frame, csv, learned, opened, predicted, seen

REGIONS = "region,n\n" + "NA,1\nEU,2\n,3\n" * 5


def column(*cells, dtype=object):
    return pd.DataFrame({"z": pd.Series(cells, dtype=dtype)})


def test_na_beside_blanks_is_settled_by_categorical_or_missing(tmp_path):
    path = csv(tmp_path / "t.csv", REGIONS)
    wanted = ["NA", "EU", "gap"]
    assert (
        list(seen(dratio.read(path, categorical=["region"]))["region"].fillna("gap")[:3]) == wanted
    )
    assert seen(dratio.read(path, missing=["NA"]))["region"].isna().sum() == 10


def test_na_stays_a_level_when_it_comes_as_text():
    source, target = learned(column("NA", "EU", None, dtype="category"), column("NA", "EU", "n/a"))
    assert list(as_frame(target)["z"].fillna("gap")) == ["NA", "EU", "gap"]
    assert list(predicted(source.encoding, column("NA"))["z"]) == ["NA"]


def test_a_word_that_is_read_as_a_gap_is_noted():
    (dataset,) = learned(column("a", "b", "NA"))
    assert dataset.encoding.notes == ("In 'z', 'NA' is read as a missing value.",)


@pytest.mark.parametrize("odd", ["north", "North.", "\uff2e\uff4f\uff52\uff54\uff48", "NORTH;"])
def test_another_spelling_is_the_same_level(odd):
    both = re.escape(f"'North' and {odd!r}")
    with pytest.warns(DratioWarning, match=both):
        source, target = learned(column(*["North", "South"] * 9, odd), column(odd, "South"))
    assert source.encoding.columns[0].levels == ("North", "South")
    assert list(as_frame(target)["z"]) == ["North", "South"]
    with pytest.warns(DratioWarning, match=both):
        assert list(predicted(source.encoding, column(odd))["z"]) == ["North"]


def test_codes_that_differ_on_purpose_stay_apart():
    codes = column(*"aA" * 5, dtype="category")
    assert list(seen(codes)["z"][:2]) == ["a", "A"]
    with pytest.raises(dratio.InputError, match="differ only in spelling: 'A' and 'a'"):
        learned(codes, column("A"))
    assert seen(column("A+", "A-", "A"))["z"].nunique() == 3


def test_whole_numbers_are_one_level_however_they_are_stored():
    tables = column("01", "02", dtype="category"), column(1.0, 2.0, dtype=float), column("1.0", "2")
    assert [list(as_frame(dataset)["z"]) for dataset in learned(*tables)] == [["01", "02"]] * 3


def test_numbers_become_levels_beside_words():
    source, _ = learned(column(1, 2, dtype=int), column(*["1", "2"] * 10))
    assert source.encoding.columns[0].kind == "number"
    with pytest.warns(DratioWarning) as caught:
        source, _ = learned(column(1, 2, dtype=int), column("1", "2", "3+"))
    assert list(as_frame(source)["z"]) == ["1", "2"] and "'3+'" in str(caught[-1].message)


def test_mostly_f_is_not_mostly_false():
    assert set(seen(column(*"F" * 9, "M"))["z"]) == {"F", "M"}


@pytest.mark.parametrize("count", [900, 1500, 25_000])
def test_any_number_of_unseen_levels_is_warned_of(count):
    encoding = learned(column("a", "b"))[0].encoding
    with pytest.warns(OverlapWarning, match="'z'"):
        assert set(predicted(encoding, column(*map("v{}".format, range(count))))["z"]) == {"?"}


def test_thousands_of_levels_take_one_column_each():
    rng = np.random.default_rng(0)
    codes = np.array([f"P{i}" for i in range(3000)])
    source = pd.DataFrame({"code": np.resize(codes, 5000), "x": rng.random(5000)})
    target = pd.DataFrame({"code": rng.choice(codes, 20_000), "x": rng.random(20_000)})
    _, dataset = learned(source, target)
    assert dataset.collect().rows.shape == (20_000, 2)
    features = dataset.as_features().collect().rows
    assert features.shape == (20_000, 3001) and features.nnz == 40_000


@pytest.mark.parametrize("by_name", [True, False])
def test_the_share_of_a_lacking_level_follows_the_weights(by_name):
    def learn(weights):
        target = column(*"abcd").assign(w=weights)
        target = opened(target, "target", "w" if by_name else np.array(weights))
        encoder.learn([opened(column(*"abc")), target])

    learn([1, 1, 1, 0])
    with pytest.warns(OverlapWarning, match="^55.0% of the target"):
        learn([15, 15, 15, 55])


def test_a_level_with_no_weight_in_the_source_is_lacking():
    with pytest.warns(OverlapWarning, match="^50.0%"):
        encoder.learn([opened(column(*"ab"), weights=[1, 0]), opened(column(*"ab"), "target")])


@pytest.mark.parametrize("pair", ["FN", "TY", "ty", "NT", ("N", "0"), ("F", "no"), ("Y", "1")])
def test_letters_that_could_be_one_truth_value_stay_distinct(pair):
    first, second = pair
    with warnings.catch_warnings(action="ignore"):
        source, target = map(as_frame, learned(column(first, second), column(second, second)))
        apart = [as_frame(each)["z"][0] for each in learned(column(first), column(second))]
    assert source["z"][0] != source["z"][1] == target["z"][0] and apart[0] != apart[1]


def test_two_spellings_of_a_truth_value_are_one():
    tables = column("T", "F"), column("yes", "No"), column(True, False, dtype=bool)
    assert [list(as_frame(each)["z"]) for each in learned(*tables)] == [[1, 0]] * 3


def test_our_own_escape_of_a_formula_is_read_back(cli):
    frame = pd.DataFrame({"=x": np.arange(12.0), "@k(1)": ["-a-b", "+b"] * 6})
    frame.to_parquet("s.parquet")
    assert cli("weights", "s.parquet", "s.parquet", *QUICK, "-o", "w.csv", "--model", "m")[0] == 0
    assert list(pd.read_csv("w.csv"))[:2] == ["'=x", "'@k(1)"]
    model = dratio.load("m")
    np.testing.assert_allclose(model.predict("w.csv"), model.predict(frame))


def test_a_minus_beside_a_plus_is_a_level():
    steps = ["--", "-", "0", "+", "++"]
    assert list(seen(pd.DataFrame({"x": steps}))["x"]) == steps
