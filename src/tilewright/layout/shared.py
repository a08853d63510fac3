"""Layouts of shared memory, which map an `offset`, in elements, to the element stored there."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.errors import ArgumentError, UnsupportedError
from tilewright.layout import checks
from tilewright.layout.linear import LinearLayout
from tilewright.layout.tiling import Shape, Tile, Vectors, block_shape

_CHUNK_BYTES = 16  # what a hardware swizzle moves as one piece
_PATTERN_ROWS = 8
_LONGEST_BOX_SIDE = 256  # of one TMA copy


def swizzled_shared(
    shape: Sequence[int],
    vec: int = 1,
    per_phase: int = 1,
    max_phase: int = 1,
    order: Sequence[int] | None = None,
    *,
    blocks: Vectors = (),
) -> LinearLayout:
    """`#ttg.swizzled_shared`; with only a shape, plain row-major memory.

    In row r, the index of each group of `vec` elements is XORed with
    `r // per_phase % max_phase`.
    """
    shape = checks.sizes(shape, "shape")
    order = checks.order(order, len(shape))
    vec = checks.power_of_two(vec, "vec")
    per_phase = checks.power_of_two(per_phase, "per_phase")
    max_phase = checks.power_of_two(max_phase, "max_phase")
    local = block_shape(shape, blocks)
    tile = Tile(len(shape), ["offset"])
    for dim in order:
        tile.reach("offset", dim, local[dim])
    if len(shape) > 1:
        column, row = order[:2]
        for vector in tile.bases["offset"]:
            vector[column] ^= vec * (vector[row] // per_phase % max_phase) % local[column]
    return tile.cover(shape, order, blocks)


def nvmma_shared(
    shape: Shape = None,
    swizzle_bytes: int = 128,
    bits: int = 16,
    *,
    transposed: bool = False,
    fp4_padded: bool = False,
    blocks: Vectors = (),
) -> LinearLayout:
    """The 32, 64 and 128-byte swizzles that TMA writes and wgmma reads: `#ttg.nvmma_shared`."""
    swizzle_bytes = checks.one_of(swizzle_bytes, (0, 32, 64, 128), "swizzle_bytes")
    bits = checks.element_bits(bits)
    chunk = _CHUNK_BYTES * 8 // bits // (2 if fp4_padded else 1)
    width = chunk * max(swizzle_bytes // _CHUNK_BYTES, 1)
    if shape is None:
        shape = (width, _PATTERN_ROWS) if transposed else (_PATTERN_ROWS, width)
    shape = checks.sizes(shape, "shape")
    rank = len(shape)
    if rank == 0 or (transposed and rank != 2):
        raise UnsupportedError(f"this nvmma_shared layout needs 2 dimensions, not {rank}")
    order = [0, 1] if transposed else list(reversed(range(rank)))
    local = block_shape(shape, blocks)
    box = [min(size, _LONGEST_BOX_SIDE) for size in local]

    tile = Tile(rank, ["offset"])
    offsets = tile.bases["offset"]
    if swizzle_bytes == 0:
        for dim in order:
            tile.reach("offset", dim, box[dim])
        return tile.cover(shape, reversed(range(rank)), blocks)

    tile.add("offset", order[0], chunk)
    tile.add("offset", None, 2 if fp4_padded else 1)
    tile.reach("offset", order[0], width)
    first_row = len(offsets)
    for dim in order[1:]:
        tile.reach("offset", dim, box[dim])
    if local[order[0]] < width or 1 << len(offsets) - first_row < _PATTERN_ROWS:
        raise ArgumentError(
            f"a {swizzle_bytes}-byte swizzle needs at least {_PATTERN_ROWS} lines of {width} "
            f"elements in each block, but its shape is {local}"
        )
    per_phase = 128 // swizzle_bytes
    for bit, vector in enumerate(offsets[first_row:]):
        vector[order[0]] = chunk * ((1 << bit) // per_phase) % width
    return tile.cover(shape, range(rank), blocks)
