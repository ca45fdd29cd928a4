import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from dratio._numerics.solvers import active_set, box
from dratio._numerics.solvers.qp import BoxQP, project, residual
from tests import oracles


def problem_with_answer(seed, side):
    """Choose the optimum and its multipliers, and build kappa from them."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(60, 8))
    gram, upper = oracles.kernel(rows, rows, 2.0), rng.uniform(0.02, 0.05, 60)
    state = rng.integers(3, size=60)
    answer = upper * np.choose(state, [0, rng.uniform(0.1, 0.9, 60), 1])
    total = answer.sum()
    band, level = {
        "inside": ((0.5 * total, 2 * total), 0),
        "low": ((total, 2 * total), 0.05),
        "high": ((0.5 * total, total), -0.05),
        "fixed": ((total, total), 0.02),
    }[side]
    gradient = level + (1 - state) * rng.uniform(0.001, 0.1, 60)
    return BoxQP(gram, upper, *band), gram @ answer - gradient, answer


@pytest.mark.parametrize("solver", ["active_set", "osqp"])
@given(seed=st.integers(0, 1000), side=st.sampled_from(["inside", "low", "high", "fixed"]))
def test_finds_the_chosen_answer(solver, seed, side):
    qp, kappa, answer = problem_with_answer(seed, side)
    solution = box.solve(qp, kappa, solver)
    assert solution.solved
    np.testing.assert_allclose(solution.x, answer, atol=1e-7)


@given(
    d=st.integers(1, 4),
    width=st.sampled_from([0.3, 2, 1000]),
    cap=st.sampled_from([1, 1.5, 2, 1000]),
    tol=st.sampled_from([0, 0.1, 0.9]),
)
def test_active_set_on_singular_matrices_and_tight_caps(d, width, cap, tol):
    source, target, _ = oracles.shifted(80, 200, d, 1.5, d)
    qp = BoxQP(oracles.kernel(source, source, width), np.full(80, cap / 80), 1 - tol, 1 + tol)
    assert (
        box.solve(qp, oracles.kernel(source, target, width).mean(axis=1), "active_set").residual
        < 1e-8
    )


def test_the_check_rejects_wrong_answers():
    qp, kappa, answer = problem_with_answer(0, "fixed")
    assert residual(qp, kappa, answer) < 1e-12
    for wrong in (answer[::-1], 1.001 * answer, np.full(60, 2143289344.0), answer * np.nan):
        assert residual(qp, kappa, wrong) > 1e-6


def test_projection_is_the_nearest_feasible_point():
    v, upper = np.random.default_rng(0).normal(size=8), np.full(8, 0.3)
    wanted = minimize(
        lambda x: ((x - v) ** 2).sum(),
        upper / 2,
        bounds=[(0, 0.3)] * 8,
        constraints={"type": "eq", "fun": lambda x: x.sum() - 1.4},
        tol=1e-12,
    )
    np.testing.assert_allclose(project(v, upper, 1.4, 1.4), wanted.x, atol=1e-6)


def test_a_start_saves_steps_and_changes_nothing():
    qp, kappa, answer = problem_with_answer(1, "inside")
    cold, warm = (active_set.solve(qp, kappa, start, None) for start in (None, answer))
    assert warm[1] == 1 < cold[1]
    np.testing.assert_allclose(warm[0], cold[0], atol=1e-12)


def test_osqp_takes_over_when_the_active_set_fails(monkeypatch):
    qp, kappa, _ = problem_with_answer(2, "high")
    monkeypatch.setitem(box._SOLVERS, "active_set", lambda *_: (np.zeros(60), 1))
    solution = box.solve(qp, kappa)
    assert (solution.solver, solution.solved) == ("osqp", True)
