"""SPSS and Stata files: the code is the value, and the label is its name."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import dratio
from tests.data.decoded import as_frame, csv, days, learned, predicted, seen

SEX = {1: "Male", 2: "Female"}


@pytest.fixture(params=["sav", "dta"])
def saved(request, tmp_path):
    def write(name, columns, labels=None, **more):
        path = str(tmp_path / f"{name}.{request.param}")
        writer = getattr(pyreadstat, f"write_{request.param}")
        writer(pd.DataFrame(columns), path, variable_value_labels=labels, **more)
        return path

    return write


def test_codes_that_share_a_label_stay_apart(saved):
    labels = {"trust": {1: "None", **dict.fromkeys(range(2, 7), "Some"), 7: "Full"}}
    path = saved("scale", {"trust": [1, 2, 3, 4, 5, 6, 7]}, labels)
    assert list(seen(path)["trust"]) == [1, 2, 3, 4, 5, 6, 7]
    labels = {"party": {1: "Left", 2: "Right", 3: "Green", 4: "Other", 5: "other"}}
    path = saved("party", {"party": [1, 2, 3, 4, 5]}, labels)
    assert list(seen(path)["party"]) == ["Left", "Right", "Green", "Other (4)", "other (5)"]


def test_codes_and_labels_both_match(saved, tmp_path):
    path = saved("s", {"sex": [1, 2]}, {"sex": SEX})
    others = [
        csv(tmp_path / "codes.csv", "sex\n2\n1.0\n"),
        csv(tmp_path / "labels.csv", "sex\nFemale\nMale\n"),
        pd.DataFrame({"sex": [2.0, 1.0]}),
        saved("bare", {"sex": [2, 1]}),
        saved("recoded", {"sex": [1, 2]}, {"sex": {1: "Female", 2: "Male"}}),
    ]
    for other in others:
        source, target = learned(path, other)
        assert list(as_frame(target)["sex"]) == ["Female", "Male"]
        assert list(predicted(source.encoding, other)["sex"]) == ["Female", "Male"]
        first, second = map(as_frame, learned(other, path))
        assert list(first["sex"]) == list(second["sex"])[::-1]


def test_labels_that_are_other_codes(saved):
    labels = {1: "0", 2: "1", 3: "2", 4: "3 or more"}
    path, names = saved("s", {"children": [*labels]}, {"children": labels}), [*labels.values()]
    model = dratio.DensityRatio().fit(
        path, X_target=dratio.Margins({"children": dict(zip(names, [1, 2, 3, 4], strict=True))})
    )
    for cells in (names, [*labels]):
        other = pd.DataFrame({"children": cells})
        for dataset in (*learned(path, other), *learned(other, path)):
            assert list(as_frame(dataset)["children"]) == names
        np.testing.assert_allclose(model.predict(other), [0.4, 0.8, 1.2, 1.6], rtol=1e-5)
    with pytest.raises(dratio.InputError, match=r"could be codes or labels.* 1 stands for '0'"):
        model.predict({"children": 1})
    for options, ratio in (
        ({"numeric": ["children"]}, 0.4),
        ({"recode": {"children": {1: 1}}}, 0.8),
    ):
        assert model.predict(dratio.read([{"children": 1}], **options)) == pytest.approx(
            [ratio], rel=1e-5
        )


def test_statas_floats_are_float32(tmp_path):
    path, wide = tmp_path / "t.dta", pd.DataFrame({"x": [0.1, 0.7, np.nan]})
    wide.astype("float32").to_stata(path, write_index=False)
    np.testing.assert_array_equal(*map(as_frame, learned(wide, path)))
    assert list(seen(dratio.read(path, missing=[0.7]))["x"].isna()) == [False, True, True]
    assert list(seen(dratio.read(path, categorical=["x"]))["x"][:2]) == ["0.1", "0.7"]


def test_a_model_of_bare_codes_or_labels_reads_a_labelled_file(saved):
    path = saved("s", {"sex": [1, 2]}, {"sex": SEX})
    for cells in ([1, 2], ["Male", "Female"]):
        encoding = learned(pd.DataFrame({"sex": cells}))[0].encoding
        assert list(predicted(encoding, path)["sex"]) == cells


def test_files_of_one_folder_are_matched_by_label(saved, tmp_path):
    saved("1", {"sex": [1, 2]}, {"sex": SEX})
    saved("2", {"sex": [1, 2]})
    saved("3", {"sex": [1, 2, 3]}, {"sex": {1: "Female", 2: "Male", 3: "Other"}})
    assert list(seen(tmp_path)["sex"]) == [*["Male", "Female"] * 2, "Female", "Male", "Other"]


@pytest.mark.parametrize("shares", [{1: 0.5, 2: 0.5}, {"Male": 0.5, "2": 0.5}])
def test_margins_go_by_code_or_label(saved, shares):
    path = saved("s", {"sex": [1, 1, 1, 2]}, {"sex": SEX})
    model = dratio.DensityRatio().fit(path, X_target=dratio.Margins({"sex": shares}))
    np.testing.assert_allclose(model.weights_, [2 / 3, 2 / 3, 2 / 3, 2], rtol=1e-6)


def test_groups_go_by_code_or_label(saved):
    columns = {"sex": [1, 1, 1, 2] * 10, "area": [1] * 20 + [2] * 20}
    path = saved("s", columns, {"sex": SEX, "area": {1: "West", 2: "East"}})
    rows = [[1, "sex", 1, 0.5], [1, "sex", 2, 0.5], [2, "sex", 1, 0.75], [2, "sex", 2, 0.25]]
    margins = dratio.Margins(pd.DataFrame(rows, columns=["area", "variable", "level", "value"]))
    model = dratio.Grouped(dratio.DensityRatio(), by="area").fit(path, X_target=margins)
    np.testing.assert_allclose(model.weights_[[3, 23]], [2, 1], rtol=1e-6)
    assert model[1] is model["West"]


def test_the_code_1_is_the_treated_and_the_event(saved, cli):
    rng = np.random.default_rng(0)
    arm = np.arange(200) % 2
    columns = {"arm": arm, "x": rng.normal(size=200), "y": 3 * arm + rng.normal(0, 0.1, 200)}
    path = saved("trial", columns, {"arm": {0: "Waiting list", 1: "Coaching"}})
    code, out, err = cli("effect", path, "--treatment", "arm", "--outcome", "y", "--json")
    assert code == 0 and "warning" not in err
    assert json.loads(out)["table"][0]["estimate"] == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("missing", [99, "99", "Refused"])
def test_a_labelled_code_can_be_named_missing(saved, missing):
    path = saved("s", {"sex": [1, 2, 99]}, {"sex": SEX | {99: "Refused"}})
    (dataset,) = learned(dratio.read(path, missing=[missing]))
    assert list(as_frame(dataset)["sex"].fillna("-")) == ["Male", "Female", "-"]
    for cell in (99, "Refused"):
        assert predicted(dataset.encoding, pd.DataFrame({"sex": [cell]}))["sex"].isna().all()


def test_codes_with_other_words_are_asked_about(saved):
    first, second = (saved(w, {"q": [1, 2]}, {"q": {1: "Yes", 2: w}}) for w in ("No", "Never"))
    with pytest.raises(dratio.InputError, match="2 = No or Never"):
        learned(first, second)
    same, other = (dratio.read(second, recode={"q": {"Never": w}}) for w in ("No", "Never"))
    assert list(as_frame(learned(first, same)[1])["q"]) == ["Yes", "No"]
    with pytest.warns(dratio.OverlapWarning, match="'Never'"):
        assert list(as_frame(learned(first, other)[1])["q"]) == ["Yes", "Never"]


@pytest.mark.parametrize("shown", ["TIME8", "TIME11.2", "DTIME11", "MTIME8"])
def test_spss_durations_are_seconds(tmp_path, shown):
    seconds = [600.0, 30 * 3600.0]
    path = str(tmp_path / "t.sav")
    pyreadstat.write_sav(pd.DataFrame({"took": seconds}), path, variable_format={"took": shown})
    assert list(seen(path)["took"]) == seconds


@pytest.mark.parametrize(
    "ending, shown, stored",
    [
        ("dta", "%tdDD/NN/CCYY", 21976),
        ("dta", "%d", 21976),
        ("dta", "%tcDDmonCCYY_HH:MM", 21976 * 86400e3),
        ("dta", "%tC", 21976 * 86400e3 + 27e3),
        *[("sav", shown, 159751 * 86400) for shown in ("EDATE8", "SDATE10", "YMDHMS19", "DATE9")],
    ],
)
def test_dates_in_any_display_format(tmp_path, ending, shown, stored):
    path, frame = str(tmp_path / f"t.{ending}"), pd.DataFrame({"on": [float(stored), None]})
    getattr(pyreadstat, f"write_{ending}")(frame, path, variable_format={"on": shown})
    (dataset,) = learned(path)
    assert dataset.encoding.column_kinds() == ["date"]
    assert days(as_frame(dataset)["on"][:1]) == ["2020-03-02"]


@pytest.mark.parametrize("shown, stored", [("%tm", 723), ("%tq", 241), ("%twCCYY", 3133)])
def test_statas_months_quarters_and_weeks_stay_counts(tmp_path, shown, stored):
    path = str(tmp_path / "t.dta")
    pyreadstat.write_dta(pd.DataFrame({"on": [stored]}), path, variable_format={"on": shown})
    assert list(seen(path)["on"]) == [stored]


def test_an_encoding_can_be_named(saved):
    path = Path(saved("s", {"city": ["Z_rich", "Bern"]}))
    path.write_bytes(path.read_bytes().replace(b"Z_rich", "Zürich".encode("cp1252")))
    assert list(seen(dratio.read(path, encoding="cp1252"))["city"]) == ["Zürich", "Bern"]
