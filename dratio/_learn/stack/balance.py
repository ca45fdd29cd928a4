"""The last step: entropy balancing over every row of both samples, from the stack's weights.

The features are each level, each cell of two categories with few levels, and for each number its
missing values and linear splines at five quantiles. The tilt along them has a Gaussian prior as
wide as the learners' own sampling error. So it does little when the learners saw all the rows, and
takes over where the target outgrows what they saw.
"""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, spans
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, Block, Matrix
from dratio._data.dataset import Dataset, mean_of
from dratio._engine import holding
from dratio._learn.basis import Grid, PairGrid, known_values
from dratio._learn.stack.kernel import MOST_INPUTS
from dratio._learn.terms import Additive, Pair
from dratio._learn.training import SCREENED, Training
from dratio._numerics import screen
from dratio._numerics.solvers import balancing
from dratio._numerics.trees import bins

_QUANTILES = np.array([0.02, 0.25, 0.5, 0.75, 0.98])
_MOST_FEATURES = 1000
_HESSIAN_ROWS = 8000
_NUMBERS_A_CELL = 8
"""A cell's sparse features, with their indices and copies, take about so many numbers."""
_PRIOR_SCALE = 0.5
_FEW_LEVELS = 8
_MOST_PAIR_FEATURES = 300
_WIDE_SCALES = 2.0 ** np.arange(12, -0.5, -0.5)
_EXACT_SHARE, _LEVEL_SHARE, _PAIR_SHARE = 0.004, 0.005, 0.002
"""The noise that balancing may add, as a share of the ratio's variance: for the categories that
are met exactly, for the others with few levels, and for pairs."""
_LEAST_BUDGET = 4.0
"""Each of the first two gets at least so many degrees of freedom."""
_WIDEST_FOR_PAIRS = 20.0


def _features(grids: Sequence[Grid], rows: Matrix) -> sparse.csr_array:
    """Each row's part at each point of each grid, and last a constant."""
    places, parts, start = [], [], 0
    for grid in grids:
        below, onwards = grid.located(rows)
        places.append(start + below)
        parts.append(1 - onwards)
        if grid.knots is not None:
            places.append(start + below + (onwards > 0))
            parts.append(onwards)
        start += grid.points
    count = rows.shape[0]
    entries = np.array([*parts, np.ones(count)]), np.array([*places, np.full(count, start)])
    starts = np.arange(count + 1) * len(entries[0])
    return sparse.csr_array((*(each.T.ravel() for each in entries), starts), (count, start + 1))


def _tilted(features: sparse.csr_array, weights: Array, theta: Array) -> Array:
    return np.asarray(weights * np.exp(np.minimum(features @ theta, 50)))


def _sums(grids: Sequence[Grid], theta: Array, block: Block) -> Array:
    total, weights = np.zeros(len(theta)), block.row_weights()
    for span in spans(block.size, 2**13):
        rows = block.rows[span]
        if theta.any():
            total += _tilted(features := _features(grids, rows), weights[span], theta) @ features
        else:
            shares = [grid.shares(rows, weights[span]) for grid in grids]
            total += np.concatenate([*shares, [weights[span].sum()]])
    return total


def _grids(training: Training, is_shifted: bool) -> list[Grid]:
    """Those with the fewest points first, and among equals those that differ most."""
    levels, columns, grids = training.layout.levels, training.likeliest_columns(), []
    for column in map(int, columns[np.argsort(-training.strengths[columns], kind="stable")]):
        if levels[column]:
            grids.append(Grid(column, None, int(levels[column]) + 1))
        elif len(knots := bins.quantiles(known_values(training.rows, column), _QUANTILES)):
            grids.append(Grid(column, knots, len(knots) + 1))
    few = [grid.column for grid in grids if 2 <= levels[grid.column] <= _FEW_LEVELS][:6]
    pairs = [Pair((a, b), (int(levels[a]), int(levels[b]))) for a, b in combinations(few, 2)]
    paired = [PairGrid(-1, None, pair.size + 1, pair) for pair in pairs if is_shifted]
    grids.sort(key=lambda grid: grid.points)
    return [*_within(grids, _MOST_FEATURES), *_within(paired, _MOST_PAIR_FEATURES)]


def _within(grids: Sequence[Grid], most: int) -> Sequence[Grid]:
    return grids[: int((np.cumsum([grid.points for grid in grids]) <= most).sum())]


def _wide_scale(shares: Array, budget: float, is_pair: bool) -> float:
    """The widest prior whose noise is within budget, for features with these shares."""
    for scale in _WIDE_SCALES[(_WIDEST_FOR_PAIRS if is_pair else np.inf) >= _WIDE_SCALES]:
        corrected = scale * shares / (1 + scale * shares)
        if corrected @ (corrected * (1 - shares)) <= budget:
            return float(scale)
    return _PRIOR_SCALE


def _has_few_levels(grid: Grid, training: Training) -> bool:
    """A number with two values is a category in all but type. Wide data has too many of them."""
    if grid.knots is None:
        return grid.points <= _FEW_LEVELS + 1 and not isinstance(grid, PairGrid)
    is_narrow = training.layout.columns <= MOST_INPUTS
    return is_narrow and len(np.unique(known_values(training.rows, grid.column))) == 2


def _prior_variances(
    grids: Sequence[Grid], training: Training, counts: Array, spread: float
) -> Array:
    """Once a shift is found, the prior is wider for categories with few levels.

    Those are the shares that people check, and that most outcomes depend on. Correcting a share c
    of a chance imbalance adds c squared to the ratio's noise, and leaves 1 - c of it in a weighted
    mean. So there are budgets of noise, which follow `spread`, the variance of the stack's ratio.
    The categories that shift most are met exactly until one budget is spent, since many others may
    shift only because they go with those. The rest share another.
    Of a wide table's columns, those that were picked differ mostly by chance.
    """
    information, sizes = training.response.information, [grid.points for grid in grids]
    picked = min(1.0, SCREENED / training.layout.columns)
    variances = np.full(sum(sizes), _PRIOR_SCALE * picked / information)
    if not spread:
        return variances
    signal, shares = information * min(spread, 1.0), counts[:-1] / counts[-1]
    is_pair = np.repeat([isinstance(grid, PairGrid) for grid in grids], sizes)
    is_few = np.repeat([_has_few_levels(grid, training) for grid in grids], sizes) & (
        counts[:-1] > 4
    )
    strengths = np.repeat([training.strengths[grid.column] for grid in grids], sizes)
    shifts = is_few & (strengths > screen.chance(training.layout.columns))
    places = np.repeat(np.arange(len(grids)), sizes)
    degrees = np.bincount(places, shifts * (1 - shares), len(grids))
    order = np.argsort([-training.strengths[grid.column] for grid in grids], kind="stable")
    spent = np.cumsum(degrees[order]) - degrees[order]
    shifts &= np.isin(places, order[spent < max(_EXACT_SHARE * signal, _LEAST_BUDGET) - 1])
    budgets = _PAIR_SHARE * signal, max(_LEVEL_SHARE * signal, _LEAST_BUDGET)
    for own, budget in zip((is_pair, is_few & ~shifts), budgets, strict=True):
        variances[own] = _wide_scale(shares[own], budget, own is is_pair) / information
    variances[shifts] = 1.0
    return variances


def _hessian(features: sparse.csr_array, shares: Array, means: Array) -> Array:
    """The sample may lack a rare level, whose true mean then keeps the step short."""
    shares = np.abs(shares) * means[-1] / shares.sum()
    scaled = features * np.sqrt(shares)[:, None]
    rows = scaled if 20 * features.nnz < np.prod(features.shape) else dense(scaled)
    return dense(rows.T @ rows) + np.diag(np.maximum(means - shares @ features, 0))


def tilt(source: Dataset, target: Dataset, log_ratio: Array, training: Training) -> Additive:
    """What to add to `log_ratio`, the stack's at the source's rows."""
    ratio, design = np.exp(np.maximum(log_ratio - log_ratio.max(), -200)), source.design_weights()
    ratio /= np.average(ratio, weights=design)
    spread = float(np.average((ratio - 1) ** 2, weights=np.abs(design))) * (np.ptp(ratio) > 0)
    ratio *= design
    del design
    if not (grids := _grids(training, spread > 0)):
        return Additive()
    ends = np.cumsum([grid.points for grid in grids])
    wanted = target.scan(mean_of("balance", partial(_sums, grids, np.zeros(ends[-1] + 1))), True)
    is_small = holding.can_hold(_NUMBERS_A_CELL * len(ratio) * len(grids))
    is_held = is_small and len(ratio) <= training.size
    sample = source.sample(len(ratio) if is_held else _HESSIAN_ROWS)
    base, weighted = ratio[row_numbers(sample)], source.reweighted(ratio)
    features = _features(grids, sample.rows)
    head = features[:_HESSIAN_ROWS]

    def sums(theta: Array) -> balancing.Sums:
        shares = _tilted(features, base / base.sum(), theta)
        summing = mean_of("balance", partial(_sums, grids, theta))
        means = shares @ features if is_held else weighted.scan_once(summing, light=True)
        assert means is not None, "a fit has rows"
        hessian = partial(_hessian, head, shares[:_HESSIAN_ROWS], means)
        return balancing.Sums(means[-1], means, hessian)

    information = 1 / (1 / source.effective_size() + 1 / target.effective_size())
    variances = _prior_variances(grids, training, head.sum(axis=0), spread)
    ridge = np.append(1 / (information * variances), 0.0)
    problem = balancing.BalancingProblem(sums, wanted, ridge, is_rough=True)
    theta = balancing.solve(problem, None, 8, np.inf, decrement=0.05 / information).x
    values = zip(grids, np.split(theta, ends), strict=False)
    return Additive(0.0, tuple(grid.through(own) for grid, own in values))
