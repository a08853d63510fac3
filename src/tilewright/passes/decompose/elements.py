"""What rewrites use to work on tensors and memrefs alike, one element at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.indices import counters
from tilewright.build.tensors import element_at, empty_of
from tilewright.build.values import Condition, Index, Val, Var, equal
from tilewright.dialects import linalg
from tilewright.dialects.linalg_ext.operands import size_rules
from tilewright.dialects.structured import PARALLEL, REDUCTION
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.types import MemRefType, TensorType, VectorType
from tilewright.text.format import unmixed

_MAY_FAULT = ("divsi", "divui", "remsi", "remui", "ipowi")


def require_sizes(e: Emitter, op: Operation) -> None:
    """Check at run time what an op of iree_linalg_ext or tm_tensor asks of its operands' sizes."""
    for rule in size_rules(op):
        sides = (rule.axis, rule.other)
        a, b = (side if isinstance(side, int) else e.sizes(side[0])[side[1]] for side in sides)
        e.require(equal(a, b), rule.message, a, b)


def read(e: Emitter, array: Value, position: Sequence[Index]) -> Val:
    type = array.shaped
    if isinstance(type, VectorType):
        dynamic, static = unmixed(e.mixed(position))
        return e.make("vector.extract", [array, dynamic], type.element, static_position=static)
    return element_at(e, array, position)


def write(e: Emitter, element: Val, array: Var, position: Sequence[Index]) -> None:
    operands = [element.value, array.value, e.values(position)]
    if isinstance(array.type, MemRefType):
        e.op("memref.store", operands)  # type: ignore[arg-type]
    else:
        array.set(e.make("tensor.insert", operands, array.type))


def carried(array: Var) -> list[Var]:
    """What loops and branches that write the array must carry."""
    return [] if isinstance(array.type, MemRefType) else [array]


def call(e: Emitter, body: Block, *arguments: Index) -> list[Val]:
    return [e.val(value) for value in e.inline(body, e.values(arguments))]


def call_if(e: Emitter, holds: Val, body: Block, arguments: Sequence[Val], otherwise: Val) -> Val:
    """What `body` yields where `holds`. It runs elsewhere too only if that cannot be told."""
    ops = body.without_terminator()
    if all(
        op.has(Trait.ELEMENTWISE | Trait.CONSTANT) and not op.name.endswith(_MAY_FAULT)
        for op in ops
    ):
        return e.select(holds, call(e, body, *arguments)[0], otherwise)
    return only_if(e, holds, lambda: call(e, body, *arguments)[0], otherwise)


def only_if(e: Emitter, holds: Condition, make: Callable[[], Val], otherwise: Val) -> Val:
    result = e.var(otherwise)
    for _ in e.when(holds, carry=[result]):
        result.set(make())
    return result.frozen()


def compute_all(
    e: Emitter,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    body: Callable[..., Sequence[Val]],
    maps: Sequence[AffineMap],
) -> Sequence[Value]:
    """A generic with several outputs. Gives its results, of which it has none on memrefs."""
    loops = [
        PARALLEL if all(loop in map.dims for map in maps[len(inputs) :]) else REDUCTION
        for loop in range(maps[0].num_dims)
    ]
    return linalg.generic(
        e, inputs, outputs, maps, loops, lambda *x: e.values(body(*map(e.val, x)))
    ).results


def as_tensor(e: Emitter, array: Value) -> Value:
    """A tensor as it is, or a copy of what a memref holds now."""
    type = array.type
    if not isinstance(type, MemRefType):
        return array
    empty = empty_of(e, TensorType(type.shape, type.element), e.sizes(array))
    return compute(e, [], empty, lambda _: read(e, array, counters(e, type.rank)))


def delivered(e: Emitter, tensor: Value, output: Value) -> list[Value]:
    """The results of an op that computed `tensor` for `output`. A memref is written instead."""
    if not isinstance(output.type, MemRefType):
        return [tensor]
    compute(e, [], output, lambda _: read(e, tensor, counters(e, tensor.shaped.rank)))
    return []


def results_of(array: Value) -> list[Value]:
    return [] if isinstance(array.type, MemRefType) else [array]
