"""Reading users' text files, and writing files so that a failure loses nothing."""

from __future__ import annotations

import io
import linecache
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from tilewright.errors import ArgumentError, Place

PIECE = 1 << 20
"""Bytes or characters that are handled at once, so that a large file is never held twice."""

_MLIR_BYTECODE = b"ML\xefR"


def text_pieces(stream: IO[bytes], file: str) -> Iterator[str]:
    """UTF-8, or UTF-16 with a byte-order mark, with every line ending made a newline.

    Bytes that are not UTF-8 are kept as surrogates, since an MLIR string may hold any bytes.
    """
    import webencodings

    newlines, place = io.IncrementalNewlineDecoder(None, True), Place(file, 1, 1)
    try:
        pieces, _ = webencodings.iter_decode(_byte_pieces(stream, file), "utf-8", "surrogateescape")
        for piece in map(newlines.decode, pieces):
            text, null, _ = piece.partition("\0")
            place = _after(place, text)
            if null:
                raise ArgumentError(
                    "found a NUL byte: this file is binary, compressed, or text in another "
                    "encoding; save it as UTF-8, or as UTF-16 with a byte-order mark",
                    place,
                )
            yield piece
    except UnicodeDecodeError as error:
        text = newlines.decode(error.object[: error.start].decode(error.encoding, "replace"), True)
        message = f"this file's UTF-16 is damaged: {error.reason}"
        raise ArgumentError(message, _after(place, text)) from None
    yield newlines.decode("", final=True)


def _byte_pieces(stream: IO[bytes], file: str) -> Iterator[bytes]:
    data = stream.read(PIECE)
    if data.startswith(_MLIR_BYTECODE):
        command = f"mlir-opt {shlex.quote(file)} -o text.mlir"
        raise ArgumentError(f"{file} is MLIR bytecode; convert it to text with `{command}`")
    yield data
    while len(data) == PIECE:  # a terminal must not be asked again after its end
        yield (data := stream.read(PIECE))


def _after(place: Place, text: str) -> Place:
    """Where `text` ends, if it starts at `place`."""
    if (last := text.rfind("\n")) < 0:
        return Place(place.file, place.line, place.column + len(text))
    return Place(place.file, place.line + text.count("\n"), len(text) - last)


def argument_text(word: str | os.PathLike[str]) -> str:
    """A command's argument or a file's name, to show or to compare with a file's text.

    Under an ASCII locale Python leaves each byte of an accented letter as a surrogate.
    """
    text = os.fsdecode(word)
    try:
        return text.encode("utf-8", "surrogateescape").decode("utf-8")
    except UnicodeError:
        return text


def string_pieces(text: str) -> Iterator[str]:
    """The same for text that has been decoded already."""
    decoder = io.IncrementalNewlineDecoder(None, True)
    for start in range(int(text.startswith("\ufeff")), len(text), PIECE):
        yield decoder.decode(text[start : start + PIECE])
    yield decoder.decode("", final=True)


def normalise_text(text: str) -> str:
    """Drop a byte-order mark and make every line ending a newline."""
    return "".join(string_pieces(text))


@contextmanager
def reader(path: str | os.PathLike[str]) -> Iterator[io.BufferedReader]:
    """The file, open. A fault in opening or in reading it becomes an error that names it."""
    try:
        with open(_checked(path), "rb") as stream:
            yield stream
    except OSError as error:
        raise ArgumentError(f"cannot read {argument_text(path)}: {error.strerror}") from None


def standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise ArgumentError("cannot read standard input: it is closed")
    return sys.stdin.buffer


def read_text(path: str | os.PathLike[str]) -> str:
    with reader(path) as stream:
        return "".join(text_pieces(stream, argument_text(path)))


def python_lines(file: str) -> list[str]:
    """Of a model's code, if it is there. A program may name any file, so only Python is read."""
    is_code = file in linecache.cache or (file.endswith(".py") and os.path.isfile(file))
    return linecache.getlines(file) if is_code else []


def _checked(path: str | os.PathLike[str]) -> str | os.PathLike[str]:
    try:
        if b"\0" not in os.fsencode(path):
            return path
    except (TypeError, UnicodeError):
        pass
    raise ArgumentError(f"{path!r} cannot be the name of a file")


@contextmanager
def atomic_writer(path: str | os.PathLike[str], durable: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once it is whole. A durable one survives a crash."""
    try:
        if os.path.exists(_checked(path)) and not os.path.isfile(path):
            with open(path, "wb") as stream:  # a device or a pipe must not be replaced
                yield stream
            return
        with atomic_draft(path, durable) as draft, open(draft, "wb") as stream:
            yield stream
    except OSError as error:
        raise _unwritable(path, error) from None


@contextmanager
def atomic_draft(path: str | os.PathLike[str], durable: bool = True) -> Iterator[Path]:
    """The same for a writer that wants a file's name. It may fill that file, or replace it."""
    target = Path(os.path.realpath(_checked(path)))
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        draft.touch(exist_ok=False)
        usual_mode = draft.stat().st_mode
        yield draft
        if durable:
            with open(draft, "rb") as stream:
                os.fsync(stream.fileno())
        with suppress(OSError):
            draft.chmod(target.stat().st_mode if target.exists() else usual_mode)
        os.replace(draft, target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _unwritable(path: str | os.PathLike[str], error: OSError) -> ArgumentError:
    return ArgumentError(f"cannot write {argument_text(path)}: {error.strerror}")


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_writer(path) as stream:
        stream.write(text.encode("utf-8", "surrogateescape"))
