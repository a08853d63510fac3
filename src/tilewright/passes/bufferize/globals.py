"""Lets a function work in a global's own memory, so that a large one is not copied in each call.

A tensor that is loaded from a global starts as a copy, and storing it copies it back:

    %a = memref.alloc
    memref.copy %global, %a
    ...                          # reads, and updates in place
    memref.copy %a, %global

Both copies go where nothing could tell the global from the buffer in the meantime.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tilewright.dialects import func, groups, memref, views
from tilewright.dialects.structured import structured
from tilewright.ir import Builder, Operation, Trait, Value
from tilewright.ir.types import MemRefType, StridedLayout, row_major_strides

_SAME_ELEMENTS = ("memref.cast", "memref.expand_shape", "memref.collapse_shape")
_KEEP_OFFSETS = (*_SAME_ELEMENTS, "memref.subview", "scf.for", "scf.if")
_READS = ("memref.load", "memref.dim", "vector.load", "vector.maskedload", "vector.gather")


@dataclass
class _Uses:
    """What is done with some memory."""

    reads: set[Operation] = field(default_factory=set)
    writes: set[Operation] = field(default_factory=set)
    frees: set[Operation] = field(default_factory=set)
    views: set[Value] = field(default_factory=set)  # all memrefs of it
    wholes: set[Value] = field(default_factory=set)  # those that are all of it, in order


def update_globals(module: Operation) -> None:
    defined = (op for op in module.children() if op.name == "memref.global")
    variables = {op.attributes["sym_name"] for op in defined if "constant" not in op.attributes}
    if not variables:
        return
    buffers: dict[str, list[Value]] = defaultdict(list)
    for op in (ops := list(module.walk())):
        if op.name == "memref.get_global" and op.attributes["name"].name in variables:
            buffers[op.attributes["name"].name].append(op.result)
    order = {op: position for position, op in enumerate(ops)}
    calls = {op for op in ops if op.name in func.CALLS}  # which may do anything to a global
    for own in buffers.values():
        copies = sorted({user for buffer in own for user in buffer.users}, key=order.__getitem__)
        if all(op.name == "memref.copy" for op in copies):
            stores = {op for op in copies if op["target"] in own}
            uses = _Uses(set(copies) - stores, stores | calls)
            for load in [op for op in copies if op not in stores]:
                _borrow_slices(load, order)
                _borrow(load, stores, uses, order)


def _borrow_slices(load: Operation, order: dict[Operation, int]) -> None:
    """The same for a slice that is taken out, updated and put back, such as one layer's part."""
    if not load["target"].made_by("memref.alloc") or not (uses := _uses(load["target"], load)):
        return

    def place(buffer: Value) -> object:
        """Equal for memrefs that are the same run of the memory, whatever their shapes."""
        if not _is_run(buffer):
            return None
        if (offset := memref.layout_of(load, buffer.shaped).offset) is not None:
            return offset, buffer.shaped.count
        while reshape := buffer.made_by(*_SAME_ELEMENTS):
            buffer = reshape.operands[0]
        if (view := buffer.made_by("memref.subview")) and view["source"] in uses.wholes:
            return view["source"].type, views.Slice.of(view)
        return None

    stores = [(op, place(op["target"])) for op in uses.writes if op.name == "memref.copy"]
    for op in sorted(uses.reads, key=order.__getitem__):
        if op.name == "memref.copy" and op.block and (taken := place(op["source"])):
            _borrow(op, {store for store, given in stores if given == taken}, uses, order)


def _is_run(buffer: Value) -> bool:
    """Whether it has a static shape, and its elements lie one after another in plain memory."""
    type = buffer.type
    if not isinstance(type, MemRefType) or type.memory_space or type.strided is None:
        return False
    return type.count is not None and type.strided.strides == row_major_strides(type.shape)


def _borrow(
    load: Operation, stores: set[Operation], rest: _Uses, order: dict[Operation, int]
) -> None:
    """`rest` has all uses of the source's memory, and gains the buffer's if they become one."""
    source, buffer = load.operands
    assert isinstance(source.type, MemRefType)
    if not _is_run(source) or replace(source.type, layout=None) != buffer.type:
        return
    alloc = buffer.made_by("memref.alloc")
    if alloc is None or alloc.next is not load or (own := _uses(buffer, load)) is None:
        return
    is_shifted = source.type != buffer.type
    if is_shifted and any(v.op and v.op.name not in _KEEP_OFFSETS for v in own.views - {buffer}):
        return
    back = {
        op for op in stores & own.reads if op.block is load.block and op["source"] in own.wholes
    }

    def times(ops: Iterable[Operation]) -> list[int]:
        """Of the ops of the load's block that are or hold these."""
        holders = (holder for op in ops for holder in (op, *op.ancestors()))
        return [order[holder] for holder in holders if holder.block is load.block]

    start, end = order[load], max(times(own.reads | own.writes), default=order[load])
    if any(start < time <= end for time in times(rest.writes - back)):
        return
    if own.writes:
        last_write = max(times(own.writes))
        stored = min((time for time in times(back) if time > last_write), default=None)
        if stored is None or any(start < time <= stored for time in times(rest.reads)):
            return
    rest.reads = (rest.reads | own.reads) - {load, *back}
    rest.writes = (rest.writes | own.writes) - back
    if is_shifted:
        for view in own.views:
            layout = StridedLayout(memref.layout_of(load, view.shaped).strides, None)
            view.type = MemRefType(view.shaped.shape, view.shaped.element, layout)
        source = Builder.before(alloc).value("memref.cast", [source], buffer.type)
    for op in (load, *back, *own.frees):
        op.erase()
    alloc.replace_with([source])


def _uses(buffer: Value, load: Operation) -> _Uses | None:
    """After the load. None if the buffer leaves its block, or may be exchanged for another."""
    uses, pending = _Uses(views={buffer}, wholes={buffer}), [buffer]
    assert load.block is not None
    needed: list[Value] = []  # they must turn out to be the whole buffer
    parts: list[Value] = []  # and these some of it
    while pending:
        value = pending.pop()
        for op in value.users.keys() - {load}:
            made = [result for result in op.results if isinstance(result.type, MemRefType)]
            if op.name == "memref.dealloc":
                uses.frees.add(op)
                needed.append(value)
            elif op.name in ("scf.for", "scf.yield"):
                if op is load.block.terminator or (carried := _carried(op, value)) is None:
                    return None
                made = carried[0]
                (needed if value in uses.wholes else parts).extend(carried[1])
                uses.wholes.update(made if value in uses.wholes else ())
            elif made and (op.is_pure or op.name == groups.PADDED) and not op.regions:
                if op.name in _SAME_ELEMENTS and value in uses.wholes:
                    uses.wholes.update(made)
            elif made or op.name in func.CALLS or op.has(Trait.TERMINATOR):
                return None
            else:
                (uses.reads if _only_reads(op, value) else uses.writes).add(op)
            pending += [view for view in made if view not in uses.views]
            uses.views.update(made)
    return uses if uses.wholes.issuperset(needed) and uses.views.issuperset(parts) else None


def _carried(op: Operation, value: Value) -> tuple[list[Value], list[Value]] | None:
    """What a loop or a branch makes of an operand, and all that is passed in its place."""
    holder = op if op.name == "scf.for" else op.parent
    if holder is None or holder.name not in ("scf.for", "scf.if") or value.users[op] > 1:
        return None
    from_end = op.operands.index(value) - len(op.operands)
    givers = [region.blocks[0].terminator for region in holder.regions]
    made = [holder.results[from_end]]
    if holder.name == "scf.for":
        givers.append(holder)
        made.append(holder.body.arguments[from_end])
    return made, [giver.operands[from_end] for giver in givers]


def _only_reads(op: Operation, value: Value) -> bool:
    if view := structured(op):
        return value not in view.outputs
    return value is not op["target"] if op.name == "memref.copy" else op.name.startswith(_READS)
