"""Gaussian sums that never store a tile, which beat a BLAS product when rows are narrow.

A *panel* holds a few rows side by side: a line for each column, then their weights, then their
norms. The exponents between one panel and one *group* of points stay in vector registers. There
must be enough of them to hide the latency of a multiply-add, and few enough not to spill, so the
`Shape` follows the processor.

Numba keys its cache by the processor and by the numbers that a function closes over, so shapes
never mix. It watches this file alone: touch it after a change to `panel` or `compiled`.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numba.core.registry import cpu_target

from dratio._core.arrays import frozen, spans
from dratio._core.jit import jit
from dratio._core.records import Array
from dratio._numerics.kernels.compiled import FAR
from dratio._numerics.kernels.panel import add_moments, add_values, store_values, take_sum

_PANELS_BYTES = 20_000  # The panels in use stay in the first cache.


class Shape(NamedTuple):
    group: int
    line_bytes: int


AVX2 = Shape(5, 64)
"""Ten of 16 registers. It also suits the 32 narrow registers of ARM."""
AVX512 = Shape(8, 128)
"""Sixteen of 32 registers."""


@functools.cache
def shape() -> Shape:
    """For the processor that Numba compiles for."""
    features = cpu_target.target_context.codegen().magic_tuple()[2]
    return AVX512 if "+avx512f" in features.split(",") else AVX2


@jit()
def _fill(
    panels: Array, rows: Array, weights: Array, start: int, center: Array, factor: Array
) -> int:
    """Pack the rows from `start` on, and count the panels used. Empty `weights` stand for ones."""
    depth, width, lanes = len(panels), rows.shape[1], panels.shape[2]
    used = min(depth, (len(rows) - start + lanes - 1) // lanes)
    scaled = np.empty(width)
    for panel in range(used):
        for lane in range(lanes):
            row = start + panel * lanes + lane
            if row >= len(rows):
                for k in range(width + 2):
                    panels[panel, k, lane] = 0.0
                continue
            for k in range(width):
                scaled[k] = min(max((rows[row, k] - center[k]) * factor[k], -FAR), FAR)
            norm = 0.0
            for k in range(width):
                panels[panel, k, lane] = scaled[k]
                norm += scaled[k] * scaled[k]
            panels[panel, width, lane] = weights[row] if len(weights) else 1.0
            panels[panel, width + 1, lane] = -0.5 * norm
    return used


@functools.cache
def _summing(group: int, line_bytes: int) -> Callable[..., None]:
    @jit()
    def add(
        points: Array,
        rows: Array,
        weights: Array,
        center: Array,
        factor: Array,
        panels: Array,
        totals: Array,
    ) -> None:
        lines = len(totals) // len(points)
        lanes = np.zeros((group * lines, panels.shape[2]), points.dtype)
        for start in range(0, len(rows), len(panels) * panels.shape[2]):
            used = _fill(panels, rows, weights, start, center, factor)
            for first in range(0, len(points), group):
                if lines == 1:
                    for panel in range(used):
                        add_values(points, first, panels, panel, lanes, group, line_bytes)
                else:
                    for panel in range(used):
                        add_moments(points, first, panels, panel, lanes, group, line_bytes)
                for line in range(len(lanes)):
                    totals[first * lines + line] += take_sum(lanes, line, line_bytes)

    return add


@functools.cache
def _tiling(group: int, line_bytes: int) -> Callable[..., None]:
    @jit()
    def write(
        points: Array,
        rows: Array,
        weights: Array,
        center: Array,
        factor: Array,
        panels: Array,
        tile: Array,
    ) -> None:
        used = _fill(panels, rows, weights, 0, center, factor)
        for first in range(0, len(points), group):
            for panel in range(used):
                store_values(points, first, panels, panel, tile, group, line_bytes)

    return write


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An empty array whose vectors do not straddle cache lines."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Fused:
    """Points packed as [z, -|z|^2 / 2, 1], with z = (point - center) * factor. For one thread."""

    def __init__(self, packed: Array, center: Array, factor: Array, dtype: np.dtype) -> None:
        self._shape, self._affine, self._size = shape(), (center, factor), len(packed)
        group, line_bytes = self._shape
        width = packed.shape[1]
        self._points = np.zeros((self._size + -self._size % group, width), dtype)
        self._points[: self._size] = packed
        depth = min(max(_PANELS_BYTES // line_bytes // width, 8), 32)
        self._panels = _aligned((depth, width, line_bytes // dtype.itemsize), dtype)

    def _totals(self, rows: Array, weights: Array, lines: int) -> Array:
        totals = np.zeros(len(self._points) * lines)
        _summing(*self._shape)(self._points, rows, weights, *self._affine, self._panels, totals)
        return totals.reshape(-1, lines)[: self._size]

    def sums(self, rows: Array, weights: Array) -> Array:
        """Of weight * kernel, for each point. Empty `weights` stand for ones."""
        return self._totals(rows, weights, 1)[:, 0]

    def moments(self, rows: Array, weights: Array) -> Array:
        """The sums of weight * kernel * z for each column, and then of weight * kernel."""
        return self._totals(rows, weights, self._points.shape[1])[:, :-1]

    def tiles(self, rows: Array, step: int) -> Iterator[tuple[slice, Array]]:
        """Yield (rows, kernel values as points x rows). A tile is valid until the next is made."""
        _, width, lanes = self._panels.shape
        depth = (
            -(-min(step, len(rows)) // lanes) | 1
        )  # An even stride would crowd the cache's sets.
        panels = _aligned((depth, width, lanes), self._points.dtype)
        tile = _aligned((len(self._points), depth, lanes), self._points.dtype)
        write, no_weights = _tiling(*self._shape), frozen(np.empty(0))
        for span in spans(len(rows), depth * lanes):
            write(self._points, rows[span], no_weights, *self._affine, panels, tile)
            yield span, tile.reshape(len(tile), -1)[: self._size, : span.stop - span.start]
