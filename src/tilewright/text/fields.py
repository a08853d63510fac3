"""The kinds of attribute that ops declare, each with the short text it has inside a format."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tilewright.affine import AffineMap
from tilewright.errors import ParseError
from tilewright.ir import attributes as a
from tilewright.ir import types as t
from tilewright.ir.definition import Field
from tilewright.ir.spelling import name_text, number_text, quoted
from tilewright.text.attribute_parser import RESPELLINGS
from tilewright.text.parser import Parser
from tilewright.text.printer import Printer


@dataclass(frozen=True)
class TextField(Field):
    parse: Callable[[Parser], a.Attribute] = Parser.attribute
    print: Callable[[Printer, a.Attribute], str] = Printer.attribute
    starts: Callable[[Parser], bool] = lambda p: True  # whether the current token can begin one

    def maybe(self, default: a.Attribute = None) -> Self:
        """The same, but it may be left out."""
        return replace(self, optional=True, default=default)


def _instance(*classes: type) -> Callable[[a.Attribute], bool]:
    return lambda value: isinstance(value, classes)


def number(type: t.Type) -> TextField:
    return TextField(
        f"{type} attribute",
        lambda value: isinstance(value, a.IntegerAttr | a.FloatAttr) and value.type == type,
        parse=lambda p: p.number(type),
        print=lambda _, value: number_text(value),
    )


def array_of(item: TextField, description: str) -> TextField:
    return TextField(
        description, lambda value: isinstance(value, tuple) and all(map(item.accepts, value))
    )


def integers(element: t.Type) -> TextField:
    """A dense array, written `[1, 2]`."""
    return TextField(
        f"{element} dense array attribute",
        lambda value: isinstance(value, a.DenseArray) and value.element == element,
        parse=lambda p: a.DenseArray(tuple(p.enclosed("[]", p.size)), element),
        print=lambda _, value: str(list(value.values)),
        starts=lambda p: p.token == "[",
    )


def _one_of(p: Parser, cases: Sequence[str]) -> str:
    start, word = p.start, p.name()
    if word not in cases:
        raise p.error(f"expected one of {', '.join(cases)}, but found '{word}'", start)
    return word


def keyword(cases: Sequence[str], type: t.Type = t.I64) -> TextField:
    """An enumeration that is held as a number and written as a word."""
    return TextField(
        f"one of {', '.join(cases)}",
        lambda value: number(type).accepts(value) and 0 <= value.value < len(cases),
        parse=lambda p: a.IntegerAttr(cases.index(_one_of(p, cases)), type),
        print=lambda _, value: cases[value.value],
        starts=lambda p: p.token in cases,
    )


def enumeration(
    name: str, cases: Sequence[str], separator: str | None = None, every: str | None = None
) -> TextField:
    """`#name<case>`, written `<case>`.

    With a separator it is a set of flags, whose first case is the empty set and `every` the full.
    """
    flags = [case for case in cases[1:] if case != every]

    def respell(body: str) -> str:
        words = [word.strip() for word in (body.split(",") if separator else [body])]
        for word in words:
            if word not in cases:
                raise ParseError(f"expected one of {', '.join(cases)}, but found '{word[:40]}'")
        if not separator:
            return words[0]
        chosen = [flag for flag in flags if flag in words or every in words]
        return every if every and chosen == flags else separator.join(chosen) or cases[0]

    def accepts(value: a.Attribute) -> bool:
        return isinstance(value, a.DialectAttr) and value.name == name and value.type is None

    def parse(p: Parser) -> a.Attribute:
        if p.kind == "hash":
            return p.attribute()
        start, body = p.start, p.bracketed_text()
        return a.DialectAttr(name, p.located(start, lambda: respell(body)))

    RESPELLINGS[name] = respell
    return TextField(
        f"#{name}<...> of {', '.join(cases)}",
        accepts,
        parse=parse,
        print=lambda _, value: f"<{value.body}>",
        starts=lambda p: p.token == "<" or p.kind == "hash",
    )


ANY = TextField("any attribute", lambda _: True)
UNIT = TextField("unit attribute", lambda value: value is a.UNIT, optional=True)
BOOL = TextField("bool attribute", number(t.I1).accepts)
I64 = number(t.I64)
ALIGNMENT = TextField(
    "64-bit signless integer attribute whose value is a power of two",
    lambda value: I64.accepts(value) and value.value > 0 and value.value.bit_count() == 1,
).maybe()
INTEGERS = integers(t.I64)
STRING = TextField(
    "string attribute",
    _instance(str),
    parse=Parser.string,
    print=lambda _, value: quoted(value),
    starts=lambda p: p.kind == "string",
)
SYMBOL_NAME = TextField(
    "string attribute",
    _instance(str),
    parse=Parser.symbol,
    print=lambda _, value: f"@{name_text(value)}",
    starts=lambda p: p.kind == "symbol",
)
SYMBOL = TextField("symbol reference", _instance(a.SymbolRef), parse=Parser.symbol_reference)
TYPE = TextField("type attribute", _instance(t.Type), parse=Parser.type)
MAP = TextField("affine map attribute", _instance(AffineMap))
MAPS = array_of(MAP, "array of affine maps")
DICTIONARIES = array_of(TextField("", _instance(a.DictAttr)), "array of dictionaries")
ELEMENTS = TextField("dense elements attribute", _instance(a.DenseElements, a.DenseResource))
TYPED = TextField(
    "integer, float or elements attribute",
    _instance(a.IntegerAttr, a.FloatAttr, a.DenseElements, a.DenseResource),
)
