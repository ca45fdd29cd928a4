"""Bandwidths and column scales that do not depend on the data's units."""

import numpy as np

from dratio._core.arrays import dense, frozen
from dratio._core.jit import jit
from dratio._core.records import Array, Matrix
from dratio._numerics.kernels.tiles import squared_distances

_MEDIAN_ROWS = 4000


def median_distance(rows: Matrix, scale: Array | None = None, limit: int = _MEDIAN_ROWS) -> float:
    """The median distance between rows, on evenly spaced rows if there are over `limit`.

    If most pairs are copies it is the median of the other pairs, and 1 if all are.
    """
    if rows.shape[0] > limit:
        rows = rows[np.linspace(0, rows.shape[0] - 1, limit).astype(int)]
    squares = squared_distances(rows, rows, scale)[np.tri(rows.shape[0], k=-1, dtype=bool)]
    if 2 * np.count_nonzero(squares) <= len(squares):
        squares = squares[squares > 0]
    return float(np.median(np.sqrt(squares))) if len(squares) else 1.0


@jit(fastmath={"contract"})
def _add_offsets(rows: Array, shares: Array, offsets: Array, squares: Array) -> None:
    """From the first row, so that a column far from 0 keeps its digits."""
    for i in range(len(rows)):
        for k in range(len(offsets)):
            offset = rows[i, k] - rows[0, k]
            offsets[k] += shares[i] * offset
            squares[k] += shares[i] * offset * offset


def moments(rows: Matrix, shares: Array | None = None) -> tuple[Array, Array]:
    """Column means and variances. `shares` sums to 1, and is even if it is left out."""
    count, width = rows.shape
    shares = np.full(count, 1 / count) if shares is None else shares
    if isinstance(rows, np.ndarray):
        offsets, squares = np.zeros((2, width))
        _add_offsets(frozen(rows), frozen(shares), offsets, squares)
        return rows[0] + offsets, np.maximum(squares - offsets**2, 0.0)
    mean, held = shares @ rows, np.repeat(shares, np.diff(rows.indptr))
    stored = np.bincount(rows.indices, held * (rows.data - mean[rows.indices]) ** 2, width)
    zeros = 1 - np.bincount(rows.indices, held, width)
    return mean, stored + np.where(zeros > 1e-12, zeros, 0.0) * mean**2


def limits(rows: Matrix) -> tuple[Array, Array]:
    return dense(rows.min(axis=0)).ravel(), dense(rows.max(axis=0)).ravel()


def spreads(pooled: Matrix) -> tuple[Array, Array]:
    """Each column's standard deviation and range. A constant column gets its own size, or 1.

    Every row counts alike, whichever sample it is from. Otherwise the scales themselves would
    tell the samples apart, and held-out rows would reward that.
    """
    low, high = limits(pooled)
    varies = high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))
    flat = np.maximum(np.abs(high), 1.0)
    deviation = np.sqrt(moments(pooled)[1])
    return np.where(varies, deviation, flat), np.where(varies, high - low, flat)


def tempered_deviation(pooled: Matrix) -> Array:
    """Each column's deviation, but at least a tenth of its range, which keeps rare values small."""
    deviation, extent = spreads(pooled)
    return np.maximum(deviation, extent / 10)
