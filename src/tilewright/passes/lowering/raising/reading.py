"""Reads a nest of loops as statements that load and store elements at affine indices.

A scalar that a loop carries counts as an array too, with an element for each trip of the loops
around. So there is one kind of dependence to reason about.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tilewright.dialects.common import constant_integer
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.types import (
    INDEX,
    ComplexType,
    FloatType,
    IntegerType,
    ShapedType,
    TensorType,
    Type,
)

_LOADS, _STORES = ("tensor.extract", "memref.load"), ("tensor.insert", "memref.store")
DIMS = ("tensor.dim", "memref.dim")
_SCALARS = (FloatType, IntegerType, ComplexType, type(INDEX))
_DIVISIONS = ("divsi", "divui", "remsi", "remui")
_LARGEST_FACTOR = 1 << 20  # so that no product with a number of trips can wrap


@dataclass(eq=False)
class Loop:
    op: Operation
    step: int
    end: int = 0  # the time at which its body ends

    @property
    def counter(self) -> Value:
        return self.op.body.arguments[0]


Loops = tuple[Loop, ...]
_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Subscript:
    """A sum of multiples of counters, of values that the nest does not change, and a constant."""

    counters: dict[Loop, int] = field(default_factory=dict)
    others: dict[Value, int] = field(default_factory=dict)
    constant: int = 0

    @property
    def sole_loop(self) -> Loop | None:
        return next(iter(self.counters)) if len(self.counters) == 1 else None


@dataclass(eq=False)
class Array:
    element: Type
    source: Value | None  # None for a carried scalar
    loops: Loops = ()  # the axes of a carried scalar


@dataclass(eq=False)
class Access:
    array: Array
    subscripts: tuple[Subscript, ...]
    loops: Loops
    time: int  # its place in the text
    op: Operation

    def is_same(self, other: Access) -> bool:
        return self.array is other.array and self.subscripts == other.subscripts


@dataclass(eq=False)
class Statement:
    """The stores of a stretch of code without loops, each with its value."""

    loops: Loops
    time: int
    stores: dict[Array, tuple[Access, Value]] = field(default_factory=dict)


@dataclass
class Nest:
    op: Operation
    loops: list[Loop] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    loads: dict[Value, Access] = field(default_factory=dict)
    aliases: dict[Value, Value] = field(default_factory=dict)  # loads of what was just stored
    varying: set[Value] = field(default_factory=set)  # what may differ from trip to trip
    sources: dict[Value, Value] = field(default_factory=dict)  # of each version of a tensor
    results: Sequence[Array] = ()

    @property
    def stores(self) -> list[Access]:
        return [access for each in self.statements for access, _ in each.stores.values()]

    @property
    def accesses(self) -> list[Access]:
        """Those of the program's own arrays."""
        return [x for x in (*self.loads.values(), *self.stores) if x.array.source is not None]

    def loads_of(self, statement: Statement) -> list[Value]:
        origins = self.origins(value for _, value in statement.stores.values())
        return [value for value in self.loads if value in origins]

    def origins(self, values: Iterable[Value]) -> set[Value]:
        """The varying values that these are computed from, back to loads and counters."""
        pending, found = list(values), set()
        while pending:
            value = pending.pop()
            if value in self.varying and value not in found:
                found.add(value)
                if value in self.aliases:
                    pending.append(self.aliases[value])
                elif value.op and value not in self.loads:
                    pending += [*value.op.operands, *value.op.captures()]
        return found


class _Unfit(Exception):
    """The nest does something that no structured op can."""


def nest_of(op: Operation) -> Nest | None:
    reader = _Reader(Nest(op))
    try:
        reader.nest.results = reader.loop(op, {})
    except _Unfit:
        return None
    return reader.nest


def _is_harmless(op: Operation) -> bool:
    """Whether it is arithmetic on scalars that cannot fault, so that it may run anywhere."""
    if not all(isinstance(result.type, _SCALARS) for result in op.results):
        return False
    if op.name == "scf.if":
        return all(x.name == "scf.yield" or _is_harmless(x) for x in op.children())
    if op.name.endswith(_DIVISIONS):
        return (constant_integer(op.operands[1]) or 0) > 0
    return op.has(Trait.ELEMENTWISE | Trait.CONSTANT) and op.is_pure and op.name != "math.ipowi"


def _plus(a: Subscript, b: Subscript, factor: int) -> Subscript:
    """`a + b * factor`"""

    def merged(first: dict[_Key, int], second: dict[_Key, int]) -> dict[_Key, int]:
        sums = {key: first.get(key, 0) + second.get(key, 0) * factor for key in first | second}
        return {key: count for key, count in sums.items() if count}

    constant = a.constant + b.constant * factor
    return Subscript(merged(a.counters, b.counters), merged(a.others, b.others), constant)


class _Reader:
    def __init__(self, nest: Nest):
        self.nest, self.clock = nest, itertools.count()
        self.arrays: dict[Value, Array] = {}  # by memref, or by a tensor's latest version
        self.forms: dict[Value, Subscript] = {}
        self.current = Statement((), next(self.clock))

    def loop(self, op: Operation, shared: dict[Value, Array]) -> list[Array]:
        """`shared` has the scalars that the loop around carries only to pass them through."""
        nest, outer = self.nest, self.current.loops
        loop = Loop(op, constant_integer(op["step"]) or 0)
        if loop.counter.type != INDEX or "unsignedCmp" in op.attributes:
            raise _Unfit
        if not 0 < loop.step <= _LARGEST_FACTOR or not nest.varying.isdisjoint(op.operands[:2]):
            raise _Unfit
        carried = [shared.get(init) or self._carried(op, init) for init in op.group("inits")]
        nest.loops.append(loop)
        nest.varying.add(loop.counter)
        self.forms[loop.counter] = Subscript({loop: 1})
        self._begin((*outer, loop))
        passed = self._passed_through(op.body, carried)
        for argument, array in zip(op.body.arguments[1:], carried):
            if argument not in passed:
                self._bind(argument, array, op)
        self._block(op.body, passed)
        yielded = op.body.terminator.operands
        for argument, value, array in zip(op.body.arguments[1:], yielded, carried):
            if array.source is None and argument not in passed:
                self._store(self._access(array, op), value)
            elif array.source is not None and self.arrays.pop(value, None) is not array:
                raise _Unfit
        self._begin(outer)
        loop.end = next(self.clock)
        for init, result, array in zip(op.group("inits"), op.results, carried):
            if init not in shared:
                self._bind(result, array, op)
        return carried

    def _carried(self, op: Operation, init: Value) -> Array:
        if isinstance(init.type, TensorType):
            if op is self.nest.op:
                return Array(init.type.element, init)
            if init not in self.nest.sources or init not in self.arrays:
                raise _Unfit
            return self.arrays.pop(init)
        if not isinstance(init.type, _SCALARS):
            raise _Unfit
        # It gets a statement of its own, which reads the arrays as they are before this stretch.
        array, loops = Array(init.type, None, self.current.loops), self.current.loops
        stores = {array: (self._access(array, op), init)}
        self.nest.statements.append(Statement(loops, self.current.time, stores))
        return array

    @staticmethod
    def _passed_through(body: Block, carried: Sequence[Array]) -> dict[Value, Array]:
        passed = {}
        for argument, value, array in zip(body.arguments[1:], body.terminator.operands, carried):
            inner = value.made_by("scf.for")
            if array.source is None and inner and argument.users == {inner: 1}:
                is_same = inner.group("inits")[value.index] is argument
                if is_same and value.users == {body.terminator: 1}:
                    passed[argument] = array
        return passed

    def _bind(self, value: Value, array: Array, op: Operation) -> None:
        if array.source is None:
            self._load(value, self._access(array, op))
        else:
            self.arrays[value], self.nest.sources[value] = array, array.source

    def _begin(self, loops: Loops) -> None:
        if self.current.stores:
            self.nest.statements.append(self.current)
        self.current = Statement(loops, next(self.clock))

    def _block(self, body: Block, passed: dict[Value, Array]) -> None:
        varying = self.nest.varying
        for op in body.without_terminator():
            if op.name == "scf.for":
                self.loop(op, passed)
            elif op.name in _LOADS:
                self._load(op.result, self._access(self._array(op.operands[0]), op))
            elif op.name in _STORES:
                value, target = op.operands[:2]
                array = self._array(target)
                if op.results and target not in self.nest.sources:
                    raise _Unfit
                self._store(self._access(array, op), value)
                if op.results:
                    self._bind(op.result, self.arrays.pop(target), op)
            elif op.name in DIMS:
                axis, type = constant_integer(op.operands[1]), op.operands[0].type
                if axis is None or not isinstance(type, ShapedType) or not 0 <= axis < type.rank:
                    raise _Unfit
            elif not _is_harmless(op):
                raise _Unfit
            elif not varying.isdisjoint((*op.operands, *op.captures())):
                varying.update(op.results)

    def _array(self, value: Value) -> Array:
        if value not in self.arrays:
            if value in self.nest.sources:  # an older version of a tensor
                raise _Unfit
            if not isinstance(value.shaped.element, _SCALARS):
                raise _Unfit
            self.arrays[value] = Array(value.shaped.element, value)
        return self.arrays[value]

    def _access(self, array: Array, op: Operation) -> Access:
        indices = [x.counter for x in array.loops] if array.source is None else op.group("indices")
        subscripts = tuple(map(self._subscript, indices))
        for each in subscripts:
            steps = (n * loop.step for loop, n in each.counters.items())
            numbers = (each.constant // _LARGEST_FACTOR, *steps, *each.others.values())
            if any(abs(n) > _LARGEST_FACTOR for n in numbers):
                raise _Unfit
        return Access(array, subscripts, self.current.loops, next(self.clock), op)

    def _subscript(self, value: Value) -> Subscript:
        if (constant := constant_integer(value)) is not None:
            return Subscript(constant=constant)
        if value not in self.nest.varying:
            return Subscript(others={value: 1})
        if value not in self.forms:
            op = value.made_by("arith.addi", "arith.subi", "arith.muli")
            if op is None:
                raise _Unfit
            a, b = map(self._subscript, op.operands)
            if op.name != "arith.muli":
                self.forms[value] = _plus(a, b, -1 if op.name == "arith.subi" else 1)
            elif all(x.counters or x.others for x in (a, b)):
                raise _Unfit
            else:
                term, factor = (a, b) if a.counters or a.others else (b, a)
                self.forms[value] = _plus(Subscript(), term, factor.constant)
        return self.forms[value]

    def _earlier(self, access: Access) -> Value | None:
        """What this stretch has stored to the array, which must be to the same element."""
        if access.array not in self.current.stores:
            return None
        store, value = self.current.stores[access.array]
        if store.subscripts != access.subscripts:
            raise _Unfit
        return self.nest.aliases.get(value, value)

    def _load(self, result: Value, access: Access) -> None:
        self.nest.varying.add(result)
        if stored := self._earlier(access):
            self.nest.aliases[result] = stored
        else:
            self.nest.loads[result] = access

    def _store(self, access: Access, value: Value) -> None:
        self._earlier(access)
        self.current.stores[access.array] = access, value
