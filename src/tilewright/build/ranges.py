"""The least and the greatest that an integer can be, as far as its own ops show."""

from __future__ import annotations

from functools import cache

from tilewright.dialects.arith import predicate
from tilewright.dialects.common import constant_integer
from tilewright.ir import Operation, Value
from tilewright.ir.types import bit_width

Range = tuple[int, int]
"""Both ends are included. The bits are read as a signed number."""


def value_range(value: Value) -> Range:
    @cache
    def of(value: Value) -> Range:
        half, found = 1 << (bit_width(value.type) - 1), None
        if (number := constant_integer(value)) is not None:
            found = number, number
        elif (op := value.op) and op.name in _FOLLOWED:
            found = _of_op(op, list(map(of, op.operands)))
        return found if found and -half <= found[0] and found[1] < half else (-half, half - 1)

    return of(value)


_FOLLOWED = {
    f"arith.{name}"
    for names in (
        "extsi extui trunci cmpi select minsi minui maxsi addi subi",
        "andi ori xori shrsi shrui divsi divui floordivsi remsi remui",
    )
    for name in names.split()
}


def _of_op(op: Operation, operands: list[Range]) -> Range | None:
    """A result that may have wrapped is out of its type's bounds."""
    first, second, name = operands[-2:][0], operands[-1], op.name.removeprefix("arith.")
    (a, b), (c, d) = first, second
    if name.endswith("ui") and a < 0:
        a, b = 0, (1 << bit_width(op.operands[0].type)) - 1
    match name:
        case "extsi" | "extui" | "trunci":
            return a, b
        case "cmpi" if predicate(op) == "slt" and a >= d:  # as where a remainder is given a sign
            return 0, 0
        case "select" if operands[0] == (0, 0):
            return second
        case "select":
            return min(a, c), max(b, d)
        case "minsi" | "minui" if name == "minsi" or c >= 0:
            return min(a, c), min(b, d)
        case "maxsi":
            return max(a, c), max(b, d)
        case "addi":
            return a + c, b + d
        case "subi":
            return a - d, b - c
        case "andi" if a >= 0 or c >= 0:
            return 0, min(high for low, high in (first, second) if low >= 0)
        case "ori" | "xori" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "shrsi" | "shrui" if 0 <= c == d < bit_width(op.result.type):
            return a >> c, b >> c
        case "divsi" | "divui" | "floordivsi" if 0 < c == d and (a >= 0 or name == "floordivsi"):
            return a // c, b // c
        case "remsi" | "remui" if c > 0 and a >= 0:
            return 0, min(b, d - 1)
    return None
