"""Reading layouts from Triton's IR: one attribute, one type, or a whole dump."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from tilewright.errors import ArgumentError, Error, ParseError, Place, UnsupportedError
from tilewright.files import normalise_text
from tilewright.layout.encodings import Encoding
from tilewright.layout.linear import LinearLayout
from tilewright.layout.tiling import Shape

_DIALECTS = r"(?:ttg|ttng|triton_gpu)"
_ATTRIBUTE = re.compile(rf"#{_DIALECTS}\.(\w+)\s*<")
_DEFINITION = re.compile(rf"#([\w$]+)\s*=\s*(?=#{_DIALECTS}\.\w+\s*<)")
_TYPE = re.compile(
    r"\b(?:tensor|memdesc)<\s*((?:\d{1,18}x)+)(!tt\.ptr<[^<>]*>|\w+)\s*,\s*(?=#)",
)
_ALLOCATION = re.compile(r"\s*,\s*#[\w.]+(?:\s*,\s*mutable)?\s*,\s*((?:\d{1,18}x)*\d{1,18})\s*>")
_DERIVED = re.compile(rf"#{_DIALECTS}\.(slice|dot_op)<{{\w+ = (\d+), parent = (#[\w$]+)[,}}]")
_ALIAS = re.compile(r"#([\w$]+)")
_NAME = re.compile(r"\w+")
_NUMBER = re.compile(r"-?\d{1,18}\b")
_SPACE = re.compile(r"\s*")
_COMMENT = re.compile(r'("[^"\n]*")|//.*')
_DEEPEST = 32


@dataclass(frozen=True)
class Found:
    """A layout in a dump. Types give it `bits`, and the `shapes` that it is used with."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    bits: int | None
    layout: LinearLayout

    @property
    def title(self) -> str:
        return f"{self.name} [{'x'.join(map(str, self.layout.shape))}]"


@dataclass(frozen=True)
class _Use:
    name: str
    position: int
    shape: tuple[int, ...] | None = None
    element: str = ""

    @property
    def is_integer(self) -> bool:
        """Indices and masks share a layout with the data, whose element size is the one to use."""
        return re.fullmatch(r"i\d+", self.element) is not None


def parse_layout(text: str, shape: Shape = None) -> LinearLayout:
    """The layout in a `#ttg.` attribute, or in a tensor or memdesc type that has one.

    Definitions such as `#mma = #ttg.nvidia_mma<...>` may come first; the last type, attribute or
    definition counts. `shape` replaces the type's. With neither, the shape is the layout's tile.
    """
    return Dump(text).last(shape).layout


def parse_layouts(text: str) -> dict[str, LinearLayout]:
    """Every linear layout in an IR dump, at each shape it is used with, as {"#mma [64x64]": ...}.

    Types with no linear layout, such as padded memory, are left out.
    """
    return {found.title: found.layout for found in Dump(text).every()}


class Dump:
    """The layouts in some IR. Attributes are read only when they are asked for."""

    def __init__(self, text: str, file: str = "<layout>"):
        if not isinstance(text, str):
            raise ArgumentError(f"expected the text of a layout, not {type(text).__name__}")
        self._source = normalise_text(text)
        self._text = _COMMENT.sub(lambda m: m[1] or " " * len(m[0]), self._source)
        self._file = file
        self._position = 0
        self._aliases = {m[1]: m.end() for m in _DEFINITION.finditer(self._text)}
        self.skipped: dict[str, Error] = {}  # by `every`: uses that have no linear layout, and why

    def last(self, shape: Shape = None) -> Found:
        uses = self._uses()
        if not uses:
            raise self._error("expected a layout such as #ttg.blocked<{...}>", 0)
        return self._build(uses[-1], shape)

    def every(self, shape: Shape = None) -> list[Found]:
        """Each distinct layout. `shape` replaces the shapes of its rank."""
        found: dict[tuple[str, LinearLayout], Found] = {}
        seen = set()
        for use in sorted(self._uses(), key=lambda use: use.is_integer):
            key = self._text[use.position : self._end(use.position)], use.name, use.shape
            if key in seen:
                continue
            seen.add(key)
            try:
                entry = self._build(
                    use, shape if len(shape or ()) == len(use.shape or shape or ()) else None
                )
            except Error as error:
                self.skipped[use.name] = error
            else:
                found.setdefault((entry.name, entry.layout), entry)
        return _distinctly_named(list(found.values())) or [self.last(shape)]

    def alias(self, name: str, shape: Shape = None) -> Found:
        """The layout `#name`, at `shape` or else at the largest shape that it is used with."""
        if name not in self._aliases:
            known = ", ".join(f"#{alias}" for alias in self._aliases) or "none"
            raise ArgumentError(f"{self._file} does not define #{name}; its layouts are: {known}")
        uses = [use for use in self._typed_uses() if use.name == f"#{name}"]
        uses.sort(key=lambda u: (u.shape != tuple(shape or ()), -prod(u.shape or ()), u.is_integer))
        found = self._build(uses[0] if uses else _Use(f"#{name}", self._aliases[name]), shape)
        return replace(found, shapes=tuple(use.shape for use in uses if use.shape))

    def _uses(self) -> list[_Use]:
        return list(self._typed_uses()) or list(self._bare_uses())

    def _end(self, position: int) -> int:
        try:
            self._read(position)
        except UnsupportedError:
            return position
        return self._position

    def _typed_uses(self) -> Iterator[_Use]:
        for match in _TYPE.finditer(self._text):
            # A view into an allocation has the layout of the whole, whose shape ends its type.
            whole = _ALLOCATION.match(self._text, self._end(match.end()))
            shape = tuple(map(int, (whole or match)[1].rstrip("x").split("x")))
            yield _Use(self._name_at(match.end()), match.end(), shape, match[2])

    def _bare_uses(self) -> Iterator[_Use]:
        """Attributes that are inside no other."""
        names = {position: f"#{name}" for name, position in self._aliases.items()}
        end = 0
        while match := _ATTRIBUTE.search(self._text, end):
            use = _Use(names.get(match.start()) or self._name_at(match.start()), match.start())
            end = max(self._end(use.position), match.end())
            yield use
        if match := re.search(r"#[\w$]+\s*\Z", self._text[end:]):
            yield _Use(match[0].strip(), end + match.start())

    def _name_at(self, position: int) -> str:
        if match := _DERIVED.match(self._text, position):
            part = f"without dim{match[2]}" if match[1] == "slice" else f"operand {match[2]}"
            return f"{match[3]} {part}"
        if match := _ATTRIBUTE.match(self._text, position):
            return match[1]
        match = _ALIAS.match(self._text, position)
        return match[0] if match else "layout"

    def _build(self, use: _Use, shape: Shape) -> Found:
        encoding = self._read(use.position)
        with self._located(use.position):
            layout = encoding.layout(use.shape if shape is None else shape)
        return Found(
            use.name, (layout.shape,) if use.shape else (), _element_bits(use.element), layout
        )

    @contextmanager
    def _located(self, position: int) -> Iterator[None]:
        try:
            yield
        except Error as error:
            kind = UnsupportedError if isinstance(error, UnsupportedError) else ParseError
            raise self._error(error.message, position, kind) from None

    def _error(self, message: str, position: int, kind: type[Error] = ParseError) -> Error:
        line = self._text.count("\n", 0, position) + 1
        column = position - self._text.rfind("\n", 0, position)
        return kind(message, Place(self._file, line, column)).quoting(self._file, self._source)

    # The grammar of an attribute

    def _read(self, position: int, depth: int = 0) -> Encoding:
        self._position = position
        if match := self._take(_ATTRIBUTE):
            if match[1] == "padded_shared" or match[0].startswith("#ttng"):
                with self._located(position):
                    Encoding(match[1], {}).layout(None)  # explains why it has no layout
            fields = self._fields("}", depth) if self._accept("{") else {}
            self._accept(",")
            return Encoding(match[1], fields | self._fields(">", depth))
        match = self._take(_ALIAS)
        if not match:
            raise self._error("expected a layout", position)
        if match[1] not in self._aliases:
            raise self._error(
                f"{match[0]} is not defined; paste its line `{match[0]} = #ttg...` too", position
            )
        encoding = self._read(self._aliases[match[1]], depth)
        self._position = match.end()
        return encoding

    def _fields(self, closer: str, depth: int) -> dict[str, Any]:
        fields = {}
        for _ in self._entries(closer):
            name = self._take(_NAME)
            if not name or not self._accept("="):
                raise self._error(f"expected `name = value` or `{closer}`", self._position)
            fields[name[0]] = self._value(depth + 1)
        return fields

    def _entries(self, closer: str) -> Iterator[None]:
        while not self._accept(closer):
            yield
            if self._accept(closer):
                return
            if not self._accept(","):
                raise self._error(f"expected `,` or `{closer}`", self._position)

    def _value(self, depth: int) -> Any:
        if depth > _DEEPEST:
            raise self._error("the layout nests too deeply, or contains itself", self._position)
        if self._accept("["):
            return [self._value(depth + 1) for _ in self._entries("]")]
        if self._accept("{"):
            return self._fields("}", depth)
        if self._text.startswith("#", self._position):
            return self._read(self._position, depth)
        if number := self._take(_NUMBER):
            return int(number[0])
        for word, value in ("true", True), ("false", False):
            if self._accept(word):
                return value
        raise self._error("expected a number, a list, true, false or a layout", self._position)

    def _skip_space(self) -> None:
        if space := _SPACE.match(self._text, self._position):
            self._position = space.end()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._skip_space()
        if match := pattern.match(self._text, self._position):
            self._position = match.end()
        return match

    def _accept(self, text: str) -> bool:
        self._skip_space()
        if found := self._text.startswith(text, self._position):
            self._position += len(text)
        return found


def _element_bits(element: str) -> int | None:
    """The size of a type such as f16 or f8E5M2. Pointers give the size of what they point at."""
    match = re.search(r"\d+", element)
    return {"tf32": 32, "i1": 8}.get(element, int(match[0]) if match else None)


def _distinctly_named(entries: list[Found]) -> list[Found]:
    """Inline attributes of one kind and shape get a number."""
    counts: dict[str, int] = {}
    named = []
    for entry in entries:
        count = counts[entry.title] = counts.get(entry.title, 0) + 1
        name = entry.name if count == 1 else f"{entry.name} ({count})"
        named.append(replace(entry, name=name))
    return named
