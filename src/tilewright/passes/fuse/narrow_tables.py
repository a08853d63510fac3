"""Unpacks only those elements of a table that are looked up."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.generics import inline
from tilewright.build.indices import affine_value, position_of
from tilewright.build.strided import Strided
from tilewright.build.tensors import element_at
from tilewright.build.values import Index, dot
from tilewright.dialects import views
from tilewright.dialects.structured import is_array
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.types import FloatType, bit_width
from tilewright.passes.fuse import origins
from tilewright.passes.fuse.chains import reshapes_behind
from tilewright.passes.fuse.common import TensorRewrites, Values

REWRITES = TensorRewrites()


@REWRITES.on("tensor.extract")
def look_up_stored(_: Builder, op: Operation) -> Values:
    (table, *indices), type = op.operands, op.result.type
    if not isinstance(type, FloatType) or not table.shaped.count or not origins.cheap_maker(table):
        return None
    if not origins.is_unpacked(table, bit_width(type)) or _work(table) > origins.MOST_OPS:
        return None
    e = Emitter.before(op)
    return [_element(e, table, [e.val(index) for index in indices])]


def _work(tensor: Value) -> int:
    """The ops that `_element` would emit, up to a little more than the most that it may."""
    total, pending = 0, [tensor]
    while pending and total <= origins.MOST_OPS:
        if maker := origins.cheap_maker(pending.pop()):
            total += 1 + len(maker.body.without_terminator())
            pending += filter(is_array, maker.inputs)
    return total


def _element(e: Emitter, tensor: Value, at: Sequence[Index]) -> Value:
    maker, steps = origins.cheap_maker(tensor), reshapes_behind(tensor)
    if maker is None or not all(x.shaped.count for x in (tensor, *(op["src"] for op in steps))):
        return element_at(e, tensor, at).value
    for step in steps:
        at = _before_reshape(step, at)
    trip = dict(zip(maker.maps[-1].positions or (), at))
    loops = [trip[loop] for loop in range(maker.num_loops)]
    elements = [
        _element(e, x, [affine_value(e, i, loops) for i in map.results]) if is_array(x) else x
        for x, map in zip(maker.inputs, maker.maps)
    ]
    return inline(e, maker.body, [*elements, None], lambda loop: e.like(loops[loop]))[0]


def _before_reshape(op: Operation, at: Sequence[Index]) -> list[Index]:
    """Where the source has this element of the result."""
    groups, is_split = views.reassociation(op), op.name == "tensor.expand_shape"
    shape = (op.result if is_split else op["src"]).shaped.static_shape or ()
    sizes = [[shape[axis] for axis in group] for group in groups]
    if is_split:
        return [dot([at[a] for a in x], Strided.row_major(n)) for x, n in zip(groups, sizes)]
    return [i for x, n in zip(at, sizes) for i in position_of(x, n)] or [0] * len(shape)
