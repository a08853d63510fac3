"""The register layouts of AMD's matrix instructions: MFMA on CDNA, and WMMA on RDNA."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.errors import ArgumentError
from tilewright.layout import checks
from tilewright.layout.linear import LinearLayout
from tilewright.layout.tiling import Operand, Shape, Tile, Vectors

_MFMA_LANES = 64
_MFMA_SHAPES = ([32, 32], [16, 16], [64, 4], [4, 64])
_WMMA_SIDE = 16


def mfma(
    operand: str,
    shape: Shape = None,
    *,
    instruction: Sequence[int] = (32, 32),
    warps: Sequence[int] = (1, 1),
    transposed: bool = False,
    k_width: int = 4,
    tiles_per_warp: Sequence[int] | None = None,
    accumulator_bits: int = 32,
) -> LinearLayout:
    """Operand "a", "b" or "c" of an MFMA whose C is `instruction` = (M, N), on 64 lanes.

    A lane holds `k_width` neighbours along K. `transposed` gives it neighbours in a row of C
    instead of a column.
    """
    warps = checks.sizes(warps, "warps")
    role = Operand(operand, len(warps))
    m, n = checks.one_of(checks.sizes(instruction, "instruction")[:2], _MFMA_SHAPES, "(M, N)")
    sides = {role.row: m, role.column: n}
    tiles = [1] * role.rank
    if tiles_per_warp is not None:
        tiles = checks.sizes(tiles_per_warp, "tiles_per_warp", role.rank)
    sizes = [1] * role.rank if shape is None else checks.sizes(shape, "shape", role.rank)

    tile = Tile(role.rank)
    if role.name == "c":
        if n == 4 and not transposed:
            raise ArgumentError("a 64x4 MFMA must be transposed")
        run = 4 if checks.one_of(accumulator_bits, (32, 64), "accumulator_bits") == 32 else 1
        along, across = (role.column, role.row) if transposed else (role.row, role.column)
    else:
        run, along, across = checks.power_of_two(k_width, "k_width"), role.fast, role.slow
    tile.add("register", along, run)
    tile.add("lane", across, sides[across])
    tile.add("lane", along, _MFMA_LANES // sides[across])
    if role.name == "c":
        tile.reach("register", along, sides[along])
    else:
        # K is as deep as the lanes of the narrower operand make it.
        tile.reach("register", along, max(sizes[along], run * _MFMA_LANES // min(m, n)))

    for dim in reversed(range(role.rank)):
        if dim != role.depth:
            tile.add("register", dim, tiles[dim])
        tile.add("warp", role.along(dim), warps[dim])
        tile.reach("register", dim, sizes[dim])
    return tile.cover(shape, role.order)


def wmma(
    operand: str,
    shape: Shape = None,
    *,
    version: int = 2,
    warps: Sequence[int] = (1, 1),
    transposed: bool = False,
    k_width: int | None = None,
    instruction: Sequence[int] | None = None,
    blocks: Vectors = (),
) -> LinearLayout:
    """Operand "a", "b" or "c" of a WMMA on 32 lanes: version 1 is RDNA3, 2 RDNA4, 3 gfx1250.

    `instruction` is (M, N, K). The defaults are those for 16-bit elements.
    """
    warps = checks.sizes(warps, "warps")
    grid = Tile(len(warps))
    for dim in reversed(range(len(warps))):
        grid.add("warp", dim, warps[dim])
    return wmma_with_steps(
        Operand(operand, len(warps)),
        shape,
        version=version,
        register_steps=(),
        warp_steps=grid.bases["warp"],
        transposed=transposed,
        k_width=(16 if version == 1 else 8) if k_width is None else k_width,
        instruction=(16, 16, 32 if version == 3 else 16) if instruction is None else instruction,
        blocks=blocks,
    )


def wmma_with_steps(
    role: Operand,
    shape: Shape,
    *,
    version: int,
    register_steps: Vectors,
    warp_steps: Vectors,
    transposed: bool,
    k_width: int,
    instruction: Sequence[int],
    blocks: Vectors,
) -> LinearLayout:
    """A WMMA operand whose registers and warps step over C's instruction tiles by any bases."""
    version = checks.one_of(version, (1, 2, 3), "the WMMA version")
    m, n, k = checks.sizes(instruction, "instruction", 3)
    checks.one_of((m, n), ((16, 16), (32, 16)), "(M, N)")
    along, across = (role.column, role.row) if transposed else (role.row, role.column)
    sides = {along: m, across: n}

    tile = Tile(role.rank)
    if role.name == "c":
        tile.add("lane", across, _WMMA_SIDE)
        tile.add("register", along, 1 if version == 1 else _WMMA_SIDE // 2)
        tile.add("lane", along, 2)
        tile.reach("register", along, m)
    else:
        k_width = checks.power_of_two(k_width, "k_width")
        tile.add("register", role.fast, k_width)
        tile.add("lane", role.slow, _WMMA_SIDE)
        tile.add("lane", None if version == 1 else role.fast, 2)
        tile.add("register", role.fast, k // (2 * k_width))
        tile.reach("register", role.slow, sides[role.slow])
    registers = [step for step in role.project(register_steps, "register") if any(step)]
    tile.repeat(register=registers, warp=role.project(warp_steps, "warp"))
    return tile.cover(shape, role.order, role.project(blocks, "blocks"))
