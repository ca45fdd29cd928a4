import tracemalloc

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist

import dratio
from dratio._numerics.kernels import fused, lowrank
from dratio._numerics.kernels.scales import median_distance, moments
from dratio._numerics.kernels.tiles import KERNELS, Kernel
from tests import oracles


def test_bandwidth_is_sigma():
    assert dratio.kernel_mean([0.0], [1.0], bandwidth=2) == pytest.approx(np.exp(-1 / 8), rel=1e-14)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("dtype", ["auto", "float64"])
@pytest.mark.parametrize("d", [1, 10, 70])
def test_sums_match_the_naive_ones(name, dtype, d):
    points, data, _ = oracles.shifted(517, 1301, d)
    weights = np.random.default_rng(1).random(len(data))
    wanted = oracles.kernel(points, data, d**0.5, name) @ weights / weights.sum()
    found = dratio.kernel_mean(points, data, d**0.5, kernel=name, weights=weights, dtype=dtype)
    np.testing.assert_allclose(found, wanted, rtol=1e-6 if dtype == "auto" else 1e-10)


@given(
    n=st.integers(1, 40), m=st.integers(1, 700), d=st.integers(1, 80), chunk=st.integers(20, 700)
)
def test_any_shape_and_chunking(n, m, d, chunk):
    points, data, _ = oracles.shifted(n, m, d)
    found = dratio.kernel_mean(
        points, da.from_array(data, chunks=(chunk, 30)), d**0.5, dtype="float32"
    )
    np.testing.assert_allclose(found, oracles.kernel(points, data, d**0.5).mean(axis=1), rtol=3e-6)


@pytest.mark.parametrize(
    "spread, offset, away", [(1, 1e9, 0), (30, 0, 0), (1e7, 0, 0), (1, 0, 9), (1.5, 0, 0)]
)
def test_auto_keeps_its_digits(spread, offset, away):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(300, 2)) * spread + offset
    data = points[rng.integers(300, size=2000)] + rng.normal(size=(2000, 2)) + away
    wanted = oracles.kernel(points, data, 1.0).mean(axis=1)
    np.testing.assert_allclose(dratio.kernel_mean(points, data), wanted, rtol=1e-6)


def test_an_absurdly_far_row_adds_nothing():
    points, data, _ = oracles.shifted(300, 1000)
    found = dratio.kernel_mean(points, np.vstack([data, np.full(3, 1e60)]), 2.0)
    np.testing.assert_allclose(
        found * 1001, oracles.kernel(points, data, 2.0).sum(axis=1), rtol=1e-6
    )


@pytest.mark.parametrize(
    "kinds",
    [
        (sparse.csr_array, sparse.csc_matrix),
        (np.array, sparse.coo_array),
        (sparse.csr_matrix, np.array),
    ],
)
def test_sparse_rows(kinds):
    points, data, _ = oracles.shifted(40, 90, 12)
    points, data = points * (points > 0.5), data * (data > 0.5)
    points[:, 0] += 1e9
    data[:, 0] += 1e9
    found = dratio.kernel_mean(kinds[0](points), kinds[1](data), 2.0)
    np.testing.assert_allclose(found, oracles.kernel(points, data, 2.0).mean(axis=1), rtol=1e-10)


def test_memory_does_not_follow_the_product():
    points, data, _ = oracles.shifted(500, 100_000, 70)
    basis = Kernel("gaussian", 8.0).at(points)
    basis.sums(data[:10])
    tracemalloc.start()
    basis.sums(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_median_distance():
    rows = oracles.shifted(101)[0]
    assert median_distance(rows) == pytest.approx(np.median(pdist(rows)))
    assert median_distance(np.array([[0.1]] * 8 + [[2.1]] * 2)) == pytest.approx(2)
    assert median_distance(np.full((5, 2), 0.3)) == 1


def test_sparse_and_dense_moments_agree_with_numpy():
    rows = np.maximum(oracles.shifted()[0], 0)
    shares = np.random.default_rng(0).dirichlet(np.ones(len(rows)))
    mean = shares @ rows
    for form in (rows, sparse.csr_array(rows)):
        np.testing.assert_allclose(moments(form, shares), [mean, shares @ (rows - mean) ** 2])


def test_a_low_rank_factor_reports_its_true_error():
    rows, kernel = oracles.shifted(400)[0], Kernel("gaussian", 1.5)
    gram = oracles.kernel(rows, rows, 1.5)
    features = lowrank.random_pivots(kernel, rows, 60, np.random.default_rng(0))
    missed = gram - features.of(rows).T @ features.of(rows)
    assert features.rank == 60
    assert features.error(rows) == pytest.approx(np.trace(missed) / 400, rel=1e-6)
    assert features.error(rows) < 0.01
    exact = lowrank.exact(kernel, rows).of(rows)
    np.testing.assert_allclose(exact.T @ exact, gram, atol=1e-8)


@pytest.mark.parametrize("shape", [fused.AVX2, fused.AVX512], ids=["avx2", "avx512"])
@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-5), ("float64", 1e-11)])
def test_each_processors_shape_gives_the_naive_sums(shape, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(fused, "shape", lambda: shape)
    for n, m, d in [(1, 1, 1), (43, 2101, 7), (16, 64, 64), (9, 50, 70)]:
        points, data, _ = oracles.shifted(n, m, d)
        weights = np.random.default_rng(1).random(m)
        terms = oracles.kernel(points, data, d**0.5) * weights
        basis = Kernel("gaussian", d**0.5).at(points)
        np.testing.assert_allclose(basis.sums(data, weights, dtype), terms.sum(axis=1), tolerance)
        sums, shifts = basis.mean_shifts(data, weights, dtype)
        np.testing.assert_allclose(sums, terms.sum(axis=1), tolerance)
        wanted = terms @ data - terms.sum(axis=1, keepdims=True) * points
        np.testing.assert_allclose(shifts, wanted, atol=tolerance * m)
