"""The sixteen barriers of a block."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from tilewright.gpu.emulator.decoding import Gate, Op, Step, instruction, nothing
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.instructions.warps import aligned, together
from tilewright.gpu.emulator.scalars import PRED, U32, WARP
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_BARRIERS = 16


@dataclass(eq=False)
class _Meeting:
    """Those who have come to one barrier of one block."""

    expected: int  # 0 stands for every thread that has not exited
    clock: Array
    arrived: Array
    ayes: int = 0
    waiters: list[Array] = field(default_factory=list)


class _Barriers:
    def __init__(self, wave: Wave):
        self.wave = wave
        self.meetings: dict[tuple[int, int], _Meeting] = {}
        self.waiting = np.zeros(wave.geometry.size, np.bool_)
        self.ayes, self.voters = np.zeros((2, wave.geometry.size), np.uint32)
        self.live = wave.live

    def arrive(self, lanes: Lanes, ids: Array, counts: Array, waits: bool, votes: Array) -> None:
        geometry = self.wave.geometry
        if (bad := lanes.where((ids >= _BARRIERS) | (counts % WARP != 0))).count:
            deed = "needs a barrier below 16, and a thread count that is a multiple of 32"
            raise Fault(Kind.INVALID, bad.threads[0], deed)
        for warp in lanes.warps.tolist():
            threads = warp * WARP + np.flatnonzero(lanes.mask[warp * WARP : (warp + 1) * WARP])
            key, count = (warp // geometry.warps, int(ids[threads[0]])), int(counts[threads[0]])
            if key not in self.meetings:
                clock, nobody = (
                    np.zeros(geometry.warps, np.int64),
                    np.zeros(geometry.width, np.bool_),
                )
                self.meetings[key] = _Meeting(count, clock, nobody)
            meeting = self.meetings[key]
            meeting.arrived[threads % geometry.width] = True
            meeting.ayes += int(votes[threads].sum())
            meeting.clock = np.maximum(meeting.clock, self.wave.order.release(np.array([warp])))
            if waits:
                self.waiting[threads] = True
                meeting.waiters.append(threads)
            self._release(key)

    def _release(self, key: tuple[int, int]) -> None:
        wave, meeting, block = self.wave, self.meetings[key], key[0]
        live = wave.live.mask.reshape(-1, WARP)[block * wave.geometry.warps :][
            : wave.geometry.warps
        ]
        arrived = meeting.arrived.reshape(-1, WARP)
        complete = ~(live & ~arrived).any(axis=1)  # a warp counts whole, once all of it has come
        present = WARP * np.count_nonzero(complete & arrived.any(axis=1))
        if not (present >= meeting.expected if meeting.expected else complete.all()):
            return
        del self.meetings[key]
        wave.changes += 1
        threads = np.concatenate([np.empty(0, np.int64), *meeting.waiters])
        self.waiting[threads] = False
        self.ayes[threads], self.voters[threads] = meeting.ayes, arrived.sum()
        if np.count_nonzero(live) == len(threads):
            wave.order.sync_blocks(np.array([block]))
        else:
            wave.order.acquire(np.unique(threads // WARP), meeting.clock)

    def gate(self, lanes: Lanes) -> Lanes:
        if self.live is not self.wave.live:  # those who were awaited may have exited
            self.live = self.wave.live
            for key in list(self.meetings):
                self._release(key)
        return lanes.where(~self.waiting) if self.meetings else lanes


def _whole_blocks(wave: Wave, lanes: Lanes) -> Array | None:
    """The blocks that are here, if each of those is here in full."""
    shape = wave.geometry.blocks, -1
    here, live = lanes.mask.reshape(shape), wave.live.mask.reshape(shape)
    blocks = np.flatnonzero(here.any(axis=1))
    return blocks if lanes.count == np.count_nonzero(live[blocks]) else None


@instruction("bar", "barrier")
def _barrier(op: Op) -> Step:
    op.flag("cta")
    if op.flag("aligned") or op.name == "bar":
        op.before = together(WARP)
    action = op.choice("sync", "arrive", "red")
    reduces = action == "red"
    op.expect(*{"sync": (1, 2), "arrive": (2,), "red": (3, 4)}[action])
    number, count, *_ = *(op.operands[1:-1] if reduces else op.operands), 0
    ids, counts = op.source(number, U32), op.source(count, U32)
    votes = op.source(op.operands[-1] if reduces else 0, PRED)
    plain = action == "sync" and count == 0 and number in range(_BARRIERS)
    op.after = _reduction(op) if reduces else lambda wave, lanes: wave.unit(_Barriers).gate(lanes)

    def step(wave: Wave, lanes: Lanes) -> None:
        if plain and (blocks := _whole_blocks(wave, lanes)) is not None:
            wave.order.sync_blocks(blocks)
        else:
            unit = wave.unit(_Barriers)
            unit.arrive(lanes, ids(wave), counts(wave), action != "arrive", votes(wave))
            if reduces:
                wave.unit(_Voters).mask |= lanes.mask

    return step


class _Voters:
    """The threads that are owed the result of a bar.red."""

    def __init__(self, wave: Wave):
        self.mask = np.zeros(wave.geometry.size, np.bool_)


def _reduction(op: Op) -> Gate:
    kind = op.choice("popc", "and", "or")
    write = op.target(op.operands[0], op.type("u32" if kind == "popc" else "pred"))

    def gate(wave: Wave, lanes: Lanes) -> Lanes:
        unit, owed = wave.unit(_Barriers), wave.unit(_Voters)
        passing = unit.gate(lanes)
        results = {"popc": unit.ayes.copy(), "and": unit.ayes == unit.voters, "or": unit.ayes > 0}
        write(wave, Lanes(passing.mask & owed.mask), results[kind])
        owed.mask &= ~passing.mask
        return passing

    return gate


@instruction("nanosleep")
def _nanosleep(op: Op) -> Step:
    op.expect(1)
    op.source(op.operands[0], op.type("u32"))
    return nothing


@instruction("setmaxnreg")
def _setmaxnreg(op: Op) -> Step:
    op.expect(1)
    op.since(90)
    op.choice("inc", "dec")
    op.type("u32")
    aligned(op)
    return nothing
