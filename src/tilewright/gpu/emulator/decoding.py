"""What an instruction's definition works with, to turn a statement into a closure once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.scalars import PRED, TYPES, U32, U64, Scalar, round_up
from tilewright.gpu.emulator.special import SPECIAL
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave
from tilewright.ir.dtypes import Array

Function = Callable[..., Any]  # from arrays to an array
Reader = Callable[[Wave], Array]
Writer = Callable[[Wave, Lanes, Array], None]
Step = Callable[[Wave, Lanes], None]
Gate = Callable[[Wave, Lanes], Lanes]  # which of these threads may go on
Start = Callable[[Wave, int], Array]  # a slot's first value, given where the call's locals are
Definition = Callable[["Op"], Step]
D = TypeVar("D", bound=Definition)
T = TypeVar("T")
_SINK = s.Name("_")

# By name, and by whether the last type is a float where that matters.
DEFINITIONS: dict[tuple[str, bool | None], Definition] = {}


class Refusal(Exception):
    """A statement that is wrong, or not emulated."""


def instruction(*names: str, floats: bool | None = None) -> Callable[[D], D]:
    def register(definition: D) -> D:
        DEFINITIONS.update({(name, floats): definition for name in names})
        return definition

    return register


@dataclass(eq=False)
class Slots:
    """One function's registers. Constants and addresses have slots too, filled at the call."""

    function: s.Function
    target: str
    index: dict[Hashable, int] = field(default_factory=dict)
    starts: list[Start] = field(default_factory=list)
    locals: dict[s.Variable, int] = field(default_factory=dict)
    local_size: int = 0
    symbols: set[s.Variable] = field(default_factory=set)
    # Closures are made once for each operand, with the registers that they use.
    readers: dict[Hashable, tuple[Reader, int | None]] = field(default_factory=dict)
    writers: dict[Hashable, tuple[Writer, int | None]] = field(default_factory=dict)

    def slot(self, key: Hashable, start: Start) -> int:
        if key not in self.index:
            self.index[key] = len(self.starts)
            self.starts.append(start)
        return self.index[key]

    def register(self, variable: s.Variable) -> int:
        dtype = variable.type.raw.dtype
        return self.slot(variable, lambda wave, _: wave.unit(_Junk).of(dtype))

    def is_local(self, variable: s.Variable) -> bool:
        """Parameters of calls are kept in local memory, unlike those of a kernel."""
        of_kernel = self.function.is_entry and variable in self.function.parameters
        return variable.space in ("local", "param") and not of_kernel

    def local(self, variable: s.Variable) -> int:
        if variable not in self.locals:
            self.locals[variable] = round_up(self.local_size, variable.alignment)
            self.local_size = self.locals[variable] + variable.size
        return self.locals[variable]


class _Junk:
    """What registers hold before they are written."""

    def __init__(self, wave: Wave):
        self.ones = np.full(16 * wave.geometry.size, 0xFF, np.uint8)
        self.size = wave.geometry.size

    def of(self, dtype: np.dtype[Any]) -> Array:
        ones = self.ones[: self.size * dtype.itemsize]
        return ones != 0 if dtype == np.bool_ else ones.view(dtype)


class Op:
    """A statement being decoded. Its definition must take every modifier and use every operand."""

    def __init__(self, statement: s.Statement, name: str, slots: Slots):
        self.statement = statement
        self.line = statement.line
        self.name = name
        self.slots = slots
        self.modifiers = statement.opcode[len(name) :].split(".")[1:]
        self.operands = statement.operands
        self.reads: list[int] = []
        self.writes: list[int] = []
        self.before: Gate | None = None
        self.after: Gate | None = None
        self.polls = False  # a loop around it may be waiting for another thread
        self.asynchronous = False  # a wgmma, whose registers are out of reach until its wait

    def flag(self, *names: str) -> bool:
        return bool(self.option(*names))

    def option(self, *names: str) -> str:
        """Take the first modifier that is among these, if there is one."""
        for modifier in self.modifiers:
            if modifier in names:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def choice(self, *names: str) -> str:
        if not (found := self.option(*names)):
            raise Refusal(f"needs one of .{', .'.join(names)}")
        return found

    def type(self, allowed: str) -> Scalar:
        return TYPES[self.choice(*allowed.split())]

    def expect(self, *counts: int) -> None:
        if len(self.operands) not in counts:
            wanted = " or ".join(map(str, counts))
            raise Refusal(f"takes {wanted} operands, but has {len(self.operands)}")

    def since(self, chip: int) -> None:
        if int(self.slots.target[3:].rstrip("af")) < chip:
            raise Refusal(f"needs sm_{chip}, but the target is {self.slots.target}")

    def constant(self, operand: s.Operand) -> int:
        if not isinstance(operand, int):
            raise Refusal("needs a constant operand")
        return operand

    def vector(self, operand: s.Operand, length: int) -> tuple[s.Operand, ...]:
        parts = operand if isinstance(operand, tuple) else (operand,)
        if len(parts) != length:
            raise Refusal(f"needs a vector of {length} operands, but has one of {len(parts)}")
        return parts

    def variable(self, operand: s.Operand) -> s.Variable:
        if not isinstance(operand, s.Name):
            raise Refusal("needs a name as an operand")
        if (variable := self.statement.scope.variable(operand.text)) is None:
            raise Refusal(f"uses {operand.text}, which is not declared or not emulated")
        return variable

    def _register(self, operand: s.Operand, type: Scalar, wider: bool) -> tuple[int, Scalar]:
        variable = self.variable(operand)
        held = variable.type.raw
        fits = held.size == type.size or (wider and held.size > type.size)
        if variable.space != "reg" or not fits or (held is PRED) != (type is PRED):
            raise Refusal(f"needs a register for .{type.name}, but {variable.name} is not one")
        return self.slots.register(variable), held

    def source(self, operand: s.Operand, type: Scalar, wider: bool = False) -> Reader:
        """`wider` allows a larger register, whose low bits are read, as ld, st and cvt do."""
        return self._once(self._reader, self.slots.readers, self.reads, (operand, type, wider))

    def target(self, operand: s.Operand, type: Scalar, wider: bool = False) -> Writer:
        return self._once(self._writer, self.slots.writers, self.writes, (operand, type, wider))

    def _once(
        self,
        make: Callable[[s.Operand, Scalar, bool], tuple[T, int | None]],
        made: dict[Hashable, tuple[T, int | None]],
        used: list[int],
        request: tuple[s.Operand, Scalar, bool],
    ) -> T:
        operand, type, wider = request
        if isinstance(operand, tuple) and len(operand) == 1:
            operand = operand[0]
        key = self.statement.scope, request
        if (found := made.get(key)) is None:
            found = made[key] = make(operand, type, wider)
        if found[1] is not None:
            used.append(found[1])
        return found[0]

    def _reader(self, operand: s.Operand, type: Scalar, wider: bool) -> tuple[Reader, int | None]:
        dtype, raw, register = type.dtype, type.raw.dtype, None
        if (slot := self._fixed(operand, type)) is None:
            slot, held = self._register(operand, type, wider)
            register = slot
            if held.size > type.size:
                return lambda wave: wave.registers[slot].astype(raw).view(dtype), register
            if isinstance(operand, s.Name) and operand.negated:
                return lambda wave: ~wave.registers[slot], register
            if isinstance(operand, s.Name) and operand.offset:
                raise Refusal("adds to a register outside an address")
        if dtype == raw:
            return lambda wave: wave.registers[slot], register
        return lambda wave: wave.registers[slot].view(dtype), register

    def _fixed(self, operand: s.Operand, type: Scalar) -> int | None:
        """The slot of an operand that does not change during a call."""
        value: Callable[[Wave, int], Array | int]
        if isinstance(operand, int | s.FloatBits):
            bits = literal(operand, type)
            key: Hashable = bits
            value = lambda wave, base: bits  # noqa: E731
        elif isinstance(operand, s.Name) and operand.text in SPECIAL:
            key, special = operand.text, SPECIAL[operand.text]
            value = lambda wave, base: special(wave)  # noqa: E731
        elif isinstance(operand, s.Name) and (symbol := self.variable(operand)).space != "reg":
            key, value = (symbol, operand.offset), self._location(symbol, operand.offset)
        else:
            return None
        raw = type.raw.dtype

        def start(wave: Wave, base: int) -> Array:
            return np.full(wave.geometry.size, np.asarray(value(wave, base)).astype(raw))

        return self.slots.slot((key, raw), start)

    def _location(self, symbol: s.Variable, offset: int) -> Callable[[Wave, int], int]:
        if self.slots.is_local(symbol):
            offset += self.slots.local(symbol)
            return lambda wave, base: base + offset
        self.slots.symbols.add(symbol)
        return lambda wave, base: wave.launch.addresses[symbol] + offset

    def _writer(self, operand: s.Operand, type: Scalar, wider: bool) -> tuple[Writer, int | None]:
        if operand == _SINK:
            return lambda wave, lanes, value: None, None
        slot, held = self._register(operand, type, wider)
        raw = held.dtype

        def write(wave: Wave, lanes: Lanes, value: Array) -> None:
            value = value.view(raw)
            if lanes.partial:
                value = np.where(lanes.mask, value, wave.registers[slot])
            wave.registers[slot] = value

        if held.size == type.size:
            return write, slot
        narrow = type.dtype if type.signed else type.raw.dtype
        return lambda wave, lanes, value: write(wave, lanes, value.view(narrow).astype(raw)), slot

    def sources(self, operand: s.Operand, type: Scalar, length: int) -> list[Reader]:
        return [self.source(part, type) for part in self.vector(operand, length)]

    def targets(self, operand: s.Operand, type: Scalar, length: int) -> list[Writer]:
        return [self.target(part, type) for part in self.vector(operand, length)]

    def address(self, operand: s.Operand) -> Callable[[Wave, Lanes], Array]:
        """The addresses of the threads that are on, as signed 64-bit numbers."""
        if not isinstance(operand, s.Address):
            raise Refusal("needs an address in brackets")
        base, offset, type = operand.base, 0, U64
        if isinstance(base, s.Name) and (variable := self.variable(base)).space == "reg":
            base, offset = s.Name(base.text), base.offset
            type = U32 if variable.size == 4 else U64
        read, step = self.source(base, type), type.dtype.type(offset % 2**type.bits)
        return lambda wave, lanes: (lanes.pick(read(wave)) + step).astype(np.int64)

    def compute(self, function: Function, result: Scalar, *types: Scalar) -> Step:
        """The step that sets the first operand to a function of the others."""
        self.expect(len(types) + 1)
        readers = [self.source(o, type) for o, type in zip(self.operands[1:], types)]
        return apply(function, self.target(self.operands[0], result), readers)


def apply(function: Function, write: Writer, readers: Sequence[Reader]) -> Step:
    if len(readers) == 1:
        (a,) = readers
        return lambda wave, lanes: write(wave, lanes, function(a(wave)))
    if len(readers) == 2:
        a, b = readers
        return lambda wave, lanes: write(wave, lanes, function(a(wave), b(wave)))
    return lambda wave, lanes: write(wave, lanes, function(*[read(wave) for read in readers]))


def nothing(wave: Wave, lanes: Lanes) -> None:
    """The step of an instruction that only affects timing."""


def literal(value: int | s.FloatBits, type: Scalar) -> int:
    """The bits that a constant has as a value of this type."""
    is_long_float = type.name in ("f32", "f64")
    if isinstance(value, int) and not is_long_float:
        return int(value != 0) if type is PRED else value & (1 << type.bits) - 1
    if isinstance(value, s.FloatBits) and value.size == type.size:
        return value.bits
    if not is_long_float:
        raise Refusal(f"cannot take a float constant as .{type.name}")
    if isinstance(value, s.FloatBits):
        number = np.array(value.bits, f"u{value.size}").view(f"f{value.size}")
    else:
        number = np.array(value, np.float64)
    return int(number.astype(type.dtype).view(type.raw.dtype))
