"""The memref ops on a whole buffer, and atomic updates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilewright.dialects.memref.atomics import atomic_op
from tilewright.dialects.memref.buffers import VIEW_MISALIGNED, VIEW_OUTSIDE
from tilewright.interpreter import memory, shapes
from tilewright.interpreter.dialects.memref import new_memref
from tilewright.interpreter.faults import fault
from tilewright.interpreter.frame import Frame, Steps
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.memory import Buffer, MemRef
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array, dtype_of


@meaning("memref.view")
def _view(frame: Frame, op: Operation) -> MemRef:
    source, shift = frame.array(op, op["source"]), int(frame[op["byte_shift"]])
    shape = shapes.result_shape(frame, op, op.group("sizes"))
    dtype = dtype_of(op.result.shaped.element)
    size = math.prod(shape) * dtype.itemsize
    if not 0 <= shift <= source.size - size:
        raise fault(op, VIEW_OUTSIDE.format(math.prod(shape), shift, source.size))
    if shift % dtype.itemsize:
        raise fault(op, VIEW_MISALIGNED.format(shift, dtype.itemsize))
    data = frame[op["source"]].data(op)[shift : shift + size].view(dtype)
    return MemRef(Buffer(data), 0, shape, memory.row_major(shape))


@meaning("memref.reshape")
def _reshape(frame: Frame, op: Operation) -> MemRef:
    source, shape = frame[op["source"]], tuple(map(int, frame.array(op, op["shape"])))
    memory.require_sizes(op, shape)
    shapes.require_result_shape(op, shape)
    if (have := math.prod(source.shape)) != math.prod(shape):
        raise fault(op, f"the source has {have} elements, but the shape has {math.prod(shape)}")
    steps = zip(source.shape, source.strides, memory.row_major(source.shape))
    if have and any(size > 1 and found != wanted for size, found, wanted in steps):
        raise fault(op, "the source is not row-major")
    return MemRef(source.buffer, source.offset, shape, memory.row_major(shape))


@meaning("memref.transpose")
def _transpose(frame: Frame, op: Operation) -> MemRef:
    source, permute = frame[op["in"]], op.attributes["permutation"].evaluate
    return MemRef(source.buffer, source.offset, permute(source.shape), permute(source.strides))


@meaning("memref.rank")
def _rank(frame: Frame, op: Operation) -> Array:
    return np.array(len(frame[op["memref"]].shape))


@meaning("memref.assume_alignment", "memref.distinct_objects", "memref.memory_space_cast")
def _same(frame: Frame, op: Operation) -> list[Any]:
    return frame.all(op.operands)


@meaning("memref.extract_aligned_pointer_as_index")
def _pointer(frame: Frame, op: Operation) -> Array:
    return np.array(frame[op["source"]].buffer.data.ctypes.data)


@meaning("memref.prefetch", "affine.prefetch")
def _prefetch(frame: Frame, op: Operation) -> None:
    """Only a hint."""


@meaning("memref.realloc")
def _reallocate(frame: Frame, op: Operation) -> MemRef:
    old = frame.array(op, op["source"])
    new = new_memref(op, shapes.result_shape(frame, op, op.group("dynamicSizes")))
    new.elements(op)[: old.size] = old[: new.shape[0]]
    return new


@meaning("memref.atomic_rmw", "memref.generic_atomic_rmw")
def _atomic(frame: Frame, op: Operation) -> Steps:
    memref, indices = frame[op["memref"]], frame.all(op.group("indices"))
    memory.require_inside(op, indices, memref.shape)
    old = memref.load(op, memref.address(indices))
    if op.regions:
        (new,) = yield from frame.enter(op.body, [old])
    elif name := atomic_op(op.attributes["kind"]):
        new = frame.combine(op, name, op.result.type, old, frame[op["value"]])
    else:
        new = frame[op["value"]]
    memref.store(op, memref.address(indices), new)
    return [old]
