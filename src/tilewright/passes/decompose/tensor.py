"""The tensor dialect's compound ops become generics and slices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, fill
from tilewright.build.indices import counters
from tilewright.build.shapes import concatenate, insert, reshape
from tilewright.build.tensors import cast, element_at, empty, empty_of
from tilewright.build.values import Index, Val, equal, every, negated, reinterpret
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import INDEX, ShapedType
from tilewright.passes.decompose.table import on
from tilewright.text.format import mixed


@on("tensor.splat")
def _splat(e: Emitter, op: Operation) -> Sequence[Value]:
    empty = e.value("tensor.empty", [op.group("dynamicSizes")], op.result.type)
    return [fill(e, op["input"], empty)]


@on("tensor.from_elements")
def _from_elements(e: Emitter, op: Operation) -> Sequence[Value]:
    type = op.result.shaped
    tensor = empty_of(e, type, [])
    for element, position in zip(op.operands, np.ndindex(type.static_shape or ())):
        tensor = e.value("tensor.insert", [element, tensor, e.values(position)], type)
    return [tensor]


def _tabulate(
    e: Emitter, body: Block, output: Value, skipped: Sequence[tuple[Index, Index]] | None = None
) -> Value:
    """`output` with each element what `body` yields for its position.

    The body does not run inside `skipped`, a start and a size on each axis, where it might fault.
    """

    def element(unused: Val) -> Val:
        position = e.values(counters(e, output.shaped.rank))
        if skipped is None or not any(argument.users for argument in body.arguments):
            return e.val(e.inline(body, position)[0])
        inside = ((e.val(i) - at).compare("ult", n) for i, (at, n) in zip(position, skipped))
        result = e.var(e.const(0, output.shaped.element))
        for _ in e.when(negated(every(*inside)), carry=[result]):
            result.set(e.val(e.inline(body, position)[0]))
        return result

    return compute(e, [], output, element)


@on("tensor.generate")
def _generate(e: Emitter, op: Operation) -> Sequence[Value]:
    return [_tabulate(e, op.body, e.value("tensor.empty", [op.operands], op.result.type))]


@on("tensor.pad")
def _pad(e: Emitter, op: Operation) -> Sequence[Value]:
    source, result = op["source"], op.result.shaped

    def amount(given: Value | int) -> Index:
        if isinstance(given, int) and given >= 0:
            return given
        value = e.val(given) if isinstance(given, Value) else e.const(given)
        e.require(value >= 0, "cannot pad by {} elements", value)
        return value

    low, high = ([amount(x) for x in mixed(op, side)] for side in ("low", "high"))
    sizes = [size + a + b for size, a, b in zip(e.sizes(source), low, high)]
    whole = empty(e, result.element, sizes)
    padded = _tabulate(e, op.body, whole, list(zip(low, e.sizes(source))))
    return [cast(e, insert(e, source, padded, low), result)]


@on("tensor.concat")
def _concat(e: Emitter, op: Operation) -> Sequence[Value]:
    axis = op.attributes["dim"].value
    return [cast(e, concatenate(e, op.operands, axis), op.result.type)]


@on("tensor.rank")
def _rank(e: Emitter, op: Operation) -> Sequence[Value] | None:
    type = op.operands[0].type
    return [e.constant(type.rank)] if isinstance(type, ShapedType) else None


@on("tensor.dim", "memref.dim")
def _dim(e: Emitter, op: Operation) -> Sequence[Value] | None:
    """An axis that is chosen at run time."""
    axis, type = e.index(op["index"]), op["source"].type
    if not isinstance(type, ShapedType) or (isinstance(axis, int) and 0 <= axis < type.rank):
        return None
    inside = e.like(axis).compare("ult", type.rank)
    e.require(inside, f"dimension {{}} is out of range for rank {type.rank}", axis)
    size: Index = 0
    for position, candidate in enumerate(e.sizes(op["source"])):
        size = e.select(equal(axis, position), candidate, size)
    return e.values([size])


@on("tensor.bitcast")
def _bitcast(e: Emitter, op: Operation) -> Sequence[Value]:
    source, result = op["source"], op.result.shaped
    output = empty_of(e, source.shaped.with_element(result.element), e.sizes(source))
    same_bits = compute(e, [source], output, lambda x, _: reinterpret(x, result.element))
    return [cast(e, same_bits, result)]


@on("tensor.reshape")
def _reshape(e: Emitter, op: Operation) -> Sequence[Value]:
    result, sizes = op.result.shaped, list[Index]()
    for axis, static in enumerate(result.shape):
        size = element_at(e, op["shape"], [axis]).to(INDEX)
        if static is None:
            e.require(size >= 0, "a size cannot be negative, but got {}", size)
        else:
            message = f"dimension {axis} has size {{}}, but the result type says {static}"
            e.require(size.eq(static), message, size)
        sizes.append(size if static is None else static)
    return [cast(e, reshape(e, op["source"], sizes), result)]
