"""Reading a TOML file so that every complaint names a key and points at its line."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from tilewright.errors import Error, ParseError, Place
from tilewright.schedule.named_checks import suggestion

T = TypeVar("T")
KeyPath = tuple[str | int, ...]

_KINDS = {str: "a string", bool: "true or false", list: "a list", dict: "a table"}
_MAX_NUMBER = 1e18
_MIN_RATE = 1e-9


class Table:
    """A TOML table at `path` in the text of `file`."""

    def __init__(self, values: dict[str, Any], file: str, text: str, path: KeyPath = ()):
        self.values = values
        self.file = file
        self.text = text
        self.path = path

    @staticmethod
    def parse(text: str, file: str) -> Table:
        try:
            return Table(tomllib.loads(text), file, text)
        except (ValueError, RecursionError) as error:
            found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error), re.S)
            last = Place(file, text.rstrip().count("\n") + 1, 1)
            place = Place(file, int(found[2]), int(found[3])) if found else last
            message = f"this is not TOML: {found[1] if found else error}"
            raise ParseError(message, place).quoting(file, text) from None

    def error(self, key: str, cause: str) -> ParseError:
        path = (*self.path, key)
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        place = _find(self.text, self.file, path if key in self.values else self.path)
        return ParseError(f"{name[1:]}: {cause}", place).quoting(self.file, self.text)

    @contextmanager
    def blaming(self, key: str) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self.error(key, error.message) from None

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"unknown key; {suggestion(key, keys)}")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        """The value of a key, which must be there unless it has a default."""
        value = self.values.get(key, default)
        if value is None:
            raise self.error(key, "this key is missing")
        if not isinstance(value, kind):
            raise self.error(key, f"expected {_KINDS[kind]}, not {value!r}")
        return value

    def choice(self, key: str, options: Sequence[str]) -> str:
        """One of `options`, by default the first."""
        value = self.get(key, str, options[0])
        if value not in options:
            raise self.error(key, f"unknown value '{value}'; {suggestion(value, options)}")
        return value

    def number(self, key: str, default: float, *, allow_zero: bool) -> float:
        value = self.values.get(key, default)
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise self.error(key, f"expected a number, not {value!r}")
        if value < 0 or (value == 0 and not allow_zero):
            cause = "cannot be negative" if allow_zero else "must be positive"
            raise self.error(key, f"{cause}, but is {value}")
        if value > _MAX_NUMBER or math.isnan(value) or 0 < value < _MIN_RATE:
            raise self.error(key, f"must lie between {_MIN_RATE} and {_MAX_NUMBER}, but is {value}")
        return value

    def strings(self, key: str) -> tuple[str, ...]:
        """A list of strings; a lone string stands for a list of one."""
        value = self.values.get(key, [])
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) for item in items):
            raise self.error(key, f"expected a list of strings, not {value!r}")
        return tuple(items)

    def tables(self, key: str) -> list[Table]:
        items = self.values.get(key)
        if not isinstance(items, list) or not items or not all(type(i) is dict for i in items):
            header = ".".join(part for part in (*self.path, key) if isinstance(part, str))
            raise self.error(key, f"expected one or more tables, each headed [[{header}]]")
        return [
            Table(item, self.file, self.text, (*self.path, key, position))
            for position, item in enumerate(items)
        ]


def _find(text: str, file: str, path: KeyPath) -> Place:
    """Where a key is defined. tomllib keeps no places, so read ever more lines until it appears."""
    lines = text.split("\n")
    for number in range(1, len(lines) + 1):
        head = "\n".join(lines[:number])
        if any(_defines(head + closer, path) for closer in ("", "\n]")):
            key = path[-1] if path and isinstance(path[-1], str) else r"\S"
            word = re.search(key if key == r"\S" else rf"\b{re.escape(key)}\b", lines[number - 1])
            return Place(file, number, word.start() + 1 if word else 1)
    return Place(file, 1, 1)


def _defines(text: str, path: KeyPath) -> bool:
    try:
        value: Any = tomllib.loads(text)
        for part in path:
            value = value[part]
    except (ValueError, LookupError):
        return False
    return True
