"""Kernels for loops that are not structured ops, so that the host need not fetch each element."""

from __future__ import annotations

from tilewright.backends.cuda.kernels.launch import Kernels, runs_on_device
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import MemRefType, element_of

# The host can copy an element or a whole vector, but has no masked or scattered access.
_TAKEN = (
    "scf.for",
    "scf.while",
    *(f"vector.{name}" for name in ("maskedload", "maskedstore", "gather", "scatter")),
)


def can_run_in_one_thread(op: Operation) -> bool:
    """Whether this op works through memory, and the host can learn its results afterwards."""
    if op.name not in _TAKEN or not runs_on_device(op):
        return False
    uses_memory = any(map(_is_buffer, (v for inner in op.walk() for v in inner.operands)))
    return uses_memory and all(origin(r, op) is not None for r in filter(_is_buffer, op.results))


def run_in_one_thread(kernels: Kernels, op: Operation) -> None:
    e = kernels.e
    boxes = {
        result: e.allocate(MemRefType((e.val(result).lanes or 1,), element_of(result.type)), [])
        for result in op.results
        if not _is_buffer(result)
    }
    with kernels.launch("serial", "one thread runs it", 1, 1):
        copy = e.insert(op.clone({}))
        for result, box in boxes.items():
            e.store(e.val(copy.results[result.index]), box, 0)
    results = [
        e.load(boxes[r], 0, e.val(r).lanes).value if r in boxes else origin(r, op)
        for r in op.results
    ]
    for box in boxes.values():
        e.op("memref.dealloc", [box.value])
    op.replace_with([result for result in results if result is not None])


def _is_buffer(value: Value) -> bool:
    return isinstance(value.type, MemRefType)


def run_tasks(kernels: Kernels, op: Operation) -> None:
    """A `tilewright.parallel`, with its tasks dealt out to the threads in turn."""
    e, threads = kernels.e, kernels.e.val(op["threads"])
    for thread in kernels.each("tasks", "a thread for each task", threads):
        _tasks_in_turn(e, op, thread, threads)
    op.erase()


def as_loop(op: Operation) -> Operation:
    """Replaces a `tilewright.parallel` whose tasks launch kernels by a loop of the host."""
    _tasks_in_turn(Emitter.before(op), op, 0, 1)
    loop = op.previous
    assert loop is not None
    op.erase()
    return loop


def _tasks_in_turn(e: Emitter, op: Operation, thread: Index, threads: Index) -> None:
    with e.loop(thread, e.val(op["tasks"]), threads) as task:
        values = dict(zip(op.body.arguments, e.values([task, thread])))
        for inner in op.body:
            e.insert(inner.clone(values))


def origin(carried: Value, loop: Operation) -> Value | None:
    """The value from outside a loop that one of its values always is, if there is one."""
    origins, seen, pending = set(), set(), [carried]
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        holder = value.owner.op if isinstance(value.owner, Block) else value.owner
        if holder is None or (holder is not loop and loop not in holder.ancestors()):
            origins.add(value)
        elif (sources := _sources(value, holder)) is None:
            return None
        else:
            pending += sources
    return origins.pop() if len(origins) == 1 else None


def _sources(value: Value, op: Operation) -> list[Value] | None:
    """What a result of a loop or a branch, or an argument of its bodies, may have been."""
    ends = [block.terminator for region in op.regions for block in region.blocks]
    if op.name == "scf.if":
        return [end.operands[value.index] for end in ends]
    if op.name == "scf.for":
        number = value.index - (value.op is None)
        return [op.operands[3 + number], ends[0].operands[number]]
    if op.name == "scf.while" and value.owner is op.body:
        return [op.operands[value.index], ends[1].operands[value.index]]
    return [ends[0].operands[1 + value.index]] if op.name == "scf.while" else None
