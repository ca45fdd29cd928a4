"""A few rows are encoded without a pass over a table, and to the same values."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest

import dratio
from dratio import InputError
from dratio._data import encoder
from tests.data.decoded import learned, opened
from tests.data.people import people

ROWS = people(60, 0, 0.3).assign(e=list(np.eye(60)[:, :2]), dose=np.float32(np.arange(60) / 10))
CELLS = [
    ("age", None),
    ("age", "41.5"),
    ("age", "many"),
    ("age", np.inf),
    ("age", -99),
    ("dose", 0.7),
    ("region", "nowhere"),
    ("region", None),
    ("member", "yes"),
    ("joined", "2020-03-04T05:06:07+02:00"),
    ("joined", datetime.date(2020, 3, 4)),
    ("joined", "4 March 2020"),
    ("e", [1, 2]),
    ("e", [1, 2, 3]),
    ("e", None),
]


@pytest.fixture(scope="module")
def encoding(tmp_path_factory):
    ROWS.to_parquet(path := tmp_path_factory.mktemp("rows") / "t.parquet")
    return learned(dratio.read(path, missing=[-99]))[0].encoding


def outcome(function):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return function(), [str(each.message) for each in caught]
        except InputError as error:
            return str(error)


@pytest.mark.parametrize("name, cell", CELLS)
@pytest.mark.parametrize("count", [1, 12])
def test_the_values_warnings_and_errors_are_those_of_a_table(encoding, name, cell, count):
    rows = [row | {name: cell} for row in ROWS[:count].to_dict("records")]
    wanted = outcome(lambda: encoder.apply(encoding, opened(rows, "input")).collect().rows)
    for data in (rows, pd.DataFrame(rows)):
        np.testing.assert_equal(outcome(lambda data=data: encoder.few_rows(encoding, data)), wanted)


def test_predict_takes_a_dict_records_or_a_series(monkeypatch):
    model = dratio.ULSIF(n_centers=9).fit(ROWS, X_target=ROWS[::2])
    wanted, rows = model.predict(pd.concat([ROWS] * 4))[:3], ROWS[:3].to_dict("records")
    np.testing.assert_allclose(model.predict(ROWS[:3].to_dict("list")), wanted)
    np.testing.assert_allclose(model.predict({k.upper(): v for k, v in rows[0].items()}), wanted[0])
    with pytest.raises(InputError, match="no column 'region'"):
        model.predict({k: v for k, v in rows[0].items() if k != "region"})
    monkeypatch.delattr(encoder, "apply")  # Plain cells need no pass.
    np.testing.assert_allclose(model.predict(rows), wanted)
    for row in (rows[0], ROWS.iloc[0], ROWS[:1]):
        np.testing.assert_allclose(model.predict(row), wanted[:1])
