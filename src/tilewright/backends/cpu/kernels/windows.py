"""The kernel for depthwise convolution and pooling, where the channels lie last.

for each few neighbouring windows, in parallel:
  note the address of each pixel that they read      # in the padding, a pixel of the fill
  for each vector of channels:
    read each pixel once, for all the windows that have it
    the epilogue, on the registers
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.kernels import packing
from tilewright.backends.cpu.kernels.contraction.problem import fused_nest
from tilewright.backends.cpu.kernels.launch import Scratch, tasks
from tilewright.backends.cpu.kernels.microkernel import clamped
from tilewright.backends.cpu.plans.windows import WindowsPlan
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.values import (
    Index,
    Val,
    Var,
    ceil_div,
    known,
    maximum,
    minimum,
    round_up,
    times,
)
from tilewright.dialects.structured import is_array
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX
from tilewright.kernels.groups import Group
from tilewright.kernels.nest import Walk
from tilewright.kernels.threads import available_threads

_TASKS_PER_HELPER = 16
_ADDRESSES = 4  # that are worked out in one vector


class WindowKernel:
    def __init__(self, e: Emitter, group: Group, plan: WindowsPlan):
        self.e, self.group, self.plan, self.view = e, group, plan, group.unpadded
        nest, limits, self.epilogue = fused_nest(e, group, plan.placement, plan.has_whole_vectors)
        slide, self.nest, self.output = plan.slide, nest, len(self.view.inputs)
        self.limits, self.readers = limits.get(slide.image, []), slide.readers(plan.windows)
        self.outer, self.taps = nest.walk(plan.outer), nest.walk(plan.taps)
        self.across, self.tap = nest.loops[slide.across], nest.loops[slide.tap]
        (self.channels,) = nest.walk(plan.channels).loops
        self.entry = len(self.readers) + -len(self.readers) % _ADDRESSES

    def emit(self) -> None:
        e, plan, image = self.e, self.plan, self.nest.buffer(self.plan.slide.image)
        scratch, blocks = Scratch(image.element), ceil_div(self.across.size, plan.windows)
        fill = scratch.reserve(round_up(self.channels.size, plan.lanes))
        size = self.taps.size * self.entry * (byte_size(INDEX) // byte_size(image.element))
        table, count = scratch.reserve(size), self.outer.size * blocks
        work = count * self.channels.size * self.taps.size * (plan.windows * plan.slide.size)
        padding = self.group.paddings.get(plan.slide.image)
        value = e.splat(e.val(padding.fill) if padding else e.const(0, image.element), plan.lanes)
        for _ in e.when(work > 0):
            threads = plan.grain.threads(available_threads(e), work)
            parts = minimum((threads - 1) * _TASKS_PER_HELPER + 1, count)
            with tasks(e, parts, threads, scratch) as task:
                packing.clear(e, value, task.buffer, task.start + fill, self.channels.size)
                addresses = e.memory_at(e.address(task.buffer, task.start + table), INDEX)
                first, stop = (x * count // parts for x in (task.number, task.number + 1))
                with e.loop(first // blocks, (stop - 1) // blocks + 1) as row:
                    counters, start = self.outer.counters(row), row * blocks
                    with e.loop(maximum(first - start, 0), minimum(stop - start, blocks)) as block:
                        at = block * plan.windows
                        self._note(
                            addresses, e.address(task.buffer, task.start + fill), counters, at
                        )
                        self._windows(addresses, row, counters, at)

    def _note(self, addresses: Val, fill: Val, counters: Sequence[Index], first: Index) -> None:
        """Windows beyond the last read the fill too."""
        e, slide, places = self.e, self.plan.slide, list(self.readers)
        image = self.nest.buffer(slide.image)
        places += places[-1:] * (self.entry - len(places))
        reach = (self.across.size - first - 1) * slide.stride + (slide.size - 1) * slide.dilation
        with e.loop(0, self.taps.size) as number:
            taps = self.taps.counters(number)

            def position(operand: int, offset: Index, steps: Val) -> Val:
                offset += self.outer.offset(counters, operand) + self.taps.offset(taps, operand)
                offset += times(first, self.across.strides[operand])
                unit = self.tap.strides[operand]
                return steps * (unit if known(unit, 0) else unit // slide.dilation) + offset

            for start in range(0, self.entry, _ADDRESSES):
                steps = e.vector([e.const(place) for place in places[start:][:_ADDRESSES]])
                is_inside = steps <= reach
                for limit in self.limits:
                    index = position(limit.operand, limit.offset, steps)
                    is_inside &= (index >= 0) & (index < limit.size)
                at = position(slide.image, self.nest.offsets[slide.image], steps)
                found = at * byte_size(image.element) + e.address(image)
                e.store(e.select(is_inside, found, fill), addresses, number * self.entry + start)

    def _windows(self, addresses: Val, row: Index, counters: Sequence[Index], first: Index) -> None:
        """A window beyond the last is stored in that one's place, and before it."""
        e, lanes, size = self.e, self.plan.lanes, self.channels.size
        columns = clamped(first, self.across.size - first, self.plan.windows)
        out, start = self.nest.buffer(self.output), self._start(self.output, counters)
        targets = [start + times(x, self.across.strides[self.output]) for x in columns]
        unit, rows = Walk([self.nest.unit_loop()]), []
        if self.epilogue:
            rows = [self.epilogue.starts(unit, [0], row * self.across.size + x) for x in columns]

        def step(at: Index, mask: Val | None) -> None:
            (initial,) = self.group.first.initial
            sums = [
                e.var(
                    e.splat(e.val(initial), lanes) if initial else e.load(out, x + at, lanes, mask)
                )
                for x in targets
            ]
            with e.loop(0, self.taps.size, 1, sums) as number:
                self._taps(addresses, counters, number, sums, at, mask)
            for total, target in zip(sums[::-1], targets[::-1]) if self.group.keeps_sums else ():
                e.store(total, out, target + at, mask)
            if self.epilogue:
                self.epilogue.finish([[total] for total in sums[::-1]], rows[::-1], at, mask)

        whole = size // lanes * lanes
        with e.loop(0, whole, lanes) as at:
            step(at, None)
        for _ in () if self.plan.has_whole_vectors else e.when(whole < size):
            step(whole, e.first_lanes(size - whole, lanes))

    def _start(self, operand: int, counters: Sequence[Index]) -> Index:
        return self.nest.offsets[operand] + self.outer.offset(counters, operand)

    def _taps(
        self,
        addresses: Val,
        counters: Sequence[Index],
        number: Index,
        sums: Sequence[Var],
        at: Index,
        mask: Val | None,
    ) -> None:
        """One row of each window."""
        e, view, slide, lanes = self.e, self.view, self.plan.slide, self.plan.lanes
        taps = self.taps.counters(number)

        def weight(operand: int, k: int) -> Val | None:
            if not is_array(view.inputs[operand]):
                return e.val(view.inputs[operand])
            if operand == slide.image or not view.body.arguments[operand].users:
                return None
            place = self._start(operand, counters) + self.taps.offset(taps, operand)
            place += times(k, self.tap.strides[operand])
            if known(self.channels.strides[operand], 0):
                return e.load(self.nest.buffer(operand), place)
            return e.load(self.nest.buffer(operand), place + at, lanes, mask)

        weights: dict[int, list[Val | None]] = {}  # each is read when it is first needed
        element = self.nest.buffer(slide.image).element
        for n, readers in enumerate(self.readers.values()):
            pixel = e.memory_at(e.load(addresses, number * self.entry + n), element)
            value = e.load(pixel, at, lanes, mask)
            for i, k in readers:
                if k not in weights:
                    weights[k] = [weight(operand, k) for operand in range(self.output)]
                arguments = [*weights[k], sums[i]]
                arguments[slide.image] = value
                sums[i].set(bodies.evaluate(e, view.body, arguments, mask=mask)[0])
            e.op("tilewright.fence", [e.values(sums)])
