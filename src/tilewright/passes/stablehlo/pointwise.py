"""Rules for constants, and for the ops that compute each element by itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from tilewright.affine import Const
from tilewright.build.elementwise import full, loops, mapped
from tilewright.build.indices import counter
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index, Val, choose, equal
from tilewright.dialects import chlo
from tilewright.dialects.stablehlo.attributes import case, integer
from tilewright.dialects.stablehlo.rules import kind_of
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseElements, DenseResource, array_of
from tilewright.ir.definition import REGISTRY
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import ComplexType, IntegerType, bit_width
from tilewright.passes.stablehlo import scalars
from tilewright.passes.stablehlo.listed import constant_element, pointwise
from tilewright.passes.stablehlo.lowering import (
    Lowering,
    is_unsigned,
    lowers,
    result_element,
    result_types,
    unsupported,
)
from tilewright.passes.stablehlo.scalars import FUNCTIONS, Function, bits_of
from tilewright.passes.stablehlo.shapes import stretched


@lowers("constant chlo.constant sdy.constant")
def _constant(e: Lowering, op: Operation) -> Value:
    (type,), value = result_types(op), op.attributes["value"]
    if isinstance(value, DenseResource):
        if value.resource.data is None:
            raise unsupported(op, "has no data, as when large constants are elided in printing")
        return e.value("arith.constant", [], type, value=DenseResource(value.resource, type))
    if value.type != type:
        value = DenseElements(type, value.data.view(dtype_of(type.element)))
    return e.value("arith.constant", [], type, value=value)


@lowers("chlo.constant_like")
def _constant_like(e: Lowering, op: Operation, model: Value) -> Value:
    element = constant_element(e, array_of(op.attributes["value"]), result_element(op))
    return full(e, sizes_of(e, model), element)


def _function(op: Operation, name: str) -> Function:
    element = op.operands[-1].shaped.element
    if name == "select":
        return lambda condition, a, b: a.e.select(condition, a, b)
    if name == "compare":
        order = case(op, "compare_type")
        unsigned = order == "UNSIGNED" or (order != "SIGNED" and is_unsigned(element))
        direction = case(op, "comparison_direction")
        return partial(scalars.compare, direction, unsigned, order == "TOTALORDER")
    functions = FUNCTIONS[kind_of(element)]
    if name == "clamp":
        return lambda low, x, high: functions["minimum"](functions["maximum"](x, low), high)
    if name not in functions:
        raise unsupported(op, f"is not defined on {element}")
    return functions[name]


_NAMES = {"select", "compare", "clamp"}.union(*FUNCTIONS.values())


@lowers(" ".join({f"{x}.{name}" for x in ("stablehlo", "chlo") for name in _NAMES} & set(REGISTRY)))
def _elementwise(e: Lowering, op: Operation, *inputs: Value) -> Value:
    return pointwise(e, inputs, _function(op, op.name.partition(".")[2]))


@lowers(" ".join(f"chlo.broadcast_{name}" for name in chlo.BROADCASTING))
def _broadcasting(e: Lowering, op: Operation, *inputs: Value) -> Value:
    sizes: list[Index] = [1] * op.result.shaped.rank
    places = [chlo.placed(op, operand) for operand in op.operands]
    for input, axes in zip(inputs, places):
        for axis, size in zip(axes, sizes_of(e, input)):
            sizes[axis] = choose(equal(size, 1), sizes[axis], size)
    inputs = tuple(stretched(e, input, axes, sizes) for input, axes in zip(inputs, places))
    return pointwise(e, inputs, _function(op, op.name.removeprefix("chlo.broadcast_")))


@lowers("convert")
def _convert(e: Lowering, op: Operation, x: Value) -> Value:
    to, signs = (
        result_element(op),
        [is_unsigned(v.shaped.element) for v in (*op.operands, op.result)],
    )
    return (
        x
        if x.shaped.element == to
        else pointwise(e, [x], lambda x: scalars.converted(x, to, *signs))
    )


@lowers("reduce_precision")
def _reduce_precision(e: Lowering, op: Operation, x: Value) -> Value:
    bits = integer(op, "exponent_bits"), integer(op, "mantissa_bits")
    return pointwise(e, [x], partial(scalars.reduced_precision, *bits))


@lowers("bitcast_convert")
def _bitcast(e: Lowering, op: Operation, x: Value) -> Value:
    """The first of the narrow elements has a wide one's lowest bits."""
    to, rank, sizes = result_element(op), x.shaped.rank, sizes_of(e, x)
    have, want, bits = bit_width(x.type), bit_width(to), IntegerType(bit_width(to))
    if x.shaped.element == to:
        return x
    if isinstance(to, ComplexType):
        raise unsupported(op, "between complex types of different widths is not supported")

    def piece(wide: Val) -> Val:
        return (
            (bits_of(wide) >> (counter(e, rank) * want).to(IntegerType(have))).to(bits).bitcast(to)
        )

    def whole(*pieces: Val) -> Val:
        shifted = (bits_of(x).to(bits, unsigned=True) << n * have for n, x in enumerate(pieces))
        return reduce(Val.__or__, shifted).bitcast(to)

    if have == want:
        return pointwise(e, [x], lambda x: x.bitcast(to))
    if have > want:
        return mapped(e, [(x, loops(rank))], [*sizes, have // want], piece)
    e.require(equal(sizes[-1], want // have), f"needs {want // have} pieces, not {{}}", sizes[-1])
    reads = [(x, [*loops(rank - 1), Const(n)]) for n in range(want // have)]
    return mapped(e, reads, sizes[:-1], whole)


@lowers("map")
def _map(e: Lowering, op: Operation, *inputs: Value) -> Sequence[Value]:
    body = e.scalars(op.body)
    return [pointwise(e, inputs, lambda *x: body(*x)[0])]
