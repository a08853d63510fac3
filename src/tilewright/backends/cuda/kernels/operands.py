"""An op's operands as a kernel sees them: buffers with a stride for each loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tilewright.backends.cuda.kernels import ptx
from tilewright.build.emitter import Emitter
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    dot,
    equal,
    every,
    known,
    maximum,
    minimum,
    round_up,
    times,
)
from tilewright.dialects.encodings import NIBBLES, encoding_of
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I32, VectorType
from tilewright.kernels.nest import UNIT, Loop, Nest, Walk

Point = dict[Loop, Index]
"""A counter for each of some loops."""


@dataclass(frozen=True)
class Axis:
    """Loops that a kernel counts through as one. There may be gaps between runs of the last."""

    e: Emitter
    walk: Walk
    size: Index
    divisors: Walk  # the loops with their gaps, and never of size 0
    multiple: int

    @staticmethod
    def of(e: Emitter, walk: Walk, multiple: int = 1) -> Axis:
        """Each run of the last loop starts at a multiple of `multiple`."""
        *outer, inner = walk.loops
        if not outer:
            return Axis(e, walk, inner.size, walk, multiple)
        padded = [*outer, replace(inner, size=round_up(inner.size, multiple))]
        divisors = [replace(loop, size=maximum(loop.size, 1)) for loop in padded]
        return Axis(e, walk, Walk(padded).size, Walk(divisors), multiple)

    @property
    def loops(self) -> list[Loop]:
        return list(self.walk.loops)

    @property
    def inner(self) -> Loop:
        return self.walk.inner

    @property
    def is_plain(self) -> bool:
        return len(self.walk.loops) == 1

    def point(self, position: Index) -> Point:
        return dict(zip(self.walk.loops, self.divisors.counters(position)))

    def clamped(self, position: Index) -> Index:
        return minimum(position, self.size - 1)

    def has(self, position: Val) -> Val:
        """Whether a position is neither past the end nor in a gap."""
        in_run = self.is_plain or self.point(position)[self.inner] < self.inner.size
        return self.e.like(every(position < self.size, in_run))

    def has_in_tile(self, origin: Index, size: int, own: Val, more: int = 0) -> Val:
        """The same for `origin + own + more`, in a tile of `size`, and in 32 bits where it can."""
        e = self.e
        if not self.is_plain:
            return self.has(own + origin + more)
        return e.like(maximum(minimum(self.size - origin, size), 0)).to(I32) - own.to(I32) > more


@dataclass(frozen=True)
class Array:
    buffer: Val
    offset: Index
    strides: Mapping[Loop, Index]

    @staticmethod
    def of(nest: Nest, operand: int, loops: Iterable[Loop]) -> Array:
        strides = {loop: loop.strides[operand] for loop in loops}
        return Array(nest.buffer(operand), nest.offsets[operand], strides)

    @property
    def has_nibbles(self) -> bool:
        encoding = encoding_of(self.buffer.type)
        return encoding is not None and encoding.nibbles

    def distance(self, point: Point) -> Index:
        return dot(point.values(), [self.strides[loop] for loop in point])

    def at(self, point: Point) -> Index:
        return self.offset + self.distance(point)

    def within(self, point: Point) -> Array:
        return replace(self, offset=self.at(point))

    def along(self, axis: Axis, *parts: Index) -> Index:
        """The distance to the sum of `parts`. Each is scaled apart, so that loops can hoist it."""
        if axis.is_plain:
            return sum(times(part, self.strides[axis.inner]) for part in parts)
        return self.distance(axis.point(sum(parts)))

    def has_vectors(self, along: Loop, lanes: int) -> Condition:
        """Whether each group of `lanes` elements along a loop is one aligned stretch of memory."""
        if not known(self.strides[along], 1):
            return False
        others = [stride for loop, stride in self.strides.items() if loop is not along]
        if encoding_of(self.buffer.type):  # a weight, which starts an allocation
            return every(*(equal(s % lanes, 0) for s in (*others, self.offset)))
        width = byte_size(self.buffer.element)
        start = ptx.address_of(self.buffer) + times(self.offset, width)
        return every(*(equal(s % lanes, 0) for s in others), equal(start % (lanes * width), 0))

    def load(self, at: Index, lanes: int | None = None) -> Val:
        """One element, or an aligned vector."""
        e = self.buffer.e
        if self.has_nibbles:
            word = e.load(e.retyped(self.buffer, I32), at // NIBBLES)
            word >>= e.like(at % NIBBLES * 4).to(I32)
            parts = [(word >> 4 * n).to(self.buffer.element) for n in range(lanes or 1)]
            return e.vector(parts) if lanes else parts[0]
        if lanes is None:
            return e.load(self.buffer, at)
        type = VectorType((lanes,), self.buffer.element)
        return e.make(
            "vector.load", [self.buffer, e.like(at)], type, alignment=self._aligned(lanes)
        )

    def store(self, value: Val, at: Index) -> None:
        e = self.buffer.e
        if value.lanes is None:
            e.store(value, self.buffer, at)
        else:
            operands = e.values([value, self.buffer, at])
            e.op("vector.store", operands, attributes={"alignment": self._aligned(value.lanes)})

    def _aligned(self, lanes: int) -> IntegerAttr:
        return IntegerAttr(lanes * byte_size(self.buffer.element))


@dataclass(frozen=True)
class Expression:
    """A factor: `convert` of one element of each array, or else the only array's element."""

    arrays: tuple[Array, ...]  # first the one that moves with the most loops
    convert: Callable[..., Val] | None = None

    @property
    def main(self) -> Array:
        return self.arrays[0]

    def within(self, point: Point) -> Expression:
        return replace(self, arrays=tuple(array.within(point) for array in self.arrays))

    def value(self, elements: Sequence[Val]) -> Val:
        return self.convert(*elements) if self.convert else elements[0]


def indices_at(point: Point, loops: int) -> list[Index]:
    """The value of each of an op's loops. None of them has been merged."""
    indices: list[Index] = [0] * loops
    for loop, counter in point.items():
        if loop.number != UNIT:
            indices[loop.number] = counter
    return indices
