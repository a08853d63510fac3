"""Keeps the program's meaning where memrefs share memory with each other, or with a constant.

Kernels take their operands to be apart. Where that cannot be proved it is tested at run time, and
an op whose operands overlap takes its steps one by one, in order, as the interpreter does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.indices import affine_value
from tilewright.build.strided import Strided
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    either,
    equal,
    every,
    maximum,
    minimum,
    negated,
    times,
)
from tilewright.dialects import func, memref
from tilewright.dialects.common import static_sizes
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import Structured, is_array, structured
from tilewright.ir import Operation, Value, symbols
from tilewright.ir.attributes import SymbolRef
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I1, INDEX, MemRefType
from tilewright.passes.guards import require_operand_sizes

APART = "tilewright.apart"
"""On an op that runs only where `may_overlap` has been found false."""

_VIEWS = (
    *("memref.subview", "memref.cast", "memref.expand_shape", "memref.collapse_shape"),
    *("memref.reinterpret_cast", "memref.extract_strided_metadata"),
    *("memref.view", "memref.memory_space_cast"),
)
_ALLOCATIONS = ("memref.alloc", "memref.alloca")
_WRITTEN_SLOTS = ("outputs", "target", "dest", "base", "memref")


def order_overlaps(module: Operation) -> None:
    """Give each structured op and copy on memrefs a second form, for operands that overlap."""
    for op in list(module.walk()):
        if not any(map(_is_buffer, op.operands)):
            continue
        if op.attributes.pop(APART, None) is not None:
            continue
        if op.name == "memref.copy":
            _order_copy(Emitter.before(op), op)
        elif view := structured(op):
            _order_structured(Emitter.before(op), view)


def protect_constants(module: Operation) -> None:
    """Make a store to a constant `memref.global` an error."""
    constants = [op for op in module.body if op.name == "memref.global"]
    constants = [op for op in constants if "constant" in op.attributes]
    for op in list(module.walk()) if constants else ():
        for buffer in written_by(op):
            e, root = Emitter.before(op), root_of(buffer)
            if maker := root.made_by("memref.get_global"):
                e.require(memref.global_of(maker) not in constants, "stores to a constant")
            elif not root.made_by(*_ALLOCATIONS) and not _is_passed_in(root):
                for constant in constants:
                    name, type = constant.attributes["sym_name"], constant.attributes["type"]
                    whole = e.value("memref.get_global", [], type, name=SymbolRef(name))
                    touches = _Extent.of(e, buffer).meets(_Extent.of(e, whole))
                    e.require(negated(touches), "stores to a constant")


def written_by(op: Operation) -> Sequence[Value]:
    if op.definition is None or not any(map(_is_buffer, op.operands)) or not op.may_write:
        return ()
    if op.name in ("memref.dealloc", "tilewright.prefetch"):
        return ()
    if view := structured(op):
        return list(filter(_is_buffer, view.outputs))
    slot = next((name for name in _WRITTEN_SLOTS if name in op.definition.operand_index), None)
    return list(filter(_is_buffer, op.group(slot))) if slot else ()


def _is_buffer(value: Value) -> bool:
    return isinstance(value.type, MemRefType)


def _views(buffer: Value) -> list[Operation]:
    """The ops that lead to this view, from the last to the first."""
    chain = []
    while maker := buffer.made_by(*_VIEWS):
        chain.append(maker)
        buffer = maker.operands[0]
    return chain


def root_of(buffer: Value) -> Value:
    return next((op.operands[0] for op in reversed(_views(buffer))), buffer)


def _is_passed_in(root: Value) -> bool:
    """Whether it is a row-major array of the caller's."""
    holder = root.block.op if root.op is None and root.block else None
    return holder is not None and holder.name in func.FUNCTIONS and symbols.is_public(holder)


def _is_known(root: Value) -> bool:
    return bool(root.made_by(*_ALLOCATIONS, "memref.get_global")) or _is_passed_in(root)


def are_apart(a: Value, b: Value) -> bool:
    a, b = root_of(a), root_of(b)
    if (x := a.made_by("memref.get_global")) and (y := b.made_by("memref.get_global")):
        return memref.global_of(x) is not memref.global_of(y)
    return a is not b and _is_known(a) and _is_known(b) and (a.op or b.op) is not None


def _may_repeat(buffer: Value) -> bool:
    """Whether two indices of a view might give one element."""
    if getattr(buffer.type, "layout", None) is None:
        return False
    return not _is_known(root_of(buffer)) or any(
        op.name == "memref.reinterpret_cast"
        or (op.name == "memref.subview" and not all(static_sizes(op, "strides")))
        for op in _views(buffer)
    )


@dataclass(frozen=True)
class _Extent:
    """The bytes from a view's lowest element to its highest."""

    layout: Strided
    first: Val  # the address of the element whose indices are all 0
    low: Val
    high: Val

    @staticmethod
    def of(e: Emitter, buffer: Value) -> _Extent:
        layout, width = Strided.of(e, buffer), byte_size(buffer.shaped.element)
        base = e.make("memref.extract_aligned_pointer_as_index", [buffer], INDEX)
        first = base + times(layout.offset, width)
        steps = [times(size - 1, stride) for size, stride in zip(layout.sizes, layout.strides)]
        below, above = (sum(extreme(step, 0) for step in steps) for extreme in (minimum, maximum))
        return _Extent(layout, first, first + times(below, width), first + times(above + 1, width))

    def meets(self, other: _Extent) -> Condition:
        return (self.low < other.high) & (other.low < self.high)

    def is_same(self, other: _Extent) -> Condition:
        strides = map(equal, self.layout.strides, other.layout.strides)
        return every(self.first.eq(other.first), *strides)

    def repeats(self, e: Emitter) -> Condition:
        """Whether some axis steps by less than the axes with smaller strides can reach."""
        axes = [(n, maximum(s, 0 - s)) for n, s in zip(self.layout.sizes, self.layout.strides)]

        def reach(axis: int) -> Index:
            others = (pair for other, pair in enumerate(axes) if other != axis)
            return sum(e.select(s <= axes[axis][1], times(n - 1, s), 0) for n, s in others)

        return either(*(every(n > 1, s <= reach(axis)) for axis, (n, s) in enumerate(axes)))


def may_overlap(e: Emitter, written: Sequence[Value], used: Sequence[Value]) -> Condition:
    """Whether a store to one of some memrefs might be seen by another name or index."""
    hazards = [_Extent.of(e, buffer).repeats(e) for buffer in written if _may_repeat(buffer)]
    for a, b in itertools.product(written, used):
        if a is not b and not are_apart(a, b):
            hazards.append(_Extent.of(e, a).meets(_Extent.of(e, b)))
    return either(*hazards)


def _hazards(e: Emitter, view: Structured) -> Iterator[Condition]:
    """The ways in which a store to an output might be seen by another name."""
    others = [*view.operands, *view.op.captures()]
    for position, output in enumerate(view.outputs, len(view.inputs)):
        map = view.maps[position]
        is_pointwise = map.positions is not None and len(map.results) == view.num_loops
        if _may_repeat(output):
            yield _Extent.of(e, output).repeats(e)
        for n, other in enumerate(others):
            if n == position or not _is_buffer(other) or are_apart(output, other):
                continue
            # An input that is read at just the element being written does no harm.
            in_step = is_pointwise and n < len(view.inputs) and view.maps[n] == map
            in_step = in_step and other.shaped.element == output.shaped.element
            if not (in_step and other is output):
                a, b = _Extent.of(e, output), _Extent.of(e, other)
                yield every(a.meets(b), negated(in_step and a.is_same(b)))


def _order_structured(e: Emitter, view: Structured) -> None:
    overlaps = either(*_hazards(e, view))
    if is_attention(view.op):
        e.require(negated(overlaps), "an output overlaps another operand")
    elif overlaps is not False:
        e.anchor = view.op.next
        view.op.detach()
        for is_ordered in e.branches(e.like(overlaps, I1)):
            if is_ordered:
                _in_order(e, view, require_operand_sizes(e, view), [])
            else:
                e.insert(view.op)


def _in_order(e: Emitter, view: Structured, bounds: Sequence[Index], counters: list[Index]) -> None:
    if bounds:
        with e.loop(0, bounds[0]) as counter:
            _in_order(e, view, bounds[1:], [*counters, counter])
        return
    places = [
        [value, *e.values(affine_value(e, index, counters) for index in map.results)]
        for value, map in zip(view.operands, view.maps)
    ]
    arguments = [
        e.make("memref.load", place, type) if is_array(place[0]) else e.val(place[0])
        for place, type in zip(places, view.elements)
    ]
    results = bodies.evaluate(e, view.body, arguments, counters)
    for result, place in zip(results, places[len(view.inputs) :]):
        e.op("memref.store", [result.value, *place])


def _order_copy(e: Emitter, op: Operation) -> None:
    """All of the source is read before any of the target is written."""
    source, target = op.operands
    if are_apart(source, target):
        return
    for overlaps in e.branches(_Extent.of(e, source).meets(_Extent.of(e, target))):
        copied = source
        if overlaps:
            type = MemRefType(source.shaped.shape, source.shaped.element)
            copied = e.allocate(type, e.sizes(source)).value
            e.op(op.name, [source, copied])
        e.op(op.name, [copied, target])
    op.erase()
