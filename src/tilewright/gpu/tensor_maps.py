"""What a tensor map says: an array, and the box of it that one bulk copy brings to shared memory.

A device turns this description into its own 128 bytes, which a kernel takes as a parameter.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

BYTES, ALIGNMENT = 128, 64
MOST_RANK = 5
MOST_SIZE = 2**31 - 1  # since a kernel's coordinates are signed words
STRIDE_LIMIT = 2**40
SWIZZLES = (0, 32, 64, 128)
WIDTHS = {0: 1, 1: 2, 2: 4, 4: 8}  # of the driver's unsigned types, by their numbers
L2_PROMOTION = 2  # the driver's number for fetching 128 bytes at a time
_CHUNK, _LARGEST_BOX = 16, 256
_WORDS = struct.Struct(f"={BYTES // 8}q")
T = TypeVar("T")


def words(
    address: T,
    width: int,
    swizzle: int,
    sizes: Sequence[T],
    strides: Sequence[T],
    box: Sequence[int],
) -> list[T | int]:
    """The 64-bit words of a description, from numbers or from the values of generated code."""
    rest = [0] * (MOST_RANK - len(sizes))
    form = len(sizes) | width << 8 | swizzle << 16
    return [address, form, *sizes, *rest, *strides, *rest, *box, *rest]


@dataclass(frozen=True)
class TensorMap:
    """Dimensions go from the fastest. What a box holds beyond the array's sizes is zero."""

    address: int
    width: int  # of an element, in bytes
    swizzle: int  # the bytes in a line of its pattern, or 0
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of all dimensions but the first
    box: tuple[int, ...]

    @staticmethod
    def read(description: bytes) -> TensorMap:
        address, form, *rest = _WORDS.unpack(description)
        rank, width, swizzle = form & 0xFF, form >> 8 & 0xFF, form >> 16
        sizes, strides, box = rest[:MOST_RANK], rest[MOST_RANK:-MOST_RANK], rest[-MOST_RANK:]
        parts = map(tuple, (sizes[:rank], strides[: rank - 1], box[:rank]))
        return TensorMap(address, width, swizzle, *parts)

    @property
    def description(self) -> bytes:
        parts = self.address, self.width, self.swizzle, self.sizes, self.strides, self.box
        return _WORDS.pack(*words(*parts))

    @property
    def is_valid(self) -> bool:
        """By the rules of `cuTensorMapEncodeTiled`."""
        line = self.box[0] * self.width if self.box else 0
        return (
            self.width in (1, 2, 4, 8)
            and self.swizzle in SWIZZLES
            and 0 < line <= (self.swizzle or line)
            and not any(x % _CHUNK for x in (self.address, line, *self.strides))
            and all(0 < size <= 2**32 for size in self.sizes)
            and all(0 <= stride < STRIDE_LIMIT for stride in self.strides)
            and all(0 < size <= _LARGEST_BOX for size in self.box)
        )
