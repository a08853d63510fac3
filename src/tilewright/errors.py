"""The errors that users see, and how they are shown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

_EXCERPT_WIDTH = 160


@dataclass(frozen=True, slots=True)
class Place:
    """A position in a source file. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True, slots=True)
class Note:
    """A second place that helps to explain an error."""

    message: str
    place: Place | None = None


class Error(Exception):
    """The base of every error that Tilewright raises.

    `str(error)` is the whole diagnostic: `file:line:col: error: message`, the source line and a
    caret. `message` and `place` hold its parts.
    """

    def __init__(self, message: str, place: Place | None = None, notes: Iterable[Note] = ()):
        super().__init__(message)
        self.message = message
        self.place = place
        self.notes = tuple(notes)
        self._lines: dict[Place, str] = {}

    def quoting(self, file: str, text: str) -> Self:
        """Remember the lines of `text` that this error points at, to show them."""
        for place in (self.place, *(note.place for note in self.notes)):
            if place is not None and place.file == file:
                lines = text.split("\n", min(place.line, len(text)))
                if 0 < place.line <= len(lines):
                    self._lines[place] = lines[place.line - 1]
        return self

    def diagnostic(self) -> str:
        """The text for standard error, which says `error:` even where there is no place."""
        parts = [self._entry("error", self.message, self.place)]
        parts += [self._entry("note", note.message, note.place) for note in self.notes]
        return "\n".join(parts)

    def _entry(self, severity: str, message: str, place: Place | None) -> str:
        if place is None:
            return f"{severity}: {message}"
        head = f"{place}: {severity}: {message}"
        if place not in self._lines:
            return head
        return f"{head}\n{_excerpt(self._lines[place], place.column)}"

    def __str__(self) -> str:
        return self.diagnostic() if self.place or self.notes else self.message


def _excerpt(line: str, column: int) -> str:
    """A source line and a caret. Lines that hold whole tensors are cut around the caret."""
    start = max(0, column - 1 - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
    shown = line[start : start + _EXCERPT_WIDTH].rstrip()
    shown = "".join(c if c.isprintable() or c == "\t" else "?" for c in shown)
    indent = "".join(c if c == "\t" else " " for c in shown[: column - 1 - start])
    return f"{shown}\n{indent}^"


class ParseError(Error):
    """Text that cannot be read."""


class VerifyError(Error):
    """A program that reads, but breaks the rules of one of its ops."""


class UnsupportedError(Error):
    """A valid program that the chosen target cannot compile or run."""


class ArgumentError(Error, ValueError, TypeError):
    """An argument, option or input value that does not fit."""


class RunError(Error):
    """A fault found while a program runs, such as sizes that disagree."""


class InternalError(Error):
    """A fault in Tilewright itself. Its cause is the exception that we did not expect."""


class CheckError(RunError):
    """One or more `check` ops failed. The function still ran to its end."""

    def __init__(self, failures: Iterable[Note]):
        self.failures = tuple(failures)
        first, *rest = self.failures
        super().__init__(first.message, first.place, rest)

    def diagnostic(self) -> str:
        return "\n".join(self._entry("error", f.message, f.place) for f in self.failures)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.failures,), self.__dict__


def log_warnings(warnings: Iterable[Note]) -> None:
    import logging  # which most programs never need

    for warning in warnings:
        where = f"{warning.place}: " if warning.place else ""
        logging.getLogger("tilewright").warning(
            "%swarning: %s", where, warning.message, extra={"note": warning}
        )


def install_advice(extra: str) -> str:
    """The project is not on PyPI, so pip must be pointed at its source."""
    return f'install tilewright[{extra}] with `pip install ".[{extra}]"` in its source folder'
