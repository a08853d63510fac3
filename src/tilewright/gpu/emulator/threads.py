"""Which threads there are, and which of them an instruction runs on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from tilewright.gpu.device import Size
from tilewright.gpu.emulator.scalars import WARP, round_up
from tilewright.ir.dtypes import Array


def coordinates(index: Array | int, size: Size) -> tuple[Array | int, ...]:
    return index % size[0], index // size[0] % size[1], index // (size[0] * size[1])


@dataclass(frozen=True)
class Geometry:
    """A run of a launch's blocks. Their threads are numbered in a row, padded to whole warps."""

    grid: Size
    block: Size
    first: int
    blocks: int

    @cached_property
    def width(self) -> int:
        return round_up(prod(self.block), WARP)

    @cached_property
    def warps(self) -> int:
        """How many one block has."""
        return self.width // WARP

    @cached_property
    def size(self) -> int:
        return self.blocks * self.width

    @cached_property
    def block_of(self) -> Array:
        return np.arange(self.size) // self.width

    @cached_property
    def thread_of(self) -> Array:
        return np.arange(self.size) % self.width

    def name(self, block: int, thread: int) -> str:
        """Takes a block's number in the whole grid."""
        inner, outer = coordinates(thread, self.block), coordinates(block, self.grid)
        return f"thread {inner} of block {outer}"


class Lanes:
    """A set of threads. Unless it is `partial`, no other thread's registers matter any more."""

    def __init__(self, mask: Array, partial: bool = True):
        self.mask = mask
        self.count = int(np.count_nonzero(mask))
        self.full = self.count == len(mask)
        self.partial = partial and not self.full

    @cached_property
    def threads(self) -> Array:
        return np.flatnonzero(self.mask)

    @cached_property
    def ballots(self) -> Array:
        return ballot(self.mask)

    @cached_property
    def warps(self) -> Array:
        return np.flatnonzero(self.ballots)

    def where(self, condition: Array) -> Lanes:
        narrowed = Lanes(self.mask & condition)
        return self if narrowed.count == self.count else narrowed

    def pick(self, values: Array) -> Array:
        """From a value for every thread to one for each of these."""
        return values if self.full else values[self.threads]

    def spread(self, values: Array, rest: int = 0) -> Array:
        """The reverse of `pick`."""
        if self.full:
            return values
        result = np.full(len(self.mask), rest, values.dtype)
        result[self.threads] = values
        return result


def ballot(mask: Array) -> Array:
    """One word for each warp, with a bit for each lane."""
    return np.packbits(mask, bitorder="little").view("<u4")
