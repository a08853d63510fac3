"""Copies of a group with dynamic sizes that are for just one choice of them.

A plan that won at some sizes says nothing of others, so it runs only there:

    scf.if %sizes_are_those { group(cast a, cast b) } else { group(a, b) }
"""

from __future__ import annotations

from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.tensors import given_sizes
from tilewright.build.values import Index, equal, every
from tilewright.dialects.groups import PADDED
from tilewright.dialects.structured import is_array
from tilewright.ir import Operation, Value
from tilewright.kernels.findings import Shapes
from tilewright.kernels.groups import Group


def dynamic_arrays(op: Operation) -> list[Value]:
    """A group's operands that have a dynamic size, both before and after any padding."""
    group = Group.of(op)
    operands = [value for member in group.members for value in member.view.operands]
    operands += [padding.source for padding in group.paddings.values()]
    return [v for v in dict.fromkeys(operands) if is_array(v) and None in v.shaped.shape]


def sizes_of(e: Emitter, array: Value) -> list[Index]:
    if padded := array.made_by(PADDED):
        return list(given_sizes(e, array.shaped, padded.group("sizes")))
    return e.sizes(array)


def static_copy(e: Emitter, op: Operation, shapes: Shapes) -> Operation:
    types = {v: v.shaped.with_shape(s) for v, s in zip(dynamic_arrays(op), shapes, strict=True)}
    casts: dict[Any, Any] = {
        array: e.value("memref.cast", [array], type)
        for array, type in types.items()
        if not array.made_by(PADDED)
    }
    copy = e.insert(op.clone(casts))
    for old, new in zip(op.body, copy.body):
        if new.name == PADDED and old.result in types:
            new.result.type = types[old.result]
            new.set_operands(new.operands[:2])
    return copy


def branched(op: Operation, shapes: Shapes) -> Operation:
    """Gives a static copy that runs at these sizes. The group itself is left the others."""
    e = Emitter.before(op)
    tests = [
        equal(size, wanted)
        for array, shape in zip(dynamic_arrays(op), shapes, strict=True)
        for size, wanted in zip(sizes_of(e, array), shape)
    ]
    for are_those in e.branches(every(*tests)):
        if are_those:
            copy = static_copy(e, op, shapes)
        else:
            e.insert(op)
    return copy
