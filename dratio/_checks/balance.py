"""How far the source is from the target's rows, before and after weighting."""

from collections.abc import Sequence

import numpy as np

from dratio._checks import overlap
from dratio._checks.evidence import Evidence
from dratio._checks.kernel import Distances
from dratio._checks.overlap import Overlap
from dratio._core.arrays import effective_size
from dratio._core.records import Array, record
from dratio._data.encoding import Encoding
from dratio._numerics.kernels import lowrank
from dratio._numerics.solvers.link import Link
from dratio._papers.kmm import penalised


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


def of(evidence: Evidence, encoding: Encoding) -> Balance:
    source, target, distances = (
        evidence.source.moments,
        evidence.target.moments,
        Distances(evidence),
    )
    variance = np.where(target.variance > 0, target.variance, np.nan)
    weightings = distances.source, evidence.reweighted(distances.source)
    return Balance(
        encoding.features(),
        encoding.origins(),
        (source.mean, evidence.weighted_mean, target.mean),
        evidence.mean_differences(),
        (source.variance / variance, evidence.weighted_variance / variance),
        distances.mmd(np.array([block.shares() for block in weightings])).tolist(),
        overlap.measure(evidence, distances),
    )


def frontier(evidence: Evidence) -> tuple[Array, Array]:
    """(share of effective size, MMD) along a path of entropy-penalised fits to the samples."""
    distances, link = Distances(evidence), Link("entropy", 1000.0)
    source, rng = distances.source, np.random.default_rng(0)
    features = lowrank.random_pivots(distances.kernel, source.rows, 300, rng)
    path = penalised.path(features, link, 10 ** np.arange(1, -5.1, -0.25), source, distances.target)
    values = features.of(source.rows)
    weights = np.array([source.shares() * link.ratio(x[:-1] @ values + x[-1]) for x in path])
    return np.array(list(map(effective_size, weights))) / source.size, distances.mmd(weights)
