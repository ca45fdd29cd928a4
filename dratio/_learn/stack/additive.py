"""The additive learner: a smooth curve for each number, and an effect for each level."""

from dataclasses import replace

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.records import Array
from dratio._learn import basis
from dratio._learn.basis import ColumnBasis
from dratio._learn.terms import Additive, Effects, Term, level_codes
from dratio._learn.training import Training
from dratio._numerics import glm

_WAVES = 7


def categories_of(training: Training, columns: Array) -> list[tuple[Array, int]]:
    levels = training.layout.levels
    return [(level_codes(column_of(training.rows, c), levels[c]), int(levels[c])) for c in columns]


def level_terms(columns: Array, fitted: glm.Coefficients) -> list[Term]:
    return [Effects(int(c), v) for c, v in zip(columns, fitted.effects, strict=True) if v.any()]


def _curves(training: Training, column: int) -> tuple[ColumnBasis, Array]:
    """A number's functions, and the group of each: the line, the bends or the missing values."""
    ordered = basis.known_values(training.rows, column)
    line = basis.standard_score(ordered, column)
    found = basis.cosines(ordered, column, _WAVES if line else 0, line)
    groups = np.append(np.minimum(np.arange(found.size - 1), 1), 2)
    kept = slice(None if training.layout.has_missing[column] else -1)
    return replace(found, table=found.table[:, kept]), groups[kept]


def fit(training: Training, columns: Array) -> Additive:
    levels = training.layout.levels[columns]
    curves = [_curves(training, int(column)) for column in columns[levels == 0]]
    starts = np.cumsum([0, *(functions.size for functions, _ in curves)])
    features, groups = (
        np.ones((training.size, starts[-1] + 1), np.float32),
        np.empty(starts[-1], int),
    )
    for k, (functions, own) in enumerate(curves):
        features[:, starts[k] : starts[k + 1]] = functions(training.rows)
        groups[starts[k] : starts[k + 1]] = 3 * k + own
    categories = categories_of(training, named := columns[levels > 0])
    fitted = glm.fit(
        features, groups, training.response, categories, candidates=training.layout.columns
    )
    theta = np.split(fitted.dense, starts[1:])
    terms = [found.term(own) for (found, _), own in zip(curves, theta, strict=False) if own.any()]
    return Additive(fitted.intercept, (*terms, *level_terms(named, fitted)))
