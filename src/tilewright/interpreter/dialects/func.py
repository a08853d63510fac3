"""Calls, and the terminators, each of which hands its operands to the op that ran its block."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.dialects import func, runner
from tilewright.errors import UnsupportedError
from tilewright.interpreter.frame import Frame, Steps
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.memory import MemRef, row_major
from tilewright.ir import Operation, Value
from tilewright.ir.dtypes import Array
from tilewright.ir.types import element_of
from tilewright.runtime.library import call_library

_YIELDS = (f"{dialect}.yield" for dialect in ("scf", "tensor", "linalg", "iree_linalg_ext"))


@meaning(*func.RETURNS, *_YIELDS, "scf.condition", on_grids=True)
def _leave(frame: Frame, op: Operation) -> list[Any]:
    return frame.all(op.operands)


@meaning(*func.CALLS)
def _call(frame: Frame, op: Operation) -> Steps:
    callee = func.callee(op)
    if func.is_declaration(callee):
        if function := runner.library_function(op):
            operands = [x for value in op.operands for x in _described(frame, op, value)]
            return call_library(function.name, operands)
        name = callee.attributes["sym_name"]
        raise op.error(f"calls @{name}, which has no body in this module", UnsupportedError)
    return (yield op, Frame(frame.run).enter(callee.body, frame.all(op.operands)))


def _described(frame: Frame, op: Operation, value: Value) -> list[Array]:
    """A scalar, or an array with its address, offset and strides."""
    array, found = frame.array(op, value), frame[value]
    if value.type is element_of(value.type):
        return [array]
    if isinstance(found, MemRef):
        numbers = (found.buffer.data.ctypes.data, found.offset, *found.strides)
    else:
        numbers = (array.ctypes.data, 0, *row_major(array.shape))
    return [array, *map(np.array, numbers)]


@meaning(runner.CALL)
def _library_call(frame: Frame, op: Operation) -> list[Array]:
    return call_library(op.attributes["function"], [frame.array(op, v) for v in op.operands])
