"""Gathering the like terms of an affine expression."""

from __future__ import annotations

from tilewright.affine.expr import Binary, Const, Dim, Expr, Kind, Symbol, combine

_ONE = Const(1)


def simplify(expr: Expr) -> Expr:
    """The same sum with each term once: dimensions, symbols, the rest, and then the constant."""
    terms: dict[Expr, int] = {}
    _gather(expr, 1, terms)
    total: Expr = Const(0)
    for term in sorted(terms, key=_rank):
        total += term * terms[term]
    return total


def _rank(term: Expr) -> tuple[int, int]:
    match term:
        case Dim(position):
            return 0, position
        case Symbol(position):
            return 1, position
    return 3 if term == _ONE else 2, 0


def _gather(expr: Expr, factor: int, terms: dict[Expr, int], is_simple: bool = False) -> None:
    match expr:
        case Const(value):
            terms[_ONE] = terms.get(_ONE, 0) + factor * value
        case Binary(Kind.ADD, lhs, rhs):
            _gather(lhs, factor, terms, is_simple)
            _gather(rhs, factor, terms, is_simple)
        case Binary(Kind.MUL, lhs, Const(value)):
            _gather(lhs, factor * value, terms, is_simple)
        case Binary(kind, lhs, rhs) if not is_simple:
            _gather(combine(kind, simplify(lhs), simplify(rhs)), factor, terms, True)
        case _:
            terms[expr] = terms.get(expr, 0) + factor
