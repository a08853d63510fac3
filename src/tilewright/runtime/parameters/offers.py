"""An array that is offered under a name, and that has not been read yet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewright.ir.dtypes import Array

Name = tuple[str, str]
"""A parameter's scope and key."""

_PIECE = 1 << 18  # bytes, so that a piece stays in the L2 cache while it is compared or hashed


@dataclass(frozen=True)
class Offer:
    dtype: str  # only its name, since ml_dtypes is slow to import
    like: Array  # has its shape, and elements of that size
    read: Callable[[int, int], bytes]  # the bytes between two offsets, at whole elements

    @staticmethod
    def of(array: Array) -> Offer:
        return Offer(array.dtype.name, array, partial(_bytes_of, array))

    def part(self, starts: Sequence[int], shape: Sequence[int]) -> Offer:
        """A box of it. Nothing outside that is read."""
        like = np.broadcast_to(np.zeros((), self.like.dtype), shape)
        return Offer(self.dtype, like, partial(_bytes_of_box, self, starts, shape))

    def pieces(self) -> Iterator[bytes]:
        """All its bytes, a few at a time. A bool becomes 0 or 1, as compiled code expects."""
        for start in range(0, size := self.like.nbytes, _PIECE):
            piece = self.read(start, min(start + _PIECE, size))
            is_bool = self.like.dtype == np.bool_
            yield (np.frombuffer(piece, np.uint8) != 0).tobytes() if is_bool else piece

    def sample(self) -> bytes:
        """Enough of its bytes to tell it from most other arrays."""
        size = self.like.nbytes
        starts = (0, size // 128 * 64, max(size - 64, 0))
        return b"".join(self.read(start, min(start + 64, size)) for start in starts)


def _bytes_of(array: Array, start: int, stop: int) -> bytes:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    return flat[start // array.itemsize : stop // array.itemsize].tobytes()


def _bytes_of_box(
    whole: Offer, starts: Sequence[int], shape: Sequence[int], start: int, stop: int
) -> bytes:
    """The box lies in runs, each of which is all that follows its last axis that is cut."""
    sizes, width = whole.like.shape, whole.like.itemsize
    axis = max((n for n, size in enumerate(shape) if size != sizes[n]), default=0)
    run = math.prod(shape[axis:]) * width
    if start >= stop:
        return b""
    numbers = np.arange(start // run, -(-stop // run))
    outer = np.unravel_index(numbers, (1, *shape[:axis]))[1:]
    places = [*map(np.add, outer, starts), *(np.full_like(numbers, n) for n in starts[axis:])]
    offsets = np.ravel_multi_index(places, sizes) * width - numbers * run
    return b"".join(
        whole.read(offset + max(start, n * run), offset + min(stop, (n + 1) * run))
        for n, offset in zip(numbers.tolist(), offsets.tolist())
    )
