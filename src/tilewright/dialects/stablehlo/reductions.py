"""StableHLO's ops whose regions work on single elements: reductions, windows, sort and map."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.attributes import INTEGERS, integer, integers, others
from tilewright.dialects.stablehlo.rules import Size, dilated, expect, per_axis, require, scalars
from tilewright.dialects.stablehlo.syntax import FUNCTIONAL, RETURN, declare
from tilewright.ir import Block, Builder, Operation, Region, Value
from tilewright.ir.types import I1, element_of
from tilewright.text import fields
from tilewright.text.format import Syntax
from tilewright.text.parser import OpState, Parser, Use
from tilewright.text.printer import Printer


def _parse_reduce(p: Parser, state: OpState) -> None:
    def operand() -> tuple[Use, Use]:
        p.expect("(")
        input = p.use()
        p.expect("init", ":")
        start = p.use()
        p.expect(")")
        return input, start

    state.uses["inputs"] = [use for side in zip(*p.separated(operand)) for use in side]
    applied = p.find_definition() if p.accept("applies") else None
    p.expect("across", "dimensions", "=")
    state.attributes["dimensions"] = INTEGERS.parse(p)
    if p.token == "{":
        state.attributes.update(p.dictionary())
    FUNCTIONAL.parse(p, state)
    if applied:
        types = scalars(map(element_of, state.types["inputs"][:1]))
        b = Builder(body := Block(types * 2), location=state.location)
        inner = Operation(applied.name, body.arguments, types, location=state.location)
        b.op(RETURN, b.insert(inner).results)
        state.regions["body"] = Region(body)
        return
    p.expect("reducer")
    pairs = []
    while p.token == "(":
        start = p.start
        pairs.append(p.enclosed("()", p.argument))
        if len(pairs[-1]) != 2:
            raise p.error("expected two arguments", start)
    state.regions["body"] = p.region(state.definition.name, [x for xs in zip(*pairs) for x in xs])


def _applied(op: Operation) -> str | None:
    """The one op that the body consists of, if the short form can stand for it."""
    ops, (first, *_) = op.body.without_terminator(), op.body.arguments
    if len(ops) != 1 or len(op.results) != 1 or ops[0].attributes or ops[0].regions:
        return None
    is_direct = ops[0].operands == tuple(op.body.arguments)
    is_plain = first.shaped.element == op.operands[0].shaped.element
    is_commutative = ops[0].name.removeprefix("stablehlo.") in _COMMUTATIVE
    is_whole = op.body.terminator.operands == ops[0].results
    return ops[0].name if is_direct and is_plain and is_commutative and is_whole else None


_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def _print_reduce(p: Printer, op: Operation) -> str:
    count, applied = len(op.results), _applied(op)
    pairs = zip(op.operands, op.operands[count:])
    text = ", ".join(f"({p.value(input)} init: {p.value(start)})" for input, start in pairs)
    text += f" applies {applied}" if applied else ""
    text += f" across dimensions = {list(integers(op, 'dimensions'))}"
    text += p.attribute_dict(op, ("dimensions",)) + FUNCTIONAL.print(p, op)
    if applied:
        return text
    pairs = zip(op.body.arguments, op.body.arguments[count:])
    arguments = " ".join(f"({p.argument(a)}, {p.argument(b)})" for a, b in pairs)
    return f"{text}\n{p.indent} reducer{arguments}  {p.region(op.regions[0], arguments=False)}"


def _shared_shape(op: Operation, values: Sequence[Value]) -> tuple[Size, ...]:
    require(op, values, "needs an input")
    for value in values:
        expect(op, value, values[0].shaped.shape)
    return values[0].shaped.shape


def _reduced_shape(op: Operation) -> tuple[Size, ...]:
    """Checks the inputs, their initial values and the body."""
    count = len(op.results)
    require(
        op, len(op.operands) == 2 * count, "expects an input and an initial value for each result"
    )
    for input, start in zip(op.operands, op.operands[count:]):
        expect(op, start, ())
        rules.require_kind(op, input, rules.ALL)
    rules.expect_combiner(op, op.operands[:count])
    rules.expect_combiner(op, op.operands[count:])
    return _shared_shape(op, op.operands[:count])


def _verify_reduce(op: Operation) -> None:
    shape, axes = _reduced_shape(op), integers(op, "dimensions")
    rules.require_axes(op, "the dimensions", axes, len(shape))
    for result in op.results:
        expect(op, result, [shape[axis] for axis in others(len(shape), axes)])


declare(
    "reduce",
    None,
    _verify_reduce,
    {"dimensions": INTEGERS},
    types=Syntax(_parse_reduce, _print_reduce),
    format="custom(types)",
    results=None,
    regions="body",
)

WINDOW = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")


def _window_counts(op: Operation, shape: Sequence[Size]) -> list[Size]:
    padding = per_axis(op, "padding", 2 * len(shape), default=0)
    axes = zip(
        shape, padding[::2], padding[1::2], *(per_axis(op, x, len(shape), 1) for x in WINDOW)
    )
    return [
        rules.window_count(dilated(size, spread), low + high, dilated(window, gap), stride)
        for size, low, high, window, stride, spread, gap in axes
    ]


def _verify_reduce_window(op: Operation) -> None:
    counts = _window_counts(op, _reduced_shape(op))
    for result in op.results:
        expect(op, result, counts)


def _verify_select_and_scatter(op: Operation) -> None:
    operand, source, start = op.operands
    expect(op, source, _window_counts(op, operand.shaped.shape))
    expect(op, start, (), source.shaped.element)
    expect(op, op.result, operand.shaped.shape)
    rules.expect_region(op, 0, scalars([operand.shaped.element] * 2), scalars([I1]))
    rules.expect_combiner(op, [source], 1)


def _verify_sort(op: Operation) -> None:
    rank, axis = len(_shared_shape(op, op.operands)), integer(op, "dimension", -1)
    require(op, -rank <= axis < rank, f"cannot sort along axis {axis} of a tensor of rank {rank}")
    rules.expect_types(op, "results", op.results, [value.type for value in op.operands])
    pairs = scalars(value.shaped.element for value in op.operands for _ in range(2))
    rules.expect_region(op, 0, pairs, scalars([I1]))


def _verify_map(op: Operation) -> None:
    shape = _shared_shape(op, op.operands)
    require(op, integers(op, "dimensions") == tuple(range(len(shape))), "must map every dimension")
    expect(op, op.result, shape)
    elements = scalars(value.shaped.element for value in (*op.operands, op.result))
    rules.expect_region(op, 0, elements[:-1], elements[-1:])


_WINDOWS = dict.fromkeys((*WINDOW, "padding"), INTEGERS.maybe())
declare(
    "reduce_window",
    None,
    _verify_reduce_window,
    {**_WINDOWS, "window_dimensions": INTEGERS},
    types=None,
    results=None,
    regions="body",
)
declare(
    "select_and_scatter",
    3,
    _verify_select_and_scatter,
    {name: field for name, field in _WINDOWS.items() if "dilations" not in name},
    types=None,
    regions="select scatter",
)
_ORDER = {"dimension": fields.I64.maybe(), "is_stable": fields.BOOL.maybe()}
declare("sort", None, _verify_sort, _ORDER, types=None, results=None, regions="comparator")
declare("map", None, _verify_map, {"dimensions": INTEGERS}, types=None, regions="computation")
