"""The affine dialect's ways of writing a map together with its operands, and its integer sets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from tilewright.affine import AffineMap, Expr, parse_map
from tilewright.errors import ParseError
from tilewright.ir import Value
from tilewright.ir.attributes import Attribute, VerbatimAttr
from tilewright.text.parser import Parser, Use
from tilewright.text.printer import Printer

_SET = re.compile(r"affine_set<([^:]*):\s*\((.*)\)\s*>", re.DOTALL)
_CONSTRAINT = re.compile(r"(.*?)(>=|<=|==)(.*)", re.DOTALL)


@dataclass(frozen=True)
class IntegerSet:
    """The points at which each result of `map` is zero, if an equality, or else not negative."""

    map: AffineMap
    equalities: tuple[bool, ...]

    def attribute(self) -> VerbatimAttr:
        head = str(self.map).partition(" -> ")[0]
        pairs = zip(self.map.results, self.equalities)
        listed = ", ".join(f"{expr} {'==' if equal else '>='} 0" for expr, equal in pairs)
        return VerbatimAttr(f"affine_set<{head} : ({listed})>")


@cache
def integer_set(attribute: Attribute) -> IntegerSet | None:
    """None for an attribute that is not a well-formed set."""
    match = _SET.fullmatch(attribute.text) if isinstance(attribute, VerbatimAttr) else None
    if match is None:
        return None
    found = [_CONSTRAINT.fullmatch(text) for text in (match[2].strip() or "0 == 0").split(",")]
    parts = [each.groups() for each in found if each]
    sides = (f"({b}) - ({a})" if sign == "<=" else f"({a}) - ({b})" for a, sign, b in parts)
    try:
        map = parse_map(f"{match[1]} -> ({', '.join(sides)})")
    except ParseError:
        return None
    return IntegerSet(map, tuple(sign == "==" for _, sign, _ in parts)) if all(found) else None


def parse_operands(p: Parser, map: AffineMap) -> list[Use]:
    """`(%dims)[%symbols]`."""
    start, dims = p.start, p.enclosed("()", p.use)
    symbols = p.enclosed("[]", p.use) if p.token == "[" else []
    if (len(dims), len(symbols)) != (map.num_dims, map.num_symbols):
        raise p.error("operand count and affine map dimension and symbol count must match", start)
    return dims + symbols


def operands_text(p: Printer, map: AffineMap, operands: Sequence[Value]) -> str:
    dims, symbols = p.values(operands[: map.num_dims]), p.values(operands[map.num_dims :])
    return f"({dims})[{symbols}]" if symbols else f"({dims})"


@dataclass
class Expressions:
    """Reads expressions of values, such as `%i + symbol(%n) * 2`, into one map."""

    p: Parser
    texts: list[str] = field(default_factory=list)
    dims: list[Use] = field(default_factory=list)
    symbols: list[Use] = field(default_factory=list)
    names: dict[tuple[str, int], str] = field(default_factory=dict)

    def read(self) -> None:
        p, depth, words = self.p, 0, []
        while p.kind != "end" and (depth or p.token not in (",", ")", "]")):
            if p.accept("symbol"):
                p.expect("(")
                words.append(self._name(p.use(), "s", self.symbols))
                p.expect(")")
            elif p.kind == "value":
                words.append(self._name(p.use(), "d", self.dims))
            elif p.kind == "integer" or p.token in (*"+-*()", "mod", "floordiv", "ceildiv"):
                depth += (p.token == "(") - (p.token == ")")
                words.append(p.advance())
            else:
                raise p.expected("an affine expression")
        self.texts.append(" ".join(words))

    def _name(self, use: Use, letter: str, uses: list[Use]) -> str:
        if use[:2] not in self.names:
            self.names[use[:2]] = f"{letter}{len(uses)}"
            uses.append(use)
        return self.names[use[:2]]

    def finish(self, start: int) -> tuple[AffineMap, list[Use]]:
        dims = ", ".join(f"d{i}" for i in range(len(self.dims)))
        symbols = ", ".join(f"s{i}" for i in range(len(self.symbols)))
        try:
            map = parse_map(f"({dims})[{symbols}] -> ({', '.join(self.texts)})")
        except ParseError as error:
            raise self.p.error(error.message, start) from None
        return map, self.dims + self.symbols


def expressions_text(
    p: Printer, results: Sequence[Expr], num_dims: int, operands: Sequence[Value]
) -> str:
    def name(match: re.Match[str]) -> str:
        if match[1] == "d":
            return p.value(operands[int(match[2])])
        return f"symbol({p.value(operands[num_dims + int(match[2])])})"

    return re.sub(r"\b([ds])(\d+)", name, ", ".join(map(str, results)))
