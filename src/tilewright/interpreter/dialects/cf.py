"""The cf dialect."""

from __future__ import annotations

from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import fault, meaning
from tilewright.ir import Operation


@meaning("cf.assert", on_grids=True)
def _assert(frame: Frame, op: Operation) -> None:
    if not frame[op["arg"]].all():
        raise fault(op, f"failed: {op.attributes['msg']}")
