"""IREE's flow ops become those of the tensor dialect."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import flow, views
from tilewright.ir import Operation, Value
from tilewright.ir.types import ShapedType, TensorType
from tilewright.text.format import unmixed
from tilewright.transforms.decompose.arrays import (
    cast,
    given_sizes,
)
from tilewright.transforms.decompose.table import on
from tilewright.transforms.emitter import Emitter, Index, equal, product


@on("flow.tensor.constant")
def _flow_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    return [e.value("arith.constant", [], op.result.type, value=op.attributes["value"])]


@on("flow.tensor.dynamic_constant")
def _dynamic_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    value = op.attributes["value"]
    hidden = cast(
        e, e.value("util.unfoldable_constant", [], value.type, value=value), op.result.shaped
    )
    return e.op("util.optimization_barrier", [hidden], [hidden.type]).results


def require_tied(e: Emitter, tensor: Value, dynamic: Sequence[Value]) -> None:
    for axis, (size, tied) in enumerate(
        zip(e.sizes(tensor), given_sizes(e, tensor.shaped, dynamic))
    ):
        e.require(equal(size, tied), f"dimension {axis} has size {{}}, not {{}}", size, tied)


@on("flow.tensor.tie_shape")
def _tie_shape(e: Emitter, op: Operation) -> Sequence[Value]:
    require_tied(e, op["operand"], op.group("dims"))
    return [op["operand"]]


@on("flow.tensor.reshape")
def _reshape(e: Emitter, op: Operation) -> Sequence[Value]:
    source, result = op["source"], op.result.shaped
    require_tied(e, source, op.group("source_dims"))
    sizes = given_sizes(e, result, op.group("result_dims"))
    have, want = product(e.sizes(source)), product(sizes)
    e.require(equal(have, want), flow.RESHAPE_MISMATCH, have, want)

    def reshape(name: str, value: Value, type: ShapedType, *more: Sequence[Index]) -> Value:
        rank = max(value.shaped.rank, type.rank)
        groups = [range(rank)] if min(value.shaped.rank, type.rank) else []
        attributes = {"reassociation": views.reassociation_attribute([list(g) for g in groups])}
        dynamic: list[Value] = []
        if name == "expand":
            dynamic, attributes["static_output_shape"] = unmixed(e.mixed(more[0]))
        return e.op(f"tensor.{name}_shape", [value, *dynamic], [type], attributes).result

    flat = TensorType((source.shaped.count,), result.element)
    if source.shaped.rank != 1:
        source = reshape("collapse" if source.shaped.rank else "expand", source, flat, [1])
    source = cast(e, source, flat.with_shape([result.count]))
    if result.rank != 1:
        source = reshape("expand" if result.rank else "collapse", source, result, sizes)
    return [cast(e, source, result)]
