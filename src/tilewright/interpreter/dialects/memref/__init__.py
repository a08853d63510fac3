"""The memref dialect."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tilewright.dialects import views
from tilewright.dialects.memref import global_of, subview_axes
from tilewright.errors import UnsupportedError
from tilewright.interpreter import memory, shapes
from tilewright.interpreter.faults import fault
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.memory import Buffer, MemRef
from tilewright.ir import Operation
from tilewright.ir.attributes import UNIT
from tilewright.ir.dtypes import Array
from tilewright.ir.types import MemRefType, element_of


def new_memref(op: Operation, shape: tuple[int, ...]) -> MemRef:
    """Fresh memory for the op's result. What its layout leaves open is row-major."""
    type = op.result.type
    if not isinstance(type, MemRefType):
        type = MemRefType(shape, element_of(type))
    return _laid_out(op, type, shape)


def new_global(definition: Operation) -> MemRef:
    """Fresh memory for a `memref.global`."""
    type = definition.attributes["type"]
    return _laid_out(definition, type, type.static_shape)


def _laid_out(op: Operation, type: MemRefType, shape: tuple[int, ...]) -> MemRef:
    if (layout := type.strided) is None:
        raise op.error(f"needs a strided layout, but got '{type}'", UnsupportedError)
    strides, reach = list[int](), 1
    for size, stride in zip(reversed(shape), reversed(layout.strides)):
        strides.insert(0, reach if stride is None else stride)
        reach = max(reach, size * abs(strides[0]))
    view = MemRef(Buffer(np.empty(0)), layout.offset or 0, shape, tuple(strides))
    return replace(view, buffer=Buffer(memory.allocate(op, [view.span.stop], type.element)))


@meaning("memref.alloc", "memref.alloca")
def _allocate(frame: Frame, op: Operation) -> MemRef:
    return new_memref(op, shapes.result_shape(frame, op, op.group("dynamicSizes")))


@meaning("memref.dealloc")
def _deallocate(frame: Frame, op: Operation) -> None:
    memref = frame[op["memref"]]
    memref.data(op)
    memref.buffer.is_freed = True


@meaning("memref.get_global")
def _get_global(frame: Frame, op: Operation) -> MemRef:
    definition = global_of(op)
    if definition in frame.run.globals:
        return frame.run.globals[definition]
    if (initial := definition.attributes.get("initial_value")) is None:
        raise op.error("names a global that is defined outside this module", UnsupportedError)
    memref = new_global(definition)
    if initial is not UNIT:
        memref.elements(op)[...] = memory.constant(definition, initial)
    memref.buffer.data.flags.writeable = "constant" not in definition.attributes
    return frame.run.globals.setdefault(definition, memref)


@meaning("memref.load", on_grids=True)
def _load(frame: Frame, op: Operation) -> Array:
    memref, *indices = frame.all(op.operands)
    memory.require_inside(op, indices, memref.shape)
    loaded: Array = memref.load(op, memref.address(indices))
    return loaded


@meaning("memref.store")
def _store(frame: Frame, op: Operation) -> None:
    value, memref, *indices = frame.all(op.operands)
    memory.require_inside(op, indices, memref.shape)
    memref.store(op, memref.address(indices), value)


@meaning("memref.copy")
def _copy(frame: Frame, op: Operation) -> None:
    source, target = frame.all(op.operands)
    if source.shape != target.shape:
        raise fault(op, f"copies shape {list(source.shape)} to shape {list(target.shape)}")
    # NumPy overwrites what it has yet to read where two rows overlap with different strides.
    target.elements(op, writing=True)[...] = source.elements(op).copy()


@meaning("memref.cast")
def _cast(frame: Frame, op: Operation) -> MemRef:
    source: MemRef = frame[op["source"]]
    shapes.require_result_shape(op, source.shape)
    if isinstance(type := op.result.type, MemRefType) and not source.has_layout(type):
        layout = f"strides {list(source.strides)} and offset {source.offset}"
        raise fault(op, f"gives {layout}, which do not fit {type}")
    return source


@meaning("memref.subview")
def _subview(frame: Frame, op: Operation) -> MemRef:
    source, kept = frame[op["source"]], subview_axes(op)
    assert kept is not None
    ranges = shapes.slice_ranges(frame, op, source.shape)
    return MemRef(
        source.buffer,
        source.address([offset for offset, _, _ in ranges]),
        tuple(ranges[axis][1] for axis in kept),
        tuple(ranges[axis][2] * source.strides[axis] for axis in kept),
    )


@meaning("memref.expand_shape")
def _expand(frame: Frame, op: Operation) -> MemRef:
    source = frame[op["src"]]
    shape = shapes.expanded_shape(frame, op, source.shape)
    strides = tuple(
        stride * math.prod(shape[axis + 1 : group[-1] + 1])
        for stride, group in zip(source.strides, views.reassociation(op))
        for axis in group
    )
    return MemRef(source.buffer, source.offset, shape, strides or (1,) * len(shape))


@meaning("memref.collapse_shape")
def _collapse(frame: Frame, op: Operation) -> MemRef:
    source, strides = frame[op["src"]], []
    for group in views.reassociation(op):
        axes = [axis for axis in group if source.shape[axis] != 1] or group[-1:]
        for outer, inner in pairwise(axes):
            if source.span and source.strides[outer] != source.strides[inner] * source.shape[inner]:
                raise fault(op, f"joins dimensions {outer} and {inner}, which are not contiguous")
        strides.append(source.strides[axes[-1]])
    shape = shapes.collapsed_shape(op, source.shape)
    return MemRef(source.buffer, source.offset, shape, tuple(strides))


@meaning("memref.reinterpret_cast")
def _reinterpret(frame: Frame, op: Operation) -> MemRef:
    found = views.Slice.of(op)
    (offset,), shape, strides = map(frame.integers, (found.offsets, found.sizes, found.strides))
    memory.require_sizes(op, shape)
    return MemRef(frame[op["source"]].buffer, offset, tuple(shape), tuple(strides))


@meaning("memref.extract_strided_metadata")
def _metadata(frame: Frame, op: Operation) -> list[Any]:
    source = frame[op["source"]]
    numbers = (source.offset, *source.shape, *source.strides)
    return [MemRef(source.buffer, 0, (), ()), *map(np.array, numbers)]
