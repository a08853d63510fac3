"""The kernel for any structured op: its own loops, one of them vectorised, split over threads.

A loop is *independent* if its trips write different elements of every output. That is read from
the maps, not from the iterator types, so an op that mislabels a loop is still computed in order.
Independent loops go outside and are shared among threads; the others stay inside, in their order,
and an output that they don't move in is kept in a register meanwhile.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

from tilewright.codegen import bodies
from tilewright.codegen.nest import UNIT, Loop, Nest, Walk
from tilewright.cpu.chips import Chip
from tilewright.cpu.launch import threads_for
from tilewright.dialects.structured import Reach, Structured, is_array
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import INDEX
from tilewright.transforms.decompose import affine_value
from tilewright.transforms.emitter import (
    Emitter,
    Index,
    Val,
    Var,
    ceil_div,
    dot,
    known,
    product,
    round_up,
)
from tilewright.transforms.guards import within

_CHAINS = 4  # accumulators that advance side by side, to hide the latency of each
_TASK_WORK = 1 << 16  # simple operations in one task
_WORK_PER_THREAD = 1 << 17
_SCATTERED_COST = 4  # of an operand that a vector must gather, against one that it loads
_MATH_COST = 10  # of a math function, in simple operations

Counters = dict[Loop, Index]


def independent_loops(view: Structured) -> set[int]:
    loops = set(range(view.num_loops))
    for map in view.output_maps:
        linear = (index.dims for index in map.results if index.linear(view.num_loops))
        loops &= {min(dims) for dims in linear if len(dims) == 1}
    return loops


def kept_in_register(view: Structured, output: int) -> bool:
    """Whether the kernel reads and writes each element of this output exactly once."""
    map = view.output_maps[output]
    return map.positions is not None and map.dims == independent_loops(view)


class LoopKernel:
    def __init__(self, e: Emitter, nest: Nest, chip: Chip):
        self.e, self.nest = e, nest
        self.view = view = nest.view
        self.first_output = len(view.inputs)
        self.is_linear = all(map.linear() is not None for map in view.maps)
        reads_output = not set(view.outputs).isdisjoint(view.op.captures())
        self.in_order = bodies.has_effects(view.body) or reads_output
        self.registers = [
            kept_in_register(view, i) and not self.in_order for i in range(len(view.outputs))
        ]
        self.updates = [bodies.update_of(view, i) for i in range(len(view.outputs))]

        free = set() if self.in_order else independent_loops(view)
        layout = view.output_maps[0].results if view.outputs else ()
        ordered = dict.fromkeys(d for index in layout for d in sorted(index.dims) if d in free)
        merge = self.is_linear and not bodies.uses_indices(view.body)
        self.outer = list(nest.walk([*ordered, *sorted(free - set(ordered))], merge).loops)
        self.inner = list(
            nest.walk((d for d in range(view.num_loops) if d not in free), merge).loops
        )
        self.inner = [loop for loop in self.inner if loop.number != UNIT]

        self.vector, self.lanes = self._choose_vector(chip)
        self.reduces_lanes = self.vector in self.inner
        # The innermost independent loop is cut into chunks, unless it runs inside the others.
        self.last = self.vector if self.vector in self.outer else self.outer[-1]
        self.outer.remove(self.last)

    @property
    def plan(self) -> str:
        if self.vector is None:
            return "scalar loops"
        how = "reduced" if self.reduces_lanes else "parallel"
        return f"loops with {self.lanes} lanes along {how} d{self.vector.number}"

    def _choose_vector(self, chip: Chip) -> tuple[Loop | None, int]:
        """The loop whose vectors cost least for each useful lane, if any beats scalar code."""
        view = self.view
        if not self.is_linear or self.in_order or not bodies.is_lanewise(view.body):
            return None, 1
        values = (*view.body.arguments, *(result for op in view.body for result in op.results))
        widest = max((byte_size(v.type) for v in values if v.type != INDEX), default=8)
        lanes = chip.isa.vector_bytes // widest
        operations = _operation_count(view)

        def cost(loop: Loop) -> float:
            moves = [
                0 if known(s, 0) else 1 if known(s, 1) else _SCATTERED_COST * lanes / 2
                for s in loop.strides
            ]
            weights = [0.1 if self.inner and held else 1 for held in self.registers]
            total = (
                operations
                + sum(moves[: self.first_output])
                + sum(
                    2 * move * weight for move, weight in zip(moves[self.first_output :], weights)
                )
            )
            size = loop.size if isinstance(loop.size, int) else 64 * lanes
            steps = math.ceil(size / lanes) + (_CHAINS if loop in self.inner else 0)
            return total * steps / max(size, 1)

        candidates = [loop for loop in self.outer[::-1] if loop.number != UNIT]
        candidates += self.inner[::-1] if self._can_reorder() else []
        best = min(candidates, key=cost, default=None)
        if best is None or cost(best) > operations + 2 * len(view.operands):
            return None, 1
        return best, lanes

    def _can_reorder(self) -> bool:
        """Whether the inner loops may run in any order, lanes at a time."""
        view = self.view
        return all(
            (update is not None and update.can_reorder)
            if held
            else map.positions is not None and len(map.results) == view.num_loops
            for map, held, update in zip(view.output_maps, self.registers, self.updates)
        )

    def emit(self, initial: Sequence[Val | None]) -> None:
        e, last, self.initial = self.e, self.last, initial
        rows = Walk(self.outer or [self.nest.unit_loop()])
        each = e.max(product(loop.size for loop in self.inner), 1) * _operation_count(self.view)
        if self.in_order or (not self.outer and last.number == UNIT):
            with e.region("tilewright.outline"):
                self._rows(rows, 0, 1, 0, last.size)
            return
        for _ in e.when(rows.size * last.size > 0):
            step = self.lanes * _CHAINS if last is self.vector else 1
            chunk = e.min(round_up(ceil_div(_TASK_WORK, each), step), last.size)
            group = ceil_div(_TASK_WORK, chunk * each)
            chunks, groups = ceil_div(last.size, chunk), ceil_div(rows.size, group)
            threads = threads_for(e, rows.size * last.size * each, _WORK_PER_THREAD)
            with e.region("tilewright.parallel", chunks * groups, threads, takes=2) as (task, _):
                first, start = task // chunks * group, task % chunks * chunk
                count = e.min(group, rows.size - first)
                self._rows(rows, first, count, start, e.min(start + chunk, last.size))

    def _rows(self, rows: Walk, first: Index, count: Index, start: Index, stop: Index) -> None:
        e = self.e
        for run in rows.runs(e, first, count):
            *fixed, begin = run.counters
            with e.loop(begin, begin + run.length) as counter:
                counters: Counters = dict(zip(rows.loops, [*fixed, counter]))
                if self.last is self.vector:
                    for points, mask in self._vector_steps(
                        counters, start, stop, _CHAINS if self.inner else 1
                    ):
                        self._elements(points, mask)
                else:
                    with e.loop(start, stop) as position:
                        self._elements([{**counters, self.last: position}], None)

    def _vector_steps(
        self, counters: Counters, start: Index, stop: Index, chains: int, carry: Sequence[Var] = ()
    ) -> Iterator[tuple[list[Counters], Val | None]]:
        """Emits the caller's loop body for groups of whole vectors, then for single masked ones."""
        e, loop, step = self.e, self.vector, self.lanes * chains
        assert loop is not None
        end = start + (stop - start) // step * step
        if not isinstance(loop.size, int) or loop.size >= step:
            with e.loop(start, end, step, carry) as at:
                yield [{**counters, loop: at + n * self.lanes} for n in range(chains)], None
        if not isinstance(loop.size, int) or loop.size % step:
            is_whole = isinstance(loop.size, int) and loop.size % self.lanes == 0
            with e.loop(end, stop, self.lanes, carry) as at:
                yield (
                    [{**counters, loop: at}],
                    None if is_whole else e.first_lanes(stop - at, self.lanes),
                )

    def _elements(self, points: list[Counters], mask: Val | None) -> None:
        """All the work for the output elements at these positions of the independent loops."""
        e, outputs = self.e, range(len(self.registers))
        lanes = self.lanes if self.last is self.vector else None

        def start(output: int, point: Counters) -> Var | None:
            if not self.registers[output]:
                return None
            value, operand = self.initial[output], self.first_output + output
            if value is None and bodies.overwrites(self.view, output):
                value = e.const(0, self.view.elements[operand])
            return e.var(
                e.splat(self._read(operand, point, mask) if value is None else value, lanes)
            )

        held = [[start(output, point) for output in outputs] for point in points]
        if self.reduces_lanes:
            self._reduce(points[0], held[0])
        else:
            for inner in self._inner_loops(self.inner, _carried(held)):
                for point, variables in zip(points, held):
                    self._step({**point, **inner}, variables, mask)
        for point, variables in zip(points, held):
            for output, variable in enumerate(variables):
                if variable is not None:
                    self._write(self.first_output + output, point, variable, mask)

    def _inner_loops(self, loops: Sequence[Loop], carry: Sequence[Var]) -> Iterator[Counters]:
        if not loops:
            yield {}
            return
        with self.e.loop(0, loops[0].size, 1, carry) as counter:
            for rest in self._inner_loops(loops[1:], carry):
                yield {loops[0]: counter, **rest}

    def _reduce(self, point: Counters, totals: list[Var | None]) -> None:
        """Partial results in every lane of several vectors, combined at the end."""
        e, vector = self.e, self.vector
        assert vector is not None

        def partial(total: Var | None, update: bodies.Update | None) -> Var | None:
            if total is None or update is None:
                return None
            return e.var(e.splat(update.neutral(total), self.lanes))

        chains = [list(map(partial, totals, self.updates)) for _ in range(_CHAINS)]
        carry = _carried(chains)
        for inner in self._inner_loops([loop for loop in self.inner if loop is not vector], carry):
            for points, mask in self._vector_steps(
                {**point, **inner}, 0, vector.size, _CHAINS, carry
            ):
                for position, variables in zip(points, chains):
                    self._step(position, variables, mask)
        for total, update, *partials in zip(totals, self.updates, *chains):
            if total is not None and update is not None:
                combine = functools.partial(e.apply, update.op.name)
                rest: Val = functools.reduce(combine, partials)
                total.set(combine(total, e.fold_lanes(update.op.name, rest)))

    def _step(self, point: Counters, held: Sequence[Var | None], mask: Val | None) -> None:
        """The body, once."""
        e, view = self.e, self.view
        variables = [*[None] * self.first_output, *held]
        arguments = [
            (self._read(operand, point, mask) if argument.users else None)
            if variable is None
            else variable
            for operand, (argument, variable) in enumerate(zip(view.body.arguments, variables))
        ]
        indices = self._indices(point) if bodies.uses_indices(view.body) else ()
        results = bodies.evaluate(e, view.body, arguments, indices, mask)
        for operand, (result, variable) in enumerate(zip(results, held), self.first_output):
            if variable is None:
                self._write(operand, point, result, mask)
            else:
                is_partial = mask is not None and self.reduces_lanes
                variable.set(
                    e.select(mask, result, variable) if mask is not None and is_partial else result
                )

    def _indices(self, point: Counters) -> list[Index]:
        indices: list[Index] = [0] * self.view.num_loops
        for loop, counter in point.items():
            if loop.number != UNIT:
                indices[loop.number] = (
                    counter + self.e.iota(self.lanes) if loop is self.vector else counter
                )
        return indices

    def _address(self, operand: int, point: Counters) -> tuple[Index, Index]:
        """Where the operand's element is, and how far it moves from one lane to the next."""
        e, nest, array = self.e, self.nest, self.nest.arrays[operand]
        at = nest.offsets[operand] + dot(point.values(), [loop.strides[operand] for loop in point])
        for rule in () if self.is_linear else self.view.size_rules():
            if isinstance(rule, Reach) and rule.index is None and rule.axis.operand == operand:
                assert array is not None
                axis = rule.axis.position
                index = affine_value(e, self.view.maps[operand].results[axis], self._indices(point))
                e.require(within(index, array.sizes[axis]), rule.message, index, array.sizes[axis])
                at += index * array.strides[axis]
        return at, self.vector.strides[operand] if self.vector and self.vector in point else 0

    def _read(self, operand: int, point: Counters, mask: Val | None) -> Val:
        e, value = self.e, self.view.operands[operand]
        if not is_array(value):
            return e.val(value)
        buffer, (at, stride) = self.nest.buffer(operand), self._address(operand, point)
        if known(stride, 0):
            return e.load(buffer, at)
        if known(stride, 1):
            return e.load(buffer, at, self.lanes, mask)
        if mask is None:  # no slower than a gather instruction, and much faster on some chips
            return e.vector([e.load(buffer, at + stride * lane) for lane in range(self.lanes)])
        return e.gather(buffer, at + e.iota(self.lanes) * stride, mask)

    def _write(self, operand: int, point: Counters, value: Val, mask: Val | None) -> None:
        e, buffer = self.e, self.nest.buffer(operand)
        at, stride = self._address(operand, point)
        if self.vector not in point:
            e.store(value, buffer, at)
        elif known(stride, 1):
            e.store(e.splat(value, self.lanes), buffer, at, mask)
        else:
            e.scatter(e.splat(value, self.lanes), buffer, at + e.iota(self.lanes) * stride, mask)


def _carried(groups: Sequence[Sequence[Var | None]]) -> list[Var]:
    return [variable for group in groups for variable in group if variable is not None]


def _operation_count(view: Structured) -> int:
    ops = view.body.without_terminator()
    return 1 + sum(_MATH_COST if op.name.startswith("math.") else 1 for op in ops)
