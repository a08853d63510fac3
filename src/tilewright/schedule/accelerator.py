"""What the ranked search knows about a machine."""

from __future__ import annotations

import re
from dataclasses import dataclass

from tilewright.errors import ArgumentError
from tilewright.schedule.named_checks import NamedCheck
from tilewright.schedule.patterns import Template

MULTIPLY_ADD = "multiply-add"

_TYPE = re.compile(r"(?:[su]?i([1-9]\d{0,3})|f(16|32|64|80|128)|f([468])E\dM\d\w*|bf(16))")
_OTHER_BITS = {"index": 64, "tf32": 32, "complex<f32>": 64, "complex<f64>": 128}


def element_bits(name: str) -> int:
    """The width of an element type that is spelt as in MLIR."""
    if isinstance(name, str):
        if match := _TYPE.fullmatch(name):
            return int(next(filter(None, match.groups())))
        if name in _OTHER_BITS:
            return _OTHER_BITS[name]
    raise ArgumentError(f"{name!r} is not an element type such as i8, bf16 or f32")


@dataclass(frozen=True, slots=True)
class Port:
    """One operand of an instruction. With no `types` it takes any."""

    name: str
    types: tuple[str, ...]
    broadcast: bool


@dataclass(frozen=True, slots=True)
class Instruction:
    """A template, with what it computes and what it costs."""

    name: str
    template: Template
    loop_names: tuple[str, ...]
    ports: tuple[Port, ...]
    computes: str
    pads: bool
    cycles: float
    startup_cycles: float
    energy: float
    checks: tuple[NamedCheck, ...]


@dataclass(frozen=True, slots=True)
class Memory:
    """One level of storage. Its rates are for moving bytes between it and the level inside."""

    name: str
    capacity: int | None
    bandwidth: float | None
    energy: float
    holds: frozenset[str] | None


@dataclass(frozen=True, slots=True)
class Accelerator:
    """Instructions, and memories from the innermost outwards. The last holds whole operands."""

    name: str
    description: str
    instructions: tuple[Instruction, ...]
    memories: tuple[Memory, ...]
