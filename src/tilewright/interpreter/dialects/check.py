"""IREE's check dialect."""

from __future__ import annotations

from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.memory import constant
from tilewright.ir import Operation
from tilewright.runtime.checks import Check

_KINDS = ("true", "false", "all_true", "eq", "eq_const", "almost_eq", "almost_eq_const")


@meaning(*(f"check.expect_{kind}" for kind in _KINDS))
def _expect(frame: Frame, op: Operation) -> None:
    operands = [frame.array(op, value) for value in op.operands]
    if op.name.endswith("_const"):
        operands.append(constant(op, op.attributes["value"]))
    if failure := Check.of(op).failure(operands):
        frame.run.failures.append(failure)
