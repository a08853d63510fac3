"""A contraction's operands as three matrices, with whatever has been fused into it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tilewright.backends.cpu.kernels.contraction.epilogue import Epilogue
from tilewright.backends.cpu.kernels.packing import Limit, Matrix, Window
from tilewright.backends.cpu.plans.contraction import ContractionPlan
from tilewright.backends.cpu.plans.ways import Extents
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.contractions import Factor
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, dot
from tilewright.dialects.structured import Structured
from tilewright.ir import Block
from tilewright.kernels.groups import Group, Padding
from tilewright.kernels.nest import Nest, Walk
from tilewright.kernels.placements import Placement


@dataclass(frozen=True)
class Problem:
    """`a` is rows by depth, `b` depth by columns, and `out` rows by columns, which are dense."""

    e: Emitter
    tile: RegisterTile
    nest: Nest
    batch: Walk
    a: Matrix
    b: Matrix
    out: Matrix
    m: Index
    n: Index
    k: Index
    first: Factor  # that `a` holds
    second: Factor
    initial: Val | None = None
    epilogue: Epilogue | None = None

    @staticmethod
    def of(e: Emitter, group: Group, plan: ContractionPlan) -> Problem:
        placed, (initial,) = plan.placement, group.first.initial
        nest, limits, epilogue = fused_nest(e, group, placed, plan.has_whole_vectors)
        problem = _problem(e, nest, placed, plan.tile, group.paddings, limits)
        return replace(
            problem, initial=None if initial is None else e.val(initial), epilogue=epilogue
        )

    @staticmethod
    def sketch(
        view: Structured, placement: Placement, paddings: Mapping[int, Padding], tile: RegisterTile
    ) -> Problem:
        """For planning: the same matrices, from the types alone."""
        nest, limits = padded_nest(Nest.sketch(view), paddings)
        return _problem(Emitter(Block()), nest, placement, tile, paddings, limits)

    @property
    def extents(self) -> Extents:
        return Extents(self.batch.size, self.m, self.n, self.k)


def fused_nest(
    e: Emitter, group: Group, placed: Placement, is_whole: bool
) -> tuple[Nest, dict[int, list[Limit]], Epilogue | None]:
    """The loops of a group's first op, with its padded axes and its epilogue's operands."""
    nest, limits = padded_nest(Nest.of(e, group.unpadded), group.paddings)
    if group.epilogue is None:
        return nest, limits, None
    first, nest = len(nest.arrays), nest.with_epilogue(Nest.of(e, group.epilogue))
    return nest, limits, Epilogue(e, nest, group.epilogue, first, placed, is_whole)


def padded_nest(nest: Nest, paddings: Mapping[int, Padding]) -> tuple[Nest, dict[int, list[Limit]]]:
    """Each padded axis becomes one more operand of the nest, whose offset is the axis's index."""
    limits: dict[int, list[Limit]] = {}
    for operand, padding in paddings.items():
        array, offsets = nest.arrays[operand], list(nest.offsets)
        assert array is not None
        offsets[operand] -= dot([low or 0 for low in padding.low], array.strides)
        nest = replace(nest, offsets=offsets)
        for row, low, size in zip(nest.view.maps[operand].linear() or (), padding.low, array.sizes):
            if low is not None:
                limits.setdefault(operand, []).append(
                    Limit(len(nest.arrays), row.offset - low, size)
                )
                nest = nest.with_operand(None, 0, row.coefficients)
    return nest, limits


def _problem(
    e: Emitter,
    nest: Nest,
    placed: Placement,
    tile: RegisterTile,
    paddings: Mapping[int, Padding],
    limits: Mapping[int, Sequence[Limit]],
) -> Problem:
    def walks(operands: Sequence[int], *axes: Sequence[int]) -> list[Walk]:
        return [nest.walk(loops, True, operands) for loops in axes]

    def matrix(factor: Factor, *axes: Sequence[int]) -> Matrix:
        down, across = walks(factor.operands, *axes)
        first, *others = (Matrix.of(nest, n, down, across, tile.element) for n in factor.operands)
        window = None
        if own := limits.get(factor.operand):
            down, across = walks([factor.operand, *(x.operand for x in own)], *axes)
            window = Window(own, e.val(paddings[factor.operand].fill), down, across)
        convert = factor.converter(e, nest.view)
        return replace(first, convert=convert, window=window, others=tuple(others))

    (left, right), output = placed.factors(nest.view), len(nest.view.inputs)
    a, b = matrix(left, placed.rows, placed.depth), matrix(right, placed.depth, placed.columns)
    down, across = walks([output], placed.rows, placed.columns)
    out = Matrix.of(nest, output, down, across, tile.element)
    batch = nest.walk(placed.batch)
    return Problem(
        e, tile, nest, batch, a, b, out, down.size, across.size, a.columns.size, left, right
    )
