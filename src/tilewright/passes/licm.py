"""Loop-invariant code motion.

scf.for ... {                       %a = arith.muli %x, %y
  %a = arith.muli %x, %y     ->     scf.for ... {
  use(%a)                             use(%a)
}                                   }
"""

from __future__ import annotations

from tilewright.dialects.common import constant_integer
from tilewright.ir import Operation, Trait
from tilewright.ir.types import I1, FloatType, TensorType, UnrankedType

_DIVISIONS = tuple(
    f"arith.{name}"
    for name in ("divsi", "divui", "ceildivsi", "ceildivui", "floordivsi", "remsi", "remui")
)
_HARMLESS = ("vector.broadcast", "vector.from_elements", "vector.step", "vector.create_mask")


def hoist_invariants(op: Operation, only_floats: bool = False) -> None:
    """Move ops that cannot fault out of the scf loops that do not change their operands."""
    loops = [inner for inner in op.walk() if inner.name in ("scf.for", "scf.while")]
    for loop in reversed(loops):
        if loop is not op:
            _hoist_from(loop, only_floats)


def _hoist_from(loop: Operation, only_floats: bool) -> None:
    assert loop.block is not None
    for op in loop.children():
        if only_floats and not all(isinstance(x.type, FloatType) for x in op.results):
            continue
        if _cannot_fault(op) and all(value.block is not op.block for value in op.operands):
            loop.block.insert(op, loop)


def _cannot_fault(op: Operation) -> bool:
    """The loop may run no trip at all, so only such an op can be run ahead of it."""
    if op.has(Trait.CONSTANT) or op.name in _HARMLESS:
        return True
    if op.name in ("tensor.dim", "memref.dim"):
        axis, rank = constant_integer(op["index"]), getattr(op["source"].type, "rank", 0)
        return axis is not None and 0 <= axis < rank
    if op.name.startswith("affine."):
        return not op.attributes["map"].may_fault
    if op.name in _DIVISIONS:
        return constant_integer(op["rhs"]) not in (None, 0, -1) and op.result.type != I1
    if not op.has(Trait.ELEMENTWISE) or op.name == "math.ipowi":
        return False
    return not isinstance(op.result.type, TensorType | UnrankedType)  # sizes may disagree
