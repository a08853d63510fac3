"""The kernel for any structured op: its own loops, one of them vectorised, split over threads.

Independent loops go outside and are shared among threads; the others stay inside, in their order,
and an output that they don't move in is kept in a register meanwhile. A long reduction to a few
results is shared among threads too.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from tilewright.backends.cpu.kernels.launch import CACHE_LINE, in_parallel
from tilewright.backends.cpu.kernels.packing import load_strided, store_strided
from tilewright.backends.cpu.kernels.partials import partials_for
from tilewright.backends.cpu.kernels.picking import Row, pick
from tilewright.backends.cpu.kernels.scans import scan_of
from tilewright.backends.cpu.plans.loops import LoopsPlan, Space, Vectors
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.indices import affine_value
from tilewright.build.values import (
    Index,
    Val,
    Var,
    ceil_div,
    choose,
    dot,
    known,
    maximum,
    minimum,
    product,
    round_up,
    times,
)
from tilewright.dialects.indexing import Reach
from tilewright.dialects.structured import is_array
from tilewright.dialects.sums import is_sum
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import MemRefType
from tilewright.kernels.groups import Member
from tilewright.kernels.nest import UNIT, Loop, Nest, Walk
from tilewright.kernels.outputs import Traversal
from tilewright.kernels.sums import LongSums
from tilewright.kernels.threads import available_threads
from tilewright.passes.guards import within
from tilewright.passes.licm import hoist_invariants

Counters = dict[Loop, Index]
Repeat = Callable[[Index, Index, int], AbstractContextManager[Val]]


@dataclass(frozen=True)
class _Share:
    """One of `count` parts of a reduction. Unless it is alone, it writes to `partials`."""

    number: Val
    count: Index
    partials: Val
    results: Index


class LoopKernel:
    """`ahead` is a loop and a number of its trips: memory that far on is prefetched."""

    def __init__(
        self,
        e: Emitter,
        nest: Nest,
        member: Member,
        plan: Vectors,
        ahead: tuple[int, Index] | None = None,
    ):
        self.e, self.nest, self.plan, self.ahead = e, nest, plan, ahead
        self.initial = [None if value is None else e.val(value) for value in member.initial]
        self.share: _Share | None = None
        self.strip: tuple[Val, Index] | None = None  # the trips of the inner loop that are at hand
        self.fixed: dict[int, Val] = {}  # operands that the loops being emitted do not move in
        view, order = nest.view, Traversal.of(nest)
        self.view, self.first_output = view, len(view.inputs)
        self.is_linear, self.in_order, self.registers = (
            order.is_linear,
            order.in_order,
            order.registers,
        )
        self.updates = [bodies.update_of(view, i) for i in range(len(view.outputs))]
        self.sums = [i for i, held in enumerate(self.registers) if held and is_sum(view, i)]
        self.inner, self.lanes, outer = order.inner, plan.lanes, list(order.outer.loops)
        self.vector = next((x for x in (*outer, *self.inner) if x.number == plan.loop), None)
        assert (self.vector is None) == (plan.loop is None)
        # The innermost independent loop is cut into chunks, unless it runs inside the others.
        self.last = self.vector if self.vector in outer else outer[-1]
        self.rows = Walk([loop for loop in outer if loop is not self.last] or [nest.unit_loop()])

    def emit_in_tasks(self, plan: LoopsPlan) -> None:
        e, rows, last = self.e, self.rows, self.last
        count, terms = rows.size * last.size, product(loop.size for loop in self.inner)
        for _ in e.when(count > 0):
            cuts = plan.cuts(Space(rows.size, last.size, terms), available_threads(e))
            chunks, groups = ceil_div(last.size, cuts.chunk), ceil_div(rows.size, cuts.group)
            with (
                self._partial_results(cuts.shares, count) as partials,
                in_parallel(e, chunks * groups * cuts.shares, cuts.threads) as (task, _),
            ):
                if partials is not None:
                    self.share = _Share(e.like(task % cuts.shares), cuts.shares, partials, count)
                    task //= cuts.shares
                first, start = task // chunks * cuts.group, task % chunks * cuts.chunk
                height = minimum(cuts.group, rows.size - first)
                self._rows(rows, first, height, start, minimum(start + cuts.chunk, last.size))

    def emit_alone(self) -> None:
        """All the work, on the thread that gets here."""
        for _ in self.e.when(self.rows.size > 0):
            self._rows(self.rows, 0, self.rows.size, 0, self.last.size)

    @contextmanager
    def _partial_results(self, shares: Index, count: Index) -> Iterator[Val | None]:
        """Room for each share's results. They are combined in order afterwards."""
        e, update, output = self.e, self.updates[0], self.nest.buffer(self.first_output)
        if known(shares, 1) or update is None:
            yield None
            return
        size = choose(shares > 1, shares * count, 0)
        partials = e.allocate(MemRefType((None,), output.element), [size])
        yield partials
        for _ in e.when(shares > 1):
            with e.loop(0, count) as at:
                total = e.var(e.load(partials, at))
                sums = self._long_sums([[total]], shares)
                with sums.loop(1, shares, 1, [total]) as share:
                    total.set(e.apply(update.op.name, total, e.load(partials, share * count + at)))
                sums.finish()
                e.store(total, output, at)
        e.op("memref.dealloc", [partials.value])

    def _range(self, loop: Loop) -> tuple[Index, Index]:
        """The trips of an inner loop that are this task's."""
        if self.strip:
            return self.strip
        if self.share is None or loop is not self.inner[0]:
            return 0, loop.size
        step = self.lanes * self.plan.chains if loop is self.vector else 1
        length = round_up(ceil_div(loop.size, self.share.count), step)
        start = minimum(self.share.number * length, loop.size)
        return start, minimum(start + length, loop.size)

    def _rows(self, rows: Walk, first: Index, count: Index, start: Index, stop: Index) -> None:
        e = self.e
        for run in rows.runs(e, first, count):
            *fixed, begin = run.counters
            with e.loop(begin, begin + run.length) as counter:
                counters: Counters = dict(zip(rows.loops, [*fixed, counter]))
                self._read_fixed(counters)
                if self.last is self.vector:
                    for _ in self._strips():
                        self._sweep(counters, start, stop)
                else:
                    with e.loop(start, stop) as position:
                        self._elements([{**counters, self.last: position}], None)
                row = e.block.op
            assert row is not None
            hoist_invariants(row, only_floats=True)  # LLVM would leave a row's square root inside

    def _strips(self) -> Iterator[None]:
        """Emits the caller's loop body for each strip. The outputs wait in memory in between."""
        if self.plan.strip is None:
            yield
            return
        size, length = self.inner[0].size, self.plan.strip_length(self.last.size)
        with self.e.loop(0, maximum(size, 1), length) as first:
            self.strip = first, minimum(first + length, size)
            yield
        self.strip = None

    def _sweep(self, counters: Counters, start: Index, stop: Index) -> None:
        chains = self.plan.chains if self.inner or self.plan.bundles else 1
        for points, mask in self._vector_steps(counters, start, stop, chains, self.e.loop):
            if self.plan.bundles:
                self._with_lanes(self.lanes * len(points))._elements(points[:1], mask)
            else:
                self._elements(points, mask)

    def _with_lanes(self, lanes: int | None) -> LoopKernel:
        """For steps on scalars, or on a vector of several registers, which LLVM interleaves."""
        twin = copy.copy(self)
        twin.vector, twin.lanes = self.vector if lanes else None, lanes or 1
        return twin

    def _read_fixed(self, counters: Counters) -> None:
        """LLVM cannot tell that stores leave these alone."""
        moving = [self.last, *self.inner]
        has_work = all(isinstance(loop.size, int) and loop.size > 0 for loop in moving)
        self.fixed = {}
        for operand, argument in enumerate(self.view.body.arguments[: self.first_output]):
            is_still = all(known(loop.strides[operand], 0) for loop in moving)
            is_there = has_work or self.view.maps[operand].positions is not None
            if argument.users and is_still and is_there and self.is_linear and not self.in_order:
                self.fixed[operand] = self._read(operand, counters, None)

    def _vector_steps(
        self, counters: Counters, start: Index, stop: Index, chains: int, repeat: Repeat
    ) -> Iterator[tuple[list[Counters], Val | None]]:
        """Emits the caller's loop body for groups of whole vectors, then for single masked ones."""
        e, loop, step = self.e, self.vector, self.lanes * chains
        assert loop is not None
        end = start + (stop - start) // step * step
        if not isinstance(loop.size, int) or loop.size >= step:
            with repeat(start, end, step) as at:
                yield [{**counters, loop: at + n * self.lanes} for n in range(chains)], None
        has_more = not isinstance(loop.size, int) or loop.size % step > self.lanes
        if has_more and (self.plan.bundles or self.plan.strip):
            start, end = end, end + (stop - end) // self.lanes * self.lanes
            with repeat(start, end, self.lanes) as at:  # since masked stores are slow
                yield [{**counters, loop: at}], None
            step = self.lanes
        if not isinstance(loop.size, int) or loop.size % step:
            is_whole = isinstance(loop.size, int) and loop.size % self.lanes == 0
            with repeat(end, stop, self.lanes) as at:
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
            if value is not None and self.strip:
                value = e.select(self.strip[0].eq(0), value, self._read(operand, point, mask))
            value = e.splat(self._read(operand, point, mask) if value is None else value, lanes)
            if self.share and (update := self.updates[output]):
                value = e.select(self.share.number.eq(0), value, update.neutral(value))
            return e.var(value)

        held = [[start(output, point) for output in outputs] for point in points]
        if self.plan.picks:
            self._pick(points[0], _carried(held))
        elif self.plan.scans:
            self._scan(points[0], held[0])
        elif self.plan.reduces:
            self._reduce(points[0], held[0])
        else:
            sums = self._long_sums(held, product(loop.size for loop in self.inner))
            for inner in self._terms(_carried(held), sums):
                for point, variables in zip(points, held):
                    self._step({**point, **inner}, variables, mask)
            sums.finish()
        for point, variables in zip(points, held):
            for output, variable in enumerate(variables):
                if variable is not None:
                    self._write(self.first_output + output, point, variable, mask)

    def _long_sums(self, groups: Sequence[Sequence[Var | None]], terms: Index) -> LongSums:
        """Each group has a variable for each output."""
        return LongSums(self.e, _carried([[g[n] for n in self.sums] for g in groups]), terms)

    def _terms(self, carry: Sequence[Var], sums: LongSums) -> Iterator[Counters]:
        """Emits the caller's loop body for each trip of the inner loops."""
        if not self.inner:
            yield {}
            return
        *others, last = self.inner
        for counters in self._inner_loops(others, [*carry, *sums.variables]):
            start, stop = self._range(last)
            if isinstance(stop, int) and stop <= self.plan.unrolled and self.vector:
                sums.expect(stop)
                yield from ({**counters, last: trip} for trip in range(stop))
            else:
                with sums.loop(start, stop, 1, carry) as counter:
                    yield {**counters, last: counter}

    def _inner_loops(self, loops: Sequence[Loop], carry: Sequence[Var]) -> Iterator[Counters]:
        if not loops:
            yield {}
            return
        with self.e.loop(*self._range(loops[0]), 1, carry) as counter:
            for rest in self._inner_loops(loops[1:], carry):
                yield {loops[0]: counter, **rest}

    def _reduce(self, point: Counters, totals: list[Var | None]) -> None:
        """Partial results in every lane of several vectors, combined at the end."""
        e, vector, count = self.e, self.vector, self.plan.chains
        assert vector is not None
        partials = {
            n: partials_for(total, update, self.lanes, count, self.initial[n])
            for n, (total, update) in enumerate(zip(totals, self.updates))
            if total is not None and update is not None
        }
        carry = [variable for each in partials.values() for variable in each.variables]
        others = [loop for loop in self.inner if loop is not vector]
        # The first chain also takes the vectors after the last whole group.
        steps = vector.size // (self.lanes * count) + count
        terms = product([*(loop.size for loop in others), steps])
        sums = LongSums(e, [v for n in self.sums for v in partials[n].variables], terms)
        repeat = functools.partial(sums.loop, carry=carry)
        for inner in self._inner_loops(others, [*carry, *sums.variables]):
            for points, mask in self._vector_steps(
                {**point, **inner}, *self._range(vector), count, repeat
            ):
                bundle = len(points) if self.plan.bundles else 1
                wide = self._with_lanes(self.lanes * bundle)
                found = [wide._terms_at(position, totals, mask) for position in points[::bundle]]
                for n, each in partials.items():
                    each.take([x for row in found for x in self._split(row[n], bundle)], mask)
        sums.finish()
        for each in partials.values():
            each.finish()

    def _split(self, value: Val, count: int) -> list[Val]:
        if count == 1 or not value.lanes:
            return [self.e.splat(value, self.lanes)] * count
        starts = range(0, value.lanes, self.lanes)
        return [self.e.shuffle(value, value, range(n, n + self.lanes)) for n in starts]

    def _terms_at(
        self, point: Counters, totals: Sequence[Var | None], mask: Val | None
    ) -> list[Val]:
        """The body, once. It gives the term of each total, and writes the other outputs."""
        yielded = zip(self.view.body.terminator.operands, totals, self.updates)
        wanted = [
            update.term if update and total is not None else x for x, total, update in yielded
        ]
        results = self._evaluate(point, totals, mask, instead=wanted)
        for operand, (result, total) in enumerate(zip(results, totals), self.first_output):
            if total is None:
                self._write(operand, point, result, mask)
        return results

    def _pick(self, point: Counters, held: list[Var]) -> None:
        """Vectors find the few elements that matter, and the body runs on those alone."""
        vector, scalar = self.vector, self._with_lanes(None)
        assert vector is not None

        def row(counters: Counters) -> Row:
            def vectors(
                value: Value, start: Index, stop: Index, chains: int, carry: Sequence[Var]
            ) -> Iterator[tuple[list[Val], Val | None]]:
                repeat = functools.partial(self.e.loop, carry=carry)
                for points, mask in self._vector_steps(counters, start, stop, chains, repeat):
                    found = (self._evaluate(at, held, mask, only=value)[0] for at in points)
                    yield [self.e.splat(x, self.lanes) for x in found], mask

            return Row(
                *self._range(vector),
                vectors,
                lambda value, at: scalar._evaluate({**counters, vector: at}, held, only=value)[0],
                lambda at: scalar._step({**counters, vector: at}, held, None),
            )

        for inner in self._inner_loops(self.inner[:-1], held):
            pick(self.view, row({**point, **inner}), held, self.plan)

    def _scan(self, point: Counters, held: list[Var | None]) -> None:
        """The body runs on vectors of the running total, and on scalars at the end of a row."""
        e, vector, scan, carry = self.e, self.vector, scan_of(self.view), _carried([held])
        assert vector is not None and scan is not None
        end = vector.size // self.lanes * self.lanes
        for inner in self._inner_loops(self.inner[:-1], carry):
            with e.loop(0, end, self.lanes, carry) as at:
                here = {**point, **inner, vector: at}
                terms = e.splat(self._evaluate(here, held, only=scan.term)[0], self.lanes)
                before = e.var(scan.advance(carry[0], terms))
                self._step(here, [None if x is None else before for x in held], None)
            with e.loop(end, vector.size, 1, carry) as at:
                self._with_lanes(None)._step({**point, **inner, vector: at}, held, None)

    def _step(self, point: Counters, held: Sequence[Var | None], mask: Val | None) -> None:
        """The body, once."""
        results = self._evaluate(point, held, mask)
        for operand, (result, variable) in enumerate(zip(results, held), self.first_output):
            if variable is None:
                self._write(operand, point, result, mask)
            else:
                variable.set(result)

    def _evaluate(
        self,
        point: Counters,
        held: Sequence[Val | None],
        mask: Val | None = None,
        only: Value | None = None,
        instead: Sequence[Value] = (),
    ) -> list[Val]:
        body, given = self.view.body, [*[None] * self.first_output, *held]
        arguments = [
            (self._read(operand, point, mask) if argument.users else None) if x is None else x
            for operand, (argument, x) in enumerate(zip(body.arguments, given))
        ]
        indices = self._indices(point) if bodies.uses_indices(body) else ()
        return bodies.evaluate(self.e, body, arguments, indices, mask, only, instead)

    def _indices(self, point: Counters) -> list[Index]:
        indices = [loop.start for loop in self.nest.loops]
        for loop, counter in point.items():
            if loop.number != UNIT:
                index = counter + indices[loop.number]
                indices[loop.number] = (
                    index + self.e.iota(self.lanes) if loop is self.vector else index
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
        if operand in self.fixed:
            return self.fixed[operand]
        buffer, (at, stride) = self.nest.buffer(operand), self._address(operand, point)
        if known(stride, 0):
            return e.load(buffer, at)
        self._prefetch(operand, at)
        return load_strided(e, buffer, at, stride, self.lanes, mask)

    def _prefetch(self, operand: int, at: Index) -> None:
        if self.ahead and self.vector and self.vector.number != self.ahead[0]:
            distance = times(self.nest.loops[self.ahead[0]].strides[operand], self.ahead[1])
            buffer = self.nest.buffer(operand)
            lines = range(0, self.lanes, max(CACHE_LINE // byte_size(buffer.element), 1))
            for line in () if known(distance, 0) else lines:
                self.e.prefetch(buffer, at + distance + line)

    def _write(self, operand: int, point: Counters, value: Val, mask: Val | None) -> None:
        e, buffer = self.e, self.nest.buffer(operand)
        at, stride = self._address(operand, point)
        if share := self.share:
            buffer = e.select(share.count > 1, share.partials, buffer)
            at += share.number * share.results
        self._prefetch(operand, at)
        if self.vector not in point:
            e.store(value, buffer, at)
        else:
            store_strided(e, e.splat(value, self.lanes), buffer, at, stride, mask)


def emit_loops(e: Emitter, member: Member, plan: LoopsPlan) -> None:
    kernel = LoopKernel(e, Nest.of(e, member.view), member, plan.vectors)
    if plan.grain.work is None:
        kernel.emit_alone()
    else:
        kernel.emit_in_tasks(plan)


def _carried(groups: Sequence[Sequence[Var | None]]) -> list[Var]:
    return [variable for group in groups for variable in group if variable is not None]
