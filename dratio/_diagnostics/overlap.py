"""The share of the target that lies where the source has no rows.

Regions are empty by chance too, so one counts only if it holds so much of the target that a
source like it would have put `_EXPECTED_ROWS` there. Two kinds of region are tried: beyond the
source's range in one column, and the ball around a target row that reaches to the nearest source
row. The first finds one bad column among many; the second finds holes and missing combinations.
"""

import numpy as np
from scipy import sparse

from dratio._core.arrays import dense, effective_size
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.units import merged, units_of
from dratio._diagnostics.evidence import CHECK_ROWS, Evidence
from dratio._numerics.kernels.scales import limits
from dratio._numerics.kernels.tiles import squared_distances

WARNING_SHARE = 0.1
_EXPECTED_ROWS = 20
_PROBES = 400
_REMOTE = 5


@record
class Overlap:
    uncovered: float
    outside: Array
    """For each feature, the share of the target beyond the source's range."""
    responsible: Array
    """Positions of features, the most responsible first."""


def _beyond(rows: Matrix, low: Array, high: Array) -> Matrix:
    if isinstance(rows, np.ndarray):
        return (rows < low) | (rows > high)
    flags = (rows.data < low[rows.indices]) | (rows.data > high[rows.indices])
    return sparse.csr_array((flags, rows.indices, rows.indptr), shape=rows.shape)


def _by_column(source: Block, target: Block, least: float) -> tuple[Array, Array, Array]:
    """Each column's outside share, the columns where it passes chance, and their rows."""
    low, high = limits(source.rows)
    outside = _beyond(target.rows, low, high)
    share = target.shares() @ outside
    suspects = np.flatnonzero(share > least)
    # A thin tail reaches well past the last row. The spacing of the last few rows says how far.
    ordered, depth = np.sort(dense(source.rows[:, suspects]), axis=0), min(4, source.size // 3)
    reach = 2 * ordered[0] - ordered[depth], 2 * ordered[-1] - ordered[-1 - depth]
    guilty = suspects[target.shares() @ _beyond(dense(target.rows[:, suspects]), *reach) > least]
    guilty = guilty[np.argsort(-share[guilty])]
    return share, guilty, dense(outside[:, guilty]).sum(axis=1) > 0


def _by_neighbours(
    source: Block, target: Block, scale: Array | None, least: float
) -> tuple[Array, Array]:
    """Which of the first target rows are stranded, and the columns that set them apart."""
    probes = target.rows[:_PROBES]
    own = squared_distances(source.rows[:_PROBES], source.rows, scale)
    np.fill_diagonal(own, np.inf)
    to_source = squared_distances(probes, source.rows, scale)
    nearest = to_source.min(axis=1)
    usual = np.quantile(own.min(axis=1), 0.99, method="lower") if source.size > 1 else 0.0
    stranded = nearest > 1.000001 * usual
    if stranded.any():
        closer = (
            squared_distances(probes[stranded], target.rows, scale)
            < 0.999999 * nearest[stranded, None]
        )
        # Far beyond any distance between source rows, a smaller share is evidence enough.
        remote = nearest[stranded] > _REMOTE**2 * usual if usual > 0 else False
        stranded[stranded] = closer @ target.shares() > np.where(remote, least / 5, least)
    if not stranded.any():
        return stranded, np.zeros(0, int)
    steps = dense(probes[stranded] - source.rows[to_source[stranded].argmin(axis=1)])
    blame = np.square(steps if scale is None else steps / scale).sum(axis=0)
    order = np.argsort(-blame)[:5]
    return stranded, order[blame[order] > blame.max() / 3]


def _lacking_levels(evidence: Evidence) -> Array:
    """For each feature, the target's exact share of it, if it is a level that the source lacks."""
    layout = evidence.source.layout
    is_level = np.repeat(layout.levels > 0, np.diff(layout.starts))
    is_level[layout.starts[1:][layout.has_missing] - 1] = True
    return np.where(is_level & (evidence.source.moments.mean == 0), evidence.target.moments.mean, 0)


def _share_of_levels(evidence: Evidence, levels: Array, in_sample: float) -> float:
    """Exact where it can be, since a few heavy rows may not be in the sample."""
    columns = np.searchsorted(evidence.source.layout.starts, levels, "right")
    by_column = np.bincount(columns, evidence.target.moments.mean[levels], 1)
    is_one_column = np.count_nonzero(by_column) == 1
    return float(by_column.max() if is_one_column else max(by_column.max(), in_sample))


def measure(evidence: Evidence, scale: Array | None) -> Overlap:
    samples = evidence.source.features(), evidence.target.features()
    source, target = (merged(*pair, 0)[0] for pair in zip(samples, units_of(*samples), strict=True))
    near_source, near_target = (block.take(slice(CHECK_ROWS)) for block in (source, target))
    n, m = (effective_size(block.shares()) for block in (near_source, near_target))
    least = min(max(_EXPECTED_ROWS / n, 5 / m), 0.7)
    # Among very many columns, an ordinary shift pushes a few past any fixed limit.
    stricter = max(1.0, (1 + np.log10(source.rows.shape[1])) / 2)
    outside, guilty, off_range = _by_column(source, target, min(least * stricter, 0.7))
    stranded, apart = _by_neighbours(near_source, near_target, scale, least)
    probed = target.take(slice(len(stranded))).shares()

    lacking = _lacking_levels(evidence)
    levels = np.flatnonzero(lacking > min(_EXPECTED_ROWS / near_source.size * stricter, 0.7))
    has_level = dense(target.rows[:, levels]).any(axis=1)
    extra = float(probed @ (stranded & ~(off_range | has_level)[: len(stranded)]))
    named = apart if extra > WARNING_SHARE / 2 else apart[:0]
    uncovered = extra + float(target.shares() @ (off_range & ~has_level))
    uncovered += _share_of_levels(evidence, levels, float(target.shares() @ has_level))
    responsible = np.array(list(dict.fromkeys([*levels, *guilty, *named])), int)
    return Overlap(min(uncovered, 1.0), np.where(lacking > 0, lacking, outside), responsible)
