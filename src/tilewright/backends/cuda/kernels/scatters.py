"""Shares a loop that writes to computed places among threads, with the result of its own order.

Each place has one thread as its owner. All threads walk the loop, and each makes only the updates
of its own places, so those to one place keep their order and need no atomics. Where an inner loop
counts along an axis of the place, as over a scatter's window, a thread takes only its own trips.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.backends.cuda.kernels import serial
from tilewright.backends.cuda.kernels.launch import Kernels
from tilewright.backends.cuda.plans.loops import THREADS
from tilewright.build.emitter import Emitter
from tilewright.build.scatters import BY_ELEMENTS
from tilewright.build.strided import Strided
from tilewright.build.values import Index, Val, dot, known, maximum, minimum, negated, product
from tilewright.dialects.common import constant_integer
from tilewright.dialects.linalg_ext.indexed import SCATTERS
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import I64, INDEX, MemRefType
from tilewright.passes.aliasing import may_overlap, root_of

_ACCESSES = {"memref.load": 0, "memref.store": 1}  # and the operand that is their buffer


@dataclass(frozen=True)
class _Update:
    """The last ops of a block, which read and write one place of the targets."""

    ops: Sequence[Operation]
    place: Sequence[Value]
    counting: Mapping[
        int, tuple[Operation, Value | None]
    ]  # by axis, a loop and what is added to it


@dataclass(frozen=True)
class _Scatter:
    targets: Sequence[Value]
    sources: Sequence[Value]
    updates: Sequence[_Update]

    @property
    def axes(self) -> list[int]:
        """Those along which loops count, in every update."""
        return sorted(set.intersection(*(set(update.counting) for update in self.updates)))


def mark_scatters(module: Operation) -> None:
    """Keep each scatter one loop over elements, which a single kernel can run."""
    for op in module.walk():
        if op.name in (*SCATTERS, "stablehlo.scatter"):
            op.attributes[BY_ELEMENTS] = UNIT


def run_loop(kernels: Kernels, op: Operation) -> None:
    """In one thread, unless it is a scatter whose buffers lie apart."""
    e, scatter = kernels.e, _scatter(op)
    if scatter is None:
        serial.run_in_one_thread(kernels, op)
        return
    overlaps = may_overlap(e, scatter.targets, [*scatter.targets, *scatter.sources])
    for is_apart in e.branches(negated(overlaps)):
        if is_apart:
            _launch(kernels, op, scatter)
        else:
            copy = e.insert(op.clone({}))
            serial.run_in_one_thread(replace(kernels, e=Emitter.before(copy)), copy)
    op.replace_with([x for result in op.results if (x := serial.origin(result, op))])


def _is_inside(value: Value, op: Operation) -> bool:
    holder = value.block.op if value.block else None
    return holder is not None and (holder is op or op in holder.ancestors())


def _varies(value: Value, loop: Operation) -> bool:
    return _is_inside(value, loop) and constant_integer(value) is None


def _is_buffer(value: Value) -> bool:
    return isinstance(value.type, MemRefType)


def _scatter(loop: Operation) -> _Scatter | None:
    if loop.name != "scf.for" or not all(map(_is_buffer, loop.results)):
        return None
    buffers: dict[Operation, Value] = {}
    for op in loop.walk():
        if op.name in _ACCESSES:
            if (buffer := serial.origin(op.operands[_ACCESSES[op.name]], loop)) is None:
                return None
            buffers[op] = buffer
        elif op.name == "scf.while" or (
            any(map(_is_buffer, op.operands))
            and not (op.regions or op.has(Trait.PURE | Trait.TERMINATOR))
        ):
            return None
    targets = list(dict.fromkeys(buffers[op] for op in buffers if op.name == "memref.store"))
    sources = [x for x in dict.fromkeys(buffers.values()) if x not in targets]
    if not targets or len({x.shaped.rank for x in targets}) > 1 or not targets[0].shaped.rank:
        return None
    by_block: dict[Block | None, list[Operation]] = {}
    for op in (op for op in buffers if buffers[op] in targets):
        by_block.setdefault(op.block, []).append(op)
    touching = [op for ops in by_block.values() for op in ops]
    updates = [_update(ops, touching, loop) for ops in by_block.values()]
    if None in updates or any(root_of(x) is root_of(y) for x in sources for y in targets):
        return None
    return _Scatter(targets, sources, list(filter(None, updates)))


def _update(
    accesses: Sequence[Operation], touching: Sequence[Operation], loop: Operation
) -> _Update | None:
    """None if the block touches several places, or what it reads there could get out."""
    places = {tuple(op.operands[1 + _ACCESSES[op.name] :]) for op in accesses}
    block = accesses[0].block
    assert block is not None
    ops, (place, *others) = block.without_terminator(), places
    first = max((n + 1 for n, op in enumerate(ops) if set(op.results) & set(place)), default=0)
    ops = ops[first:]
    inside = {inner for op in ops for inner in op.walk()}
    if others or inside.intersection(touching) != set(accesses):
        return None
    if any(value.op in inside for value in block.terminator.operands):
        return None
    counting: dict[int, tuple[Operation, Value | None]] = {}
    for axis, index in enumerate(place):
        found = _counted(index, loop)
        is_new = found and all(found[0] is not each for each, _ in counting.values())
        if found and is_new and set(found[0].walk()).intersection(touching) == set(accesses):
            counting[axis] = found
    return _Update(ops, place, counting)


def _counted(index: Value, outermost: Operation) -> tuple[Operation, Value | None] | None:
    """If the index is a loop's counter plus what that loop does not change: both."""
    sum = index.made_by("arith.addi")
    for counter, start in (sum.operands, sum.operands[::-1]) if sum else [(index, None)]:
        loop = counter.owner.op if isinstance(counter.owner, Block) else None
        if loop is None or loop.name != "scf.for" or counter.index:
            continue
        is_plain = _is_inside(counter, outermost) and _trips(loop, outermost) is not None
        if is_plain and all(map(_is_buffer, loop.results)) and not (start and _varies(start, loop)):
            return loop, start
    return None


def _trips(loop: Operation, outermost: Operation) -> Value | None:
    """If the host knows them, and the loop counts from 0 by ones."""
    first, stop, step = loop.operands[:3]
    is_plain = (constant_integer(first), constant_integer(step)) == (0, 1) and stop.type == INDEX
    return stop if is_plain and not _varies(stop, outermost) else None


def _launch(kernels: Kernels, loop: Operation, scatter: _Scatter) -> None:
    """The places along the other axes are dealt to a power of 2 of threads."""
    e, axes, first = kernels.e, scatter.axes, scatter.updates[0]
    counted = [first.counting[axis][0] for axis in axes]
    extents = [maximum(e.index(each.operands[1]), 1) for each in counted]
    sizes = [n for axis, n in enumerate(e.sizes(scatter.targets[0])) if axis not in axes]
    around = [op for op in first.ops[0].ancestors() if op.name == "scf.for" and op not in counted]
    stops = (_trips(op, loop) for op in around if op is loop or loop in op.ancestors())
    trips = product(maximum(e.index(stop), 1) for stop in stops if stop)
    room = kernels.chip.multiprocessors * THREADS // product(extents)
    parts = _power_below(maximum(minimum(minimum(room, trips), product(sizes)), 1))
    summary = "each place has one thread, which makes its updates in order"
    for number in kernels.each("scatter", summary, parts * product(extents)):
        own, part = {}, number
        for axis, extent in reversed(list(zip(axes, extents))):
            own[axis], part = part % extent, part // extent
        copies: dict[Any, Any] = {}
        copy = e.insert(loop.clone(copies))
        twins = dict(zip(loop.walk(), copy.walk()))
        for update in scatter.updates:
            for axis, extent in zip(axes, extents):
                inner, start = update.counting[axis]
                _take_own_trips(twins[inner], copies.get(start, start), own[axis], extent)
            if not known(parts, 1):
                place = [copies.get(x, x) for n, x in enumerate(update.place) if n not in axes]
                _only_for_owner([twins[op] for op in update.ops], place, sizes, part, parts)


def _power_below(n: Index) -> Index:
    if isinstance(n, int):
        return 1 << n.bit_length() - 1
    return n.e.const(1) << (63 - n.to(I64).math("ctlz")).to(INDEX)


def _moved(e: Emitter, n: Index) -> Index:
    """For arithmetic at the emitter's place."""
    return n if isinstance(n, int) else e.val(n.value)


def _take_own_trips(loop: Operation, start: Value | None, own: Val, extent: Index) -> None:
    """Those in which the index leaves the thread's own remainder."""
    e = Emitter.before(loop)
    first, step = e.val(own.value), e.like(_moved(e, extent))
    if start is not None:
        first = (first + step - e.apply("arith.remsi", e.like(e.index(start)), step)) % step
    loop.set_operands([first.value, loop.operands[1], step.value, *loop.operands[3:]])


def _only_for_owner(
    ops: Sequence[Operation], place: Sequence[Value], sizes: Sequence[Index], own: Val, parts: Index
) -> None:
    e = Emitter.before(ops[0])
    number = e.like(dot(map(e.val, place), Strided.row_major([_moved(e, n) for n in sizes])))
    for _ in e.when((number & (_moved(e, parts) - 1)).eq(own)):
        for op in ops:
            e.insert(op)
