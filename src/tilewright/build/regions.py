"""Turns ops on tensors of one element, inside another op's region, into ops on scalars."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.generics import inline
from tilewright.build.tensors import element_at
from tilewright.dialects.structured import structured
from tilewright.errors import UnsupportedError
from tilewright.ir import Block, Builder, Operation, Value
from tilewright.ir.types import TensorType

_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.cast")


def wrapped(e: Emitter, scalar: Value) -> Value:
    """A tensor of rank 0."""
    return e.value("tensor.from_elements", [scalar], TensorType((), scalar.type))


def scalarise(
    e: Emitter,
    outside: Builder,
    block: Block,
    results: Sequence[Value],
    given: Sequence[Value] = (),
) -> list[Value]:
    """Emits with `e` the scalar code for `results`, which the scratch `block` computes as tensors.

    What it makes of no `wrapped` or `given` scalar, such as a view of a table, moves to `outside`.
    """
    inner = dict(zip(given, given))  # the element of each tensor that varies, and each such scalar

    def element(value: Value) -> Value:
        if value in inner or not isinstance(value.type, TensorType):
            return inner.get(value, value)
        return element_at(e, value, [0] * value.type.rank).value

    for op in list(block):
        view = structured(op)
        is_single = all(getattr(result.type, "count", None) == 1 for result in op.results)
        varies = any(value in inner for value in (*op.operands, *op.captures()))
        e.location = op.location
        if op.name == "tensor.from_elements" and is_single:
            inner[op.result] = element(op.operands[0])
        elif (
            view
            and is_single
            and all(n == 1 for n in view.indexing.bounds)
            and _reads_no_table(op, inner)
        ):
            arguments = [
                element(v) if x.users else None for v, x in zip(view.operands, view.body.arguments)
            ]
            body = Block()
            with e.inside(body):
                found = inline(e, view.body, arguments, lambda _: e.const(0))
            for each in body:
                e.insert(each.clone(inner))
            inner.update(zip(op.results, (inner.get(value, value) for value in found)))
        elif not varies:
            op.detach()
            outside.insert(op)
        elif op.name in _RESHAPES or op.name == "tensor.extract":
            inner[op.result] = element(op.operands[0])
        elif not any(isinstance(v.type, TensorType) for v in (*op.operands, *op.results)):
            e.insert(op.clone(inner))
        else:
            raise op.error("works on more than one element at a time", UnsupportedError)
    return [element(value) for value in results]


def _reads_no_table(op: Operation, inner: dict[Value, Value]) -> bool:
    """Whether its inputs have one element each, and its body indexes no tensor that varies."""
    indexed = (value for value in op.captures() if isinstance(value.type, TensorType))
    return all(v.shaped.count == 1 for v in op.operands) and not any(v in inner for v in indexed)
