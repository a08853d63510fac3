"""The register tile of each instruction set.

Every contraction, and both halves of attention, run as `out[m, n] += a[m, k] * b[k, n]` on a tile
of accumulators that stays in registers: an element of `a` is broadcast, and a row of `b` is read
as whole vectors. A new instruction set is a new row here.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import BF16, F32, I8, I16, I32, Type

_IDLE_ROWS = 0.01  # the share of all rows that may be computed twice, to save the code of an edge


@dataclass(frozen=True)
class InstructionSet:
    """`rows * vectors` accumulators, `vectors` of `b` and the broadcasts fill the registers."""

    name: str
    vector_bytes: int
    registers: int
    rows: int
    vectors: int
    features: tuple[str, ...] = ()  # what a machine needs to run it, in LLVM's words
    other_shapes: tuple[tuple[int, int], ...] = ()  # rows and vectors, for narrow results

    def lanes(self, element: Type) -> int:
        return self.vector_bytes // byte_size(element)

    def tile(self, element: Type) -> RegisterTile:
        return RegisterTile(element, self.rows, self.vectors, self.lanes(element))


AVX512 = InstructionSet(
    "AVX-512",
    64,
    32,
    6,
    4,
    ("avx512f", "avx512bw", "avx512dq", "avx512vl"),
    ((8, 3), (8, 2), (8, 1), (2, 8)),
)
AVX2 = InstructionSet("AVX2", 32, 16, 6, 2, ("avx2", "fma", "f16c"), ((4, 3), (8, 1), (2, 4)))
NEON = InstructionSet("NEON", 16, 32, 6, 3, (), ((8, 2), (2, 6)))
PORTABLE = InstructionSet("portable", 16, 16, 4, 2, (), ((2, 4),))


@dataclass(frozen=True)
class DotProduct:
    """An instruction that adds the products of a group of narrow numbers to each 32-bit lane."""

    instruction: str
    narrow: Type
    wide: Type
    first_is_unsigned: bool = False
    instructions: int = 1  # with those that widen its products and add them
    limit: int | None = None  # of the second factor's magnitude, beyond which it may saturate

    @property
    def group(self) -> int:
        return byte_size(self.wide) // byte_size(self.narrow)


_BYTES = DotProduct("vpdpbusd", I8, I32, first_is_unsigned=True)
_HALVES = DotProduct("vpdpwssd", I16, I32)
_PAIRS = DotProduct("vpmaddwd", I16, I32, instructions=2)
_SMALL_BYTES = DotProduct("vpmaddubsw", I8, I32, True, instructions=3, limit=64)

# For each instruction set, best first, with the feature that each needs.
DOT_PRODUCTS = {
    AVX512: (
        ("avx512bf16", DotProduct("vdpbf16ps", BF16, F32)),
        ("avx512vnni", _BYTES),
        ("avx512vnni", _HALVES),
        ("avx512bw", _SMALL_BYTES),
        ("avx512bw", _PAIRS),
    ),
    AVX2: (("avxvnni", _BYTES), ("avxvnni", _HALVES), ("avx2", _SMALL_BYTES), ("avx2", _PAIRS)),
    NEON: (("dotprod", DotProduct("sdot", I8, I32)),),
    PORTABLE: (),
}


@dataclass(frozen=True)
class RegisterTile:
    element: Type
    rows: int
    vectors: int
    lanes: int
    dot: DotProduct | None = None  # with one, a step of the depth is a group of narrow numbers
    unrolled: int = 4  # steps in one trip of a whole tile's loop
    rows_ahead: int = 6  # while packing: the hardware does not prefetch across pages

    @property
    def group(self) -> int:
        return self.dot.group if self.dot else 1

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def unrolls(self, rows: int, vectors: int) -> bool:
        """Whether a tile of this size gets an unrolled loop. Small edges are not worth the code."""
        return rows >= self.rows - 1 and vectors == self.vectors

    def heights(self, rows: object) -> tuple[int, ...]:
        """Of the tiles that so many rows need, falling. One that is too high repeats a row."""
        heights = range(self.rows, 0, -2)
        if not isinstance(rows, int):
            return tuple(heights)
        if -rows % self.rows <= _IDLE_ROWS * rows:
            return (self.rows,)
        return tuple(h for h in heights if h - 2 < rows % self.rows <= h or h == self.rows <= rows)

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} {self.element} register tile" + (
            f" by {self.dot.instruction}" if self.dot else ""
        )
