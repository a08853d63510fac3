"""The candidates that run a contraction in tiles: each instruction, placement and tiling.

Where the sizes that would decide are dynamic, one plan has the large tiling and the small one,
which splits the depth if the tiles are few. Every plan sums a long depth in segments, whatever that
costs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilewright.backends.cuda.candidates import demands, instructions, loops
from tilewright.backends.cuda.candidates.demands import Occupancy, assumed
from tilewright.backends.cuda.candidates.instructions import FMA, WGMMA, Instruction
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels import boxes, copies
from tilewright.backends.cuda.kernels.contraction import Problem, narrow_factors
from tilewright.backends.cuda.plans.contraction import (
    JOINED_AT_ONCE,
    ContractionPlan,
    Extents,
    Ways,
)
from tilewright.backends.cuda.plans.tilings import Tiling
from tilewright.build.values import Condition, either, every, known
from tilewright.gpu import tensor_maps
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, F64, I8, I16, I32, I64, Type
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.placements import placements
from tilewright.kernels.plans import ALWAYS, NEVER, Candidate, Rule
from tilewright.kernels.regrouping import Changes
from tilewright.schedule.throughput import CYCLES, Step

_SUMS: dict[Type, Type] = {F32: F32, F64: F64, I8: I32, I16: I32, I32: I32, I64: I64}
_THIN = 8  # rows or columns, up to which a product is a few matrix-vector products
_FEWEST_SEGMENTS = 2  # a depth of no more than these is one chain
_ROOMY_SUMS = 64  # of a thread whose operands pass through its registers too
_MOST_TOGETHER = 2  # blocks for each multiprocessor, that splitting the depth may make
_HUGE: Rule[Extents] = Rule(
    f"a size over {tensor_maps.MOST_SIZE}",
    lambda x: either(*(n > tensor_maps.MOST_SIZE for n in (x.batch, x.rows, x.columns, x.depth))),
)


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    """None for a product that lacks rows, columns or depth."""
    view, bounds = group.first.view, group.first.view.bounds()
    if (sums := _SUMS.get(view.elements[-1])) is None or 0 in bounds:
        return
    is_crowded = sum(len(each.op.operands) for each in group.members) > demands.MOST_OPERANDS
    changes = Changes(tuple(group.paddings), splits=is_crowded)
    epilogue = group.epilogue.op.name if group.epilogue and not is_crowded else None
    nest, others = Nest.sketch(view), loops.left_out(group, changes, chip)
    for placement in placements(view):
        if any(all(bounds[loop] == 1 for loop in axis) for axis in placement.axes[1:]):
            continue
        narrow = narrow_factors(placement.factors(view)) if sums == F32 else None
        for instruction in instructions.available(chip, narrow is not None):
            element = narrow[0].value.type if narrow and instruction is not FMA else sums
            p = Problem.of(nest, placement, instruction is not FMA)
            if instruction.has_producer and not _can_map(p):
                continue
            first = _beyond_maps(p.extents) if instruction.has_producer else ()
            for ways in _ways(instruction, p, element, sums, chip):
                ways = (*first, *ways)
                plan = ContractionPlan(
                    instruction.name, element, sums, placement, ways, epilogue, changes=changes
                )
                steps = [*_steps(plan, instruction, p, chip), *others]
                yield Candidate(plan, steps, instruction.is_proven)


def _can_map(p: Problem) -> bool:
    pairs = zip(p.factors, p.factor_axes)
    is_mapped = all(boxes.can_map(factor, p.batch, axes) for factor, axes in pairs)
    return is_mapped and _HUGE.settled(p.extents) is not ALWAYS


def _beyond_maps(x: Extents) -> Ways:
    careful = replace(WGMMA.tilings[0], segment=WGMMA.segment)
    return () if _HUGE.settled(x) is NEVER else ((careful, _HUGE),)


def _ways(
    instruction: Instruction, p: Problem, element: Type, sums: Type, chip: Chip
) -> Iterator[Ways]:
    """Only the small tile leaves a thread the registers for totals, or for sums of 64 bits."""
    x, is_wide = p.extents, byte_size(sums) > 4
    is_long = _long_sums(instruction, chip).settled(x) if sums in (F32, F64) else NEVER

    def suited(tilings: Iterable[Tiling]) -> Iterator[Tiling]:
        for tiling in tilings:
            if (is_wide or is_long is ALWAYS) and tiling.shape != instruction.tilings[0].shape:
                continue
            if _shared_bytes(tiling, element, sums) > chip.shared_bytes:
                continue
            if instruction is FMA and tiling.sums > _ROOMY_SUMS and _has_windows_across(p):
                continue
            if _is_lean(p) and not is_wide:
                yield tiling
            elif instruction.is_asynchronous or tiling.sums <= _ROOMY_SUMS:
                yield replace(tiling, together=1)

    def careful(tiling: Tiling) -> Tiling:
        return replace(tiling, segment=instruction.segment)

    def alone(tiling: Tiling) -> Ways:
        return ((careful(tiling) if is_long is ALWAYS else tiling, ALWAYS),)

    small, *others = suited(instruction.tilings)
    split = _split(small, x, chip.multiprocessors)
    first: Ways = () if is_long in (ALWAYS, NEVER) else ((careful(split), is_long),)
    larger = [(tiling, _fills(tiling, small, chip).settled(x)) for tiling in reversed(others)]
    larger = [(tiling, rule) for tiling, rule in larger if rule is not NEVER]
    if not isinstance(x.blocks(small), int):
        yield (*first, *(larger if instruction.has_producer else larger[:1]), *alone(split))
        return
    usual = larger[0][0] if larger else small  # the rule's choice wins a tie
    for whole in dict.fromkeys((usual, small, *others, *suited(instruction.variations))):
        spreads = (_split(whole, x, n * chip.multiprocessors) for n in range(_MOST_TOGETHER + 1))
        distinct = {assumed(x.ranges(tiling)): tiling for tiling in reversed(list(spreads))}
        for tiling in reversed(distinct.values()):
            yield (*first, *alone(tiling))


def _is_lean(p: Problem) -> bool:
    """Whether addresses take few registers. Only `fma` has room to divide, by constants."""
    if p.is_narrow:
        return all(axis.is_plain for axis in p.axes[1:])
    divisors = (loop.size for axis in p.axes[1:] for loop in axis.loops[1:])
    is_direct = all(len(factor.arrays) == 1 for factor in p.factors)
    return is_direct and all(isinstance(size, int) for size in divisors)


def _has_windows_across(p: Problem) -> bool:
    """Whether both the columns and the depth divide, which the most sums leave no room for."""
    return not (p.columns.is_plain or p.depth.is_plain)


def _split(tiling: Tiling, x: Extents, blocks: int) -> Tiling:
    """With its depth split for so many blocks, unless the sizes are known to gain nothing."""
    split = replace(tiling, spread=blocks)
    return tiling if known(x.ranges(split), 1) else split


def _shared_bytes(tiling: Tiling, element: Type, sums: Type) -> int:
    """A block's tile of sums leaves through the room of its stages, unless it has a producer."""
    stages = tiling.stages * sum(tiling.shape) * tiling.depth * byte_size(element)
    return stages if tiling.has_producer else max(stages, math.prod(tiling.shape) * byte_size(sums))


def _long_sums(instruction: Instruction, chip: Chip) -> Rule[Extents]:
    """Segments cost registers and time, so an ordinary matmul does without them."""
    few, depth = chip.multiprocessors // 4, _FEWEST_SEGMENTS * instruction.segment

    def holds(x: Extents) -> Condition:
        blocks = x.blocks(instruction.tilings[0])
        has_few_results = either(x.rows <= _THIN, x.columns <= _THIN, blocks <= few)
        return either(every(has_few_results, x.depth > depth), x.depth > instruction.longest_chain)

    words = f"a depth over {depth} with at most {_THIN} rows or columns or {few} tiles"
    return Rule(f"{words}, or over {instruction.longest_chain} with any", holds)


def _fills(large: Tiling, small: Tiling, chip: Chip) -> Rule[Extents]:
    (rows, columns), least = small.shape, math.ceil(chip.multiprocessors * 3 / 4)

    def holds(x: Extents) -> Condition:
        return every(x.rows > rows, x.columns > columns, x.blocks(large) >= least)

    return Rule(f"over {rows} rows and {columns} columns, and at least {least} such tiles", holds)


def _steps(plan: ContractionPlan, instruction: Instruction, p: Problem, chip: Chip) -> list[Step]:
    batch, rows, columns, depth = (assumed(axis.size) for axis in p.axes)
    x = Extents(batch, rows, columns, depth)
    tiling, width = plan.tiling(x), byte_size(plan.element)
    (height, breadth), ranges = tiling.shape, assumed(x.ranges(tiling))
    blocks, tile = assumed(x.blocks(tiling)) * ranges, height * breadth * byte_size(plan.sums)
    shared, held = (
        _shared_bytes(tiling, plan.element, plan.sums),
        tile * (2 if tiling.segment else 1),
    )
    busiest = Occupancy.of(chip, tiling, blocks, shared, held)

    view, out = p.nest.view, p.array(-1)
    reads = rows * math.ceil(columns / breadth) + columns * math.ceil(rows / height)
    fetched: dict[str, float] = {
        "L2 bytes": batch * depth * reads * width,
        "memory bytes": demands.bytes_of(view.inputs),
    }
    steps = math.ceil(depth / tiling.depth / ranges)
    results, size = batch * rows * columns, demands.bytes_of(view.outputs)
    is_coalesced = known(out.strides[p.columns.inner], 1)
    partial = results * ranges * byte_size(plan.sums) if ranges > 1 else 0
    stores = {
        "shared bytes": 2 * busiest.blocks * tile,
        "L2 bytes": partial + (size if is_coalesced else results * chip.sector_bytes),
        "memory bytes": size,
        CYCLES: busiest.waves * chip.memory_latency,
    }
    trips = math.ceil(ranges / JOINED_AT_ONCE)
    join = [demands.launch(chip), demands.streaming("joining", chip, 0, results, trips, partial)]
    return [
        *(_repacks(p, width, chip) if instruction is not FMA else ()),
        demands.launch(chip),
        *instructions.product_steps(instruction, tiling, width, chip, busiest, steps, fetched),
        Step("results", stores),
        *(join if ranges > 1 else ()),
    ]


def _repacks(p: Problem, width: int, chip: Chip) -> Iterator[Step]:
    for factor, axes in zip(p.factors, p.factor_axes):
        if copies.is_in_place(factor, axes) is False:
            size = math.prod(assumed(axis.size) for axis in (p.batch, *axes)) * width
            yield from (demands.launch(chip), Step("repacking", {"memory bytes": 2 * size}))
