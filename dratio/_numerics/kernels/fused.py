"""Gaussian sums that never store a tile, which beat a BLAS product when rows are narrow.

A *panel* holds a few rows side by side: a line for each column, then their weights, then their
norms. The exponents between one panel and one *group* of points stay in vector registers. There
must be enough of them to hide the latency of a multiply-add, and few enough not to spill, so the
`Shape` follows the processor.

Numba keys its cache by the processor and by the numbers that a function closes over, so shapes
never mix. It watches this file alone: touch it after a change to `compiled.emit_exp2`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from dratio._core.jit import jit
from dratio._core.records import Array
from dratio._numerics.kernels.compiled import FAR, call, emit_exp2, intrinsic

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


class _Emitter:
    """Instructions for the arguments (points, first point, panels, panel, out, group, bytes)."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds = signature.args
        self.builder, self.first, self.panel = builder, args[1], args[3]
        self.points = context.make_array(kinds[0])(context, builder, args[0])
        self.panels = context.make_array(kinds[2])(context, builder, args[2])
        self.out = context.make_array(kinds[4])(context, builder, args[4])
        self.group, self.bits = kinds[5].literal_value, kinds[0].dtype.bitwidth
        lanes = 8 * kinds[6].literal_value // self.bits
        self.vector = ir.VectorType(context.get_data_type(kinds[0].dtype), lanes)
        self.width = builder.extract_value(self.points.shape, 1)
        self.number = self.width.type
        self.columns = builder.sub(self.width, self.number(2))

    def _address(self, array: Any, index: Any) -> Any:
        return self.builder.gep(self.builder.bitcast(array.data, self.vector.as_pointer()), [index])

    def cell(self, row: Any, k: Any) -> Any:
        return self.builder.add(self.builder.mul(row, self.width), k)

    def line(self, k: Any) -> Any:
        return self.builder.load(self._address(self.panels, self.cell(self.panel, k)), align=4)

    def _spread(self, i: int, k: Any) -> Any:
        builder = self.builder
        index = self.cell(builder.add(self.first, self.number(i)), k)
        value = builder.load(builder.gep(self.points.data, [index]))
        single = builder.insert_element(self.vector(None), value, ir.IntType(32)(0))
        mask = ir.VectorType(ir.IntType(32), self.vector.count)(None)
        return builder.shuffle_vector(single, single, mask)

    def exponents(self) -> list[Any]:
        """A vector for each point of the group."""
        builder = self.builder
        norms = self.line(builder.add(self.columns, self.number(1)))
        slots = [
            cgutils.alloca_once_value(builder, builder.fadd(norms, self._spread(i, self.columns)))
            for i in range(self.group)
        ]
        with cgutils.for_range(builder, self.columns) as loop:
            values = self.line(loop.index)
            for i, slot in enumerate(slots):
                factors = self._spread(i, loop.index), values
                builder.store(call(builder, "fmuladd", *factors, builder.load(slot)), slot)
        return [builder.load(slot) for slot in slots]

    def store(self, index: Any, value: Any) -> None:
        self.builder.store(value, self._address(self.out, index), align=4)

    def add_product(self, index: Any, a: Any, b: Any) -> None:
        total = self.builder.load(self._address(self.out, index), align=4)
        self.store(index, call(self.builder, "fmuladd", a, b, total))


def _panel_step(emit: Callable[[_Emitter], None]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit(_Emitter(context, builder, signature, args))
        return context.get_dummy_value()

    def step(
        _: Any, points: Any, first: Any, panels: Any, panel: Any, out: Any, group: Any, size: Any
    ) -> Any:
        return types.void(points, types.intp, panels, types.intp, out, group, size), generate

    step.__name__ = emit.__name__
    return intrinsic(prefer_literal=True)(step)


@_panel_step
def _add_values(code: _Emitter) -> None:
    """out[i] += weight * kernel, for each point i of the group."""
    exponents, weights = code.exponents(), code.line(code.columns)
    for i, exponent in enumerate(exponents):
        code.add_product(code.number(i), emit_exp2(code.builder, exponent, code.bits), weights)


@_panel_step
def _add_moments(code: _Emitter) -> None:
    """out[i, k] += weight * kernel * column k. The line after the columns takes weight * kernel."""
    builder, exponents, weights = code.builder, code.exponents(), code.line(code.columns)
    terms = []
    for i, exponent in enumerate(exponents):
        value = emit_exp2(builder, exponent, code.bits, normal=True)
        code.add_product(code.cell(code.number(i), code.columns), value, weights)
        terms.append(builder.fmul(value, weights))
    with cgutils.for_range(builder, code.columns) as loop:
        values = code.line(loop.index)
        for i, term in enumerate(terms):
            code.add_product(code.cell(code.number(i), loop.index), term, values)


@_panel_step
def _store_values(code: _Emitter) -> None:
    """out[first + i] = kernel."""
    for i, exponent in enumerate(code.exponents()):
        value = emit_exp2(code.builder, exponent, code.bits, normal=True)
        code.store(code.builder.add(code.first, code.number(i)), value)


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


@jit(fastmath=True)
def _flush(lanes: Array, totals: Array, first: int) -> None:
    """Add the sum of each line to the totals from `first` on, and clear it."""
    for i in range(len(lanes)):
        total = 0.0
        for lane in range(lanes.shape[1]):
            total += lanes[i, lane]
            lanes[i, lane] = 0.0
        totals[first + i] += total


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
                        _add_values(points, first, panels, panel, lanes, group, line_bytes)
                else:
                    for panel in range(used):
                        _add_moments(points, first, panels, panel, lanes, group, line_bytes)
                _flush(lanes, totals, first * lines)

    return add


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An empty array whose vectors do not straddle cache lines."""
    size = int(np.prod(shape)) * dtype.itemsize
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
        depth = int(np.clip(_PANELS_BYTES // line_bytes // width, 8, 32))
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
