"""IREE's ops on whole tensors become those of the tensor dialect, and its hints are dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.affine import AffineMap
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, fill
from tilewright.build.indices import counters
from tilewright.build.shapes import extract, insert, reshape
from tilewright.build.tensors import cast, element_at, empty, empty_of, given_sizes
from tilewright.build.values import Index, Val, equal, product, reinterpret
from tilewright.dialects import flow, global_values, parameters
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import IntegerType, bit_width
from tilewright.passes.decompose.table import on


@on("flow.tensor.constant")
def _constant(e: Emitter, op: Operation) -> Sequence[Value] | None:
    if parameters.deferred_by(op):
        return None
    return [e.value("arith.constant", [], op.result.type, value=op.attributes["value"])]


@on("util.unfoldable_constant")
def _constant_with_sign(e: Emitter, op: Operation) -> Sequence[Value] | None:
    """It becomes an `arith.constant` in the end, which must be signless."""
    if not isinstance(type := op.result.type, IntegerType) or not type.sign:
        return None
    bits = IntegerAttr.wrapping(op.attributes["value"].value, IntegerType(type.width))
    return [reinterpret(e.make(op.name, [], bits.type, value=bits), type).value]


@on("flow.tensor.dynamic_constant")
def _dynamic_constant(e: Emitter, op: Operation) -> Sequence[Value]:
    value = op.attributes["value"]
    is_deferred = isinstance(value, parameters.Deferred)
    name = parameters.CONSTANT if is_deferred else "util.unfoldable_constant"
    hidden = cast(e, e.value(name, [], value.type, value=value), op.result.shaped)
    return e.op("util.optimization_barrier", [hidden], [hidden.type]).results


def _require_tied(e: Emitter, tensor: Value, sizes: Sequence[Index]) -> None:
    for axis, (size, tied) in enumerate(zip(e.sizes(tensor), sizes)):
        e.require(equal(size, tied), f"dimension {axis} has size {{}}, not {{}}", size, tied)


def _operand(e: Emitter, op: Operation, name: str) -> Value:
    """A tensor operand, which must have the sizes that the op states for it."""
    for value, sizes in flow.sized_values(op):
        if value is op[name]:
            _require_tied(e, value, given_sizes(e, value.shaped, sizes))
    return op[name]


def _result_sizes(e: Emitter, op: Operation) -> list[Index]:
    sizes = given_sizes(e, op.result.shaped, op.group("result_dims"))
    for size in sizes:
        e.require(size >= 0, "a size cannot be negative, but got {}", size)
    return sizes


@on("flow.tensor.empty", "flow.tensor.alloca", "flow.tensor.splat")
def _new(e: Emitter, op: Operation) -> Sequence[Value]:
    empty = e.value("tensor.empty", [op.group("result_dims")], op.result.type)
    return [fill(e, op["value"], empty) if op.name == "flow.tensor.splat" else empty]


@on(*flow.IDENTITIES)
def _same(e: Emitter, op: Operation) -> Sequence[Value]:
    source = _operand(e, op, "source")
    if any(value is op.result for value, _ in flow.sized_values(op)):
        _require_tied(e, source, _result_sizes(e, op))
    return [cast(e, source, op.result.shaped)]


@on("flow.tensor.reshape")
def _reshape(e: Emitter, op: Operation) -> Sequence[Value]:
    return [cast(e, reshape(e, _operand(e, op, "source"), _result_sizes(e, op)), op.result.shaped)]


def _bits(x: Val, width: int) -> Val:
    return reinterpret(x, IntegerType(bit_width(x.type))).to(IntegerType(width), unsigned=True)


def _split(e: Emitter, flat: Value, width: int, parts: int) -> Value:
    """Each element of `width` bits as a row of integers, its lowest bits first."""
    piece = IntegerType(width // parts)

    def body(x: Val, _: Val) -> Val:
        shift = (counters(e, 2)[1] * piece.width).to(IntegerType(width))
        return (_bits(x, width) >> shift).to(piece)

    output = empty(e, piece, [*e.sizes(flat), parts])
    return compute(e, [flat], output, body, [AffineMap.of_dims(2, [0]), AffineMap.identity(2)])


def _join(e: Emitter, rows: Value, width: int) -> Value:
    """Each row as one integer of `width` bits."""
    (count, parts), word = e.sizes(rows), IntegerType(width)

    def body(x: Val, total: Val) -> Val:
        return total | _bits(x, width) << (counters(e, 2)[1] * (width // parts)).to(word)

    zeros = fill(e, e.constant(0, word), empty(e, word, [count]))
    return compute(e, [rows], zeros, body, [AffineMap.identity(2), AffineMap.of_dims(2, [0])])


@on(*flow.BITCASTS)
def _bitcast(e: Emitter, op: Operation) -> Sequence[Value]:
    """By way of pieces whose width divides that of both element types."""
    value, sizes, result = _operand(e, op, "source"), _result_sizes(e, op), op.result.shaped
    (before, after), have, want = flow.stored_widths(op), product(e.sizes(value)), product(sizes)
    e.require(
        equal(have * before, want * after), flow.BITCAST_MISMATCH, have * before, want * after
    )
    piece = math.gcd(before, after)
    if before > piece:
        value = _split(e, reshape(e, value, [have]), before, before // piece)
    if after > piece:
        value = _join(e, reshape(e, value, [want, after // piece]), after)

    def element(x: Val, _: Val) -> Val:
        return reinterpret(_bits(x, bit_width(result)), result.element)

    value = reshape(e, value, sizes)
    if value.shaped.element != result.element:
        value = compute(e, [value], empty_of(e, result, sizes), element)
    return [cast(e, value, result)]


def _indices(e: Emitter, op: Operation) -> list[Index]:
    return list(map(e.val, op.group("indices")))


@on("flow.tensor.load")
def _load(e: Emitter, op: Operation) -> Sequence[Value]:
    return [element_at(e, _operand(e, op, "source"), _indices(e, op)).value]


@on("flow.tensor.store")
def _store(e: Emitter, op: Operation) -> Sequence[Value]:
    operands = [op["value"], _operand(e, op, "target"), *op.group("indices")]
    return [e.value("tensor.insert", operands, op.result.type)]


@on("flow.tensor.slice")
def _slice(e: Emitter, op: Operation) -> Sequence[Value]:
    lengths = list(map(e.val, op.group("lengths")))
    part = extract(e, _operand(e, op, "source"), _indices(e, op), lengths)
    _require_tied(e, part, _result_sizes(e, op))
    return [cast(e, part, op.result.shaped)]


@on("flow.tensor.update")
def _update(e: Emitter, op: Operation) -> Sequence[Value]:
    return [insert(e, _operand(e, op, "update"), _operand(e, op, "target"), _indices(e, op))]


@on("flow.dispatch.region")
def _region(e: Emitter, op: Operation) -> Sequence[Value]:
    return e.inline(op.body, [])


@on("flow.tensor.trace", "util.assume.int", "util.numeric.optional_narrow")
def _hint(e: Emitter, op: Operation) -> Sequence[Value]:
    return list(op.operands[: len(op.results)])


@on("util.align")
def _align(e: Emitter, op: Operation) -> Sequence[Value]:
    value, alignment = map(e.val, op.operands)
    return [((value + (alignment - 1)) & -alignment).value]


@on("util.switch")
def _switch(e: Emitter, op: Operation) -> Sequence[Value]:
    index, result = e.val(op["index"]), op["default_value"]
    for case, value in enumerate(op.group("values")):
        result = e.value("arith.select", [index.eq(case).value, value, result], result.type)
    return [result]


@on(*global_values.LOADS, *global_values.STORES)
def _refuse_global(e: Emitter, op: Operation) -> None:
    """`lower_globals` leaves only those for which one of these raises."""
    definition = global_values.global_of(op)
    global_values.initial_value(definition)
    global_values.storage_type(definition)
