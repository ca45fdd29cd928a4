"""Vector instructions for a group of points and a panel of rows, as `fused` lays them out."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dratio._numerics.kernels.compiled import call, emit_exp2, intrinsic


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
def add_values(code: _Emitter) -> None:
    """out[i] += weight * kernel, for each point i of the group."""
    exponents, weights = code.exponents(), code.line(code.columns)
    for i, exponent in enumerate(exponents):
        code.add_product(code.number(i), emit_exp2(code.builder, exponent, code.bits), weights)


@_panel_step
def add_moments(code: _Emitter) -> None:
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
def store_values(code: _Emitter) -> None:
    """out[first + i, panel] = kernel."""
    builder = code.builder
    depth = builder.extract_value(code.out.shape, 1)
    for i, exponent in enumerate(code.exponents()):
        row = builder.add(code.first, code.number(i))
        index = builder.add(builder.mul(row, depth), code.panel)
        code.store(index, emit_exp2(builder, exponent, code.bits))


def _emit_take_sum(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind, _, line_bytes = signature.args
    count = 8 * line_bytes.literal_value // kind.dtype.bitwidth
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    data = context.make_array(kind)(context, builder, args[0]).data
    address = builder.gep(builder.bitcast(data, vector.as_pointer()), [args[1]])
    values = builder.load(address, align=4)
    builder.store(vector(None), address, align=4)
    if kind.dtype.bitwidth == 32:
        values = builder.fpext(values, ir.VectorType(ir.DoubleType(), count))
    while (count := count // 2) > 0:
        mask = ir.VectorType(ir.IntType(32), count)
        low, high = (mask(list(range(start, start + count))) for start in (0, count))
        values = builder.fadd(*(builder.shuffle_vector(values, values, m) for m in (low, high)))
    return builder.extract_element(values, ir.IntType(32)(0))


@intrinsic(prefer_literal=True)
def take_sum(_: Any, lines: Any, index: Any, line_bytes: Any) -> Any:
    """The sum of one line in float64, always in the same order. The line is cleared."""
    return types.float64(lines, types.intp, line_bytes), _emit_take_sum
