"""Leaves single elements on the device, where the host would fetch them only to pass them on.

Such a read makes the host wait for all kernels. A loop or a branch that runs on the device can
read the element for itself, and so can a check, whose error then comes at the end of the call.
Checks move only if all later changes to the program's state are by such loops, whose kernels do
nothing after a failure.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.backends.cuda.kernels.launch import runs_on_device
from tilewright.backends.cuda.kernels.moving_slices import (
    OPAQUE,
    is_arithmetic,
    is_result,
    loop_over_moving_slices,
    may_change,
)
from tilewright.backends.cuda.kernels.serial import can_run_in_one_thread, origin
from tilewright.build.emitter import Emitter
from tilewright.dialects import func
from tilewright.ir import Operation, Value, symbols
from tilewright.ir.types import MemRefType
from tilewright.passes.aliasing import root_of, written_by

_REQUIRE = "tilewright.require"


def avoid_host_reads(module: Operation) -> None:
    """Have kernels read for themselves the single elements that the host has no use for."""
    for function in func.functions(module).values():
        loop_over_moving_slices(function)
        if symbols.is_public(function) and function.regions[0].blocks:
            settled = _after_last_change(function)
            for op in [op for op in function.body if op.name == "memref.load"]:
                _sink(op, settled)


def _after_last_change(function: Operation) -> set[Operation]:
    """The function's own ops after which only loops change what the caller can see later."""

    def changes(op: Operation) -> bool:
        if can_run_in_one_thread(op):
            return False
        is_own = not any(map(is_state, _roots(op, op)))
        return op.name in OPAQUE or not is_own or any(map(changes, op.children()))

    found: set[Operation] = set()
    for op in reversed(list(function.body)):
        if changes(op):
            break
        found.add(op)
    return found


def is_state(root: Value) -> bool:
    """Whether the caller may still see this buffer after a call that has failed."""
    return not (is_result(root) or root.made_by("memref.alloc"))


def _roots(op: Operation, outermost: Operation) -> Iterator[Value]:
    """Of the buffers that it writes. One that a loop carries is known by what it started as."""
    for buffer in written_by(op):
        yield root_of((outermost.regions and origin(buffer, outermost)) or buffer)


def _sink(load: Operation, settled: set[Operation]) -> None:
    """Only if nothing else needs the element, and it is still the same where it is needed."""
    chain, needing, values = [load], list[Operation](), {load.result}
    later = list(_following(load))
    for op in later:
        if values.isdisjoint((*op.operands, *op.captures())):
            continue
        if is_arithmetic(op):
            chain.append(op)
            values.update(op.results)
        elif op in settled if op.name == _REQUIRE else _can_read_for_itself(op, values):
            needing.append(op)
        else:
            return
    root, freeing = root_of(load["memref"]), []
    for outer in later[: later.index(needing[-1]) + 1] if needing else ():
        for op in outer.walk():
            if op is outer and op.name == "memref.dealloc" and op.operands[0] is root:
                freeing.append(op)
                continue
            touched = op.operands if op.name == "memref.dealloc" else _roots(op, outer)
            if may_change(op, touched, root):
                return
    loops = _in_loops(needing)
    for loop in loops:
        _compute_inside(loop, chain)
    for op in freeing:
        Emitter.after(loops[-1]).insert(op)
    for op in reversed(chain):
        op.erase()


def _following(op: Operation) -> Iterator[Operation]:
    while op.next is not None:
        yield (op := op.next)


def _can_read_for_itself(op: Operation, values: set[Value]) -> bool:
    if op.name == "scf.for":
        return can_run_in_one_thread(op) and values.isdisjoint(op.operands)
    gives_nothing = all(isinstance(x.type, MemRefType) and origin(x, op) for x in op.results)
    return op.name in ("scf.if", "memref.store") and runs_on_device(op) and gives_nothing


def _in_loops(ops: Sequence[Operation]) -> list[Operation]:
    """What is no loop goes into one of one trip. Checks with only arithmetic between share one."""
    loops: list[Operation] = []
    checks: Operation | None = None
    for op in ops:
        if op.name == "scf.for":
            loops.append(op)
            continue
        for result in op.results:
            result.replace_uses(origin(result, op) or result)
        previous = op.previous
        while previous is not None and previous is not checks and is_arithmetic(previous):
            previous = previous.previous
        joins = op.name == _REQUIRE and checks is not None and previous is checks
        e = Emitter.before(op)
        with e.loop(0, 1):
            for each in (*(loops[-1].body.without_terminator() if joins else ()), op):
                e.insert(each)
        if joins:
            loops.pop().erase()
        assert op.parent is not None
        loops.append(op.parent)
        checks = op.parent if op.name == _REQUIRE else None
    return loops


def _compute_inside(loop: Operation, chain: Sequence[Operation]) -> None:
    users = [op for op in loop.walk() if op is not loop]
    needed, ops = set(loop.captures()), list[Operation]()
    for op in reversed(chain):
        if needed.intersection(op.results):
            ops.insert(0, op)
            needed.update(op.operands)
    e, copies = Emitter(loop.body, loop.body.first), dict[Any, Any]()
    for op in ops:
        e.insert(op.clone(copies))
    for op in users:
        op.set_operands([copies.get(value, value) for value in op.operands])
