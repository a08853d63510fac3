"""Recognising the ops that read or write computed places of a table."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.linalg_ext.indexed import Indexed
from tilewright.dialects.structured import Structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import FloatType, IndexType, IntegerType, Type

SCATTER = "iree_linalg_ext.scatter"


@dataclass(frozen=True)
class Lookup:
    """A `tensor.extract` in the body of a structured op, from a tensor outside."""

    op: Operation
    loops: tuple[int | None, ...]  # for each dimension of the table, the loop that walks all of it
    is_result: bool  # the structured op gives the elements as they are

    @property
    def table(self) -> Value:
        return self.op["tensor"]


def lookups(view: Structured) -> list[Lookup]:
    if is_attention(view.op):
        return []
    reads = (op for op in view.body if op.name == "tensor.extract")
    return [_lookup(view, op) for op in reads if op["tensor"].block is not view.body]


def _lookup(view: Structured, op: Operation) -> Lookup:
    loops: list[int | None] = []
    for index, size in zip(op.group("indices"), op["tensor"].shaped.shape):
        counter = index.made_by("linalg.index")
        loop = counter.attributes["dim"].value if counter and counter.block is view.body else None
        walks = loop is not None and size is not None and view.bounds()[loop] == size
        loops.append(loop if walks and loop not in loops else None)
    is_result = (
        bodies.is_elementwise(view)
        and list(op.result.users) == [view.body.terminator]
        and can_add(op.result.type)
    )
    return Lookup(op, tuple(loops), is_result)


def can_add(element: Type) -> bool:
    """Whether arith has a sum of it, with a neutral element."""
    if isinstance(element, FloatType):
        return "E8M0" not in str(element)
    return isinstance(element, IndexType) or element == IntegerType(getattr(element, "width", 0))


def sum_of(element: Type) -> str:
    return "addf" if isinstance(element, FloatType) else "addi"


def adds_updates(scatter: Operation) -> bool:
    """Narrow floats are left out, since the sum of each rank's updates would be rounded."""
    total = scatter.body.terminator.operands[0].made_by("arith.addf", "arith.addi")
    element = scatter.body.arguments[0].type
    is_narrow = isinstance(element, FloatType) and element.width < 32
    return total is not None and {*total.operands} == {*scatter.body.arguments} and not is_narrow


def can_mask(found: Indexed) -> bool:
    """Whether a mask can be added without changing how the op's shapes are read."""
    whole_windows = found.slices.shaped.rank - found.table.shaped.rank + len(found.dimension_map)
    is_ambiguous = len(found.dimension_map) == 1 and whole_windows == found.indices.shaped.rank
    element = found.indices.shaped.element
    return can_add(element) and not (is_ambiguous and found.lists_indices)
