"""Declares an op of StableHLO's kind: operands, then `, word = value` clauses, then types."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.ir import Operation, Trait
from tilewright.ir.types import TensorType, Type
from tilewright.text.fields import TextField
from tilewright.text.format import Syntax, define
from tilewright.text.parser import OpState, Parser
from tilewright.text.printer import ONLY_GENERIC, Printer

RETURN = "stablehlo.return"

Signature = tuple[list[Type], list[Type]]
Verifier = Callable[[Operation], object]


@dataclass(frozen=True)
class Shorthand:
    """What an op may write in place of `(operands) -> results`."""

    expand: Callable[[list[Type], int], Signature]  # the written types, and how many operands
    shorten: Callable[[list[Type], list[Type]], list[Type]]


SAME = Shorthand(lambda types, count: (types * count, types), lambda _, results: results)
PAIRWISE = Shorthand(lambda types, _: (types, types), lambda _, results: results)


def signature(shorthand: Shorthand | None = None) -> Syntax:
    def parse(p: Parser, state: OpState) -> None:
        p.expect(":")
        if p.token == "(" or shorthand is None:
            type = p.function_type()
            found = list(type.inputs), list(type.results)
        else:
            found = shorthand.expand(p.types(), len(state.uses.get("inputs", ())))
        state.types["inputs"], state.types["results"] = found

    def print(p: Printer, op: Operation) -> str:
        types = [v.type for v in op.operands], [v.type for v in op.results]
        short = shorthand.shorten(*types) if shorthand else []
        if shorthand and short and shorthand.expand(short, len(op.operands)) == types:
            return f" : {', '.join(map(p.type, short))}"
        return f" : {p.functional_type(op.operands, op.results)}"

    return Syntax(parse, print)


FUNCTIONAL = signature()


def take_word(p: Parser, word: str, is_first: bool = False) -> bool:
    """Takes `, word =` if that comes next."""
    start = p.start
    if (is_first or p.accept(",")) and p.accept(word):
        p.expect("=")
        return True
    p.seek(start)
    return False


def clause(word: str, name: str, field: TextField) -> Syntax:
    """`, word = value` for the attribute `name`. The verifier knows whether it is needed."""

    def parse(p: Parser, state: OpState) -> None:
        if take_word(p, word, is_first=not state.uses.get("inputs")):
            state.attributes[name] = field.parse(p)

    def print(p: Printer, op: Operation) -> str:
        if name not in op.attributes:
            return ""
        return f"{',' if op.operands else ''} {word} = {field.print(p, op.attributes[name])}"

    return Syntax(parse, print, (name,))


def _refuse_custom_form(p: Parser, state: OpState) -> None:
    raise p.error(f"'{state.definition.name}' has only the generic form", state.start)


def declare(
    name: str,
    count: int | None,
    verify: Verifier | None,
    attributes: Mapping[str, TextField] | None = None,
    *,
    words: str = "",
    parts: Sequence[Syntax] = (),
    head: str = "$inputs",
    types: Syntax | None = FUNCTIONAL,
    results: int | None = 1,
    on_tensors: bool = True,
    traits: Trait = Trait.PURE,
    **more: Any,
) -> None:
    """Registers an op with `count` operands, or any number. A bare name is stablehlo's.

    Its custom form is `head`, `parts`, a clause for each of `words`, which stand for its first
    attributes, and `types`. Without `types` it has only the generic form.
    """
    name, attributes = name if "." in name else f"stablehlo.{name}", attributes or {}

    def verify_all(op: Operation) -> None:
        for side, values, wanted in (
            ("operand", op.operands, count),
            ("result", op.results, results),
        ):
            if wanted not in (None, len(values)):
                raise op.error(f"expected {wanted} {side}s, but found {len(values)}")
            for number, value in enumerate(values if on_tensors else ()):
                if not isinstance(value.type, TensorType):
                    raise op.error(f"{side} #{number} must be a ranked tensor, not '{value.type}'")
        if verify:
            verify(op)

    clauses = [clause(word, *each) for word, each in zip(words.split(), attributes.items())]
    custom = {f"part{n}": part for n, part in enumerate([*parts, *clauses])}
    format = f"{head} {' '.join(f'custom({key})' for key in custom)} attr-dict custom(types)"
    if types is None:
        ONLY_GENERIC.add(name)
        format, types = "custom(types)", Syntax(_refuse_custom_form, lambda p, op: "")
    if "regions" in more:
        more.setdefault("terminator", RETURN)
        traits = Trait.RECURSIVE if traits == Trait.PURE else traits
    define(
        name,
        more.pop("format", format),
        operands="inputs*",
        results="results*",
        attributes=attributes,
        traits=traits,
        custom={**custom, "types": types},
        verify=verify_all,
        **more,
    )
