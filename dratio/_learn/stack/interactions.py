"""Pairs of columns that matter together, added to the additive model.

Trees miss a pair whose columns do nothing alone, since no first split gains. Here every pair gets a
score test against what the additive model left, and those that beat chance are fitted.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.records import Array
from dratio._learn import basis
from dratio._learn.basis import ColumnBasis
from dratio._learn.terms import Additive, Product, Term
from dratio._learn.training import Training
from dratio._numerics import glm

_LEVELS = 15
"""A category takes part by its commonest levels."""
_HEIGHTS = np.array([1.4, 1.0])
"""A number takes part by two cosines of its rank, and by its missing values."""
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


def _contrasts(training: Training, column: int, weights: Array) -> ColumnBasis:
    """A few functions of a column, each with a mean of 0 and some variance."""
    if levels := int(training.layout.levels[column]):
        shares = basis.Grid(column, None, levels + 1).shares(training.rows, weights)
        common = np.argsort(-shares, kind="stable")[:_LEVELS]
        centered = (np.arange(levels + 1)[:, None] == common) - shares[common]
        table = 2 * centered @ np.linalg.eigh((centered.T * shares) @ centered)[1]
        found = ColumnBasis(column, None, levels + 1, table)
    else:
        found = basis.cosines(basis.known_values(training.rows, column), column, len(_HEIGHTS))
        shares = found.shares(training.rows, weights)
        heights = np.append(_HEIGHTS[: found.size - 1], 2.0)
        found = replace(found, table=found.table * heights).centered(shares)
    return replace(found, table=found.table[:, shares @ found.table**2 > 4 * _LEAST_VARIANCE])


def _evidence(bases: Sequence[ColumnBasis], training: Training, score: Array) -> Array:
    """For each two columns, twice the log of the Bayes factor for the products of their bases."""
    response = training.response.in_units_of(training.response.dispersion(score))
    descent, curvature = (terms.astype(np.float32) for terms in response.newton_terms(score))
    values = np.hstack([functions(training.rows) for functions in bases])
    squares = values * values
    each = glm.evidence(
        (values.T * descent) @ values, (squares.T * curvature) @ squares, _VARIANCES
    )
    starts = np.cumsum([0, *(functions.size for functions in bases[:-1])])
    return np.asarray(np.add.reduceat(np.add.reduceat(each, starts, 1), starts, 2).max(axis=0))


def _likely_pairs(
    training: Training, columns: Array, score: Array
) -> list[tuple[ColumnBasis, ColumnBasis]]:
    """The bases of each pair that beats chance, the smaller first."""
    head = training.take(slice(_BASIS_ROWS))
    _, curvature = head.response.newton_terms(score[:_BASIS_ROWS])
    bases = [_contrasts(head, int(column), curvature / curvature.sum()) for column in columns]
    bases = sorted((found for found in bases if found.size), key=lambda found: found.size)
    if len(bases) < 2:
        return []
    width = sum(found.size for found in bases)
    tested = training.take(slice(max(_LEAST_TEST_ROWS, _TEST_CELLS // width)))
    firsts, seconds = np.triu_indices(len(bases), 1)
    evidence = _evidence(bases, tested, score[: tested.size])[firsts, seconds]
    best = np.argsort(-evidence, kind="stable")[:_MOST_PAIRS]
    pairs, room = [], _MOST_FEATURES
    for k in best[evidence[best] > 2 * np.log(len(evidence)) + _MARGIN]:
        first, second = bases[firsts[k]], bases[seconds[k]]
        if first.size * second.size <= room:
            pairs.append((first, second))
            room -= first.size * second.size
    return pairs


def added(additive: Additive, training: Training, columns: Array) -> Additive:
    """The model with a product term for each pair of these columns that it needs.

    Their columns' own effects were fitted without the pairs in view, so those may move too.
    """
    training = training.take(slice(_FIT_ROWS))
    score = additive(training.rows)
    if not (pairs := _likely_pairs(training, columns, score)):
        return additive
    alone = {functions.column: functions for pair in pairs for functions in pair}
    values = {column: functions(training.rows) for column, functions in alone.items()}
    blocks = [values[a.column][:, :, None] * values[b.column][:, None, :] for a, b in pairs]
    blocks = [*(block.reshape(training.size, -1) for block in blocks), *values.values()]
    groups = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    features = np.column_stack([*blocks, np.ones(training.size, np.float32)])
    fitted = glm.fit(features, groups, training.response, offset=score)
    theta = [fitted.dense[groups == k] for k in range(len(blocks))]
    terms: list[Term] = []
    for (first, second), own in zip(pairs, theta, strict=False):
        rows = zip(np.eye(first.size), own.reshape(first.size, -1), strict=True)
        terms += [Product(first.term(unit), second.term(row)) for unit, row in rows if row.any()]
    singles = zip(alone.values(), theta[len(pairs) :], strict=True)
    terms += [functions.term(own) for functions, own in singles if own.any()]
    return Additive(additive.intercept + fitted.intercept, (*additive.terms, *terms))
