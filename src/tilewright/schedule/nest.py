"""Loop nests that remember which original loop each of their loops came from."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from tilewright.errors import ArgumentError


@dataclass(frozen=True, slots=True)
class Loop:
    """One loop of a schedule: each of its `bound` trips adds `step` to original loop `origin`.

    `bound` is None where it is known only at run time. `origin` is None for a unit loop that was
    added. The last trip may reach past the original loop's end; those points are not run.
    """

    origin: int | None
    step: int
    bound: int | None


UNIT = Loop(None, 1, 1)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def positive(value: Any, what: str) -> int:
    """`value` as an integer of at least 1."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        raise ArgumentError(f"{what} must be a positive integer, not {value!r}")
    return operator.index(value)


def integer(value: Any, what: str) -> int:
    if not hasattr(value, "__index__"):
        raise ArgumentError(f"{what} must be an integer, not {value!r}")
    return operator.index(value)


def listed(value: Any, what: str) -> tuple[Any, ...]:
    if not isinstance(value, Iterable):
        raise ArgumentError(f"{what} must be a sequence, not {value!r}")
    return tuple(value)


@dataclass(frozen=True, slots=True)
class Nest:
    """`loops`, outermost first, that run over original loops of the sizes in `extents`."""

    loops: tuple[Loop, ...]
    extents: tuple[int | None, ...]

    @staticmethod
    def of(bounds: Iterable[int | None]) -> Nest:
        if not isinstance(bounds, Iterable):
            raise ArgumentError(f"bounds are a sequence with one for each loop, not {bounds!r}")
        extents = tuple(None if bound is None else positive(bound, "a bound") for bound in bounds)
        return Nest(tuple(Loop(i, 1, bound) for i, bound in enumerate(extents)), extents)

    def with_loops(self, loops: Iterable[Loop]) -> Nest:
        return Nest(tuple(loops), self.extents)

    def inner(self, count: int) -> Nest:
        if integer(count, "the number of loops") < 0:
            raise ArgumentError(f"cannot keep {count} loops")
        return self.with_loops(self.loops[-count:] if count else ())

    def rotate(self, count: int) -> Nest:
        if not 1 <= integer(count, "the number of loops") <= len(self.loops):
            raise ArgumentError(f"cannot rotate {count} loops of a nest of {len(self.loops)}")
        return self.with_loops(self.loops[1:count] + self.loops[:1] + self.loops[count:])

    def can_tile(self, position: int, size: int, remainders: bool) -> bool:
        """Only the coarsest piece of a loop may overshoot: a finer one would repeat points."""
        loop = self.loops[position]
        if loop.bound is not None and loop.bound % size == 0:
            return True
        return remainders and not any(
            other.origin == loop.origin and other.step > loop.step and other.bound != 1
            for other in self.loops
        )

    def tile(self, position: int, size: int, remainders: bool) -> Nest:
        if not -len(self.loops) <= integer(position, "a loop") < len(self.loops):
            raise ArgumentError(f"a nest of {len(self.loops)} loops has no loop {position}")
        position %= len(self.loops)
        size = positive(size, "a tile size")
        loop = self.loops[position]
        if not self.can_tile(position, size, remainders):
            advice = "it is itself a tile" if remainders else "pass remainders=True"
            raise ArgumentError(
                f"{size} does not divide loop {position}, of bound {loop.bound}; {advice}"
            )
        if loop.bound is not None:
            size = min(size, loop.bound)
        trips = None if loop.bound is None else ceil_div(loop.bound, size)
        pieces = (Loop(loop.origin, loop.step * size, trips), Loop(loop.origin, loop.step, size))
        return self.with_loops(self.loops[:position] + pieces + self.loops[position + 1 :])

    def overshoots(self, origin: int) -> bool:
        """Whether the pieces of an original loop can reach past its end."""
        pieces = [loop for loop in self.loops if loop.origin == origin]
        extent = self.extents[origin]
        if extent is None:
            return any(loop.bound is None and loop.step > 1 for loop in pieces)
        return sum(loop.step * ((loop.bound or 1) - 1) for loop in pieces) >= extent

    def sized(self, sizes: Sequence[int]) -> Nest:
        """The nest that runs when the original loops turn out to have these sizes."""
        sizes = tuple(positive(size, "a size") for size in listed(sizes, "sizes"))
        if len(sizes) != len(self.extents) or any(
            extent not in (None, size) for extent, size in zip(self.extents, sizes)
        ):
            raise ArgumentError(f"sizes {sizes} do not fit loops of bounds {self.extents}")
        loops = []
        for loop in self.loops:
            if loop.origin is not None:
                trips = ceil_div(sizes[loop.origin], loop.step)
                loop = Loop(loop.origin, loop.step, min(trips, loop.bound or trips))
            loops.append(loop)
        return Nest(tuple(loops), sizes)

    def points(self) -> Iterator[tuple[int, ...]]:
        """The values of the original loops, in the order in which the nest visits them."""
        extents = [extent for extent in self.extents if extent is not None]
        if len(extents) < len(self.extents):
            raise ArgumentError("the loops have run-time bounds; give their sizes")
        for counters in product(*(range(loop.bound or 0) for loop in self.loops)):
            point = [0] * len(extents)
            for loop, counter in zip(self.loops, counters):
                if loop.origin is not None:
                    point[loop.origin] += loop.step * counter
            if all(map(operator.lt, point, extents)):
                yield tuple(point)
