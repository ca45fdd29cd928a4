"""Compiled inner loops of the kernel sums.

NumPy has a vectorised `exp2` only on AVX-512. Here it is a polynomial written as LLVM
instructions, which the compiler vectorises on any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic

from dratio._core.jit import jit
from dratio._core.records import Array

intrinsic: Any = _intrinsic  # Its annotations count the typing context as an argument.

LOG2E = 1.4426950408889634
FAR = 1e15  # Farther rows are moved here, so that their squares do not overflow float32.

# Width in bits: polynomial degree, mantissa bits, exponent bias.
_FORMATS = {32: (6, 23, 127), 64: (11, 52, 1023)}


def _polynomial(degree: int) -> list[float]:
    """Coefficients of 2**f on [-1/2, 1/2], constant first, exact at f = 0."""
    nodes = 0.5 * np.cos(np.pi * (np.arange(64) + 0.5) / 64)
    slope = np.expm1(nodes * np.log(2)) / nodes
    return [1.0, *map(float, np.polynomial.polynomial.polyfit(nodes, slope, degree - 1))]


def call(builder: Any, name: str, *operands: Any) -> Any:
    """Call an LLVM floating-point intrinsic on scalars or on vectors."""
    kind = operands[0].type
    if _is_vector(kind):
        suffix = f"v{kind.count}{kind.element.intrinsic_name}"
    else:
        suffix = kind.intrinsic_name
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, operands)


def _is_vector(kind: Any) -> bool:
    return isinstance(kind, ir.VectorType)


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count) if _is_vector(kind) else kind(value)


def emit_exp2(builder: Any, x: Any, bits: int, normal: bool = False) -> Any:
    """With `normal`, tiny values are 0, so that no product of two is denormal and so very slow."""
    degree, mantissa, bias = _FORMATS[bits]
    real = x.type
    integer = ir.VectorType(ir.IntType(bits), real.count) if _is_vector(real) else ir.IntType(bits)
    # At the floor the exponent field is 0, so the result is exactly 0. NaN goes there too.
    floor = _constant(real, -float(bias))
    lowest = _constant(real, -float(bias // 2)) if normal else floor
    x = builder.select(builder.fcmp_ordered(">", x, lowest), x, floor)
    whole = call(builder, "rint", x)
    fraction = builder.fsub(x, whole)
    *lower, value = (_constant(real, c) for c in _polynomial(degree))
    for coefficient in reversed(lower):
        value = call(builder, "fmuladd", value, fraction, coefficient)
    # Adding 2**mantissa leaves the biased exponent, as an integer, in the lowest bits.
    exponent = builder.bitcast(builder.fadd(whole, _constant(real, 2.0**mantissa + bias)), integer)
    power = builder.shl(exponent, _constant(integer, mantissa))
    return builder.fmul(value, builder.bitcast(power, real))


@intrinsic
def exp2(typing_context: Any, x: Any) -> Any:
    """2**x, in the precision of x, for x below the overflow limit."""
    return x(x), lambda context, builder, _, args: emit_exp2(builder, args[0], x.bitwidth)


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


@jit(fastmath=True)
def to_single(flat: Array, out: Array) -> None:
    for i in range(flat.size):
        out[i] = flat[i] if abs(flat[i]) > 1e-10 else 0.0
