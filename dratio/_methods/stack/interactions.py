"""Pairs of columns that matter together, added to the additive model.

Trees miss a pair whose columns do nothing alone, since no first split gains. Here every pair gets a
score test against what the additive model left, and those that beat chance are fitted.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from dratio._core.records import Array
from dratio._methods.stack import logistic
from dratio._methods.stack.additive import Additive, Effects, Factor, Product
from dratio._methods.stack.coordinates import Coordinate, column_of, rank
from dratio._methods.stack.logistic import level_codes
from dratio._methods.stack.training import Training

_Bases: TypeAlias = tuple[list[Factor], list[Factor]]

_LEVELS = 15
"""A category takes part by its commonest levels."""
_WAVE_HEIGHTS = (1.4, 0.5)
"""A number takes part by a slope and a fainter bend, both bounded, and by its gaps."""
_LEAST_VARIANCE = 1e-3
_BASIS_ROWS = 4000
_TEST_CELLS = 2**21
_LEAST_TEST_ROWS = 10_000
_FIT_ROWS = 100_000
_MOST_PAIRS = 12
_MOST_FEATURES = 500
_VARIANCES = 10 ** np.arange(-3, 0.6, 0.5)
_MARGIN = 2.0
"""The evidence that a pair needs, beyond what the best of so many has by chance."""


def _curves(training: Training, column: int, shares: Array) -> list[Factor]:
    """Functions of a number, each with a mean of 0. A constant has none."""
    gap_share = float(shares @ np.isnan(column_of(training.rows, column)))
    if 1 - gap_share < _LEAST_VARIANCE:
        return []
    ranks, found = rank(training.rows, column), list[Factor]()
    for wave, height in enumerate(_WAVE_HEIGHTS, 1):
        if wave < len(ranks.knots):
            curve = replace(ranks, values=height * np.cos(wave * np.pi * ranks.values))
            mean = shares @ curve(training.rows) / (1 - gap_share)
            found.append(replace(curve, values=curve.values - mean))
    if gap_share > _LEAST_VARIANCE:
        known = np.full(len(ranks.knots), -2 * gap_share)
        found.append(replace(ranks, values=known, at_gaps=2 * (1 - gap_share)))
    return found


def _contrasts(training: Training, column: int, shares: Array) -> list[Factor]:
    """Uncorrelated effects of the levels, each with a mean of 0."""
    levels = int(training.layout.levels[column])
    counts = np.bincount(level_codes(column_of(training.rows, column), levels), shares, levels + 1)
    common = np.argsort(-counts, kind="stable")[:_LEVELS]
    centered = (np.arange(levels + 1)[:, None] == common) - counts[common]
    variances, directions = np.linalg.eigh((centered.T * counts) @ centered)
    return [Effects(column, 2 * centered @ d) for d in directions.T[variances > _LEAST_VARIANCE]]


def _factors(training: Training, column: int, shares: Array) -> list[Factor]:
    make = _contrasts if training.layout.levels[column] else _curves
    return make(training, column, shares)


def _values(factors: Sequence[Factor], training: Training) -> Array:
    return np.array([factor(training.rows) for factor in factors], np.float32).T


def _evidence(bases: Sequence[list[Factor]], training: Training, score: Array) -> Array:
    """For each two columns, twice the log of the Bayes factor for the products of their bases."""
    pull, curvature = logistic.newton_terms(training.labels, score, score)
    values = _values([factor for basis in bases for factor in basis], training)
    sums = (values.T * pull.astype(np.float32)) @ values
    curvatures = (values.T**2 * curvature.astype(np.float32)) @ values**2
    spread = 1 + _VARIANCES[:, None, None] * curvatures
    each = _VARIANCES[:, None, None] * sums**2 / spread - np.log(spread)
    starts = np.cumsum([0, *map(len, bases[:-1])])
    return np.asarray(np.add.reduceat(np.add.reduceat(each, starts, 1), starts, 2).max(axis=0))


def _likely_pairs(training: Training, columns: Array, score: Array) -> list[_Bases]:
    """The bases of each pair that beats chance, the smaller first."""
    head, at_head = training.take(slice(_BASIS_ROWS)), score[:_BASIS_ROWS]
    _, curvature = logistic.newton_terms(head.labels, at_head, at_head)
    bases = [_factors(head, int(column), curvature / curvature.sum()) for column in columns]
    bases = sorted(filter(None, bases), key=len)
    if len(bases) < 2:
        return []
    tested = training.take(slice(max(_LEAST_TEST_ROWS, _TEST_CELLS // sum(map(len, bases)))))
    firsts, seconds = np.triu_indices(len(bases), 1)
    evidence = _evidence(bases, tested, score[: tested.size])[firsts, seconds]
    best = np.argsort(-evidence, kind="stable")[:_MOST_PAIRS]
    pairs, room = [], _MOST_FEATURES
    for k in best[evidence[best] > 2 * np.log(len(evidence)) + _MARGIN]:
        first, second = bases[firsts[k]], bases[seconds[k]]
        if len(first) * len(second) <= room:
            pairs.append((first, second))
            room -= len(first) * len(second)
    return pairs


def _alone(pairs: Sequence[_Bases]) -> list[_Bases]:
    """Each of their columns, paired with 1. Its own effect was fitted without the pair in view."""
    bases = {basis[0].column: basis for pair in pairs for basis in pair}
    return [([Coordinate(c, np.zeros(1), np.ones(1), 1.0)], basis) for c, basis in bases.items()]


def _combined(basis: Sequence[Factor], coefficients: Array) -> Factor:
    """The weighted sum of one column's factors."""
    total = replace(basis[0], values=coefficients @ [factor.values for factor in basis])
    if isinstance(total, Coordinate):
        at_gaps = [factor.at_gaps for factor in basis if isinstance(factor, Coordinate)]
        return replace(total, at_gaps=float(coefficients @ at_gaps))
    return total


def _products(first: Sequence[Factor], second: Sequence[Factor], training: Training) -> Array:
    products = _values(first, training)[:, :, None] * _values(second, training)[:, None, :]
    return products.reshape(training.size, -1)


def added(additive: Additive, training: Training, columns: Array) -> Additive:
    """The model with a product term for each pair of these columns that it needs."""
    training = training.take(slice(_FIT_ROWS))
    score = additive(training.rows)
    if not (pairs := _likely_pairs(training, columns, score)):
        return additive
    pairs += _alone(pairs)
    blocks = [_products(first, second, training) for first, second in pairs]
    groups = np.repeat(np.arange(len(pairs)), [block.shape[1] for block in blocks])
    features = np.column_stack([*blocks, np.ones(training.size, np.float32)])
    fitted = logistic.fit(features, groups, training.labels, offset=score)
    terms = list(additive.terms)
    for k, (first, second) in enumerate(pairs):
        table = fitted.coefficients[groups == k].reshape(len(first), len(second))
        for factor, row in zip(first, table, strict=True):
            if row.any():
                terms.append(Product(factor, _combined(second, row)))
    return Additive(additive.intercept + fitted.intercept, tuple(terms))
