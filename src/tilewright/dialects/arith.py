"""The arith dialect."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tilewright.dialects.common import require_resource_size
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DialectAttr, IntegerAttr
from tilewright.ir.types import (
    I1,
    I32,
    INDEX,
    IntegerType,
    Type,
    VectorType,
    bit_width,
    element_of,
    shaped_like,
)
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import RENAMED, OpState, Parser
from tilewright.text.printer import Printer

INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)
ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")

_FLAGS = ("none", "reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "fast")
_FASTMATH = fields.enumeration("arith.fastmath", _FLAGS, ",", every="fast")
_OVERFLOW = fields.enumeration("arith.overflow", ("none", "nsw", "nuw"), ", ")

SCALAR = Trait.PURE | Trait.ELEMENTWISE
Option = tuple[str, dict[str, fields.TextField]]  # a piece of format, and its attributes
NO_OPTION: Option = ("", {})
FASTMATH: Option = (
    "(`fastmath` `` $fastmath^)?",
    {"fastmath": _FASTMATH.maybe(DialectAttr("arith.fastmath", "none"))},
)
_WRAPPING: Option = (
    "(`overflow` `` $overflowFlags^)?",
    {"overflowFlags": _OVERFLOW.maybe(DialectAttr("arith.overflow", "none"))},
)
_EXACT: Option = ("(`exact` $isExact^)?", {"isExact": fields.UNIT})

_NEAREST = fields.TextField(
    "to_nearest_even, as only conversions can take another rounding mode",
    lambda mode: mode == IntegerAttr(0, I32),
).maybe()
ROUNDED: Option = (f"custom(nearest) {FASTMATH[0]}", {"roundingmode": _NEAREST, **FASTMATH[1]})
_NOT_NEGATIVE: Option = ("custom(nneg)", {})


def _parse_nearest(p: Parser, state: OpState) -> None:
    if not p.accept(ROUNDING_MODES[0]) and p.token in ROUNDING_MODES:
        raise p.expected(_NEAREST.description)


def _parse_not_negative(p: Parser, state: OpState) -> None:
    p.accept("nneg")


# Words of releases after LLVM 22 that change no result. They are read, and not printed.
_NEWER_WORDS = {
    "nearest": Syntax(_parse_nearest, lambda p, op: ""),
    "nneg": Syntax(_parse_not_negative, lambda p, op: ""),
}
RENAMED.update({f"arith.{end}f": f"arith.{end}imumf" for end in ("max", "min")})
RENAMED.update({f"arith.{end}imumnumf": f"arith.{end}numf" for end in ("max", "min")})

_COMMUTATIVE = (
    *("addi", "muli", "andi", "ori", "xori", "maxsi", "maxui", "minsi", "minui"),
    *("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"),
)


def predicate(op: Operation) -> str:
    """The condition of a `cmpi` or a `cmpf`, as it is written."""
    cases = INTEGER_PREDICATES if op.name == "arith.cmpi" else FLOAT_PREDICATES
    return str(cases[op.attributes["predicate"].value])


def named_as_declared(op: Operation) -> dict[str, int]:
    """Each result is printed with the name of its slot."""
    assert op.definition
    return {slot.name: 1 for slot in op.definition.results}


def define_uniform(dialect: str, names: str, operands: str, kind: str, option: Option) -> None:
    """Ops whose operands and result all have one type."""
    for name in names.split():
        define(
            f"{dialect}.{name}",
            " `,` ".join(f"${operand}" for operand in operands.split())
            + f" {option[0]} attr-dict `:` type($result)",
            operands=" ".join(f"{operand}=result" for operand in operands.split()),
            results=f"result:{kind}",
            attributes=option[1],
            traits=SCALAR | Trait.COMMUTATIVE if name in _COMMUTATIVE else SCALAR,
            custom=_NEWER_WORDS,
        )


define_uniform("arith", "addi subi muli shli", "lhs rhs", "ints", _WRAPPING)
define_uniform("arith", "divsi divui shrsi shrui", "lhs rhs", "ints", _EXACT)
define_uniform("arith", "ceildivsi ceildivui floordivsi remsi remui", "lhs rhs", "ints", NO_OPTION)
define_uniform("arith", "andi ori xori maxsi maxui minsi minui", "lhs rhs", "ints", NO_OPTION)
define_uniform("arith", "addf subf mulf divf", "lhs rhs", "floats", ROUNDED)
define_uniform("arith", "remf maximumf minimumf maxnumf minnumf", "lhs rhs", "floats", FASTMATH)
define_uniform("arith", "negf flush_denormals", "operand", "floats", FASTMATH)

# An op with two results lacks the ELEMENTWISE trait, whose users count on one.
for _name, _value, _flag in (("addui", "sum", "overflow"), ("subui", "diff", "borrow")):
    define(
        f"arith.{_name}_extended",
        f"$lhs `,` $rhs attr-dict `:` type(${_value}) `,` type(${_flag})",
        operands=f"lhs={_value} rhs={_value}",
        results=f"{_value}:ints {_flag}=bools({_value})",
        traits=Trait.PURE,
        result_names=named_as_declared,
    )
for _name in ("mulsi", "mului"):
    define(
        f"arith.{_name}_extended",
        "$lhs `,` $rhs attr-dict `:` type($lhs)",
        operands="lhs:ints rhs=lhs",
        results="low=lhs high=lhs",
        traits=Trait.PURE,
        result_names=named_as_declared,
    )


def _define_cast(
    names: str,
    source: str,
    result: str,
    allowed: Callable[[Type, Type], bool] = lambda a, b: True,
    option: Option = NO_OPTION,
) -> None:
    """An op whose name starts with `scaling` also takes a scale."""

    def verify(op: Operation) -> None:
        before, after = op.operands[0].type, op.result.type
        if not allowed(element_of(before), element_of(after)):
            raise op.error(
                f"operand type '{before}' and result type '{after}' are cast incompatible"
            )

    for name in names.split():
        slots = ("in", "scale") if name.startswith("scaling") else ("in",)
        values, types = (" `,` ".join(map(form.format, slots)) for form in ("${}", "type(${})"))
        define(
            f"arith.{name}",
            f"{values} {option[0]} attr-dict `:` {types} `to` type($out)",
            operands=" ".join(f"{slot}:{source}" for slot in slots),
            results=f"out:{result}",
            attributes=option[1],
            traits=SCALAR,
            custom=_NEWER_WORDS,
            verify=verify,
        )


def _widths(relation: Callable[[int, int], bool]) -> Callable[[Type, Type], bool]:
    return lambda before, after: relation(bit_width(before), bit_width(after))


_EXTENDING: Option = (FASTMATH[0], {"fastmath": _FASTMATH.maybe()})
_ROUNDING: Option = (
    f"($roundingmode^)? {FASTMATH[0]}",
    {"roundingmode": fields.keyword(ROUNDING_MODES, I32).maybe(), **_EXTENDING[1]},
)
_define_cast("extsi extui", "fixed", "fixed", _widths(operator.lt), _NOT_NEGATIVE)
_define_cast("trunci", "fixed", "fixed", _widths(operator.gt), _WRAPPING)
_define_cast("extf scaling_extf", "floats", "floats", _widths(operator.lt), _EXTENDING)
_define_cast("truncf scaling_truncf", "floats", "floats", _widths(operator.gt), _ROUNDING)
_define_cast(
    "convertf", "floats", "floats", lambda a, b: a != b and bit_width(a) == bit_width(b), _ROUNDING
)
_define_cast("sitofp uitofp", "fixed", "floats", option=_NOT_NEGATIVE)
_define_cast("fptosi fptoui", "floats", "fixed")
_define_cast(
    "index_cast index_castui",
    "ints",
    "ints",
    lambda a, b: (a == INDEX) != (b == INDEX),
    _NOT_NEGATIVE,
)
_define_cast("bitcast", "bits", "bits", _widths(operator.eq))

for _name, _kind, _cases, _option in (
    ("cmpi", "ints", INTEGER_PREDICATES, NO_OPTION),
    ("cmpf", "floats", FLOAT_PREDICATES, FASTMATH),
):
    define(
        f"arith.{_name}",
        f"$predicate `,` $lhs `,` $rhs {_option[0]} attr-dict `:` type($lhs)",
        operands=f"lhs:{_kind} rhs=lhs",
        results="result=bools(lhs)",
        attributes={"predicate": fields.keyword(_cases), **_option[1]},
        traits=SCALAR,
    )


def _parse_select_types(p: Parser, state: OpState) -> None:
    first = p.type()
    condition, result = (first, p.type()) if p.accept(",") else (I1, first)
    state.types.update(condition=[condition], result=[result])


def _print_select_types(p: Printer, op: Operation) -> str:
    condition = op["condition"].type
    return " " + p.types([op.result.type] if condition == I1 else [condition, op.result.type])


def _verify_select(op: Operation) -> None:
    if op["condition"].type not in (I1, shaped_like(op.result.type, I1)):
        raise op.error("expected the condition to be an i1, or to have the shape of the result")


define(
    "arith.select",
    "$condition `,` $true_value `,` $false_value attr-dict `:` custom(types)",
    operands="condition:bools true_value=result false_value=result",
    results="result",
    traits=SCALAR,
    custom={"types": Syntax(_parse_select_types, _print_select_types)},
    verify=_verify_select,
)


def parse_typed_value(p: Parser, state: OpState) -> None:
    """A constant whose type is also the result's."""
    start, value = p.start, p.attribute()
    if not fields.TYPED.accepts(value):
        raise p.error("expected an integer, a float or a dense constant", start)
    state.attributes["value"], state.types["result"] = value, [value.type]


TYPED_VALUE = Syntax(
    parse_typed_value, lambda p, op: " " + p.attribute(op.attributes["value"]), ("value",)
)


def verify_constant(op: Operation) -> None:
    value = op.attributes["value"]
    if value.type != op.result.type:
        raise op.error(f"value type '{value.type}' must match the result type '{op.result.type}'")
    require_resource_size(op, value)


def _verify_arith_constant(op: Operation) -> None:
    verify_constant(op)
    if isinstance(op.result.type, IntegerType) and op.result.type.sign:
        raise op.error("integer return type must be signless")
    is_scalable = isinstance(op.result.type, VectorType) and op.result.type.scalable
    if is_scalable and not getattr(op.attributes["value"], "is_splat", False):
        raise op.error("initializes a scalable vector, which only a splat can")


def _constant_name(op: Operation) -> str:
    value = op.attributes["value"]
    if not isinstance(value, IntegerAttr):
        return "cst"
    if value.type == I1:
        return "true" if value.value else "false"
    return f"c{value.value}" if value.type == INDEX else f"c{value.value}_{value.type}"


define(
    "arith.constant",
    "attr-dict custom(value)",
    results="result",
    attributes={"value": fields.TYPED},
    traits=Trait.PURE | Trait.CONSTANT,
    custom={"value": TYPED_VALUE},
    verify=_verify_arith_constant,
    result_names=_constant_name,
)
