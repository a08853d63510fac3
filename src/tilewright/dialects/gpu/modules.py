"""`gpu.module`, the functions in it, and the `gpu.binary` that it becomes."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects import common, func
from tilewright.dialects.gpu import attributes as g
from tilewright.ir import Block, Operation, Trait, Value, symbols
from tilewright.ir.attributes import UNIT, Attribute, DenseArray, DialectAttr, DictAttr, IntegerAttr
from tilewright.ir.types import I32, FunctionType, MemRefType, Type
from tilewright.text import fields
from tilewright.text.format import Syntax, define
from tilewright.text.parser import Argument, OpState, Parser
from tilewright.text.printer import Printer

KERNEL = "gpu.kernel"
CONTAINER = "gpu.container_module"
WORKGROUP_COUNT = "workgroup_attributions"
KERNEL_MARKS = (KERNEL, "nvvm.kernel", "rocdl.kernel")
# The attributes that promise a kernel's sizes, by the word that introduces those in a launch.
KNOWN_SIZES = {
    "threads": "known_block_size",
    "blocks": "known_grid_size",
    "clusters": "known_cluster_size",
}

_HANDLER = fields.TextField(
    "any attribute with the `OffloadingTranslationAttrTrait` trait.",
    lambda value: isinstance(value, g.SelectObject),
)


def _at_least_one(description: str, item: fields.TextField) -> fields.TextField:
    array = fields.array_of(item, description)
    return fields.TextField(
        f"{description} with at least 1 elements",
        lambda value: array.accepts(value) and len(value) > 0,
        starts=lambda p: p.token == "[",
    )


def is_kernel(function: Operation) -> bool:
    return any(mark in function.attributes for mark in KERNEL_MARKS)


def _parse_module_body(p: Parser, state: OpState) -> None:
    region = state.regions["body"] = p.region("gpu.module")
    if not region.blocks:
        region.append(Block())


define(
    "gpu.module",
    "$sym_name (`<` $offloadingHandler^ `>`)? ($targets^)? attr-dict-with-keyword custom(body)",
    attributes={
        "sym_name": fields.SYMBOL_NAME,
        "offloadingHandler": _HANDLER.maybe(),
        "targets": _at_least_one(
            "array of GPU target attributes", fields.TextField("", g.is_target)
        ).maybe(),
    },
    regions="body",
    traits=Trait.ISOLATED | Trait.SYMBOL_TABLE | Trait.NO_TERMINATOR,
    custom={"body": Syntax(_parse_module_body, lambda p, op: " " + p.region(op.regions[0]))},
    verify=lambda op: common.require_body(op, []),
)


def chosen(op: Operation, handler: g.SelectObject, targets: Sequence[Attribute]) -> int:
    try:
        return handler.among(targets)
    except ValueError as error:
        raise op.error(str(error)) from None


def selected_object(binary: Operation) -> g.Object:
    objects: Sequence[g.Object] = binary.attributes["objects"]
    handler = binary.attributes["offloadingHandler"]
    return objects[chosen(binary, handler, [each.target for each in objects])]


define(
    "gpu.binary",
    "$sym_name ` ` (`<` $offloadingHandler^ `>`)? attr-dict $objects",
    attributes={
        "sym_name": fields.SYMBOL_NAME,
        "offloadingHandler": _HANDLER.maybe(g.FIRST_OBJECT),
        "objects": _at_least_one(
            "an array of GPU object attributes",
            fields.TextField("", lambda value: isinstance(value, g.Object)),
        ),
    },
    verify=selected_object,
)


# Attributions: buffers that a function or a launch declares as more arguments of its first block.


def parse_attributions(p: Parser, state: OpState) -> list[Argument]:
    """`workgroup(%a : memref<...>) private(...)`."""
    arguments: list[Argument] = []

    def attribution() -> DictAttr:
        named = p.argument(Type())
        p.expect(":")
        arguments.append(named._replace(type=p.type()))
        annotations = DictAttr.of(p.dictionary() if p.token == "{" else {})
        p.locations.trailing(named.location)
        return annotations

    for label in ("workgroup", "private"):
        annotations = p.enclosed("()", attribution) if p.accept(label) else []
        state.attributes.setdefault(WORKGROUP_COUNT, IntegerAttr(len(annotations)))
        if any(each.entries for each in annotations):
            state.attributes[f"{label}_attrib_attrs"] = tuple(annotations)
    return arguments


def attributions(op: Operation, first: int) -> dict[str, list[tuple[Value, DictAttr]]]:
    """The buffers of each kind and their attributes. `first` arguments come before them."""
    count = op.attributes[WORKGROUP_COUNT].value if WORKGROUP_COUNT in op.attributes else 0
    rest, found = op.body.arguments[first:], {}
    for label, values in (("workgroup", rest[:count]), ("private", rest[count:])):
        annotations = (*op.attributes.get(f"{label}_attrib_attrs", ()), *[DictAttr()] * len(values))
        found[label] = list(zip(values, annotations))
    return found


def print_attributions(p: Printer, op: Operation, first: int) -> str:
    text = ""
    for label, buffers in attributions(op, first).items():
        items = [
            f"{p.value(value)} : {p.type(value.type)}"
            + (f" {p.attribute(annotations)}" if annotations.entries else "")
            for value, annotations in buffers
        ]
        text += f" {label}({', '.join(items)})" if items else ""
    return text


def require_attributions(op: Operation, first: int) -> None:
    count = op.attributes.get(WORKGROUP_COUNT, IntegerAttr(0))
    if not fields.I64.accepts(count) or not 0 <= count.value <= len(op.body.arguments) - first:
        raise op.error(f"has too few arguments in its body for its '{WORKGROUP_COUNT}'")
    for label, buffers in attributions(op, first).items():
        for value, _ in buffers:
            if not isinstance(value.type, MemRefType):
                raise op.error("expected memref type in attribution")
            space = value.type.memory_space
            is_named = isinstance(space, DialectAttr) and space.name == g.WORKGROUP.name
            if is_named and space.body != label:
                raise op.error(f"expected memory space {label} in attribution")


ATTRIBUTION_NAMES = (WORKGROUP_COUNT, "workgroup_attrib_attrs", "private_attrib_attrs")


def _parse_function(p: Parser, state: OpState) -> None:
    start, arguments = p.start, func.parse_signature(p, state)
    if len(arguments) != len(state.attributes["function_type"].inputs):
        raise p.error("gpu.func requires named arguments", start)
    arguments += parse_attributions(p, state)
    if p.accept("kernel"):
        state.attributes[KERNEL] = UNIT
    func.parse_definition(p, state, arguments)


def _print_function(p: Printer, op: Operation) -> str:
    type = func.function_type(op)
    text = func.print_signature(p, op, type) + print_attributions(p, op, len(type.inputs))
    text += " kernel" if KERNEL in op.attributes else ""
    return text + func.print_definition(p, op, (KERNEL, *ATTRIBUTION_NAMES))


def _verify_function(op: Operation) -> None:
    type = func.function_type(op)
    if not symbols.is_symbol(op):
        raise op.error("requires string attribute 'sym_name'")
    if func.is_declaration(op):
        raise op.error("expected body with at least one block")
    if KERNEL in op.attributes and type.results:
        raise op.error("expected void return type for kernel function")
    func.require_annotations(op, type)
    common.require_types(op, "block arguments", op.body.arguments[: len(type.inputs)], type.inputs)
    require_attributions(op, len(type.inputs))
    for block in op.regions[0].blocks:
        if block.terminator.name == "gpu.return":
            common.require_yield(block, type.results)


_SIZES = fields.TextField(
    "i32 dense array attribute with 3 elements (if present)",
    lambda v: isinstance(v, DenseArray) and v.element == I32 and len(v.values) == 3,
).maybe()

define(
    "gpu.func",
    "custom(function)",
    attributes={
        "function_type": fields.TextField("function type", lambda v: isinstance(v, FunctionType)),
        **dict.fromkeys(("arg_attrs", "res_attrs"), fields.DICTIONARIES.maybe()),
        **dict.fromkeys(ATTRIBUTION_NAMES[1:], fields.DICTIONARIES.maybe()),
        **dict.fromkeys(KNOWN_SIZES.values(), _SIZES),
    },
    regions="body",
    traits=Trait.ISOLATED | Trait.MANY_BLOCKS,
    parents=("gpu.module",),
    custom={"function": Syntax(_parse_function, _print_function)},
    verify=_verify_function,
)
common.define_yield("gpu.return", "gpu.func")


def verify_attributes(op: Operation) -> None:
    """The dialect's attributes that any op may have."""
    if op.attributes.get(CONTAINER) is UNIT and op.name != "builtin.module":
        raise op.error(f"expected '{CONTAINER}' attribute to be attached to 'builtin.module'")
    for name in (f"gpu.{name}" for name in KNOWN_SIZES.values()):
        if name in op.attributes and not _SIZES.accepts(op.attributes[name]):
            raise op.error(f"{name} must be a dense i32 array, and must contain exactly 3 elements")
