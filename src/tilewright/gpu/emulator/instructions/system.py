"""What a kernel asks of the driver: printing, failed assertions, and traps."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.decoding import Op, Step, instruction
from tilewright.gpu.emulator.faults import Fault, Kind
from tilewright.gpu.emulator.scalars import round_up
from tilewright.gpu.emulator.threads import Lanes
from tilewright.gpu.emulator.wave import Wave

_CONVERSION = re.compile(
    r"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t)?([diuoxXcspfFeEgGaA%])"
)
_WIDTHS = {"hh": 8, "h": 16, None: 32}
Operands = Sequence[s.Operand]


class _Reader:
    """One thread's view of memory."""

    def __init__(self, wave: Wave, thread: int):
        self.wave = wave
        self.thread = thread

    def rest(self, address: int, size: int, space: str = "generic") -> memoryview:
        (touch,) = self.wave.touches(space, np.array([address]), size, np.array([self.thread]))
        return touch.region.data[touch.offsets[0] :].data

    def number(self, address: int, code: str, space: str = "generic") -> int:
        value: int = struct.unpack_from(code, self.rest(address, struct.calcsize(code), space))[0]
        return value

    def text(self, address: int) -> str:
        found = re.match(rb"[^\0]*", self.rest(address, 1))
        return found[0].decode(errors="replace") if found else ""


def _formatted(memory: _Reader, template: str, position: int) -> tuple[str, int]:
    """C's printf, and the number of arguments that it took. Each is aligned to its own size."""
    taken = 0

    def take(code: str) -> int:
        nonlocal position, taken
        at = round_up(position, struct.calcsize(code))
        position, taken = at + struct.calcsize(code), taken + 1
        return memory.number(at, code)

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        width = str(take("i")) if width == "*" else width
        precision = str(take("i")) if precision == "*" else precision
        start = f"%{flags}{width}" + ("" if precision is None else f".{precision}")
        if kind in "fFeEgG":
            return (start + kind) % take("d")
        if kind in "aA":
            text = re.sub(r"\.?0*p", "p", float(take("d")).hex())
            return f"%{flags}{width}s" % (text if kind == "a" else text.upper())
        if kind in "sp":
            return (start + "s") % (memory.text(take("q")) if kind == "s" else hex(take("Q")))
        bits = _WIDTHS.get(length, 64)
        value = take("Q" if bits == 64 else "I") % 2**bits
        signed = value - (value >> bits - 1 << bits)
        number = signed if kind in "di" else value % 256 if kind == "c" else value
        return str(f"{start}{kind}" % number)

    return _CONVERSION.sub(convert, template), taken


def _vprintf(op: Op, arguments: Operands, results: Operands) -> Step:
    places = [op.address(s.Address(x)) for x in (*arguments, *results) if isinstance(x, s.Name)]

    def step(wave: Wave, lanes: Lanes) -> None:
        addresses = [int(place(wave, lanes)[0]) for place in places]
        for thread in lanes.threads.tolist():
            memory = _Reader(wave, thread)
            template, values = (memory.number(at, "q", "local") for at in addresses[:2])
            text, taken = _formatted(memory, memory.text(template), values)
            wave.launch.printed.append(text)
            for at in addresses[2:]:
                struct.pack_into("i", memory.rest(at, 4, "local"), 0, taken)

    return step


def _assertfail(op: Op, arguments: Operands, results: Operands) -> Step:
    places = [op.address(s.Address(x)) for x in arguments[:3] if isinstance(x, s.Name)]

    def step(wave: Wave, lanes: Lanes) -> None:
        memory = _Reader(wave, int(lanes.threads[0]))
        message, file, line = (
            memory.number(int(place(wave, lanes)[0]), code, "local")
            for place, code in zip(places, "qqi")
        )
        deed = f"fails the assertion at {memory.text(file)}:{line}: {memory.text(message)}"
        raise Fault(Kind.TRAP, memory.thread, deed)

    return step


@instruction("trap", "brkpt")
def _trap(op: Op) -> Step:
    op.expect(0)

    def step(wave: Wave, lanes: Lanes) -> None:
        raise Fault(Kind.TRAP, lanes.threads[0], f"reaches a {op.name}")

    return step


SYSTEM_CALLS: dict[str, Callable[[Op, Operands, Operands], Step]] = {
    "vprintf": _vprintf,
    "__assertfail": _assertfail,
}
