"""The math dialect."""

from __future__ import annotations

from tilewright.dialects.arith import (
    FASTMATH,
    NO_OPTION,
    ROUNDED,
    SCALAR,
    define_uniform,
    named_as_declared,
)
from tilewright.ir import Trait
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser

_UNARY = """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor
    log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""

define_uniform("math", _UNARY, "operand", "floats", FASTMATH)
define_uniform("math", "atan2 copysign powf", "lhs rhs", "floats", FASTMATH)
define_uniform("math", "fma", "a b c", "floats", ROUNDED)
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
define(
    "math.clampf",
    f"$value `to` ` ` `[` $min `,` $max `]` {FASTMATH[0]} attr-dict `:` type($result)",
    operands="value=result min=result max=result",
    results="result:floats",
    attributes=FASTMATH[1],
    traits=SCALAR,
)
define(
    "math.sincos",
    f"$operand {FASTMATH[0]} attr-dict `:` type($operand)",
    operands="operand:floats",
    results="sin=operand cos=operand",
    attributes=FASTMATH[1],
    traits=Trait.PURE,
    result_names=named_as_declared,
)


def _parse_flags(p: Parser, state: OpState) -> None:
    """LLVM 22 has these in the dictionary, and later releases in front of it."""
    if p.accept("fastmath"):
        state.attributes["fastmath"] = FASTMATH[1]["fastmath"].parse(p)


for _name in ("isfinite", "isinf", "isnan", "isnormal"):
    define(
        f"math.{_name}",
        "$operand custom(flags) attr-dict `:` type($operand)",
        operands="operand:floats",
        results="result=bools(operand)",
        custom={"flags": Syntax(_parse_flags, lambda p, op: "")},
        attributes=FASTMATH[1],
        traits=SCALAR,
    )
