"""Elementwise ops and transposes of constant tensors, computed while compiling."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.dialects.parameters import CONSTANT
from tilewright.dialects.structured import Structured, is_array
from tilewright.errors import Error
from tilewright.ir import Block, Builder, Operation, Value
from tilewright.ir.attributes import DenseElements, DenseResource, array_of, can_be_dense
from tilewright.ir.dtypes import Array, byte_size
from tilewright.passes.fuse import common
from tilewright.passes.fuse.common import TensorRewrites, Values

REWRITES = TensorRewrites()

_SMALL_BYTES = 64 * 1024
_DEEPEST = 32  # ops from a constant

# IEEE arithmetic gives the same bits whoever does it, which the math functions need not.
_EXACT = ("arith.", "math.sqrt", "math.absf", "linalg.index")


def data_of(tensor: Value) -> Array | None:
    op = tensor.made_by("arith.constant")
    value = op.attributes["value"] if op else None
    if isinstance(value, DenseResource) and value.resource.data is None:
        return None
    return array_of(value) if isinstance(value, DenseElements | DenseResource) else None


def _constant(b: Builder, data: Array, like: Value) -> Values:
    return [b.value("arith.constant", [], like.type, value=DenseElements(like.shaped, data))]


def _bytes(tensor: Value) -> int:
    return (tensor.shaped.count or 0) * byte_size(tensor.shaped.element)


@REWRITES.on("tensor.expand_shape", "tensor.collapse_shape")
def reshape(b: Builder, op: Operation) -> Values:
    data, type = data_of(op["src"]), op.result.shaped
    if data is None or not can_be_dense(type):
        return None
    return _constant(b, data.reshape(type.static_shape or ()), op.result)


@REWRITES.on_views()
def compute(e: Emitter, view: Structured) -> Values:
    op, arrays = view.op, [value for value in view.inputs if is_array(value)]
    if not arrays or not all(v.made_by("arith.constant") for v in (*view.inputs, *op.captures())):
        return None
    if not bodies.is_elementwise(view) or not can_be_dense(op.result.shaped):
        return None
    if not view.outputs[0].made_by("tensor.empty"):
        return None
    is_exact = all(inner.name.startswith(_EXACT) for inner in view.body.without_terminator())
    if not is_exact or not op.is_pure or any(data_of(value) is None for value in arrays):
        return None
    # A weight that other ops read too would be kept twice.
    freed = sum(_bytes(value) for value in set(arrays) if len(value.users) == 1)
    if _bytes(op.result) > max(freed, _SMALL_BYTES):
        return None
    data = evaluated(op.result)
    return None if data is None else _constant(e, data, op.result)


def evaluated(tensor: Value) -> Array | None:
    """Its elements, if a few ops compute them from constants without a fault."""
    needed: dict[Operation, None] = {}

    def add(value: Value, depth: int) -> bool:
        if (op := value.op) is None or depth > _DEEPEST or op.name == CONSTANT:
            return False
        if op not in needed:
            is_plain = op.is_pure or common.movable(op) is not None
            if not is_plain or not all(add(x, depth + 1) for x in (*op.operands, *op.captures())):
                return False
            needed[op] = None
        return True

    if not add(tensor, 0):
        return None
    from tilewright.interpreter.frame import Frame, Run  # few programs get here

    block, copies = Block(), dict[Value, Value]()
    for op in needed:
        block.insert(op.clone(copies))
    Builder(block).op("func.return", [copies[tensor]])
    with np.errstate(all="ignore"), suppress(Error):
        (data,) = Frame(Run({}, 1)).evaluate(block, [])
        return np.ascontiguousarray(data).reshape(data.shape)
    return None
