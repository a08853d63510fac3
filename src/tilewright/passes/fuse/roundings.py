"""Marks the products that must be rounded, so that no target fuses them into an addition.

Fusion puts a multiplication and an addition from different ops into one kernel, where a fused
multiply-add changes the last bit of their result. That is harmless unless the program can tell:

    floor(x * scale + 0.5)       # it compares or rounds the result
    y = x * scale; y - max(y)    # or it uses the product twice
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.dialects import func
from tilewright.dialects.arith import predicate
from tilewright.dialects.complex import part_of
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import Structured, structured
from tilewright.dialects.sums import is_sum
from tilewright.dialects.tilewright import ROUNDED
from tilewright.ir import Operation, Value, symbols
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import FloatType, MemRefType, element_of

_DISCONTINUOUS = {
    *(f"arith.{name}" for name in ("cmpf", "fptosi", "fptoui", "truncf", "remf", "bitcast")),
    *(f"math.{name}" for name in ("floor", "ceil", "round", "roundeven", "trunc", "copysign")),
}


def keep_roundings(module: Operation) -> None:
    ops = list(module.walk())
    jumps = (op for op in ops if op.name in _DISCONTINUOUS and not _only_clamps(op))
    pending = [value for op in jumps for value in op.operands]
    calls = [op for op in ops if op.name in func.CALLS]
    watched: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in watched and isinstance(part_of(element_of(value.type)), FloatType):
            watched.add(value)
            pending += _sources(value, calls)
    for op in ops:
        if op.name == "arith.mulf" and (op.result in watched or _is_shared(op.result)):
            op.attributes[ROUNDED] = UNIT


def _only_clamps(op: Operation) -> bool:
    """A comparison that picks the greater or the less of its own operands, as a ReLU's does."""
    if op.name != "arith.cmpf" or predicate(op)[1:] not in ("lt", "le", "gt", "ge"):
        return False
    return all(
        user.name == "arith.select" and set(user.operands[1:]) == set(op.operands)
        for user in op.result.users
    )


def _is_shared(value: Value) -> bool:
    """What a body yields can reach the next op of its kernel in a register."""
    return len(value.users) > 1 or any(user.name == "linalg.yield" for user in value.users)


def _sources(value: Value, calls: Sequence[Operation]) -> Iterator[Value]:
    """All that a value may be made of, short of sums and attention, whose last bits are open."""
    owner = value.op or (value.block.op if value.block else None)
    writers = list(value.users) if isinstance(value.type, MemRefType) else []
    for op in (owner, *writers):
        if op is None or is_attention(op):
            continue
        if view := structured(op):
            yield from _structured_sources(view, value)
            continue
        yield from (*op.operands, *_yielded(op))
        if op is not owner:
            yield from op.results  # views of the memref
        if op.name in func.CALLS:
            yield from _yielded(callee := func.callee(op))
            yield from () if func.is_declaration(callee) else callee.body.arguments
        elif symbols.is_symbol(op):
            yield from (x for call in calls if func.callee(call) is op for x in call.operands)


def _structured_sources(view: Structured, value: Value) -> Iterator[Value]:
    if value.owner is view.body:
        yield view.operands[value.index]
    for output, (array, map) in enumerate(zip(view.outputs, view.output_maps)):
        running = view.body.arguments[len(view.inputs) + output]
        is_long_sum = len(map.results) < view.num_loops and is_sum(view, output)
        if value in (array, running, *view.op.results[output:][:1]) and not is_long_sum:
            yield view.body.terminator.operands[output]


def _yielded(op: Operation) -> Iterator[Value]:
    ends = (block.last for region in op.regions for block in region.blocks)
    return (value for end in ends if end for value in end.operands)
