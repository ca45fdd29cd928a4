"""A weighted mean of an outcome, with an interval."""

import numpy as np
from scipy import sparse, stats

from dratio._core.arrays import effective_size
from dratio._core.hashing import row_numbers
from dratio._core.records import Array, record
from dratio._diagnostics.evidence import Evidence
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.tiles import Kernel

_LINEAR_WIDTH = 300


@record
class WeightedMean:
    estimate: float
    low: float
    high: float
    standard_error: float
    bias: float
    """What the imbalance that the weights leave is estimated to add to `estimate`."""


def _leave_one_out_ridge(design: Array, y: Array) -> tuple[Array, Array]:
    """The matrix that maps y to the best ridge's coefficients, and the leave-one-out residuals."""
    u, s, vt = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    y = y - y.mean()
    fits = []
    for ridge in len(y) * 10.0 ** np.arange(-7, 2.1, 0.5):
        kept = s**2 / (s**2 + ridge)
        left = np.maximum(1 - 1 / len(y) - u**2 @ kept, 1e-9)
        fits.append(((y - u @ (kept * (y @ u))) / left, ridge))
    residuals, ridge = min(fits, key=lambda fit: fit[0] @ fit[0])
    return (vt.T * (s / (s**2 + ridge))) @ u.T, residuals


def weighted_mean(evidence: Evidence, y: Array, level: float) -> WeightedMean:
    """The interval covers both the weighted mean and its correction by a model of the outcome.

    Weights are fitted, so they remove the noise that the covariates explain, and they are shrunk,
    so they leave some bias. A ridge regression of y on the covariates measures both. The corrected
    mean is linear in y, and its variance comes from the regression's leave-one-out residuals.
    """
    shares = evidence.weights / evidence.weights.sum()
    source, target = evidence.weighted_sample(), evidence.target.features()
    numbers = row_numbers(source)
    yardstick = evidence.kernel()
    kernel = Kernel("gaussian", yardstick.bandwidth / 2**0.5, yardstick.scale)
    features = lowrank.random_pivots(kernel, source.rows, 300, np.random.default_rng(0))
    at_source, at_target = features.of(source.rows).T, features.of(target.rows).T
    gap = target.shares() @ at_target - source.shares() @ at_source
    if not sparse.issparse(source.rows) and source.rows.shape[1] <= _LINEAR_WIDTH:
        unit = kernel.scale * kernel.bandwidth  # type: ignore[operator]
        center = evidence.target.moments.mean
        at_source = np.hstack([at_source, (source.rows - center) / unit])
        at_target = np.hstack([at_target, (target.rows - center) / unit])
        gap = np.concatenate([gap, (center - evidence.weighted_mean) / unit])
    smoother, residuals = _leave_one_out_ridge(at_source, y[numbers])
    beta, sampled = smoother @ (y[numbers] - y[numbers].mean()), shares[numbers]

    typical = np.average(residuals**2, weights=source.shares() ** 2)
    variance = (sampled + gap @ smoother) ** 2 @ residuals**2
    variance += max(shares @ shares - sampled @ sampled, 0.0) * typical
    predicted = at_target @ beta
    variance += (
        target.shares()
        @ (predicted - target.shares() @ predicted) ** 2
        / evidence.target.moments.effective_rows
    )
    # The means of the kernel features come from samples, which adds noise if there are more rows.
    for block, design, side in (
        (source, at_source, evidence.source),
        (target, at_target, evidence.target),
    ):
        curved = design[:, : features.rank] @ beta[: features.rank]
        spread = block.shares() ** 2 @ (curved - block.shares() @ curved) ** 2
        variance += (1 - block.size / side.moments.rows) * spread

    estimate, bias, error = float(shares @ y), -float(gap @ beta), float(np.sqrt(variance))
    margin = float(stats.t.ppf((1 + level) / 2, max(effective_size(shares) - 1, 1))) * error
    return WeightedMean(
        estimate, estimate - max(bias, 0) - margin, estimate - min(bias, 0) + margin, error, bias
    )
