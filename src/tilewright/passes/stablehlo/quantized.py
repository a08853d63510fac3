"""Ops on quantized tensors. As the specification has it, they compute on the floats behind them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tilewright.build.elementwise import loops, mapped
from tilewright.build.reductions import working_type
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Val
from tilewright.dialects.stablehlo.rules import is_quantized
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseElements
from tilewright.ir.types import F64, I64, TensorType, Type, element_of
from tilewright.ir.verifier import verify_alone
from tilewright.passes.stablehlo.listed import pointwise
from tilewright.passes.stablehlo.lowering import (
    ON_QUANTIZED,
    RULES,
    Lowering,
    is_unsigned,
    lowers,
    signless,
)
from tilewright.passes.stablehlo.quantized_types import Quantization, quantization

_ON_INTEGERS = "constant bitcast_convert tuple get_tuple_element optimization_barrier"
_MOVING = """broadcast broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad
    reshape reverse select slice transpose"""


def _scaled(e: Lowering, x: Value, type: Quantization, body: Callable[..., Val]) -> Value:
    """`body` gets an element, its scale in the working type, and its zero point as an i64."""
    wide = working_type(type.expressed)

    def element(x: Val, scale: Val, zero: Val) -> Val:
        return body(x, scale.to(type.expressed).to(wide), zero)

    if type.axis is None:
        numbers = e.const(type.scales[0], F64), e.const(type.zero_points[0], I64)
        return pointwise(e, [x], lambda x: element(x, *numbers))
    reads = [(x, loops(x.shaped.rank))]
    for values, own in (type.scales, F64), (type.zero_points, I64):
        table = DenseElements(TensorType((len(values),), own), np.array(values))
        reads.append((e.value("arith.constant", [], table.type, value=table), loops(1, type.axis)))
    return mapped(e, reads, sizes_of(e, x), element)


def _dequantized(e: Lowering, x: Value, element: Type) -> Value:
    type = quantization(element)

    def number(x: Val, scale: Val, zero: Val) -> Val:
        steps = x.to(I64, is_unsigned(type.storage)) - zero
        return (steps.to(scale.type) * scale).to(type.expressed)

    return _scaled(e, x, type, number)


def _quantized(e: Lowering, x: Value, element: Type) -> Value:
    type = quantization(element)

    def integer(x: Val, scale: Val, zero: Val) -> Val:
        near = (x.to(scale.type) / scale + zero.to(scale.type)).math("roundeven").to(I64)
        inside = e.apply("arith.minsi", e.apply("arith.maxsi", near, type.least), type.most)
        return inside.to(signless(element))

    return _scaled(e, x, type, integer)


def _expressed(op: Operation, type: Type) -> Type:
    if not isinstance(type, TensorType) or not is_quantized(type.element):
        return type
    found = quantization(type.element)
    sizes = type.shape[found.axis : found.axis + 1] if found.axis is not None else (1,)
    if sizes not in ((None,), (len(found.scales),)):
        raise op.error(f"has {len(found.scales)} scales, which do not fit '{type}'")
    return type.with_element(found.expressed)


@lowers("uniform_quantize uniform_dequantize")
def _between(e: Lowering, op: Operation, x: Value) -> Value:
    """All its work is the conversions around it."""
    return x


def _on_quantized(e: Lowering, op: Operation, *tensors: Value) -> Value | Sequence[Value]:
    name, values = op.name.removeprefix("stablehlo."), (*op.operands, *op.results)
    kinds = {element_of(v.type) for v in values if is_quantized(element_of(v.type))}
    only_moves = name in _MOVING.split() and len(kinds) == 1
    if op.regions or only_moves or name in _ON_INTEGERS.split():
        return RULES[op.name](e, op, *tensors)
    if not all(isinstance(value.type, TensorType) for value in values):
        raise op.error("needs tensors")
    operands = [Value(_expressed(op, value.type), None, 0) for value in op.operands]
    results = [_expressed(op, value.type) for value in op.results]
    twin = Operation(op.name, operands, results, op.attributes, location=op.location)
    verify_alone(twin)

    def each(
        convert: Callable[..., Value], xs: Sequence[Value], own: Sequence[Value]
    ) -> list[Value]:
        pairs = ((x, value.shaped.element) for x, value in zip(xs, own))
        return [convert(e, x, element) if is_quantized(element) else x for x, element in pairs]

    found = RULES[op.name](e, twin, *each(_dequantized, tensors, op.operands))
    return each(_quantized, [found] if isinstance(found, Value) else found, op.results)


RULES[ON_QUANTIZED] = _on_quantized
