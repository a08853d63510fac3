"""What a PTX file is made of."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from tilewright.errors import Place
from tilewright.gpu.emulator.scalars import Scalar

FILE = "<ptx>"
_NUMBERED = re.compile(r"(.*?)(\d+)")


def place(line: int, text: str) -> Place:
    """The first character of a line's statement."""
    source = text.split("\n", line)[line - 1]
    return Place(FILE, line, len(source) - len(source.lstrip()) + 1)


@dataclass(frozen=True)
class Name:
    """A register, variable or label, plus a constant. A predicate may be negated."""

    text: str
    offset: int = 0
    negated: bool = False


@dataclass(frozen=True)
class FloatBits:
    """A literal such as 0f3F800000. A decimal one has eight bytes."""

    bits: int
    size: int


@dataclass(frozen=True)
class Address:
    base: Name | int


@dataclass(frozen=True)
class Box:
    """`[map, {x, y}]`: a place in the array of a tensor map."""

    map: Name
    coordinates: tuple[Operand, ...]


# A tuple stands for `{a, b}`, `(a, b)` or `a|b`.
Operand = Name | int | FloatBits | Address | Box | tuple["Operand", ...]


@dataclass(frozen=True, eq=False)
class Variable:
    """Anything declared: `space` is reg, param, local, shared, global or const."""

    name: str
    space: str
    type: Scalar
    size: int
    alignment: int
    line: int
    external: bool = False
    initial: tuple[Operand, ...] | None = None


@dataclass(eq=False)
class Scope:
    """The names that one pair of braces declares."""

    parent: Scope | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    families: dict[str, tuple[Variable, int]] = field(default_factory=dict)  # as in %r<9>
    labels: dict[str, int] = field(default_factory=dict)
    branch_targets: dict[str, list[str]] = field(default_factory=dict)

    def variable(self, name: str) -> Variable | None:
        if name in self.variables:
            return self.variables[name]
        if (match := _NUMBERED.fullmatch(name)) and match[1] in self.families:
            first, count = self.families[match[1]]
            if int(match[2]) < count:
                member = Variable(name, "reg", first.type, first.size, first.size, first.line)
                return self.variables.setdefault(name, member)
        return self.parent.variable(name) if self.parent else None

    def label(self, name: str) -> int | None:
        """The index of the statement that follows a label."""
        if name in self.labels:
            return self.labels[name]
        return self.parent.label(name) if self.parent else None

    def targets(self, name: str) -> list[str] | None:
        if name in self.branch_targets:
            return self.branch_targets[name]
        return self.parent.targets(name) if self.parent else None


@dataclass(frozen=True, eq=False)
class Statement:
    opcode: str  # with its modifiers
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int
    scope: Scope


@dataclass(eq=False)
class Function:
    name: str
    is_entry: bool
    line: int
    parameters: list[Variable]
    results: list[Variable]
    limits: dict[str, tuple[int, ...]]  # such as reqntid
    body: list[Statement] | None = None


@dataclass(eq=False)
class Source:
    text: str
    target: str = ""
    scope: Scope = field(default_factory=Scope)
    functions: dict[str, Function] = field(default_factory=dict)
