"""A fitted estimator's weighted mean, with an interval from the rows that it has kept.

As in `estimate` with a weighter, a model of the outcome gives the variance and the bias. Here it is
a regression in closed form, and not the stack, so that a stored model's answer never changes.
"""

import numpy as np
from scipy import sparse

from dratio._core.arrays import effective_size, stack
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, record
from dratio._data.targets.terms import Terms
from dratio._diagnostics.evidence import Evidence
from dratio._inference.intervals import Estimate
from dratio._inference.regression import Regression
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.scales import median_distance, tempered_deviation
from dratio._numerics.kernels.tiles import Kernel

_MOST_FEATURES = 300


@record
class WeightedMean:
    estimate: float
    low: float
    high: float
    standard_error: float
    bias: float
    """What the imbalance that the weights leave is estimated to add to `estimate`."""


def margin_means(evidence: Evidence, terms: Terms, side: str) -> Array:
    """The means of the features of raked weights' `terms`, on a side of the margins' table."""
    means, first = evidence.margins[side].to_numpy(float), terms.starts[-1]
    return np.append(means[:first], (means[first:] - terms.centers) / terms.scales)


def _on_margins(evidence: Evidence, terms: Terms, y: Array, shares: Array) -> tuple[float, float]:
    """The variance and the correction. What the margins explain is fixed, so residuals vary."""
    sample = evidence.reweighted(evidence.source.sample)
    regression, y = Regression(terms(sample.rows), sample.shares()), y[row_numbers(sample)]
    target, weighted = (margin_means(evidence, terms, side) for side in ("target", "weighted"))
    corrected, residuals = regression.fit(y, regression.center + target - weighted)
    left_out = residuals / np.maximum(1 - regression.leverage, 0.1)
    variance = np.average(left_out**2, weights=sample.shares() ** 2) * (shares @ shares)
    return variance, corrected - sample.shares() @ y


def _best_ridge(features: Array, y: Array) -> tuple[Array, Array]:
    """The matrix that maps a centred y to the coefficients, and the leave-one-out residuals."""
    u, s, vt = np.linalg.svd(features - features.mean(axis=0), full_matrices=False)
    fits = []
    for ridge in len(y) * 10.0 ** np.arange(-7, 2.1, 0.5):
        kept = s**2 / (s**2 + ridge)
        left = np.maximum(1 - 1 / len(y) - u**2 @ kept, 1e-9)
        fits.append(((y - u @ (kept * (y @ u))) / left, ridge))
    residuals, ridge = min(fits, key=lambda fit: fit[0] @ fit[0])
    return (vt.T * (s / (s**2 + ridge))) @ u.T, residuals


def _on_rows(evidence: Evidence, y: Array, shares: Array) -> tuple[float, float]:
    """The variance and the correction, from a ridge regression on kernel features and columns."""
    source, target = evidence.reweighted(evidence.source.features()), evidence.target.features()
    y, sampled = y[row_numbers(source)], shares[row_numbers(source)]
    scale = tempered_deviation(pooled := stack([source.rows[:2048], target.rows[:2048]]))
    kernel = Kernel("gaussian", median_distance(pooled, scale, 256) / 2**0.5, scale)
    curves = lowrank.random_pivots(kernel, source.rows, _MOST_FEATURES, np.random.default_rng(0))
    here, there = curves.of(source.rows).T, curves.of(target.rows).T
    imbalance = target.shares() @ there - source.shares() @ here
    if not sparse.issparse(source.rows) and source.rows.shape[1] <= _MOST_FEATURES:
        unit, center = np.multiply(scale, kernel.bandwidth), evidence.target.moments.mean
        here = np.hstack([here, (source.rows - center) / unit])
        there = np.hstack([there, (target.rows - center) / unit])
        imbalance = np.append(imbalance, (center - evidence.weighted_mean) / unit)
    smoother, residuals = _best_ridge(here, y - y.mean())
    slopes = smoother @ (y - y.mean())
    variance = (sampled + imbalance @ smoother) ** 2 @ residuals**2
    not_kept = max(shares @ shares - sampled @ sampled, 0.0)
    variance += not_kept * np.average(residuals**2, weights=source.shares() ** 2)
    spread = target.shares() @ ((there - target.shares() @ there) @ slopes) ** 2
    variance += max(spread, 0) / evidence.target.moments.effective_rows
    # The kernel features' means come from samples, which adds noise if there are more rows.
    for block, features, side in (source, here, evidence.source), (target, there, evidence.target):
        curved = features[:, : curves.rank] @ slopes[: curves.rank]
        spread = block.shares() ** 2 @ (curved - block.shares() @ curved) ** 2
        variance += (1 - block.size / side.moments.rows) * spread
    return variance, imbalance @ slopes


def weighted_mean(evidence: Evidence, terms: Terms | None, y: Array, level: float) -> WeightedMean:
    """`terms` are those of weights that were raked to margins."""
    shares = evidence.weights / evidence.weights.sum()
    variance, correction = (
        _on_rows(evidence, y, shares) if terms is None else _on_margins(evidence, terms, y, shares)
    )
    degrees = max(effective_size(shares) - 1, 1)
    found = Estimate(shares @ y, variance, degrees, correction=correction)
    return WeightedMean(**found.answer(level).figures, bias=-float(correction))
