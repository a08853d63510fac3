"""Rules for loops, branches and tuples."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.values import Val
from tilewright.dialects.stablehlo.attributes import integer
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import I32, IntegerType, TensorType, TupleType
from tilewright.passes.stablehlo.listed import listing, scalar
from tilewright.passes.stablehlo.lowering import (
    Lowering,
    lowers,
    result_types,
    tensors_in,
)


def _is_counter(type: TensorType) -> bool:
    """Whether loops and branches pass it as a scalar."""
    return not type.rank and isinstance(type.element, IntegerType)


def _passed(
    e: Lowering, op: Operation, tensors: Sequence[Value], types: Sequence[TensorType]
) -> list[Value]:
    pairs = zip(e.fitted(op, tensors, types), types)
    return [scalar(e, x).value if _is_counter(type) else x for x, type in pairs]


def _received(e: Lowering, values: Sequence[Value]) -> list[Value]:
    return [x if isinstance(x.type, TensorType) else listing(e, [e.val(x)]) for x in values]


@lowers("while")
def _while(e: Lowering, op: Operation, *starts: Value) -> Sequence[Value]:
    """JAX carries all that a loop reads. What comes back unchanged is read from outside."""
    cond, body = (region.blocks[0] for region in op.regions)
    pairs = zip(body.arguments, body.terminator.operands)
    changes = [given is not back for given, back in pairs for _ in tensors_in([given.type])]
    changing = [n for n, flag in enumerate(changes) if flag]
    types = [result_types(op)[n] for n in changing]

    def whole(carried: Sequence[Value]) -> list[Value]:
        found = dict(zip(changing, _received(e, carried)))
        return [found.get(n, start) for n, start in enumerate(starts)]

    first = _passed(e, op, [starts[n] for n in changing], types)
    carried = [value.type for value in first]
    with e.inside(Block(carried)) as before:
        (holds,) = e.call(cond, whole(before.arguments))
        e.op("scf.condition", [scalar(e, holds).value, before.arguments])
    with e.inside(Block(carried)) as after:
        following = e.call(body, whole(after.arguments))
        e.op("scf.yield", _passed(e, op, [following[n] for n in changing], types))
    return whole(e.op("scf.while", first, carried, bodies=[before, after]).results)


def _branch(e: Lowering, op: Operation, index: Val, numbers: range) -> Sequence[Value]:
    """Halves the branches until one is left. Read as unsigned, a bad index finds the last."""
    types, middle = result_types(op), len(numbers) // 2
    if not middle:
        return _passed(e, op, e.call(op.regions[numbers[0]].blocks[0], []), types)
    is_low, blocks = index.compare("ult", numbers[middle]), [Block(), Block()]
    for block, half in zip(blocks, (numbers[:middle], numbers[middle:])):
        with e.inside(block):
            e.op("scf.yield", _branch(e, op, index, half))
    passed = [type.element if _is_counter(type) else type for type in types]
    return e.op("scf.if", [is_low.value], passed, bodies=blocks).results


@lowers("if case")
def _case(e: Lowering, op: Operation, selector: Value) -> Sequence[Value]:
    index = scalar(e, selector)
    index = index if op.name == "stablehlo.case" else (~index).to(I32, unsigned=True)
    return _received(e, _branch(e, op, index, range(len(op.regions))))


@lowers("tuple after_all create_token")
def _unchanged(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    return tensors


@lowers("get_tuple_element")
def _member(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    type = op.operands[0].type
    assert isinstance(type, TupleType)
    return tensors[len(tensors_in(type.members[: integer(op, "index")])) :][: len(result_types(op))]


@lowers("optimization_barrier")
def _barrier(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    if e.devices:  # one for each, so that each keeps its sharding
        return [e.value("util.optimization_barrier", [x], x.type) for x in tensors]
    types = [x.type for x in tensors]
    return e.op("util.optimization_barrier", tensors, types).results if tensors else []
