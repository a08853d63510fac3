"""Decoding a function into segments: runs of steps that threads go through without parting."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.errors import UnsupportedError
from tilewright.gpu.emulator import flow, instructions
from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import (
    DEFINITIONS,
    Gate,
    Op,
    Reader,
    Refusal,
    Slots,
    Step,
    nothing,
)
from tilewright.gpu.emulator.scalars import PRED, TYPES, U32
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave


@dataclass(frozen=True)
class Branch:
    targets: tuple[int, ...]  # statements
    index: Reader | None = None


@dataclass(frozen=True)
class Call:
    callee: str
    arguments: tuple[s.Variable, ...]
    results: tuple[s.Variable, ...]


@dataclass(frozen=True)
class Leave:
    thread: bool  # ends the thread, and not only the call


Transfer = Branch | Call | Leave


@dataclass(eq=False)
class Segment:
    """Threads wait at `gate`, run `steps`, and take `transfer` if `guard` holds, or else go on."""

    start: int
    gate: Gate | None = None
    gate_line: int = 0
    steps: list[tuple[Step, s.Statement]] = field(default_factory=list)
    transfer: Transfer | None = None
    guard: Reader | None = None
    polls: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.steps)


@dataclass(frozen=True, eq=False)
class Routine:
    function: s.Function
    slots: Slots
    segments: dict[int, Segment]  # by first statement
    flow: flow.Flow
    polling_loops: frozenset[int]

    @property
    def callees(self) -> set[str]:
        return {t.callee for x in self.segments.values() if isinstance(t := x.transfer, Call)}


def decode(source: s.Source, function: s.Function) -> Routine:
    slots = Slots(function, source.target)
    for variable in (*function.parameters, *function.results):
        if slots.is_local(variable):
            slots.local(variable)
    body = [*(function.body or ()), s.Statement("ret", (), None, function.line, source.scope)]
    ops, meanings, guards = [], [], []
    for statement in body:
        with _refusing(source, statement):
            op, meaning = _decode(source, statement, slots)
            guards.append(op.source(statement.guard, PRED) if statement.guard else None)
        ops.append(op)
        meanings.append(meaning)
    steps = instructions.protect_registers(ops, [m if callable(m) else nothing for m in meanings])
    transfers = [None if callable(meaning) else meaning for meaning in meanings]
    segments = _cut(ops, steps, transfers, guards)
    successors: list[list[int]] = [[] for _ in body]
    for segment in segments.values():
        transfer = segment.transfer
        if isinstance(transfer, Branch):
            successors[segment.start] += transfer.targets
        if segment.guard or not isinstance(transfer, Branch | Leave):
            successors[segment.start].append(segment.end)
    order = flow.analyse(successors)
    polling = {h for at, headers in order.loops.items() if segments[at].polls for h in headers}
    return Routine(function, slots, segments, order, frozenset(polling))


@contextmanager
def _refusing(source: s.Source, statement: s.Statement) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        place = s.place(statement.line, source.text)
        error = UnsupportedError(f"{statement.opcode} {refusal}", place)
        raise error.quoting(s.FILE, source.text) from None


def _decode(source: s.Source, statement: s.Statement, slots: Slots) -> tuple[Op, Step | Transfer]:
    words = statement.opcode.split(".")
    floats = next((TYPES[word].is_float for word in reversed(words) if word in TYPES), False)
    meaning: Step | Transfer
    if words[0] in ("bra", "brx", "call", "ret", "exit"):
        op = Op(statement, words[0], slots)
        op.flag("uni")
        meaning = _call(source, op) if op.name == "call" else _jump(op)
    else:
        for length in range(min(len(words), 4), 0, -1):
            name = ".".join(words[:length])
            if definition := DEFINITIONS.get((name, floats)) or DEFINITIONS.get((name, None)):
                break
        else:
            raise Refusal("is not an instruction that the emulator knows")
        op = Op(statement, name, slots)
        meaning = definition(op)
    if op.modifiers:
        raise Refusal(f"has the modifier .{op.modifiers[0]}, which the emulator does not know here")
    return op, meaning


def _jump(op: Op) -> Transfer:
    if op.name in ("ret", "exit"):
        op.expect(0)
        return Leave(op.name == "exit" or op.slots.function.is_entry)
    op.expect(1 if op.name == "bra" else 2)
    scope, last, index = op.statement.scope, op.operands[-1], None
    names = [last.text if isinstance(last, s.Name) else ""]
    if op.name == "brx":
        op.choice("idx")
        names, index = scope.targets(names[0]) or [""], op.source(op.operands[0], U32)
    targets = [at for name in names if (at := scope.label(name)) is not None]
    if len(targets) < len(names):
        raise Refusal("goes to a label that is not defined")
    return Branch(tuple(targets), index)


def _call(source: s.Source, op: Op) -> Step | Transfer:
    match op.operands:
        case (tuple(results), s.Name(name), tuple(arguments)):
            pass
        case (s.Name(name), tuple(arguments)):
            results = ()
        case (tuple(results), s.Name(name)):
            arguments = ()
        case (s.Name(name),):
            results = arguments = ()
        case _:
            raise Refusal("through a pointer is not emulated")
    call = Call(name, tuple(map(op.variable, arguments)), tuple(map(op.variable, results)))
    callee = source.functions.get(name)
    if callee is None or callee.is_entry or not (callee.body or name in instructions.SYSTEM_CALLS):
        raise Refusal(f"needs the function {name}, which is not defined")
    for given, declared in ((call.arguments, callee.parameters), (call.results, callee.results)):
        if any(variable.space != "param" for variable in (*given, *declared)):
            raise Refusal("is emulated only with .param arguments")
        if [variable.size for variable in given] != [variable.size for variable in declared]:
            raise Refusal(f"does not match the parameters of {name}")
        for variable in given:
            op.slots.local(variable)
    return call if callee.body else instructions.SYSTEM_CALLS[name](op, arguments, results)


def _cut(
    ops: list[Op], steps: list[Step], transfers: list[Transfer | None], guards: list[Reader | None]
) -> dict[int, Segment]:
    labels = {at for t in transfers if isinstance(t, Branch) for at in t.targets}
    segments: dict[int, Segment] = {}
    current: Segment | None = None
    for at, (op, step, transfer, guard) in enumerate(zip(ops, steps, transfers, guards)):
        held = ops[at - 1].after if at else None
        if current is None or at in labels or op.before or held:
            gate = _both(held, op.before and _guarded_gate(op.before, guard))
            current = segments[at] = Segment(at, gate, ops[at - 1].line if held else op.line)
        current.steps.append((_guarded(step, guard) if not transfer else step, op.statement))
        current.polls |= op.polls
        if transfer:
            current.transfer, current.guard, current = transfer, guard, None
    return segments


def _guarded(step: Step, guard: Reader | None) -> Step:
    if guard is None:
        return step

    def guarded(wave: Wave, lanes: Lanes) -> None:
        if (chosen := lanes.where(guard(wave))).count:
            step(wave, chosen)

    return guarded


def _guarded_gate(gate: Gate, guard: Reader | None) -> Gate:
    if guard is None:
        return gate
    return lambda wave, lanes: lanes.where(gate(wave, lanes.where(guard(wave))).mask | ~guard(wave))


def _both(first: Gate | None, second: Gate | None) -> Gate | None:
    if first is None or second is None:
        return first or second
    return lambda wave, lanes: second(wave, first(wave, lanes))
