"""Reading users' text files, and writing files so that a failure loses nothing."""

from __future__ import annotations

import codecs
import io
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from tilewright.errors import ArgumentError

PIECE = 1 << 20
"""Bytes or characters that are handled at once, so that a large file is never held twice."""

_NO_TEXT = {
    b"ML\xefR": "MLIR bytecode; convert it to text with `mlir-opt {file} -o text.mlir`",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"PK\x03\x04": "a zip archive, and no text",
    b"\x93NUMPY": "a NumPy array, and no text",
    b"\x7fELF": "machine code, and no text",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
}


def _codec(head: bytes) -> tuple[str, str]:
    """The encoding of a file that starts so, and what becomes of bytes that break it."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32", "replace"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16", "replace"
    zeros = [byte == 0 for byte in head[:4]]  # every format that we read starts in ASCII
    if zeros in ([False, True] * 2, [True, False] * 2):
        return "utf-16-be" if zeros[0] else "utf-16-le", "replace"
    return "utf-8-sig", "surrogateescape"


def text_pieces(stream: IO[bytes], file: str) -> Iterator[str]:
    """Text as editors and shells save it: UTF-8, 16 or 32, any line ending, stray bytes."""
    data = stream.read(PIECE)
    for magic, what in _NO_TEXT.items():
        if data.startswith(magic):
            raise ArgumentError(f"{file} is {what.format(file=shlex.quote(file))}")
    encoding, errors = _codec(data)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    while data:
        is_last = len(data) < PIECE  # a terminal must not be asked again after its end
        yield decoder.decode(data)
        data = b"" if is_last else stream.read(PIECE)
    yield decoder.decode(b"", final=True)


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
def reader(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """The file, open. A fault in opening or in reading it becomes an error that names it."""
    try:
        with open(_checked(path), "rb") as stream:
            yield stream
    except OSError as error:
        raise ArgumentError(f"cannot read {os.fsdecode(path)}: {error.strerror}") from None


def standard_input() -> BinaryIO:
    if sys.stdin is None:
        raise ArgumentError("cannot read standard input: it is closed")
    return sys.stdin.buffer


def read_text(path: str | os.PathLike[str]) -> str:
    with reader(path) as stream:
        return "".join(text_pieces(stream, os.fsdecode(path)))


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
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb") as stream:
                yield stream
                if durable:
                    stream.flush()
                    os.fsync(stream.fileno())
            with suppress(OSError):
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                draft.unlink()
    except OSError as error:
        raise ArgumentError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_writer(path) as stream:
        stream.write(text.encode("utf-8", "surrogateescape"))
