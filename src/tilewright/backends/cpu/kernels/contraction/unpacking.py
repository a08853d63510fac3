"""Reads an encoded `b`, and makes the factor's values of it in registers.

The factor's own expression is evaluated, so each value is just what the program says. What depends
only on scales and zero points is computed once for each group, and what depends only on a nibble
once for all, as a table of 16 where the chip can keep that in a register.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tilewright.backends.cpu.kernels.contraction.problem import Problem
from tilewright.backends.cpu.kernels.launch import CACHE_LINE
from tilewright.backends.cpu.kernels.packing import Block, Plane
from tilewright.backends.cpu.plans.encoded import Encoded
from tilewright.build import bodies
from tilewright.build.values import Elementwise, Index, Val, Var, ceil_div, maximum, minimum
from tilewright.dialects.encodings import NIBBLES
from tilewright.dialects.structured import is_array
from tilewright.ir import Value
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, I32

TRIP = NIBBLES  # steps of the depth in one trip of the loop

_Known = Mapping[Value, Val]


class Unpacker:
    def __init__(self, p: Problem, encoded: Encoded):
        e, view = p.e, p.nest.view
        self.p, self.e, self.encoded, self.body = p, e, encoded, view.body
        self.width, self.nibbles = encoded.first.width, encoded.first.nibbles
        self.columns = range(0, self.width, p.tile.lanes)
        self.codes = e.retyped(p.b.buffer, I32 if self.nibbles else p.b.buffer.element)
        self.code, *self.sides = (view.body.arguments[x.operand] for x in p.b.arrays)
        scalars = zip(view.body.arguments, view.inputs)
        self.scalars = {argument: e.val(x) for argument, x in scalars if not is_array(x)}
        self.tables = self._tables() if encoded.looks_up else {}

    def rows(self, depth: Index) -> Index:
        """Of a panel, that hold so many steps."""
        return depth // NIBBLES if self.nibbles else depth

    def plane(self, row: Index, column: Index) -> Plane:
        """The first array from a place on. Each of the plane's rows is one whole panel."""
        length = self.rows(self.p.k)
        return Plane(self.codes, column * length + self.rows(row) * self.width, length * self.width)

    def pack(self, block: Block, target: Plane, finish: Elementwise = Val.frozen) -> None:
        """Into the panels of tiles, which are each a plane like `target`."""
        e, wide = self.e, self.p.tile.columns
        with e.region("tilewright.outline"), e.loop(0, block.columns, self.width) as column:
            inside = column % wide
            panel = target.moved(0, (column - inside) * block.rows + inside - block.row * wide)
            for k, n, vectors in self.steps(
                block.column + column, block.row, block.row + block.rows
            ):
                start = e.advanced(panel.buffer, panel.at(k))
                for lane, vector in zip(self.columns, vectors):
                    e.store(finish(vector), start, n * wide + lane)

    def steps(
        self, column: Index, first: Index, stop: Index, carry: Sequence[Var] = (), ahead: int = 0
    ) -> Iterator[tuple[Index, int, list[Val]]]:
        """Emits the caller's loop body for each step of one panel's depth, with the step that its
        trip starts at, its place in that trip, and its vectors. `first` is a whole number of trips.

        Memory is prefetched so many bytes `ahead`.
        """
        e, run, panel = self.e, self.encoded.run, self.plane(0, column)
        is_even = self.nibbles or (run is not None and run % TRIP == 0)
        for start, end in self._groups(first, stop, carry):
            known = [self._of_group(start, column, lane, ahead) for lane in self.columns]
            whole = end if is_even else start + (end - start) // TRIP * TRIP
            for low, high, count in [(start, whole, TRIP), (whole, end, 1)][: 1 if is_even else 2]:
                with e.loop(low, high, count, carry) as k:
                    at = e.advanced(panel.buffer, panel.offset + self.rows(k) * self.width)
                    for n, codes in enumerate(self._trip(at, count, ahead)):
                        yield k, n, [self._factor({**x, **y}) for x, y in zip(known, codes)]

    def _groups(
        self, first: Index, stop: Index, carry: Sequence[Var]
    ) -> Iterator[tuple[Index, Index]]:
        if (run := self.encoded.run) is None:
            yield first, stop
            return
        with self.e.loop(first // run, ceil_div(stop, run), 1, carry) as group:
            yield maximum(first, group * run), minimum(stop, (group + 1) * run)

    def _of_group(self, k: Index, column: Index, lane: int, ahead: int) -> _Known:
        """What the other arrays give at this step, for one vector of a panel."""
        e, p, read = self.e, self.p, dict(self.scalars)
        each = zip(self.sides, p.b.others, self.encoded.panels[1:], self.encoded.runs[1:])
        for argument, array, panels, run in each:
            if panels is None:
                read[argument] = e.load(array.buffer, array.row_offset(k))
                continue
            buffer = e.retyped(array.buffer, array.buffer.element)
            at = column * (p.k // run) + k // run * self.width if run else column
            read[argument] = e.load(buffer, at + lane, p.tile.lanes)
            if ahead and run and lane * byte_size(buffer.element) % CACHE_LINE == 0:
                e.prefetch(buffer, at + lane + ahead // 4 // byte_size(buffer.element))
        made = bodies.last_made_of(p.second.value, self.body, list(read))
        return {value: e.splat(self._value(value, read), p.tile.lanes) for value in made}

    def _trip(self, at: Val, count: int, ahead: int) -> Iterator[list[_Known]]:
        """For each step and vector, what the first array gives."""
        e, lanes, size = self.e, self.p.tile.lanes, byte_size(at.element)

        def load(offset: int) -> Val:
            if ahead and offset * size % CACHE_LINE < lanes * size:
                e.prefetch(at, offset + ahead // size)
            return e.load(at, offset, lanes)

        if self.nibbles:
            words = list(map(load, self.columns))
            yield from ([self._nibble(word, n) for word in words] for n in range(count))
        else:
            for n in range(count):
                yield [{self.code: load(n * self.width + lane)} for lane in self.columns]

    def _tables(self) -> _Known:
        """All or none: a nibble that must be cut out for one use is at hand for the others."""
        made = bodies.last_made_of(self.p.second.value, self.body, [self.code])
        if any(value.type not in (F32, I32) for value in made):
            return {}
        codes = {self.code: self.e.iota(16).to(self.code.type)}
        return {value: self._value(value, codes) for value in made}

    def _nibble(self, word: Val, n: int) -> _Known:
        e, low = self.e, word >> 4 * n
        if not self.tables:
            return {self.code: low.to(self.code.type)}
        return {x: e.make("tilewright.lookup", [y, low], y.type) for x, y in self.tables.items()}

    def _factor(self, known: _Known) -> Val:
        return self._value(self.p.second.value, known)

    def _value(self, value: Value, known: _Known) -> Val:
        return bodies.evaluate(self.e, self.body, [], only=value, given=known)[0]
