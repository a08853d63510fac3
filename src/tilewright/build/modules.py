"""Wrapping a block of ops as a module, for the small programs that the compiler builds itself."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.ir import Block, Builder, Operation, Region, Value
from tilewright.ir.types import FunctionType


def module_of(name: str, body: Block, results: Sequence[Value]) -> Operation:
    """A module of one function, which runs `body` and returns `results`."""
    Builder(body).op("func.return", results)
    type = FunctionType(tuple(v.type for v in body.arguments), tuple(v.type for v in results))
    attributes = {"sym_name": name, "function_type": type}
    Builder(top := Block()).op("func.func", attributes=attributes, bodies=[body])
    return Operation("builtin.module", (), (), None, [Region(top)])
