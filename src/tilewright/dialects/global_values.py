"""Globals that hold a tensor or a scalar, as IREE's util dialect and ml_program have them."""

from __future__ import annotations

from tilewright.dialects import common
from tilewright.dialects.parameters import NamedParameter
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Trait, symbols
from tilewright.ir.attributes import Attribute, DialectAttr, can_be_dense
from tilewright.ir.types import FunctionType, ShapedType, TensorType, Type, element_of, shape_of
from tilewright.text import fields
from tilewright.text.format import PROPERTIES, Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

GLOBALS = ("util.global", "ml_program.global")
LOADS = ("util.global.load", "ml_program.global_load", "ml_program.global_load_const")
STORES = ("util.global.store", "ml_program.global_store")
INITIALIZER = "util.initializer"


def global_of(access: Operation) -> Operation:
    reference = access.attributes["global"]
    definition = symbols.lookup(access, reference)
    if definition is None or definition.name not in GLOBALS:
        raise access.error(f"undefined global: @{reference.name}")
    return definition


def _given_value(definition: Operation) -> Attribute:
    return definition.attributes.get("initial_value" if definition.name == GLOBALS[0] else "value")


def _is_value(value: Attribute) -> bool:
    return fields.TYPED.accepts(value) or isinstance(value, NamedParameter)


def initial_value(definition: Operation) -> Attribute:
    """A constant, a parameter, or None for a global that starts as zeros."""
    value = _given_value(definition)
    if value is None or (isinstance(value, DialectAttr) and value.name == "util.uninitialized"):
        return None
    if not _is_value(value):
        raise definition.error("has an initial value of an unknown kind", UnsupportedError)
    return value


def storage_type(definition: Operation) -> TensorType:
    """The tensor that holds a global's value. Raises for a global that cannot be compiled."""
    type = definition.attributes["type"]
    held = TensorType(shape_of(type), element_of(type))
    if (isinstance(type, ShapedType) and not isinstance(type, TensorType)) or not can_be_dense(
        held
    ):
        raise definition.error(
            f"of type {type} is not supported by compiled targets, where a global that is stored "
            "to must be a number or a tensor with a static shape",
            UnsupportedError,
        )
    return held


def _require_fits(op: Operation, found: Type, declared: Type) -> None:
    if type(found) is not type(declared):
        raise op.error(f"has type '{found}', but the global has '{declared}'")
    common.require_cast_compatible(op, found, declared)


def _verify_global(op: Operation) -> None:
    if _is_value(value := _given_value(op)):
        _require_fits(op, value.type, op.attributes["type"])
        common.require_resource_size(op, value)
    elif value is None and op.name == "ml_program.global" and "is_mutable" not in op.attributes:
        raise op.error("immutable global must have an initial value")


def _verify_access(op: Operation) -> None:
    definition = global_of(op)
    _require_fits(op, (*op.operands, *op.results)[0].type, definition.attributes["type"])
    is_mutable = "is_mutable" in definition.attributes
    if op.name == "ml_program.global_load_const" and is_mutable:
        raise op.error("cannot load as const from a mutable global")
    if op.name in STORES and not is_mutable:
        holder = next((a for a in op.ancestors() if a.has(Trait.ISOLATED)), op)
        may_initialize = holder.name == INITIALIZER or not symbols.is_public(holder)
        if definition.name != "util.global" or not may_initialize:
            raise op.error("cannot store to an immutable global")


def _parse_visibility(p: Parser, state: OpState) -> None:
    if p.token in ("public", "private", "nested"):
        state.attributes["sym_visibility"] = p.advance()


def _print_visibility(p: Printer, op: Operation) -> str:
    return f" {op.attributes['sym_visibility']}" if "sym_visibility" in op.attributes else ""


def _parse_type_or_value(p: Parser, state: OpState) -> None:
    """`: type`, `= value`, or both."""
    if p.token != "=":
        p.expect(":")
        state.attributes["type"] = p.type()
    if p.accept("="):
        value = state.attributes["initial_value"] = p.attribute()
        state.attributes.setdefault("type", getattr(value, "type", None))


def _print_type_or_value(p: Printer, op: Operation) -> str:
    type, value = op.attributes["type"], _given_value(op)
    text = "" if getattr(value, "type", None) == type else f" : {p.type(type)}"
    return text if value is None else f"{text} = {p.attribute(value)}"


_VISIBILITY = Syntax(_parse_visibility, _print_visibility, ("sym_visibility",))
_HEAD = "custom(visibility) (`mutable` $is_mutable^)? $sym_name"
_ATTRIBUTES = {
    "sym_name": fields.SYMBOL_NAME,
    "sym_visibility": fields.STRING.maybe(),
    "type": fields.TYPE,
    "is_mutable": fields.UNIT,
}
define(
    "util.global",
    f"{_HEAD} custom(properties) attr-dict custom(value)",
    attributes={
        **_ATTRIBUTES,
        "initial_value": fields.ANY.maybe(),
        "inlining_policy": fields.ANY.maybe(),
    },
    custom={
        "visibility": _VISIBILITY,
        "properties": PROPERTIES,
        "value": Syntax(_parse_type_or_value, _print_type_or_value, ("type", "initial_value")),
    },
    verify=_verify_global,
)
define(
    "ml_program.global",
    f"{_HEAD} (`(` $value^ `)`)? `:` $type attr-dict",
    attributes={**_ATTRIBUTES, "value": fields.ANY.maybe()},
    custom={"visibility": _VISIBILITY},
    verify=_verify_global,
)


def _result_name(op: Operation) -> str | None:
    name: str = op.attributes["global"].name
    return name if name.isascii() and name.isidentifier() else None


_GLOBAL = {"global": fields.SYMBOL}
define(
    "util.global.load",
    "(`immutable` $is_immutable^)? $global attr-dict `:` type($result)",
    results="result",
    attributes={**_GLOBAL, "is_immutable": fields.UNIT},
    traits=Trait.READS,
    result_names=_result_name,
    verify=_verify_access,
)
for _name in LOADS[1:]:
    define(
        _name,
        "$global `:` type($result) attr-dict",
        results="result",
        attributes=_GLOBAL,
        traits=Trait.READS,
        result_names=_result_name,
        verify=_verify_access,
    )
for _name, _format in zip(
    STORES,
    (
        "$value `,` $global attr-dict `:` type($value)",
        "$global `=` $value `:` type($value) attr-dict",
    ),
):
    define(_name, _format, operands="value", attributes=_GLOBAL, verify=_verify_access)


def _verify_initializer(op: Operation) -> None:
    common.require_body(op, [])
    for block in op.regions[0].blocks:
        if block.terminator.name == "util.return":
            common.require_yield(block, [])


_NO_SIGNATURE = FunctionType((), ())
define(
    INITIALIZER,
    "attr-dict-with-keyword $body",
    attributes={
        "function_type": fields.TextField("() -> ()", lambda v: v == _NO_SIGNATURE).maybe(
            _NO_SIGNATURE
        )
    },
    regions="body",
    traits=Trait.ISOLATED | Trait.MANY_BLOCKS,
    parents=("builtin.module",),
    verify=_verify_initializer,
)
