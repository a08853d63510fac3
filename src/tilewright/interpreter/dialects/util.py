"""IREE's util dialect. Its functions are func's, and its constant is arith's."""

from __future__ import annotations

from typing import Any

from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.ir import Operation


@meaning("util.optimization_barrier", on_grids=True)
def _barrier(frame: Frame, op: Operation) -> list[Any]:
    return frame.all(op.operands)
