"""Barriers that live in shared memory, on which copies can complete.

A copy lands as late as it can: when a thread tests a barrier that lacks nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Op, Step, instruction
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.instructions.copies import Copies
from tilewright.gpu.emulator.instructions.moves import space_of
from tilewright.gpu.emulator.scalars import PRED, U32, U64, WARP
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_MOST_ARRIVALS = 2**20 - 1


@dataclass(eq=False)
class Barrier:
    expected: int
    pending: int
    clock: Array  # what those who have arrived have done
    completed: Array  # the same, as of the last phase to end
    phase: int = 0
    owed_bytes: int = 0
    late: list[tuple[Callable[[], None], int]] = field(default_factory=list)
    """The copies that will signal it, each with how many arrivals it makes."""

    def arrive(self, wave: Wave, thread: int, count: int) -> None:
        if count > self.pending:
            raise Fault(Kind.INVALID, thread, "arrives at an mbarrier that expects nobody more")
        self.clock = np.maximum(self.clock, wave.order.release(np.array([thread // WARP])))
        self.pending -= count
        wave.changes += 1
        if self.pending == 0 and self.owed_bytes < 0:
            deed = f"copies {-self.owed_bytes} bytes more than its mbarrier was told to expect"
            raise Fault(Kind.INVALID, thread, deed)
        if self.pending == 0 and self.owed_bytes == 0:
            self.phase, self.pending, self.completed = self.phase + 1, self.expected, self.clock

    def settle(self) -> None:
        """Copies that the phase does not wait for stay in flight."""
        if self.pending <= sum(arrivals for _, arrivals in self.late):
            phase = self.phase
            while self.late and self.phase == phase:
                self.late.pop(0)[0]()


class _Barriers(dict[int, Barrier]):
    """By place in the wave's shared memory."""

    def __init__(self, wave: Wave):
        super().__init__()


def places_of(op: Op, operand: s.Operand, space: str = "") -> Callable[[Wave, Lanes], Array]:
    op.since(80)
    space, address = space or space_of(op, operand), op.address(operand)

    def places(wave: Wave, lanes: Lanes) -> Array:
        touch, *others = wave.touches(space, address(wave, lanes), 8, lanes.threads)
        if others or touch.region is not wave.shared:
            raise Fault(Kind.OUT_OF_BOUNDS, lanes.threads[0], "needs an mbarrier in shared memory")
        return touch.offsets

    return places


def each(wave: Wave, lanes: Lanes, places: Array) -> Iterator[tuple[Barrier, Array]]:
    """Each barrier that is named, with the threads that name it."""
    for place in np.unique(places).tolist():
        threads = lanes.threads[places == place]
        if (barrier := wave.unit(_Barriers).get(place)) is None:
            raise Fault(Kind.UNWRITTEN, threads[0], "uses an mbarrier that was not initialised")
        yield barrier, threads


def _form(op: Op, at: int, *counts: int) -> Callable[[Wave, Lanes], Array]:
    op.expect(*counts)
    op.flag("acquire", "release", "relaxed")
    op.flag("cta")
    op.type("b64")
    return places_of(op, op.operands[at])


@instruction("mbarrier.init")
def _init(op: Op) -> Step:
    places, counts = _form(op, 0, 2), op.source(op.operands[1], U32)

    def step(wave: Wave, lanes: Lanes) -> None:
        nothing = np.zeros(wave.geometry.warps, np.int64)
        for thread, place in zip(lanes.threads, places(wave, lanes).tolist()):
            if not 0 < (count := int(counts(wave)[thread])) <= _MOST_ARRIVALS:
                raise Fault(Kind.INVALID, thread, f"gives an mbarrier a count of {count}")
            wave.unit(_Barriers)[place] = Barrier(count, count, nothing, nothing)

    return step


@instruction("mbarrier.inval")
def _invalidate(op: Op) -> Step:
    places = _form(op, 0, 1)

    def step(wave: Wave, lanes: Lanes) -> None:
        for place in places(wave, lanes).tolist():
            wave.unit(_Barriers).pop(place, None)

    return step


@instruction("mbarrier.expect_tx")
def _expect(op: Op) -> Step:
    op.since(90)
    places, amounts = _form(op, 0, 2), op.source(op.operands[1], U32)

    def step(wave: Wave, lanes: Lanes) -> None:
        for barrier, threads in each(wave, lanes, places(wave, lanes)):
            barrier.owed_bytes += int(amounts(wave)[threads].sum())

    return step


@instruction("mbarrier.arrive")
def _arrive(op: Op) -> Step:
    expects = op.flag("expect_tx")
    places, write = _form(op, 1, 3, 3 if expects else 2), op.target(op.operands[0], U64)
    amounts = op.source(op.operands[2] if len(op.operands) == 3 else 1, U32)

    def step(wave: Wave, lanes: Lanes) -> None:
        phases = np.zeros(wave.geometry.size, np.uint64)
        for barrier, threads in each(wave, lanes, places(wave, lanes)):
            for thread, amount in zip(threads.tolist(), amounts(wave)[threads].tolist()):
                phases[thread] = barrier.phase
                barrier.owed_bytes += amount * expects
                barrier.arrive(wave, thread, 1 if expects else amount)
        write(wave, lanes, phases)

    return step


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _test(op: Op) -> Step:
    tries = op.name.endswith("try_wait")
    op.since(90 if tries else 80)
    type = U32 if op.flag("parity") else U64
    places, write = _form(op, 1, 3, 3 + tries), op.target(op.operands[0], PRED)
    awaited, op.polls = op.source(op.operands[2], type), True

    def step(wave: Wave, lanes: Lanes) -> None:
        ended = np.zeros(wave.geometry.size, np.bool_)
        for barrier, threads in each(wave, lanes, places(wave, lanes)):
            parity = awaited(wave)[threads] & 1
            if (parity == barrier.phase & 1).any():
                barrier.settle()
            ended[threads] = over = parity != barrier.phase & 1
            wave.order.acquire(np.unique(threads[over] // WARP), barrier.completed)
        write(wave, lanes, ended)

    return step


@instruction("cp.async.mbarrier.arrive")
def _arrive_after_copies(op: Op) -> Step:
    counted, places = op.flag("noinc"), _form(op, 0, 1)

    def step(wave: Wave, lanes: Lanes) -> None:
        copies = wave.unit(Copies)
        earlier = [copy for copy, _, _ in copies.pending]

        def finish(barrier: Barrier, threads: Array) -> None:
            for copy, done in copies.take(earlier, threads):
                copy.land(wave, done)
            for thread in threads.tolist():
                barrier.arrive(wave, thread, 1)

        for barrier, threads in each(wave, lanes, places(wave, lanes)):
            barrier.pending += 0 if counted else len(threads)
            barrier.late.append((partial(finish, barrier, threads), len(threads)))
        wave.changes += 1

    return step
