"""Building a hardware layout bit by bit, and spreading its tile over a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.errors import ArgumentError
from tilewright.layout import checks
from tilewright.layout.f2 import log2
from tilewright.layout.linear import LinearLayout

Shape = Sequence[int] | None
Vectors = Sequence[Sequence[int]]

REGISTER_INPUTS = ("register", "lane", "warp")


def dim_names(rank: int) -> list[str]:
    return [f"dim{dim}" for dim in range(rank)]


class Tile:
    """A layout under construction. Each new bit doubles the tile along one dimension."""

    def __init__(self, rank: int, inputs: Sequence[str] = REGISTER_INPUTS):
        self.extent = [1] * rank
        self.bases: dict[str, list[list[int]]] = {name: [] for name in inputs}

    def add(self, name: str, dim: int | None, count: int) -> None:
        """Let input `name` step `count` times along `dim`, or broadcast where `dim` is None."""
        for _ in range(log2(max(count, 1))):
            vector = [0] * len(self.extent)
            if dim is not None:
                vector[dim] = self.extent[dim]
                self.extent[dim] *= 2
            self.bases[name].append(vector)

    def reach(self, name: str, dim: int, size: int) -> None:
        """Let input `name` step along `dim` until the tile is `size` long."""
        self.add(name, dim, size // self.extent[dim])

    def repeat(self, **steps: Vectors) -> None:
        """Add bases that count in whole tiles."""
        unit = list(self.extent)
        for name, vectors in steps.items():
            for vector in vectors:
                scaled = [x * size for x, size in zip(vector, unit)]
                self.bases[name].append(scaled)
                self.extent = [max(e, 1 << x.bit_length()) for e, x in zip(self.extent, scaled)]

    def cover(self, shape: Shape, order: Iterable[int], blocks: Vectors = ()) -> LinearLayout:
        """The layout of a tensor: the first input repeats the tile, and what overhangs broadcasts.

        `blocks` are the bases that split the tensor among the blocks of a cluster. The default
        shape holds one tile in each block.
        """
        rank = len(self.extent)
        if shape is None:
            shape = [size * parts for size, parts in zip(self.extent, _parts(blocks, rank))]
        shape = checks.sizes(shape, "shape", rank)
        local = block_shape(shape, blocks)
        for dim in order:
            self.reach(next(iter(self.bases)), dim, local[dim])
        bases = {
            name: [[x % size for x, size in zip(vector, local)] for vector in vectors]
            for name, vectors in self.bases.items()
        }
        split = [[x * n % size for x, n, size in zip(v, local, shape)] for v in blocks]
        bases.setdefault("block", split)
        return LinearLayout.from_bases(bases, dim_names(rank), shape)


def _parts(blocks: Vectors, rank: int) -> list[int]:
    vectors = checks.vectors(blocks, rank, "blocks")
    return [1 << max((v[dim] for v in vectors), default=0).bit_length() for dim in range(rank)]


def block_shape(shape: Sequence[int], blocks: Vectors) -> list[int]:
    """The shape of one block's part of a tensor."""
    return [max(size // parts, 1) for size, parts in zip(shape, _parts(blocks, len(shape)))]


class Operand:
    """One operand of C = A @ B, with or without a batch dimension in front.

    `depth` is the dimension that is summed over, which C lacks. `order` puts it first.
    """

    def __init__(self, name: str, rank: int):
        self.name = checks.one_of(str(name).lower(), ("a", "b", "c"), "the operand")
        if rank not in (2, 3):
            raise ArgumentError(f"a matrix layout has 2 dimensions, or 3 with a batch, not {rank}")
        self.rank = rank
        self.row, self.column = rank - 2, rank - 1
        self.fast, self.slow = (self.row, self.column) if self.name == "b" else (rank - 1, rank - 2)
        self.depth = None if self.name == "c" else self.fast
        self.order = [self.fast, self.slow, *range(rank - 2)]

    def along(self, dim: int) -> int | None:
        """Where a step along C's `dim` leads in this operand; None where it shares its data."""
        return None if dim == self.depth else dim

    def project(self, vectors: Vectors, what: str) -> list[list[int]]:
        """Steps over C as steps over this operand."""
        checked = checks.vectors(vectors, self.rank, what)
        return [[0 if dim == self.depth else x for dim, x in enumerate(v)] for v in checked]
