"""Reading types and attributes."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from tilewright.affine import AffineMap, AffineSyntaxError, scan_map
from tilewright.errors import Error
from tilewright.ir import attributes as a
from tilewright.ir import types as t
from tilewright.ir.definition import DIALECTS
from tilewright.ir.spelling import Speller
from tilewright.text import dense
from tilewright.text.lexer import Lexer
from tilewright.text.lowering_advice import lowering_advice

T = TypeVar("T")

_INTEGER_TYPE = re.compile(r"([su]?)i([0-9]{1,7})")
_SIZE = re.compile(r"\s*(?:([0-9]{1,19})|(\?)|\[\s*([0-9]{1,19})\s*\])\s*x")
_UNRANKED = re.compile(r"\s*\*\s*x")
_PLAIN_SHAPED = re.compile(r"(?:tensor|memref|vector)<[\w?]+>")
_PLAIN_TYPES = re.compile(r"\w++<[\w?]++>(?:, \w++<[\w?]++>)++(?=\))")
_FLAT_DICTIONARY = re.compile(r"\{[^{}\n]{0,400}\}")
_FLAT_LIST = re.compile(r"\[(?:[^\[\]\n]{1,100}+|\[[^\[\]\n]{0,100}+\]){0,20}+\]")
_ALIAS_USE = re.compile(r'"(?:[^"\\]|\\.)*"|[#!][A-Za-z_$][\w$\-]*(?![\w$\-.<])')
_TYPE_WORDS = {"tensor", "memref", "vector", "complex", "tuple"}
_MAX_EXPANSION = 1 << 22  # characters that one alias may stand for, large literals aside
_MAX_GROWTH = 256  # how many times its own length a file's aliases may add to it, beyond that
_MAX_RANK = 1024  # that is read. Many checks of an op take time that grows faster than its rank

RESPELLINGS: dict[str, Callable[[str], str]] = {}
"""For the dialect attributes that we understand: checks a body, and gives its one spelling."""

READERS: dict[str, Callable[[AttributeParser], a.Attribute]] = {}
"""For dialect types and attributes that hold others, by `!name` or `#name`: reads what follows."""


class AttributeParser(Lexer):
    def __init__(self, text: str, file: str, first_line: int = 1, any_dialect: bool = True):
        super().__init__(text, file, first_line)
        self.any_dialect = any_dialect  # keep attributes and types of unknown dialects as text
        self.aliases: dict[str, a.Attribute] = {}
        self.resources: dict[str, a.Resource] = {}
        self._alias_costs: dict[str, tuple[int, int, int]] = {}  # length, literals' bytes, depth
        self._alias_texts: dict[str, str] = {}
        self._expansion = self._literals = self._deepest = 0
        self._allowance = 16 * _MAX_EXPANSION + _MAX_GROWTH * len(text)
        self._remembered: dict[tuple[str, str], tuple[Any, int]] = {}  # with its aliases' length
        self._in_alias = False
        self._known_types: dict[str, t.Type] = {
            **t.FLOAT_TYPES,
            "index": t.INDEX,
            "none": t.NoneType(),
        }

    def define_alias(self) -> None:
        """`#name = attribute` or `!name = type`, with the name current."""
        start, name = self.start, self.advance()
        self.check_alias_name(name, start)
        self.expect("=")
        self._expansion = self._literals = self._deepest = 0
        self._in_alias = True
        self.aliases[name] = self.type() if name[0] == "!" else self.attribute()
        self._in_alias = False
        if self._expansion > _MAX_EXPANSION:
            raise self.error(f"alias '{name}' expands to too much text", start)
        own = self.previous_end - start
        length = min(own, 1000) + self._expansion
        self._alias_costs[name] = (length, own + self._literals, self._deepest + 1)

    def check_alias_name(self, name: str, start: int) -> None:
        if name in self.aliases:
            raise self.error(f"redefinition of alias '{name}'", start)
        if "." in name:
            raise self.error("names with a '.' are reserved for dialect-defined names", start)

    def enter(self) -> None:
        super().enter()
        self._deepest = max(self._deepest, self.depth)

    def _alias(self, name: str, start: int) -> a.Attribute:
        if name not in self.aliases:
            raise self.error(f"undefined symbol alias id '{name[1:]}'", start)
        length, literals, depth = self._alias_costs[name]
        self._literals += literals
        self._expansion += length
        self._spend(length, start)
        self.depth += depth - 1
        self.enter()
        self.depth -= depth
        return self.aliases[name]

    def _spend(self, length: int, start: int) -> None:
        self._allowance -= length
        if self._allowance < 0:
            raise self.error("the aliases of this file expand to too much text", start)

    def _dialect_item(self) -> tuple[str, str | None] | None:
        """The name and body of `#dialect.name<body>` or `!dialect<body>`; None for an alias."""
        has_body = self.text.startswith("<", self.end)
        if "." not in self.token and not has_body:
            return None
        start, name = self.start, self.advance()[1:]
        dialect = name.partition(".")[0]
        if not self.any_dialect and dialect not in DIALECTS and dialect != "transform":
            raise self.error(
                f"dialect '{dialect}' is not registered; "
                "pass --allow-unregistered-dialect to keep its types and attributes as text"
                + lowering_advice(name),
                start,
            )
        return name, self.without_aliases(self.bracketed_text(), start) if has_body else None

    def without_aliases(self, text: str, start: int) -> str:
        """Text from `start` that is kept unread, with its aliases written out."""

        def expand(match: re.Match[str]) -> str:
            if match[0] not in self.aliases:
                return match[0]
            value = self._alias(alias := match[0], start)
            self._spend(self._alias_costs[alias][1], start)
            if alias not in self._alias_texts:
                self._alias_texts[alias] = Speller().attribute(value)
            return self._alias_texts[alias]

        return _ALIAS_USE.sub(expand, text)

    def remembered(self, what: str, pattern: re.Pattern[str], read: Callable[[], T]) -> T:
        """Reads an immutable `what`, unless `pattern` finds the very text of an earlier one.

        The body of an alias is always read, since its depth and its size are being measured.
        """
        match = None if self._in_alias else pattern.match(self.text, self.start)
        if match is None:
            return read()
        if known := self._remembered.get((what, match[0])):
            value: T = known[0]
            self._spend(known[1], self.start)
            self.seek(match.end())
            return value
        allowance, value = self._allowance, read()
        if self.previous_end == match.end():
            self._remembered[what, match[0]] = value, allowance - self._allowance
        return value

    def located(self, start: int, make: Callable[[], T]) -> T:
        """Gives errors that have no place the one at `start`."""
        try:
            return make()
        except Error as error:
            error.place = error.place or self.place(start)
            raise
        except MemoryError:
            raise self.error("cannot read this constant: out of memory", start) from None

    # Types

    @property
    def at_type(self) -> bool:
        if self.kind != "word":
            return self.kind == "bang" or self.token == "("
        word = self.token
        return (
            word in self._known_types or word in _TYPE_WORDS or bool(_INTEGER_TYPE.fullmatch(word))
        )

    def type(self) -> t.Type:
        if known := self._known_types.get(self.token):
            self.advance()
            return known
        plain = _PLAIN_SHAPED.match(self.text, self.start)
        if plain and (known := self._known_types.get(plain[0])):
            self.seek(plain.end())
            return known
        self.enter()
        type = self._new_type()
        self.depth -= 1
        if plain:
            self._known_types[plain[0]] = type
        return type

    def types(self) -> list[t.Type]:
        return list(self.remembered("types", _PLAIN_TYPES, lambda: self.separated(self.type)))

    def result_types(self) -> list[t.Type]:
        """What follows an arrow."""
        return self.enclosed("()", self.type) if self.token == "(" else [self.type()]

    def function_type(self) -> t.FunctionType:
        inputs = self.enclosed("()", self.type)
        self.expect("->")
        return t.FunctionType(tuple(inputs), tuple(self.result_types()))

    def _new_type(self) -> t.Type:
        start, word = self.start, self.token
        if word == "(":
            return self.function_type()
        if word in READERS and self.kind == "bang":
            read: t.Type = READERS[self.advance()](self)
            return read
        if self.kind == "bang":
            if (item := self._dialect_item()) is None:
                type: t.Type = self._alias(self.advance(), start)
                return type
            return t.OpaqueType(item[0] if item[1] is None else f"{item[0]}<{item[1]}>")
        if match := _INTEGER_TYPE.fullmatch(word):
            self._known_types[self.advance()] = t.IntegerType(int(match[2]), match[1])
            return self._known_types[word]
        if word in ("tf32", "f80", "f128"):
            raise self.error(f"type '{word}' is not supported")
        if word not in _TYPE_WORDS:
            raise self.expected("a type")
        self.advance()
        if word == "tuple":
            return t.TupleType(tuple(self.enclosed("<>", self.type)))
        if self.token != "<":
            raise self.expected("'<'")
        type = self._complex_type() if word == "complex" else self._shaped_type(word, start)
        self.expect(">")
        return type

    def _complex_type(self) -> t.Type:
        self.advance()
        start, element = self.start, self.type()
        if not isinstance(element, t.FloatType | t.IntegerType):
            raise self.error("invalid element type for complex", start)
        return t.ComplexType(element)

    def _shaped_type(self, container: str, start: int) -> t.Type:
        offset = self.end
        shape: list[int | None] = []
        scalable: list[int] = []
        if unranked := _UNRANKED.match(self.text, offset):
            offset = unranked.end()
        while not unranked and (match := _SIZE.match(self.text, offset)):
            scalable += [len(shape)] if match[3] else []
            shape.append(None if match[2] else int(match[1] or match[3]))
            if (shape[-1] or 0) >= 2**63:
                raise self.error("invalid dimension", offset)
            if len(shape) > _MAX_RANK:
                raise self.error(f"the rank can be at most {_MAX_RANK}", start)
            offset = match.end()
        self.seek(offset)
        element = self._element_type(container)
        more = self.separated(self.attribute) if container != "vector" and self.accept(",") else []
        if container == "vector":
            if unranked or not all(shape):
                raise self.error("vector types must have positive constant sizes", start)
            return t.VectorType(tuple(shape), element, tuple(scalable))
        if scalable:
            raise self.error("only vector types have scalable sizes", start)
        layout = more.pop(0) if container == "memref" and more and _is_layout(more[0]) else None
        if len(more) > 1 or (unranked and (layout or (more and container == "tensor"))):
            raise self.error(f"unexpected attribute in {container} type", start)
        extra = more[0] if more else None
        if container == "memref" and isinstance(extra, a.IntegerAttr) and extra.value == 0:
            extra = None
        if unranked:
            return t.UnrankedType(container, element, extra)
        if container == "tensor":
            return t.TensorType(tuple(shape), element, extra)
        return t.MemRefType(tuple(shape), element, self._layout(layout, len(shape), start), extra)

    def _element_type(self, container: str) -> t.Type:
        start, element = self.start, self.type()
        allowed: tuple[type, ...] = (t.IntegerType, t.IndexType, t.FloatType, t.OpaqueType)
        allowed += (t.ComplexType, t.VectorType) if container != "vector" else ()
        allowed += (t.MemRefType,) if container == "memref" else ()
        if not isinstance(element, allowed):
            raise self.error(f"invalid {container} element type '{element}'", start)
        return element

    def _layout(self, layout: a.Attribute, rank: int, start: int) -> a.Attribute:
        if layout is None:
            return None
        is_map = isinstance(layout, AffineMap)
        if (layout.num_dims if is_map else len(layout.strides)) != rank:
            raise self.error(f"memref layout does not match the memref's rank, {rank}", start)
        return None if is_map and layout.is_identity else layout

    # Attributes

    def attribute(self, type: t.Type | None = None) -> a.Attribute:
        """With `type`, a number or a dense literal has that type and is not followed by one."""
        self.enter()
        value = self._attribute(type)
        self.depth -= 1
        return value

    def _attribute(self, type: t.Type | None) -> a.Attribute:
        start, kind, token = self.start, self.kind, self.token
        if kind in ("integer", "float") or token == "-":
            return self.number(type)
        if kind == "string":
            text = self.string()
            return a.TypedString(text, self.type()) if not type and self.accept(":") else text
        if kind == "hash":
            if token in READERS:
                return READERS[self.advance()](self)
            if (item := self._dialect_item()) is None:
                return self._alias(self.advance(), start)
            name, body = item
            if name in RESPELLINGS:
                body = self.located(start, lambda: RESPELLINGS[name](body or ""))
            return a.DialectAttr(name, body, self.type() if not type and self.accept(":") else None)
        if kind == "symbol":
            return self.symbol_reference()
        if token == "[":
            return self.remembered("array", _FLAT_LIST, self._array)
        if token == "{":
            return self.remembered("attribute", _FLAT_DICTIONARY, self._dictionary_attribute)
        if token in _KEYWORDS:
            return _KEYWORDS[self.advance()](self, type)
        if self.at_type:
            return self.type()
        raise self.expected("attribute value")

    def symbol_reference(self) -> a.SymbolRef:
        name, nested = self.symbol(), []
        while self.accept("::"):
            nested.append(self.symbol())
        return a.SymbolRef(name, tuple(nested))

    def _array(self) -> tuple[a.Attribute, ...]:
        return tuple(self.enclosed("[]", self.attribute))

    def _dictionary_attribute(self) -> a.DictAttr:
        return a.DictAttr.of(self._entries("{}"))

    def dictionary(self, brackets: str = "{}") -> dict[str, a.Attribute]:
        return dict(self.remembered(brackets, _FLAT_DICTIONARY, lambda: self._entries(brackets)))

    def _entries(self, brackets: str) -> dict[str, a.Attribute]:
        entries: dict[str, a.Attribute] = {}

        def entry() -> None:
            start, key = self.start, self.name()
            if key in entries or not key:
                raise self.error(f"duplicate or empty key '{key}' in dictionary attribute", start)
            entries[key] = self.attribute() if self.accept("=") else a.UNIT

        self.enclosed(brackets, entry)
        return entries

    def number(self, type: t.Type | None = None) -> a.IntegerAttr | a.FloatAttr:
        start, negative = self.start, self.accept("-")
        is_float, is_hex = self.kind == "float", self.token.startswith("0x")
        if negative and self.token == "-":
            raise self.expected("a number")
        value = float(self.advance()) if is_float else self.integer()
        if type is None:
            type = self.type() if self.accept(":") else t.F64 if is_float else t.I64
        if isinstance(value, float):
            if not isinstance(type, t.FloatType):
                raise self.error("floating point value not valid for specified type", start)
            return a.FloatAttr.of(-value if negative else value, type)
        if isinstance(type, t.FloatType):
            if not is_hex or negative:
                raise self.error(
                    "unexpected decimal integer literal for a floating point value; "
                    "add a trailing dot to make the literal a float",
                    start,
                )
            if value >> type.width:
                raise self.error("hexadecimal float constant out of range for type", start)
            return a.FloatAttr(value, type)
        if not isinstance(type, t.IntegerType | t.IndexType):
            raise self.error("integer literal not valid for specified type", start)
        value = -value if negative else value
        if value not in dense.integer_range(type):
            raise self.error("integer constant out of range for attribute", start)
        return a.IntegerAttr.wrapping(value, type)

    def affine_map(self) -> AffineMap:
        """A bare map, with no `affine_map<` before it."""
        try:
            map, end = scan_map(self.text, self.start)
        except AffineSyntaxError as error:
            raise self.error(error.message, error.offset) from None
        self.seek(end)
        return map

    def _affine_map(self, _: t.Type | None) -> AffineMap:
        self.expect("<")
        map = self.affine_map()
        self.expect(">")
        return map

    def _elements_type(self, type: t.Type | None) -> t.ShapedType:
        if type is None:
            self.expect(":")
        start, type = self.start, type or self.type()
        if not isinstance(type, t.ShapedType) or type.static_shape is None:
            raise self.error("elements literal type must be shaped, with a static shape", start)
        return type

    def _dense(self, type: t.Type | None) -> a.DenseElements:
        if self.token != "<":
            raise self.expected("'<'")
        literal = dense.LITERAL.match(self.text, self.end)
        assert literal
        self.seek(literal.end())
        self.expect(">")
        shaped = self._elements_type(type)
        self._literals += len(self.blobs.get(literal[0].strip(), ())) if self.blobs else 0
        return self.located(
            literal.start(), lambda: dense.parse_dense(literal[0], shaped, self.blobs)
        )

    def _dense_resource(self, type: t.Type | None) -> a.DenseResource:
        self.expect("<")
        name = self.name()
        self.expect(">")
        resource = self.resources.setdefault(name, a.Resource(name))
        return a.DenseResource(resource, self._elements_type(type))

    def _dense_array(self, _: t.Type | None) -> a.DenseArray:
        self.expect("<")
        start, element = self.start, self.type()
        if not isinstance(element, t.IntegerType | t.FloatType):
            raise self.error("expected integer or float type", start)
        if element.width % 8 and element.width != 1:
            raise self.error("element type bitwidth must be a multiple of 8", start)

        def item() -> float:
            if element == t.I1 and self.token in ("true", "false"):
                return self.advance() == "true"
            return self.number(element).value

        values = self.separated(item) if self.accept(":") else []
        self.expect(">")
        return a.DenseArray(tuple(values), element)

    def _strided(self, _: t.Type | None) -> t.StridedLayout:
        def size() -> int | None:
            return None if self.accept("?") else self.size()

        self.expect("<")
        strides = self.enclosed("[]", size)
        offset: int | None = 0
        if self.accept(","):
            self.expect("offset", ":")
            offset = size()
        self.expect(">")
        return t.StridedLayout(tuple(strides), offset)

    def _sparse(self, type: t.Type | None) -> a.VerbatimAttr:
        return a.VerbatimAttr(f"sparse<{self.bracketed_text()}>", self._elements_type(type))


def _is_layout(value: a.Attribute) -> bool:
    return isinstance(value, AffineMap | t.StridedLayout)


_KEYWORDS: dict[str, Callable[[AttributeParser, t.Type | None], a.Attribute]] = {
    "true": lambda p, _: a.IntegerAttr(1, t.I1),
    "false": lambda p, _: a.IntegerAttr(0, t.I1),
    "unit": lambda p, _: a.UNIT,
    "affine_map": AttributeParser._affine_map,
    "affine_set": lambda p, _: a.VerbatimAttr(f"affine_set<{p.bracketed_text()}>"),
    "array": AttributeParser._dense_array,
    "dense": AttributeParser._dense,
    "dense_resource": AttributeParser._dense_resource,
    "sparse": AttributeParser._sparse,
    "strided": AttributeParser._strided,
}
