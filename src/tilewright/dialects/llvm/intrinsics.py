"""The `llvm.intr` ops. Each stands for the intrinsic of its name."""

from __future__ import annotations

from tilewright.dialects.llvm.instructions import FASTMATH, NO_BUNDLES
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import DialectAttr, i32_array
from tilewright.ir.core import split
from tilewright.ir.spelling import quoted
from tilewright.ir.types import I32
from tilewright.text import fields
from tilewright.text.attribute_parser import READERS, AttributeParser
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import ONLY_GENERIC, Printer

# By their number of operands, which all have the type of the result.
_ON_FLOATS = {
    1: """fabs sqrt exp exp2 exp10 log log2 log10 sin cos tan asin acos atan sinh cosh tanh ceil
        floor round roundeven rint nearbyint trunc""",
    2: "pow atan2 copysign maxnum minnum maximum minimum",
    3: "fma fmuladd",
}
_ON_INTEGERS = {
    1: "ctpop bitreverse bswap",
    2: "smax smin umax umin sadd.sat uadd.sat ssub.sat usub.sat",
    3: "fshl fshr",
}
# The flag that each of these passes last.
_FLAGGED = {"ctlz": "is_zero_poison", "cttz": "is_zero_poison", "abs": "is_int_min_poison"}
_REDUCE_INTEGERS = "add mul and or xor smax smin umax umin"

NAMES: list[str] = []


def _parse_types(p: Parser, state: OpState) -> None:
    type = p.function_type()
    slots = state.definition.operands
    if len(type.inputs) != len(slots):
        raise p.error(f"expected {len(slots)} operand types", state.start)
    state.types.update({slot.name: [input] for slot, input in zip(slots, type.inputs)})
    state.types["res"] = list(type.results)


OPERAND_TYPES = {
    "types": Syntax(_parse_types, lambda p, op: " " + p.functional_type(op.operands, op.results))
}


def _define(
    name: str, operands: list[str], result: str, attributes: dict[str, fields.TextField]
) -> None:
    NAMES.append(f"llvm.intr.{name}")
    values = " `,` ".join(f"$in{i}" for i in range(len(operands)))
    define(
        NAMES[-1],
        f"`(` {values} `)` attr-dict `:` custom(types)",
        operands=" ".join(f"in{i}{rule}" for i, rule in enumerate(operands)),
        results=result and f"res{result}",
        attributes=attributes,
        traits=Trait.PURE if result else Trait.NONE,
        custom=OPERAND_TYPES,
    )


for _table, _kind, _more in (
    (_ON_FLOATS, "llvm_floats", FASTMATH),
    (_ON_INTEGERS, "llvm_ints", {}),
):
    for _count, _names in _table.items():
        for _name in _names.split():
            _define(_name, ["=res"] * _count, f":{_kind}", _more)
_define("sincos", [":llvm_floats"], ":llvm", FASTMATH)
_define("ldexp", ["=res", ":llvm_ints"], ":llvm_floats", FASTMATH)
_define("powi", ["=res", ":fixed"], ":llvm_floats", FASTMATH)
for _name in ("fmax", "fmin", "fmaximum", "fminimum"):
    _define(f"vector.reduce.{_name}", [":llvm_floats"], ":float", FASTMATH)

_WITH_CUSTOM_FORM = len(NAMES)
for _name, _flag in _FLAGGED.items():
    _define(_name, ["=res"], ":llvm_ints", {_flag: fields.BOOL})
for _name in ("sadd", "uadd", "ssub", "usub", "smul", "umul"):
    _define(f"{_name}.with.overflow", [":llvm_ints", "=in0"], ":llvm", {})
for _name in _REDUCE_INTEGERS.split():
    _define(f"vector.reduce.{_name}", [":llvm_ints"], "=element(in0)", {})
for _name in ("fadd", "fmul"):
    _define(f"vector.reduce.{_name}", ["=res", ":llvm_floats"], ":float", FASTMATH)
_define("is.fpclass", [":llvm_floats"], "=bools(in0)", {"bit": fields.number(I32)})
for _name in ("memcpy", "memmove", "memset"):
    _source = ":fixed" if _name == "memset" else ":ptr"
    _define(_name, [":ptr", _source, ":fixed"], "", {"isVolatile": fields.BOOL})
ONLY_GENERIC.update(NAMES[_WITH_CUSTOM_FORM:])

define("llvm.intr.trap", "attr-dict")
define("llvm.intr.stacksave", "attr-dict `:` type($res)", results="res:ptr")
for _name in ("stackrestore", "lifetime.start", "lifetime.end"):
    define(f"llvm.intr.{_name}", "$ptr attr-dict `:` type($ptr)", operands="ptr:ptr")


def bundles(op: Operation) -> list[tuple[str, tuple[Value, ...]]]:
    """What an `llvm.intr.assume` says beside its condition, such as a pointer's alignment."""
    groups = split(op.group("bundled"), op.attributes["op_bundle_sizes"].values)
    return list(zip(op.attributes.get("op_bundle_tags", ()), groups))


def _parse_bundles(p: Parser, state: OpState) -> None:
    uses, types = state.uses.setdefault("bundled", []), state.types.setdefault("bundled", [])

    def bundle() -> tuple[str, int]:
        tag, before = p.string(), len(uses)
        p.expect("(")
        uses.extend(p.uses())
        types.extend(p.types() if p.accept(":") else ())
        p.expect(")")
        return tag, len(uses) - before

    if p.token == "[" and (found := p.enclosed("[]", bundle)):
        state.attributes["op_bundle_tags"] = tuple(tag for tag, _ in found)
        state.attributes["op_bundle_sizes"] = i32_array(size for _, size in found)


def _print_bundles(p: Printer, op: Operation) -> str:
    items = [f"{quoted(tag)}({p.typed_values(values)})" for tag, values in bundles(op)]
    return f" [{', '.join(items)}]" if items else ""


def _verify_bundles(op: Operation) -> None:
    sizes, tags = op.attributes["op_bundle_sizes"].values, op.attributes.get("op_bundle_tags", ())
    if len(sizes) != len(tags) or min(sizes, default=0) < 0 or sum(sizes) != len(op.operands) - 1:
        raise op.error("expects a tag and a size for each operand bundle")


define(
    "llvm.intr.assume",
    "$cond custom(bundles) `:` type($cond) attr-dict",
    operands="cond:i1 bundled*:llvm",
    attributes={**NO_BUNDLES, "op_bundle_tags": fields.array_of(fields.STRING, "strings").maybe()},
    custom={
        "bundles": Syntax(_parse_bundles, _print_bundles, ("op_bundle_sizes", "op_bundle_tags"))
    },
    verify=_verify_bundles,
)

_ALIGNED = {"alignment": fields.number(I32)}
for _name in ("load", "gather"):
    define(
        f"llvm.intr.masked.{_name}",
        "$data `,` $mask `,` $pass_thru attr-dict `:` custom(types)",
        operands="data:ptrs mask=bools(res) pass_thru=res",
        results="res:vector",
        attributes=_ALIGNED,
        custom=OPERAND_TYPES,
    )
for _name in ("store", "scatter"):
    define(
        f"llvm.intr.masked.{_name}",
        "$value `,` $data `,` $mask attr-dict `:` type($value) `,` type($mask) `into` type($data)",
        operands="value:vector data:ptrs mask=bools(value)",
        attributes=_ALIGNED,
    )


def _read_range(p: AttributeParser) -> DialectAttr:
    p.accept("#llvm.constant_range")
    p.expect("<")
    type = p.type()
    p.expect(",")
    low = p.integer()
    p.expect(",")
    high = p.integer()
    p.expect(">")
    return DialectAttr("llvm.constant_range", f"{type}, {low}, {high}")


READERS["#llvm.constant_range"] = _read_range
_RANGE = fields.TextField(
    "#llvm.constant_range<...>",
    lambda value: isinstance(value, DialectAttr) and value.name == "llvm.constant_range",
    parse=_read_range,
    print=lambda _, value: f"<{value.body}>",
)


def define_register(name: str, traits: Trait = Trait.PURE) -> None:
    """An op of a vendor's dialect that reads a special register."""
    define(
        name,
        "(`range` ` ` $range^)? attr-dict `:` type($res)",
        results="res:fixed",
        attributes={"range": _RANGE.maybe()},
        traits=traits,
    )
