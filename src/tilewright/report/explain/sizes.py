"""Works out the sizes and conditions in a function's IR from the sizes of its arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence

from tilewright.dialects import arith, func, views
from tilewright.dialects.common import constant_integer
from tilewright.ir import Block, Operation, Value
from tilewright.ir.dtypes import Array
from tilewright.ir.types import INDEX, IntegerType, Shape, ShapedType, bit_width
from tilewright.passes.bufferize.buffers import DESTINATIONS
from tilewright.text.format import mixed

_MAX_DEPTH = 150  # of one value's operands, well within Python's stack

# On numbers that are not negative, as sizes are, signed and unsigned ops agree.
_ON_SIZES: dict[str, Callable[[int, int], int | None]] = {
    **dict.fromkeys(("divui", "divsi", "floordivsi"), lambda a, b: a // b if b else None),
    **dict.fromkeys(("ceildivui", "ceildivsi"), lambda a, b: -(-a // b) if b else None),
    **dict.fromkeys(("remui", "remsi"), lambda a, b: a % b if b else None),
    "minui": min,
    "maxui": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shrui": operator.rshift,
}
_ON_ANY: dict[str, Callable[[int, int], int | None]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": min,
    "maxsi": max,
}
_SAME_SIZES = ("memref.cast", "memref.memory_space_cast")


class Sizes:
    """Every answer is None where it depends on data, on a loop or on an unknown argument."""

    def __init__(self, given: Mapping[Value, Shape | int | None], threads: int | None):
        self.threads = threads
        self._known = dict(given)
        self._is_called: bool | None = True
        self._depth = 0

    def inside(self, call: Operation) -> Sizes:
        """Those of the function that it calls."""
        pairs = zip(func.callee(call).body.arguments, call.operands)
        found = Sizes({inner: self._of(outer) for inner, outer in pairs}, self.threads)
        found._is_called = self.reaches(call.block)
        return found

    def number(self, value: Value | int) -> int | None:
        found = value if isinstance(value, int) else self._of(value)
        return found if isinstance(found, int) else None

    def shape(self, value: Value) -> Shape:
        if not isinstance(value.type, ShapedType):
            return ()
        found = value.type.static_shape or self._of(value)
        if not isinstance(found, tuple) or len(found) != value.type.rank:
            return value.type.shape
        return tuple(b if a is None else a for a, b in zip(value.type.shape, found))

    def reaches(self, block: Block | None) -> bool | None:
        """Whether the branches around a block lead into it."""
        verdict = self._is_called
        while verdict is not False and block is not None and (op := block.op) is not None:
            if op.name == "scf.if":
                holds = self.number(op["condition"])
                if holds is None:
                    verdict = None
                elif bool(holds) != (block.region is op.regions[0]):
                    return False
            block = op.block
        return verdict

    def _of(self, value: Value) -> Shape | int | None:
        if value not in self._known:
            if value.op is None or self._depth > _MAX_DEPTH:
                return None
            self._depth += 1
            is_array = isinstance(value.type, ShapedType)
            self._known[value] = (self._shape if is_array else self._number)(value.op, value)
            self._depth -= 1
        return self._known[value]

    def _numbers(self, values: Sequence[Value | int]) -> Shape:
        return tuple(map(self.number, values))

    def _shape(self, op: Operation, value: Value) -> Shape | None:
        shape = value.shaped.shape
        if op.block is None:  # a plan's scratch, which its kernel keeps in registers
            return None
        if op.name in ("memref.alloc", "memref.alloca"):
            dynamic = iter(op.operands)
            return self._numbers([next(dynamic) if size is None else size for size in shape])
        if op.name in _SAME_SIZES:
            return self.shape(op.operands[0])
        if op.name == "memref.subview":
            sizes = views.Slice.of(op).sizes
            kept = views.kept_axes(tuple(n if isinstance(n, int) else None for n in sizes), shape)
            return self._numbers([sizes[axis] for axis in kept or ()])
        if op.name == "memref.reinterpret_cast":
            return self._numbers(mixed(op, "sizes"))
        if op.name == "memref.expand_shape":
            return self._numbers(mixed(op, "output_shape"))
        if op.name == "memref.collapse_shape":
            whole = self.shape(op.operands[0])
            return tuple(product([whole[d] for d in group]) for group in views.reassociation(op))
        return None

    def _number(self, op: Operation, value: Value) -> int | None:
        if value.type != INDEX and not isinstance(value.type, IntegerType):
            return None
        if (constant := constant_integer(value)) is not None:
            return constant & 1 if bit_width(value.type) == 1 else constant
        if op.name == "tilewright.threads":
            return self.threads
        if op.name == "memref.dim":
            shape, axis = self.shape(op.operands[0]), self.number(op.operands[1])
            return shape[axis] if axis is not None and 0 <= axis < len(shape) else None
        dialect, _, name = op.name.partition(".")
        found = _arithmetic(op, name, self._numbers(op.operands)) if dialect == "arith" else None
        limit = 1 << max(bit_width(value.type) - 1, 1)
        return found if found is not None and -limit <= found < limit else None


def argument_sizes(function: Operation, arrays: Sequence[Array]) -> dict[Value, Shape | int | None]:
    """The sizes of its arguments. The last are the results that its caller provides."""
    arguments, records = function.body.arguments, function.attributes[DESTINATIONS]
    known = {value: _known(value, array) for value, array in zip(arguments, arrays)}
    if arrays:
        for (_, *sizes), value in zip(records, arguments[len(arrays) :]):
            rules = (size.values for size in sizes)  # a number, or an argument and its axis
            known[value] = tuple(r[0] if len(r) == 1 else arrays[r[0]].shape[r[1]] for r in rules)
    return known


def _known(argument: Value, array: Array) -> Shape | int | None:
    if isinstance(argument.type, ShapedType):
        return array.shape
    return int(array) if array.dtype.kind in "iub" else None


def _arithmetic(op: Operation, name: str, numbers: Shape) -> int | None:
    if name == "select":
        return None if numbers[0] is None else numbers[1 if numbers[0] else 2]
    if name == "andi" and 0 in numbers:
        return 0
    if name == "index_cast":
        return numbers[0]
    if len(numbers) != 2 or numbers[0] is None or numbers[1] is None:
        return None
    a, b = numbers[0], numbers[1]
    if name in _ON_ANY:
        return _ON_ANY[name](a, b)
    if name == "cmpi" and (min(a, b) >= 0 or not arith.predicate(op).startswith("u")):
        return int(getattr(operator, arith.predicate(op)[-2:])(a, b))
    return _ON_SIZES[name](a, b) if name in _ON_SIZES and min(a, b) >= 0 else None


def product(sizes: Sequence[int | None]) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)
