"""Composites, and the custom calls that have a meaning here."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from tilewright.build.values import Index
from tilewright.dialects import check, func
from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.control import called
from tilewright.dialects.stablehlo.syntax import RETURN
from tilewright.dialects.stablehlo.transforms import ALGORITHM
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.attributes import FloatAttr, IntegerAttr
from tilewright.ir.types import F32, I1, I32, ComplexType, TensorType
from tilewright.passes.stablehlo import orderings, random_bits, windows
from tilewright.passes.stablehlo.listed import indices, listing, pointwise, scalar
from tilewright.passes.stablehlo.lowering import Lowering, Rule, lowers, unsupported
from tilewright.passes.stablehlo.scalars import FUNCTIONS
from tilewright.passes.stablehlo.shapes import result_sizes

# As StableHLO's own interpreter judges these calls.
_ULPS = {"check.expect_eq": 0, "check.expect_close": 3}
_TOLERANCES = {"check.expect_almost_eq": 1e-3, "check.eq": 1e-4}

_TARGETS: dict[str, Rule] = {}


def spell_calls(module: Operation) -> None:
    """A composite becomes a call of its decomposition, and each function ends in `func.return`."""
    for op in module.descendants():
        b = Builder.before(op)
        if op.name == "stablehlo.composite":
            types, callee = [v.type for v in op.results], {"callee": op.attributes["decomposition"]}
            op.replace_with(b.op("func.call", op.operands, types, callee).results)
        elif op.name == RETURN and op.parent and op.parent.name == "func.func":
            rules.expect_types(op, "operands", op.operands, func.function_type(op.parent).results)
            b.op("func.return", op.operands)
            op.erase()


def _target(names: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        _TARGETS.update(dict.fromkeys(names.split(), rule))
        return rule

    return add


@lowers("custom_call")
def _custom_call(e: Lowering, op: Operation, *tensors: Value) -> Value | Sequence[Value]:
    name = op.attributes["call_target_name"]
    if name not in _TARGETS:
        advice = (
            "; JAX calls no LAPACK when it lowers for 'tpu'" if name.startswith("lapack_") else ""
        )
        raise unsupported(op, f"calls '{name}', which is code outside the program{advice}")
    are_tensors = all(isinstance(v.type, TensorType) for v in (*op.operands, *op.results))
    rules.require(op, are_tensors, f"needs tensors to call '{name}'")
    return _TARGETS[name](e, op, *tensors)


def _require_counts(op: Operation, operands: int, results: int) -> None:
    fits = (len(op.operands), len(op.results)) == (operands, results)
    rules.require(op, fits, f"needs {operands} operands and {results} results")


@_target("Sharding LayoutConstraint annotate_device_placement xla.sdy.FuncResultSharding")
def _annotation(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    _require_counts(op, 1, 1)
    return tensors


@_target(" ".join([*_ULPS, *_TOLERANCES]))
def _check(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    """Floats are compared by value, so -0 equals 0. `check.eq` always gives true."""
    name = op.attributes["call_target_name"]
    _require_counts(op, 2, 1 if name == "check.eq" else 0)
    rules.expect_like(op, op.operands[1], op.operands[0])
    element, written = op.operands[0].shaped.element, {check.WRITTEN: name}
    if rules.kind_of(element) not in "fc":
        pair = e.fitted(op, [e.declared(v) for v in op.operands], [op.operands[0].type] * 2)
        e.op("check.expect_eq", pair, (), written)
        return [listing(e, [e.const(1, I1)]) for _ in op.results]
    pairs = [e.fitted(op, tensors, [tensors[0].type] * 2)]
    if isinstance(element, ComplexType):
        pairs = [
            [pointwise(e, [x], FUNCTIONS["c"][part]) for x in pairs[0]] for part in ("real", "imag")
        ]
    for pair in pairs:
        if name in _ULPS:
            e.op("check.expect_eq", pair, (), {**written, check.ULPS: IntegerAttr(_ULPS[name])})
        else:
            atol = FloatAttr.of(_TOLERANCES[name], F32)
            e.op("check.expect_almost_eq", pair, (), {"atol": atol})
    return [listing(e, [e.const(1, I1)]) for _ in op.results]


@_target("shape_assertion")
def _shape_assertion(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    """Its message has `{0}` and so on for the operands after the condition."""
    message = op.attributes.get("error_message", "a shape assertion failed")
    rules.require(op, tensors and not op.results and isinstance(message, str), "is malformed")
    rules.expect(op, op.operands[0], (), I1)
    rules.expect_indices(op, op.operands[1:])
    numbers = {str(n): x for n, (x,) in enumerate(indices(e, op, tensors[1:], 1))}
    shown: list[Index] = []

    def field(match: re.Match[str]) -> str:
        if match[1] not in numbers:
            return match[0].replace("{", "(").replace("}", ")")
        shown.append(numbers[match[1]])
        return "{}"

    e.require(scalar(e, tensors[0]), re.sub(r"\{(\d+)\}|[{}]", field, message), *shown)
    return []


@_target("stablehlo.dynamic_top_k")
def _dynamic_top_k(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    _require_counts(op, 2, 2)
    rules.expect_indices(op, op.operands[1:])
    rules.require_kind(op, op.operands[0], "bsuf")
    rules.require(op, tensors[0].shaped.rank, "needs an axis to search along")
    rules.expect(op, op.results[1], None, I32)
    return orderings.top_k(e, op, tensors[0], e.like(indices(e, op, tensors[1:], 1)[0][0]))


@_target("stablehlo.dynamic_reduce_window")
def _dynamic_reduce_window(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    count, functions = len(op.results), op.attributes.get("called_computations", ())
    _require_counts(op, 2 * count + 5, max(count, 1))
    rules.require(op, len(functions) == 1, "needs a function to reduce with")
    rank, reducer = tensors[0].shaped.rank, called(op, functions[0])
    rules.expect_indices(op, op.operands[-5:-1], rank)
    rules.expect_indices(op, op.operands[-1:], rank, 2)
    for input, start, result in zip(op.operands, op.operands[count:], op.results):
        rules.expect(op, input, [None] * rank, result.shaped.element)
        rules.expect(op, start, (), result.shaped.element)
    types = rules.scalars(result.shaped.element for result in op.results)
    rules.expect_region(reducer, 0, types * 2, types)
    axes = windows.axes_of(op, indices(e, op, tensors[-5:], 2 * count))
    return windows.reduce_windows(e, op, tensors[:-5], axes, reducer.body)


@_target("stablehlo.dynamic_rng_bit_generator")
def _dynamic_bits(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    _require_counts(op, 2, 2)
    rules.expect_indices(op, op.operands[1:], op.results[1].shaped.rank)
    rules.require(op, ALGORITHM.accepts(op.attributes.get("rng_algorithm")), "needs an algorithm")
    return random_bits.generate(e, op, tensors[0], result_sizes(e, op, tensors[1:], result=1))
