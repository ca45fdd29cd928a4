"""A source whose features would not fit in memory. Each sum over its rows is a read.

A sample, held in memory, gives the start and the Hessians. Only gradients come from all rows.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, Block
from dratio._data.dataset import Dataset
from dratio._data.targets.target import SAMPLE_ROWS, bounded
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._methods.kmm import penalised
from dratio._methods.kmm.penalised import Design, Penalised, Prepared
from dratio._numerics.solvers import dual, quasi

_SAMPLE_CELLS = 2**23
_HESSIAN_ROWS = 2048
_DECREMENT = 1e-10
"""Leaves the weights within about 1e-5 of the optimum. Each further digit would cost a read."""


def sample_rows(size: int) -> int:
    """The rows that are held, with this many features."""
    return max(SAMPLE_ROWS, _SAMPLE_CELLS // size)


def _gradient_sums(design: Design, link: dual.Link, coefficients: Array, block: Block) -> dual.Sums:
    rank, weights = design.features.rank, block.row_weights()
    exact = design.exact(block.rows)
    scores, kernel_part = coefficients[rank:] @ exact, np.zeros(rank)
    for span, values in design.features.basis.tiles(block.rows):
        scores[span] += coefficients[:rank] @ values
        kernel_part += values @ (weights[span] * link.ratio(scores[span]))
    value, ratio, _ = link.terms(scores)
    return dual.Sums(
        float(weights @ value), np.append(kernel_part, exact @ (weights * ratio)), None
    )


def _raw_sums(shared: tuple[Design, dual.Link, Array, bool], block: Block) -> dual.Sums:
    """One block's sums over raw features, which are made again on every read."""
    design, link, coefficients, hessian = shared

    def of_run(span: slice) -> dual.Sums:
        run = block.take(span)
        if hessian:
            return dual.sums(design.raw(run.rows), run.row_weights(), link, coefficients, True)
        return _gradient_sums(design, link, coefficients, run)

    step = _HESSIAN_ROWS if hessian else max(_HESSIAN_ROWS, 2**16 // (len(design.matched) + 1))
    return reduce(dual.add, map(of_run, spans(block.size, step)))


@dataclass
class _StreamedSource:
    source: Dataset
    design: Design
    link: dual.Link
    shares: Array
    curvature: quasi.Curvature
    decrement: float
    last: tuple[Array, dual.Sums] | None = None
    """The latest read, which the check of a solution asks for again."""

    def sums(self, x: Array, hessian: bool) -> dual.Sums:
        if not hessian and self.last is not None and np.array_equal(x, self.last[0]):
            return self.last[1]
        design, mass = self.design, self.source.moments().mass
        shared = given((design, self.link, design.coefficients(x), hessian))
        newton = Reduction("newton", shared, _raw_sums, dual.add, unchanged, 80 * design.size**2)
        raw, square = self.source.scan(newton, light=True), None
        if raw.hessian is not None:
            square = design.whiten(design.whiten(raw.hessian).T) / mass
        self.last = x, dual.Sums(raw.value / mass, design.whiten(raw.gradient) / mass, square)
        return self.last[1]

    def scores(self, xs: Array) -> Array:
        return self.source.apply(self.design.ratio(self.link, xs, np.ones(xs.shape[1])).scores)


def prepare(problem: Penalised, source: Dataset, kernel_means: Array) -> Prepared:
    rows, size = source.count_rows(), problem.design.size
    sample = source.sample(bounded(sample_rows(size), source.layout))
    held = penalised.hold(problem, sample)
    decrement = held.decrement if sample.size >= source.moments().used_rows else _DECREMENT
    shares = source.design_weights() / rows
    whole = _StreamedSource(source, problem.design, problem.link, shares, held.curvature, decrement)
    moments, x = problem.design.moments(kernel_means), np.zeros(size)
    for guide in (penalised.hold(problem, sample.head(SAMPLE_ROWS)), held):
        # A sample needs more penalty than the whole.
        ridge = problem.ridge() * (rows / len(guide.shares)) ** 0.75
        new, _, is_solved = quasi.minimise(guide.sums, guide.curvature, moments, ridge, x, 40, 1e-5)
        x = new if is_solved else x
    return Prepared(problem, whole, x)
