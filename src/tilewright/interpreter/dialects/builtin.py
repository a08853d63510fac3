"""The builtin dialect."""

from __future__ import annotations

from typing import Any

from tilewright.dialects.builtin import changes_only_sign
from tilewright.errors import UnsupportedError
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.numbers import reinterpreted
from tilewright.ir import Operation


@meaning("builtin.module", "func.func", "util.func", "memref.global")
def _define_symbol(frame: Frame, op: Operation) -> None:
    """A definition does nothing where it stands."""


@meaning("builtin.unrealized_conversion_cast", on_grids=True)
def _convert(frame: Frame, op: Operation) -> list[Any]:
    """Front ends use it to change an integer's signedness, which has an evident meaning."""
    before, after = ([value.type for value in side] for side in (op.operands, op.results))
    if before == after:
        return frame.all(op.operands)
    if changes_only_sign(op):
        return [reinterpreted(frame[op.operands[0]], before[0], after[0])]
    raise op.error("can be run only where it changes nothing but signedness", UnsupportedError)
