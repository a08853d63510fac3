"""Reading the text of an affine map, such as `(i, j)[n] -> (i * 2 + j, n)`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from tilewright.affine.expr import Const, Dim, Expr, Kind, Symbol, combine
from tilewright.affine.map import AffineMap
from tilewright.errors import ParseError

T = TypeVar("T")

_TOKEN = re.compile(r"(?:\s|//[^\n]*)*+(0x[0-9a-fA-F]+|[0-9]+|[A-Za-z_][\w$.]*|->|.|\Z)", re.S)
_PRODUCTS = {kind.value: kind for kind in Kind if kind is not Kind.ADD}
_MAX_TERMS = 200  # in one expression; keeps recursion over expressions within Python's stack


class AffineSyntaxError(ParseError):
    """Bad affine text. `offset` is where in the text the fault lies."""

    def __init__(self, message: str, offset: int = 0):
        super().__init__(message)
        self.offset = offset


def parse_map(text: str) -> AffineMap:
    """The map that is the whole of `text`, with or without `affine_map<...>` around it."""
    reader = _Reader(text, 0)
    wrapped = reader.accept("affine_map")
    if wrapped:
        reader.expect("<")
    result = reader.affine_map()
    if wrapped:
        reader.expect(">")
    if reader.token:
        raise reader.error(f"unexpected '{reader.token}' after the affine map")
    return result


def scan_map(text: str, start: int) -> tuple[AffineMap, int]:
    """The map that begins at `start`, and the offset of the token after it."""
    reader = _Reader(text, start)
    return reader.affine_map(), reader.start


class _Reader:
    def __init__(self, text: str, start: int):
        self.text = text
        self.start = self.end = start
        self.token = ""
        self.names: dict[str, Expr] = {}
        self.terms = 0
        self.advance()

    def advance(self) -> str:
        taken = self.token
        match = _TOKEN.match(self.text, self.end)
        assert match
        self.token = match[1]
        self.start, self.end = match.span(1)
        return taken

    def error(self, message: str) -> AffineSyntaxError:
        return AffineSyntaxError(message, self.start)

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(f"expected '{token}' in affine map")

    def items(self, opener: str, item: Callable[[int], T], closer: str) -> list[T]:
        self.expect(opener)
        found: list[T] = []
        while not self.accept(closer):
            if found and not self.accept(","):
                raise self.error(f"expected ',' or '{closer}' in affine map")
            self.terms = 0
            found.append(item(len(found)))
        return found

    def declare(self, meaning: Expr) -> None:
        if not re.match("[A-Za-z_]", self.token):
            raise self.error("expected bare identifier")
        if self.token in self.names:
            raise self.error(f"redefinition of identifier '{self.token}'")
        self.names[self.advance()] = meaning

    def affine_map(self) -> AffineMap:
        dims = self.items("(", lambda i: self.declare(Dim(i)), ")")
        symbols = []
        if self.token == "[":
            symbols = self.items("[", lambda i: self.declare(Symbol(i)), "]")
        self.expect("->")
        results = self.items("(", lambda _: self.result(), ")")
        return AffineMap(len(dims), tuple(results), len(symbols))

    def result(self) -> Expr:
        start, expr = self.start, self.sum()
        constants = (part.value for part in expr.walk() if isinstance(part, Const))
        if not all(-(2**63) <= value < 2**63 for value in constants):
            raise AffineSyntaxError("constant too large for index", start)
        return expr

    def sum(self) -> Expr:
        total = self.product()
        while self.token in ("+", "-"):
            total = total + self.product() if self.advance() == "+" else total - self.product()
        return total

    def product(self) -> Expr:
        lhs = self.atom()
        while self.token in _PRODUCTS:
            where = self.start
            kind = _PRODUCTS[self.advance()]
            rhs = self.atom()
            if rhs.dims and (kind is not Kind.MUL or lhs.dims):
                side = "one operand" if kind is Kind.MUL else "the right operand"
                raise AffineSyntaxError(
                    f"non-affine expression: {side} of '{kind.value}' "
                    "has to be either a constant or symbolic",
                    where,
                )
            lhs = combine(kind, lhs, rhs)
        return lhs

    def atom(self) -> Expr:
        self.terms += 1
        if self.terms > _MAX_TERMS:
            raise self.error(f"affine expression has more than {_MAX_TERMS} terms")
        if self.accept("-"):
            return -self.atom()
        if self.accept("("):
            inner = self.sum()
            self.expect(")")
            return inner
        if self.token in self.names:
            return self.names[self.advance()]
        if re.match("[0-9]", self.token):
            base = 16 if self.token.startswith("0x") else 10
            if len(self.token) > 40 or int(self.token, base) > 2**63:  # it may be negated
                raise self.error("constant too large for index")
            return Const(int(self.advance(), base))
        if re.match("[A-Za-z_]", self.token):
            raise self.error(f"use of undeclared identifier '{self.token}'")
        raise self.error("expected affine expression")
