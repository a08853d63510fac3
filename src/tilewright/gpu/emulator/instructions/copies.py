"""cp.async. The source is read at once, but the data lands only when its group is waited for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Op, Reader, Refusal, Step, instruction
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.instructions.moves import drop_cache_hints
from tilewright.gpu.emulator.memory import Touch
from tilewright.gpu.emulator.races import Access
from tilewright.gpu.emulator.scalars import PRED, U32, opaque
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

T = TypeVar("T")


class Groups(Generic[T]):
    """Work in flight. Each thread commits its own to groups, and waits for its oldest groups."""

    def __init__(self, wave: Wave):
        self.commits = np.zeros(wave.geometry.size, np.int64)
        self.pending: list[
            tuple[T, Array, Array]
        ] = []  # with who still awaits it, and in what group

    def start(self, work: T, lanes: Lanes) -> None:
        self.pending.append((work, lanes.mask, self.commits))

    def commit(self, lanes: Lanes) -> None:
        self.commits = self.commits + lanes.mask

    def wait(self, lanes: Lanes, keep: int) -> list[tuple[T, Array]]:
        """The work that must now be complete, each with a mask of the threads whose it is."""
        oldest_kept = np.where(lanes.mask, self.commits - keep, 0)
        return self._finish(lambda work, group: group < oldest_kept)

    def take(self, works: Sequence[T], threads: Array) -> list[tuple[T, Array]]:
        """As `wait`, for these threads' parts in some of the work."""
        mask = np.zeros(len(self.commits), np.bool_)
        mask[threads] = True
        return self._finish(lambda work, group: mask & (work in works))

    def _finish(self, due: Callable[[T, Array], Array]) -> list[tuple[T, Array]]:
        finished, pending = [], []
        for work, mask, group in self.pending:
            if (done := mask & due(work, group)).any():
                finished.append((work, done))
                mask = mask & ~done
            if mask.any():
                pending.append((work, mask, group))
        self.pending = pending
        return finished


@dataclass(frozen=True, eq=False)
class Copy:
    target: Touch
    values: Array
    line: int

    def land(self, wave: Wave, done: Array) -> None:
        target, values = self.target, self.values
        if not (which := done[target.threads]).all():
            target = replace(target, offsets=target.offsets[which], threads=target.threads[which])
            values = values[which]
        target.land(values, wave.order, self.line)
        wave.changes += 1


class Copies(Groups[Copy]):
    pass


def start_copy(wave: Wave, addresses: Array, values: Array, threads: Array, line: int) -> Copy:
    """From now until it lands, any access to the copy's target is a fault."""
    order, size = wave.order, values.itemsize
    (touch,) = wave.touches("shared", addresses, size, threads)
    if shadow := wave.shared.shadow:
        shadow.check_write(order, touch.offsets, size, threads, Access.PLAIN)
        shadow.note_write(touch.offsets, size, order.unfinished(order.stamps(threads, line)))
    return Copy(touch, values, line)


def _wanted(op: Op, size: int) -> Reader:
    """How many bytes come from the source. The rest are zeros."""
    operand = op.operands[3] if len(op.operands) == 4 else size
    if isinstance(operand, s.Name) and op.variable(operand).type is PRED:
        ignored = op.source(operand, PRED)
        return lambda wave: np.where(ignored(wave), 0, size)
    return op.source(operand, U32)


def _fetch(wave: Wave, op: Op, addresses: Array, wanted: Array, threads: Array, size: int) -> Array:
    values = np.zeros(len(threads), opaque(size))
    if (wanted > size).any():
        raise Fault(
            Kind.INVALID, threads[wanted.argmax()], f"asks for more than {size} source bytes"
        )
    if len(full := np.flatnonzero(wanted == size)):
        for touch in wave.touches("global", addresses[full], size, threads[full]):
            values[full[touch.which]] = touch.load(size, wave.order, op.line)
            wave.count(op.statement, touch, size)
    if len(cut := np.flatnonzero((wanted > 0) & (wanted < size))):
        for touch in wave.touches("global", addresses[cut], 1, threads[cut], alignment=size):
            wave.count(op.statement, touch, size)
        rows, columns = np.nonzero(np.arange(size) < wanted[cut, None])
        rows, data = cut[rows], values.view(np.uint8).reshape(-1, size)
        for touch in wave.touches("global", addresses[rows] + columns, 1, threads[rows]):
            data[rows[touch.which], columns[touch.which]] = touch.load(1, wave.order, op.line)
    return values


@instruction("cp.async.ca", "cp.async.cg")
def _copy(op: Op) -> Step:
    op.since(80)
    op.choice("shared", "shared::cta")
    op.choice("global")
    drop_cache_hints(op)
    op.expect(3, 4)
    size = op.constant(op.operands[2])
    if size not in ((16,) if op.name.endswith("cg") else (4, 8, 16)):
        raise Refusal(f"cannot copy {size} bytes")
    target, source, wanted = (
        op.address(op.operands[0]),
        op.address(op.operands[1]),
        _wanted(op, size),
    )

    def step(wave: Wave, lanes: Lanes) -> None:
        threads = lanes.threads
        values = _fetch(wave, op, source(wave, lanes), lanes.pick(wanted(wave)), threads, size)
        copy = start_copy(wave, target(wave, lanes), values, threads, op.line)
        wave.count(op.statement, copy.target, size)
        wave.unit(Copies).start(copy, lanes)

    return step


@instruction("cp.async.commit_group")
def _commit(op: Op) -> Step:
    op.since(80)
    op.expect(0)
    return lambda wave, lanes: wave.unit(Copies).commit(lanes)


@instruction("cp.async.wait_group", "cp.async.wait_all")
def _wait(op: Op) -> Step:
    op.since(80)
    everything = op.name.endswith("all")
    op.expect(0 if everything else 1)
    keep = 0 if everything else op.constant(op.operands[0])

    def step(wave: Wave, lanes: Lanes) -> None:
        copies = wave.unit(Copies)
        if everything:
            copies.commit(lanes)
        for copy, done in copies.wait(lanes, keep):
            copy.land(wave, done)

    return step
