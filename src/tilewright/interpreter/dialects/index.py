"""The index dialect, by way of the arith ops that mean the same."""

from __future__ import annotations

from typing import Any

from tilewright.dialects.index import ARITH_NAMES, arith_attributes
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.ir import Operation


@meaning(*ARITH_NAMES, on_grids=True)
def _as_arith(frame: Frame, op: Operation) -> Any:
    operands = [(value.type, frame[value]) for value in op.operands]
    return frame.apply(op, ARITH_NAMES[op.name], operands, op.result.type, arith_attributes(op))
