"""The additive learner: a smooth curve for each number, and an effect for each level.

A number with a few whole values gets both, since its values may be codes.
"""

from dataclasses import replace

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.records import Array
from dratio._learn import basis
from dratio._learn.basis import ColumnBasis
from dratio._learn.terms import Additive, Curve, Effects, Term, level_codes
from dratio._learn.training import Training
from dratio._numerics import glm

_WAVES = 7
_MOST_CODES, _ROWS_A_CODE = 256, 5


def categories_of(training: Training, columns: Array) -> list[tuple[Array, int]]:
    levels = training.layout.levels
    return [(level_codes(column_of(training.rows, c), levels[c]), int(levels[c])) for c in columns]


def level_terms(columns: Array, fitted: glm.Coefficients) -> list[Term]:
    return [Effects(int(c), v) for c, v in zip(columns, fitted.effects, strict=False) if v.any()]


def _curves(training: Training, column: int) -> tuple[ColumnBasis, Array]:
    """A number's functions, and the group of each: the line, the bends or the missing values."""
    ordered = basis.known_values(training.rows, column)
    line = basis.standard_score(ordered, column)
    found = basis.cosines(ordered, column, _WAVES if line else 0, line)
    groups = np.append(np.minimum(np.arange(found.size - 1), 1), 2)
    kept = slice(None if training.layout.has_missing[column] else -1)
    return replace(found, table=found.table[:, kept]), groups[kept]


def _codes(training: Training, column: int) -> Array | None:
    """The values of a number, if they are whole and so few that they may be the codes of levels."""
    values = np.unique(ordered := basis.known_values(training.rows, column))
    is_few = _WAVES < len(values) <= min(_MOST_CODES, len(ordered) // _ROWS_A_CODE)
    return values if is_few and not (values % 1).any() else None


def _places(values: Array, codes: Array) -> tuple[Array, int]:
    """The values as a category. Any that is not among the codes counts as missing."""
    places = np.searchsorted(codes, values).clip(max=len(codes) - 1)
    return np.where(codes[places] == values, places, len(codes)), len(codes)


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
    found_codes = ((int(column), _codes(training, column)) for column in columns[levels == 0])
    coded = {column: codes for column, codes in found_codes if codes is not None}
    categories += [_places(column_of(training.rows, k), codes) for k, codes in coded.items()]
    fitted = glm.fit(
        features, groups, training.response, categories, candidates=training.layout.columns
    )
    theta = np.split(fitted.dense, starts[1:])
    terms = [found.term(own) for (found, _), own in zip(curves, theta, strict=False) if own.any()]
    for (column, codes), own in zip(coded.items(), fitted.effects[len(named) :], strict=True):
        terms += [Curve(column, codes, own[:-1], float(own[-1]))] * bool(own.any())
    return Additive(fitted.intercept, (*terms, *level_terms(named, fitted)))
