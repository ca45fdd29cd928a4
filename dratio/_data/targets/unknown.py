"""Missing values that only the source has, which are treated as unknown and not as a level.

The target is given missing values of its own, in the source's proportion and patterns. The source's
incomplete rows then keep their share and are weighted on their other columns, and the complete
rows are weighted on all. Where some kinds of row are incomplete more often, the same kinds are in
the target, so that no row is asked to stand for people who are unlike it.
"""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from dratio._core.arrays import dense
from dratio._core.hashing import distinct, row_numbers
from dratio._core.records import Array, Block, record
from dratio._data.dataset import Dataset, Known
from dratio._data.targets.counts import CountedRows
from dratio._engine.reduction import Reduction, given, unchanged
from dratio._numerics import glm
from dratio._numerics.response import Response
from dratio._numerics.trees import bins

_RARE, _FAR_RARER = 0.001, 0.1
"""The target counts as complete if its share of missing values is under the first, and under the
second times the source's."""
_EMPTY = 0.99
"""A column with this share missing is not a case of non-response: the samples do not overlap in it.
"""
_MOST_PREDICTORS = 64
_MOST_CELLS = 2**20
_QUANTILES = np.linspace(0.125, 0.875, 7)
_EVEN_STEPS = 0.7548776662466927, 0.5698402909980532
"""Steps whose multiples fill the unit square evenly, so that shares are met to about one row."""


def _missing_shares(rows: Dataset) -> Array:
    layout = rows.layout
    return np.where(layout.has_missing, rows.moments().mean[layout.starts[1:] - 1], 0.0)


def columns_of(source: Dataset, target: Dataset) -> dict[int, float]:
    """The columns whose missing values are unknown, each with their share of the source."""
    if not source.layout.has_missing.any():
        return {}
    is_rare = np.isnan(target.sample().rows).mean(axis=0) < 3 * _RARE
    if not (is_rare & source.layout.has_missing).any():
        return {}
    mine = _missing_shares(source)
    is_unknown = (mine > 0) & (mine < _EMPTY) & is_rare
    if is_unknown.any():  # Only now is an exact count worth a read.
        is_unknown &= _missing_shares(target) <= np.minimum(_RARE, _FAR_RARER * mine)
    return {int(column): float(mine[column]) for column in np.flatnonzero(is_unknown)}


_Patterns: TypeAlias = list[tuple[tuple[bool, ...], float]]
"""Each pattern of missing values, with the design weight of its rows."""


def _patterns(columns: Array, block: Block) -> _Patterns:
    is_missing = np.isnan(block.rows[:, columns])
    rows = is_missing.any(axis=1)
    found, places = np.unique(is_missing[rows], axis=0, return_inverse=True)
    masses = np.bincount(places.ravel(), np.abs(block.row_weights()[rows]), len(found))
    return list(zip(map(tuple, found.tolist()), masses.tolist(), strict=True))


def _added(a: _Patterns, b: _Patterns) -> _Patterns:
    total = Counter(dict(a))
    total.update(dict(b))
    return sorted(total.items())


@record
class _Blanking:
    """A logistic model of which rows are incomplete, and the patterns that those have."""

    columns: Array
    patterns: Array
    """A row for each pattern, which says for each of the columns whether it is missing."""
    shares: Array
    predictors: tuple[tuple[int, Array, Array], ...] = ()
    """The model's predictors.

    Each is another column, its bins' edges and the effect in each bin.
    """
    intercept: float = 0.0

    def log_odds(self, rows: Array) -> Array:
        effects = (own[np.searchsorted(edges, rows[:, k])] for k, edges, own in self.predictors)
        return sum(effects, np.full(len(rows), self.intercept))

    def blanked(self, rows: Array, is_missing: Array) -> Array:
        rows = rows.copy()
        rows[:, self.columns] = np.where(is_missing, np.nan, rows[:, self.columns])
        return rows

    def pattern_at(self, uniforms: Array) -> Array:
        return self.patterns[np.searchsorted(np.cumsum(self.shares)[:-1], uniforms)]

    def __call__(self, block: Block) -> Block:
        first, second = ((row_numbers(block) % 2**32) * step % 1 for step in _EVEN_STEPS)
        is_incomplete = first < expit(self.log_odds(block.rows))
        is_missing = self.pattern_at(second) & is_incomplete[:, None]
        return block.with_rows(self.blanked(block.rows, is_missing))


def _predictors(source: Dataset, columns: Array) -> tuple[tuple[int, Array, Array], ...]:
    sample, levels = source.sample(), source.layout.levels
    others = np.setdiff1d(np.arange(len(levels)), columns)[:_MOST_PREDICTORS].tolist()
    is_incomplete = np.asarray(np.isnan(sample.rows[:, columns]).any(axis=1))
    if not others or not 0 < is_incomplete.mean() < 1:
        return ()
    edges = [
        np.append(bins.quantiles(bins.known(sample.rows[:, k]), _QUANTILES), np.inf)
        if not levels[k]
        else np.arange(levels[k])
        for k in others
    ]
    codes = [
        (np.searchsorted(e, sample.rows[:, k]), len(e)) for k, e in zip(others, edges, strict=True)
    ]
    prior = float(np.log(is_incomplete.mean() / (1 - is_incomplete.mean())))
    response = Response(is_incomplete, np.ones(sample.size), prior=prior)
    fitted = glm.fit(np.ones((sample.size, 1), np.float32), np.zeros(0, int), response, codes)
    return tuple(each for each in zip(others, edges, fitted.effects, strict=True) if each[2].any())


def _blanking(source: Dataset, target: Dataset, columns: Array) -> _Blanking:
    counting = Reduction("missing", given(columns), _patterns, _added, unchanged)
    patterns, masses = map(np.array, zip(*source.scan(counting, light=True), strict=True))
    found = _Blanking(columns, patterns, masses / masses.sum(), _predictors(source, columns))
    share = min(masses.sum() / source.moments().mass, _EMPTY)
    sample = target.cells or target.sample()
    log_odds, weights = found.log_odds(dense(sample.rows)), np.abs(sample.shares())
    intercept = brentq(lambda x: np.average(expit(log_odds + x), 0, weights) - share, -60, 60)
    return replace(found, intercept=intercept)


def _split_cells(blanking: _Blanking, cells: Block) -> Block:
    """Divide each cell's count among the patterns, or among a few if there are very many."""
    chance, counts = expit(blanking.log_odds(cells.rows)), cells.row_weights()
    patterns, shares = list(blanking.patterns), blanking.shares
    if len(shares) > (most := max(_MOST_CELLS // cells.size, 1)):
        offsets = np.arange(cells.size) * _EVEN_STEPS[0] % 1
        patterns = [blanking.pattern_at((k + offsets) / most) for k in range(most)]
        shares = np.full(most, 1 / most)
    rows = np.vstack([cells.rows, *(blanking.blanked(cells.rows, each) for each in patterns)])
    counts = np.append(counts * (1 - chance), np.outer(shares, counts * chance))
    firsts, places = distinct(rows)
    return Block(rows[firsts], np.bincount(places, counts))


def _then(convert: Callable[[Block], Block], blanking: _Blanking, block: Block) -> Block:
    return blanking(convert(block))


def with_missing_values(target: Dataset, source: Dataset, columns: list[int]) -> Dataset:
    """The target, with values missing in these columns as they are in the source."""
    blanking = _blanking(source, target, np.array(columns))
    if target.cells is not None:
        return CountedRows(_split_cells(blanking, target.cells), target)
    target.count_rows()
    known, blanked = target.known, copy.copy(target)
    blocks = replace(known.blocks, convert=partial(_then, known.blocks.convert, blanking))
    drawn = known.drawn and replace(known.drawn, block=blanking(known.drawn.block))
    blanked.known = Known(blocks, drawn, known.effective_rows)
    return blanked
