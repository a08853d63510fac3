"""Where a program's module comes from, and the commonest case: MLIR text."""

from __future__ import annotations

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import IO, NamedTuple

from tilewright import dialects, files
from tilewright.errors import ArgumentError, Error, Place
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.text.blobs import Blobs, LiteralTooLargeError, shortened
from tilewright.text.scripts import drop_scripts

Places = list[tuple[str, int, int] | None]


class Stored(NamedTuple):
    """A program as plain data, for cache keys, pickles and reproducers."""

    text: str  # MLIR, with its long hex literals in short form
    blobs: Blobs
    places: Places | None  # of its ops and arguments, unless those are their places in `text`


def quoting_python(error: Error) -> Error:
    """The error, with the lines of a model's code that it points at."""
    for place in filter(None, (error.place, *(note.place for note in error.notes))):
        if lines := files.python_lines(place.file):
            error.quoting(place.file, "".join(lines))
    return error


def weights_beside(path: str | os.PathLike[str]) -> str:
    """Any other suffix stays, so that `model.v1` and `model.v2` do not share their weights."""
    return f"{os.fsdecode(path).removesuffix('.mlir')}.safetensors"


class Source(ABC):
    file: str
    """What diagnostics call it."""

    text: str
    """What the user wrote, for reports to show. It is empty if there is no such MLIR."""

    default_parameters: str | None = None
    """The file that has its parameters, unless others are given."""

    carried: Mapping[str, Array] | None = None
    """The weights that came with an imported model, until they are bound."""

    @staticmethod
    def of_stream(stream: IO[bytes], file: str) -> TextSource:
        return Source.of_pieces(files.text_pieces(stream, file), file)

    @staticmethod
    def of_pieces(pieces: Iterable[str], file: str) -> TextSource:
        try:
            text, blobs = shortened(pieces)
        except LiteralTooLargeError as error:
            place = Place(file, error.line, error.column)
            raise ArgumentError("cannot read this constant: out of memory", place) from None
        except MemoryError:
            raise ArgumentError(f"cannot read {file}: out of memory") from None
        return TextSource(text, file, blobs)

    @abstractmethod
    def parse(self) -> Operation:
        """A verified module, which the caller may change."""

    def quoted(self, error: Error) -> Error:
        """The error, with the lines that it points at, here or in a model's Python."""
        quoting_python(error)
        return error.quoting(self.file, self.text) if self.text else error

    @abstractmethod
    def stored(self) -> Stored: ...

    @abstractmethod
    def as_text(self) -> TextSource:
        """The same program, for those who need its MLIR. Its ops' places are in that text."""

    @cached_property
    def digest(self) -> str:
        """It covers the name and the places too, since compiled code has them in its messages."""
        text, _, places = self.stored()
        whole = f"{(self.file, places)!r}\n{text}"
        return hashlib.sha256(whole.encode("utf-8", "surrogatepass")).hexdigest()

    @contextmanager
    def quoting(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise self.quoted(error) from None


class TextSource(Source):
    def __init__(self, text: str, file: str, blobs: Blobs | None = None):
        """`text` has its long hex literals in short form, and `blobs` has their bytes."""
        self.text, self.file, self.blobs = text, file, blobs or {}

    def parse(self) -> Operation:
        """The verified module, without transform scripts. One that holds nothing but another
        module stands for that one."""
        module = dialects.parse(self.text, self.file, blobs=self.blobs)
        drop_scripts(module)
        while (only := module.body.first) and only is module.body.last and only.name == module.name:
            module = only
        return module

    def as_text(self) -> TextSource:
        return self

    def stored(self) -> Stored:
        return Stored(self.text, self.blobs, None)
