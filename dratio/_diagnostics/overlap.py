"""The share of the target that lies where the source has no rows.

Regions are empty by chance too, so one counts only if it holds so much of the target that a
source like it would have put `_EXPECTED_ROWS` there. Three kinds of region are tried: a level that
the source lacks, beyond its range in one number, and the ball around a target row that reaches to
the nearest source row. The last finds holes and missing combinations.
"""

import numpy as np

from dratio._core.arrays import dense, effective_size
from dratio._core.records import Array, record
from dratio._diagnostics.evidence import Evidence
from dratio._diagnostics.kernel import Distances
from dratio._diagnostics.reach import beyond

WARNING_SHARE = 0.1
_EXPECTED_ROWS = 20
_PROBES = 400
_REMOTE = 5
_DISJOINT = 0.99
"""With so much of a column's values beyond the source's, that column only marks the sample."""


@record
class Overlap:
    uncovered: float
    outside: Array
    """For each feature, the share of the target beyond the source's range."""
    responsible: Array
    """Positions of features, the most responsible first."""
    disjoint: Array
    """Positions of the columns in which the samples have no values in common."""


def _by_range(evidence: Evidence, least: float) -> tuple[Array, Array, Array]:
    """Each number's outside share, the columns where it passes chance, and their target rows."""
    source, target = evidence.source.sample.rows, evidence.target.sample
    if isinstance(source, np.ndarray):
        low, high = np.fmin.reduce(source), np.fmax.reduce(source)
    else:
        low, high = dense(source.min(axis=0)).ravel(), dense(source.max(axis=0)).ravel()
    outside = beyond(target.rows, np.nan_to_num(low, nan=np.inf), high)
    share = (target.shares() @ outside) * (evidence.source.layout.levels == 0)
    guilty = []
    for k in np.argsort(-share)[: np.count_nonzero(share > least)]:
        # A thin tail reaches well past the last row. The spacing of the last few says how far.
        values, theirs = (dense(rows[:, [k]]) for rows in (source, target.rows))
        ordered = np.sort(values[~np.isnan(values)])
        depth = min(4, len(ordered) // 3)
        reach = 2 * ordered[[0, -1]] - ordered[[depth, -1 - depth]] if len(ordered) else (np.inf, 0)
        if target.shares() @ beyond(theirs, *reach)[:, 0] > least:
            guilty.append(k)
    columns = np.array(guilty, int)
    return share, columns, np.asarray(dense(outside[:, columns]).any(axis=1))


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
    starts, units = layout.starts, np.split(distances.units, [distances.source.size])
    n, m = (
        effective_size(np.bincount(np.unique(own, return_inverse=True)[1], block.shares()))
        for own, block in zip(units, (distances.source, distances.target), strict=True)
    )
    least = min(max(_EXPECTED_ROWS / n, 5 / m), 0.7)
    # Among very many columns, an ordinary shift pushes a few past any fixed limit.
    stricter = max(1.0, (1 + np.log10(layout.features)) / 2)
    share, guilty, is_out = _by_range(evidence, min(least * stricter, 0.7))

    # The shares of levels are exact, since a few heavy rows may not be in the sample.
    mine, theirs = evidence.source.moments.mean, evidence.target.moments.mean
    column = np.repeat(np.arange(layout.columns), np.diff(starts))
    is_missing = np.isin(np.arange(len(column)), starts[1:][layout.has_missing] - 1)
    is_empty = is_missing & (theirs > 1 - 1e-9) & (mine < min(0.5, 1e-3 ** (1 / m)))
    lacking = theirs * (is_empty | ((is_missing | (layout.levels > 0)[column]) & (mine == 0)))
    levels = np.flatnonzero(lacking > min(_EXPECTED_ROWS * stricter / len(set(units[0])), 0.7))
    by_column = np.bincount(column[levels], lacking[levels], layout.columns)
    counted = np.zeros(target.size, bool)
    if len(levels):
        has_level = dense(layout.expand(target.rows)[:, levels]) > 0
        counted = np.asarray(has_level[:, column[levels] == by_column.argmax()].any(axis=1))
        is_out |= has_level.any(axis=1)

    stranded, apart = _by_neighbours(distances, least)
    stranded &= ~is_out[: len(stranded)]
    extra = float(target.head(len(stranded)).shares() @ stranded)
    rest = max(float(target.shares() @ ~counted), 1e-9)
    others = (extra + target.shares() @ (is_out & ~counted)) / rest
    uncovered = by_column.max() + (1 - by_column.max()) * others
    responsible = [*levels, *starts[guilty], *(apart if extra > WARNING_SHARE / 2 else ())]

    outside = lacking.copy()
    outside[starts[:-1]] += share
    known = np.maximum(1 - np.bincount(column, theirs * is_missing), 0.5)
    is_disjoint = np.bincount(column, outside * ~is_missing + is_empty) >= _DISJOINT * known
    disjoint = np.intersect1d(np.flatnonzero(is_disjoint), column[responsible])
    return Overlap(float(np.clip(uncovered, 0, 1)), outside, np.array(responsible, int), disjoint)
