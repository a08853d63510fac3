"""What the ops of iree_linalg_ext and tm_tensor share: `ins`, `outs`, and sizes that must agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.dialects import common
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.slots import CONSTRAINTS, parse_slots
from tilewright.ir.types import MemRefType, Shape, TensorType, element_of
from tilewright.ir.types import shape_of as shape_of_type
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import Printer

INS_OUTS = "custom(ins) custom(outs)"
RESULTS = "(`->` type($results)^)?"

Label = str | int | None
"""An axis. Axes of one name have one size, a number is that size, and None is any size."""


@dataclass(frozen=True)
class Labelled:
    """An operand, what messages call it, and its axes. An absent operand has no value."""

    role: str
    value: Value | None
    axes: Sequence[Label]


@dataclass(frozen=True)
class SizeRule:
    """An axis must be as long as another, or as a number. `message` takes the two sizes."""

    axis: tuple[Value, int]
    other: tuple[Value, int] | int
    message: str


@dataclass(frozen=True)
class _Signature:
    ins: tuple[str, ...]
    outs: tuple[str, ...]
    labels: Callable[[Operation], Sequence[Labelled]]


_SIGNATURES: dict[str, _Signature] = {}


def ins_of(op: Operation) -> list[Value]:
    return [value for slot in _SIGNATURES[op.name].ins for value in op.group(slot)]


def outs_of(op: Operation) -> list[Value]:
    return [value for slot in _SIGNATURES[op.name].outs for value in op.group(slot)]


def axis_labels(prefix: str, count: int) -> list[Label]:
    return [f"{prefix}{number}" for number in range(count)]


def size_rules(op: Operation) -> Iterator[SizeRule]:
    """What the operands' sizes must satisfy. Verifier, interpreter and compiled code agree."""
    first: dict[str, tuple[str, Value, int]] = {}
    for operand in _SIGNATURES[op.name].labels(op):
        if (value := operand.value) is None:
            continue
        if (rank := len(shape_of_type(value.type))) != len(operand.axes):
            raise op.error(f"expects {operand.role} of rank {len(operand.axes)}, but got {rank}")
        for axis, label in enumerate(operand.axes):
            head = f"dimension {axis} of {operand.role} has size {{}}"
            if isinstance(label, int):
                yield SizeRule((value, axis), label, f"{head}, but must have {{}}")
            elif label in first:
                role, other, position = first[label]
                message = f"{head}, but dimension {position} of {role} has {{}}"
                yield SizeRule((value, axis), (other, position), message)
            elif label is not None:
                first[label] = operand.role, value, axis


def size_fault(op: Operation, shape: Callable[[Value], Shape]) -> str | None:
    """What is wrong with operands of these shapes, as far as their known sizes show."""
    for rule in size_rules(op):
        sides = (rule.axis, rule.other)
        a, b = (side if isinstance(side, int) else shape(side[0])[side[1]] for side in sides)
        if a is not None and b is not None and a != b:
            return rule.message.format(a, b)
    return None


def require_counts(op: Operation, ins: Sequence[int], outs: Sequence[int]) -> None:
    for label, values, counts in (("ins", ins_of(op), ins), ("outs", outs_of(op), outs)):
        if len(values) not in counts:
            expected = " or ".join(map(str, counts))
            raise op.error(f"expects {expected} operands in '{label}', but got {len(values)}")


def require_one_element(op: Operation, *values: Value | None) -> None:
    first, *rest = (element_of(value.type) for value in values if value is not None)
    for element in rest:
        if element != first:
            raise op.error(f"expects one element type, but got {first} and {element}")


def require_integers(op: Operation, role: str, value: Value | None) -> None:
    if value is not None and not CONSTRAINTS["int"].accepts(element_of(value.type)):
        raise op.error(f"expects {role} to hold signless integers, but got {value.type}")


def parse_properties(p: Parser, state: OpState) -> None:
    """`<indexing_maps = ...>` or `<{...}>`, as IREE has written it since 3.14."""
    if p.token == "<" and p.text[p.end :][:80].lstrip().startswith("{"):
        p.advance()
        state.attributes.update(p.dictionary())
        p.expect(">")
    elif p.token == "<":
        state.attributes.update(p.dictionary("<>"))


def operand_list(label: str, declared: str) -> Syntax:
    """One `ins(...)` or `outs(...)` that fills several slots, the optional ones last."""
    slots = parse_slots(declared)
    if slots[0].count == "*":
        return common.labelled_operands(label, slots[0].name)
    names, least = [slot.name for slot in slots], sum(not slot.count for slot in slots)

    def parse(p: Parser, state: OpState) -> None:
        start = p.start
        p.expect(label, "(")
        uses = p.uses()
        p.expect(":")
        types = p.types()
        p.expect(")")
        if len(uses) != len(types) or not least <= len(uses) <= len(names):
            raise p.error(f"expected the operands {', '.join(names)}, each with a type", start)
        for name, use, type in zip(names, uses, types):
            state.uses[name], state.types[name] = [use], [type]

    def print(p: Printer, op: Operation) -> str:
        return f" {label}({p.typed_values([value for name in names for value in op.group(name)])})"

    return Syntax(parse, print)


def define_with_outs(
    name: str,
    format: str,
    *,
    check: Callable[[Operation], object],
    labels: Callable[[Operation], Sequence[Labelled]],
    ins: str = "inputs*:shaped",
    outs: str = "outputs*:shaped",
    others: str = "",
    custom: Mapping[str, Syntax] | None = None,
    mixes_memrefs: bool = False,
    **more: Any,
) -> None:
    """An op that updates memrefs in `outs`, or gives a result for each tensor there.

    `check` verifies what `labels` relies on, and all else but sizes.
    """

    def verify(op: Operation) -> None:
        kinds = {type(value.type) for value in op.operands} & {TensorType, MemRefType}
        if len(kinds) > 1 and not mixes_memrefs:
            raise op.error("expected to have pure tensor or buffer semantics")
        tensors = [value.type for value in outs_of(op) if isinstance(value.type, TensorType)]
        common.require_types(op, "results", op.results, tensors)
        check(op)
        if fault := size_fault(op, lambda value: shape_of_type(value.type)):
            raise op.error(fault)

    names = (tuple(slot.name for slot in parse_slots(side)) for side in (ins, outs))
    _SIGNATURES[name] = _Signature(next(names), next(names), labels)
    if "$region" in format:
        more |= {"regions": "region", "terminator": f"{name.partition('.')[0]}.yield"}
    define(
        name,
        format,
        operands=f"{ins} {outs} {others}",
        results="results*:tensor",
        traits=Trait.PURE_ON_TENSORS,
        custom={
            "ins": operand_list("ins", ins),
            "outs": operand_list("outs", outs),
            **(custom or {}),
        },
        verify=verify,
        **more,
    )
