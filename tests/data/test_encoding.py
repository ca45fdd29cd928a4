import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from dratio import KMM, InputError
from dratio._read import text
from tests import oracles
from tests.data.people import people

SOURCE, TARGET = people(200, 0, 0.3), people(700, 1, 0.6)
QUICK = {"bandwidth": "median", "alpha": 0.01, "scale": "std"}


def fit(source=SOURCE, target=TARGET, **more):
    return KMM(**QUICK).fit(source, X_target=target, **more)


def by_hand(frame):
    income = frame["income"].fillna(SOURCE["income"].mean())
    days = (frame["joined"] - pd.Timestamp("2000")).dt.days
    regions = [frame["region"] == level for level in ("east", "north", "süd")]
    return np.column_stack(
        [frame["age"], income, frame["income"].isna(), *regions, frame["member"], days]
    ).astype(float)


def test_a_table_equals_its_encoding_by_hand():
    model = fit(target=TARGET[TARGET.columns[::-1]].rename(columns=str.upper))
    np.testing.assert_allclose(
        model.weights_, fit(by_hand(SOURCE), by_hand(TARGET)).weights_, rtol=1e-6
    )
    assert list(model.diagnostics_["feature"].values[:4]) == [
        "age",
        "income",
        "income (missing)",
        "region=east",
    ]
    assert list(model.diagnostics_["column"].values[:4]) == ["age", "income", "income", "region"]


@pytest.mark.parametrize(
    "form",
    [
        lambda frame: dd.from_pandas(frame, npartitions=3),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype(str),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype({"region": "category"}),
        lambda frame: frame.to_xarray(),
        lambda frame: frame.to_xarray().chunk(150),
    ],
)
def test_every_form_of_a_table_gives_the_same_weights(form):
    wanted = fit()
    np.testing.assert_allclose(fit(form(SOURCE), form(TARGET)).weights_, wanted.weights_, rtol=1e-6)
    np.testing.assert_allclose(
        np.asarray(wanted.predict(form(TARGET))), wanted.predict(TARGET), rtol=1e-6
    )


def test_a_wide_block_is_encoded_sparsely_to_the_same_effect(monkeypatch):
    source, target = (
        frame.assign(town=[f"t{i % 30}" for i in range(len(frame))]) for frame in (SOURCE, TARGET)
    )
    wanted = fit(source, target).weights_
    monkeypatch.setattr("dratio._core.layout._DENSE_CELLS", 0)
    np.testing.assert_allclose(fit(source, target).weights_, wanted, rtol=1e-6)


def test_results_keep_the_sources_labels():
    source = SOURCE.set_axis(pd.Index([f"p{i}" for i in range(200)], name="person"))
    for form in (source, dd.from_pandas(source, npartitions=2, sort=False)):
        model = fit(form)
        assert list(model.to_xarray()["person"].values) == list(source.index)
    assert model.predict(source).index.equals(source.index)
    assert model.to_xarray().attrs["bandwidth"] == model.bandwidth_


def test_data_arrays_are_matched_by_dimension_and_coordinate():
    source, target, _ = oracles.shifted()
    mine = xr.DataArray(source, {"who": np.arange(200) + 5, "what": list("abc")}, ("who", "what"))
    theirs = xr.DataArray(target.T[::-1], {"what": list("cba")}, ("what", "other")).chunk(other=400)
    model = fit(mine.T, theirs)
    np.testing.assert_allclose(model.weights_, fit(source, target).weights_, rtol=1e-6)
    assert model.to_xarray()["who"][0] == 5 and model.predict(theirs).dims == ("other",)
    np.testing.assert_allclose(
        model.predict(pd.DataFrame(source, columns=list("abc"))[list("bca")]),
        model.weights_,
        rtol=1e-5,
    )


def test_identifiers_free_text_and_lone_columns_are_named_and_left_out():
    def extend(frame, start):
        count = np.arange(len(frame)) + start
        return frame.assign(respondent_id=count, comment=[f"note {i}" for i in count])

    model = fit(extend(SOURCE, 0).assign(outcome=1.0), extend(TARGET, 1000))
    assert "'outcome'" in model.notes_[0]
    assert "'respondent_id', which looks like an identifier; 'comment'" in model.notes_[1]
    np.testing.assert_array_equal(model.weights_, fit().weights_)


def test_series_with_labels_of_their_own_are_aligned_by_them():
    source = SOURCE.set_axis([f"p{i}" for i in range(200)])
    design = pd.Series(np.linspace(1, 3, 200), source.index)
    model = fit(source, sample_weight=design[::-1])
    np.testing.assert_array_equal(model.weights_, fit(sample_weight=design.to_numpy()).weights_)
    mean = model.weighted_mean(source["age"].sort_values()).estimate
    assert mean == model.weighted_mean(source["age"]).estimate
    assert mean == model.weighted_mean(SOURCE["age"]).estimate  # It only counts the rows.
    with pytest.raises(InputError, match="does not match the table's one to one"):
        model.weighted_mean(source["age"].shift().rename({"p0": "p200"}))


@pytest.mark.parametrize("kind, word", [("str", "none"), ("category", "NA")])
def test_an_answer_is_not_a_gap(kind, word):
    source, target = (
        pd.DataFrame({"z": pd.Series(cells * 30, dtype=kind)})
        for cells in ([word, "mild", None], [word, word, "mild", None])
    )
    np.testing.assert_allclose(
        KMM(match_means=True).fit(source, X_target=target).weights_[:3], [1.5, 0.75, 0.75]
    )


def test_design_weights_by_column_name():
    mine, theirs = np.linspace(1, 3, 200), np.linspace(2, 0, 700)
    named = fit(
        SOURCE.assign(w=mine),
        dd.from_pandas(TARGET.assign(w=theirs), 3),
        sample_weight="w",
        target_weight="w",
    )
    np.testing.assert_allclose(
        named.weights_, fit(sample_weight=mine, target_weight=theirs).weights_, rtol=1e-6
    )


def test_a_columns_type_does_not_depend_on_the_first_chunk():
    source = pd.DataFrame({"rooms": ["1", "2", "3+"] * 40})
    target = pd.DataFrame({"rooms": ["1"] * 100 + ["2"] * 100 + ["3+"] * 200})
    model = KMM(match_means=["rooms"]).fit(source, X_target=dd.from_pandas(target, npartitions=4))
    np.testing.assert_allclose(model.weights_[:3], [0.75, 0.75, 1.5])


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda t: t.rename(columns="x{}".format), "no columns in common"),
        (lambda t: t.set_axis(["age"] * 5, axis=1), "More than one column"),
        (
            lambda t: t.assign(age=[*map(str, t["age"][:-1]), "4O"]),
            "'age' holds numbers, but data row 700 of the target has '4O'",
        ),
        (lambda t: t.assign(income=np.inf), "inf in column 'income'"),
        (lambda t: t.assign(joined="01/02/2020"), "'joined' of the target is ambiguous"),
        (
            lambda t: pd.concat([t] * 30).assign(region=pd.Categorical(map(str, range(21_000)))),
            "more than 20000 levels",
        ),
    ],
)
def test_bad_tables(change, message):
    with pytest.raises(InputError, match=message):
        fit(target=change(TARGET))


@pytest.mark.parametrize(
    "spelling, cells, values",
    [
        (
            "dot",
            ["1,234.5", "$12", "(3)", "5%", "\u22122", "1e3", "Yes", "1,23", "1 000"],
            [1234.5, 12, -3, 0.05, -2, 1000, 1, np.nan, 1000],
        ),
        ("comma", ["1.234,5", "0,5 €", "1.23", "+7"], [1234.5, 0.5, np.nan, 7]),
        (
            "dayfirst",
            ["02/01/1970", "2.1.70", "1970-01-02", "2 Jan 1970", "1/13/1970", "May"],
            [86400] * 4 + [np.nan] * 2,
        ),
        (
            "monthfirst",
            ["1/2/1970 1:00 PM", "Jan 2, 1970", "1970-01-02T01:00:00+01:00"],
            [133200, 86400, 86400],
        ),
    ],
)
def test_spellings(spelling, cells, values):
    np.testing.assert_allclose(text.parse(pa.array(cells), spelling), values)
