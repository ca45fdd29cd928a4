"""The share of the target that lies where the source has no rows.

Regions are empty by chance too, so one counts only if it holds so much of the target that a
source like it would have put about 20 rows there. Three kinds of region are tried: a level that
the source lacks, beyond its range in one number, and the ball around a target row that reaches to
the nearest source row. The last finds holes and missing combinations.
"""

import numpy as np

from dratio._checks.evidence import Evidence
from dratio._checks.kernel import Distances
from dratio._core.arrays import dense, effective_size
from dratio._core.records import Array, record
from dratio._data import support

WARNING_SHARE = 0.1
_PROBES = 400
_REMOTE = 5


@record
class Overlap:
    uncovered: float
    outside: Array
    """For each feature, the share of the target beyond the source's range."""
    responsible: Array
    """Positions of features, the most responsible first."""


def _by_neighbours(distances: Distances, least: float) -> tuple[Array, Array]:
    """Which of the first target rows are stranded, and the features that set them apart."""
    n, units = distances.source.size, distances.units
    mine, probes = slice(min(n, _PROBES)), np.arange(n, len(units))[:_PROBES]
    own = distances.squared(mine, slice(n))
    own[units[mine, None] == units[:n]] = np.inf
    usual = np.nan_to_num(np.quantile(own.min(axis=1), 0.99, method="lower"), posinf=0.0)
    to_source = distances.squared(probes, slice(n))
    nearest = to_source.min(axis=1)
    stranded = nearest > 1.001 * usual
    if stranded.any():
        closer = (
            distances.squared(probes[stranded], slice(n, None)) < 0.999 * nearest[stranded, None]
        )
        # Far beyond any distance between source rows, a smaller share is evidence enough.
        is_remote = (nearest[stranded] > _REMOTE**2 * usual) & (usual > 0)
        stranded[stranded] = closer @ distances.target.shares() > least / np.where(is_remote, 5, 1)
    neighbours = to_source[stranded].argmin(axis=1)
    steps = dense(distances.rows[probes[stranded]] - distances.rows[neighbours])
    blame = np.square(steps / distances.kernel.scale).sum(axis=0)
    order = np.argsort(-blame)[:5]
    return stranded, order[blame[order] > blame.max() / 3]


def measure(evidence: Evidence, distances: Distances) -> Overlap:
    layout, target = evidence.source.layout, evidence.target.sample
    units = np.split(distances.units, [distances.source.size])
    n, m = (
        effective_size(np.bincount(np.unique(own, return_inverse=True)[1], block.shares()))
        for own, block in zip(units, (distances.source, distances.target), strict=True)
    )
    means = evidence.source.moments.mean, evidence.target.moments.mean
    gaps = support.gaps(layout, evidence.source.sample, target, means, (n, m), len(set(units[0])))
    levels, is_out, column = gaps.levels, gaps.is_out_of_range, support.feature_columns(layout)
    by_column = np.bincount(column[levels], gaps.shares[levels], layout.columns)
    counted = np.zeros(target.size, bool)
    if len(levels):
        has_level = dense(layout.expand(target.rows)[:, levels]) > 0
        counted = np.asarray(has_level[:, column[levels] == by_column.argmax()].any(axis=1))
        is_out = is_out | has_level.any(axis=1)
    stranded, apart = _by_neighbours(distances, support.least_share(n, m))
    stranded &= ~is_out[: len(stranded)]
    extra = float(target.head(len(stranded)).shares() @ stranded)
    rest = max(float(target.shares() @ ~counted), 1e-9)
    others = (extra + target.shares() @ (is_out & ~counted)) / rest
    uncovered = by_column.max() + (1 - by_column.max()) * others
    responsible = [*levels, *gaps.numbers, *(apart if extra > WARNING_SHARE / 2 else ())]
    return Overlap(float(np.clip(uncovered, 0, 1)), gaps.shares, np.array(responsible, int))
