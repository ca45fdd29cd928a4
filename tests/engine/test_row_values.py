"""Values that stay beside their chunks give what NumPy gives for the whole array."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dratio._engine import indexing, summaries
from dratio._engine.row_values import RowValues, chunks_of, gathered, kept, of_chunks
from dratio._engine.streams import Cursor

SIZES = st.lists(st.integers(0, 30), min_size=1, max_size=6).filter(lambda sizes: sum(sizes) > 3)
CALCULATIONS = [
    lambda x, y: (x.sum(), x.min(), x.max(), x.mean(), x @ x, x @ y, x.argmax(), y.argmin()),
    lambda x, y: (x.sum(), (x / 4.0).max(), (x * 3) @ (x * 3), np.ptp(x), np.count_nonzero(y)),
    lambda x, y: np.where(x > 0, np.exp(x), y).clip(0, 2),
    lambda x, y: (x * y)[y > 0],
    lambda x, y: (x[y > 0].sum(), (x > 9).any(), (x < 9).all(), np.average(x, weights=1 + y)),
    lambda x, y: np.bincount(y.astype(int), x, 5),
    lambda x, y: np.column_stack([x, y])[:, 1],
    lambda x, y: np.column_stack([x, y]).mean(axis=0),
    lambda x, y: x[np.array([3, 0, 3])],
    lambda x, y: np.unique(y),
    lambda x, y: np.isin(y, np.arange(2, len(y) + 2)),
    lambda x, y: np.median(x),
    lambda x, y: indexing.placed(y > 1, x[y > 1]),
    lambda x, y: indexing.appended(x, np.ones(2)),
    lambda x, y: indexing.looked_up(np.arange(5) ** 2, y.astype(int)),
    lambda x, y: summaries.largest(y, 3),
    lambda x, y: summaries.smallest_distinct(y, 2),
    lambda x, y: summaries.quantiles(x, [0, 0.3, 0.5, 1]),
]


def lazy(values, sizes):
    return of_chunks(chunks_of(values, sizes), sizes, values[:0])


@settings(max_examples=8)
@given(SIZES)
def test_calculations_agree_with_numpy_however_the_rows_are_cut(sizes):
    rng = np.random.default_rng(sizes)
    x, y = rng.normal(size=sum(sizes)), 1.0 * rng.integers(4, size=sum(sizes))
    for number, calculation in enumerate(CALCULATIONS):
        found = gathered(calculation(kept(lazy(x, sizes)), lazy(y, sizes[::-1])))
        np.testing.assert_allclose(found, calculation(x, y), 1e-12, 1e-12, err_msg=str(number))


@pytest.mark.parametrize("ties", [False, True])
def test_a_weighted_quantile_is_exact_without_a_sort_of_all_rows(monkeypatch, ties):
    monkeypatch.setattr(summaries, "_MOST_SORTED", 20)
    monkeypatch.setattr(summaries, "_CUTS", 5)
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=900).round(0 if ties else 9), rng.integers(3, size=900) / 1
    found = summaries.Distribution(lazy(values, [400, 0, 500]), lazy(weights, [400, 0, 500]))
    repeated = np.sort(np.repeat(values, weights.astype(int)))
    for rank in (0, 17, 450, len(repeated) - 1):
        assert found.at(rank + 0.5) == repeated[rank]


def test_they_are_handed_out_in_order_and_pickled_as_an_array():
    values = 2 * lazy(np.arange(10.0), [3, 0, 7])
    assert isinstance(values, RowValues)
    cursor = Cursor(values)
    assert [cursor.take(n).tolist() for n in (2, 0, 3)] == [[0, 2], [], [4, 6, 8]]
    assert pickle.loads(pickle.dumps(values)).tolist() == list(range(0, 20, 2))
