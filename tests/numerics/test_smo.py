import numpy as np
import pytest

from dratio._numerics.solvers import box, smo
from dratio._numerics.solvers.qp import BoxQP
from tests import oracles

Z = oracles.shifted(150, d=2)[0] * 2
Q = oracles.kernel(Z, Z, 0.5**0.5)
C = 4 * oracles.kernel(Z, Z, 0.5).mean(axis=1)
UNIFORM = np.full(150, 1 / 150)


@pytest.mark.parametrize("cache_bytes", [2**27, 0])
@pytest.mark.parametrize(
    "c", [C, 1.5 * C, C - 0.01 * np.linspace(0, 1, 150)], ids=["ise", "l1", "l0"]
)
def test_agrees_with_osqp_on_convex_problems(c, cache_bytes, monkeypatch):
    monkeypatch.setattr(smo, "_CACHE_BYTES", cache_bytes)
    ours = smo.Smo(Z).solve(c, UNIFORM, 0.0, 1e-9).x
    theirs = box.solve(BoxQP(2 * Q, np.ones(150), 1, 1), c, "osqp").x
    assert ours @ Q @ ours - c @ ours == pytest.approx(theirs @ Q @ theirs - c @ theirs, abs=1e-8)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_leaves_a_saddle_for_a_local_minimum():
    c, shifted = 2 * Q @ UNIFORM, Q - 0.2 * np.eye(150)
    a = smo.Smo(Z).solve(c, UNIFORM, 0.2, 1e-9).x
    gradient, used = 2 * shifted @ a - c, a > 0
    assert used.sum() < 75 and a.min() >= 0
    assert gradient[used].max() - gradient.min() < 1e-8
    assert (Q - np.eye(150))[np.ix_(used, used)].max() <= 0.8  # No pair has negative curvature.


def test_a_warm_start_takes_no_steps():
    solver = smo.Smo(Z)
    first = solver.solve(C, UNIFORM, 0.0, 1e-7)
    assert solver.solve(C, first.x, 0.0, 2e-7).iterations == 0 < first.iterations
