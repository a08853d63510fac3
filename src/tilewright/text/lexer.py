"""Tokens, read one at a time with a single pattern."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import TypeVar

from tilewright.errors import Note, ParseError, Place
from tilewright.text.blobs import Blobs, restored

T = TypeVar("T")

_SPACE = r"\s*+(?://[^\n]*+\s*+)*+"
_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_SUFFIX = r"(?:[0-9]+|[A-Za-z$._\-][\w$.\-]*)"
_TOKEN = re.compile(
    _SPACE
    + rf"""(?:
        (?P<value>%{_SUFFIX})
      | (?P<word>[A-Za-z_][\w$.]*)
      | (?P<mark>->|::|\{{-\#|\#-\}}|[-+*?|:,=<>(){{}}\[\]])
      | (?P<float>[0-9]+\.[0-9]*(?:[eE][-+]?[0-9]+)?)
      | (?P<integer>0x[0-9a-fA-F]+|[0-9]+)
      | (?P<string>{_STRING})
      | (?P<hash>\#{_SUFFIX})
      | (?P<bang>!{_SUFFIX})
      | (?P<block>\^{_SUFFIX})
      | (?P<symbol>@(?:[A-Za-z_][\w$.]*|{_STRING}))
      | (?P<end>\Z)
      | (?P<stray>.)
    )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_BRACKET = re.compile(rf"{_STRING}|->|>=|<=|[<>(){{}}\[\]]")
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPES = {b"n": b"\n", b"t": b"\t", b"\\": b"\\", b'"': b'"'}

MAX_NESTING = 100
"""Of regions, types, attributes and locations together; keeps recursion within Python's stack."""


class Lexer:
    """Holds the current token as `kind`, `token` (its text) and `start`."""

    def __init__(self, text: str, file: str, first_line: int = 1):
        self.text = text
        self.file = file
        self.kind = self.token = ""
        self.start = self.end = self.previous_end = 0
        self.depth = 0
        self.blobs: Blobs = {}
        self._counted, self._line, self._line_start = 0, first_line, 0
        self.advance()

    def advance(self) -> str:
        """Move to the next token, and give the text of the one just left."""
        taken = self.token
        self.previous_end = self.end
        match = _TOKEN.match(self.text, self.end)
        kind = match and match.lastgroup
        assert match and kind
        self.kind, self.token = kind, match[kind]
        self.start, self.end = match.span(kind)
        return taken

    def seek(self, offset: int) -> None:
        self.end = offset
        self.advance()

    def take_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the text that matches at the current token, if any does.

        The commonest runs of tokens are read this way, which saves a match for each.
        """
        if match := pattern.match(self.text, self.start):
            self.end = match.end()
            self.advance()
        return match

    def place(self, offset: int | None = None) -> Place:
        """Counts lines from the last place asked for, which is nearly always close by."""
        offset = self.start if offset is None else offset
        if offset >= self._counted:
            lines = self.text.count("\n", self._counted, offset)
        else:
            lines = -self.text.count("\n", offset, self._counted)
        if lines:
            self._line += lines
            self._line_start = self.text.rfind("\n", 0, offset) + 1
        self._counted = offset
        return Place(self.file, self._line, offset - self._line_start + 1)

    def error(self, message: str, offset: int | None = None, *notes: Note) -> ParseError:
        return ParseError(message, self.place(offset), notes)

    def expected(self, what: str) -> ParseError:
        """Points at the end of the line before, where that is where something is missing."""
        if self.kind == "stray":
            if self.token == '"':
                return self.error("unterminated string")
            name = "" if self.token.isascii() else unicodedata.name(self.token, "").lower()
            return self.error(f"unexpected character {self.token!r}{name and f', a {name}'}")
        on_new_line = self.previous_end and "\n" in self.text[self.previous_end : self.start]
        found = "the end of the file" if self.kind == "end" else f"'{self.token[:40]}'"
        where = self.previous_end if on_new_line else self.start
        return self.error(f"expected {what}, but found {found}", where)

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self.advance()
        return True

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if self.token != token:
                raise self.expected(f"'{token}'")
            self.advance()

    def take(self, kind: str, what: str) -> str:
        if self.kind != kind:
            raise self.expected(what)
        return self.advance()

    def enter(self) -> None:
        """Go one level deeper. `depth -= 1` comes back."""
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"the program is nested more than {MAX_NESTING} levels deep")

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items between commas."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """Any number of items between commas, inside a pair such as `"()"`."""
        self.expect(brackets[0])
        items = [] if self.token == brackets[1] else self.separated(item)
        if not self.accept(brackets[1]):
            raise self.expected(f"',' or '{brackets[1]}'")
        return items

    def integer(self) -> int:
        negative = self.accept("-")
        if self.kind == "integer" and len(self.token) > 1000:
            raise self.error("integer constant is too long")
        digits = self.take("integer", "integer value")
        value = int(digits, 16 if digits.startswith("0x") else 10)
        return -value if negative else value

    def size(self) -> int:
        """An integer that fits in 64 bits."""
        start, value = self.start, self.integer()
        if not -(2**63) <= value < 2**63:
            raise self.error("integer value too large", start)
        return value

    def string(self) -> str:
        start = self.start
        return self._unquote(self.in_full(self.take("string", "string")), start)

    def symbol(self) -> str:
        start = self.start
        name = self.take("symbol", "valid '@'-identifier for symbol name")[1:]
        return self._unquote(name, start) if name.startswith('"') else name

    def name(self) -> str:
        """A bare word or a string."""
        return self.string() if self.kind == "string" else self.take("word", "a name")

    def in_full(self, text: str) -> str:
        return "".join(restored(text, self.blobs)) if self.blobs else text

    def _unquote(self, token: str, start: int) -> str:
        if "\\" not in token:
            return token[1:-1]

        def unescape(match: re.Match[bytes]) -> bytes:
            if len(match[1]) == 2:
                return bytes([int(match[1], 16)])
            if match[1] not in _ESCAPES:
                raise self.error("unknown escape in string literal", start)
            return _ESCAPES[match[1]]

        data = _ESCAPE.sub(unescape, token[1:-1].encode("utf-8", "surrogateescape"))
        return data.decode("utf-8", "surrogateescape")

    def bracketed_text(self) -> str:
        """The raw text between the current `<` and its partner."""
        start, closers = self.start, [">"]
        if self.token != "<":
            raise self.expected("'<'")
        for match in _BRACKET.finditer(self.text, start + 1):
            mark = match[0]
            if closers[-1] == ">" and mark == ">=":
                mark = ">"
            if mark in ("<", "(", "[", "{"):
                closers.append(">)]}"["<([{".index(mark)])
            elif mark in (">", ")", "]", "}"):
                if closers.pop() != mark:
                    raise self.error(f"unbalanced '{mark}'", match.start())
                if not closers:
                    self.seek(match.start() + 1)
                    return self.in_full(self.text[start + 1 : match.start()])
        raise self.error("unbalanced '<'", start)
