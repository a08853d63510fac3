"""Syntax, checks and queries that several dialects share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.errors import UnsupportedError
from tilewright.ir import Block, Operation, Region, Trait, Value
from tilewright.ir.attributes import DYNAMIC, Attribute, DenseResource, IntegerAttr, can_be_dense
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import ShapedType, Type, element_of, shape_of, shapes_agree
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer


def constant_attribute(value: Value) -> Attribute:
    """The attribute behind a value that `arith.constant` gives; else None."""
    op = value.made_by("arith.constant")
    return op.attributes["value"] if op else None


def constant_integer(value: Value | int) -> int | None:
    if isinstance(value, int):
        return value
    attribute = constant_attribute(value)
    return attribute.value if isinstance(attribute, IntegerAttr) else None


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def listed(types: Sequence[Type]) -> str:
    return f"({', '.join(map(str, types))})"


def require_types(op: Operation, what: str, values: Sequence[Value], types: Sequence[Type]) -> None:
    if types_of(values) != list(types):
        raise op.error(
            f"expects {what} of types {listed(types)}, but got {listed(types_of(values))}"
        )


def require_body(op: Operation, arguments: Sequence[Type], region: int = 0) -> Block:
    """The first block of a region, which must take arguments of these types."""
    if not op.regions[region].blocks:
        raise op.error(f"region #{region} must have a block")
    block = op.regions[region].blocks[0]
    require_types(op, "block arguments", block.arguments, arguments)
    return block


def require_yield(block: Block, types: Sequence[Type]) -> None:
    require_types(block.terminator, "operands", block.terminator.operands, types)


def require_indices(op: Operation, slot: str) -> None:
    rank, count = op[slot].shaped.rank, len(op.group("indices"))
    if rank != count:
        raise op.error(f"has an incorrect number of indices: expected {rank}, but got {count}")


def require_dynamic_sizes(op: Operation, type: Type, sizes: Sequence[Value]) -> None:
    if (expected := shape_of(type).count(None)) != len(sizes):
        raise op.error(
            f"has an incorrect number of dynamic sizes: {len(sizes)}, expected {expected}"
        )


def require_mixed(op: Operation, slot: str, length: int) -> None:
    """Checks a list such as `[%a, 4]`."""
    numbers = op.attributes[f"static_{slot}"].values
    if len(numbers) != length:
        raise op.error(f"expected {length} values for '{slot}', got {len(numbers)}")
    if numbers.count(DYNAMIC) != len(op.group(slot)):
        raise op.error(f"expected {numbers.count(DYNAMIC)} dynamic values for '{slot}'")


def static_sizes(op: Operation, slot: str) -> tuple[int | None, ...]:
    """The entries of a list such as `[%a, 4]`, with None for each operand."""
    return tuple(None if n == DYNAMIC else n for n in op.attributes[f"static_{slot}"].values)


def require_cast_compatible(op: Operation, source: Type, result: Type) -> None:
    ranked = isinstance(source, ShapedType) and isinstance(result, ShapedType)
    if element_of(source) != element_of(result) or (
        ranked and not shapes_agree(shape_of(source), shape_of(result))
    ):
        raise op.error(f"operand type '{source}' and result type '{result}' are cast incompatible")


def require_resource_size(op: Operation, value: Attribute) -> None:
    if isinstance(value, DenseResource) and value.resource.data is not None:
        if not can_be_dense(value.type):
            raise op.error(
                f"with a resource of type {value.type} is not supported", UnsupportedError
            )
        expected = (value.type.count or 0) * byte_size(value.type.element)
        if value.resource.data.size != expected:
            raise op.error(
                f"resource '{value.resource.name}' has {value.resource.data.size} bytes, "
                f"but {value.type} needs {expected}"
            )


def verify_dim(op: Operation) -> None:
    if isinstance(op["source"].type, ShapedType) and op["source"].shaped.rank == 0:
        raise op.error(f"operand #0 must not have rank 0, but got '{op['source'].type}'")


def define_yield(
    name: str, *parents: str, verify: Callable[[Operation], object] | None = None
) -> None:
    define(
        name,
        "attr-dict ($values^ `:` type($values))?",
        operands="values*",
        traits=Trait.PURE | Trait.TERMINATOR,
        parents=parents,
        verify=verify,
    )


def end_with(region: Region, terminator: str, state: OpState) -> Region:
    """Adds the terminator that the text may leave out."""
    block = region.blocks[-1] if region.blocks else region.append(Block())
    if block.last is None or not block.last.has(Trait.TERMINATOR):
        block.insert(Operation(terminator, location=state.location))
    return region


def labelled_operands(label: str, slot: str) -> Syntax:
    """`ins(%a, %b : f32, f32)`, which is left out where there are none."""

    def parse(p: Parser, state: OpState) -> None:
        if p.accept(label):
            p.expect("(")
            state.uses[slot] = p.uses()
            state.types[slot] = p.types() if p.accept(":") else []
            p.expect(")")

    def print(p: Printer, op: Operation) -> str:
        values = op.group(slot)
        return f" {label}({p.typed_values(values)})" if values else ""

    return Syntax(parse, print)


def signature(*slots: str) -> Syntax:
    """`(a, b) -> result` for operands in slots of their own."""

    def parse(p: Parser, state: OpState) -> None:
        start, type = p.start, p.function_type()
        if len(type.inputs) != len(slots):
            raise p.error(f"expected {len(slots)} operand types", start)
        state.types.update({slot: [input] for slot, input in zip(slots, type.inputs)})
        state.types["result"] = list(type.results)

    return Syntax(
        parse, lambda p, op: f" {p.functional_type(map(op.__getitem__, slots), op.results)}"
    )


def arrow_results(parentheses: bool = False) -> Syntax:
    """`-> types`, which is left out where there are no results."""

    def parse(p: Parser, state: OpState) -> None:
        state.types["results"] = p.result_types() if p.accept("->") else []

    def print(p: Printer, op: Operation) -> str:
        if not op.results:
            return ""
        types = types_of(op.results)
        return f" -> ({p.types(types)})" if parentheses else f" -> {p.result_types(types)}"

    return Syntax(parse, print)


def dynamic_dims(slot: str) -> Syntax:
    """IREE's `{%rows, %columns}` after a type that has `?` sizes."""

    def parse(p: Parser, state: OpState) -> None:
        brace = p.start
        if p.accept("{"):
            if p.kind != "value":
                return p.seek(brace)
            state.uses[slot] = p.uses()
            p.expect("}")
        return None

    return Syntax(parse, lambda p, op: f"{{{p.values(op.group(slot))}}}" if op.group(slot) else "")
