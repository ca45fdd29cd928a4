"""How far the source is from the target, before and after weighting."""

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.records import Array, Block
from dratio._diagnostics.evidence import CHECK_ROWS, Evidence
from dratio._methods.kmm import penalised
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.tiles import Kernel
from dratio._numerics.solvers import dual


def mean_differences(evidence: Evidence) -> tuple[Array, Array]:
    """Source less target, over the root of the two unweighted variances' mean."""
    source, target = evidence.source.moments, evidence.target.moments
    rounding = 1e-12 * np.maximum(np.abs(source.mean), np.abs(target.mean)) + 1e-300
    spread = np.sqrt((source.variance + target.variance) / 2)
    spread = np.where(
        spread > rounding,
        spread,
        np.maximum(np.abs(source.mean - target.mean) / 1e3, 1e9 * rounding),
    )
    return (source.mean - target.mean) / spread, (evidence.weighted_mean - target.mean) / spread


def variance_ratios(evidence: Evidence) -> tuple[Array, Array]:
    """Source over target. NaN where the target does not vary."""
    target = np.where(
        evidence.target.moments.variance > 0, evidence.target.moments.variance, np.nan
    )
    return evidence.source.moments.variance / target, evidence.weighted_variance / target


class Discrepancy:
    """The MMD between the target and the source under any weights, from the two samples."""

    def __init__(self, evidence: Evidence, kernel: Kernel) -> None:
        self.source, target = (
            evidence.source.features(CHECK_ROWS),
            evidence.target.features(CHECK_ROWS),
        )
        self._basis = kernel.at(self.source.rows)
        self._kept = self.source.size / evidence.source.moments.used_rows
        self._cross = self._basis.sums(target.rows, target.shares())
        own = target.shares() @ kernel.at(target.rows).sums(target.rows, target.shares())
        self._target = _whole(
            float(own), target.shares(), target.size / evidence.target.moments.rows
        )

    def __call__(self, shares: Array) -> float:
        own = _whole(float(shares @ self._basis.sums(self.source.rows, shares)), shares, self._kept)
        return float(np.sqrt(max(own - 2 * shares @ self._cross + self._target, 0.0)))


def _whole(own: float, shares: Array, kept: float) -> float:
    """A sample's mean kernel value, less the excess that pairs of a row with itself add."""
    selves = float(shares @ shares)
    return (
        own if kept >= 1 or selves > 0.99 else own - (1 - kept) * selves * (1 - own) / (1 - selves)
    )


def frontier(evidence: Evidence) -> tuple[Array, Array]:
    """(share of effective size, MMD) along a path of entropy-penalised fits to the samples."""
    kernel = evidence.kernel()
    discrepancy = Discrepancy(evidence, kernel)
    source: Block = discrepancy.source
    target = evidence.target.features(CHECK_ROWS)
    features = lowrank.random_pivots(kernel, source.rows, 300, np.random.default_rng(0))
    link, values, points = dual.Link("entropy", 1000.0), features.of(source.rows), []
    for x in penalised.path(features, link, 10 ** np.arange(1, -5.1, -0.25), source, target):
        weights = source.shares() * link.ratio(x[:-1] @ values + x[-1])
        points.append((effective_size(weights) / source.size, discrepancy(weights / weights.sum())))
    sizes, distances = np.array(points).T
    return sizes, distances
