"""A source whose features would not fit in memory. Each sum over its rows is a read.

A sample, held in memory, gives the start and the Hessians. Only gradients come from all rows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, Block
from dratio._data.dataset import SAMPLE_ROWS, Dataset, bounded, mean_of
from dratio._numerics.solvers.balancing import Sums
from dratio._numerics.solvers.dense_rows import DenseRows
from dratio._numerics.solvers.link import Link
from dratio._papers.kmm import penalised
from dratio._papers.kmm.penalised import FeatureMap, Penalised, Prepared

_SAMPLE_CELLS = 2**23
_RUN = 2048
"""Rows whose features are in memory at once."""
_DECREMENT = 1e-10
"""Leaves the weights within about 1e-5 of the optimum. Each further digit would cost a read."""


def _gradient_sums(shared: tuple[FeatureMap, Link, Array], block: Block) -> Array:
    """The conjugate, and then the gradient in raw features, which are made again on every read."""
    design, link, coefficients = shared
    rank, total = design.features.rank, np.zeros(1 + design.size)
    for run in map(block.take, spans(block.size, max(_RUN, 2**16 // (design.size - rank)))):
        weights, exact = run.row_weights(), design.exact(run.rows)
        scores = coefficients[rank:] @ exact
        for span, values in design.features.basis.tiles(run.rows):
            scores[span] += coefficients[:rank] @ values
            total[1 : rank + 1] += values @ (weights[span] * link.ratio(scores[span]))
        conjugate, ratio, _ = link.terms(scores)
        total[0] += weights @ conjugate
        total[rank + 1 :] += exact @ (weights * ratio)
    return total


def _hessian_sums(shared: tuple[FeatureMap, Link, Array], block: Block) -> Array:
    design, link, coefficients = shared
    total = np.zeros((design.size, design.size))
    for run in map(block.take, spans(block.size, _RUN)):
        raw = design.raw(run.rows)
        raw *= np.sqrt(run.row_weights() * link.terms(coefficients @ raw)[2])
        total += raw @ raw.T
    return total


@dataclass
class _StreamedSource:
    source: Dataset
    design: FeatureMap
    shares: Array
    sample: DenseRows
    last: tuple[Array, Array] | None = None
    """The latest read, which the check of a solution asks for again."""

    def _mean(self, sums: Callable[..., Array], x: Array) -> Array:
        shared = self.design, self.sample.link, self.design.coefficients(x)
        reduction = mean_of("newton", partial(sums, shared), 80 * self.design.size**2)
        return self.source.scan(reduction, light=True)

    def _hessian(self, x: Array, ridge: Array | None) -> Array:
        if ridge is not None:
            return self.sample.sums(x, ridge).hessian()
        return self.design.whiten(self.design.whiten(self._mean(_hessian_sums, x)).T)

    def sums(self, x: Array, ridge: Array | None = None) -> Sums:
        if self.last is None or not np.array_equal(x, self.last[0]):
            self.last = x, self._mean(_gradient_sums, x)
        value, gradient = self.last[1][0], self.design.whiten(self.last[1][1:])
        return Sums(value, gradient, partial(self._hessian, x, ridge))

    def scores(self, x: Array) -> Array:
        return self.source.apply(self.design.ratio(self.sample.link, x, np.ones(1)).scores)


def prepare(problem: Penalised, source: Dataset, kernel_means: Array) -> Prepared:
    rows, size = source.count_rows(), problem.design.size
    sample = source.sample(bounded(max(SAMPLE_ROWS, _SAMPLE_CELLS // size), source.layout))
    held = penalised.hold(problem, sample)
    moments, x = problem.design.moments(kernel_means), np.zeros(size)
    for guide in (penalised.hold(problem, sample.head(SAMPLE_ROWS)), held):
        ridge = problem.ridge() * (rows / len(guide.shares)) ** 0.75  # A sample needs more.
        found = guide.rough_solution(moments, ridge, x)
        x = found.x if found.converged else x
    whole = _StreamedSource(source, problem.design, source.design_weights() / rows, held)
    is_sampled = sample.size < source.moments().used_rows
    return Prepared(problem, whole, x, _DECREMENT if is_sampled else Prepared.decrement)
