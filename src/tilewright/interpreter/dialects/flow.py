"""IREE's flow dialect."""

from __future__ import annotations

import math

from tilewright.dialects.flow import RESHAPE_MISMATCH
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import fault, meaning
from tilewright.interpreter.memory import constant, reshaped
from tilewright.interpreter.shapes import result_shape
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array


@meaning("flow.tensor.dynamic_constant")
def _dynamic_constant(frame: Frame, op: Operation) -> Array:
    return constant(op, op.attributes["value"])


@meaning("flow.tensor.tie_shape")
def _tie_shape(frame: Frame, op: Operation) -> Array:
    tensor, shape = frame.array(op, op["operand"]), result_shape(frame, op, op.group("dims"))
    if tensor.shape != shape:
        raise fault(op, f"ties shape {list(shape)} to a tensor of shape {list(tensor.shape)}")
    return tensor


@meaning("flow.tensor.reshape")
def _reshape(frame: Frame, op: Operation) -> Array:
    source, shape = frame[op["source"]], result_shape(frame, op, op.group("result_dims"))
    if source.size != math.prod(shape):
        raise fault(op, RESHAPE_MISMATCH.format(source.size, math.prod(shape)))
    return reshaped(op, source, shape)
