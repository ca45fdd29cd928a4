"""Penalised kernel mean matching, for a source in memory or in blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from dratio._core.arrays import dense, spans
from dratio._core.records import Array, Block, Matrix, record
from dratio._methods.fits import SMALLEST_RATIO
from dratio._methods.learner import RatioFit
from dratio._methods.members import Answer, Fusion
from dratio._numerics.kernels.lowrank import Features
from dratio._numerics.kernels.tiles import Basis
from dratio._numerics.solvers import dual, osqp, quasi
from dratio._numerics.solvers.qp import TOLERANCE, Solution, stationarity

_QUASI_STEPS = 40


def _exact_part(rows: Matrix, matched: Array, center: Array, spread: Array) -> Array:
    columns = (dense(rows[:, matched]) - center) / spread
    return np.vstack([columns.T, np.ones(rows.shape[0])])


@record
class Design:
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

    def ratio(self, link: dual.Link, xs: Array, shares: Array) -> "KmmRatio":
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
    link: dual.Link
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
    design: Design
    link: dual.Link
    alpha: float
    mean_tol: float
    solver: str
    max_iter: int | None
    dtype: str

    def ridge(self) -> Array:
        return self.alpha * (np.arange(self.design.size) < self.design.features.rank)


class Source(Protocol):
    """The source's rows, as far as the solver needs them."""

    @property
    def shares(self) -> Array: ...
    @property
    def curvature(self) -> quasi.Curvature: ...
    @property
    def decrement(self) -> float:
        """The mean squared error of the scores at which a solve stops."""

    def sums(self, x: Array, hessian: bool) -> dual.Sums: ...
    def scores(self, xs: Array) -> Array: ...


@record
class HeldSource:
    """A source whose features fit in memory."""

    features: Array
    shares: Array
    link: dual.Link
    curvature: quasi.Curvature
    decrement: float = 1e-18

    def sums(self, x: Array, hessian: bool) -> dual.Sums:
        return dual.sums(self.features, self.shares, self.link, x, hessian)

    def scores(self, xs: Array) -> Array:
        return self.features.T @ xs


def hold(problem: Penalised, source: Block) -> HeldSource:
    design = problem.design
    features = np.vstack([design.features.of(source.rows), design.exact(source.rows)])
    features.flags.writeable = False
    shares, link = source.shares(), problem.link
    return HeldSource(features, shares, link, quasi.Curvature.of(features, shares, link))


@dataclass(frozen=True)
class Prepared:
    """A problem, its source, and where every solve starts."""

    problem: Penalised
    source: Source
    start: Array

    def __sizeof__(self) -> int:
        return self.source.__sizeof__() + self.problem.__sizeof__()

    def summarise(self, block: Block) -> Array:
        basis = self.problem.design.features.basis
        return basis.sums(block.rows, block.weights, self.problem.dtype) / block.mass

    def solve(self, kernel_means: Array) -> Answer[Array]:
        ratio, solution = minimise(self, kernel_means)
        return Answer(ratio, solution.x, solution.residual, solution.iterations, solution.solver)

    def moved_to(self, x: Array) -> "Prepared":
        return replace(self, start=x)


def prepare(problem: Penalised, source: Block, pilot: Array | None) -> Prepared:
    """Hold the source's features, and start from the answer for a typical target."""
    cold = Prepared(problem, hold(problem, source), np.zeros(problem.design.size))
    return cold if pilot is None else warmed(cold, cold, pilot)


def warmed(shared: Prepared, guide: Prepared, kernel_means: Array) -> Prepared:
    """Start `shared` from the solution of `guide`, which is the same problem or a smaller one."""
    solution = minimise(guide, kernel_means)[1]
    return shared.moved_to(solution.x) if solution.solved else shared


def _optimise(shared: Prepared, moments: Array, ridge: Array) -> tuple[Array, int]:
    problem, source = shared.problem, shared.source
    if problem.solver == "osqp" and isinstance(source, HeldSource):
        data = source.features, source.shares, moments, ridge
        return osqp.solve_l2(*data, problem.link.cap, problem.max_iter)
    if problem.max_iter is not None:
        return dual.newton(source.sums, moments, ridge, shared.start, problem.max_iter)
    limits = _QUASI_STEPS, source.decrement, TOLERANCE / 2
    x, steps, is_solved = quasi.minimise(
        source.sums, source.curvature, moments, ridge, shared.start, *limits
    )
    if is_solved:
        return x, steps
    x, more = dual.newton(source.sums, moments, ridge, x)
    return x, steps + more


def _check(shared: Prepared, moments: Array, x: Array) -> tuple[Array, float]:
    """The ratio that x gives, and its residual in the primal problem."""
    problem, source, rank = shared.problem, shared.source, shared.problem.design.features.rank
    imbalance = source.sums(x, False).gradient - moments
    # The multiplier of the mean is left out, because the projection sees to that constraint.
    pull = np.concatenate([imbalance[:rank], -problem.alpha * x[rank:-1], [0.0]])
    score, gradient = source.scores(np.column_stack([x, pull])).T
    ratio = problem.link.ratio(score)
    gradient = gradient + problem.alpha * problem.link.slope(ratio)
    band = max(1 - problem.mean_tol, 0.0), 1 + problem.mean_tol
    shares, cap = source.shares, min(problem.link.cap, 1e100)
    stationary = stationarity(shares * ratio, gradient, shares * cap, *band)
    outside = abs(imbalance[-1]) - problem.mean_tol
    return ratio, max(stationary, outside, float(np.abs(imbalance[rank:-1]).max(initial=0.0)))


def minimise(shared: Prepared, kernel_means: Array) -> tuple[Array, Solution]:
    """The ratio at the source's rows, and the dual solution behind it."""
    problem = shared.problem
    moments, ridge = problem.design.moments(kernel_means), problem.ridge()
    if problem.mean_tol == 0:
        x, steps = _optimise(shared, moments, ridge)
    else:
        # A huge ridge on the constant frees the mean. If it leaves the band, hold it at the edge.
        x, steps = _optimise(shared, moments, np.append(ridge[:-1], 1e12))
        gap = shared.source.sums(x, False).gradient[-1] - 1
        if abs(gap) > problem.mean_tol:
            edge = np.append(moments[:-1], 1 + np.sign(gap) * problem.mean_tol)
            x, steps = _optimise(shared, edge, ridge)
    ratio, residual = _check(shared, moments, x)
    return ratio, Solution(x, residual, steps, "osqp" if problem.solver == "osqp" else "newton")


def fitted_ratio(problem: Penalised, fusion: Fusion[Array]) -> KmmRatio:
    xs = np.column_stack([report.state for report in fusion.reports])
    shares = np.array([report.mass for report in fusion.reports]) / fusion.mass
    return problem.design.ratio(problem.link, xs, shares)


def path(
    features: Features, link: dual.Link, alphas: Array, source: Block, target: Block
) -> Iterator[Array]:
    """Rough solutions for two small samples at each alpha, each started from the one before."""
    design = np.vstack([features.of(source.rows), np.ones(source.size)])
    means = features.basis.sums(target.rows, target.shares())
    moments, x = np.append(features.whiten(means), 1.0), np.zeros(len(design))
    rough = np.where(np.abs(design) > 1e-8, design, 0.0).astype(np.float32)  # No denormals
    sums_at = partial(dual.sums, design, source.shares(), link, rough=rough)
    for alpha in alphas:
        ridge = np.append(np.full(features.rank, alpha), 0.0)
        x, _ = dual.newton(sums_at, moments, ridge, x, 20, 1e-5)
        yield x


def unmet_means(shared: Prepared, kernel_means: Array) -> Array:
    """How far each matched mean stays from the target's, in deviations, at the best compromise."""
    design = shared.problem.design
    moments, rank = design.moments(kernel_means), design.features.rank
    x = np.zeros(design.size)
    for softness in (1e-1, 1e-3, 1e-5, 1e-7):
        ridge = np.concatenate([np.full(rank, 1e3), np.full(len(design.matched), softness), [0.0]])
        x, _ = dual.newton(shared.source.sums, moments, ridge, x, 50, 1e-12)
    return np.abs(shared.source.sums(x, False).gradient[rank:-1])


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
