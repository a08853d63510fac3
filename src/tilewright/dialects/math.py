"""The math dialect."""

from __future__ import annotations

from tilewright.dialects.arith import FASTMATH, NO_OPTION, SCALAR, define_uniform
from tilewright.text.format import define

_UNARY = """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor
    log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""

define_uniform("math", _UNARY, "operand", "floats", FASTMATH)
define_uniform("math", "atan2 copysign powf", "lhs rhs", "floats", FASTMATH)
define_uniform("math", "fma", "a b c", "floats", FASTMATH)
define_uniform("math", "absi ctlz ctpop cttz", "operand", "ints", NO_OPTION)
define_uniform("math", "ipowi", "lhs rhs", "ints", NO_OPTION)

define(
    "math.fpowi",
    f"$lhs `,` $rhs {FASTMATH[0]} attr-dict `:` type($lhs) `,` type($rhs)",
    operands="lhs:floats rhs:ints",
    results="result=lhs",
    attributes=FASTMATH[1],
    traits=SCALAR,
)

for _name in ("isfinite", "isinf", "isnan"):
    define(
        f"math.{_name}",
        "$operand attr-dict `:` type($operand)",
        operands="operand:floats",
        results="result=bools(operand)",
        attributes=FASTMATH[1],
        traits=SCALAR,
    )
