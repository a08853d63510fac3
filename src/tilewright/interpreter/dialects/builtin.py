"""The builtin dialect."""

from __future__ import annotations

from typing import Any

from tilewright.errors import UnsupportedError
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.numbers import reinterpreted
from tilewright.ir import Operation
from tilewright.ir.types import IntegerType, MemRefType, Type, element_of, shaped_like


@meaning("builtin.module", "func.func", "util.func", "memref.global")
def _define_symbol(frame: Frame, op: Operation) -> None:
    """A definition does nothing where it stands."""


@meaning("builtin.unrealized_conversion_cast", on_grids=True)
def _convert(frame: Frame, op: Operation) -> list[Any]:
    """Front ends use it to change an integer's signedness, which has an evident meaning."""
    before, after = ([value.type for value in side] for side in (op.operands, op.results))
    if before == after:
        return frame.all(op.operands)
    if len(before) == len(after) == 1 and _differ_in_sign(before[0], after[0]):
        return [reinterpreted(frame[op.operands[0]], before[0], after[0])]
    raise op.error("can be run only where it changes nothing but signedness", UnsupportedError)


def _differ_in_sign(before: Type, after: Type) -> bool:
    a, b = element_of(before), element_of(after)
    return (
        isinstance(a, IntegerType)
        and isinstance(b, IntegerType)
        and a.width == b.width
        and shaped_like(before, b) == after
        and not isinstance(before, MemRefType)
    )
