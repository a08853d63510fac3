"""Our own ops, run on one thread, so that the IR can be run between any two passes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilewright.dialects import groups
from tilewright.dialects.tilewright import refusal
from tilewright.interpreter.faults import fault
from tilewright.interpreter.frame import Frame, Steps
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.memory import MemRef
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array


@meaning("tilewright.require")
def _require(frame: Frame, op: Operation) -> None:
    if not frame[op["condition"]]:
        raise fault(op, refusal(op, frame.integers(op.group("values"))))


@meaning("tilewright.kernel")
def _kernel(frame: Frame, op: Operation) -> Steps:
    plan, name = op.attributes.get("plan", ""), op.attributes["name"]
    with frame.run.timing(op, plan, int(frame[op["work"]]), name):
        yield from frame.enter(op.body)
    return []


@meaning("tilewright.parallel")
def _parallel(frame: Frame, op: Operation) -> Steps:
    tasks, threads = frame.integers(op.operands)
    for task in range(tasks):
        yield from frame.enter(op.body, [np.array(task), np.array(task % max(threads, 1))])
    return []


@meaning("tilewright.outline")
def _outline(frame: Frame, op: Operation) -> Steps:
    yield from frame.enter(op.body)
    return []


@meaning("tilewright.threads")
def _threads(frame: Frame, op: Operation) -> Array:
    return np.array(frame.run.threads)


@meaning("tilewright.prefetch")
def _prefetch(frame: Frame, op: Operation) -> None:
    """Only a hint."""


@meaning(groups.GROUP)
def _group(frame: Frame, op: Operation) -> Steps:
    return frame.enter(op.body)


@meaning("tilewright.yield")
def _yield(frame: Frame, op: Operation) -> list[Any]:
    return frame.all(op.operands)


@meaning(groups.START)
def _start(frame: Frame, op: Operation) -> Array | None:
    dest = frame[op["dest"]]
    if isinstance(dest, MemRef):
        dest.elements(op, writing=True)[...] = frame[op["value"]]
        return None
    return np.full(dest.shape, frame[op["value"]], dest.dtype)


@meaning(groups.PADDED)
def _padded(frame: Frame, op: Operation) -> Array | MemRef:
    given, dynamic = frame[op["source"]], iter(frame.integers(op.group("sizes")))
    source = given.elements(op) if isinstance(given, MemRef) else given
    shape = [next(dynamic) if size is None else size for size in op.result.shaped.shape]
    whole = np.full(shape, frame[op["fill"]], source.dtype)
    starts = (max(low, 0) for low in op.attributes["low"].values)
    whole[tuple(slice(at, at + size) for at, size in zip(starts, source.shape))] = source
    return MemRef.over(whole) if isinstance(given, MemRef) else whole
