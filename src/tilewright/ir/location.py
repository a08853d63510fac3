"""Where an op came from."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.errors import Note, Place
from tilewright.ir.spelling import quoted


@dataclass(frozen=True, slots=True, eq=False)
class DebugInfo:
    """The inside of a `loc(...)`.

    `form` is its text with `{}` for each of `parts`, as in `callsite({} at {})`. It is kept as a
    graph because aliases can make the flat text exponentially long.
    """

    form: str
    parts: tuple[DebugInfo, ...] = ()
    place: Place | None = None  # the first file position that it names
    layer: str = ""  # the first name that it gives, as in `"encoder.layer.2"(...)`

    @staticmethod
    def of_place(place: Place) -> DebugInfo:
        return DebugInfo(f"{escaped(quoted(place.file))}:{place.line}:{place.column}", (), place)

    @staticmethod
    def named(layer: str, inner: DebugInfo | None) -> DebugInfo:
        if inner is None:
            return DebugInfo(escaped(quoted(layer)), layer=layer)
        return DebugInfo(escaped(quoted(layer)) + "({})", (inner,), inner.place, layer)

    @staticmethod
    def of_parts(form: str, parts: tuple[DebugInfo, ...]) -> DebugInfo:
        place = next((part.place for part in parts if part.place), None)
        return DebugInfo(form, parts, place, next((p.layer for p in parts if p.layer), ""))


def escaped(text: str) -> str:
    """`text` as it stands in a `DebugInfo.form`."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True, slots=True)
class ModelLine:
    """Where in a model an op was made: in which layer, or "", and at which line of its code."""

    layer: str
    place: Place | None


@dataclass(slots=True)
class Location:
    """The op's own place in the MLIR text, and the `loc(...)` written beside it, if any."""

    place: Place | None = None
    debug: DebugInfo | None = None

    @staticmethod
    def of_model(layer: str, place: Place | None) -> Location:
        """For an importer's op: its layer's path, or "" outside any, and its line of the model."""
        line = DebugInfo.of_place(place) if place else None
        return Location(place, DebugInfo.named(layer, line) if layer else line)

    @property
    def layer(self) -> str:
        """The part of the model that the op was made from, or ""."""
        return self.debug.layer if self.debug else ""

    @property
    def origin(self) -> Place | None:
        """The line of the model or front end that the op was made from."""
        place = self.debug.place if self.debug else None
        return place if place and place.line else None

    @property
    def model_line(self) -> ModelLine | None:
        """None for an op that stands only in MLIR text."""
        return ModelLine(self.layer, self.origin) if self.layer or self.origin else None

    @property
    def notes(self) -> tuple[Note, ...]:
        """For errors: what the op's own place leaves unsaid about where it comes from."""
        origin = None if self.origin == self.place else self.origin
        if self.layer:
            where = "here, in " if origin else ""
            return (Note(f"the op comes from {where}{self.layer!r}", origin),)
        return (Note("the op comes from here", origin),) if origin else ()


UNKNOWN = Location()
