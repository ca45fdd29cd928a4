"""The additive learner: a smooth curve for each number, an effect for each level, and shapes.

A number with a few whole values gets both, since its values may be codes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.arrays import column_of
from dratio._core.records import Array
from dratio._learn import basis
from dratio._learn.basis import ColumnBasis
from dratio._learn.stack import shapes
from dratio._learn.stack.shape_index import WAVES
from dratio._learn.terms import Additive, Curve, Effects, Term, level_codes
from dratio._learn.training import Training
from dratio._numerics import glm

_MOST_CODES, _ROWS_A_CODE = 256, 5


def categories_of(training: Training, columns: Array) -> list[tuple[Array, int]]:
    levels = training.layout.levels
    return [(level_codes(column_of(training.rows, c), levels[c]), int(levels[c])) for c in columns]


def level_terms(columns: Array, fitted: glm.Coefficients) -> list[Term]:
    return [Effects(int(c), v) for c, v in zip(columns, fitted.effects, strict=False) if v.any()]


def _curves(training: Training, column: int, ordered: Array) -> tuple[ColumnBasis, Array]:
    """A number's functions, and the group of each: the line, the bends or the missing values."""
    line = basis.standard_score(ordered, column)
    found = basis.cosines(ordered, column, WAVES if line else 0, line)
    groups = np.append(np.minimum(np.arange(found.size - 1), 1), 2)
    kept = slice(None if training.layout.has_missing[column] else -1)
    return replace(found, table=found.table[:, kept]), groups[kept]


def _codes(ordered: Array) -> Array | None:
    """The values of a number, if they are whole and so few that they may be the codes of levels."""
    values = ordered[np.diff(ordered, prepend=-np.inf) != 0]
    is_few = WAVES < len(values) <= min(_MOST_CODES, len(ordered) // _ROWS_A_CODE)
    return values if is_few and not (values % 1).any() else None


def _places(values: Array, codes: Array) -> tuple[Array, int]:
    """The values as a category. Any that is not among the codes counts as missing."""
    places = np.searchsorted(codes, values).clip(max=len(codes) - 1)
    return np.where(codes[places] == values, places, len(codes)), len(codes)


def _fitted(
    training: Training,
    columns: Array,
    found: Sequence[shapes.Found] = (),
    start: Array | None = None,
    offset: Array | None = None,
) -> Additive:
    """The curves and effects of these columns, and the heights and outlines of these shapes."""
    levels = training.layout.levels[columns]
    numbers = {k: basis.known_values(training.rows, k) for k in columns[levels == 0].tolist()}
    curves = [_curves(training, *number) for number in numbers.items()]
    blocks: list[tuple[ColumnBasis | shapes.Found, Array]]
    blocks = [*curves, *((shape, shapes.OUTLINE_GROUPS) for shape in found)]
    starts = np.cumsum([0, *(len(own) for _, own in blocks)])
    features = np.ones((training.size, starts[-1] + 1), np.float32)
    groups = np.empty(starts[-1], int)
    for k, (functions, own) in enumerate(blocks):
        features[:, starts[k] : starts[k + 1]] = functions(training.rows)
        groups[starts[k] : starts[k + 1]] = 3 * k + own
    categories = categories_of(training, named := columns[levels > 0])
    coded = {k: codes for k, ordered in numbers.items() if (codes := _codes(ordered)) is not None}
    categories += [_places(column_of(training.rows, k), codes) for k, codes in coded.items()]
    response, candidates = training.response, training.layout.columns
    fitted = glm.fit(features, groups, response, categories, start, offset, candidates)
    theta = zip(blocks, np.split(fitted.dense, starts[1:]), strict=False)
    terms: list[Term] = [functions.term(own) for (functions, _), own in theta if own.any()]
    for (column, codes), own in zip(coded.items(), fitted.effects[len(named) :], strict=True):
        terms += [Curve(column, codes, own[:-1], float(own[-1]))] * bool(own.any())
    return Additive(fitted.intercept, (*terms, *level_terms(named, fitted)))


def fit(training: Training, columns: Array) -> Additive:
    """The columns in which shapes are found get their curves anew, beside those shapes."""
    smooth = _fitted(training, columns)
    found, score = shapes.search(training, columns, smooth)
    if not found:
        return smooth
    again = np.unique([column for shape in found for column in shape.index.columns])
    rest = Additive(0.0, tuple(term for term in smooth.terms if term.columns[0] not in again))
    fitted = _fitted(training, again, found, score, rest(training.rows))
    return replace(fitted, terms=(*rest.terms, *fitted.terms))
