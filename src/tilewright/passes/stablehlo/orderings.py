"""Rules for sort and top-k."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build import orderings
from tilewright.build.elementwise import each
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index, every
from tilewright.dialects.stablehlo.attributes import integer
from tilewright.ir import Block, Operation, Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import I1, I32, FloatType
from tilewright.passes.stablehlo.lowering import Lowering, is_unsigned, lowers
from tilewright.passes.stablehlo.scalars import bits_of, ordered


@lowers("sort")
def _sort(e: Lowering, op: Operation, *inputs: Value) -> Sequence[Value]:
    """Always stable."""
    is_before, axis = e.scalars(op.body), integer(op, "dimension", -1) % inputs[0].shaped.rank
    with e.inside(Block(x.shaped.element for x in inputs for _ in range(2))) as body:
        e.op("iree_linalg_ext.yield", e.values(is_before(*map(e.val, body.arguments))))
    attributes = {"dimension": IntegerAttr(axis), "is_stable": IntegerAttr(1, I1)}
    types = [x.type for x in inputs]
    return e.op("iree_linalg_ext.sort", [[], inputs], types, attributes, [body]).results


def top_k(e: Lowering, op: Operation, x: Value, k: Index) -> Sequence[Value]:
    """Floats are in their total order."""
    element, length = op.operands[0].shaped.element, sizes_of(e, x)[-1]
    e.require(every(k >= 0, k <= length), "cannot take {} of {} elements", k, length)
    is_float = isinstance(element, FloatType)
    keys = each(e, x, lambda x: ordered(bits_of(x))) if is_float else x
    best, places = orderings.top_k(e, keys, x.shaped.rank - 1, k, True, is_unsigned(element))
    values = each(e, best, lambda key: ordered(key).bitcast(element)) if is_float else best
    return values, each(e, places, lambda place: place.to(I32))


@lowers("chlo.top_k")
def _top_k(e: Lowering, op: Operation, x: Value) -> Sequence[Value]:
    return top_k(e, op, x, integer(op, "k"))
