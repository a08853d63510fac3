"""Running a wave: threads at the same place run together, and those furthest behind run first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tilewright.errors import Note
from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.faults import Fault, KernelFault, Kind
from tilewright.gpu.emulator.program import Branch, Call, Leave, Routine, Segment
from tilewright.gpu.emulator.scalars import round_up
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

_DEEPEST_CALL = 256
_FRAME_ALIGNMENT = 64
_ROUNDS_BETWEEN_CHECKS = 32

Rank = tuple[int, ...]


@dataclass(eq=False)
class Frame:
    """A call. Threads that come through the same call sites share one, so that they can meet."""

    routine: Routine
    registers: list[Array]
    base: int  # of its local memory
    rank: Rank = ()
    caller: tuple[Frame, Segment, Call] | None = None
    callees: dict[Segment, Frame] = field(default_factory=dict)


@dataclass(frozen=True)
class Group:
    frame: Frame
    segment: Segment
    lanes: Lanes


class Scheduler:
    def __init__(self, wave: Wave, routines: Mapping[str, Routine], kernel: str, text: str):
        self.wave = wave
        self.routines = routines
        self.kernel = kernel
        self.text = text
        self.ready: dict[Rank, Group] = {}
        self.gated: dict[tuple[Frame, Segment], Group] = {}
        self.spinning: dict[Rank, Group] = {}
        self.runs: Counter[tuple[Routine, Segment]] = Counter()
        self.line = routines[kernel].function.line
        self._rounds = 0
        self._snapshot: tuple[object, list[Array]] = None, []

    def run(self) -> None:
        try:
            self._go(self._frame(self.routines[self.kernel], 0), None, 0, self.wave.live)
            while self.ready or self._wake():
                self._advance(self.ready.pop(min(self.ready)))
        except Fault as fault:
            raise self._located(fault) from None
        for (routine, segment), warps in self.runs.items():
            heads = (routine.segments[at] for at in routine.flow.loops[segment.start])
            loops = tuple(head.steps[0][1].line for head in heads)
            for _, statement in segment.steps:
                cost = self.wave.launch.cost(statement)
                cost.executions += warps
                cost.loops = loops

    def _frame(self, routine: Routine, base: int) -> Frame:
        self.wave.local.grow(base + routine.slots.local_size)
        return Frame(routine, [start(self.wave, base) for start in routine.slots.starts], base)

    def _go(self, frame: Frame, source: Segment | None, target: int, lanes: Lanes) -> None:
        if not lanes.count:
            return
        routine = frame.routine
        back = source is not None and routine.flow.goes_back(source.start, target)
        rank = (*frame.rank, routine.flow.ranks[target, back])
        queue = self.spinning if back and target in routine.polling_loops else self.ready
        queue[rank] = _merged(Group(frame, routine.segments[target], lanes), queue.get(rank))

    def _admit(self, group: Group) -> Lanes:
        """Those who may pass a segment's gate, of these and any before them. The rest wait."""
        frame, segment = key = group.frame, group.segment
        self.wave.registers = frame.registers
        if segment.gate is None:
            return group.lanes
        self.line = segment.gate_line
        lanes = _merged(group, self.gated.pop(key, None)).lanes
        passing = segment.gate(self.wave, lanes)
        if passing.count < lanes.count:
            self.gated[key] = Group(frame, segment, Lanes(lanes.mask & ~passing.mask))
        return passing

    def _advance(self, group: Group) -> bool:
        wave, frame, segment = self.wave, group.frame, group.segment
        lanes = self._admit(group)
        if not lanes.count:
            return False
        if lanes.count == wave.live.count:
            lanes = wave.live
        elif not lanes.partial:
            lanes = Lanes(lanes.mask)
        for step, statement in segment.steps:
            self.line = statement.line
            step(wave, lanes)
        self.runs[frame.routine, segment] += len(lanes.warps)
        wave.instructions += len(segment.steps)
        if (limit := wave.launch.instruction_limit) is not None and wave.instructions > limit:
            raise Fault(Kind.LIMIT, lanes.threads[0], f"still runs after {limit} instructions")
        if segment.transfer is None:
            self._go(frame, segment, segment.end, lanes)
            return True
        if segment.guard is not None:
            taken = segment.guard(wave)
            self._go(frame, segment, segment.end, lanes.where(~taken))
            lanes = lanes.where(taken)
        if lanes.count:
            self._transfer(frame, segment, lanes)
        return True

    def _transfer(self, frame: Frame, segment: Segment, lanes: Lanes) -> None:
        match segment.transfer:
            case Branch(targets, None):
                self._go(frame, segment, targets[0], lanes)
            case Branch(targets, read) if read:
                index = read(self.wave)
                if (stray := lanes.where(index >= len(targets))).count:
                    raise Fault(Kind.INVALID, stray.threads[0], "jumps past the end of a table")
                for at, target in enumerate(targets):
                    self._go(frame, segment, target, lanes.where(index == at))
            case Call() as call:
                callee = self._callee(frame, segment, call, lanes)
                self._pass(frame, call.arguments, callee, callee.routine.function.parameters, lanes)
                self._go(callee, None, 0, lanes)
            case Leave(False) if frame.caller:
                caller, site, call = frame.caller
                self._pass(frame, frame.routine.function.results, caller, call.results, lanes)
                self._go(caller, site, site.end, lanes)
            case _:
                self.wave.live = Lanes(self.wave.live.mask & ~lanes.mask, partial=False)
                self.wave.changes += 1

    def _callee(self, frame: Frame, site: Segment, call: Call, lanes: Lanes) -> Frame:
        if site not in frame.callees:
            if len(frame.rank) >= _DEEPEST_CALL:
                raise Fault(Kind.LIMIT, lanes.threads[0], f"is {_DEEPEST_CALL} calls deep")
            base = round_up(frame.base + frame.routine.slots.local_size, _FRAME_ALIGNMENT)
            callee = frame.callees[site] = self._frame(self.routines[call.callee], base)
            callee.rank = (*frame.rank, frame.routine.flow.ranks[site.start, False])
            callee.caller = frame, site, call
        return frame.callees[site]

    def _pass(
        self,
        giver: Frame,
        values: Sequence[s.Variable],
        taker: Frame,
        places: Sequence[s.Variable],
        lanes: Lanes,
    ) -> None:
        local = self.wave.local
        rows = local.data.reshape(local.copies, local.stride)
        for value, place in zip(values, places):
            source = giver.base + giver.routine.slots.locals[value]
            target = taker.base + taker.routine.slots.locals[place]
            passed = rows[lanes.threads, source : source + value.size]
            rows[lanes.threads, target : target + value.size] = passed

    def _wake(self) -> bool:
        """When nothing is ready: try the gates again, then let those who poll look once more."""
        while not self.ready:
            changes = self.wave.changes
            moved = any(self._advance(self.gated.pop(key)) for key in list(self.gated))
            if moved or self.wave.changes != changes:
                continue
            if self.spinning and not self._stuck():
                self.ready, self.spinning = self.spinning, {}
            elif self.spinning or self.gated:
                raise self._deadlock()
            else:
                return False
        return True

    def _stuck(self) -> bool:
        """Whether a whole round of polling left memory and registers as they were."""
        self._rounds += 1
        if self._rounds % _ROUNDS_BETWEEN_CHECKS > 1:
            return False
        groups = [self.spinning[rank] for rank in sorted(self.spinning)]
        state = self.wave.changes, [(g.frame, g.segment, g.lanes.mask.tobytes()) for g in groups]
        values = [group.lanes.pick(r) for group in groups for r in group.frame.registers]
        before, self._snapshot = self._snapshot, (state, values)
        return before[0] == state and all(map(np.array_equal, before[1], values))

    def _deadlock(self) -> Fault:
        waits = [(g, g.segment.gate_line) for g in self.gated.values()]
        waits += [(g, g.segment.steps[0][1].line) for g in self.spinning.values()]
        (group, self.line), *others = waits
        thread = group.lanes.threads[0]
        block_of = self.wave.geometry.block_of
        for other, line in others:
            if (near := other.lanes.where(block_of == block_of[thread])).count:
                note = f"{self._name(near.threads[0])} waits here", line
                return Fault(Kind.DEADLOCK, thread, "waits for ever", note)
        why = "" if self.gated else ": no running thread ends its wait, and no later launch starts"
        return Fault(Kind.DEADLOCK, thread, f"waits for ever{why}")

    def _name(self, thread: int) -> str:
        block, inner = divmod(int(thread), self.wave.geometry.width)
        return self.wave.geometry.name(self.wave.geometry.first + block, inner)

    def _located(self, fault: Fault) -> KernelFault:
        notes = [Note(fault.other[0], s.place(fault.other[1], self.text))] if fault.other else []
        message = f"{fault.kind} in {self.kernel}: {self._name(fault.thread)} {fault.deed}"
        error = KernelFault(message, s.place(self.line, self.text), notes, fault.kind)
        return error.quoting(s.FILE, self.text)


def _merged(group: Group, other: Group | None) -> Group:
    if other is None:
        return group
    return Group(group.frame, group.segment, Lanes(group.lanes.mask | other.lanes.mask))
