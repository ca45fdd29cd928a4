"""Helpers for dense and sparse matrices, and for cutting their rows into ranges."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from dratio._core.records import Array, Matrix


def dense(rows: Matrix) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def stored_as(rows: Matrix, is_sparse: bool) -> Matrix:
    return sparse.csr_array(rows) if is_sparse else dense(rows)


def stack(parts: Sequence[Matrix]) -> Matrix:
    if any(map(sparse.issparse, parts)):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def spans(total: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, total)) for start in range(0, total, step))


def frozen(array: Array) -> Array:
    """A contiguous read-only view. Numba compiles once for each layout and write flag."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def effective_size(weights: Array) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights @ weights))


def column_of(rows: Matrix, column: int) -> Array:
    return rows[:, column] if isinstance(rows, np.ndarray) else dense(rows[:, [column]]).ravel()
