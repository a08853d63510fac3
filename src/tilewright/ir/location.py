"""Where an op came from."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.errors import Note, Place


@dataclass(frozen=True, slots=True, eq=False)
class DebugInfo:
    """The inside of a `loc(...)`.

    `form` is its text with `{}` for each of `parts`, as in `callsite({} at {})`. It is kept as a
    graph because aliases can make the flat text exponentially long.
    """

    form: str
    parts: tuple[DebugInfo, ...] = ()
    place: Place | None = None  # the first file position that it names


@dataclass(slots=True)
class Location:
    """The op's own place in the MLIR text, and the `loc(...)` written beside it, if any."""

    place: Place | None = None
    debug: DebugInfo | None = None

    @property
    def notes(self) -> tuple[Note, ...]:
        """For errors: the line of the model or front end that the op was made from."""
        origin = self.debug and self.debug.place
        if not origin or not origin.line or origin == self.place:
            return ()
        return (Note("the op comes from here", origin),)


UNKNOWN = Location()
