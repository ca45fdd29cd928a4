from functools import partial

import numpy as np
import pytest
from scipy import optimize
from scipy.special import xlogy

from dratio._numerics.solvers import balancing
from dratio._numerics.solvers.balancing import BalancingProblem, Sums
from dratio._numerics.solvers.dense_rows import DenseRows
from dratio._numerics.solvers.link import Link

RNG = np.random.default_rng(0)
FEATURES = np.vstack([RNG.normal(size=(20, 2000)) * 0.6 ** np.arange(20)[:, None], np.ones(2000)])
ANSWER = 0.4 * RNG.normal(size=21)


def sums(features, shares, link, x):
    conjugate, ratio, curvature = link.terms(x @ features)
    hessian = (features * shares * curvature) @ features.T
    return Sums(shares @ conjugate, features @ (shares * ratio), lambda: hessian)


def test_raking_equals_iterative_proportional_fitting():
    table = np.random.default_rng(1).uniform(1, 9, (3, 4))
    rows, columns = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.2, 0.3, 0.4])
    features = np.vstack([np.eye(3).repeat(4, axis=1), np.tile(np.eye(4), 3)])
    shares = table.ravel() / table.sum()
    found = balancing.solve(
        BalancingProblem(partial(sums, features, shares, Link()), np.r_[rows, columns])
    )
    for _ in range(200):
        table *= (rows / table.sum(axis=1))[:, None]
        table *= columns / table.sum(axis=0)
    assert found.converged
    np.testing.assert_allclose(shares * np.exp(found.x @ features), table.ravel(), atol=1e-10)


def test_soft_loose_and_exact_constraints_with_bounds_match_a_general_optimiser():
    features, moments = FEATURES[[0, 1, 2, -1], :40], np.array([0.3, 0.2, -0.1, 1])
    base = np.random.default_rng(2).normal(0, 0.3, 40)
    link = Link(cap=1.8, floor=0.5, log_base=base, quadratic=0.2)
    ridge, tolerances = np.array([0.5, 0, 0, 0]), np.array([0, 0.05, 0, 0])
    means = partial(sums, features, np.full(40, 1 / 40), link)
    found = balancing.solve(BalancingProblem(means, moments, ridge, tolerances))

    def primal(r):
        excess = features[0] @ r / 40 - moments[0]
        return np.mean(xlogy(r, r) - r * base - r + 0.1 * r**2) + excess**2 / (2 * 0.5)

    limits = (moments - tolerances)[1:], (moments + tolerances)[1:]
    rules = [
        optimize.LinearConstraint(*rule) for rule in zip(features[1:] / 40, *limits, strict=True)
    ]
    best = optimize.minimize(
        primal, np.ones(40), method="SLSQP", bounds=[(0.5, 1.8)] * 40, constraints=rules, tol=1e-13
    )
    ratio = link.ratio(found.x @ features)
    assert found.converged and (ratio.min(), ratio.max()) == (0.5, 1.8)
    np.testing.assert_allclose(ratio, best.x, atol=1e-4)


@pytest.mark.parametrize("link", [Link("entropy", 1000.0), Link("l2", 2.0)])
@pytest.mark.parametrize("alpha", [1e-2, 1e-7])
@pytest.mark.parametrize("rows", [2000, 300])
def test_a_rough_hessian_from_a_sample_finds_the_chosen_answer(link, alpha, rows):
    ridge = np.append(np.full(20, alpha), 0.0)
    whole = DenseRows.of(FEATURES, np.full(2000, 1 / 2000), link)
    sample = DenseRows.of(FEATURES[:, :rows], np.full(rows, 1 / rows), link)

    def rough(x):
        return Sums(whole.sums(x).value, whole.sums(x).gradient, sample.sums(x, ridge).hessian)

    problem = BalancingProblem(rough, rough(ANSWER).gradient + ridge * ANSWER, ridge, is_rough=True)
    found = balancing.solve(problem, max_steps=40, decrement=1e-18)
    assert found.converged
    np.testing.assert_allclose(found.x @ FEATURES, ANSWER @ FEATURES, atol=1e-6)


def test_signed_base_weights_find_the_chosen_answer():
    features, answer = FEATURES[-1:].repeat(4, axis=0), np.array([0.9, -0.8, 0.5, -0.3])
    features[:3] = FEATURES[:3]
    shares = np.where(np.arange(2000) % 4, 1.0, -1.0) / 1000
    means = partial(sums, features, shares, Link())
    found = balancing.solve(BalancingProblem(means, means(answer).gradient))
    np.testing.assert_allclose(found.x, answer, atol=1e-8)


def test_constraints_out_of_reach_are_not_solved_and_take_the_blame():
    means = partial(sums, FEATURES[[0, 1, -1]], np.full(2000, 1 / 2000), Link(cap=3.0))
    found = balancing.solve(BalancingProblem(means, np.array([0, 2.0, 1]), largest_cost=np.log(3)))
    assert not found.converged and found.steps < 10 and abs(found.x[1]) > 5 * abs(found.x[0])
