"""Which loops of an op must stay whole for every rank to meet its errors.

A bad index or divisor is raised as usual only if all ranks meet it. Otherwise it ends the job, so
the planner never brings that about by itself.
"""

from __future__ import annotations

from tilewright.build import bodies
from tilewright.dialects import func
from tilewright.dialects.common import constant_attribute, constant_integer
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import array_of
from tilewright.sharding.graph import CONTROL, Node
from tilewright.sharding.lookups import SCATTER
from tilewright.sharding.rules import is_tensor

_DIVISIONS = {
    f"arith.{stem}{sign}" for stem in ("div", "rem", "ceildiv", "floordiv") for sign in ("si", "ui")
}


def checked_loops(node: Node) -> frozenset[int] | None:
    """None if no element of an operand can make the op fail."""
    op, view, every = node.op, structured(node.op), frozenset(range(len(node.rule.sizes)))
    if op.name == SCATTER:
        return node.rule.reduced
    if view is None or is_attention(op):
        own = () if op.name in (*CONTROL, *func.FUNCTIONS) else op.walk()
        return every if any(_checked(x) for x in own if x.name != "tensor.extract") else None
    loops, may_fail = set[int](), False
    for inner in op.descendants():
        for value in _checked(inner):
            sources, arguments = bodies.dependencies(value, view.body)
            if inner.block is not view.body or any(x.name == "tensor.extract" for x in sources):
                return every - node.rule.searched
            read = [view.maps[x.index] for x in arguments if is_tensor(view.operands[x.index])]
            if read:
                loops.update(bodies.indices_behind(value, view.body), *(map.dims for map in read))
                may_fail = True
    return frozenset(loops) if may_fail else None


def _checked(op: Operation) -> list[Value]:
    """The operands for some values of which it fails."""
    if op.name == "tensor.extract":
        return list(op.group("indices"))
    if op.name in ("tilewright.require", "cf.assert"):
        return [op.operands[0]]
    if op.name == "math.ipowi":
        return list(op.operands)
    return [op["rhs"]] if op.name in _DIVISIONS and not _is_never_zero(op["rhs"]) else []


def _is_never_zero(value: Value) -> bool:
    if not is_tensor(value):
        return bool(constant_integer(value))
    return (constant := constant_attribute(value)) is not None and bool(array_of(constant).all())
