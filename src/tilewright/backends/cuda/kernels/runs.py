"""Reading a factor in runs: some neighbours along the depth, whose numbers take one wide load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.operands import Array, Axis
from tilewright.build.values import Condition, Index, Val, dot, equal, every, known, product
from tilewright.dialects.encodings import encoding_of
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import I32, FloatType, IntegerType
from tilewright.kernels.nest import Loop

WORD_BITS = 32
_MOST_SCALES = 8  # that each further array may have for one run


@dataclass(frozen=True)
class Runs:
    """The arrays of a factor. A run starts at a multiple of its `length`."""

    arrays: Sequence[Array]
    depth: Axis
    length: int
    offsets: Sequence[Sequence[int]]  # in each array, of each place of a run from its first
    inside: Sequence[Loop]  # the loops that a run covers whole

    @staticmethod
    def of(arrays: Sequence[Array], depth: Axis, length: int) -> Runs | None:
        """None unless all runs are alike, and the first array's part of one is a vector."""
        left, inside, steps = length, [], list[list[int]]([[] for _ in arrays])
        for loop in reversed(depth.loops):
            if left == 1:
                break
            if not isinstance(loop.size, int) or max(loop.size, left) % min(loop.size, left):
                return None
            inside += [loop] if loop.size <= left else []
            taken = min(loop.size, left)
            for array, own in zip(arrays, steps):
                if not isinstance(stride := array.strides[loop], int):
                    return None
                own += [stride << bit for bit in range(taken.bit_length() - 1)]
            left //= taken
        offsets = [
            [sum(step for bit, step in enumerate(own) if n >> bit & 1) for n in range(length)]
            for own in steps
        ]
        runs = Runs(arrays, depth, length, offsets, inside)
        return runs if left == 1 and runs._is_readable else None

    @property
    def _is_readable(self) -> bool:
        element, own = self.arrays[0].buffer.element, set(self.offsets[0])
        is_number = isinstance(element, FloatType) or element == IntegerType(8 * byte_size(element))
        return (
            (is_number or element == IntegerType(4))
            and own == set(range(len(own)))
            and self.bits <= WORD_BITS
            and len(own) * self.bits in (WORD_BITS, 2 * WORD_BITS, 8 * ptx.CHUNK_BYTES)
            and all(len(set(each)) <= _MOST_SCALES for each in self.offsets[1:])
            and self.is_aligned is not False
        )

    @property
    def bits(self) -> int:
        """That an element of the first array takes in memory."""
        main = self.arrays[0]
        return 4 if main.has_nibbles else 8 * byte_size(main.buffer.element)

    @property
    def words(self) -> int:
        return len(set(self.offsets[0])) * self.bits // WORD_BITS

    @property
    def is_aligned(self) -> Condition:
        main, count = self.arrays[0], len(set(self.offsets[0]))
        across = [loop for loop in self.depth.loops if loop not in self.inside][-1:]
        partly = self.length // product(
            loop.size for loop in self.inside
        )  # of that loop, in one run
        steps = [
            stride * (partly if loop in across else 1)
            for loop, stride in main.strides.items()
            if loop not in self.inside
        ]
        conditions = [equal(step % count, 0) for step in (*steps, main.offset)]
        if not encoding_of(main.buffer.type):  # a weight starts an allocation
            conditions.append(equal(ptx.address_of(main.buffer) % (4 * self.words), 0))
        return every(*conditions)

    def moves(self, number: int) -> bool:
        """Whether an array has other elements for other runs of a column."""
        strides = self.arrays[number].strides
        return not all(known(strides[x], 0) for x in self.depth.loops if x not in self.inside)

    def count(self, number: int) -> int:
        """Of the values that `read` gives."""
        return len(set(self.offsets[number])) if number else self.words

    def read(self, number: int, column: Index, start: Index) -> list[Val]:
        """Of the first array its words, and of any other each element once.

        `column` is the array's offset at the start of the depth.
        """
        array, point = self.arrays[number], self.depth.point(start)
        outer = [loop for loop in point if loop not in self.inside]
        at = column + dot([point[x] for x in outer], [array.strides[x] for x in outer])
        if number:
            return [array.load(at + offset) for offset in dict.fromkeys(self.offsets[number])]
        return load_words(array.buffer, at // (WORD_BITS // self.bits), self.words)

    def element(self, loaded: Sequence[Sequence[Val]], number: int, place: int) -> Val:
        """An array's, at a place of the run that `read` gave."""
        offsets = self.offsets[number]
        if number:
            return loaded[number][list(dict.fromkeys(offsets)).index(offsets[place])]
        word, shift = divmod(offsets[place] * self.bits, WORD_BITS)
        bits = loaded[0][word]
        if self.bits < 8:  # LLVM would take a vector of such elements apart on the stack
            text = f"bfe.u32 $0, $1, {shift}, {self.bits};"
            (bits,) = ptx.asm(bits.e, text, [bits], [I32], pure=True)
        elif shift:
            bits >>= shift
        return ptx.from_bits(bits, self.arrays[0].buffer.element)


def load_words(buffer: Val, first: Index, count: int) -> list[Val]:
    """One aligned vector of a buffer of any type. `first` counts words."""
    e = buffer.e
    loaded = Array(e.retyped(buffer, I32), 0, {}).load(first, count if count > 1 else None)
    return [e.lane(loaded, n) for n in range(count)]
