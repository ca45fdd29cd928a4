"""Bandwidths and column scales that do not depend on the data's units."""

import numpy as np
from numpy.polynomial.legendre import legvander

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
def _dense_moments(rows: Array, shares: Array) -> tuple[Array, Array]:
    first = rows[0].copy()
    offset, square = np.zeros_like(first), np.zeros_like(first)
    for i in range(len(rows)):
        for k in range(len(first)):
            gap = rows[i, k] - first[k]
            offset[k] += shares[i] * gap
            square[k] += shares[i] * gap * gap
    return first + offset, np.maximum(square - offset**2, 0.0)


@jit(fastmath={"contract"})
def _even_moments(rows: Array) -> tuple[Array, Array]:
    """Narrow rows are taken several at a time, as one run that fills the vector registers."""
    count, width = rows.shape
    flat, run = rows.reshape(-1), width * max(1, 256 // width)
    first, offset, square = np.empty(run), np.zeros(run), np.zeros(run)
    for k in range(run):
        first[k] = flat[k % width]
    for start in range(0, len(flat), run):
        values = flat[start : start + run]
        for k in range(len(values)):
            gap = values[k] - first[k]
            offset[k] += gap
            square[k] += gap * gap
    mean, variance = np.zeros(width), np.zeros(width)
    for k in range(run):
        mean[k % width] += offset[k] / count
        variance[k % width] += square[k] / count
    for k in range(width):
        variance[k] = max(variance[k] - mean[k] ** 2, 0.0)
        mean[k] += first[k]
    return mean, variance


def moments(rows: Matrix, shares: Array | None = None) -> tuple[Array, Array]:
    """Column means and variances. `shares` sums to 1, and is even if it is left out."""
    if shares is None:
        if isinstance(rows, np.ndarray):
            return _even_moments(frozen(rows))
        shares = np.full(rows.shape[0], 1 / rows.shape[0])
    if not isinstance(rows, np.ndarray):
        mean = shares @ rows
        held = np.repeat(shares, np.diff(rows.indptr))
        width = rows.shape[1]
        stored = np.bincount(rows.indices, held * (rows.data - mean[rows.indices]) ** 2, width)
        zeros = 1 - np.bincount(rows.indices, held, width)
        return mean, stored + np.where(zeros > 1e-12, zeros, 0.0) * mean**2
    return _dense_moments(frozen(rows), frozen(shares))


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


def shift_strength(pooled: Array, contrasts: Array) -> Array:
    """How clearly each column differs between two samples, and 0 where chance explains it.

    A row of `contrasts` holds one sample's shares and minus the other's, and gives a row of the
    result. The statistic is the largest squared z-score among four Legendre polynomials of the
    ranks (location, spread, skew, shape), less what the largest of so many reaches by chance.
    """
    best = np.zeros((len(contrasts), pooled.shape[1]))
    for column in range(pooled.shape[1]):
        _, level, counts = np.unique(pooled[:, column], return_inverse=True, return_counts=True)
        if len(counts) == 1:
            continue
        shares = counts / len(pooled)
        terms = legvander(2 * np.cumsum(shares) - shares - 1, min(4, len(counts) - 1))[:, 1:]
        terms -= shares @ terms
        variances = np.maximum(shares @ terms**2, 1e-12)
        best[:, column] = ((contrasts @ terms[level]) ** 2 / variances).max(axis=1)
    chance = 2 * np.log(20 * pooled.shape[1])
    return np.maximum(best / np.square(contrasts).sum(axis=1, keepdims=True) - chance, 0.0)
