"""Pairs of columns that matter together, added to the additive model.

Trees miss a pair whose columns do nothing alone, since no first split gains. Here every pair gets a
score test against what the additive model left, and those that beat chance are fitted.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.records import Array
from dratio._methods.stack import logistic
from dratio._methods.stack.additive import Additive, Effects, Factor, Product
from dratio._methods.stack.coordinates import column_of, rank
from dratio._methods.stack.logistic import level_codes
from dratio._methods.stack.training import Training

_LEVELS = 15
"""A category takes part by its commonest levels."""
_TEST_CELLS = 2**21
_FIT_ROWS = 100_000
_MOST_PAIRS = 12
_MOST_FEATURES = 250
_VARIANCES = 10 ** np.arange(-3, 0.6, 0.5)
_MARGIN = 2.0
"""The evidence that a pair needs, beyond what the best of so many has by chance."""


def _curves(training: Training, column: int, shares: Array) -> list[Factor]:
    """A rising curve and a fainter bend. Both are bounded, so their products cannot blow up."""
    ranks, found = rank(training.rows, column), list[Factor]()
    for wave, height in ((1, 1.4), (2, 0.5))[: len(ranks.knots) - 1]:
        curve = replace(ranks, values=height * np.cos(wave * np.pi * ranks.values))
        found.append(replace(curve, values=curve.values - shares @ curve(training.rows)))
    return found


def _contrasts(training: Training, column: int, shares: Array) -> list[Factor]:
    """Uncorrelated effects of the levels, each with a mean of 0."""
    levels = int(training.layout.levels[column])
    counts = np.bincount(level_codes(column_of(training.rows, column), levels), shares, levels + 1)
    common = np.argsort(-counts, kind="stable")[:_LEVELS]
    centered = (np.arange(levels + 1)[:, None] == common) - counts[common]
    variances, directions = np.linalg.eigh((centered.T * counts) @ centered)
    return [Effects(column, 2 * centered @ d) for d in directions.T[variances > 1e-3]]


def _factors(training: Training, column: int, shares: Array) -> list[Factor]:
    if training.layout.levels[column]:
        return _contrasts(training, column, shares)
    is_known = ~np.isnan(column_of(training.rows[:2000], column))
    return _curves(training, column, shares) if is_known.any() else []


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


def _likely_pairs(
    training: Training, columns: Array, score: Array
) -> list[tuple[list[Factor], list[Factor]]]:
    """The bases of each pair that beats chance, the smaller first."""
    head = training.take(slice(4000))
    shares = logistic.newton_terms(head.labels, *[score[: head.size]] * 2)[1]
    bases = [_factors(head, int(column), shares / shares.sum()) for column in columns]
    bases = sorted(filter(None, bases), key=len)
    if len(bases) < 2:
        return []
    tested = training.take(slice(max(10_000, _TEST_CELLS // sum(map(len, bases)))))
    firsts, seconds = np.triu_indices(len(bases), 1)
    evidence = _evidence(bases, tested, score[: tested.size])[firsts, seconds]
    best = np.argsort(-evidence, kind="stable")[:_MOST_PAIRS]
    best = best[evidence[best] > 2 * np.log(len(evidence)) + _MARGIN]
    pairs = [(bases[firsts[k]], bases[seconds[k]]) for k in best]
    ends = np.cumsum([len(first) * len(second) for first, second in pairs])
    return pairs[: np.searchsorted(ends, _MOST_FEATURES, "right")]


def _combined(basis: Sequence[Factor], coefficients: Array) -> Factor:
    return replace(basis[0], values=coefficients @ [factor.values for factor in basis])


def added(additive: Additive, training: Training, columns: Array) -> Additive:
    """The model with a product term for each pair of these columns that it needs."""
    training = training.take(slice(_FIT_ROWS))
    score = additive(training.rows)
    if not (pairs := _likely_pairs(training, columns, score)):
        return additive
    blocks = [
        np.einsum("ni,nj->nij", *(_values(basis, training) for basis in pair)).reshape(
            training.size, -1
        )
        for pair in pairs
    ]
    groups = np.repeat(np.arange(len(pairs)), [block.shape[1] for block in blocks])
    features = np.column_stack([*blocks, np.ones(training.size, np.float32)])
    fitted = logistic.fit(features, groups, training.labels, offset=score)
    products = [
        Product(factor, _combined(second, row))
        for k, (first, second) in enumerate(pairs)
        for factor, row in zip(
            first, fitted.coefficients[groups == k].reshape(len(first), -1), strict=True
        )
        if row.any()
    ]
    return Additive(additive.intercept + fitted.intercept, (*additive.terms, *products))
