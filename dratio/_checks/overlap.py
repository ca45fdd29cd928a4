"""The share of the target that lies where the source has no rows.

Regions are empty by chance too, so one counts only if it holds so much of the target that a
source like it would have put about 20 rows there. Three kinds of region are tried: a level that
the source lacks, beyond its range in one number, and the ball around a target row that reaches to
the nearest source row. The last finds holes and missing combinations. Where the source is only
thin, the balls out to its next few rows hold as much again, and such a place counts as covered.
"""

import math

import numpy as np

from dratio._checks.evidence import Evidence
from dratio._checks.kernel import Distances
from dratio._core.arrays import dense, effective_size, spans, stored_as
from dratio._core.records import Array, Matrix, record
from dratio._data import support
from dratio._data.encoding import Encoding
from dratio._numerics.kernels.tiles import squared_distances

WARNING_SHARE = 0.1
_PROBES = 400
_REMOTE = 5
_IN_HOLES = 0.01
_NEXT_ROWS = 7
"""Among evenly thin rows, the first ball outweighs so many more only once in 2 to this power."""


@record
class Overlap:
    uncovered: float
    outside: Array
    """For each feature, the share of the target beyond the source's range."""
    responsible: Array
    """Positions of features, the most responsible first."""


def _usual_gap(distances: Distances) -> float:
    """The squared distance within which 99% of the source's rows have another."""
    n, units = distances.source.size, distances.units
    own = distances.squared(mine := slice(min(n, _PROBES)), slice(n))
    own[units[mine, None] == units[:n]] = np.inf
    return float(np.nan_to_num(np.quantile(own.min(axis=1), 0.99, method="lower"), posinf=0.0))


def _reaches(evidence: Evidence, distances: Distances, probes: Array) -> Array:
    """For each probe, the squared distance to the nearest of all the source's kept rows, and to the
    last of the next few. A region with few rows may have none in the small sample."""
    kept, found = evidence.source.kept(), np.zeros((len(probes), 0))
    points, scale = distances.rows[probes], np.asarray(distances.kernel.scale)
    for span in spans(kept.size, 4096):
        features = evidence.source.layout.expand(kept.rows[span])
        features = stored_as(features, not isinstance(points, np.ndarray))
        found = np.hstack([found, squared_distances(points, features, scale)])
        found = np.partition(found, min(_NEXT_ROWS, found.shape[1] - 1))[:, : _NEXT_ROWS + 1]
    return np.array([found.min(axis=1), found.max(axis=1)])


def _by_neighbours(evidence: Evidence, distances: Distances, least: float) -> tuple[Array, Array]:
    """Which of the first target rows are stranded, and the features that set them apart."""
    n, units = distances.source.size, distances.units
    probes, usual = np.arange(n, len(units))[:_PROBES], _usual_gap(distances)
    to_source = distances.squared(probes, slice(n))
    nearest = to_source.min(axis=1)
    stranded = nearest > 1.001 * usual
    if stranded.any():
        reaches = _reaches(evidence, distances, probes[stranded])
        to_target = distances.squared(probes[stranded], slice(n, None))
        empty, wider = (to_target < 0.999 * reaches[:, :, None]) @ distances.target.shares()
        # Far beyond any distance between source rows, a smaller share is evidence enough.
        is_remote = (reaches[0] > _REMOTE**2 * usual) & (usual > 0)
        stranded[stranded] = (empty > least / np.where(is_remote, 5, 1)) & (2 * empty > wider)
    neighbours = to_source[stranded].argmin(axis=1)
    steps = dense(distances.rows[probes[stranded]] - distances.rows[neighbours])
    blame = np.square(steps / distances.kernel.scale).sum(axis=0)
    order = np.argsort(-blame)[:5]
    return stranded, order[blame[order] > blame.max() / 3]


def measure(evidence: Evidence, distances: Distances) -> Overlap:
    layout, target = evidence.source.layout, evidence.target.sample
    units = np.split(distances.units, [distances.source.size])
    effect = float(evidence.design_effects.max())
    n, m = (
        effective_size(np.bincount(np.unique(own, return_inverse=True)[1], block.shares())) / effect
        for own, block in zip(units, (distances.source, distances.target), strict=True)
    )
    means = evidence.source.moments.mean, evidence.target.moments.mean
    count = math.ceil(len(set(units[0])) / effect)
    gaps = support.gaps(layout, evidence.source.kept(), target, means, (n, m), count)
    levels, is_out, column = gaps.levels, gaps.is_out_of_range, support.feature_columns(layout)
    by_column = np.bincount(column[levels], gaps.shares[levels], layout.columns)
    counted = np.zeros(target.size, bool)
    if len(levels):
        has_level = dense(layout.expand(target.rows)[:, levels]) > 0
        counted = np.asarray(has_level[:, column[levels] == by_column.argmax()].any(axis=1))
        is_out = is_out | has_level.any(axis=1)
    stranded, apart = _by_neighbours(evidence, distances, support.least_share(n, m))
    stranded &= ~is_out[: len(stranded)]
    extra = float(target.head(len(stranded)).shares() @ stranded)
    rest = max(float(target.shares() @ ~counted), 1e-9)
    others = (extra + target.shares() @ (is_out & ~counted)) / rest
    uncovered = by_column.max() + (1 - by_column.max()) * others
    responsible = [*levels, *gaps.numbers, *(apart if extra > WARNING_SHARE / 2 else ())]
    return Overlap(float(np.clip(uncovered, 0, 1)), gaps.shares, np.array(responsible, int))


@record
class Uncovered:
    """Tells the rows at which the source has none: by one column, or by all of them together."""

    by_column: support.Unsupported
    points: Matrix | None = None
    """Rows of the source as features, if the target has rows in holes among them."""
    scale: Array | None = None
    farthest: float = np.inf
    """The squared distance to the nearest of those that hardly any source row exceeds."""

    @classmethod
    def of(cls, evidence: Evidence, encoding: Encoding) -> "Uncovered":
        source, target = evidence.source, evidence.target
        found = cls(
            support.Unsupported.by(source.kept(), source.moments.mean, encoding, target.kept())
        )
        if not evidence.has_rows:
            return found
        distances = Distances(evidence)
        n, m = distances.source.size, distances.target.size
        if _by_neighbours(evidence, distances, support.least_share(n, m))[0].mean() < _IN_HOLES:
            return found
        scale = np.asarray(distances.kernel.scale)
        return cls(found.by_column, distances.source.rows, scale, 1.001 * _usual_gap(distances))

    def __call__(self, rows: Matrix) -> Array:
        found = self.by_column(rows)
        if self.points is None or self.scale is None:
            return found
        for span in spans(len(found), 4096):
            features = self.by_column.layout.expand(rows[span])
            features = stored_as(features, not isinstance(self.points, np.ndarray))
            nearest = squared_distances(features, self.points, self.scale).min(axis=1)
            found[span] |= nearest > self.farthest + 1e-9
        return found
