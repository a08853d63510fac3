"""The kernel for ops on rows that fit a team's registers, so that memory sees each array once.

A thread has the same few vectors of the row in every op. What one op gives the next stays in its
registers, and every thread of the team learns each reduction's result.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.kernels.launch import Kernel, Kernels
from tilewright.backends.cuda.kernels.operands import Array, Axis, Point, indices_at
from tilewright.backends.cuda.kernels.rows import join
from tilewright.backends.cuda.plans.loops import Holding
from tilewright.build import bodies
from tilewright.build.values import Condition, Index, Val, Var, ceil_div, every, known
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.kernels.nest import UNIT, Loop, Walk
from tilewright.layout import f2


def along(op: Elements) -> Loop:
    """The loop that walks the row, which has one trip in an op on the rows' results."""
    return op.inner[-1] if op.inner else op.outer.inner


def lengths(ops: Sequence[Elements]) -> list[Index]:
    return [along(op).size for op in ops if along(op).number != UNIT]


def can_hold(ops: Sequence[Elements]) -> bool:
    """Whether each op walks its row with one loop, and all see a written array alike."""
    if not all(op.is_linear and bodies.is_plain(op.view.body) for op in ops):
        return False
    if any(len(op.inner) > 1 or not op.outer.is_plain for op in ops):
        return False
    accesses = {_access(op, n) for op in ops for n in op.arrays}
    written = {value for op in ops for value in op.view.outputs}
    return sum(value in written for value, _ in accesses) == len(written)


def _access(op: Elements, operand: int) -> tuple[Value, Hashable]:
    """Equal where a thread gets the same elements."""
    value, loops = op.view.operands[operand], op.view.maps[operand].positions
    if loops is None:
        return value, (op, operand)
    names = {loop.number: ("row", n) for n, loop in enumerate(op.rows)}
    names |= {number: ("along", n) for n, number in enumerate(along(op).numbers)}
    sizes = op.view.bounds()
    return value, tuple(None if sizes[d] == 1 else names[d] for d in loops)


def moves(op: Elements, operand: int) -> bool:
    """Whether the operand has an element for each place in the row."""
    return not op.view.maps[operand].dims.isdisjoint(along(op).numbers)


def most_words(ops: Sequence[Elements]) -> int:
    """The registers that one place of the row needs at once. A result takes over what is spent."""
    spans: dict[Hashable, list[int]] = {}
    for number, op in enumerate(ops):
        for n in op.arrays:
            if moves(op, n) and not _is_shared(op, n):
                first, words = (
                    number + (n >= op.first_output),
                    -(-byte_size(op.view.elements[n]) // 4),
                )
                spans.setdefault(_access(op, n), [first, first, words])[1] = number
    return max(
        sum(words for first, last, words in spans.values() if first <= number <= last)
        for number in range(len(ops))
    )


def _is_shared(op: Elements, operand: int) -> bool:
    """Whether it is an input that is the same for all rows, such as a layer norm's gain."""
    is_fixed = all(known(op.arrays[operand].strides[loop], 0) for loop in op.rows)
    return operand < op.first_output and is_fixed and moves(op, operand)


def in_memory(ops: Sequence[Elements], scratch: Sequence[Value]) -> Iterator[tuple[Elements, int]]:
    """The operands that move along the row, and are read from memory or written to it."""
    written: set[Value] = set()
    for op in ops:
        for n in op.arrays:
            value = op.view.operands[n]
            is_loaded = _is_read(op, n) and value not in written
            if moves(op, n) and (is_loaded or (n >= op.first_output and value not in scratch)):
                yield op, n
        written.update(op.view.outputs)


def _is_read(op: Elements, operand: int) -> bool:
    is_given = operand >= op.first_output and op.initial[operand - op.first_output] is not None
    return operand in op.arrays and bool(op.view.body.arguments[operand].users) and not is_given


def emit_held_rows(
    kernels: Kernels, ops: Sequence[Elements], scratch: Sequence[Value], holding: Holding
) -> None:
    """Nothing outside these ops touches the `scratch` arrays."""
    e, team, rows = kernels.e, holding.team, Axis.of(kernels.e, Walk(ops[0].rows))
    is_aligned = holding.lanes > 1 and every(
        *(op.arrays[n].has_vectors(along(op), holding.lanes) for op, n in in_memory(ops, scratch))
    )
    last_writers = {value: op for op in ops for value in op.view.outputs if value not in scratch}
    blocks = ceil_div(rows.size, holding.threads // team)
    with kernels.launch("rows", str(holding), blocks, holding.threads) as k:
        row = k.number // team if holding.threads > team else k.block
        is_real = holding.threads == team or row < rows.size
        # Spare teams within a warp stay, since shuffles need them.
        for _ in e.when(team < k.warp or is_real):
            for in_vectors in e.branches(is_aligned):
                thread = _Thread(k, holding, team >= k.warp or is_real, in_vectors)
                for op in ops:
                    outputs = enumerate(op.view.outputs, op.first_output)
                    stored = [n for n, value in outputs if last_writers.get(value) is op]
                    thread.run(op, dict(zip(op.rows, rows.point(row).values())), stored)


@dataclass
class _Thread:
    """Its registers hold, of each array, a vector for each turn or else one element."""

    k: Kernel
    holding: Holding
    is_real: Condition
    in_vectors: bool
    held: dict[Hashable, list[Val]] = field(default_factory=dict)

    def run(self, op: Elements, row: Point, stored: Sequence[int]) -> None:
        e, view, loop = op.e, op.view, along(op)
        lanes = self.holding.lanes if self.holding.lanes > 1 and loop.number != UNIT else None
        outputs = range(op.first_output, len(view.operands))
        reduced = [n for n in outputs if op.inner and not moves(op, n)]
        places = self._places(loop)
        self._fetch(op, row, places, lanes)
        if stored:  # other threads may be reading the same memory as another array
            (ptx.barrier if self.holding.team > self.k.warp else ptx.warp_barrier)(e)
        updates = {n: u for n in reduced if (u := bodies.update_of(view, n - op.first_output))}
        starts = {n: self._value(op, n, row, 0, None) for n in reduced}
        totals = {n: e.var(e.splat(updates[n].neutral(starts[n]), lanes)) for n in reduced}
        results: dict[int, list[Val]] = {n: [] for n in outputs if n not in reduced}
        for turn, (position, is_inside) in enumerate(places):
            point = row | {loop: position}
            new = totals | {n: self._zero(op, n, lanes) for n in results}
            for _ in e.when(is_inside, carry=list(new.values())):
                arguments = [
                    totals[n] if n in totals else self._value(op, n, point, turn, lanes)
                    for n in range(len(view.operands))
                ]
                indices = indices_at(point, view.num_loops)
                if lanes and bodies.uses_indices(view.body):
                    indices[loop.number] += e.iota(lanes)
                for n, result in zip(outputs, bodies.evaluate(e, view.body, arguments, indices)):
                    new[n].set(result)
                    if n in stored and n in results:
                        self._store(op.arrays[n], point, new[n], loop)
            for n, vectors in results.items():
                vectors.append(new[n].frozen())
        for n, total in self._combined(totals, {n: u.op.name for n, u in updates.items()}).items():
            results[n] = [e.apply(updates[n].op.name, starts[n], total)]
            for _ in e.when(n in stored and self.is_real):
                self._store(op.arrays[n], row, results[n][0], op.nest.unit_loop())
        self.held |= {_access(op, n): vectors for n, vectors in results.items()}

    def _places(self, loop: Loop) -> list[tuple[Index, Condition]]:
        """For each turn, this thread's first position in the row, and whether that exists."""
        if loop.number == UNIT:
            return [(0, self.is_real)]
        holding, step = self.holding, self.holding.team * self.holding.lanes
        own = (self.k.number % holding.team) * holding.lanes
        length = loop.size if isinstance(loop.size, int) else holding.longest
        places: list[tuple[Index, Condition]] = []
        for start in range(0, length, step):
            is_whole = isinstance(loop.size, int) and start + step <= length
            places.append((own + start, every(self.is_real, is_whole or own + start < loop.size)))
        return places

    def _fetch(
        self,
        op: Elements,
        row: Point,
        places: Sequence[tuple[Index, Condition]],
        lanes: int | None,
    ) -> None:
        """Starts all the loads together. What all rows share is in the cache, and can wait."""
        for n, array in op.arrays.items():
            if _is_read(op, n) and not _is_shared(op, n) and _access(op, n) not in self.held:
                vectors = self.held[_access(op, n)] = []
                for position, is_inside in places if moves(op, n) else [(0, self.is_real)]:
                    vector = self._zero(op, n, lanes if moves(op, n) else None)
                    for _ in op.e.when(is_inside, carry=[vector]):
                        point = row | {along(op): position}
                        vector.set(self._load(array, point, vector.lanes, along(op)))
                    vectors.append(vector)

    def _value(self, op: Elements, n: int, point: Point, turn: int, lanes: int | None) -> Val:
        if n not in op.arrays:
            return op.e.val(op.view.operands[n])
        if not _is_read(op, n):
            initial = op.initial[n - op.first_output] if n >= op.first_output else None
            return self._zero(op, n, None) if initial is None else initial
        if vectors := self.held.get(_access(op, n)):
            return vectors[min(turn, len(vectors) - 1)]  # a later turn is past the end of the row
        return self._load(op.arrays[n], point, lanes, along(op))

    def _zero(self, op: Elements, operand: int, lanes: int | None) -> Var:
        return op.e.var(op.e.splat(op.e.const(0, op.view.elements[operand]), lanes))

    def _load(self, array: Array, point: Point, lanes: int | None, loop: Loop) -> Val:
        at = array.at(point)
        if lanes is None or self.in_vectors:
            return array.load(at, lanes)
        return self.k.e.vector([array.load(at + n * array.strides[loop]) for n in range(lanes)])

    def _store(self, array: Array, point: Point, value: Val, loop: Loop) -> None:
        e, at = self.k.e, array.at(point)
        if loop.number == UNIT:
            for _ in e.when((self.k.thread % self.holding.team).eq(0)):
                array.store(value, at)
        elif self.in_vectors:
            array.store(value, at)
        else:
            for n in range(value.lanes or 1):
                array.store(e.lane(value, n), at + n * array.strides[loop])

    def _combined(self, totals: dict[int, Var], names: dict[int, str]) -> dict[int, Var]:
        """Over the lanes of the vectors, and then over the team."""
        e, team, combined = self.k.e, self.holding.team, {}
        distances = f2.units(f2.log2(min(team, self.k.warp)))
        for n, total in totals.items():
            own, combine = e.fold_lanes(names[n], total), functools.partial(e.apply, names[n])
            combined[n] = e.var(ptx.across_lanes(own, distances, combine))
        if combined:
            join(self.k, team, [(total, names[n]) for n, total in combined.items()])
        return combined
