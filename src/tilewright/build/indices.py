"""Emits indices: the values of affine expressions, and the counters of a generic's loops."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import Binary, Const, Dim, Expr, Kind, Symbol
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, times
from tilewright.ir.attributes import IntegerAttr
from tilewright.ir.types import INDEX


def affine_value(
    e: Emitter, expr: Expr, dims: Sequence[Index], symbols: Sequence[Index] = ()
) -> Index:
    """An affine expression's value. Its divisions round down, and its remainders are positive."""
    match expr:
        case Dim() | Symbol() | Const():
            leaf: Index = expr.evaluate(dims, symbols)
            return leaf
    assert isinstance(expr, Binary)
    lhs, rhs = (affine_value(e, side, dims, symbols) for side in (expr.lhs, expr.rhs))
    if expr.kind in (Kind.ADD, Kind.MUL):
        return lhs + rhs if expr.kind is Kind.ADD else times(lhs, rhs)
    name = "arith.ceildivsi" if expr.kind is Kind.CEILDIV else "arith.floordivsi"
    quotient = e.apply(name, e.like(lhs), rhs)
    return lhs - quotient * rhs if expr.kind is Kind.MOD else quotient


def counter(e: Emitter, loop: int, op: str = "linalg.index") -> Val:
    """Inside the body of a structured op: the position on one of its loops."""
    return e.make(op, [], INDEX, dim=IntegerAttr(loop))


def counters(e: Emitter, rank: int) -> list[Val]:
    return [counter(e, loop) for loop in range(rank)]


def picked(e: Emitter, loop: int, *choices: Val) -> Val:
    """Inside the body of a structured op: the choice whose number is the position on a loop."""
    chosen, *others = choices
    for n, other in enumerate(others, 1):
        chosen = e.select(counter(e, loop).eq(n), other, chosen)
    return chosen


def position_of(number: Index, sizes: Sequence[int]) -> list[Index]:
    """The index along each axis of the element that has this number, in row-major order."""
    later: list[Index] = []
    for size in sizes[:0:-1]:
        number, later = number // size, [number % size, *later]
    return [number, *later] if sizes else []


def index_value(e: Emitter, index: Expr, op: str = "linalg.index") -> Val:
    """Inside the body of a structured op: the value of an expression of its loops."""
    loops: list[Index] = [0] * (max(index.dims, default=0) + 1)
    for loop in sorted(index.dims):
        loops[loop] = counter(e, loop, op)
    return e.like(affine_value(e, index, loops))
