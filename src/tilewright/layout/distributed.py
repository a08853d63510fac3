"""Register layouts that belong to no one instruction: blocked, sliced, and operands of FMAs."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.layout import checks
from tilewright.layout.linear import LayoutLike, LinearLayout, coerce
from tilewright.layout.tiling import REGISTER_INPUTS, Operand, Shape, Tile, Vectors, dim_names


def blocked(
    size_per_thread: Sequence[int],
    threads_per_warp: Sequence[int],
    warps_per_cta: Sequence[int],
    order: Sequence[int] | None = None,
    *,
    shape: Shape = None,
    blocks: Vectors = (),
) -> LinearLayout:
    """Each thread holds a small block, and lanes and warps tile those: `#ttg.blocked`.

    `order` lists dimensions from fastest to slowest, and is row-major by default.
    """
    levels = _levels(size_per_thread, threads_per_warp, warps_per_cta)
    order = checks.order(order, len(levels[0]))
    tile = Tile(len(order))
    for name, counts in zip(REGISTER_INPUTS, levels):
        for dim in order:
            tile.add(name, dim, counts[dim])
    return tile.cover(shape, order, blocks).remove_zero_bases_along_dim("register")


def fma_operand(
    operand: str,
    size_per_thread: Sequence[int],
    threads_per_warp: Sequence[int],
    warps_per_cta: Sequence[int],
    order: Sequence[int],
    *,
    shape: Shape = None,
    blocks: Vectors = (),
) -> LinearLayout:
    """A or B for a blocked C: each thread holds the whole of the rows or columns that it needs."""
    registers, lanes, warps = _levels(size_per_thread, threads_per_warp, warps_per_cta)
    role = Operand(operand, len(registers))
    order = checks.order(order, role.rank)
    if shape is not None:
        registers[role.fast] = checks.sizes(shape, "shape", role.rank)[role.fast]
    tile = Tile(role.rank)
    for dim in order:
        tile.add("register", dim, registers[dim])
    for name, counts in ("lane", lanes), ("warp", warps):
        for dim in order:
            tile.add(name, role.along(dim), counts[dim])
    return tile.cover(shape, order, role.project(blocks, "blocks"))


def sliced(parent: LayoutLike, dim: int) -> LinearLayout:
    """What is left after reducing `parent` along `dim`: `#ttg.slice`."""
    whole = coerce(parent)
    names = whole.get_out_dim_names()
    numbered = names == dim_names(len(names))
    del names[checks.index(dim, len(names), "the sliced dimension")]
    rest = whole.sublayout(whole.get_in_dim_names(), names)
    if numbered:
        rest = rest.reshape_outs(zip(dim_names(len(names)), rest.shape))
    return rest.remove_zero_bases_along_dim("register") if rest.has_in_dim("register") else rest


def _levels(
    size_per_thread: Sequence[int], threads_per_warp: Sequence[int], warps_per_cta: Sequence[int]
) -> list[list[int]]:
    registers = checks.sizes(size_per_thread, "size_per_thread")
    return [
        registers,
        checks.sizes(threads_per_warp, "threads_per_warp", len(registers)),
        checks.sizes(warps_per_cta, "warps_per_cta", len(registers)),
    ]
