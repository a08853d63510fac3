"""Finds the 4-bit numbers in a product's weights, and makes them a weight of their own.

    uitofp((bytes[n, j] >> shifts[h]) & 15) * s[n]   ->   uitofp(nibbles[n, j, h]) * s[n]

So the way that the program packed them is undone when they are bound, and an encoding can choose
its own. Only the range of a value is looked at, and not how it was computed.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.build.contractions import factors, reuses_factors
from tilewright.build.emitter import Emitter
from tilewright.build.ranges import value_range
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import FloatType, IntegerType, bit_width
from tilewright.passes.fuse.common import LINALG
from tilewright.passes.weights.fixed import Fixed
from tilewright.passes.weights.splitting import Reads, fixed_reads, take_out

_I4 = IntegerType(4)


def split_nibbles(op: Operation, fixed: Fixed) -> Operation:
    """Gives the op, or the one that has replaced it."""
    while op.name in LINALG and op.is_pure and (found := next(_nibbles(op, fixed), None)):
        narrow, view = _narrowed(found), VIEWS[op.name](op)
        rest = take_out(view, narrow, fixed_reads(view, fixed), fixed, at_any_size=True)
        assert rest is not None
        op = rest
    return op


def _nibbles(op: Operation, fixed: Fixed) -> Iterator[Value]:
    view = VIEWS[op.name](op)
    if op.name != "linalg.generic" or not isinstance(view.elements[-1], FloatType):
        return
    if not reuses_factors(view) or any(m.linear() is None for m in view.maps):
        return
    reads, kept = fixed_reads(view, fixed), view.maps[-1].dims
    both = factors(view)
    if not both or kept & both[0].loops & both[1].loops:  # no encoding takes a batch of matrices
        return
    for factor in both:
        for value in _last_small(factor.value, view, reads, fixed):
            if {loop for n in reads[value] for loop in view.maps[n].dims} == factor.loops:
                yield value


def _last_small(value: Value, view: Structured, reads: Reads, fixed: Fixed) -> Iterator[Value]:
    pending, seen = [value], set[Value]()
    while pending:
        value = pending.pop()
        if value in seen or value.op is None or value.op.block is not view.body:
            continue
        seen.add(value)
        weights = [view.inputs[n] for n in reads.get(value, ()) if fixed.origins[view.inputs[n]]]
        if any(bit_width(x.shaped.element) > 4 for x in weights) and _is_small(value):
            yield value
        else:
            pending += value.op.operands


def _is_small(value: Value) -> bool:
    if not isinstance(value.type, IntegerType) or value.type.width < 4 or value.type.sign:
        return False
    low, high = value_range(value)
    return (low >= 0 and high < 16) or (low >= -8 and high < 8)


def _narrowed(value: Value) -> Value:
    """The same number as an i4, which its users now widen again."""
    assert value.op is not None
    if value.type == _I4:
        return value
    e, users = Emitter.after(value.op), list(value.users)
    narrow = e.val(value).to(_I4)
    value.replace_uses(narrow.to(value.type, unsigned=value_range(value)[0] >= 0).value, users)
    return narrow.value
