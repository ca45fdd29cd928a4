"""How far the source is from the target, before and after weighting."""

from collections.abc import Sequence

import numpy as np

from dratio._core.arrays import effective_size
from dratio._core.records import Array, Block, record
from dratio._data.schema.encoding import Encoding
from dratio._diagnostics import overlap
from dratio._diagnostics.evidence import CHECK_ROWS, Evidence
from dratio._diagnostics.overlap import Overlap
from dratio._methods.kmm import penalised
from dratio._numerics.kernels import lowrank
from dratio._numerics.kernels.tiles import Kernel
from dratio._numerics.solvers.link import Link


def mean_differences(evidence: Evidence) -> tuple[Array, Array]:
    """Source less target, over the root of the two unweighted variances' mean."""
    source, target = evidence.source.moments, evidence.target.moments
    rounding = 1e-12 * np.maximum(np.abs(source.mean), np.abs(target.mean)) + 1e-300
    spread = np.sqrt((source.variance.clip(0) + target.variance.clip(0)) / 2)
    spread = np.where(
        spread > rounding,
        spread,
        np.maximum(np.abs(source.mean - target.mean) / 1e3, 1e9 * rounding),
    )
    return (source.mean - target.mean) / spread, (evidence.weighted_mean - target.mean) / spread


@record
class Balance:
    """Each pair is before and after weighting."""

    features: Sequence[str]
    columns: Sequence[str]
    """The user's column behind each feature."""
    means: Sequence[Array]
    """Of the source, the weighted source and the target."""
    smd: Sequence[Array]
    variance_ratios: Sequence[Array]
    mmd: Sequence[float]
    overlap: Overlap


def balance(evidence: Evidence, encoding: Encoding) -> Balance:
    source, target, kernel = evidence.source.moments, evidence.target.moments, evidence.kernel()
    variance = np.where(target.variance > 0, target.variance, np.nan)
    discrepancy = Discrepancy(evidence, kernel)
    weightings = discrepancy.source, evidence.reweighted(discrepancy.source)
    return Balance(
        encoding.features(),
        encoding.origins(),
        (source.mean, evidence.weighted_mean, target.mean),
        mean_differences(evidence),
        (source.variance / variance, evidence.weighted_variance / variance),
        [discrepancy(block.shares()) for block in weightings],
        overlap.measure(evidence, kernel.scale),
    )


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
    link, values, points = Link("entropy", 1000.0), features.of(source.rows), []
    for x in penalised.path(features, link, 10 ** np.arange(1, -5.1, -0.25), source, target):
        weights = source.shares() * link.ratio(x[:-1] @ values + x[-1])
        points.append((effective_size(weights) / source.size, discrepancy(weights / weights.sum())))
    sizes, distances = np.array(points).T
    return sizes, distances
