"""Large arrays in the cache, which are mapped and not read.

Such an entry is only its arrays, each aligned; their owner checks them. Entries are replaced or
deleted but never changed, so a mapping stays as it was. One that the cache cannot take goes to a
temporary file without a name, so that its pages too can leave memory.
"""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import IO

import numpy as np

from tilewright import files
from tilewright.compiler import cache
from tilewright.errors import ArgumentError
from tilewright.ir.dtypes import Array

_ALIGNMENT = 64
_MAPPED = 1 << 20  # bytes; less is read, since each mapping holds a file descriptor

Pieces = Iterable[bytes | memoryview]


class Entry:
    """Read-only arrays of bytes, of the given sizes."""

    def __init__(self, stream: IO[bytes], sizes: Sequence[int]):
        self.starts, self._mapping = _starts(sizes), None
        if os.fstat(stream.fileno()).st_size != self.starts[-1]:
            raise EOFError
        if self.starts[-1] < _MAPPED:
            data = cache.aligned_contents(stream)
        else:
            self._mapping = mmap.mmap(stream.fileno(), self.starts[-1], access=mmap.ACCESS_READ)
            data = np.frombuffer(self._mapping, np.uint8)
        self.arrays: list[Array] = [data[at : at + size] for at, size in zip(self.starts, sizes)]

    def rest(self) -> None:
        """Takes its pages out of this process's memory, until they are read again."""
        if self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED)


def _starts(sizes: Sequence[int]) -> list[int]:
    return [0, *accumulate(size + -size % _ALIGNMENT for size in sizes)]


def obtain(
    key: str,
    sizes: Sequence[int],
    contents: Callable[[], Iterable[Pieces]],
    is_right: Callable[[Entry, IO[bytes]], bool],
    share: float = 1.0,
) -> Entry:
    """The cache's entry if that `is_right`, or else a new one with these contents.

    It is kept only if it takes at most this share of the cache.
    """
    total = _starts(sizes)[-1]

    def found() -> Entry | None:
        with suppress(OSError, EOFError), open(cache.folder() / key, "rb") as stream:
            if is_right(entry := Entry(stream, sizes), stream):
                cache.touch(key)
                return entry
        return None

    def write(stream: IO[bytes]) -> None:
        for size, pieces in zip(sizes, contents()):
            stream.writelines(pieces)
            stream.write(bytes(-size % _ALIGNMENT))
        stream.flush()

    if total <= share * cache.limit():
        if entry := found():
            return entry
        with cache.building(key), suppress(OSError, ArgumentError):  # it is full or read-only
            if entry := found():
                return entry
            cache.make_room(key, total)
            with files.atomic_writer(cache.folder() / key, durable=False) as stream:
                write(stream)
                with open(stream.name, "rb") as draft:  # another process may soon replace the entry
                    return Entry(draft, sizes)
    return _temporary(sizes, write)


def _temporary(sizes: Sequence[int], write: Callable[[IO[bytes]], None]) -> Entry:
    import tempfile

    try:
        with tempfile.TemporaryFile() as stream:
            write(stream)
            stream.seek(0)
            return Entry(stream, sizes)
    except OSError as error:
        raise ArgumentError(
            f"cannot keep {sum(sizes)} bytes of weights in the cache or in a temporary file: "
            f"{error.strerror}; set TILEWRIGHT_CACHE_DIR and TILEWRIGHT_CACHE_SIZE, or TMPDIR"
        ) from None
