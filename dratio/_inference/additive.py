"""Ridge regression on a smooth curve for each column, and on products of the leading columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dratio._core.arrays import spans
from dratio._core.records import Array, record

_KNOTS = 33
_COSINES = 6
_CURVED_COLUMNS = 25
_CROSSED_COLUMNS = 8
_LEVELS = 1000
"""Over all columns. Rarer levels get no term."""


@record
class Terms:
    """Some functions of one column, as tables. A curve is straight between its knots."""

    column: int
    knots: Array | None
    """None for a category."""
    table: Array
    """A row for each knot, or for each level and then an unknown one. The last is for a gap."""
    linear: int
    """How many of the functions, from the first, belong in a linear model."""

    def __call__(self, rows: Array) -> Array:
        values = rows[:, self.column]
        gaps = np.isnan(values)
        if self.knots is None:
            return self.table[np.where(gaps, -1, np.where(values < 0, -2, values)).astype(int)]
        out = np.stack([np.interp(values, self.knots, term[:-1]) for term in self.table.T], axis=1)
        out[gaps] = self.table[-1]
        return out

    def first(self, count: int | None, scale: float) -> "Terms":
        return replace(self, table=scale * self.table[:, :count])

    def summed(self, coefficients: Array) -> "Terms":
        return replace(self, table=self.table @ coefficients[:, None])


@record
class Additive:
    intercept: float
    curves: tuple[Terms, ...]
    crossed: tuple[Terms, ...]
    products: Array
    """The coefficient of each pair of `crossed`."""

    def __call__(self, rows: Array) -> Array:
        out = np.full(len(rows), self.intercept)
        for curve in self.curves:
            out += curve(rows)[:, 0]
        if self.crossed:
            values = np.hstack([terms(rows) for terms in self.crossed])
            out += np.einsum("ij,ij->i", values @ self.products, values)
        return out


def _level_terms(column: int, values: Array, levels: int, most: int) -> Terms:
    counts = np.bincount(values[values >= 0].astype(int), minlength=levels)
    counts = np.append(counts, [0, np.isnan(values).sum()])
    kept = np.argsort(-counts, kind="stable")[: min(most, np.count_nonzero(counts))]
    return Terms(column, None, 1.5 * (np.arange(levels + 2)[:, None] == kept), len(kept))


def _number_terms(column: int, values: Array) -> Terms | None:
    """The standardised value, any gap, and cosines of the rank. It levels off far from the data."""
    known = np.sort(values[~np.isnan(values)])
    knots = known[np.flatnonzero(np.diff(known, prepend=-np.inf))] if len(known) else np.zeros(1)
    if len(knots) > _KNOTS:
        knots = np.unique(known[(np.linspace(0.005, 0.995, _KNOTS) * len(known)).astype(int)])
    has_gaps = len(known) < len(values)
    if len(knots) < 2:
        return Terms(column, knots, np.array([[0.0], [1.5]]), 1) if has_gaps else None
    waves = np.arange(1, min(_COSINES, len(knots) - 2) + 1)
    knots = np.concatenate([[2 * knots[0] - knots[-1]], knots, [2 * knots[-1] - knots[0]]])
    clipped = known.clip(knots[0], knots[-1])
    ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / 2
    linear = 1 + has_gaps
    table = np.zeros((len(knots) + 1, linear + len(waves)))
    table[:-1, 0] = (knots - clipped.mean()) / clipped.std()
    table[-1, 1:linear] = 1.5
    table[:-1, linear:] = np.cos(np.pi * np.outer(ranks / len(known), waves)) / waves
    return Terms(column, knots, table, linear)


def terms_of(rows: Array, levels: Array) -> list[Terms]:
    """For each column that varies."""
    most = max(_LEVELS // max(int(np.count_nonzero(levels)), 1), 2)
    found = (
        _level_terms(k, values, levels[k], most) if levels[k] else _number_terms(k, values)
        for k, values in enumerate(rows.T)
    )
    return [terms for terms in found if terms is not None]


def _ridge(gram: Array, moment: Array, square: float, count: int) -> Array:
    """The coefficients at the penalty that generalised cross-validation chooses."""
    values, vectors = np.linalg.eigh(gram)
    values, turned = np.maximum(values, 0.0), moment @ vectors
    penalties = count * 10.0 ** np.arange(-7, 3.1, 0.25)[:, None]
    explained = (turned**2 * (values + 2 * penalties) / (values + penalties) ** 2).sum(axis=1)
    left = np.maximum(count - 1 - 1.2 * (values / (values + penalties)).sum(axis=1), 0.0)
    with np.errstate(divide="ignore"):
        scores = np.maximum(square - explained, 1e-12 * square + 1e-300) / left**2
    best = len(scores) - 1 - scores[::-1].argmin()
    return np.asarray(vectors @ (turned / (values + penalties[best])))


def fit(
    rows: Array, outcome: Array, columns: Sequence[Terms], importance: Array | None = None
) -> Additive:
    """Without `importance` it is a linear model. With it, minor columns are shrunk more."""
    if not columns:
        return Additive(float(outcome.mean()), (), (), np.zeros((0, 0)))
    scales, ranked = np.ones(rows.shape[1]), []
    if importance is not None:
        scales = np.sqrt(importance / max(importance.max(), 1e-300)) + 0.03
        ranked = sorted(columns, key=lambda terms: -scales[terms.column])
    curved = {terms.column for terms in ranked[:_CURVED_COLUMNS]}
    curves = [
        terms.first(None if terms.column in curved else terms.linear, scales[terms.column])
        for terms in columns
    ]
    leading = [terms for terms in ranked if terms.linear <= 2][:_CROSSED_COLUMNS]
    crossed = [terms.first(1, 0.7 * scales[terms.column] ** 0.75) for terms in leading]
    pairs = np.triu_indices(len(crossed))

    def features(part: Array) -> Array:
        blocks = [terms(part) for terms in curves]
        if crossed:
            values = np.hstack([terms(part) for terms in crossed])
            blocks.append(values[:, pairs[0]] * values[:, pairs[1]])
        return np.hstack(blocks)

    starts = np.cumsum([0, *(terms.table.shape[1] for terms in curves)])
    width, centered = starts[-1] + len(pairs[0]), outcome - outcome.mean()
    gram, moment, means = np.zeros((width, width)), np.zeros(width), np.zeros(width)
    for span in spans(len(rows), 8192):
        block = features(rows[span])
        gram += block.T @ block
        moment += centered[span] @ block
        means += block.sum(axis=0) / len(rows)
    gram -= len(rows) * np.outer(means, means)
    beta = _ridge(gram, moment, float(centered @ centered), len(rows))
    products = np.zeros((len(crossed), len(crossed)))
    products[pairs] = beta[starts[-1] :]
    own = np.split(beta[: starts[-1]], starts[1:-1])
    summed = tuple(terms.summed(part) for terms, part in zip(curves, own, strict=True))
    return Additive(float(outcome.mean() - means @ beta), summed, tuple(crossed), products)
