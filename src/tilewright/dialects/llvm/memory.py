"""Pointers: addresses, loads, stores and atomics."""

from __future__ import annotations

from tilewright.dialects.llvm import types as lt
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.attributes import IntegerAttr, i32_array
from tilewright.ir.types import I1, I32, I64, Type, VectorType
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

ORDERINGS = ("not_atomic", "unordered", "monotonic", "", "acquire", "release", "acq_rel", "seq_cst")
ATOMICS = (
    *("xchg", "add", "sub", "_and", "nand", "_or", "_xor", "max", "min", "umax", "umin", "fadd"),
    *("fsub", "fmax", "fmin", "uinc_wrap", "udec_wrap", "usub_cond", "usub_sat"),
    *("fmaximum", "fminimum"),
)
_GEP_FLAGS = {"inbounds": 3, "nusw": 2, "nuw": 4}  # the first implies the second
_DYNAMIC = -(2**31)

_ORDERING = fields.keyword(ORDERINGS)
_ACCESS = {
    "alignment": fields.ALIGNMENT,
    "volatile_": fields.UNIT,
    "syncscope": fields.STRING.maybe(),
    **dict.fromkeys(
        ("access_groups", "alias_scopes", "noalias_scopes", "tbaa"), fields.ANY.maybe()
    ),
}
_PLAIN = {
    **_ACCESS,
    "nontemporal": fields.UNIT,
    "invariantGroup": fields.UNIT,
    "ordering": _ORDERING.maybe(IntegerAttr(0, I64)),
}
_VOLATILE = "(`volatile` $volatile_^)?"
_SCOPE = "(`syncscope` `(` $syncscope^ `)`)?"
_ATOMIC = f"(`atomic` {_SCOPE} $ordering^)?"


def _require_atomic_alignment(op: Operation) -> None:
    if op.attributes["ordering"].value and "alignment" not in op.attributes:
        raise op.error("expected alignment for atomic access")


define(
    "llvm.load",
    f"{_VOLATILE} $addr {_ATOMIC} (`invariant` $invariant^)? attr-dict `:` "
    "type($addr) `->` type($res)",
    operands="addr:ptr",
    results="res:llvm",
    attributes={**_PLAIN, "invariant": fields.UNIT},
    verify=_require_atomic_alignment,
)
define(
    "llvm.store",
    f"{_VOLATILE} $value `,` $addr {_ATOMIC} attr-dict `:` type($value) `,` type($addr)",
    operands="value:llvm addr:ptr",
    attributes=_PLAIN,
    verify=_require_atomic_alignment,
)
define(
    "llvm.atomicrmw",
    f"{_VOLATILE} $bin_op $ptr `,` $val {_SCOPE} $ordering attr-dict `:` type($ptr) `,` type($val)",
    operands="ptr:ptr val:llvm",
    results="res=val",
    attributes={**_ACCESS, "bin_op": fields.keyword(ATOMICS), "ordering": _ORDERING},
)


def _parse_exchanged(p: Parser, state: OpState) -> None:
    state.types["res"] = [lt.struct([*state.types["val"], I1])]


define(
    "llvm.cmpxchg",
    f"(`weak` $weak^)? {_VOLATILE} $ptr `,` $cmp `,` $val {_SCOPE} $success_ordering "
    "$failure_ordering attr-dict `:` type($ptr) `,` type($val) custom(result)",
    operands="ptr:ptr cmp=val val:llvm",
    results="res:llvm",
    attributes={
        **_ACCESS,
        "weak": fields.UNIT,
        "success_ordering": _ORDERING,
        "failure_ordering": _ORDERING,
    },
    custom={"result": Syntax(_parse_exchanged, lambda p, op: "")},
)
define(
    "llvm.fence",
    f"{_SCOPE} $ordering attr-dict",
    attributes={"syncscope": fields.STRING.maybe(), "ordering": _ORDERING},
)

_ELEMENT = fields.TextField(
    "LLVM type attribute", lambda v: isinstance(v, Type) and lt.is_value(v), parse=Parser.type
)

define(
    "llvm.alloca",
    "$arraySize `x` $elem_type attr-dict `:` functional-type($arraySize, $res)",
    operands="arraySize:fixed",
    results="res:ptr",
    attributes={"elem_type": _ELEMENT, "alignment": fields.I64.maybe()},
    traits=Trait.ALLOCATES,
)


def gep_flags(op: Operation) -> list[str]:
    bits, words = op.attributes["noWrapFlags"].value, []
    for word, mask in _GEP_FLAGS.items():
        if bits & mask == mask:
            words.append(word)
            bits &= ~mask
    return words


def gep_indices(op: Operation) -> list[Value | int]:
    values = iter(op.group("dynamicIndices"))
    return [
        next(values) if n == _DYNAMIC else n for n in op.attributes["rawConstantIndices"].values
    ]


def _parse_gep(p: Parser, state: OpState) -> None:
    bits = 0
    while p.token in _GEP_FLAGS:
        bits |= _GEP_FLAGS[p.advance()]
        p.accept("|")
    state.attributes["noWrapFlags"], state.uses["base"] = IntegerAttr(bits, I32), [p.use()]
    uses = state.uses["dynamicIndices"] = []

    def index() -> int:
        if p.kind != "value":
            return int(p.number(I32).value)
        uses.append(p.use())
        return _DYNAMIC

    state.attributes["rawConstantIndices"] = i32_array(p.enclosed("[]", index))


def _print_gep(p: Printer, op: Operation) -> str:
    flags = f" {'|'.join(gep_flags(op))}".rstrip()
    indices = (p.value(i) if isinstance(i, Value) else str(i) for i in gep_indices(op))
    return f"{flags} {p.value(op['base'])}[{', '.join(indices)}]"


def _parse_gep_types(p: Parser, state: OpState) -> None:
    type = p.function_type()
    state.types["base"], state.types["dynamicIndices"] = [*type.inputs[:1]], [*type.inputs[1:]]
    state.types["res"] = list(type.results)


def _verify_gep(op: Operation) -> None:
    if op.attributes["rawConstantIndices"].values.count(_DYNAMIC) != len(op.operands) - 1:
        raise op.error("expected as many dynamic indices as specified in 'rawConstantIndices'")
    type: Type | None = op.attributes["elem_type"]
    for position, index in enumerate(gep_indices(op)[1:], 1):
        if isinstance(type, lt.Struct):
            type = lt.member(type, index) if isinstance(index, int) else None
        else:
            type = type.element if isinstance(type, lt.Array | VectorType) else None
        if type is None:
            raise op.error(f"index {position} does not name a member of its type")


define(
    "llvm.getelementptr",
    "custom(address) attr-dict `:` custom(types) `,` $elem_type",
    operands="base:ptrs dynamicIndices*:llvm_ints",
    results="res:ptrs",
    attributes={
        "elem_type": _ELEMENT,
        "rawConstantIndices": fields.integers(I32),
        "noWrapFlags": fields.number(I32).maybe(IntegerAttr(0, I32)),
    },
    traits=Trait.PURE,
    custom={
        "address": Syntax(_parse_gep, _print_gep, ("rawConstantIndices", "noWrapFlags")),
        "types": Syntax(
            _parse_gep_types, lambda p, op: " " + p.functional_type(op.operands, op.results)
        ),
    },
    verify=_verify_gep,
)
