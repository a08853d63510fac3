"""Makes a broadcast of a gather that only repeats, as `scales[:, arange(k) // 32]` does.

Its indices must follow from constants. They are computed now, so their arithmetic may be any.
"""

from __future__ import annotations

import numpy as np

from tilewright.affine import AffineMap, Const, Dim, Expr
from tilewright.build import bodies
from tilewright.build.elementwise import loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.shapes import regroup, replaced
from tilewright.build.values import Val
from tilewright.dialects.arith import predicate
from tilewright.dialects.common import constant_integer
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Block, Operation, Value
from tilewright.ir.dtypes import Array
from tilewright.passes.fuse.constants import evaluated


def as_broadcast(e: Emitter, gather: Structured) -> Value | None:
    """Its result, if that is a table with each element along one axis repeated."""
    read, shape = gather.body.terminator.operands[0].made_by("tensor.extract"), gather.bounds()
    if read is None or not bodies.is_elementwise(gather) or not gather.maps[-1].is_identity:
        return None
    table, *indices = read.operands
    if not table.shaped.count or not all(shape):
        return None
    if not all(_only_guards(op, read) for op in gather.body.without_terminator()):
        return None
    sizes, walked = [size or 0 for size in shape], [_walked(x, gather) for x in indices]
    if any(len(own) > 1 for own in walked) or table.block is gather.body:
        return None
    places, repeated = list[int | None](), dict[int, int]()
    for index, own, extent in zip(indices, walked, table.shaped.static_shape or ()):
        loop = min(own, default=None)
        trips = 1 if loop is None else sizes[loop]
        values = _values(index, gather, loop, trips)
        if values is None or not np.array_equal(values, np.arange(extent).repeat(trips // extent)):
            return None
        loop = loop if extent > 1 else None
        places.append(loop)
        repeated |= {loop: trips // extent} if loop is not None and trips > extent else {}
    moving = [loop for loop in places if loop is not None]
    if len(repeated) != 1 or len(set(moving)) < len(moving):
        return None
    ((loop, times),) = repeated.items()
    split = replaced(sizes, loop, sizes[loop] // times, times)
    outer = replaced(loops(len(split)), loop + 1)
    at: list[Expr] = [Const(0) if place is None else outer[place] for place in places]
    return regroup(e, mapped(e, [(table, at)], split, Val.frozen), sizes)


def _only_guards(op: Operation, read: Operation) -> bool:
    """Whether all that it can do wrong is to find an index of `read` out of bounds."""
    if op.name != "tilewright.require":
        return op.is_pure
    test, (table, *indices) = op["condition"].made_by("arith.cmpi"), read.operands
    if test is None or predicate(test) != "ult":
        return False
    return (test["lhs"], constant_integer(test["rhs"])) in zip(indices, table.shaped.shape)


def _walked(index: Value, view: Structured) -> frozenset[int]:
    """The loops that it changes with."""
    read = (view.maps[argument.index].dims for argument in bodies.dependencies(index, view.body)[1])
    return bodies.indices_behind(index, view.body).union(*read)


def _values(index: Value, view: Structured, loop: int | None, trips: int) -> Array | None:
    """That the index takes along the only loop that it depends on."""
    e, arguments = Emitter(Block()), list(bodies.dependencies(index, view.body)[1])
    along = AffineMap(1, tuple(Dim(0) if d == loop else Const(0) for d in range(view.num_loops)))
    reads = [(view.operands[x.index], view.maps[x.index].compose(along).results) for x in arguments]
    if not all(is_array(tensor) for tensor, _ in reads):
        return None

    def body(*elements: Val) -> Val:
        at = [counter(e, 0) if d == loop else 0 for d in range(view.num_loops)]
        given = dict(zip(arguments, elements))
        return bodies.evaluate(e, view.body, [], at, only=index, given=given)[0]

    made = mapped(e, reads, [trips], body)
    found = evaluated(made)
    for op in reversed(list(e.block)):
        op.erase()
    return found
