"""Calls, and the terminators, each of which hands its operands to the op that ran its block."""

from __future__ import annotations

from typing import Any

from tilewright.dialects import func
from tilewright.errors import UnsupportedError
from tilewright.interpreter.frame import Frame, Steps
from tilewright.interpreter.meanings import meaning
from tilewright.ir import Operation

_YIELDS = (f"{dialect}.yield" for dialect in ("scf", "tensor", "linalg", "iree_linalg_ext"))


@meaning(*func.RETURNS, *_YIELDS, "scf.condition", on_grids=True)
def _leave(frame: Frame, op: Operation) -> list[Any]:
    return frame.all(op.operands)


@meaning(*func.CALLS)
def _call(frame: Frame, op: Operation) -> Steps:
    callee = func.callee(op)
    if func.is_declaration(callee):
        name = callee.attributes["sym_name"]
        raise op.error(f"calls @{name}, which has no body in this module", UnsupportedError)
    return (yield op, Frame(frame.run).enter(callee.body, frame.all(op.operands)))
