"""The candidates that stream a product's second factor, where that lies along the depth.

A few rows are bound by reading it. Quantised weights are streamed at any number of rows on tensor
cores, since the tiled kernel would first write them out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.backends.cuda.candidates import demands
from tilewright.backends.cuda.candidates.demands import assumed
from tilewright.backends.cuda.candidates.instructions import FMA, MMA, Instruction
from tilewright.backends.cuda.chips import Chip
from tilewright.backends.cuda.kernels.contraction import Problem
from tilewright.backends.cuda.kernels.dequantising import as_narrow
from tilewright.backends.cuda.kernels.runs import Runs
from tilewright.backends.cuda.kernels.streaming import first_factor, lies_in_rows
from tilewright.backends.cuda.plans.contraction import ContractionPlan, Extents
from tilewright.backends.cuda.plans.streaming import COLUMNS, ROWS, SHARERS, StreamingPlan, Strip
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import BF16, F16, F32, Type
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.placements import Placement, placements
from tilewright.kernels.plans import ALWAYS, NEVER, Candidate, Rule, rank
from tilewright.schedule.throughput import CYCLES, Step

_RUNS = (32, 16, 8, 4)
_LONGEST_STEP, _LOADS = 128, 4  # of a warp: its depth, and a lane's loads for each column
_WARPS = (8, 4)  # along the depth
_WIDE = (Strip(64, 128, _LONGEST_STEP, 4, 3), Strip(64, 64, _LONGEST_STEP, 4, 3))
_OPERATIONS = 3  # to make one weight of its stored number

Ways = tuple[tuple[Strip, Rule[Extents]], ...]


@dataclass(frozen=True)
class _Product:
    p: Problem
    instruction: Instruction
    element: Type
    runs: Runs
    is_computed: bool  # whether the instruction does not take the second factor as it is stored

    @property
    def stored(self) -> str:
        main = self.runs.arrays[0]
        return "prepacked nibbles" if main.has_nibbles else f"b of {main.buffer.element}"


def candidates(group: Group, chip: Chip, general: Sequence[Candidate]) -> Sequence[Candidate]:
    """The `general` ones stay, or serve the sizes and the addresses that cannot be streamed."""
    view = group.first.view
    if view.elements[-1] != F32 or group.slides or 0 in view.bounds():
        return general
    found = (_product(group, placed, chip) for placed in placements(view))
    product = min(filter(None, found), key=_preference, default=None)
    if product is None or not _has_room(group):
        return general
    return list(_candidates(product, group, chip, general))


def _has_room(group: Group) -> bool:
    operands = sum(len(each.op.operands) for each in group.members)
    return not group.paddings and operands <= demands.MOST_OPERANDS


def _preference(product: _Product) -> tuple[int, int]:
    """The factor to stream is the quantised one, or else the one with more lines."""
    return product.runs.bits, assumed(product.p.rows.size)


def _product(group: Group, placed: Placement, chip: Chip) -> _Product | None:
    view = group.first.view
    (a, b), p = placed.factors(view), Problem.of(Nest.sketch(view), placed, False)
    if not isinstance(p.depth.size, int) or not isinstance(p.columns.size, int):
        return None
    if p.columns.size < COLUMNS or not a.loops.issuperset(placed.depth):
        return None
    widening, instruction, element = a.value.made_by("arith.extf"), FMA, F32
    narrow = widening.operands[0].type if widening else F32
    if narrow in (F16, BF16) and MMA.resource in chip.rates and as_narrow(b.value, narrow):
        instruction, element = MMA, narrow
    least, arrays = 16 // byte_size(element), [p.array(n) for n in b.operands]
    found = (Runs.of(arrays, p.depth, length) for length in _RUNS if length >= least)
    if (runs := next(filter(None, found), None)) is None:
        return None
    value = b.value if instruction is FMA else as_narrow(b.value, element)
    return _Product(p, instruction, element, runs, value is not None and value.op is not None)


def _candidates(
    product: _Product, group: Group, chip: Chip, general: Sequence[Candidate]
) -> Iterator[Candidate]:
    p, x = product.p, product.p.extents
    epilogue = group.epilogue.op.name if group.epilogue else None
    base = ContractionPlan(
        product.instruction.name, product.element, F32, p.placement, (), epilogue
    )
    plan = StreamingPlan(base, product.runs.length, product.stored, (), None)
    # What a group leaves to other kernels must leave it for all of its ways.
    fallback = rank(general, chip.rates)[0].plan
    if product.runs.is_aligned is not True:
        plan = replace(plan, otherwise=fallback, changes=fallback.changes)
    few, narrow = _few_rows(product).settled(x), list(_narrow_strips(product))
    wide = _wide_strips(product)
    if few is ALWAYS or wide:
        for ways in _ways(few, narrow, wide):
            yield Candidate(_with(plan, ways), _steps(product, ways[-1][0], chip))
        yield from () if wide else general
    elif few is NEVER:
        yield from general
    else:
        for each in general:
            own = replace(plan, otherwise=each.plan, changes=each.plan.changes)
            yield replace(each, plan=_with(own, ((narrow[0], few),)))


def _with(plan: StreamingPlan, ways: Ways) -> StreamingPlan:
    epilogue = None if plan.changes.splits else plan.product.epilogue
    return replace(plan, ways=ways, product=replace(plan.product, epilogue=epilogue))


def _ways(few: Rule[Extents], narrow: Sequence[Strip], wide: Sequence[Strip]) -> list[Ways]:
    if few is ALWAYS:
        return [((strip, ALWAYS),) for strip in narrow]
    first: Ways = () if few is NEVER else ((narrow[0], few),)
    return [(*first, (strip, ALWAYS)) for strip in wide]


def _few_rows(product: _Product) -> Rule[Extents]:
    most = ROWS if product.instruction is FMA else 4 * ROWS if product.is_computed else 2 * ROWS
    return Rule(f"at most {most} rows", lambda x: x.rows <= most)


def _narrow_strips(product: _Product) -> Iterator[Strip]:
    """A long sum is cut into segments, as in the tiled kernel."""
    instruction, run = product.instruction, product.runs.length
    rows, depth = product.p.rows.size, assumed(product.p.depth.size)
    step = min(_LONGEST_STEP, SHARERS * run * min(_LOADS, math.ceil(depth / (SHARERS * run))))
    steps, terms = math.ceil(depth / step), step // SHARERS if instruction is FMA else step
    if instruction is FMA:
        height = min(assumed(rows), ROWS)
    else:
        height = ROWS if assumed(rows) <= ROWS else 2 * ROWS
    for warps in dict.fromkeys(min(each, steps) for each in _WARPS):
        is_long = math.ceil(steps / warps) * terms > instruction.segment
        yield Strip(
            height, COLUMNS, step, warps, 0, instruction.segment // terms if is_long else None
        )


def _wide_strips(product: _Product) -> Sequence[Strip]:
    is_short = assumed(product.p.depth.size) <= MMA.longest_chain
    is_quantised = product.is_computed and product.runs.words * 4 < 2 * product.runs.length
    return _WIDE if product.instruction is MMA and is_quantised and is_short else ()


def _steps(product: _Product, strip: Strip, chip: Chip) -> list[Step]:
    p, view, instruction = product.p, product.p.nest.view, product.instruction
    x = Extents(*(assumed(axis.size) for axis in p.axes))
    blocks, depth = assumed(strip.blocks(x)), assumed(x.depth)
    own = math.ceil(blocks / chip.multiprocessors)
    weights, rows = own * strip.columns * depth, min(strip.rows, assumed(x.rows))
    stored = 4 * product.runs.words / product.runs.length
    resident = 2 if strip.stages else chip.resident_threads // 4 // strip.threads
    trips = math.ceil(depth / strip.depth / (1 if strip.stages else strip.warps))
    wanted = {
        FMA.resource: weights * (_OPERATIONS if product.is_computed else 0),
        "L2 bytes": blocks * depth * (strip.columns * stored + rows * byte_size(product.element)),
        "memory bytes": demands.bytes_of(view.operands),
        CYCLES: math.ceil(own / resident) * (trips + 1) * chip.memory_latency,
    }
    wanted[instruction.resource] = wanted.get(instruction.resource, 0) + weights * strip.rows
    if strip.stages:
        wanted["shared bytes"] = own * depth * strip.rows * 2 * (strip.warps + 1)
    a = first_factor(p, p.placement.factors(view)[0], product.element)
    repacks = lies_in_rows(a, p.depth, product.element) is False
    size = assumed(x.batch) * assumed(x.rows) * depth * byte_size(product.element)
    return [
        demands.launch(chip),
        Step("repacking", {"memory bytes": 2 * size if repacks else 0}),
        Step("products", wanted),
    ]
