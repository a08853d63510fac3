"""The value that an index takes on every rank at once, where that is known while compiling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.build.values import Index
from tilewright.dialects import shard
from tilewright.dialects.common import constant_attribute, constant_integer
from tilewright.dialects.shard.layout import Grid
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import array_of
from tilewright.ir.dtypes import Array

MAX_RANKS = 2**22  # in a larger grid, ranks' own numbers count as unknown

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divui": lambda a, b: a // np.maximum(b, 1),
    "arith.remui": lambda a, b: a % np.maximum(b, 1),
    "arith.minsi": np.minimum,
    "arith.maxsi": np.maximum,
}


class Survey:
    """A table has an axis for each axis of the grid, of size 1 where nothing varies along it."""

    def __init__(self, grid: Grid, guess: int | None = None):
        """`guess` stands for each number that is known only at run time."""
        self.grid, self._guess = grid, guess
        self._tables: dict[Value, Array | None] = {}
        self.coordinates: set[Value] = set()  # the rank's own, as opposed to the program's
        self.operands: dict[Operation, Sequence[Value]] = {}  # of ops that may have been erased

    def __call__(self, index: Index) -> Array | None:
        if isinstance(index, int):
            return np.full([1] * len(self.grid.shape), index, np.int64)
        return self._of(index.value)

    def _of(self, value: Value) -> Array | None:
        if value not in self._tables:
            table = self._computed(value.op, value) if value.op else None
            self._tables[value] = self(self._guess) if table is None and self._guess else table
        return self._tables[value]

    def _computed(self, op: Operation, value: Value) -> Array | None:
        if (number := constant_integer(value)) is not None:
            return self(number)
        if value in self.coordinates and (self.grid.count() or MAX_RANKS + 1) <= MAX_RANKS:
            (axis,) = shard.queried_axes(op)
            shape = [n if a == axis else 1 for a, n in enumerate(self.grid.sizes)]
            return np.arange(shape[axis]).reshape(shape)
        operands = op.operands or self.operands.get(op, ())
        if op.name in _ARITHMETIC and operands:
            lhs, rhs = map(self._of, operands)
            return None if lhs is None or rhs is None else _ARITHMETIC[op.name](lhs, rhs)
        if op.name == "tensor.extract" and len(operands) == 2:
            table, position = constant_attribute(operands[0]), self._of(operands[1])
            if table is not None and position is not None and table.type.count:
                return np.asarray(array_of(table).take(position, mode="clip"))
        return None

    def guessing(self, guess: int) -> Survey:
        twin = Survey(self.grid, guess)
        twin.coordinates, twin.operands = self.coordinates, self.operands
        return twin

    def settled(self, index: Index) -> Index:
        """A Python integer if every rank has the same number."""
        table = self(index)
        return int(table.flat[0]) if table is not None and np.ptp(table) == 0 else index

    def product(self, indices: list[Index]) -> Array | None:
        """In floating point, since it may pass the range of an index."""
        total = np.ones([1] * len(self.grid.shape))
        for table in map(self, indices):
            if table is None:
                return None
            total = total * table
        return total
