"""Where the source has rows, column by column, and the rows that lie elsewhere.

Each column is looked at alone, so a new combination of usual values is not found here.
"""

import numpy as np
from scipy import sparse

from dratio._core.arrays import column_of, dense, effective_size
from dratio._core.errors import OverlapWarning, warn
from dratio._core.layout import UNSEEN, Layout
from dratio._core.records import Array, Block, Matrix, record
from dratio._data.dataset import Dataset
from dratio._data.encoding import Encoding
from dratio._read.names import listed

_TAIL_ROWS = 5
_USUAL_SHARE = 0.2
_EXPECTED_ROWS = 20
"""An empty region counts only if a source like the target would have had so many rows in it."""
_DISJOINT = 0.99
"""If this share of a column's values lies beyond the source's, the samples are disjoint in it."""


def beyond(rows: Matrix, low: Array, high: Array) -> Matrix:
    """Which cells lie outside their column's limits. Of sparse rows, only stored cells do."""
    if isinstance(rows, np.ndarray):
        return (rows < low) | (rows > high)
    flags = (rows.data < low[rows.indices]) | (rows.data > high[rows.indices])
    return sparse.csr_array((flags, rows.indices, rows.indptr), shape=rows.shape)


def _limits(column: Array) -> tuple[float, float]:
    """The limits beyond which a value is far outside a column.

    They lie half the range past each end, or further where the last rows show a long tail.
    """
    ordered = np.sort(column[~np.isnan(column)])
    # A column that is nearly always at one value, as a rare word is, shows no range.
    if (
        len(ordered) < 2 * _TAIL_ROWS
        or np.mean(ordered != ordered[len(ordered) // 2]) < _USUAL_SHARE
    ):
        return -np.inf, np.inf
    low, high = ordered[0], ordered[-1]
    below = max((high - low) / 2, 4 * (ordered[_TAIL_ROWS - 1] - low))
    above = max((high - low) / 2, 4 * (high - ordered[-_TAIL_ROWS]))
    return low - below, high + above


@record
class Reach:
    """Limits for each number, beyond which a row is far outside the source."""

    low: Array
    high: Array
    names: tuple[str, ...]

    @classmethod
    def of(cls, rows: Matrix, encoding: Encoding) -> "Reach":
        """Find the limits from random rows of the source."""
        layout = encoding.layout()
        low, high = np.full(layout.columns, -np.inf), np.full(layout.columns, np.inf)
        is_filled = (rows != 0).sum(axis=0) >= _USUAL_SHARE * rows.shape[0]
        columns = np.flatnonzero(is_filled & (layout.levels == 0))
        for k, values in zip(columns, dense(rows[:, columns]).T, strict=True):
            low[k], high[k] = _limits(values)
        return cls(low, high, tuple(encoding.column_origins()))

    def first_far_column(self, rows: Matrix) -> Array:
        """For each encoded row, the first column in which it is far outside, or else -1."""
        if not rows.shape[0]:
            return np.zeros(0, int)
        cells = beyond(rows, self.low, self.high)
        return np.where(cells.sum(axis=1) > 0, np.ravel(cells.argmax(axis=1)), -1)

    def warn_of(self, far_columns: Array) -> None:
        """Warn of the rows that are far outside.

        `far_columns` is the result of `first_far_column`.
        """
        counts = np.bincount(far_columns.astype(int) + 1)[1:]
        if not counts.any():
            return
        commonest = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        names = list(dict.fromkeys(self.names[k] for k in commonest))
        warn(
            f"{counts.sum():,} of the {len(far_columns):,} rows lie far outside the source in "
            f"{listed(names, 3)}, so their ratios rest on no data. Check their units, or leave "
            "them out.",
            OverlapWarning,
        )


def least_share(n: float, m: float) -> float:
    """The smallest share of the target in an empty region that chance does not explain."""
    return min(max(_EXPECTED_ROWS / n, 5 / m), 0.7)


def feature_columns(layout: Layout) -> Array:
    """The column that each feature comes from."""
    return np.repeat(np.arange(layout.columns), np.diff(layout.starts))


@record
class Gaps:
    """The parts of the target that single columns put outside the source."""

    shares: Array
    """For each feature, the share of the target that has values which the source lacks."""
    levels: Array
    """The features that are levels which the source lacks, beyond chance."""
    numbers: Array
    """The features that are numbers whose range the target exceeds, beyond chance."""
    is_out_of_range: Array
    """Whether each of the target's sampled rows is beyond the range of one of those numbers."""
    disjoint: Array
    """The columns in which the samples have no values in common."""


def _ends(values: Array) -> Array:
    """Estimate where a column's distribution ends.

    A thin tail reaches well past the last row, and the spacing of the last few rows says how far.
    """
    if not len(ordered := np.sort(values[~np.isnan(values)])):
        return np.array([np.inf, 0])
    depth = min(4, len(ordered) // 3)
    return 2 * ordered[[0, -1]] - ordered[[depth, -1 - depth]]


def _out_of_range(
    layout: Layout, source: Matrix, target: Block, least: float
) -> tuple[Array, Array, Array]:
    """Find the numbers whose range the target exceeds.

    Give each one's share outside, the columns where that is beyond chance, and the target's rows
    that are outside in those.
    """
    if isinstance(source, np.ndarray):
        low, high = np.fmin.reduce(source), np.fmax.reduce(source)
    else:
        low, high = dense(source.min(axis=0)).ravel(), dense(source.max(axis=0)).ravel()
    outside = beyond(target.rows, np.nan_to_num(low, nan=np.inf), high)
    share = (target.shares() @ outside) * (layout.levels == 0)
    exceeded = []
    for k in np.argsort(-share)[: np.count_nonzero(share > least)]:
        ends = _ends(column_of(source, k))
        if target.shares() @ beyond(dense(target.rows[:, [k]]), *ends)[:, 0] > least:
            exceeded.append(k)
    columns = np.array(exceeded, int)
    return share, columns, np.asarray(dense(outside[:, columns]).any(axis=1))


def gaps(
    layout: Layout,
    source: Block,
    target: Block,
    means: tuple[Array, Array],
    sizes: tuple[float, float],
    source_units: int,
) -> Gaps:
    """Find the parts of the target that single columns put outside the source.

    It takes random rows of both samples, their features' exact means and their effective sizes.

    The shares of levels come from the means, since a few heavy rows may not have been drawn.
    """
    # Among very many columns, an ordinary shift pushes a few past any fixed limit.
    stricter = max(1.0, (1 + np.log10(layout.features)) / 2)
    least = min(least_share(*sizes) * stricter, 0.7)
    share, exceeded, is_out = _out_of_range(layout, source.rows, target, least)
    (mine, theirs), starts, column = means, layout.starts, feature_columns(layout)
    is_missing = np.isin(np.arange(len(column)), starts[1:][layout.has_missing] - 1)
    is_empty = is_missing & (theirs > 1 - 1e-9) & (mine < min(0.5, 1e-3 ** (1 / sizes[1])))
    outside = theirs * (is_empty | ((is_missing | (layout.levels > 0)[column]) & (mine == 0)))
    levels = np.flatnonzero(outside > min(_EXPECTED_ROWS * stricter / source_units, 0.7))
    outside[starts[:-1]] += share
    known = np.maximum(1 - np.bincount(column, theirs * is_missing), 0.5)
    is_disjoint = np.bincount(column, outside * ~is_missing + is_empty) >= _DISJOINT * known
    disjoint = np.intersect1d(np.flatnonzero(is_disjoint), np.append(column[levels], exceeded))
    return Gaps(outside, levels, starts[exceeded], is_out, disjoint)


def disjoint_columns(source: Dataset, target: Dataset) -> Array:
    """The columns in which the samples have no values in common."""
    mine, theirs = source.sample(), target.sample()
    means = source.moments().mean, target.moments().mean
    sizes = effective_size(mine.shares()), effective_size(theirs.shares())
    return gaps(source.layout, mine, theirs, means, sizes, mine.size).disjoint


@record
class Unsupported:
    """Finds the rows that are far outside a source, or have a level that it lacks."""

    reach: Reach
    layout: Layout
    lacking: Array
    """For each feature, 1 if it is a level or a missing value that no row of the source has."""

    @classmethod
    def by(
        cls, source: Block, means: Array, encoding: Encoding, target: Block | None = None
    ) -> "Unsupported":
        """Learn the source's support from its random rows and the exact means of its features.

        Where the `target` clearly runs past the end of a number's range, that end is the limit.
        """
        layout, reach = encoding.layout(), Reach.of(source.rows, encoding)
        if target is not None and target.size:
            least = _TAIL_ROWS / effective_size(source.shares()) + 2 / target.size
            for k in _out_of_range(layout, source.rows, target, least)[1]:
                reach.low[k], reach.high[k] = _ends(column_of(source.rows, k))
        is_number = np.isin(np.arange(layout.features), layout.starts[:-1][layout.levels == 0])
        return cls(reach, layout, 1.0 * ((means == 0) & ~is_number))

    def __call__(self, rows: Matrix) -> Array:
        is_far = self.reach.first_far_column(rows) >= 0
        if self.layout.is_plain:
            return is_far
        is_unseen = (dense(rows)[:, self.layout.levels > 0] == UNSEEN).any(axis=1)
        return np.asarray(is_far | is_unseen | (self.layout.expand(rows) @ self.lacking > 0))
