"""The last step: entropy balancing over every row of both samples, from the stack's weights.

The features are each level, each gap, each cell of two categories with few levels, and tents at
five quantiles of each number. The tilt along them has a Gaussian prior as wide as the learners' own
sampling error. So it does little when the learners saw all the rows, and takes over as the samples
outgrow what they saw.
"""

from functools import partial
from itertools import combinations

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, frozen
from dratio._core.hashing import row_numbers
from dratio._core.jit import jit
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.dataset import Dataset
from dratio._data.targets.target import FeatureSums, Target, mean_of
from dratio._engine.reduction import Reduction
from dratio._methods.stack.kernel import MOST_INPUTS
from dratio._methods.stack.terms import Additive, Curve, Effects, Pair, PairEffects, Term, column_of
from dratio._methods.stack.training import SCREENED, Training

_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)
_MOST_FEATURES = 1000
_HESSIAN_ROWS = 8000
_PRIOR_SCALE = 0.5
_FEW_LEVELS = 8
_MOST_PAIR_FEATURES = 300
_WIDE_SCALES = (20.0, 10.0, 5.0, 2.0, 1.0)
_TIGHT_SHARE, _WIDE_SHARE = 0.02, 0.01
"""Of the ratio's variance, the noise that meeting levels may add, and that pairs may."""
_USUAL_LEVELS, _USUAL_SHARE = 16, 0.02
"""However slight the shift, this many levels are met, within this share of the effective size."""


@record
class _Tents:
    """Each column has a feature for each level or knot, and a last one for its gaps."""

    columns: Array
    is_category: Array
    starts: Array
    knots: Array
    """For each feature of a number, where its tent peaks."""
    pairs: tuple[Pair, ...]
    """These follow the columns, each as one category."""

    def values(self, rows: Matrix) -> Array:
        own = dense(rows[:, self.columns] if len(self.columns) < rows.shape[1] else rows)
        return np.column_stack([own, *(pair(rows) for pair in self.pairs)]) if self.pairs else own

    def cells(self, rows: Matrix) -> tuple[Array, Array]:
        values = frozen(self.values(rows))
        return _cells(values, *map(frozen, (self.is_category, self.starts, self.knots)))

    def terms(self, theta: Array) -> tuple[Term, ...]:
        found: list[Term] = []
        for k, column in enumerate(map(int, self.columns)):
            own = slice(self.starts[k], self.starts[k + 1])
            if self.is_category[k]:
                found.append(Effects(column, theta[own]))
            else:
                found.append(
                    Curve(column, self.knots[own][:-1], theta[own][:-1], float(theta[own][-1]))
                )
        for k, pair in enumerate(self.pairs, len(self.columns)):
            found.append(PairEffects(pair, theta[self.starts[k] : self.starts[k + 1]]))
        return tuple(found)


@jit(inline="always")
def _place(
    value: float, is_category: bool, start: int, gap: int, knots: Array
) -> tuple[int, float]:
    """The feature that a value falls on, and the part of it that goes to the next one."""
    if is_category:
        return (start + int(value) if 0 <= value < gap - start else gap), 0.0
    if np.isnan(value):
        return gap, 0.0
    if gap - start == 1:
        return start, 0.0
    at = start
    for inner in range(start + 1, gap - 1):
        at += value >= knots[inner]
    return at, min(max((value - knots[at]) / (knots[at + 1] - knots[at]), 0.0), 1.0)


@jit()
def _cells(rows: Array, is_category: Array, starts: Array, knots: Array) -> tuple[Array, Array]:
    places, values = np.empty((2 * rows.size), np.int32), np.empty(2 * rows.size)
    for i in range(len(rows)):
        for k in range(rows.shape[1]):
            at, part = _place(rows[i, k], is_category[k], starts[k], starts[k + 1] - 1, knots)
            cell = 2 * (i * rows.shape[1] + k)
            places[cell], places[cell + 1] = at, at + (part > 0)
            values[cell], values[cell + 1] = 1 - part, part
    return places, values


@jit()
def _tilted_sums(
    rows: Array, weights: Array, theta: Array, is_category: Array, starts: Array, knots: Array
) -> Array:
    """The sums of weight * exp(theta @ features) * features. An empty theta stands for zeros."""
    sums = np.zeros(starts[-1] + 1)
    places, parts = np.empty(rows.shape[1], np.int64), np.empty(rows.shape[1])
    for i in range(len(rows)):
        weight = weights[i]
        for k in range(rows.shape[1]):
            places[k], parts[k] = _place(
                rows[i, k], is_category[k], starts[k], starts[k + 1] - 1, knots
            )
        if len(theta):
            score = 0.0
            for k in range(rows.shape[1]):
                score += theta[places[k]] * (1 - parts[k]) + theta[places[k] + 1] * parts[k]
            weight *= np.exp(score)
        for k in range(rows.shape[1]):
            sums[places[k]] += weight * (1 - parts[k])
            sums[places[k] + 1] += weight * parts[k]
    return sums[:-1]


def _sums(tents: _Tents, theta: Array, block: Block) -> Array:
    rows = tents.values(block.rows)
    padded = np.append(theta, 0.0) if theta.any() else np.zeros(0)
    arrays = rows, block.row_weights(), padded, tents.is_category, tents.starts, tents.knots
    return _tilted_sums(*map(frozen, arrays))


def _summing(tents: _Tents, theta: Array) -> Reduction[FeatureSums, tuple[Array, float], Array]:
    return mean_of("balance", partial(_sums, tents, theta))


def _as_shares(tents: _Tents, means: Array | None) -> Array:
    assert means is not None, "a fit has rows"
    return np.asarray(means / means[: tents.starts[1]].sum())


def _pairs(levels: Array, columns: Array) -> tuple[Pair, ...]:
    """Among the first six categories with few levels."""
    few = [int(column) for column in columns if 2 <= levels[column] <= _FEW_LEVELS][:6]
    pairs = [Pair((a, b), (int(levels[a]), int(levels[b]))) for a, b in combinations(few, 2)]
    ends = np.cumsum([pair.size for pair in pairs])
    return tuple(pairs[: np.searchsorted(ends, _MOST_PAIR_FEATURES, "right")])


def _tents(training: Training, shifted: bool) -> _Tents:
    levels, columns = training.layout.levels, training.likeliest_columns()
    pairs = _pairs(levels, columns) if shifted else ()
    by_size = columns[np.argsort(levels[columns], kind="stable")]
    sizes = np.where(levels[by_size], levels[by_size], len(_QUANTILES)) + 1
    columns = np.sort(by_size[np.cumsum(sizes) <= _MOST_FEATURES])
    all_knots = []
    for column in columns:
        values = column_of(training.rows[:20_000], column)
        values = values[~np.isnan(values)]
        if levels[column] or not len(values):
            all_knots.append(np.zeros(max(levels[column], 1) + 1))
        else:
            all_knots.append(
                np.append(np.unique(np.quantile(values, _QUANTILES, method="lower")), 0)
            )
    all_knots += [np.zeros(pair.size + 1) for pair in pairs]
    starts = np.cumsum([0, *map(len, all_knots)])
    is_category = np.append(levels[columns] > 0, np.ones(len(pairs), bool))
    return _Tents(columns, is_category, starts, np.concatenate([np.zeros(0), *all_knots]), pairs)


def _wide_scale(shares: Array, budget: float) -> float:
    """The widest prior whose noise is within budget, for features with these shares."""
    for scale in _WIDE_SCALES:
        corrected = scale * shares / (1 + scale * shares)
        if corrected @ (corrected * (1 - shares)) <= budget:
            return scale
    return _PRIOR_SCALE


def _is_flag(training: Training, column: int) -> bool:
    """A number with two values is a category in all but type. Wide data has too many of them."""
    if training.layout.columns > MOST_INPUTS:
        return False
    values = column_of(training.rows[:2000], column)
    return len(np.unique(values[~np.isnan(values)])) == 2


def _loose_variance(training: Training) -> float:
    """Of a wide table's columns, those that were picked differ mostly by chance."""
    return (
        _PRIOR_SCALE * min(1.0, SCREENED / training.layout.columns) / training.response.information
    )


def _prior_variances(tents: _Tents, training: Training, counts: Array, spread: float) -> Array:
    """Once a shift is found, categories with few levels are met almost exactly.

    Those are the shares that people check, and each costs about one row of effective size. A slight
    shift would drown in that noise, so the budget follows `spread`, the stack's ratio's variance.
    """
    information, sizes = training.response.information, np.diff(tents.starts)
    variances = np.full(tents.starts[-1], _loose_variance(training))
    signal = information * min(spread, 1.0)
    is_single = np.arange(len(sizes)) < len(tents.columns)
    is_wide = np.repeat(~is_single, sizes)
    shares = counts[is_wide] / counts[: tents.starts[1]].sum()
    variances[is_wide] = _wide_scale(shares, _WIDE_SHARE * signal) / information
    budget = max(_TIGHT_SHARE * signal, min(_USUAL_LEVELS, _USUAL_SHARE * information))
    for k in np.argsort(sizes[is_single], kind="stable"):
        own, levels = slice(tents.starts[k], tents.starts[k + 1]), sizes[k] - 1
        is_few = tents.is_category[k] or _is_flag(training, tents.columns[k])
        if is_few and levels <= _FEW_LEVELS and levels - 1 <= budget:
            budget -= levels - 1  # The last level follows from the others.
            variances[own] = np.where(counts[own] >= 5, 1.0, variances[own])
    return variances


def _relative_variance(ratio: Array, weights: Array) -> float:
    mean = np.average(ratio, weights=weights)
    return float(np.average((ratio / mean - 1) ** 2, weights=weights))


def _products(features: sparse.csr_array, shares: Array) -> Array:
    scaled = features * np.sqrt(shares)[:, None]
    if 20 * features.nnz < np.prod(features.shape):
        return dense(scaled.T @ scaled)
    rows = dense(scaled)
    return rows.T @ rows


def tilt(
    source: Dataset, target: Target, ratio: Array, training: Training, shifted: bool
) -> Additive:
    """The log of the factor by which to multiply `ratio`, the stack's at the source's rows."""
    tents = _tents(training, shifted)
    theta = np.zeros(tents.starts[-1])
    if not len(theta):
        return Additive(0.0, ())
    wanted = _as_shares(tents, target.scan(_summing(tents, theta), light=True))
    weighted = source.reweighted(ratio * source.design_weights())
    sample = source.sample(min(int((~training.response.values).sum()), _HESSIAN_ROWS))
    places, values = tents.cells(sample.rows)
    starts = np.arange(sample.size + 1) * 2 * len(tents.is_category)
    features = sparse.csr_array((values, places, starts), shape=(sample.size, len(theta)))
    features.sum_duplicates()
    features.eliminate_zeros()
    base = sample.row_weights() * ratio[row_numbers(sample)]
    information = 1 / (1 / source.effective_size() + 1 / target.effective_size())
    variances = np.full(len(theta), _loose_variance(training))
    if shifted:
        spread = _relative_variance(ratio, source.design_weights())
        variances = _prior_variances(tents, training, features.sum(axis=0), spread)
    ridge = 1 / (information * variances)
    for _ in range(8):
        found = _as_shares(tents, weighted.scan_once(_summing(tents, theta), light=True))
        gradient = found - wanted + ridge * theta
        shares = base * np.exp(features @ theta)
        shares /= shares.sum()
        center = shares @ features
        hessian = _products(features, shares) - np.outer(center, center)
        # The sample may lack a rare level, whose true curvature then keeps the step short.
        step = np.linalg.solve(hessian + np.diag(ridge + np.maximum(found - center, 0)), -gradient)
        theta += step / max(1.0, np.abs(features @ step).max())
        if -(gradient @ step) * information < 0.05:
            break
    return Additive(0.0, tents.terms(theta))
