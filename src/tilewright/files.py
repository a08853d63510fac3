"""Reading users' text files, and writing files so that a failure loses nothing."""

from __future__ import annotations

import codecs
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import ArgumentError


def decode_text(data: bytes) -> str:
    """Text as editors and shells save it: UTF-8 or UTF-16, any line ending, stray bytes."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return normalise_text(data.decode("utf-16", "replace"))
    return normalise_text(data.decode("utf-8", "surrogateescape"))


def normalise_text(text: str) -> str:
    """Drop a byte-order mark and make every line ending a newline."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


@contextmanager
def atomic_writer(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once it is whole."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as stream:  # a device or a pipe must not be replaced
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb") as stream:
                yield stream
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
