"""Bandwidths and column scales that do not depend on the data's units."""

import numpy as np
from scipy import sparse
from scipy.special import eval_legendre

from dratio._kernels.tiles import dense, squared_distances, stack
from dratio._records import Array, Matrix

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


def moments(rows: Matrix, shares: Array) -> tuple[Array, Array]:
    """Column means and variances. `shares` sums to 1."""
    if sparse.issparse(rows):
        mean = shares @ rows
        held = np.repeat(shares, np.diff(rows.indptr))
        width = rows.shape[1]
        stored = np.bincount(rows.indices, held * (rows.data - mean[rows.indices]) ** 2, width)
        zeros = 1 - np.bincount(rows.indices, held, width)
        return mean, stored + np.where(zeros > 1e-12, zeros, 0.0) * mean**2
    shifted = rows - rows[0]
    offset = shares @ shifted
    shifted -= offset
    return rows[0] + offset, shares @ np.square(shifted, out=shifted)


def limits(rows: Matrix) -> tuple[Array, Array]:
    return dense(rows.min(axis=0)).ravel(), dense(rows.max(axis=0)).ravel()


def spreads(source: Matrix, target: Matrix) -> tuple[Array, Array]:
    """Each column's standard deviation and range over both samples. A constant column has 1."""
    pooled = stack([source, target])
    shares = np.concatenate([np.full(x.shape[0], 0.5 / x.shape[0]) for x in (source, target)])
    low, high = limits(pooled)
    varies = high - low > 1e-14 * np.maximum(np.abs(low), np.abs(high))
    flat = np.maximum(np.abs(high), 1.0)
    deviation = np.sqrt(moments(pooled, shares)[1])
    return np.where(varies, deviation, flat), np.where(varies, high - low, flat)


def shift_strength(source: Array, target: Array, source_shares: Array, target_shares: Array) -> Array:
    """How clearly each column differs between the samples, and 0 where chance explains it.

    The statistic is the largest squared z-score among four Legendre polynomials of the pooled
    ranks (location, spread, skew, shape), less what the largest of so many reaches by chance.
    """
    contrast = np.concatenate([source_shares, -target_shares])
    best = np.zeros(source.shape[1])
    for column in range(len(best)):
        pooled = np.concatenate([source[:, column], target[:, column]])
        _, level, counts = np.unique(pooled, return_inverse=True, return_counts=True)
        if len(counts) == 1:
            continue
        shares = counts / len(pooled)
        ranks = 2 * np.cumsum(shares) - shares - 1
        terms = eval_legendre(np.arange(1, min(5, len(counts)))[:, None], ranks)
        terms -= (terms @ shares)[:, None]
        gaps = terms @ np.bincount(level, contrast)
        best[column] = (gaps**2 / np.maximum(terms**2 @ shares, 1e-12)).max()
    return np.maximum(best / (contrast @ contrast) - 2 * np.log(20 * len(best)), 0.0)
