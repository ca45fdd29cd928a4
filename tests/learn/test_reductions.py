import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dratio._core.hashing import assign
from dratio._core.records import Block
from dratio._data.dataset import Dataset, Known
from dratio._data.encoding import Encoding
from dratio._engine.blocks import Blocks, Chunks
from dratio._learn.fits import normalising_factor
from dratio._numerics.kernels.tiles import Kernel
from dratio._papers import kliep, ulsif
from dratio._papers.kmm.outcome import paper_bounds
from tests import oracles

ROWS = oracles.shifted(300)[0] + 1e6


def chunked(cuts):
    parts = np.split(ROWS, sorted(cuts))
    blocks = Blocks("rows", Chunks.of_values(parts), list(map(len, parts)))
    return Dataset(Known(blocks), Encoding(3))


@given(cuts=st.sets(st.integers(1, 299), max_size=8))
def test_moments_and_the_sample_do_not_depend_on_the_chunks(cuts):
    sample, found = (data := chunked(cuts)).sample(40), data.moments()
    np.testing.assert_allclose(
        [found.mean, found.variance], [ROWS.mean(axis=0), ROWS.var(axis=0)], rtol=1e-8
    )
    np.testing.assert_array_equal(sample.rows, chunked([]).sample(40).rows)
    np.testing.assert_array_equal(sample.rows, ROWS[sample.numbers])


def test_members_are_even_and_do_not_follow_a_period():
    member = assign(np.arange(2000), 20, 0)
    assert set(np.bincount(member)) == {100}
    assert len(set(member[::20])) > 15


def test_the_papers_bounds():
    central, ensemble = paper_bounds(10, 100, 1600, 16)
    tail = np.sqrt(2 * np.log(40))
    assert central == pytest.approx((1 + tail) * np.sqrt(1 + 1 / 1600))
    assert ensemble == pytest.approx(tail / 8 * np.sqrt(1 + 1 / 100) + np.sqrt(1 + 1 / 1600))


@pytest.mark.parametrize("relative", [0.0, 0.3])
def test_closed_form_leave_one_out_equals_refitting(relative):
    source, target, _ = oracles.shifted(25, 31)
    u, v = (oracles.kernel(target[:6], rows, 1.2) for rows in (source, target))
    losses = []
    for i in range(25):
        a, b = np.delete(u, i, 1), np.delete(v, i, 1)
        square = (1 - relative) * a @ a.T / 24 + relative * b @ b.T / 30 + 0.01 * np.eye(6)
        theta = np.maximum(np.linalg.solve(square, b.mean(axis=1)), 0)
        on_source, on_target = theta @ u[:, i], theta @ v[:, i]
        losses.append((1 - relative) * on_source**2 / 2 + relative * on_target**2 / 2 - on_target)
    basis = Kernel("gaussian", 1.2).at(target[:6])
    found = ulsif.leave_one_out(basis, Block(source), Block(target), relative, np.array([0.01]))
    assert found[0] == pytest.approx(np.mean(losses), rel=1e-9)


def test_kliep_meets_its_optimality_conditions():
    source, target, _ = oracles.shifted()
    values, means = (
        oracles.kernel(target[:30], target, 1.0),
        oracles.kernel(target[:30], source, 1.0).mean(axis=1),
    )
    theta, _ = kliep.likeliest(values, np.full(900, 1 / 900), means, 0)
    pull = (values / (theta @ values)).mean(axis=1) / means
    assert theta @ means == pytest.approx(1, abs=1e-4)
    assert pull.max() < 1 + 1e-3 and pull[theta > 1e-6].min() > 1 - 1e-3


def test_rescaling_respects_the_cap():
    ratio = np.array([0.1, 0.2, 5.0, 50.0])
    assert np.minimum(
        normalising_factor(ratio, np.ones(4), 1.5) * ratio, 1.5
    ).mean() == pytest.approx(1)
    assert normalising_factor(np.array([0, 0, 0, 1.0]), np.ones(4), 2) is None
