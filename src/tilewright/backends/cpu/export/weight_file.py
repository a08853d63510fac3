"""The file beside an object, which has the program's parameters as its code reads them.

It is a mark and then the arrays, each aligned. The object knows the mark, the size and a checksum,
and reads the file into memory of its own. Globals that start as zeros lie before the arrays there,
and take no room in the file.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.backends.cpu.export.header import Status
from tilewright.ir.dtypes import Array, byte_pieces

BASE = "@tw.weights"
"""The object's pointer to the first array, which is null until the file has been loaded."""

_ALIGNMENT = 64
_MAGIC = b"Tilewright weights, for one .o\n\0"  # and a SHA-256 follows
_MESSAGES = {
    "unreadable": "cannot read %s: %m",
    "foreign": "%s is not a file of weights that `tilewright compile` wrote",
    "other": "%s belongs to another object; use the file that was written with this one",
    "short": "%s is cut short",
    "damaged": "%s is damaged",
    "memory": "cannot load %s: out of memory",
    "null": "path is null",
}


@dataclass(frozen=True)
class InFile:
    """The address of an array, in bytes from `BASE`."""

    offset: int


class WeightFile:
    def __init__(self) -> None:
        self._arrays: list[Array] = []
        self._places: dict[int, InFile] = {}  # by the identity of an array that is only read
        self._size = self._zeros = 0
        self._mark = b""

    def constant(self, array: Array) -> InFile:
        if id(array) not in self._places:
            self._places[id(array)] = self._add(array)
        return self._places[id(array)]

    def variable(self, array: Array) -> InFile:
        if any(np.frombuffer(piece, np.uint8).any() for piece in byte_pieces(array)):
            return self._add(array)
        self._zeros += array.nbytes + -array.nbytes % _ALIGNMENT
        return InFile(-self._zeros)

    def _add(self, array: Array) -> InFile:
        self._arrays.append(array)
        place = InFile(self._size)
        self._size += array.nbytes + -array.nbytes % _ALIGNMENT
        return place

    def _contents(self) -> Iterator[bytes]:
        """Each piece is whole words."""
        for array in self._arrays:
            pending = b""
            for piece in byte_pieces(array):
                whole = pending + piece
                cut = len(whole) - len(whole) % _ALIGNMENT
                yield whole[:cut]
                pending = whole[cut:]
            yield pending + bytes(-len(pending) % _ALIGNMENT)

    def sealed(self) -> dict[str, object]:
        """What fills in `weights.ll`. No array may be added afterwards."""
        digest, first, second = hashlib.sha256(), 0, 0
        for piece in self._contents():  # Fletcher's two sums, of 64-bit words
            digest.update(piece)
            sums = np.cumsum(np.frombuffer(piece, np.uint64), dtype=np.uint64)
            second += first * sums.size + int(sums.sum())
            first += int(sums[-1]) if sums.size else 0
        self._mark = _MAGIC + digest.digest()
        texts = {name: f"error: {text}\0".encode() for name, text in _MESSAGES.items()}
        return {
            "STRINGS": "\n".join(map(_string, {**texts, "mark": self._mark}.items())),
            "MAGIC_BYTES": len(_MAGIC),
            "MARK_BYTES": len(self._mark),
            "ZEROS": self._zeros,
            "SIZE": self._size,
            "ROOM": self._zeros + self._size + _ALIGNMENT,
            "FIRST_SUM": first % 2**64,
            "SECOND_SUM": second % 2**64,
            **{status.name: status.value for status in Status},
        }

    def pieces(self) -> Iterator[bytes]:
        """Of the file, once it is sealed."""
        yield self._mark
        yield from self._contents()


def _string(entry: tuple[str, bytes]) -> str:
    name, data = entry
    spelled = "".join(f"\\{octet:02X}" for octet in data)
    return f'@weights.{name} = private constant [{len(data)} x i8] c"{spelled}"'
