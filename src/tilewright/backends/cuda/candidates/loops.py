"""The candidates that run one op in its own loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tilewright.backends.cuda.candidates import demands, picks
from tilewright.backends.cuda.candidates.demands import assumed
from tilewright.backends.cuda.chips import WARP, Chip
from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.kernels.launch import runs_on_device
from tilewright.backends.cuda.plans.loops import (
    HostPlan,
    PointwisePlan,
    ReductionPlan,
    TransposePlan,
)
from tilewright.build import bodies
from tilewright.build.values import known, product
from tilewright.dialects.structured import Structured
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import FloatType, IndexType, IntegerType
from tilewright.kernels.groups import Group, Member
from tilewright.kernels.nest import Loop
from tilewright.kernels.outputs import can_reorder
from tilewright.kernels.plans import Candidate, rank
from tilewright.kernels.regrouping import Changes
from tilewright.schedule.throughput import Step

_MOST_LANES = 8
_SHORTEST_SIDE = 8  # of a tile that is worth transposing
_LARGE_SIDE = 64  # which keeps four times as many loads under way
_MOST_TRANSPOSED = 4  # inputs, so that their tiles fit any chip's shared memory
_THREADS_PER_MULTIPROCESSOR = 2048  # enough to hide the latency of memory


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    """For the first member. Its padding and the other members go to other kernels."""
    changes = Changes(tuple(group.paddings), splits=len(group.members) > 1)
    others = left_out(group, changes, chip)
    for each in _alone(group.first.view, chip):
        yield Candidate(replace(each.plan, changes=changes), [*each.steps, *others])


def best_alone(view: Structured, chip: Chip) -> Candidate:
    found = list(_alone(view, chip))
    winner = rank(found, chip.rates)[0].plan
    return next(each for each in found if each.plan is winner)


def apart(members: Iterable[Member], chip: Chip) -> list[Step]:
    """For ops that a plan leaves to a kernel each."""
    steps = (step for member in members for step in best_alone(member.view, chip).steps)
    return [Step("other kernels", step.demands) for step in steps]


def left_out(group: Group, changes: Changes, chip: Chip) -> list[Step]:
    """For the kernels that fill and copy padded factors, and for followers that leave."""
    steps = apart(group.members[1:], chip) if changes.splits else []
    for operand in changes.copied:
        size = demands.bytes_of([group.first.view.inputs[operand]])
        steps += [*[demands.launch(chip)] * 2, Step("padding", {"memory bytes": 3 * size})]
    return steps


def _alone(view: Structured, chip: Chip) -> Iterator[Candidate]:
    launch = demands.launch(chip)
    if not all(map(runs_on_device, view.body)):
        yield Candidate(HostPlan(), [launch])
        return
    elements, size = Elements.sketch(view), demands.bytes_of(view.operands)
    results = assumed(elements.outer.size)
    terms = math.prod(assumed(loop.size) for loop in elements.inner)
    if elements.inner and can_reorder(view):
        plan = _reduction(elements, chip)
        ranges = assumed(plan.ranges(results, terms))
        sharers = plan.lanes * ranges
        trips = math.ceil(terms / sharers / plan.at_once)
        step = demands.streaming("terms", chip, size, results * sharers, trips)
        yield Candidate(plan, [*[launch] * min(ranges, 2), step])
        return
    if picking := picks.candidate(elements, chip):
        yield picking
        return
    strided = 0  # bytes of L2, which gives a whole sector for each element that lies across
    if turning := _transposing(elements):
        yield Candidate(turning, [launch, demands.streaming("tiles", chip, size, results / 4, 1)])
        strided = len(turning.turned) * results * chip.sector_bytes
    lanes = _lanes(elements)
    step = demands.streaming("elements", chip, size, results / lanes, terms, size + strided)
    yield Candidate(PointwisePlan(lanes, bool(elements.inner)), [launch, step])


def _reduction(elements: Elements, chip: Chip) -> ReductionPlan:
    """Up to a warp shares a result, where the terms lie along memory or the results are few."""
    # The input that moves with the most loops is the one whose reads must be coalesced.
    strides = max(
        (array.strides for array in elements.inputs.values()),
        key=lambda each: sum(not known(stride, 0) for stride in each.values()),
        default={},
    )

    def is_dense(loop: Loop) -> bool:
        return known(strides.get(loop, 0), 1)

    loops, outer = sorted(elements.inner, key=is_dense), elements.outer
    shared = loops[-1].size if is_dense(loops[-1]) and not is_dense(outer.inner) else 1
    if isinstance(outer.size, int) and outer.size < chip.warp:
        shared = product(loop.size for loop in loops)
    lanes = 1 << (shared - 1).bit_length() if isinstance(shared, int) else chip.warp
    wanted = chip.multiprocessors * _THREADS_PER_MULTIPROCESSOR
    return ReductionPlan(tuple(loop.number for loop in loops), min(lanes, chip.warp), wanted)


def _lanes(elements: Elements) -> int:
    if elements.inner or not elements.is_linear or not bodies.is_plain(elements.view.body):
        return 1
    widest = max((byte_size(a.buffer.element) for a in elements.arrays.values()), default=1)
    return min(ptx.CHUNK_BYTES // widest, _MOST_LANES)


def _transposing(elements: Elements) -> TransposePlan | None:
    """For inputs that lie along another loop than the output does."""

    def is_long(loop: Loop) -> bool:
        return assumed(loop.size) >= _SHORTEST_SIDE

    *others, last = elements.outer.loops
    if elements.inner or not elements.is_linear or not is_long(last):
        return None
    for across in filter(is_long, others):
        turned = [
            operand
            for operand, array in elements.inputs.items()
            if known(array.strides[across], 1)
            and isinstance(array.buffer.element, IntegerType | IndexType | FloatType)
            and not any(known(array.strides[last], stride) for stride in (0, 1))
        ]
        if turned:
            is_large = (
                len(turned) == 1 and min(assumed(across.size), assumed(last.size)) >= _LARGE_SIDE
            )
            side = _LARGE_SIDE if is_large else WARP
            return TransposePlan(across.number, last.number, tuple(turned[:_MOST_TRANSPOSED]), side)
    return None
