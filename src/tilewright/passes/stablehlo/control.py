"""Rules for loops, branches and tuples."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.values import Val
from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.attributes import case, integer
from tilewright.ir import Block, Operation, Value
from tilewright.ir.attributes import DenseElements
from tilewright.ir.types import I32, INDEX, IntegerType, TensorType, TupleType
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


def _number(value: Value) -> int | None:
    maker = value.made_by("stablehlo.constant")
    dense = maker.attributes["value"] if maker else None
    if isinstance(dense, DenseElements) and isinstance(dense.type.element, IntegerType):
        return None if dense.type.rank else int(dense.data.item())
    return None


def _trips(op: Operation) -> int | None:
    """Of a loop that counts up by one between constants, as JAX writes a scan."""
    cond, body = (region.blocks[0] for region in op.regions)
    test = cond.terminator.operands[0].made_by("stablehlo.compare")
    if not test or case(test, "comparison_direction") != "LT" or any(x.may_write for x in cond):
        return None
    counter, stop = test.operands[0], _number(test.operands[1])
    if counter not in cond.arguments or stop is None:
        return None
    start, n = _number(op.operands[counter.index]), counter.index
    step = body.terminator.operands[n].made_by("stablehlo.add")
    if not step or step.operands[0] is not body.arguments[n] or _number(step.operands[1]) != 1:
        return None
    is_signed = rules.kind_of(counter.shaped.element) == "s"
    return stop - start if is_signed and start is not None and 0 < stop - start < 2**62 else None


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

    def turn(given: Sequence[Value]) -> None:
        following = e.call(body, whole(given))
        e.op("scf.yield", _passed(e, op, [following[n] for n in changing], types))

    if e.devices and (trips := _trips(op)):  # a plan's cost depends on them
        with e.inside(Block([INDEX, *carried])) as block:
            turn(block.arguments[1:])
        bounds = e.values([0, trips, 1])
        return whole(e.op("scf.for", [*bounds, *first], carried, bodies=[block]).results)
    with e.inside(Block(carried)) as before:
        (holds,) = e.call(cond, whole(before.arguments))
        e.op("scf.condition", [scalar(e, holds).value, before.arguments])
    with e.inside(Block(carried)) as after:
        turn(after.arguments)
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
