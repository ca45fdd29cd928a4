"""Penalised kernel mean matching, for a source in memory or in blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Block, Matrix, record
from dratio._learn.fits import SMALLEST_RATIO
from dratio._learn.learner import RatioFit
from dratio._numerics.kernels.lowrank import Features
from dratio._numerics.kernels.tiles import Basis
from dratio._numerics.solvers import balancing, osqp
from dratio._numerics.solvers.balancing import BalancingProblem, Sums
from dratio._numerics.solvers.dense_rows import DenseRows
from dratio._numerics.solvers.link import Link
from dratio._numerics.solvers.qp import TOLERANCE, QPSolution, stationarity
from dratio._papers.members import Fusion, MemberSolution

_ROUGH_STEPS = 40


def _exact_part(rows: Matrix, matched: Array, center: Array, spread: Array) -> Array:
    columns = (dense(rows[:, matched]) - center) / spread
    return np.vstack([columns.T, np.ones(rows.shape[0])])


@record
class FeatureMap:
    """A row's features: the kernel's, then the columns to match exactly, then a constant.

    The matched columns are centred on the target's means, so their moments are zero.
    """

    features: Features
    matched: Array
    center: Array
    spread: Array

    @property
    def size(self) -> int:
        return self.features.rank + len(self.matched) + 1

    def raw(self, rows: Matrix) -> Array:
        """Features x rows, before whitening."""
        return np.vstack([self.features.basis.matrix(rows), self.exact(rows)])

    def exact(self, rows: Matrix) -> Array:
        """The matched columns and the constant, as features x rows."""
        return _exact_part(rows, self.matched, self.center, self.spread)

    def whiten(self, raw: Array) -> Array:
        rank = self.features.rank
        return np.concatenate([self.features.whiten(raw[:rank]), raw[rank:]])

    def coefficients(self, x: Array) -> Array:
        """The weights on raw features that give the same scores as x on whitened ones."""
        rank = self.features.rank
        return np.concatenate([self.features.coefficients(x[:rank]), x[rank:]])

    def moments(self, kernel_means: Array) -> Array:
        return self.whiten(np.concatenate([kernel_means, np.zeros(len(self.matched)), [1.0]]))

    def ratio(self, link: Link, xs: Array, shares: Array) -> "KmmRatio":
        """The fit whose members have the columns of `xs` for their solutions."""
        columns = self.matched, self.center, self.spread
        return KmmRatio(self.features.basis, *columns, link, self.coefficients(xs), shares)


@record
class KmmRatio(RatioFit):
    """The fitted ratio: a mixture over members, each with a column of raw coefficients."""

    basis: Basis
    matched: Array
    center: Array
    spread: Array
    link: Link
    coefficients: Array
    shares: Array

    def scores(self, rows: Matrix) -> Array:
        kernel_part = self.basis.expand(rows, self.coefficients[: self.basis.size])
        exact = _exact_part(rows, self.matched, self.center, self.spread)
        return kernel_part + exact.T @ self.coefficients[self.basis.size :]

    def __call__(self, rows: Matrix) -> Array:
        out = np.empty(rows.shape[0])
        for span in spans(len(out), max(64, 2**20 // len(self.shares))):
            out[span] = self.link.ratio(self.scores(rows[span])) @ self.shares
        return np.clip(out, SMALLEST_RATIO, self.link.cap)


@record
class Penalised:
    design: FeatureMap
    link: Link
    alpha: float
    mean_tol: float
    solver: str
    max_iter: int | None
    dtype: str

    def ridge(self) -> Array:
        return self.alpha * (np.arange(self.design.size) < self.design.features.rank)


class Source(Protocol):
    """The source's rows, as far as the solver needs them. `DenseRows` is one."""

    @property
    def shares(self) -> Array: ...
    def sums(self, x: Array, ridge: Array | None = None) -> Sums: ...
    def scores(self, x: Array) -> Array: ...


def hold(problem: Penalised, source: Block) -> DenseRows:
    design = problem.design
    features = np.vstack([design.features.of(source.rows), design.exact(source.rows)])
    features.flags.writeable = False
    return DenseRows.of(features, source.shares(), problem.link)


@dataclass(frozen=True)
class Prepared:
    """A problem, its source, and where every solve starts."""

    problem: Penalised
    source: Source
    start: Array
    decrement: float = 1e-18
    """The mean squared error of the scores at which a solve stops."""

    def __sizeof__(self) -> int:
        return self.source.__sizeof__() + self.problem.__sizeof__()

    def summarise(self, block: Block) -> Array:
        basis = self.problem.design.features.basis
        return basis.sums(block.rows, block.weights, self.problem.dtype) / block.mass

    def solve(self, kernel_means: Array) -> MemberSolution[Array]:
        ratio, solution = minimise(self, kernel_means)
        return MemberSolution(
            ratio, solution.x, solution.residual, solution.iterations, solution.solver
        )

    def moved_to(self, x: Array) -> "Prepared":
        return replace(self, start=x)


def prepare(problem: Penalised, source: Block, pilot: Array | None) -> Prepared:
    """Hold the source's features, and start from the answer for a typical target."""
    cold = Prepared(problem, hold(problem, source), np.zeros(problem.design.size))
    if pilot is not None and (solution := minimise(cold, pilot)[1]).solved:
        return cold.moved_to(solution.x)
    return cold


def _optimise(shared: Prepared, moments: Array, ridge: Array) -> tuple[Array, int]:
    """Rough Hessians nearly always do. Exact ones finish the rest, and any fit with a max_iter."""
    problem, source, x, steps = shared.problem, shared.source, shared.start, 0
    if problem.solver == "osqp" and isinstance(source, DenseRows):
        data = source.features, source.shares, moments, ridge
        return osqp.solve_l2(*data, float(problem.link.cap), problem.max_iter)
    limits = TOLERANCE / 10, shared.decrement
    if problem.max_iter is None:
        rough = BalancingProblem(partial(source.sums, ridge=ridge), moments, ridge, is_rough=True)
        found = balancing.solve(rough, x, _ROUGH_STEPS, *limits)
        x, steps = found.x, found.steps
        if found.converged:
            return x, steps
    found = balancing.solve(
        BalancingProblem(source.sums, moments, ridge), x, problem.max_iter or 200, *limits
    )
    return found.x, steps + found.steps


def _check(shared: Prepared, moments: Array, x: Array) -> tuple[Array, float]:
    """The ratio that x gives, and its residual in the primal problem."""
    problem, source, rank = shared.problem, shared.source, shared.problem.design.features.rank
    imbalance = source.sums(x).gradient - moments
    # The multiplier of the mean is left out, because the projection sees to that constraint.
    kernel_gradient = np.concatenate([imbalance[:rank], -problem.alpha * x[rank:-1], [0.0]])
    score, gradient = source.scores(np.column_stack([x, kernel_gradient])).T
    ratio = problem.link.ratio(score)
    gradient = gradient + problem.alpha * problem.link.derivative(ratio)
    band = max(1 - problem.mean_tol, 0.0), 1 + problem.mean_tol
    shares, cap = source.shares, np.minimum(problem.link.cap, 1e100)
    stationary = stationarity(shares * ratio, gradient, shares * cap, *band)
    outside = abs(imbalance[-1]) - problem.mean_tol
    return ratio, max(stationary, outside, float(np.abs(imbalance[rank:-1]).max(initial=0.0)))


def minimise(shared: Prepared, kernel_means: Array) -> tuple[Array, QPSolution]:
    """The ratio at the source's rows, and the dual solution behind it."""
    problem = shared.problem
    moments, ridge = problem.design.moments(kernel_means), problem.ridge()
    if problem.mean_tol == 0:
        x, steps = _optimise(shared, moments, ridge)
    else:
        # A huge ridge on the constant frees the mean. If it leaves the band, hold it at the edge.
        x, steps = _optimise(shared, moments, np.append(ridge[:-1], 1e12))
        excess = shared.source.sums(x).gradient[-1] - 1
        if abs(excess) > problem.mean_tol:
            edge = np.append(moments[:-1], 1 + np.sign(excess) * problem.mean_tol)
            x, steps = _optimise(shared, edge, ridge)
    ratio, residual = _check(shared, moments, x)
    return ratio, QPSolution(x, residual, steps, "osqp" if problem.solver == "osqp" else "newton")


def fitted_ratio(problem: Penalised, fusion: Fusion[Array]) -> KmmRatio:
    xs = np.column_stack([report.state for report in fusion.reports])
    shares = np.array([report.mass for report in fusion.reports]) / fusion.mass
    return problem.design.ratio(problem.link, xs, shares)


def path(
    features: Features, link: Link, alphas: Array, source: Block, target: Block
) -> Iterator[Array]:
    """Rough solutions for two small samples at each alpha, each started from the one before."""
    rows = np.vstack([features.of(source.rows), np.ones(source.size)])
    moments = np.append(features.whiten(features.basis.sums(target.rows, target.shares())), 1.0)
    return DenseRows.of(rows, source.shares(), link).path(moments, alphas)


def smallest_alpha(keeps_enough: Callable[[float], bool], start: float) -> float | None:
    """The smallest alpha from 1e-8 to 1e4 that passes, to within 1%. None if none does."""
    low = high = start
    while not keeps_enough(high):
        if high >= 1e4:
            return None
        low, high = high, high * 10
    while low == high and high > 1e-8:
        low = max(high / 10, 1e-8)
        if keeps_enough(low):
            high = low
    while high > 1.01 * low:
        middle = float(np.sqrt(low * high))
        low, high = (low, middle) if keeps_enough(middle) else (middle, high)
    return high
