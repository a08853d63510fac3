"""A structured op on memrefs as plain loops, each with a stride in every operand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tilewright.dialects.structured import Structured, is_array
from tilewright.transforms.emitter import Emitter, Index, Val, dot, known, product, times
from tilewright.transforms.strided import Strided


@dataclass(frozen=True, eq=False)
class Loop:
    """One of the op's loops, or several that have been merged, which are then named by the last."""

    number: int
    size: Index
    strides: tuple[Index, ...]  # in elements, for each operand


UNIT = -1
"""The number of a loop of one trip that the op does not have."""


@dataclass(frozen=True)
class Nest:
    view: Structured
    arrays: Sequence[Strided | None]  # None for an operand that is a scalar
    offsets: Sequence[Index]  # of the element that each operand starts at
    loops: Sequence[Loop]

    @staticmethod
    def of(e: Emitter, view: Structured) -> Nest:
        """Axes whose index is not linear are left out of the strides and the offsets."""
        arrays = [Strided.of(e, value) if is_array(value) else None for value in view.operands]
        offsets, strides = [], []
        for array, indexing in zip(arrays, view.maps):
            rows = (index.linear(view.num_loops) for index in indexing.results)
            axes = [(row, s) for row, s in zip(rows, array.strides if array else ()) if row]
            steps = [stride for _, stride in axes]
            offsets.append(
                (array.offset if array else 0) + dot([row.offset for row, _ in axes], steps)
            )
            strides.append(
                [
                    dot([row.coefficients[d] for row, _ in axes], steps)
                    for d in range(view.num_loops)
                ]
            )
        loops = []
        for number, (static, walked) in enumerate(zip(view.bounds(), view.loop_axes)):
            source = arrays[walked[0].operand]
            assert source is not None
            size = source.sizes[walked[0].position] if static is None else static
            if known(size, 0):  # kernels divide by sizes, in branches that an empty op never takes
                size = e.const(0)
            loops.append(Loop(number, size, tuple(each[number] for each in strides)))
        return Nest(view, arrays, offsets, loops)

    def buffer(self, operand: int) -> Val:
        array = self.arrays[operand]
        assert array is not None
        return array.buffer

    def unit_loop(self) -> Loop:
        return Loop(UNIT, 1, (0,) * len(self.arrays))

    def walk(self, numbers: Iterable[int], merge: bool = True) -> Walk:
        """These loops as one. Those of one trip drop out, and neighbours in memory merge."""
        loops: list[Loop] = []
        for loop in (self.loops[number] for number in numbers):
            if known(loop.size, 1):
                continue
            if merge and loops and self._adjoin(self.loops[loops[-1].number], loop):
                loop = Loop(loop.number, times(loops.pop().size, loop.size), loop.strides)
            loops.append(loop)
        return Walk(loops or [self.unit_loop()])

    def _adjoin(self, outer: Loop, inner: Loop) -> bool:
        """Whether one step of `outer` is, in every operand, a whole run of `inner`."""
        for operand, indexing in enumerate(self.view.maps):
            match outer.strides[operand], inner.size, inner.strides[operand]:
                case 0, _, 0:
                    continue
                case int(step), int(size), int(stride) if step == size * stride:
                    continue
            axes = indexing.positions
            if (
                axes is None
                or getattr(self.view.operands[operand].type, "layout", None) is not None
            ):
                return False
            if (outer.number, inner.number) not in pairwise(axes):
                return False
        return True


@dataclass(frozen=True)
class Walk:
    """Loops that are counted through as one, the last fastest."""

    loops: Sequence[Loop]

    @property
    def size(self) -> Index:
        return product(loop.size for loop in self.loops)

    @property
    def inner(self) -> Loop:
        return self.loops[-1]

    def counters(self, position: Index) -> list[Index]:
        counters = []
        for loop in self.loops[:0:-1]:
            counters.append(position % loop.size)
            position = position // loop.size
        return [position, *reversed(counters)]

    def offset(self, counters: Sequence[Index], operand: int) -> Index:
        return dot(counters, [loop.strides[operand] for loop in self.loops])

    def runs(self, e: Emitter, start: Index, count: Index) -> Iterator[Run]:
        """Emits the caller's loop body for each stretch of the inner loop. `count` is above 0."""
        if len(self.loops) == 1:
            yield Run([start], 0, count)
            return
        length, stop = self.inner.size, start + count
        with e.loop(start // length, (stop - 1) // length + 1) as row:
            first, last = e.max(start, row * length), e.min(stop, (row + 1) * length)
            outer = Walk(self.loops[:-1]).counters(row)
            yield Run([*outer, first - row * length], first - start, last - first)


@dataclass(frozen=True)
class Run:
    counters: Sequence[Index]  # at its start
    skipped: Index  # how many positions of the range come before it
    length: Index
