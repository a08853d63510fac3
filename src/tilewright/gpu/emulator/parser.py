"""Reading PTX text."""

from __future__ import annotations

import re
import struct
from functools import lru_cache
from math import prod

from tilewright.errors import ParseError
from tilewright.gpu.emulator import syntax as s
from tilewright.gpu.emulator.scalars import TYPES

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.S)
_PIECE = re.compile(
    rf"""\s*(?:
      (?P<ignored>\.(?:loc|file|version)\b[^\n]*|\.section\b[^{{]*\{{[^}}]*\}}|\.pragma\b[^;]*;|;)
    | (?P<setting>\.(?:target|address_size)\b[^\n]*)
    | (?P<brace>[{{}}])
    | (?P<targets>{_NAME}\s*:\s*\.branchtargets\b[^;]*);
    | (?P<prototype>{_NAME}\s*:\s*\.callprototype\b[^;]*);
    | (?P<label>{_NAME})\s*:
    | (?P<function>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{{;]*)
    | (?P<declaration>\.[^;]*);
    | (?P<statement>[@a-z][^;]*);
    | (?P<end>\Z)
    | (?P<unknown>\S)
    )""",
    re.X,
)
_FUNCTION = re.compile(
    rf".*?\.(entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?(.*)", re.S
)
_DECLARATION = re.compile(r"((?:\s*\.\w+(?:\s+\d+)?)+)\s*([^=]*)(?:=(.*))?", re.S)
_DECLARED = re.compile(rf"\s*({_NAME})\s*(?:<(\d+)>)?((?:\s*\[\s*\d*\s*\])*)\s*")
_STATEMENT = re.compile(rf"(?:@(!?)({_NAME})\s+)?([a-z][\w.:]*)(.*)", re.S)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_NAMED = re.compile(rf"(!?)({_NAME}(?:\.[xyz])?)(?:\+?(-?\w+))?")
_SPACES = ("reg", "param", "local", "shared", "global", "const")
_QUALIFIERS = {*_SPACES, "visible", "extern", "weak", "common", "ptr", "align"}
_LIMITS = {"reqntid", "maxntid", "minnctapersm", "maxnreg", "noreturn"}


def parse(text: str) -> s.Source:
    parser = _Parser(text)
    try:
        parser.read()
    except ValueError as error:
        raise ParseError(str(error), s.place(parser.line, text)).quoting(s.FILE, text) from None
    return parser.source


class _Parser:
    def __init__(self, text: str):
        self.source = s.Source(text)
        self.scope = self.source.scope
        self.header: s.Function | None = None
        self.body: list[s.Statement] = []
        self.line = 1

    def read(self) -> None:
        # Strings matter only to directives that are ignored, so they go with the comments.
        text = _COMMENT.sub(lambda match: "\n" * match[0].count("\n") or " ", self.source.text)
        counted = 0
        for match in _PIECE.finditer(text):
            kind = match.lastgroup or ""
            self.line += text.count("\n", counted, match.start(kind))
            counted = match.start(kind)
            if kind not in ("ignored", "prototype"):
                getattr(self, f"_{kind}")(match[kind])

    def _unknown(self, text: str) -> None:
        raise ValueError(f"expected a PTX statement, but found {text!r}")

    def _end(self, text: str) -> None:
        if self.scope.parent:
            raise ValueError("expected '}'")
        if not self.source.target:
            raise ValueError("expected a .target directive")

    def _setting(self, text: str) -> None:
        name, value, *_ = text.replace(",", " ").split()
        if name == ".target":
            self.source.target = value
        elif value != "64":
            raise ValueError("only 64-bit addresses are emulated")

    def _brace(self, text: str) -> None:
        if text == "}":
            if self.scope.parent is None:
                raise ValueError("unexpected '}'")
            self.scope = self.scope.parent
            return
        self.scope = s.Scope(self.scope)
        if self.scope.parent is self.source.scope:
            if (function := self.header) is None:
                raise ValueError("unexpected '{'")
            self.header, self.body = None, []
            function.body = self.body
            self.source.functions[function.name] = function
            self.scope.variables = {v.name: v for v in function.parameters + function.results}

    def _targets(self, text: str) -> None:
        name, _, *labels = re.findall(r"[\w$.]+", text)
        self.scope.branch_targets[name] = labels

    def _label(self, text: str) -> None:
        self.scope.labels[text] = len(self.body)

    def _function(self, text: str) -> None:
        if not (match := _FUNCTION.fullmatch(text)):
            raise ValueError("expected a function's name and parameters")
        kind, results, name, parameters, rest = match.groups("")
        limits = {
            key: tuple(map(int, re.findall(r"\d+", values)))
            for key, values in re.findall(r"\.(\w+)([^.]*)", rest)
        }
        if unknown := limits.keys() - _LIMITS:
            raise ValueError(f"the directive .{min(unknown)} is not emulated")
        self.header = s.Function(
            name, kind == "entry", self.line, self._list(parameters), self._list(results), limits
        )
        self.source.functions.setdefault(name, self.header)

    def _list(self, text: str) -> list[s.Variable]:
        return [v for part in text.split(",") if part.strip() for v, _ in self._variables(part)]

    def _declaration(self, text: str) -> None:
        for variable, count in self._variables(text):
            if count is None:
                self.scope.variables[variable.name] = variable
            else:
                self.scope.families[variable.name] = variable, count

    def _variables(self, text: str) -> list[tuple[s.Variable, int | None]]:
        if not (match := _DECLARATION.fullmatch(text)):
            raise ValueError("expected a declaration")
        words = dict(re.findall(r"\.(\w+)(?:\s+(\d+))?", match[1]))
        if unknown := words.keys() - _QUALIFIERS - TYPES.keys():
            raise ValueError(f"the directive .{min(unknown)} is not emulated")
        spaces, types = [w for w in words if w in _SPACES], [w for w in words if w in TYPES]
        if not spaces or len(types) != 1:
            raise ValueError("expected a state space and a type")
        scalar = TYPES[types[0]]
        # After .ptr, the alignment is that of what the parameter points to.
        alignment = scalar.size if "ptr" in words else int(words.get("align") or scalar.size)
        initial = _initial(match[3]) if match[3] else None
        found = []
        for part in match[2].split(","):
            if not (declared := _DECLARED.fullmatch(part)):
                raise ValueError(f"expected a name, but found {part.strip()!r}")
            extents = re.findall(r"\[\s*(\d*)", declared[3])
            size = scalar.size * prod(int(n) if n else len(initial or ()) for n in extents)
            variable = s.Variable(
                declared[1],
                spaces[0],
                scalar,
                size,
                alignment,
                self.line,
                "extern" in words,
                initial,
            )
            found.append((variable, int(declared[2]) if declared[2] else None))
        return found

    def _statement(self, text: str) -> None:
        if self.scope.parent is None or not (match := _STATEMENT.fullmatch(text)):
            raise ValueError("expected an instruction inside a function")
        negated, predicate, opcode, rest = match.groups()
        guard = s.Name(predicate, negated=bool(negated)) if predicate else None
        operands = tuple(map(_operand, _OPERAND.findall(rest)))
        self.body.append(s.Statement(opcode, operands, guard, self.line, self.scope))


def _initial(text: str) -> tuple[s.Operand, ...]:
    # The generic address of a global variable is its own address.
    values = re.sub(r"generic\(([^)]*)\)", r"\1", text).replace("{", "").replace("}", "")
    return tuple(_operand(value) for value in values.split(","))


@lru_cache(maxsize=1 << 14)
def _operand(text: str) -> s.Operand:
    text = "".join(text.split())
    if text.startswith(("{", "(")):
        return tuple(_operand(part) for part in text[1:-1].split(",") if part)
    if match := re.fullmatch(rf"\[({_NAME}),\{{(.*)\}}\]", text):
        return s.Box(s.Name(match[1]), tuple(map(_operand, match[2].split(","))))
    if text.startswith("["):
        if isinstance(base := _operand(text[1:-1]), s.Name | int):
            return s.Address(base)
    elif "|" in text:
        return tuple(map(_operand, text.split("|")))
    elif match := _NAMED.fullmatch(text):
        return s.Name(match[2], _integer(match[3] or "0"), bool(match[1]))
    elif re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", text):
        return s.FloatBits(int(text[2:], 16), len(text) // 2 - 1)
    elif re.fullmatch(r"-?\d+(\.\d*([eE][-+]?\d+)?|[eE][-+]?\d+)", text):
        return s.FloatBits(int.from_bytes(struct.pack("<d", float(text)), "little"), 8)
    elif re.fullmatch(r"-?\d\w*", text):
        return _integer(text)
    raise ValueError(f"cannot read the operand {text!r}")


def _integer(text: str) -> int:
    text = text.removesuffix("U")
    try:
        return int(text, 8 if re.fullmatch(r"-?0\d+", text) else 0)
    except ValueError:
        raise ValueError(f"cannot read the number {text!r}") from None
