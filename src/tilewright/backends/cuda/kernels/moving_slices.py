"""Slices whose start comes from memory, as that of a KV cache's newest keys does.

The host would have to read the start in order to launch a kernel on the slice. So such a slice is
copied by a loop over its elements, which can read the start for itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.build import bodies, generics
from tilewright.build.emitter import Emitter
from tilewright.build.indices import affine_value
from tilewright.build.scatters import nest
from tilewright.build.values import Index, times
from tilewright.dialects import func, memref, views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.groups import GROUP
from tilewright.dialects.structured import VIEWS, Structured, is_array
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.types import MemRefType, ShapedType
from tilewright.passes.aliasing import are_apart, root_of, written_by
from tilewright.passes.bufferize.buffers import DESTINATIONS

OPAQUE = (*func.CALLS, "gpu.launch_func")
"""Ops that do not say what they write."""

_RESHAPES = ("memref.expand_shape", "memref.collapse_shape")
_MOST_COPIED = 1 << 20  # elements; a larger copy takes longer than the wait that it saves


def loop_over_moving_slices(function: Operation) -> None:
    for op in [op for op in function.walk() if op.results and _moves(op.results[0])]:
        _read_from_a_copy(op)
    for op in [op for op in function.walk() if _fills_or_empties_one(op)]:
        _as_loops(op)


def is_arithmetic(op: Operation) -> bool:
    is_scalar = not any(isinstance(x.type, ShapedType) for x in (*op.operands, *op.results))
    return op.has(Trait.ELEMENTWISE) and is_scalar


def _is_loaded(value: Value | int) -> bool:
    pending = [value.op] if isinstance(value, Value) and value.op else []
    for op in pending:
        if is_arithmetic(op):
            pending += dict.fromkeys(x.op for x in op.operands if x.op and x.op not in pending)
    return any(op.name == "memref.load" for op in pending)


def _moves(buffer: Value) -> bool:
    cut = buffer.made_by("memref.subview")
    if cut is None or any(each.name in VIEWS for each in cut.ancestors()):
        return False
    return any(map(_is_loaded, views.Slice.of(cut).offsets))


def _read_from_a_copy(cut: Operation) -> None:
    """If it is small, and structured ops only read it, while nothing writes to its buffer."""
    shapes, readers, count = [cut.result], set[Operation](), cut.result.shaped.count
    for shape in shapes:
        for user in shape.users:
            if user.name in _RESHAPES:
                shapes.append(user.result)
            elif _only_reads(user, shape):
                readers.add(next(x for x in (user, *user.ancestors()) if x.block is cut.block))
            else:
                return
    if not readers or count is None or count > _MOST_COPIED:
        return
    last, root = cut, root_of(cut.result)
    while readers and last.next:
        last = last.next
        readers.discard(last)
        if any(may_change(op, map(root_of, written_by(op)), root) for op in last.walk()):
            return
    e = Emitter.after(cut)
    copy = e.allocate(_dense(cut.result), []).value
    cut.result.replace_uses(copy)
    e.op("memref.copy", [cut.result, copy])
    for shape in shapes[1:]:
        shape.type = _dense(shape)
    Emitter.after(last).op("memref.dealloc", [copy])


def _only_reads(op: Operation, buffer: Value) -> bool:
    if op.name in VIEWS:
        return buffer not in VIEWS[op.name](op).outputs
    return op.name == "memref.load" and any(each.name in VIEWS for each in op.ancestors())


def _dense(buffer: Value) -> MemRefType:
    return MemRefType(buffer.shaped.shape, buffer.shaped.element)


def may_change(op: Operation, written: Iterable[Value], root: Value) -> bool:
    """`written` are the roots of the buffers that the op says it changes."""
    is_apart = (are_apart(x, root) or (is_result(x) and x is not root) for x in written)
    return op.name in OPAQUE or not all(is_apart)


def is_result(buffer: Value) -> bool:
    """Whether the caller provides it for a result. Such a buffer overlaps no argument."""
    block = buffer.block if buffer.op is None else None
    if block is None or block.op is None:
        return False
    return buffer.index >= len(block.arguments) - len(block.op.attributes.get(DESTINATIONS, ()))


def _fills_or_empties_one(op: Operation) -> bool:
    """A copy to or from such a slice, or an elementwise op that writes one."""
    if op.name == "memref.copy":
        return any(map(_moves, op.operands))
    if op.name != "linalg.generic" or op.parent is None or op.parent.name == GROUP:
        return False
    view = VIEWS[op.name](op)
    if len(view.outputs) != 1 or any(map.positions is None for map in view.maps):
        return False
    return _moves(view.outputs[0]) and view.maps[-1].is_identity and bodies.is_plain(view.body)


def _as_loops(op: Operation) -> None:
    e = Emitter.before(op)
    if op.name == "memref.copy":
        generics.compute(e, [op["source"]], op["target"], lambda x, _: x)
        twin = op.previous
        assert twin is not None
        op.erase()
        op, e = twin, Emitter.before(twin)
    view = VIEWS[op.name](op)
    sizes = _sizes(e, view.outputs[0])
    with e.loop(0, 1):  # which will hold the reading of the start
        for counters in nest(e, sizes, ()):
            _one_element(e, view, counters)
    slices = dict.fromkeys(x.made_by("memref.subview") for x in op.operands)
    op.erase()
    for cut in filter(None, slices):
        _drop_if_unused(cut)


def _sizes(e: Emitter, buffer: Value) -> list[Index]:
    if (cut := buffer.made_by("memref.subview")) is None:
        return e.sizes(buffer)
    return [e.index(views.Slice.of(cut).sizes[axis]) for axis in memref.subview_axes(cut) or ()]


def _drop_if_unused(cut: Operation) -> None:
    for user in list(cut.result.users):
        if user.name == "memref.dim" and (axis := constant_integer(user["index"])) is not None:
            e = Emitter.before(user)
            user.replace_with(e.values([_sizes(e, cut.result)[axis]]))
    if cut.is_dead:
        cut.erase()


def _one_element(e: Emitter, view: Structured, counters: Sequence[Index]) -> None:
    places = [
        _place(e, value, [affine_value(e, index, counters) for index in map.results])
        for value, map in zip(view.operands, view.maps)
    ]
    arguments = [
        None
        if not argument.users
        else e.make("memref.load", place, argument.type)
        if is_array(place[0])
        else e.val(place[0])
        for place, argument in zip(places, view.body.arguments)
    ]
    (result,) = bodies.evaluate(e, view.body, arguments, counters)
    e.op("memref.store", [result.value, *places[-1]])


def _place(e: Emitter, buffer: Value, indices: Sequence[Index]) -> list[Value]:
    """The buffer that a slice is of, and an element's indices in that."""
    if (cut := buffer.made_by("memref.subview")) is None:
        return [buffer, *e.values(indices)]
    slice, own = views.Slice.of(cut), dict(zip(memref.subview_axes(cut) or (), indices))
    at = (
        e.index(offset) + times(own.get(axis, 0), e.index(stride))
        for axis, (offset, stride) in enumerate(zip(slice.offsets, slice.strides))
    )
    return [cut["source"], *e.values(at)]
