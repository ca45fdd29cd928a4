"""The kernel learner, whose distance is learned.

It starts from each column's importance. The mean outer product of the fit's gradient then says in
which directions the ratio changes, and becomes the next metric: so idle columns drop out, and a
difference or a sum of columns is found as one direction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from dratio._core.arrays import spans
from dratio._core.records import Array, Matrix, record
from dratio._learn.basis import known_values, standard_score
from dratio._learn.stack.additive import categories_of, level_terms
from dratio._learn.terms import Additive, ColumnTerm, Curve, Effects, Score
from dratio._learn.training import Training
from dratio._numerics import glm
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.tiles import Basis, Kernel

MOST_INPUTS = 16
_BANDWIDTHS = (2.8, 1.0)  # In coordinates whose total variance is 1.
_METRIC_ROWS = 12_000
_METRIC_RANK = 90
_METRIC_POWER = 0.3
"""At 0.5 the metric would be the gradients' own. Less keeps weak directions in play."""
_LEVEL_ROWS = 30
_GRID = 0.25
"""Landmarks are rounded to this, so that a model holds no row of the data."""
_FARTHEST = 0.5  # Beyond this squared distance, a landmark is no likelier for being farther.


@record
class KernelScore(Score):
    inputs: tuple[ColumnTerm, ...]
    metric: Array
    """The inputs times this are the coordinates in which the kernels are round."""
    bases: tuple[Basis, ...]
    coefficients: tuple[Array, ...]
    rest: Additive

    def points(self, rows: Matrix) -> Array:
        return _stacked(self.inputs, rows) @ self.metric

    def __call__(self, rows: Matrix) -> Array:
        points, total = self.points(rows), self.rest(rows)
        for basis, coefficients in zip(self.bases, self.coefficients, strict=True):
            total += basis.expand(points, coefficients)
        return total


def _stacked(inputs: Sequence[ColumnTerm], rows: Matrix) -> Array:
    return np.column_stack([term(rows) for term in inputs])


def _spread_out(points: Array, uniforms: Array) -> Array:
    """Landmarks, each drawn by its squared distance from those before, as in k-means++."""
    points = np.asfortranarray(np.round(points / _GRID) * _GRID)
    chosen, squares, norms = [], np.full(len(points), _FARTHEST), (points * points).sum(axis=1)
    for uniform in uniforms:
        if (totals := np.cumsum(squares))[-1] < 1e-9:
            break
        chosen.append(at := min(np.searchsorted(totals, uniform * totals[-1]), len(points) - 1))
        np.minimum(squares, norms + norms[at] - 2 * (points @ points[at]), out=squares)
    return points[chosen]


def whitened(parts: Sequence[lowrank.Features], points: Matrix) -> tuple[Array, Array]:
    """The features of several kernels side by side with a column of ones, and their groups."""
    starts = np.cumsum([0, *(part.rank for part in parts)])
    features = np.ones((points.shape[0], starts[-1] + 1), np.float32)
    for part, start in zip(parts, starts, strict=False):
        inverse = solve_triangular(part.lower, np.eye(part.rank), lower=True).T.astype(np.float32)
        for span in spans(points.shape[0], 2048):
            values = np.empty((part.rank, span.stop - span.start), np.float32)
            for down, across, tile in part.basis.exponents(points[span]):
                values[down, across] = part.basis.kernel.apply(np.maximum(tile, -40, out=tile))
            features[span, start : start + part.rank] = values.T @ inverse
    return features, np.repeat(np.arange(len(parts)), np.diff(starts))


def _fit_kernels(
    points: Array, training: Training, named: Array, start: Array, rank: int
) -> tuple[list[Basis], list[Array], glm.Coefficients]:
    rng = np.random.default_rng(training.seed)
    sizes = rank // 3, rank - rank // 3
    spread = _spread_out(points[:2000], rng.random(max(sizes)))
    parts = [
        lowrank.exact(Kernel("gaussian", bandwidth), spread[:size], 1e-3)
        for bandwidth, size in zip(_BANDWIDTHS, sizes, strict=True)
    ]
    features, groups = whitened(parts, points)
    fitted = glm.fit(features, groups, training.response, categories_of(training, named), start)
    weights = [part.coefficients(fitted.dense[groups == i]) for i, part in enumerate(parts)]
    return [part.basis for part in parts], weights, fitted


def _gradients(bases: Sequence[Basis], weights: Sequence[Array], points: Array) -> Array:
    total = np.zeros_like(points)
    for basis, own in zip(bases, weights, strict=True):
        moments = basis.expand(
            points, own[:, None] * np.column_stack([basis.points, np.ones(len(own))])
        )
        total += (moments[:, :-1] - moments[:, -1:] * points) / basis.kernel.bandwidth**2
    return total


def _unit_spread(metric: Array, values: Array) -> Array:
    return metric / max(float(np.sqrt((values[:4000] @ metric).var(axis=0).sum())), 1e-12)


def _inputs(
    training: Training, importance: Array, additive: Additive
) -> tuple[list[ColumnTerm], Array]:
    """Terms of unit variance for the most important columns, and their importances."""
    rows, found = training.rows, list[ColumnTerm]()
    effects = {term.column: term for term in additive.terms if isinstance(term, Effects)}
    missing = {
        term.column for term in additive.terms if isinstance(term, Curve) and term.at_missing
    }
    columns = training.likeliest_columns()
    for column in columns[np.argsort(-importance[columns], kind="stable")].tolist()[
        : 2 * MOST_INPUTS
    ]:
        # A level's effect has seen the rows that it is taken at, so it must rest on many.
        if column in effects and training.response.information > _LEVEL_ROWS * len(
            effects[column].values
        ):
            term = effects[column]
            found.append(replace(term, values=term.values / max(term(rows[:4000]).std(), 1e-9)))
        elif not training.layout.levels[column] and (
            line := standard_score(known_values(rows, column), column)
        ):
            found.append(line)
        if column in missing and training.layout.has_missing[column]:
            found.append(Curve.of_missing(column, 2.0))
    found = found[:MOST_INPUTS]
    return found, importance[[term.column for term in found]]


def _next_metric(score: KernelScore, values: Array) -> Array:
    points = values[:2000] @ score.metric
    slopes = _gradients(score.bases, score.coefficients, points) @ score.metric.T
    if not slopes.any():
        return score.metric
    products = slopes.T @ slopes
    strengths, directions = np.linalg.eigh(0.8 * products + 0.2 * np.diag(products.diagonal()))
    kept = strengths > 1e-4 * strengths.max()
    return _unit_spread(directions[:, kept] * strengths[kept] ** _METRIC_POWER, values)


def fits(training: Training, importance: Array, additive: Additive) -> Iterator[KernelScore]:
    """On many rows a rough fit comes first, which may show that the full one is not worth making.
    There is no fit if no column can serve as an input."""
    inputs, importance = _inputs(training, importance, additive)
    if not inputs:
        return
    values, start = _stacked(inputs, training.rows), additive(training.rows)
    named = np.array([term.column for term in additive.terms if isinstance(term, Effects)], int)

    def fitted(metric: Array, rank: int, used: slice) -> KernelScore:
        points, own = values[used] @ metric, training.take(used)
        bases, weights, found = _fit_kernels(points, own, named, start[used], rank)
        rest = Additive(found.intercept, tuple(level_terms(named, found)))
        return KernelScore(tuple(inputs), metric, tuple(bases), tuple(weights), rest)

    metric = np.diag(np.sqrt(importance / max(importance.max(), 1e-12) + 0.03))
    metric = _unit_spread(metric, values)
    for _ in range(2):
        metric = _next_metric(rough := fitted(metric, _METRIC_RANK, slice(_METRIC_ROWS)), values)
    if training.size > 2 * _METRIC_ROWS:
        yield rough
    rank = int(np.clip(2 * training.response.information**0.5, 120, 240))
    yield fitted(metric, rank, slice(None))
