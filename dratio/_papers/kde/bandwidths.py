"""A sparse KDE's bandwidth: the usual rules, and what a given number of kernels can bear.

The rules suit the full estimate, and narrow without end as rows grow. A fixed number of such
kernels leaves holes between them, which held-out rows fall into.
"""

import numpy as np

from dratio._core.arrays import dense
from dratio._core.hashing import row_numbers, spaced
from dratio._core.records import Array, Block
from dratio._data.dataset import Dataset, bounded
from dratio._data.moments import Moments
from dratio._numerics.kernels.tiles import squared_distances
from dratio._papers.kde import condense
from dratio._papers.kde.mixture import Mixture, log_sums

RULES = ("scott", "silverman", "cv")
RULE_ROWS = 2000
"""Up to this many rows a rule stands as it is."""
_TRIAL_ROWS = 12_000
_TRIAL_SIZE = 256
_FEWEST_ROWS = 20
_STEP = 2 ** (1 / 3)
_MOST_STEPS = 18
_SLIGHT = 0.005  # A loss of log density a row that does not count.
_BEARABLE = 0.02  # One that is no reason to leave the rule.


def _varies(found: Moments) -> Array:
    return np.asarray(np.sqrt(found.variance) > 1e-14 * np.abs(found.mean))


def by_rule(rule: str, data: Dataset) -> Array:
    """One bandwidth for each column. A constant column gets 1."""
    found = data.moments()
    width, varies = len(found.mean), _varies(found)
    rows = found.effective_rows * ((width + 2) / 4 if rule == "silverman" else 1)
    scott = np.where(varies, np.sqrt(found.variance) * rows ** (-1 / (width + 4)), 1.0)
    if rule != "cv" or not varies.any():
        return scott
    sample = spaced(data.sample(), 2000)
    sample = sample.with_rows(dense(sample.rows))
    # The best factor for the sample carries over, as both bandwidths shrink by the same rule.
    own = scott * (found.effective_rows * np.square(sample.shares()).sum()) ** (1 / (width + 4))
    return np.where(varies, scott * _likeliest_factor(sample, own, int(varies.sum())), 1.0)


def _likeliest_factor(sample: Block, bandwidth: Array, width: int) -> float:
    """By leave-one-out likelihood. Copies are left out too, or the best bandwidth would be 0."""
    squares, shares = squared_distances(sample.rows, sample.rows, bandwidth), sample.shares()
    squares[squares == 0] = np.inf
    nearest = squares.min(axis=1)
    if not np.isfinite(nearest).all():
        return 1.0
    squares -= nearest[:, None]
    factors = 2 ** np.arange(-4, 2.1, 0.25)
    scores = [
        shares @ (np.log(np.exp(squares / (-2 * f**2)) @ shares) - nearest / (2 * f**2))
        - width * np.log(f)
        for f in factors
    ]
    return float(factors[np.argmax(scores)])


class _Trials:
    """Quick models of a sample at multiples of a bandwidth, scored on rows that they did not see.

    A large model is stood in for by a smaller one, whose kernels cover as much volume in all.
    """

    def __init__(self, sample: Block, bandwidth: Array, size: int, data: Dataset) -> None:
        found = data.moments()
        varies = _varies(found)
        self._size, self._seed = min(size, _TRIAL_SIZE), data.seed
        stretch = (size / self._size) ** (1 / varies.sum())
        points = ((dense(sample.rows) - found.mean) / (stretch * bandwidth))[:, varies]
        self._rows = Mixture(points, sample.row_weights(), row_numbers(sample))

    def score(self, factor: float, condensed: bool = True) -> float:
        """The mean log density, less a constant. The farthest thousandth cannot rule it."""
        rows = Mixture(self._rows.points / factor, self._rows.weights, self._rows.numbers)
        held_out, model = map(rows.take, np.split(np.arange(rows.size), [rows.size // 3]))
        if condensed:
            model = condense.sketch(model, self._size, np.random.default_rng(self._seed))
        logs = log_sums(model.points, model.shares, held_out.points)
        logs = np.maximum(logs, np.quantile(logs, 0.001, method="higher"))
        return float(held_out.shares @ logs - rows.points.shape[1] * np.log(factor))


def _trial_sample(data: Dataset) -> Block:
    return data.sample(bounded(_TRIAL_ROWS, data.layout))


def within_size(rule: str, data: Dataset, size: int) -> tuple[Array, float]:
    """The rule's bandwidth, held back where a narrower one would give a worse model of this size.

    It is never wider than the rule's own for `RULE_ROWS`. The factor applied comes second.
    """
    if data.count_rows() <= max(RULE_ROWS, size):
        return by_rule(rule, data), 1.0
    sample, found = _trial_sample(data), data.moments()
    bandwidth, varies = by_rule(rule, data), _varies(found)
    factor = (found.effective_rows / RULE_ROWS) ** (1 / (len(bandwidth) + 4))
    if factor <= 1 or not varies.any():
        return bandwidth, 1.0
    trials = _Trials(sample, bandwidth, size, data)
    if trials.score(1.0) > trials.score(1.0, condensed=False) - _BEARABLE:
        return bandwidth, 1.0
    best = trials.score(factor)
    while factor > 1:
        narrower = max(factor / _STEP, 1.0)
        score = trials.score(narrower)
        # A loss that the sample's full estimate shares is due to its few rows, not to the size.
        if score < best - _SLIGHT and score < trials.score(narrower, condensed=False) - _SLIGHT:
            break
        factor, best = narrower, max(best, score)
    return np.where(varies, factor * bandwidth, 1.0), factor


def for_size(data: Dataset, size: int) -> Array:
    """The multiple of the columns' deviations at which this many kernels best predict new rows."""
    sample, found = _trial_sample(data), data.moments()
    varies = _varies(found)
    if sample.size < _FEWEST_ROWS or not varies.any():
        return by_rule("scott", data)
    start = min(found.effective_rows, RULE_ROWS) ** (-1 / (len(varies) + 4))
    bandwidth = np.where(varies, start * np.sqrt(found.variance), 1.0)
    trials = _Trials(sample, bandwidth, min(size, max(found.used_rows, _TRIAL_SIZE)), data)
    scores = {0: trials.score(1.0)}
    while True:
        top = max(scores, key=scores.__getitem__)
        untried = [step for step in (top + 1, top - 1) if step not in scores]
        if not untried or abs(top) == _MOST_STEPS:
            return np.where(varies, _STEP**top * bandwidth, 1.0)
        scores[untried[0]] = trials.score(_STEP ** untried[0])
