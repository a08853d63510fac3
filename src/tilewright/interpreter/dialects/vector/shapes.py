"""The vector ops that rearrange lanes, and those that make masks or print."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.dialects.vector.shapes import numbers, printed_text
from tilewright.interpreter.dialects.vector import vector_shape
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.memory import require_inside
from tilewright.interpreter.numbers import reinterpreted, signed, unsigned
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array, as_bits
from tilewright.ir.types import (
    INDEX,
    IntegerType,
    VectorType,
    bit_width,
    element_of,
)
from tilewright.runtime.checks import Check
from tilewright.runtime.printing import write_value


@meaning("vector.transpose")
def _transpose(frame: Frame, op: Operation) -> Array:
    return np.transpose(frame[op["source"]], op.attributes["permutation"].values)


@meaning("vector.shape_cast")
def _shape_cast(frame: Frame, op: Operation) -> Array:
    return np.reshape(frame[op["source"]], vector_shape(op, op.result))


@meaning("vector.bitcast")
def _bitcast(frame: Frame, op: Operation) -> Array:
    """The first lane holds the lowest bits."""
    before, after = bit_width(op["source"].type), bit_width(op.result.type)
    lanes = unsigned(as_bits(frame[op["source"]]), op["source"].type).reshape(-1, 1)
    bits = (lanes >> np.arange(before, dtype=np.uint64) & np.uint64(1)).reshape(-1, after)
    packed = (bits << np.arange(after, dtype=np.uint64)).sum(1, dtype=np.uint64)
    return reinterpreted(packed, IntegerType(after), op.result.type).reshape(
        vector_shape(op, op.result)
    )


def _window(op: Operation, sizes: Any) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(numbers(op, "offsets"), sizes))


@meaning("vector.extract_strided_slice")
def _extract_slice(frame: Frame, op: Operation) -> Array:
    return frame.array(op, op["source"])[_window(op, numbers(op, "sizes"))]


@meaning("vector.insert_strided_slice")
def _insert_slice(frame: Frame, op: Operation) -> Array:
    part, whole = frame[op["value"]], frame.array(op, op["dest"]).copy()
    whole[_window(op, (1,) * (whole.ndim - part.ndim) + part.shape)] = part
    return whole


@meaning("vector.interleave")
def _interleave(frame: Frame, op: Operation) -> Array:
    return np.stack(frame.all(op.operands), -1).reshape(vector_shape(op, op.result))


@meaning("vector.deinterleave")
def _deinterleave(frame: Frame, op: Operation) -> list[Array]:
    return [frame[op["source"]][..., first::2] for first in (0, 1)]


@meaning("vector.to_elements")
def _to_elements(frame: Frame, op: Operation) -> list[Array]:
    return [np.asarray(element) for element in frame[op["source"]].flat]


@meaning("vector.extractelement", "vector.insertelement")
def _element(frame: Frame, op: Operation) -> Array:
    vector = frame.array(op, op["vector"]).copy()
    position = tuple(int(signed(frame[value], value.type)) for value in op.group("position"))
    require_inside(op, position, vector.shape)
    if op.name == "vector.extractelement":
        return np.asarray(vector[position])
    vector[position] = frame[op["value"]]
    return vector


@meaning("vector.constant_mask")
def _constant_mask(frame: Frame, op: Operation) -> Array:
    shape = vector_shape(op, op.result)
    mask = np.zeros(shape or (1,), bool)
    mask[tuple(map(slice, op.attributes["mask_dim_sizes"].values))] = True
    return mask.reshape(shape)


@meaning("vector.print")
def _print(frame: Frame, op: Operation) -> None:
    arrays = [
        frame[value].astype(np.uint64) if element_of(value.type) == INDEX else frame[value]
        for value in op.operands
    ]
    if op.operands and isinstance(op.operands[0].type, VectorType):
        arrays = [np.atleast_1d(arrays[0])]
    write_value(arrays, printed_text(op))


@meaning("tilewright.print")
def _print_array(frame: Frame, op: Operation) -> None:
    Check.of(op).failure([frame.array(op, value) for value in op.operands])
