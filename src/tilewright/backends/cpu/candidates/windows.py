"""The candidates that slide windows with the channels in the lanes, some windows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilewright.backends.cpu.candidates import demands
from tilewright.backends.cpu.chips import Chip
from tilewright.backends.cpu.kernels.contraction.problem import padded_nest
from tilewright.backends.cpu.plans.windows import Slide, WindowsPlan
from tilewright.build import bodies
from tilewright.build.values import known, product
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Nest
from tilewright.kernels.outputs import can_reorder
from tilewright.kernels.plans import Candidate, assumed
from tilewright.kernels.threads import Grain
from tilewright.schedule.throughput import CYCLES, Step

_MOST_TAPS = 256  # of a window, whose sum is not taken in blocks
_MOST_COPIES = 256  # of the body, in one row of the windows
_MOST_WINDOWS = 8
_WORK_PER_THREAD = 1 << 17  # trips of the body
_LARGE = 16


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    view = group.unpadded
    kept, bounds = view.maps[-1].positions or (), group.first.view.bounds()
    summed = [loop for loop in range(view.num_loops) if loop not in kept]
    if not can_reorder(view) or not 0 < math.prod(bounds[d] or 0 for d in summed) <= _MOST_TAPS:
        return
    if (
        0 in bounds
        or (slide := _slide(view, bounds)) is None
        or set(group.paddings) - {slide.image}
    ):
        return
    nest, limits = padded_nest(Nest.sketch(view), group.paddings)
    if group.epilogue:
        nest = nest.with_epilogue(Nest.sketch(group.epilogue))
    place = kept.index(slide.across)
    *others, channels = nest.walk(kept[place + 1 :]).loops
    output, edges = len(view.inputs), (x.operand for x in limits.get(slide.image, ()))
    read = (x.index for x in view.body.arguments[:output] if x.users)
    filters = [n for n in read if n != slide.image and is_array(view.inputs[n])]
    if others or not all(known(channels.strides[n], 1) for n in (slide.image, output)):
        return
    if not all(known(channels.strides[n], 0) for n in edges):
        return
    for n in filters:
        is_dense = known(channels.strides[n], 0) or known(channels.strides[n], 1)
        if not is_dense or slide.across in view.maps[n].dims:
            return

    members = [member.view.body for member in group.members]
    values = [v for body in members for op in body for v in (*op.operands, *op.results)]
    lanes = chip.isa.vector_bytes // max(
        (byte_size(v.type) for v in values if v.type != INDEX), default=8
    )
    fused = ("padding",) if group.paddings else tuple[str, ...]()
    fused += ("epilogue",) if group.epilogue else ()
    taps = tuple(loop for loop in summed if loop != slide.tap)
    loops = tuple(d for d in kept if assumed(bounds[d]) >= _LARGE or d in kept[: place + 1])
    opened = loops, tuple(axis for axis, loop in enumerate(kept) if loop in loops)
    grain = Grain.of(_WORK_PER_THREAD, product(loop.size for loop in nest.loops))
    room = chip.isa.registers - 2  # but for a pixel, and what the body needs meanwhile
    fitting = (
        n
        for n in range(min(_MOST_WINDOWS, _MOST_COPIES // slide.size), 0, -1)
        if n + len(filters) * min(slide.size, (n - 1) * slide.stride + 1) <= room
    )
    most = next(fitting, 1)
    for windows in range(most, most // 2, -1):
        is_whole = known(channels.size % lanes, 0)
        plan = WindowsPlan(
            slide,
            kept[:place],
            kept[place + 1 :],
            taps,
            windows,
            lanes,
            is_whole,
            grain,
            fused,
            open_loops=opened,
        )
        yield Candidate(plan, _steps(plan, group, chip, len(filters)))


def _slide(view: Structured, bounds: tuple[int | None, ...]) -> Slide | None:
    """Along the last axis of the result that has windows."""
    kept, found = view.maps[-1].positions or (), []
    for operand, map in enumerate(view.maps[:-1]):
        for row in map.linear() or ():
            loops = [loop for loop, factor in enumerate(row.coefficients) if factor]
            if len(loops) != 2 or min(row.coefficients) < 0:
                continue
            across, tap = sorted(loops, key=lambda loop: loop not in kept)
            is_alone = all(sum(d in x.dims for x in map.results) == 1 for d in loops)
            if across in kept and tap not in kept and is_alone:
                steps = row.coefficients[across], row.coefficients[tap]
                found.append(Slide(operand, across, tap, bounds[tap] or 0, *steps))
    return max(found, key=lambda slide: kept.index(slide.across), default=None)


def _steps(plan: WindowsPlan, group: Group, chip: Chip, filters: int) -> list[Step]:
    view, slide = group.first.view, plan.slide
    sizes = [assumed(bound) for bound in view.bounds()]
    rows, taps, channels = (
        math.prod(sizes[d] for d in loops) for loops in (plan.outer, plan.taps, plan.channels)
    )
    blocks = rows * math.ceil(sizes[slide.across] / plan.windows)
    vectors, pixels = math.ceil(channels / plan.lanes), len(slide.readers(plan.windows))
    arithmetic = plan.windows * slide.size * max(bodies.arithmetic_count(view.body) - 1, 1)
    loads = 2 * pixels + slide.size * filters
    each = {"multiply-adds": arithmetic, "loads": loads, "instructions": arithmetic + loads + 4}
    ending = plan.windows * (2 + (demands.operation_count(group.epilogue) if group.epilogue else 0))
    steps = [
        Step("windows", demands.scaled(each, blocks * taps * vectors)),
        Step("storing results", {"instructions": blocks * vectors * ending}),
        Step("finding windows", {"instructions": blocks * (40 + 4 * taps * pixels)}),
    ]
    size = demands.bytes_of(view, range(len(view.operands)))
    moves = {CYCLES: chip.core.launch, **demands.fetching(chip, size / 2, size)}
    threads = plan.grain.threads(demands.THREADS, math.prod(sizes))
    return [*demands.shared(steps, threads), Step("moving the arrays", moves)]
