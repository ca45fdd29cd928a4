"""Kernel values between fixed points and any number of rows, a tile at a time.

Both sides are centred and scaled once, and carry their squared norms as two extra columns, so
one matrix product gives a whole tile of exponents. The tile stays in cache and is reduced at
once: memory does not grow with the rows.

The product loses digits when the points lie many bandwidths from their centre. `_REACH` holds
the largest half squared norm, in exponent units, at which each route keeps its accuracy. Past
it float32 gives way to float64, and float64 to plain differences.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from dratio._core.arrays import dense, frozen, spans
from dratio._core.records import Array, Matrix, record
from dratio._numerics.kernels import compiled
from dratio._numerics.kernels.compiled import LOG2E
from dratio._numerics.kernels.fused import Fused
from dratio._numerics.kernels.warp import Warp

# Name: (2 nu, the coefficients of t and t^2 in the polynomial before exp(-t)).
_MATERN = {"laplacian": (1.0, 0.0, 0.0), "matern": (3.0, 1.0, 0.0), "matern52": (5.0, 1.0, 1 / 3)}
KERNELS = ("gaussian", *_MATERN)

_REACH = {"float32": 12.0, "float64": 1e6, "laplacian": 1e3}
_FAINT = 1e-6  # A float32 mean below this has lost relative accuracy, and is done again.
_TILE_BYTES = 2**18
_POINTS_PER_TILE = 512
_WHOLE_TILE_CELLS = 2**17
_FUSED_WIDTH = 64


@record
class Kernel:
    """k(x, y) as a function of |(x - y) / scale| / bandwidth."""

    name: str
    bandwidth: float
    scale: Array | None = None
    warp: Warp | None = None
    """Applied to x and y first."""

    def warped(self, rows: Matrix) -> Matrix:
        return rows if self.warp is None else self.warp(rows)

    def factor(self, width: int) -> Array:
        """What to multiply columns by, so that -|x - y|^2 / 2 is the exponent of a tile."""
        unit = LOG2E if self.name == "gaussian" else 2 * _MATERN[self.name][0] * LOG2E**2
        factor = np.full(width, np.sqrt(unit) / self.bandwidth)
        return factor if self.scale is None else factor / self.scale

    def at(self, points: Matrix) -> "Basis":
        """The functions k(point, .), ready for many evaluations."""
        factor, rows = self.factor(points.shape[1]), self.warped(points)
        if not isinstance(rows, np.ndarray):
            # Only columns with no zeros are centred: the others would stop being sparse.
            full = np.bincount(rows.indices, minlength=len(factor)) == rows.shape[0]
            center = np.where(full, rows.mean(axis=0), 0.0)
            scaled = _scale_sparse(rows, center, factor)
            return Basis(self, points, center, factor, scaled, _half_norms(scaled))
        center = rows.mean(axis=0)
        scaled = (rows - center) * factor
        halves = _half_norms(scaled)
        packed = np.column_stack([scaled, -halves, np.ones(len(scaled))])
        return Basis(self, points, center, factor, packed, halves)

    def apply(self, exponents: Array) -> Array:
        """Turn a contiguous tile of exponents into kernel values, in place."""
        if self.name == "gaussian":
            compiled.gaussian(exponents.reshape(-1))
        else:
            _, a, b = _MATERN[self.name]
            constants = np.array([0, 1, a / LOG2E, b / LOG2E**2], exponents.dtype)
            compiled.matern(exponents.reshape(-1), constants)
        return exponents


def single(values: Array) -> Array:
    """In float32. Tiny values become 0, since denormal products are many times slower."""
    out = np.empty(values.shape, np.float32)
    compiled.to_single(frozen(values).reshape(-1), out.reshape(-1))
    return out


def _half_norms(rows: Matrix) -> Array:
    if not isinstance(rows, np.ndarray):
        return 0.5 * rows.multiply(rows).sum(axis=1)
    return 0.5 * np.einsum("ij,ij->i", rows, rows)


def _scale_sparse(rows: Matrix, center: Array, factor: Array) -> Matrix:
    rows = sparse.csr_array(rows)
    if center.any():
        rows = rows - sparse.csr_array(np.ones((rows.shape[0], 1))) @ sparse.csr_array(center[None])
    data = rows.data * factor[rows.indices]
    return sparse.csr_array((data, rows.indices, rows.indptr), shape=rows.shape)


@record
class Basis:
    """A kernel fixed at a set of points."""

    kernel: Kernel
    points: Matrix
    center: Array
    factor: Array
    packed: Matrix
    halves: Array

    @property
    def size(self) -> int:
        return len(self.halves)

    def _by_product(self) -> bool:
        reach = _REACH.get(self.kernel.name, _REACH["float64"])
        return not sparse.issparse(self.packed) and self.halves.max() <= reach

    def _single_is_safe(self) -> bool:
        # The Laplacian's square root magnifies rounding near zero distance.
        smooth = self.kernel.name != "laplacian"
        return smooth and not sparse.issparse(self.packed) and self.halves.max() < _REACH["float32"]

    def exponents(
        self, rows: Matrix, dtype: DTypeLike = np.float64
    ) -> Iterator[tuple[slice, slice, Array]]:
        """Yield (points, rows, tile of exponents). A tile is valid until the next is made."""
        rows = self.kernel.warped(rows)
        if self._by_product():
            return self._product_exponents(rows, np.dtype(dtype))
        if sparse.issparse(self.packed):
            return self._sparse_exponents(rows)
        return self._direct_exponents(rows)

    def _product_exponents(
        self, rows: Matrix, dtype: np.dtype
    ) -> Iterator[tuple[slice, slice, Array]]:
        width = self.packed.shape[1]
        height = min(self.size, _POINTS_PER_TILE)
        # Wide rows need longer tiles, to repay the packing that each product starts with.
        step = max(_TILE_BYTES // dtype.itemsize // height, min(8 * width, 1024))
        step = max(1, min(step // 32 * 32, 2048, rows.shape[0]))
        packed = self.packed.astype(dtype, copy=False)
        affine = self._affine()
        right, buffer = np.empty((step, width), dtype), np.empty(height * step, dtype)
        for across in spans(rows.shape[0], step):
            count = across.stop - across.start
            compiled.pack(frozen(dense(rows[across])), *affine, right)
            for down in spans(self.size, height):
                tile = buffer[: (down.stop - down.start) * count].reshape(-1, count)
                yield down, across, np.matmul(packed[down], right[:count].T, out=tile)

    def _affine(self) -> tuple[Array, Array]:
        return frozen(self.center), frozen(self.factor)

    def _sparse_exponents(self, rows: Matrix) -> Iterator[tuple[slice, slice, Array]]:
        columns = sparse.csr_array(self.packed.T)
        for across in spans(rows.shape[0], max(16, 2**19 // self.size)):
            scaled = _scale_sparse(rows[across], self.center, self.factor)
            tile = np.ascontiguousarray((scaled @ columns).toarray().T)
            tile -= self.halves[:, None]
            tile -= _half_norms(scaled)
            yield slice(0, self.size), across, np.minimum(tile, 0.0, out=tile)

    def _direct_exponents(self, rows: Matrix) -> Iterator[tuple[slice, slice, Array]]:
        from scipy.spatial.distance import cdist  # Importing it is slow.

        scaled = np.ascontiguousarray(self.packed[:, :-2])
        for across in spans(rows.shape[0], max(16, 2**16 // self.size)):
            tile = cdist(scaled, (dense(rows[across]) - self.center) * self.factor, "sqeuclidean")
            yield slice(0, self.size), across, np.multiply(tile, -0.5, out=tile)

    def sums(self, rows: Matrix, weights: Array | None = None, dtype: str = "auto") -> Array:
        """The sum over rows of weight * k(point, row), for each point.

        "auto" takes float32 tiles where the result stays within 1e-6. Totals are float64.
        """
        is_single = dtype == "float32" or (dtype == "auto" and self._single_is_safe())
        top = 1.0 if weights is None else float(np.abs(weights).max(initial=0.0)) or 1.0
        unit = None if weights is None else weights / top
        add = self._fused_sums if self._fuses() else self._tiled_sums
        totals = top * add(rows, unit, np.float32 if is_single else np.float64)
        if is_single and dtype == "auto":
            faint = totals < _FAINT * (rows.shape[0] if weights is None else weights.sum())
            if faint.any():
                totals[faint] = self.kernel.at(self.points[faint]).sums(rows, weights, "float64")
        return totals

    def _tiled_sums(self, rows: Matrix, weights: Array | None, dtype: DTypeLike) -> Array:
        totals = np.zeros(self.size)
        for down, across, tile in self.exponents(rows, dtype):
            factors = np.ones(tile.shape[1]) if weights is None else weights[across]
            totals[down] += self.kernel.apply(tile) @ factors.astype(tile.dtype)
        return totals

    def _fuses(self) -> bool:
        narrow = len(self.center) <= _FUSED_WIDTH
        return narrow and self.kernel.name == "gaussian" and self._by_product()

    def _fused(self, dtype: DTypeLike) -> Fused:
        return Fused(self.packed, *self._affine(), np.dtype(dtype))

    def _fused_sums(self, rows: Matrix, weights: Array | None, dtype: DTypeLike) -> Array:
        fused, totals = self._fused(dtype), np.zeros(self.size)
        for span in spans(rows.shape[0], 2**14):
            factors = frozen(np.empty(0) if weights is None else weights[span])
            totals += fused.sums(frozen(dense(self.kernel.warped(rows[span]))), factors)
        return totals

    def mean_shifts(self, rows: Array, weights: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        """For each point, the sums over rows of weight * k, and of weight * k * (row - point)."""
        if self._fuses():
            found = self._fused(dtype).moments(frozen(rows), frozen(weights / weights.max()))
            sums, firsts = found[:, -1], found[:, :-1]
            shifts = (firsts - sums[:, None] * self.packed[:, :-2]) / self.factor
            return weights.max() * sums, weights.max() * shifts
        values = np.column_stack([rows, np.ones(len(rows))]) * weights[:, None]
        found = np.zeros((self.size, values.shape[1]))
        for down, across, tile in self.exponents(rows):
            found[down] += self.kernel.apply(tile) @ values[across]
        return found[:, -1], found[:, :-1] - found[:, -1:] * self.points

    def tiles(self, rows: Matrix) -> Iterator[tuple[slice, Array]]:
        """Yield (rows, their values at all points). A tile is valid until the next is made."""
        step = max(64, _WHOLE_TILE_CELLS // self.size)
        if self._fuses() and isinstance(rows, np.ndarray):
            return self._fused(np.float64).tiles(frozen(dense(self.kernel.warped(rows))), step)
        return ((span, self.matrix(rows[span])) for span in spans(rows.shape[0], max(step, 1024)))

    def _values(self, rows: Matrix) -> Iterator[tuple[slice, slice, Array]]:
        """Yield (points, rows, tile of values)."""
        if self._fuses() and isinstance(rows, np.ndarray):
            return ((slice(None), across, tile) for across, tile in self.tiles(rows))
        return ((down, across, self.kernel.apply(t)) for down, across, t in self.exponents(rows))

    def matrix(self, rows: Matrix, dtype: DTypeLike = np.float64) -> Array:
        """All of k(point, row), as points x rows. It is computed in float64 in any case."""
        out = np.empty((self.size, rows.shape[0]), dtype)
        for down, across, tile in self._values(rows):
            out[down, across] = tile
        return single(out) if out.dtype == np.float32 else out

    def gram(self) -> Array:
        """The points' own kernel matrix."""
        out = self.matrix(self.points)
        np.fill_diagonal(out, 1.0)
        return out

    def expand(self, rows: Matrix, coefficients: Array) -> Array:
        """The sum over points of coefficient * k(point, row), for each row and each column."""
        if rows.shape[0] == 1 and isinstance(rows, np.ndarray) and self._fuses():  # As in serving.
            steps = self.packed[:, :-2] - (self.kernel.warped(rows) - self.center) * self.factor
            return (np.exp2(-0.5 * (steps * steps).sum(axis=1)) @ coefficients)[None]
        out = np.zeros((rows.shape[0], *coefficients.shape[1:]))
        for down, across, tile in self._values(rows):
            out[across] += (coefficients[down].T @ tile).T
        return out


def squared_distances(points: Matrix, rows: Matrix, scale: Array | None = None) -> Array:
    """All of |(point - row) / scale|^2, as points x rows."""
    basis = Kernel("gaussian", np.sqrt(LOG2E / 2), scale).at(points)
    out = np.empty((basis.size, rows.shape[0]))
    for down, across, tile in basis.exponents(rows):
        np.negative(tile, out=out[down, across])
    # What is left of a zero distance after rounding must count as zero.
    out[out < 1e-14 * np.minimum(basis.halves, _REACH["float64"])[:, None]] = 0.0
    return out
