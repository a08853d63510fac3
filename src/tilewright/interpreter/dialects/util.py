"""IREE's util dialect. Its functions are func's, and its constant is arith's."""

from __future__ import annotations

from typing import Any

from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.numbers import signed, wrapped
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array


@meaning(
    "util.optimization_barrier", "util.assume.int", "util.numeric.optional_narrow", on_grids=True
)
def _barrier(frame: Frame, op: Operation) -> list[Any]:
    return frame.all(op.operands)


@meaning("util.align", on_grids=True)
def _align(frame: Frame, op: Operation) -> Array:
    value, alignment = (signed(x, op.result.type) for x in frame.all(op.operands))
    return wrapped((value + (alignment - 1)) & -alignment, op.result.type)


@meaning("util.switch")
def _switch(frame: Frame, op: Operation) -> Any:
    index, default, *values = frame.all(op.operands)
    return values[int(index)] if 0 <= index < len(values) else default
