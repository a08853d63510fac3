"""Matching values that are given by name with a function's arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilewright.errors import ArgumentError, Place
from tilewright.runtime.arguments import Parameter

T = TypeVar("T")


@dataclass(frozen=True)
class ArgumentNames:
    function: str
    place: Place | None
    names: tuple[str, ...]  # "" for an argument that has none

    @staticmethod
    def of(function: str, place: Place | None, inputs: Sequence[Parameter]) -> ArgumentNames:
        return ArgumentNames(function, place, tuple(input.name for input in inputs))

    def matched(self, values: Sequence[T], named: Iterable[tuple[str, T]]) -> dict[int, T]:
        """By position. As in Python, `values` are those of the first arguments."""
        found = dict(enumerate(values))
        for name, value in named:
            if not name or name not in self.names:
                known = ", ".join(filter(None, self.names))
                choices = f"it has: {known}" if known else "its arguments have no names"
                raise self._error(f"has no argument named {name!r}; {choices}")
            if (position := self.names.index(name)) in found:
                how = "both by position and by name" if position < len(values) else "twice"
                raise self._error(f"got its argument {name!r} {how}")
            found[position] = value
        return found

    def in_order(
        self, values: Sequence[T], named: Iterable[tuple[str, T]], options: Sequence[str] = ()
    ) -> list[T]:
        """A value for every argument. `options` are the keywords that mean something else."""
        found = self.matched(values, named)
        if len(values) > len(self.names) or (len(found) < len(self.names) and not any(self.names)):
            raise self._error(f"takes {len(self.names)} arguments, but got {len(found)}")
        if missing := [(n, name) for n, name in enumerate(self.names) if n not in found]:
            listed = ", ".join(repr(name) if name else str(n) for n, name in missing)
            message = f"is missing its argument{'s' if len(missing) > 1 else ''} {listed}"
            for name in options:
                if any(name == other for _, other in missing):
                    message += f"; give {name!r} by position, as {name}= is an option of the call"
            raise self._error(message)
        return [found[position] for position in range(len(self.names))]

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(f"@{self.function} {message}", self.place)
