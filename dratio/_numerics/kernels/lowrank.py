"""Finite features whose inner products reproduce a kernel: K is close to F'F."""

import numpy as np
from scipy.linalg import blas, lapack, solve_triangular

from dratio._core.records import Array, Matrix, record
from dratio._numerics.kernels.tiles import Basis, Kernel

EXACT = 1e-10
"""A point whose unexplained variance is below this adds only rounding error."""


def whitened(lower: Array, values: Array) -> Array:
    """L^-1 values, written over the values if their rows are contiguous."""
    solve = blas.get_blas_funcs("trsm", (values,))
    return np.asarray(solve(1.0, lower.T, values.T, side=1, overwrite_b=True).T)


@record
class Features:
    """The features of x are L^-1 k(landmarks, x), where LL' is the landmarks' Gram matrix."""

    basis: Basis
    lower: Array

    @property
    def rank(self) -> int:
        return self.basis.size

    def whiten(self, kernel_values: Array) -> Array:
        return solve_triangular(self.lower, kernel_values, lower=True, check_finite=False)

    def coefficients(self, theta: Array) -> Array:
        """The weights of the landmarks' kernels that give the function theta @ features."""
        return solve_triangular(self.lower, theta, lower=True, trans="T", check_finite=False)

    def of(self, rows: Matrix) -> Array:
        """Features x rows."""
        return whitened(self.lower, self.basis.matrix(rows))

    def error(self, rows: Matrix) -> float:
        """The share of the trace of these rows' Gram matrix that the features miss."""
        return max(0.0, 1.0 - float(np.square(self.of(rows)).sum()) / rows.shape[0])


def greedy_pivots(gram: Array, tolerance: float) -> tuple[Array, Array]:
    """Pivoted Cholesky: the pivots, and the factor of their own Gram matrix."""
    factor, order, rank, _ = lapack.dpstrf(gram.T, tol=tolerance)
    return order[:rank] - 1, np.tril(factor[:rank, :rank].T)


def exact(
    kernel: Kernel, points: Matrix, tolerance: float = EXACT, most: int | None = None
) -> Features:
    """Features that reproduce the kernel between these points and any other row.

    With `most`, only so many are kept: those that explain the most.
    """
    pivots, lower = greedy_pivots(kernel.at(points).gram(), tolerance)
    return Features(kernel.at(points[pivots[:most]]), np.ascontiguousarray(lower[:most, :most]))


def random_pivots(
    kernel: Kernel, points: Matrix, rank: int, rng: np.random.Generator, tolerance: float = 1e-6
) -> Features:
    """Randomly pivoted Cholesky: landmarks are drawn in proportion to unexplained variance.

    Draws come in blocks, and a small pivoted Cholesky drops those that repeat one another.
    """
    count = points.shape[0]
    factor, left = np.zeros((min(rank, count), count)), np.ones(count)
    chosen: list[int] = []
    while (done := len(chosen)) < len(factor) and left.max() > tolerance:
        size = min(max(4, done // 4), 64, len(factor) - done)
        draws = np.unique(rng.choice(count, size, p=left / left.sum()))
        rows = kernel.at(points[draws]).matrix(points) - factor[:done, draws].T @ factor[:done]
        keep, lower = greedy_pivots(rows[:, draws], max(tolerance / 2, 0.05 * left[draws].min()))
        new = solve_triangular(lower, rows[keep], lower=True) if len(keep) else rows[:0]
        factor[done : done + len(keep)] = new
        left -= np.square(new).sum(axis=0)
        left[draws[keep] if len(keep) else draws] = 0.0
        left[left <= tolerance] = 0.0
        chosen.extend(draws[keep])
    # In random order the factor can be very ill conditioned, which the greedy order mends.
    return exact(kernel, points[chosen], tolerance / 10)
