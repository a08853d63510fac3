"""Constants, arithmetic, casts, aggregates, vectors and inline assembly."""

from __future__ import annotations

from tilewright.dialects.llvm import types as lt
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import (
    DenseArray,
    DenseElements,
    DialectAttr,
    FloatAttr,
    IntegerAttr,
    i32_array,
)
from tilewright.ir.types import I32, FloatType, IntegerType, Type, VectorType, element_of
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()  # noqa: SIM905
FLOAT_PREDICATES = "_false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno _true".split()  # noqa: SIM905
WRAPS = ("nsw", "nuw")  # the bits of `overflowFlags`

# The unit attribute that each flag is held in, and the ops that take it.
FLAGS = {"exact": "isExact", "disjoint": "isDisjoint", "nneg": "nonNeg"}
_FLAG_OF = dict.fromkeys(("udiv", "sdiv", "lshr", "ashr"), "exact")
_FLAG_OF |= {"or": "disjoint", "zext": "nneg", "uitofp": "nneg"}
_WRAPPING = ("add", "sub", "mul", "shl", "trunc")

INTEGER_BINARY = "add sub mul udiv sdiv urem srem and or xor shl lshr ashr".split()  # noqa: SIM905
FLOAT_BINARY = ("fadd", "fsub", "fmul", "fdiv", "frem")
CASTS = {
    **dict.fromkeys(("trunc", "zext", "sext"), ("llvm_ints", "llvm_ints")),
    **dict.fromkeys(("fptrunc", "fpext"), ("llvm_floats", "llvm_floats")),
    **dict.fromkeys(("sitofp", "uitofp"), ("llvm_ints", "llvm_floats")),
    **dict.fromkeys(("fptosi", "fptoui"), ("llvm_floats", "llvm_ints")),
    "ptrtoint": ("ptrs", "llvm_ints"),
    "inttoptr": ("llvm_ints", "ptrs"),
    "addrspacecast": ("ptrs", "ptrs"),
    "bitcast": ("llvm", "llvm"),
}

_FAST = ("none", "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc", "fast")
FASTMATH = {
    "fastmathFlags": fields.enumeration("llvm.fastmath", _FAST, ", ", "fast").maybe(
        DialectAttr("llvm.fastmath", "none")
    )
}
TAIL_CALL = fields.enumeration("llvm.tailcallkind", ("none", "tail", "musttail", "notail")).maybe(
    DialectAttr("llvm.tailcallkind", "none")
)


def _parse_wraps(p: Parser, state: OpState) -> None:
    if p.accept("overflow"):
        cases = p.enclosed("<>", lambda: fields.keyword(("none", *WRAPS)).parse(p).value)
        state.attributes["overflowFlags"] = IntegerAttr(sum(set(cases)), I32)


def wraps(op: Operation) -> list[str]:
    bits = op.attributes["overflowFlags"].value if "overflowFlags" in op.attributes else 0
    return [word for bit, word in enumerate(WRAPS) if bits >> bit & 1]


def _print_wraps(p: Printer, op: Operation) -> str:
    return f" overflow<{', '.join(wraps(op))}>" if wraps(op) else ""


def _define_flagged(name: str, values: str, types: str, operands: str, results: str) -> None:
    attributes: dict[str, fields.TextField] = {}
    if flag := _FLAG_OF.get(name):
        values, attributes = f"(`{flag}` ${FLAGS[flag]}^)? {values}", {FLAGS[flag]: fields.UNIT}
    if name in _WRAPPING:
        values += " custom(wraps)"
        attributes = {"overflowFlags": fields.number(I32).maybe(IntegerAttr(0, I32))}
    define(
        f"llvm.{name}",
        f"{values} attr-dict `:` {types}",
        operands=operands,
        results=results,
        attributes=attributes,
        traits=Trait.PURE,
        custom={"wraps": Syntax(_parse_wraps, _print_wraps, ("overflowFlags",))},
    )


for _name in INTEGER_BINARY:
    _define_flagged(_name, "$lhs `,` $rhs", "type($res)", "lhs=res rhs=res", "res:llvm_ints")
for _name, (_from, _to) in CASTS.items():
    _define_flagged(_name, "$arg", "type($arg) `to` type($res)", f"arg:{_from}", f"res:{_to}")
_define_flagged("freeze", "$val", "type($res)", "val=res", "res:llvm")

for _name in (*FLOAT_BINARY, "fneg"):
    define(
        f"llvm.{_name}",
        f"{'$lhs' if _name == 'fneg' else '$lhs `,` $rhs'} attr-dict `:` type($res)",
        operands="lhs=res" if _name == "fneg" else "lhs=res rhs=res",
        results="res:llvm_floats",
        attributes=FASTMATH,
        traits=Trait.PURE,
    )


def _predicate(cases: list[str]) -> fields.TextField:
    plain = fields.keyword(cases)
    return fields.TextField(
        plain.description,
        plain.accepts,
        parse=plain.parse,
        print=lambda _, value: f'"{cases[value.value]}"',
    )


for _name, _cases, _more in (
    ("icmp", INTEGER_PREDICATES, {}),
    ("fcmp", FLOAT_PREDICATES, FASTMATH),
):
    define(
        f"llvm.{_name}",
        "$predicate $lhs `,` $rhs attr-dict `:` type($lhs)",
        operands=f"lhs:{'llvm_floats' if _more else 'llvm'} rhs=lhs",
        results="res=bools(lhs)",
        attributes={"predicate": _predicate(_cases), **_more},
        traits=Trait.PURE,
    )

define(
    "llvm.select",
    "$condition `,` $trueValue `,` $falseValue attr-dict `:` type($condition) `,` type($res)",
    operands="condition:bools trueValue=res falseValue=res",
    results="res:llvm",
    attributes=FASTMATH,
    traits=Trait.PURE,
)


# Constants


def _leaves(type: Type) -> tuple[int, Type]:
    """How many scalars nested arrays and vectors hold, and their type."""
    if isinstance(type, lt.Array):
        count, element = _leaves(type.element)
        return count * type.length, element
    return (type.lanes, type.element) if isinstance(type, VectorType) else (1, type)


def require_constant(op: Operation, value: object, type: Type) -> None:
    count, element = _leaves(type)
    if isinstance(value, str):
        fits = element == IntegerType(8) and count == len(value.encode("utf-8", "surrogateescape"))
    elif isinstance(value, tuple) and isinstance(type, lt.Struct):
        fits = len(value) == len(type.members)
        for part, member in zip(value, type.members):
            require_constant(op, part, member)
    elif isinstance(value, IntegerAttr | FloatAttr | DenseElements):
        given = element_of(value.type)
        size = value.type.count if isinstance(value, DenseElements) else None
        fits = size == count if element is not type else size is None
        if isinstance(given, FloatType):
            fits &= element in (given, IntegerType(given.width))
        else:
            fits &= isinstance(element, IntegerType)
    else:
        raise op.error("only supports numbers, strings, dense elements, and arrays for structs")
    if not fits:
        raise op.error(f"has a value that does not fit its type '{type}'")


define(
    "llvm.mlir.constant",
    "`(` $value `)` attr-dict `:` type($res)",
    results="res:llvm",
    attributes={"value": fields.ANY},
    traits=Trait.PURE,
    verify=lambda op: require_constant(op, op.attributes["value"], op.result.type),
)
for _name in ("undef", "poison", "zero"):
    define(f"llvm.mlir.{_name}", "attr-dict `:` type($res)", results="res:llvm", traits=Trait.PURE)


# Aggregates and vectors


def _member_at(type: Type, position: DenseArray) -> Type | None:
    found: Type | None = type
    for index in position.values:
        found = found and lt.member(found, index)
    return found if position.values else None


def _member_type(slot: str) -> Syntax:
    """Text that leaves out the type of the member, which follows from its position."""

    def parse(p: Parser, state: OpState) -> None:
        (container,) = state.types["container"]
        if (type := _member_at(container, state.attributes["position"])) is None:
            raise p.error(f"position out of bounds for '{container}'", state.start)
        state.types[slot] = [type]

    return Syntax(parse, lambda p, op: " ")


def _require_member(op: Operation, type: Type) -> None:
    if _member_at(op["container"].type, op.attributes["position"]) != type:
        raise op.error(f"Type mismatch: '{op['container'].type}' has no '{type}' at that position")


define(
    "llvm.extractvalue",
    "$container `` $position attr-dict `:` type($container) custom(member)",
    operands="container:llvm",
    results="res:llvm",
    attributes={"position": fields.INTEGERS},
    traits=Trait.PURE,
    custom={"member": _member_type("res")},
    verify=lambda op: _require_member(op, op.result.type),
)
define(
    "llvm.insertvalue",
    "$value `,` $container `` $position attr-dict `:` type($container) custom(member)",
    operands="container:llvm value:llvm",
    results="res=container",
    attributes={"position": fields.INTEGERS},
    traits=Trait.PURE,
    custom={"member": _member_type("value")},
    verify=lambda op: _require_member(op, op["value"].type),
)
define(
    "llvm.extractelement",
    "$vector `[` $position `:` type($position) `]` attr-dict `:` type($vector)",
    operands="vector:vector position:fixed",
    results="res=element(vector)",
    traits=Trait.PURE,
)
define(
    "llvm.insertelement",
    "$value `,` $vector `[` $position `:` type($position) `]` attr-dict `:` type($vector)",
    operands="vector:vector value=element(vector) position:fixed",
    results="res=vector",
    traits=Trait.PURE,
)


def _parse_shuffled(p: Parser, state: OpState) -> None:
    (type,), mask = state.types["v1"], state.attributes["mask"].values
    state.types["res"] = [VectorType((len(mask),), element_of(type))]


def _verify_shuffle(op: Operation) -> None:
    source, mask = op["v1"].shaped, op.attributes["mask"].values
    if not mask or not all(-1 <= lane < 2 * (source.count or 0) for lane in mask):
        raise op.error("has a mask that is empty or out of bounds")
    if op.result.type != source.with_shape([len(mask)]):
        raise op.error("must give one lane for each entry of its mask")


define(
    "llvm.shufflevector",
    "$v1 `,` $v2 $mask attr-dict `:` type($v1) custom(result)",
    operands="v1:vector v2=v1",
    results="res:vector",
    attributes={"mask": fields.integers(I32)},
    traits=Trait.PURE,
    custom={"result": Syntax(_parse_shuffled, lambda p, op: " ")},
    verify=_verify_shuffle,
)

define(
    "llvm.inline_asm",
    "(`has_side_effects` $has_side_effects^)? (`is_align_stack` $is_align_stack^)? "
    "(`tail_call_kind` `=` $tail_call_kind^)? (`asm_dialect` `=` $asm_dialect^)? "
    "(`operand_attrs` `=` $operand_attrs^)? attr-dict $asm_string `,` $constraints $operands "
    "`:` functional-type($operands, $res)",
    operands="operands*:llvm",
    results="res?:llvm",
    attributes={
        "asm_string": fields.STRING,
        "constraints": fields.STRING,
        "has_side_effects": fields.UNIT,
        "is_align_stack": fields.UNIT,
        "tail_call_kind": TAIL_CALL,
        "asm_dialect": fields.keyword(("att", "intel")).maybe(),
        "operand_attrs": fields.ANY.maybe(),
    },
)

NO_BUNDLES = {"op_bundle_sizes": fields.integers(I32).maybe(i32_array(()))}
