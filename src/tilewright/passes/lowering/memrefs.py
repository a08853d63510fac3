"""The rarer memref ops and the bufferization dialect, as allocations, views and copies.

`to_tensor`, and `materialize_in_destination` into a memref, stay until tensors have buffers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.build.emitter import Emitter
from tilewright.build.strided import Strided
from tilewright.build.tensors import cast, given_sizes, require_same_sizes
from tilewright.build.values import Index, Val, dot, either, equal, maximum, minimum, product, times
from tilewright.dialects import memref, views
from tilewright.dialects.bufferization import lent_buffer
from tilewright.dialects.memref.atomics import atomic_op
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import I1, INDEX, MemRefType, Shape, StridedLayout, Type
from tilewright.passes.lowering.table import on, on_device, splice


def subview(e: Emitter, whole: Value, slice: views.Slice, shape: Shape) -> Value:
    """`shape` is that of the slice, or leaves out some of its sizes of 1."""
    type = whole.type
    assert isinstance(type, MemRefType) and type.strided is not None
    full = memref.sliced_layout(
        type.strided, views.known_entries(slice.offsets), views.known_entries(slice.strides)
    )
    kept = views.kept_axes(views.known_entries(slice.sizes), shape) or []
    layout = StridedLayout(tuple(full.strides[axis] for axis in kept), full.offset)
    groups, attributes = slice.encode()
    result = replace(type, shape=shape, layout=layout)
    return e.op("memref.subview", [whole, *groups], [result], attributes).result


def reinterpreted(
    e: Emitter, source: Value, type: Type, offset: Index, *shape: Sequence[Index]
) -> Value:
    """`shape` is the sizes and the strides. What `type` says is static must be so here too."""
    groups, attributes = views.Slice(*map(e.mixed, ([offset], *shape))).encode()
    return e.op("memref.reinterpret_cast", [source, *groups], [type], attributes).result


def _known(static: Shape, found: Sequence[Index]) -> list[Index]:
    return [value if number is None else number for number, value in zip(static, found)]


def new_buffer(e: Emitter, op: Operation, type: MemRefType, sizes: Sequence[Index]) -> Value:
    """Fresh memory of any strided layout. What the layout leaves open is row-major."""
    if type.layout is None:
        return e.allocate(type, sizes).value
    if (layout := type.strided) is None:
        raise op.error(f"needs a strided layout, but got '{type}'", UnsupportedError)
    sizes, strides, offset = _known(type.shape, sizes), list[Index](), layout.offset or 0
    reach: Index = 1
    for size, stride in zip(reversed(sizes), reversed(layout.strides)):
        strides.insert(0, reach if stride is None else stride)
        reach = maximum(reach, times(size, strides[0]))
    count = offset + dot([maximum(size - 1, 0) for size in sizes], strides) + 1
    flat = e.allocate(replace(type, shape=(None,), layout=None), [count])
    return reinterpreted(e, flat.value, type, offset, sizes, strides)


def _new_result(e: Emitter, op: Operation, sizes: Sequence[Index]) -> Value:
    assert isinstance(op.result.type, MemRefType)
    return new_buffer(e, op, op.result.type, sizes)


def materialize(e: Emitter, tensor: Value, buffer: Value) -> None:
    e.op("bufferization.materialize_in_destination", [tensor, buffer], (), {"writable": UNIT})


@on("memref.alloc", "memref.alloca")
def _allocation_with_layout(e: Emitter, op: Operation) -> Sequence[Value] | None:
    type = op.result.shaped
    if getattr(type, "layout", None) is None:
        return None
    return [_new_result(e, op, given_sizes(e, type, op.group("dynamicSizes")))]


@on("memref.assume_alignment", "memref.distinct_objects", "bufferization.dealloc_tensor")
def _hint(e: Emitter, op: Operation) -> Sequence[Value]:
    return op.operands[: len(op.results)]


@on("memref.prefetch")
def _prefetch(e: Emitter, op: Operation) -> Sequence[Value]:
    return e.op("tilewright.prefetch", op.operands).results


@on("memref.rank")
def _rank(e: Emitter, op: Operation) -> Sequence[Value] | None:
    type = op["memref"].type
    return [e.constant(type.rank)] if isinstance(type, MemRefType) else None


@on("memref.transpose")
def _transpose(e: Emitter, op: Operation) -> Sequence[Value]:
    source, permute = Strided.of(e, op["in"]), op.attributes["permutation"].evaluate
    strides = _known(memref.layout_of(op, op.result.shaped).strides, permute(source.strides))
    return [
        reinterpreted(e, op["in"], op.result.type, source.offset, permute(source.sizes), strides)
    ]


@on("memref.reshape")
def _reshape(e: Emitter, op: Operation) -> Sequence[Value] | None:
    source, type = op["source"], op.result.type
    if not isinstance(source.type, MemRefType) or not isinstance(type, MemRefType):
        return None
    given = [e.load(e.val(op["shape"]), axis).to(INDEX) for axis in range(type.rank)]
    sizes = _known(type.shape, given)
    for axis, (size, wanted) in enumerate(zip(given, type.shape)):
        if wanted is not None:
            message = f"dimension {axis} has size {{}}, but the result type says {wanted}"
            e.require(size.eq(wanted), message, size)
    have, want = product(e.sizes(source)), product(sizes)
    e.require(equal(have, want), "the source has {} elements, but the shape has {}", have, want)
    return [reinterpreted(e, source, type, 0, sizes, Strided.row_major(sizes))]


@on("memref.realloc")
def _reallocate(e: Emitter, op: Operation) -> Sequence[Value]:
    sizes = given_sizes(e, op.result.shaped, op.group("dynamicSizes"))
    new, kept = _new_result(e, op, sizes), e.mixed([minimum(sizes[0], e.sizes(op["source"])[0])])
    front = views.Slice([0], kept, [1])
    e.op(
        "memref.copy",
        [subview(e, side, front, views.known_entries(kept)) for side in (op["source"], new)],
    )
    return [new]


@on("memref.atomic_rmw", "memref.generic_atomic_rmw")
def _atomic(e: Emitter, op: Operation) -> Sequence[Value] | None:
    """A loop that holds one of these is never shared among threads."""
    if on_device(op):
        return None
    place, type = [op["memref"], *op.group("indices")], op.result.type
    old = e.value("memref.load", place, type)
    if op.regions:
        (new,) = splice(e, op.body, [old])
    else:
        name = atomic_op(op.attributes["kind"])
        new = e.value(name, [old, op["value"]], type) if name else op["value"]
    e.op("memref.store", [new, *place])
    return [old]


@on("bufferization.alloc_tensor")
def _allocate_tensor(e: Emitter, op: Operation) -> Sequence[Value]:
    copied = op.optional("copy")
    return [copied or e.value("tensor.empty", [op.group("dynamicSizes")], op.result.type)]


@on("bufferization.to_buffer", "bufferization.clone")
def _copy(e: Emitter, op: Operation) -> Sequence[Value]:
    (source,) = op.operands
    copy = _new_result(e, op, e.sizes(source))
    if isinstance(source.type, MemRefType):
        e.op("memref.copy", [source, copy])
    else:
        materialize(e, source, copy)
    return [copy]


@on("bufferization.materialize_in_destination")
def _materialize(e: Emitter, op: Operation) -> Sequence[Value] | None:
    if not op.results:
        return None
    require_same_sizes(e, op.operands)
    if maker := lent_buffer(op):
        materialize(e, op["source"], maker["buffer"])
    return [cast(e, op["source"], op.result.shaped)]


@on("bufferization.dealloc")
def _deallocate(e: Emitter, op: Operation) -> Sequence[Value]:
    """A later pass frees every buffer after its last use, so only the results are left to give."""

    def address(buffer: Value) -> Val:
        return e.make("memref.extract_aligned_pointer_as_index", [buffer], INDEX)

    memrefs, conditions, retained = op.operand_groups()
    owners = (
        either(*(address(m).eq(address(kept)) & e.val(c) for m, c in zip(memrefs, conditions)))
        for kept in retained
    )
    return [e.like(owned, I1).value for owned in owners]
