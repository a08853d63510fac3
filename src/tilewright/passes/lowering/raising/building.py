"""Makes a generic of each statement of a nest, on the slices of the arrays that it touches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from tilewright.affine import AffineMap, Const, Dim, Expr
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.tensors import element_at, empty, size_of, tensor_type
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    ceil_div,
    every,
    known,
    minimum,
    negated,
    times,
)
from tilewright.dialects import linalg, views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.structured import PARALLEL, REDUCTION
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import MemRefType
from tilewright.passes import aliasing
from tilewright.passes.guards import within
from tilewright.passes.lowering.memrefs import subview
from tilewright.passes.lowering.raising.reading import (
    DIMS,
    Access,
    Array,
    Loop,
    Nest,
    Statement,
    Subscript,
)

_LEAST_TRIPS = 64  # of a statement, to be worth the call of a kernel
_LONGEST = 1 << 38  # of a loop's range, so that no index can wrap unseen


def pays(nest: Nest) -> bool:
    def trips(loop: Loop) -> float:
        start, stop = map(constant_integer, loop.op.operands[:2])
        if start is None or stop is None:
            return math.inf
        return -((start - stop) // loop.step) if stop - start < _LONGEST else 0

    if any(trips(loop) <= 0 for loop in nest.loops):
        return False
    return any(math.prod(map(trips, each.loops)) >= _LEAST_TRIPS for each in nest.statements)


def replace(nest: Nest) -> None:
    op, e = nest.op, Emitter.before(nest.op)
    builder = _Builder(e, nest)
    is_safe = every(*builder.conditions())
    if is_safe is False:
        return
    results = [e.var(e.val(init)) for init in op.group("inits")]
    users = [list(result.users) for result in op.results]
    e.anchor = op.next
    op.detach()
    if builder.faults_unless_safe():  # results then need no branch, which would cost a copy
        for _ in e.when(negated(is_safe)):
            e.insert(op)
        is_safe = True
    for is_raised in e.branches(is_safe, results):
        found = builder.emit() if is_raised else e.insert(op).results
        for result, value in zip(results, found):
            result.value = value
    for old, new, own in zip(op.results, results, users):
        old.replace_uses(new.value, own)
    if op.block is None:
        op.erase()


@dataclass(frozen=True)
class _Range:
    """The part of one axis that an access covers."""

    first: Index
    size: Index
    step: int
    is_whole: bool
    is_inside: Condition


class _Builder:
    def __init__(self, e: Emitter, nest: Nest):
        self.e, self.nest = e, nest
        self.hoisted: dict[Value, Value] = dict(nest.sources)
        self._hoist(nest.op)
        self.starts = {loop: self._outside(loop.op["lowerBound"]) for loop in nest.loops}
        self.stops = {loop: self._outside(loop.op["upperBound"]) for loop in nest.loops}
        self.trips = {x: ceil_div(self.stops[x] - self.starts[x], x.step) for x in nest.loops}
        self.ranges = {access: list(self._ranges(access)) for access in nest.accesses}
        self.on_buffers = any(_is_buffer(access.array) for access in nest.accesses)
        self.is_repeated = any(x.name in ("scf.for", "scf.while") for x in nest.op.ancestors())
        self.latest: dict[Array, Value] = {}

    def _hoist(self, loop: Operation) -> None:
        """Copies out what no trip changes."""
        for op in loop.body.without_terminator():
            if op.name == "scf.for":
                self._hoist(op)
            elif (
                op.name != "tensor.insert" and op.results and op.results[0] not in self.nest.varying
            ):
                self.e.insert(op.clone(self.hoisted))

    def _outside(self, value: Value) -> Index:
        return self.e.index(self.hoisted.get(value, value))

    def _ranges(self, access: Access) -> Iterator[_Range]:
        source = access.array.source
        assert source is not None
        for axis, each in enumerate(access.subscripts):
            counters = each.counters.items()
            first = each.constant + sum(times(self.starts[loop], n) for loop, n in counters)
            first += sum(times(self._outside(value), n) for value, n in each.others.items())
            extent, is_whole = self._size(source, axis), False
            if loop := each.sole_loop:
                size, step = self.trips[loop], each.counters[loop] * loop.step
                is_whole = known(first, 0) and step == 1 and _size_key(size) == _size_key(extent)
            else:
                size, step = sum(times(self.trips[x] - 1, n * x.step) for x, n in counters) + 1, 1
            ends = () if is_whole else (first, first + times(size - 1, step))
            yield _Range(first, size, step, is_whole, every(*(within(x, extent) for x in ends)))

    def _size(self, array: Value, axis: int) -> Index:
        if isinstance(array.type, MemRefType):
            return self.e.sizes(array)[axis]
        return size_of(self.e, array, axis)

    def faults_unless_safe(self) -> bool:
        """Whether the ops are right wherever the loop has no error, even if it has no trips.

        So it is if all loops that may be empty are empty together, and their slices with them.
        """
        sizes = [size for size in self.trips.values() if isinstance(size, Val)]
        if self.on_buffers or self.is_repeated or len(set(map(_size_key, sizes))) > 1:
            return False
        return all(size.value.made_by(*DIMS) for size in sizes) and all(
            part.is_inside is True or (each.sole_loop and isinstance(part.size, Val))
            for access, ranges in self.ranges.items()
            for part, each in zip(ranges, access.subscripts)
        )

    def conditions(self) -> Iterator[Condition]:
        """Where one fails, the loop itself runs."""
        e, nest = self.e, self.nest
        yield from (part.is_inside for ranges in self.ranges.values() for part in ranges)
        if not all(part.is_whole for ranges in self.ranges.values() for part in ranges):
            for loop in nest.loops:
                start, stop = self.starts[loop], self.stops[loop]
                yield every(start < stop, within(stop - start, _LONGEST))
        if self.is_repeated:
            work: Index = 1
            for loop in max((each.loops for each in nest.statements), key=len):
                work = minimum(work * self.trips[loop], _LEAST_TRIPS)
            yield work >= _LEAST_TRIPS
        if self.on_buffers:
            written, used = (
                list({x.array.source: None for x in each if x.array.source})
                for each in (nest.stores, nest.accesses)
            )
            yield negated(aliasing.may_overlap(e, written, used))

    def emit(self) -> list[Value]:
        for statement in self.nest.statements:
            self._statement(statement)
        self.e.location = self.nest.op.location
        return [
            self._whole(array) if array.source else element_at(self.e, self._whole(array), []).value
            for array in self.nest.results
        ]

    def _whole(self, array: Array) -> Value:
        if array not in self.latest:
            sizes = [self.trips[loop] for loop in array.loops]
            if array.source:
                self.latest[array] = array.source
            elif self.on_buffers:
                type = MemRefType(tensor_type(array.element, sizes).shape, array.element)
                self.latest[array] = self.e.allocate(type, sizes).value
            else:
                self.latest[array] = empty(self.e, array.element, sizes)
        return self.latest[array]

    def _slice(self, access: Access) -> views.Slice | None:
        ranges = self.ranges.get(access, ())
        if all(part.is_whole for part in ranges):
            return None
        columns = zip(*((part.first, part.size, part.step) for part in ranges))
        return views.Slice(*map(self.e.mixed, columns))

    def _part(self, access: Access) -> Value:
        """Without the axes that no counter moves along."""
        whole, cut = self._whole(access.array), self._slice(access)
        if cut is None:
            return whole
        pairs = zip(self.ranges[access], access.subscripts)
        type = tensor_type(access.array.element, [part.size for part, x in pairs if x.counters])
        if self.on_buffers:
            return subview(self.e, whole, cut, type.shape)
        groups, attributes = cut.encode()
        return self.e.op("tensor.extract_slice", [whole, *groups], [type], attributes).result

    def _put_back(self, access: Access, part: Value) -> None:
        if cut := self._slice(access):
            whole, (groups, attributes) = self._whole(access.array), cut.encode()
            part = self.e.value(
                "tensor.insert_slice", [part, whole, *groups], whole.type, **attributes
            )
        self.latest[access.array] = part

    def _statement(self, statement: Statement) -> None:
        e, nest, loops = self.e, self.nest, statement.loops
        stores = [access for access, _ in statement.stores.values()]
        loads = {value: nest.loads[value] for value in nest.loads_of(statement)}
        inputs: list[Access] = []
        for load in loads.values():
            if not any(map(load.is_same, (*inputs, *stores))):
                inputs.append(load)
        accesses = [*inputs, *stores]
        e.location = stores[-1].op.location
        operands = [(self._part(x), _map(x.subscripts, loops)) for x in accesses]

        def body(*arguments: Value) -> list[Value]:
            pairs = itertools.product(loads.items(), zip(accesses, arguments))
            values = {old: new for (old, a), (b, new) in pairs if a.is_same(b)}
            return self._computed([value for _, value in statement.stores.values()], values, loops)

        kinds = [
            PARALLEL if all(d in map.dims for _, map in operands[len(inputs) :]) else REDUCTION
            for d in range(len(loops))
        ]
        arrays, maps = [array for array, _ in operands], [map for _, map in operands]
        made = linalg.generic(e, arrays[: len(inputs)], arrays[len(inputs) :], maps, kinds, body)
        if self.on_buffers:
            made.attributes[aliasing.APART] = UNIT
        for access, result in zip(stores, made.results):
            self._put_back(access, result)

    def _computed(
        self, wanted: Sequence[Value], loaded: dict[Value, Value], loops: Sequence[Loop]
    ) -> list[Value]:
        """Emits, inside a body, the ops that some values come from."""
        e, nest, values = self.e, self.nest, {**self.hoisted, **loaded}
        needed = nest.origins(wanted)
        for number, loop in enumerate(loops):
            if loop.counter in needed:
                values[loop.counter] = (counter(e, number) * loop.step + self.starts[loop]).value
        for op in nest.op.descendants():
            if needed.isdisjoint(op.results) or op.results[0] in nest.loads or op.name == "scf.for":
                continue
            if stored := nest.aliases.get(op.results[0]):
                values[op.result] = values.get(stored, stored)
            else:
                _copy_without_branches(e, op, values)
        return [values.get(value, value) for value in wanted]


def _copy_without_branches(e: Emitter, op: Operation, values: dict[Value, Value]) -> None:
    """Both sides of a branch are harmless, and a select runs on vectors."""
    if op.name != "scf.if":
        e.insert(op.clone(values))
        return
    blocks = [region.blocks[0] for region in op.regions]
    for inner in (inner for block in blocks for inner in block.without_terminator()):
        if inner.results:
            _copy_without_branches(e, inner, values)
    for result, *sides in zip(op.results, *(block.terminator.operands for block in blocks)):
        operands = [values.get(value, value) for value in (op["condition"], *sides)]
        values[result] = e.value("arith.select", operands, result.type)


def _is_buffer(array: Array) -> bool:
    return array.source is not None and isinstance(array.source.type, MemRefType)


def _size_key(size: Index) -> Hashable:
    """Equal for sizes that are known to be."""
    if not isinstance(size, Val):
        return size
    dim = size.value.made_by(*DIMS)
    axis = constant_integer(dim.operands[1]) if dim else None
    return size.value if dim is None or axis is None else (dim.operands[0], axis)


def _map(subscripts: Sequence[Subscript], loops: Sequence[Loop]) -> AffineMap:
    """Into the slice, which takes care of each offset, and of the step of a lone counter."""
    results: list[Expr] = []
    for each in subscripts:
        if each.sole_loop:
            results.append(Dim(loops.index(each.sole_loop)))
        elif factors := each.counters:
            terms = (Dim(d) * (factors[x] * x.step) for d, x in enumerate(loops) if x in factors)
            results.append(sum(terms, Const(0)))
    return AffineMap(len(loops), tuple(results))
