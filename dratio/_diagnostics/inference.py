"""A test for any shift, and an interval for a weighted mean."""

import numpy as np
from scipy import sparse, stats

from dratio._core.arrays import effective_size, spans, stack
from dratio._core.records import Array, record
from dratio._diagnostics.evidence import Evidence
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.tiles import Kernel, squared_distances

_TEST_ROWS = 1000
_LINEAR_WIDTH = 300


@record
class ShiftTest:
    statistic: float
    p_value: float
    n_permutations: int


@record
class WeightedMean:
    estimate: float
    low: float
    high: float
    standard_error: float
    bias: float
    """What the imbalance that the weights leave is estimated to add to `estimate`."""


def shift_test(evidence: Evidence, permutations: int, seed: int) -> ShiftTest:
    """The statistic is the squared MMD under the mean of three Gaussian kernels.

    Rows with unequal design weights cannot be permuted, so they get random signs instead.
    """
    rng, kernel = np.random.default_rng(seed), evidence.kernel()
    source, target = evidence.source.sample(_TEST_ROWS), evidence.target.sample(_TEST_ROWS)
    pooled = stack([source.rows, target.rows])
    wide = np.exp(squared_distances(pooled, pooled, kernel.scale) / (-2 * kernel.bandwidth**2))
    middle = np.square(np.square(wide))
    gram = (wide + middle + np.square(np.square(middle))) / 3
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    contrast = np.concatenate([source.shares(), -target.shares()])
    equal = len(np.unique(contrast)) == 2
    observed, as_large = float(contrast @ gram @ contrast), 0
    for span in spans(permutations, 256):
        copies = np.tile(contrast, (span.stop - span.start, 1))
        drawn = (
            rng.permuted(copies, axis=1) if equal else copies * rng.choice([-1, 1], copies.shape)
        )
        as_large += int((np.einsum("ij,ij->i", drawn @ gram, drawn) >= observed - 1e-12).sum())
    return ShiftTest(observed, (1 + as_large) / (1 + permutations), permutations)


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
    source, target = evidence.weighted_sample(), evidence.target.sample()
    numbers = evidence.source.numbers[evidence.source.order()]
    yardstick = evidence.kernel()
    kernel = Kernel("gaussian", yardstick.bandwidth / 2**0.5, yardstick.scale)
    features = lowrank.random_pivots(kernel, source.rows, 300, np.random.default_rng(0))
    at_source, at_target = features.of(source.rows).T, features.of(target.rows).T
    gap = target.shares() @ at_target - source.shares() @ at_source
    if not sparse.issparse(source.rows) and source.rows.shape[1] <= _LINEAR_WIDTH:
        unit = kernel.scale * kernel.bandwidth  # type: ignore[operator]
        center = evidence.target.mean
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
        / evidence.target.effective_rows
    )
    # The means of the kernel features come from samples, which adds noise if there are more rows.
    for block, design, survey in (
        (source, at_source, evidence.source),
        (target, at_target, evidence.target),
    ):
        curved = design[:, : features.rank] @ beta[: features.rank]
        spread = block.shares() ** 2 @ (curved - block.shares() @ curved) ** 2
        variance += (1 - block.size / survey.rows) * spread

    estimate, bias, error = float(shares @ y), -float(gap @ beta), float(np.sqrt(variance))
    margin = float(stats.t.ppf((1 + level) / 2, max(effective_size(shares) - 1, 1))) * error
    return WeightedMean(
        estimate, estimate - max(bias, 0) - margin, estimate - min(bias, 0) + margin, error, bias
    )
