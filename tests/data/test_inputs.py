"""Tables of other libraries, vectors, and weights of any scale."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

import dratio
from dratio import KMM, InputError
from dratio._engine import holding
from dratio._read import frames
from tests.data.decoded import as_frame, learned, opened, predicted, seen
from tests.data.people import people

PEOPLE = people(60, 0, 0.3)
VECTORS = np.random.default_rng(0).normal(size=(30, 3))
EMBEDDED = pd.DataFrame({"n": np.arange(30) % 4, "e": list(VECTORS)})
QUICK = {"bandwidth": "median", "alpha": 0.01, "scale": "std"}


def parquet(frame, path):
    frame.to_parquet(path / "t.parquet")
    return path / "t.parquet"


FORMS = {
    "pandas": lambda frame, _: frame,
    "arrow": lambda frame, _: pa.table(frame),
    "batches": lambda frame, _: pa.table(frame).to_reader(7),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy": lambda frame, _: pl.from_pandas(frame).lazy(),
    "parquet": parquet,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_tables_of_each_library(form, tmp_path):
    for frame in (PEOPLE, PEOPLE.astype({"region": "category"})):
        pd.testing.assert_frame_equal(seen(form(frame, tmp_path)), seen(PEOPLE))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_list_column_is_a_vector(form, tmp_path):
    (dataset,) = learned(form(EMBEDDED, tmp_path))
    assert dataset.encoding.names == ("n", "e")
    assert dataset.encoding.origins() == ["n", "e", "e", "e"]
    np.testing.assert_array_equal(as_frame(dataset)[["e[0]", "e[1]", "e[2]"]], VECTORS)


@pytest.mark.parametrize("series", [pl.Series(VECTORS), pa.array(list(VECTORS)), EMBEDDED["e"]])
def test_a_series_of_vectors_stands_for_a_matrix(series):
    for pair in ((series, VECTORS), (VECTORS, series), (series, EMBEDDED[["e"]])):
        for dataset in learned(*pair):
            np.testing.assert_array_equal(dataset.collect().rows, VECTORS)
    np.testing.assert_array_equal(predicted(learned(VECTORS)[0].encoding, series), VECTORS)
    np.testing.assert_array_equal(predicted(learned(series)[0].encoding, VECTORS), VECTORS)


def test_a_missing_vector_has_one_marker():
    (dataset,) = learned(pd.DataFrame({"e": [[1.0, 2.0], None, [3.0, 6.0]]}))
    assert dataset.encoding.features() == ["e[0]", "e[1]", "e (missing)"]
    assert dataset.as_features().collect().rows.tolist() == [[1, 2, 0], [2, 4, 1], [3, 6, 0]]


def test_vectors_survive_saving_and_keep_their_length(tmp_path):
    model = KMM(**QUICK).fit(EMBEDDED, X_target=EMBEDDED[::2])
    model.save(tmp_path / "m.dratio")
    loaded = dratio.load(tmp_path / "m.dratio")
    np.testing.assert_allclose(loaded.predict(EMBEDDED), model.predict(EMBEDDED))
    with pytest.raises(InputError, match="'e' must hold lists of 3 numbers"):
        loaded.predict(EMBEDDED.assign(e=list(VECTORS[:, :2])))


@pytest.mark.parametrize(
    "cells", [[[1], [1, 2]], [["a"], ["b"]], [{"a": 1}, {"a": 2}], [np.eye(2), None]]
)
def test_other_nested_columns_are_left_out_by_name(cells):
    (dataset,) = learned(pd.DataFrame({"n": [1, 2], "e": cells}))
    assert [name for name, _ in dataset.encoding.left_out] == ["e"]


def test_bounds_and_scalars_of_a_dataset_are_no_data():
    dataset = xr.Dataset(
        {"t": ("time", [1.0, 2.0]), "time_bnds": (("time", "nv"), np.eye(2)), "crs": 0}
    )
    assert seen(dataset).to_dict("list") == {"t": [1, 2]}


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("form", ["array", "dask", "column", "large column", "large frame"])
def test_weights_of_any_scale(scale, form, monkeypatch):
    if "large" in form:
        monkeypatch.setattr(holding, "HELD_CELLS", 0)

    def fit(scale):
        rows, weights = VECTORS, np.full(30, scale)
        if form == "dask":
            rows, weights = da.from_array(rows, (10, 3)), da.from_array(weights, 10)
        elif "column" in form:
            rows, weights = pd.DataFrame(rows).assign(w=weights), "w"
        elif "frame" in form:
            rows = dd.from_pandas(pd.DataFrame(rows), npartitions=2)
        given = {"sample_weight": weights, "target_weight": weights}
        return KMM(**QUICK).fit(rows, X_target=rows + 0.2 * (rows != scale), **given).weights_

    np.testing.assert_allclose(fit(scale), fit(1.0), rtol=1e-6)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary_view()])
def test_views_of_strings(kind, tmp_path):
    table = pa.table({"k": pa.array(["a", "b", None] * 2000, kind)})
    pq.write_table(table, tmp_path / "t.parquet")
    for data in (table, tmp_path / "t.parquet"):
        assert list(seen(data)["k"].fillna("-")) == ["a", "b", "-"] * 2000


def test_runs_and_views_of_lists():
    runs = pa.compute.run_end_encode(pa.array(["a", "a", "b"]))
    views = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_view(pa.int8()))
    found = seen(pa.table({"k": runs, "e": views}))
    assert found.values.tolist() == [["a", 1, 2], ["a", 3, 4], ["b", 5, 6]]


def test_a_lazy_frame_is_streamed(monkeypatch):
    monkeypatch.setattr(frames, "_SPILLED_CELLS", 1)
    monkeypatch.setattr(holding, "HELD_CELLS", 0)
    table = people(900, 0, 0.3)
    sample = opened(pl.from_pandas(table).lazy().filter(pl.col("age") > 45))
    assert len(sample.blocks) > 1 and not sample.blocks.in_memory
    pd.testing.assert_frame_equal(seen(sample), seen(table[table["age"] > 45]))


@pytest.mark.parametrize("form", ["frame", "array", "parquet", "text"])
@pytest.mark.parametrize("order", [1, -1])
def test_float32_beside_float64_has_the_same_values(form, order, tmp_path):
    wide = pd.DataFrame({"x": [0.1, 0.2, 0.3, 0.7]})
    narrow = wide.astype("float32")
    pair = {
        "frame": (wide, narrow),
        "array": (wide.values, narrow.values),
        "parquet": (wide.values, parquet(narrow, tmp_path)),
        "text": (wide.astype(str), narrow.values),
    }[form]
    source, target = learned(*pair[::order])
    np.testing.assert_array_equal(as_frame(source), as_frame(target))
    if form != "text":
        for data in pair:
            np.testing.assert_array_equal(predicted(source.encoding, data), as_frame(source))
