"""The complex dialect."""

from __future__ import annotations

from tilewright.dialects.arith import FASTMATH
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import FloatAttr, IntegerAttr
from tilewright.ir.slots import CONSTRAINTS, RULES, Constraint
from tilewright.ir.types import ComplexType, FloatType, IntegerType, Type, bit_width
from tilewright.text import fields
from tilewright.text.format import define


def part_of(type: Type) -> Type:
    """The type of a complex number's two parts; any other type is its own."""
    return type.element if isinstance(type, ComplexType) else type


RULES["part"] = part_of
CONSTRAINTS["complex"] = Constraint(
    "complex type with floating-point elements",
    lambda type: isinstance(type, ComplexType) and isinstance(type.element, FloatType),
)

for _name in ("add", "sub", "mul", "div", "pow", "atan2"):
    define(
        f"complex.{_name}",
        f"$lhs `,` $rhs {FASTMATH[0]} attr-dict `:` type($result)",
        operands="lhs=result rhs=result",
        results="result:complex",
        attributes=FASTMATH[1],
        traits=Trait.PURE,
    )
for _names, _result in (
    ("neg conj sign exp expm1 log log1p sqrt rsqrt sin cos tan tanh", "complex"),
    ("abs angle re im", "part(complex)"),
):
    for _name in _names.split():
        define(
            f"complex.{_name}",
            f"$complex {FASTMATH[0]} attr-dict `:` type($complex)",
            operands="complex:complex",
            results=f"result={_result}",
            attributes=FASTMATH[1],
            traits=Trait.PURE,
        )
for _name in ("eq", "neq"):
    define(
        f"complex.{_name}",
        "$lhs `,` $rhs attr-dict `:` type($lhs)",
        operands="lhs:complex rhs=lhs",
        results="result:i1",
        traits=Trait.PURE,
    )


def _verify_constant(op: Operation) -> None:
    type, parts = op.result.type, op.attributes["value"]
    if not isinstance(type, ComplexType) or [part.type for part in parts] != [type.element] * 2:
        raise op.error(f"requires two numbers that are the parts of a '{type}'")


def _verify_bitcast(op: Operation) -> None:
    types = [op["operand"].type, op.result.type]
    if types[0] == types[1]:
        return
    others = [type for type in types if not isinstance(type, ComplexType)]
    if len(others) != 1 or not isinstance(others[0], IntegerType | FloatType):
        raise op.error("must convert between a complex number and an integer or a float")
    if bit_width(types[0]) != bit_width(types[1]):
        raise op.error("casting bitwidths do not match")


define(
    "complex.powi",
    f"$lhs `,` $rhs {FASTMATH[0]} attr-dict `:` type($result) `,` type($rhs)",
    operands="lhs=result rhs:int",
    results="result:complex",
    attributes={"fastmath": FASTMATH[1]["fastmath"].maybe()},
    traits=Trait.PURE,
)
define(
    "complex.create",
    "$real `,` $imaginary attr-dict `:` type($complex)",
    operands="real=part(complex) imaginary=part(complex)",
    results="complex:complex",
    traits=Trait.PURE,
)
define(
    "complex.constant",
    "$value attr-dict `:` type($complex)",
    results="complex",
    attributes={
        "value": fields.array_of(
            fields.TextField("", lambda part: isinstance(part, FloatAttr | IntegerAttr)),
            "array of numbers",
        )
    },
    traits=Trait.PURE,
    named="cst",
    verify=_verify_constant,
)
define(
    "complex.bitcast",
    "$operand attr-dict `:` type($operand) `to` type($result)",
    operands="operand",
    results="result",
    traits=Trait.PURE,
    verify=_verify_bitcast,
)
