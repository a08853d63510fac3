"""A structured op on memrefs as plain loops, each with a stride in every operand."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations

from tilewright.build.emitter import Emitter
from tilewright.build.strided import Strided
from tilewright.build.values import Index, Val, dot, known, maximum, minimum, product, times
from tilewright.dialects.encodings import encoding_of
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Block
from tilewright.ir.types import Type


@dataclass(frozen=True, eq=False)
class Loop:
    """One of the op's loops, or several that have been merged, which are then named by the last."""

    number: int
    size: Index
    strides: tuple[Index, ...]  # in elements, for each operand
    start: Index = 0  # the op's own index at the first trip, which the offsets already include
    merged: tuple[int, ...] = ()  # the outer loops that it has taken in

    @property
    def numbers(self) -> tuple[int, ...]:
        return () if self.number == UNIT else (*self.merged, self.number)


UNIT = -1
"""The number of a loop of one trip that the op does not have."""


@dataclass(frozen=True)
class Nest:
    view: Structured
    arrays: Sequence[Strided | None]  # None for an operand that is a scalar
    offsets: Sequence[Index]  # of the element that each operand starts at
    loops: Sequence[Loop]
    row_major: Sequence[tuple[int, ...] | None]  # the loop of each axis, where there is no layout

    @staticmethod
    def of(e: Emitter, view: Structured) -> Nest:
        return Nest._over(
            e, view, [Strided.of(e, v) if is_array(v) else None for v in view.operands]
        )

    @staticmethod
    def sketch(view: Structured) -> Nest:
        """For planning: the same loops, from the types alone. It adds nothing to the program."""
        e = Emitter(Block())
        arrays = [Strided.sketch(e, v.shaped) if is_array(v) else None for v in view.operands]
        return Nest._over(e, view, arrays)

    @staticmethod
    def _over(e: Emitter, view: Structured, arrays: Sequence[Strided | None]) -> Nest:
        """Axes whose index is not linear are left out of the strides and the offsets."""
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
        row_major = [
            indexing.positions if _is_row_major(value.type) else None
            for value, indexing in zip(view.operands, view.maps)
        ]
        return Nest(view, arrays, offsets, loops, row_major)

    @property
    def structure(self) -> Hashable:
        """Equal for nests whose walks merge the same loops, and step as densely."""
        loops = [loop for loop in self.loops if not known(loop.size, 1)]
        steps = [
            [next((n for n in range(3) if known(s, n)), None) for s in x.strides] for x in loops
        ]
        kinds = self.view.iterators  # no walk has both a loop of the result and one of a sum
        pairs = (x for x in permutations(loops, 2) if kinds[x[0].number] == kinds[x[1].number])
        joints = [self._adjoin(a, b, [n]) for a, b in pairs for n in range(len(self.arrays))]
        return tuple(loop.number for loop in loops), tuple(map(tuple, steps)), tuple(joints)

    def with_operand(
        self,
        array: Strided | None,
        offset: Index,
        strides: Sequence[Index],
        row_major: tuple[int, ...] | None = None,
    ) -> Nest:
        """One more thing that moves with the loops, such as an operand of a fused op."""
        loops = [replace(loop, strides=(*loop.strides, s)) for loop, s in zip(self.loops, strides)]
        arrays, offsets = [*self.arrays, array], [*self.offsets, offset]
        return Nest(self.view, arrays, offsets, loops, [*self.row_major, row_major])

    def with_epilogue(self, epilogue: Nest) -> Nest:
        """A contraction's nest, with the operands of its epilogue after its own."""
        nest, loops = self, self.view.maps[-1].positions or ()
        theirs = dict(zip(loops, epilogue.loops))
        for n, axes in enumerate(epilogue.row_major):
            strides = [theirs[d].strides[n] if d in theirs else 0 for d in range(len(self.loops))]
            row_major = None if axes is None else tuple(loops[axis] for axis in axes)
            nest = nest.with_operand(epilogue.arrays[n], epilogue.offsets[n], strides, row_major)
        return nest

    def narrowed(self, number: int, start: Index, size: Index) -> Nest:
        """Only a stretch of a loop, which must not be the inner one of two that merge."""
        loop = self.loops[number]
        offsets = [at + times(start, stride) for at, stride in zip(self.offsets, loop.strides)]
        shorter = replace(loop, size=size, start=loop.start + start)
        return replace(
            self, offsets=offsets, loops=[shorter if x is loop else x for x in self.loops]
        )

    def buffer(self, operand: int) -> Val:
        array = self.arrays[operand]
        assert array is not None
        return array.buffer

    def unit_loop(self) -> Loop:
        return Loop(UNIT, 1, (0,) * len(self.arrays))

    def walk(
        self, numbers: Iterable[int], merge: bool = True, operands: Sequence[int] = ()
    ) -> Walk:
        """These loops as one. Those of one trip drop out, and neighbours in memory merge.

        If `operands` are given, the walk is good for them alone.
        """
        operands = operands or range(len(self.arrays))
        loops: list[Loop] = []
        for loop in (self.loops[number] for number in numbers):
            if known(loop.size, 1):
                continue
            if merge and loops and self._adjoin(self.loops[loops[-1].number], loop, operands):
                outer = loops.pop()
                size = times(outer.size, loop.size)
                loop = Loop(loop.number, size, loop.strides, merged=outer.numbers)
            loops.append(loop)
        return Walk(loops or [self.unit_loop()])

    def _adjoin(self, outer: Loop, inner: Loop, operands: Sequence[int]) -> bool:
        """Whether one step of `outer` is, in every operand, a whole run of `inner`."""
        for operand in operands:
            match outer.strides[operand], inner.size, inner.strides[operand]:
                case 0, _, 0:
                    continue
                case int(step), int(size), int(stride) if step == size * stride:
                    continue
            if (outer.number, inner.number) not in pairwise(self.row_major[operand] or ()):
                return False
        return True


def _is_row_major(type: Type) -> bool:
    encoding = encoding_of(type)
    return getattr(type, "layout", None) is None and not (encoding and encoding.order)


@dataclass(frozen=True)
class Walk:
    """Loops that are counted through as one, the last fastest."""

    loops: Sequence[Loop]

    @property
    def size(self) -> Index:
        return product(loop.size for loop in self.loops)

    @property
    def numbers(self) -> list[int]:
        return [number for loop in self.loops for number in loop.numbers]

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
            yield Run(0, [start], 0, count)
            return
        length, stop = self.inner.size, start + count
        with e.loop(start // length, (stop - 1) // length + 1) as row:
            first, last = maximum(start, row * length), minimum(stop, (row + 1) * length)
            outer = Walk(self.loops[:-1]).counters(row)
            yield Run(row, [*outer, first - row * length], first - start, last - first)


@dataclass(frozen=True)
class Run:
    number: Index  # of all the walk's runs
    counters: Sequence[Index]  # at its start
    skipped: Index  # how many positions of the range come before it
    length: Index
