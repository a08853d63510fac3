"""Which encoding, if any, lets a contraction read its weights as they are kept."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.plans.encoded import Encoded
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.dialects.encodings import NIBBLES, Panels
from tilewright.dialects.structured import Structured
from tilewright.ir.types import FloatType, IntegerType, bit_width
from tilewright.kernels.placements import Placement


def encoding_for(
    view: Structured, placed: Placement, tile: RegisterTile, chip: Chip
) -> Encoded | None:
    """A factor that is an expression keeps the types of its arrays. Its panels are narrower than a
    tile, so that threads can share them more evenly."""
    a, b = placed.factors(view)
    own, bounds = (*placed.depth, *placed.columns), view.bounds()
    axes = [x for n in b.operands if (x := view.maps[n].positions) is not None]
    if len(axes) < len(b.operands) or set(a.operands).intersection(b.operands):
        return None
    if b.loops != set(own) or len(axes[0]) != len(own) or any(bounds[d] is None for d in own):
        return None
    is_direct, vectors = b.value.op is None, chip.isa.vectors
    width = tile.columns if is_direct else tile.lanes * (vectors if vectors % 2 else 2)
    if math.prod(bounds[d] or 0 for d in placed.columns) < tile.columns or tile.columns % width:
        return None
    if not is_direct and not isinstance(tile.element, FloatType):
        return None
    if not all(_lies_in_panels(loops, placed) for loops in axes):
        return None

    def run(loops: Sequence[int]) -> int | None:
        moving = [n for n, loop in enumerate(placed.depth) if loop in loops]
        later = placed.depth[max(moving, default=-1) + 1 :]
        return math.prod(bounds[loop] or 0 for loop in later) if moving else None

    def panels(loops: Sequence[int], nibbles: bool = False) -> Panels | None:
        depth, columns = ([loops.index(d) for d in x if d in loops] for x in placed.axes[:1:-1])
        return Panels.of(width, tuple(depth), tuple(columns), nibbles) if columns else None

    runs, element = tuple(map(run, axes)), view.elements[b.operand]
    lengths = math.prod(bounds[loop] or 0 for loop in placed.depth), *filter(None, runs[1:])
    nibbles = isinstance(element, IntegerType) and element.width == 4
    nibbles = nibbles and not any(length % NIBBLES for length in lengths)
    looks_up = nibbles and chip.looks_up and bit_width(tile.element) == 32
    return Encoded((panels(axes[0], nibbles), *map(panels, axes[1:])), runs, is_direct, looks_up)


def _lies_in_panels(loops: Sequence[int], placed: Placement) -> bool:
    """Whether an array has no column, or else all of them and the outer loops of the depth."""
    if set(placed.columns).isdisjoint(loops):
        return True
    outer = placed.depth[: max(len(loops) - len(placed.columns), 0)]
    return set(loops) == {*outer, *placed.columns}
