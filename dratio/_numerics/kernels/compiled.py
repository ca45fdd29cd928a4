"""Compiled inner loops of the kernel sums.

NumPy has a vectorised `exp2` only on AVX-512, and would need a second sweep over each tile to
reduce it. Here `exp2` is a polynomial written as LLVM instructions, which the compiler vectorises
on any processor and fuses with the reduction.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

from dratio._core.jit import jit
from dratio._core.records import Array

intrinsic: Any = _intrinsic  # Its annotations count the typing context as an argument.

LOG2E = 1.4426950408889634
GROUP = 5
PANEL_BYTES = 64
FAR = 1e15  # Farther rows are moved here, so that their squares do not overflow float32.

# Width in bits: polynomial degree, mantissa bits, exponent bias.
_FORMATS = {32: (6, 23, 127), 64: (11, 52, 1023)}


def _polynomial(degree: int) -> list[float]:
    """Coefficients of 2**f on [-1/2, 1/2], constant first, exact at f = 0."""
    nodes = 0.5 * np.cos(np.pi * (np.arange(64) + 0.5) / 64)
    slope = np.expm1(nodes * np.log(2)) / nodes
    return [1.0, *map(float, np.polynomial.polynomial.polyfit(nodes, slope, degree - 1))]


def _call(builder: Any, name: str, *operands: Any) -> Any:
    """Call an LLVM floating-point intrinsic on scalars or on vectors."""
    kind = operands[0].type
    suffix = (
        f"v{kind.count}{kind.element.intrinsic_name}" if _is_vector(kind) else kind.intrinsic_name
    )
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def _is_vector(kind: Any) -> bool:
    return isinstance(kind, ir.VectorType)


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count) if _is_vector(kind) else kind(value)


def _emit_exp2(builder: Any, x: Any, bits: int) -> Any:
    degree, mantissa, bias = _FORMATS[bits]
    real = x.type
    short, integer = (
        ir.VectorType(ir.IntType(width), real.count) if _is_vector(real) else ir.IntType(width)
        for width in (32, bits)
    )
    # At the floor the exponent field is 0, so the result is exactly 0. NaN goes there too.
    floor = _constant(real, -float(bias))
    x = builder.select(builder.fcmp_ordered(">", x, floor), x, floor)
    whole = _call(builder, "rint", x)
    fraction = builder.fsub(x, whole)
    *lower, value = (_constant(real, c) for c in _polynomial(degree))
    for coefficient in reversed(lower):
        value = _call(builder, "fmuladd", value, fraction, coefficient)
    exponent = builder.add(builder.fptosi(whole, short), _constant(short, bias))
    power = builder.shl(builder.zext(exponent, integer), _constant(integer, mantissa))
    return builder.fmul(value, builder.bitcast(power, real))


@intrinsic
def exp2(typing_context: Any, x: Any) -> Any:
    """2**x, in the precision of x, for x below the overflow limit."""
    return x(x), lambda context, builder, _, args: _emit_exp2(builder, args[0], x.bitwidth)


@intrinsic
def _add_panel(
    typing_context: Any, points: Any, first: Any, panels: Any, panel: Any, lanes: Any
) -> Any:
    """Add weight * exp2(exponent) to `lanes`, for GROUP points and one panel, in registers."""
    bits = points.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, out = (
            context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2, 4)
        )
        vector = ir.VectorType(context.get_data_type(points.dtype), PANEL_BYTES * 8 // bits)
        width = builder.extract_value(left.shape, 1)
        number = width.type

        def vector_at(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector.as_pointer()), [index])

        def line(k: Any) -> Any:
            index = builder.add(builder.mul(args[3], width), k)
            return builder.load(vector_at(right, index), align=4)

        def spread(i: int, k: Any) -> Any:
            index = builder.add(builder.mul(builder.add(args[1], number(i)), width), k)
            value = builder.load(builder.gep(left.data, [index]))
            single = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            mask = ir.VectorType(ir.IntType(32), vector.count)(None)
            return builder.shuffle_vector(single, single, mask)

        columns = builder.sub(width, number(2))
        norms = line(builder.add(columns, number(1)))
        sums = [
            cgutils.alloca_once_value(builder, builder.fadd(norms, spread(i, columns)))
            for i in range(GROUP)
        ]
        with cgutils.for_range(builder, columns) as loop:
            values = line(loop.index)
            for i, slot in enumerate(sums):
                term = _call(builder, "fmuladd", spread(i, loop.index), values, builder.load(slot))
                builder.store(term, slot)
        weights = line(columns)
        for i, slot in enumerate(sums):
            power, total = _emit_exp2(builder, builder.load(slot), bits), vector_at(out, number(i))
            added = _call(builder, "fmuladd", power, weights, builder.load(total, align=4))
            builder.store(added, total, align=4)
        return context.get_dummy_value()

    return types.void(points, types.intp, panels, types.intp, lanes), emit


@jit()
def add_gaussian_fused(
    points: Array, rows: Array, weights: Array, center: Array, factor: Array, totals: Array
) -> None:
    """The whole Gaussian sum without a tile, which beats a BLAS product when rows are narrow.

    `points` is packed and padded to a multiple of GROUP. Empty `weights` stand for ones. A panel
    holds a few rows side by side: a line for each column, then their weights, then their norms.
    """
    width, lanes = rows.shape[1], PANEL_BYTES // points.itemsize
    depth = max(4, min(32, 2**14 // PANEL_BYTES // (width + 2)))
    panels = np.empty((depth, width + 2, lanes), points.dtype)
    sums = np.empty((GROUP, lanes), points.dtype)
    for start in range(0, len(rows), depth * lanes):
        count = min(depth * lanes, len(rows) - start)
        used = (count + lanes - 1) // lanes
        panels[used - 1] = 0.0
        for j in range(count):
            panel, lane, norm = j // lanes, j % lanes, 0.0
            for k in range(width):
                z = min(max((rows[start + j, k] - center[k]) * factor[k], -FAR), FAR)
                panels[panel, k, lane] = z
                norm += z * z
            panels[panel, width, lane] = weights[start + j] if len(weights) else 1.0
            panels[panel, width + 1, lane] = -0.5 * norm
        for first in range(0, len(points), GROUP):
            sums[:] = 0.0
            for panel in range(used):
                _add_panel(points, first, panels, panel, sums)
            for i in range(GROUP):
                total = 0.0
                for lane in range(lanes):
                    total += sums[i, lane]
                totals[first + i] += total


@jit(fastmath=True)
def pack(rows: Array, center: Array, factor: Array, out: Array) -> None:
    """Write each row as [z, 1, -|z|^2 / 2], where z = (row - center) * factor."""
    width = rows.shape[1]
    for i in range(rows.shape[0]):
        norm = 0.0
        for k in range(width):
            z = min(max((rows[i, k] - center[k]) * factor[k], -FAR), FAR)
            out[i, k] = z
            norm += z * z
        out[i, width] = 1.0
        out[i, width + 1] = -0.5 * norm


@jit(fastmath=True)
def add_gaussian(exponents: Array, weights: Array, totals: Array) -> None:
    """totals += exp2(exponents) @ weights, without storing the powers."""
    zero = np.zeros(1, exponents.dtype)[0]
    for i in range(exponents.shape[0]):
        total = zero
        for j in range(exponents.shape[1]):
            total += exp2(exponents[i, j]) * weights[j]
        totals[i] += total


@jit(fastmath=True)
def gaussian(flat: Array) -> None:
    """Turn exponents into kernel values, in place."""
    for i in range(flat.size):
        flat[i] = exp2(flat[i])


@jit(fastmath=True)
def matern(flat: Array, constants: Array) -> None:
    """Turn exponents -s^2 into (1 + a s + b s^2) 2**-s, in place. `constants` is [0, 1, a, b]."""
    zero, one, a, b = constants[0], constants[1], constants[2], constants[3]
    for i in range(flat.size):
        s = np.sqrt(max(-flat[i], zero))
        flat[i] = (one + s * (a + s * b)) * exp2(-s)
