"""Sums of complex numbers as sums of real ones, since only those have fast kernels.

A contraction whose factors are used often enough to pay for copies of their parts becomes a real
contraction for each real product, which is four. Any other sum stays one op, with two results.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilewright.affine import AffineMap
from tilewright.build import bodies
from tilewright.build.complexes import PARTS, joined, part
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, fill, generic
from tilewright.build.tensors import empty_of, sizes_of
from tilewright.build.values import Val
from tilewright.dialects.complex import part_of
from tilewright.dialects.linalg_ext import is_attention
from tilewright.dialects.structured import PARALLEL, Structured, is_array, structured
from tilewright.dialects.sums import is_sum
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.types import ComplexType, TensorType, Type

_REUSE = 8  # uses of each element that pay for a copy of it


class _Product(NamedTuple):
    is_negated: bool
    factors: tuple[Value, ...]  # one for each of the op's two arrays


def split_complex_sums(module: Operation) -> None:
    """Give the real and the imaginary parts of each complex sum an array to accumulate in."""
    for op in list(module.walk()):
        if (view := structured(op)) and _is_complex_sum(view):
            e, output = Emitter.before(op), view.outputs[0]
            starts = [_start(e, output, name) for name in PARTS]
            sums = _contractions(e, view, starts) or _side_by_side(e, view, starts)
            result = compute(e, sums, output, lambda re, im, _: joined(re, im))
            op.replace_with([result] if op.results else [])


def _is_complex_sum(view: Structured) -> bool:
    if is_attention(view.op) or len(view.outputs) != 1:
        return False
    if not isinstance(view.elements[-1], ComplexType) or bodies.has_effects(view.body):
        return False
    return (
        view.maps[-1].positions is not None
        and len(view.maps[-1].results) < view.num_loops
        and is_sum(view, 0)
        and all(user.name in PARTS for user in view.body.arguments[-1].users)
        and view.body.terminator.operands[0].made_by("complex.create") is not None
    )


def _new_parts(view: Structured) -> Sequence[Value]:
    """The two parts of the running sum, after a trip."""
    pair = view.body.terminator.operands[0].op
    assert pair is not None
    return pair.operands


def _empty_like(e: Emitter, array: Value, element: Type) -> Value:
    sizes = sizes_of(e, array) if isinstance(array.type, TensorType) else e.sizes(array)
    return empty_of(e, array.shaped.with_element(element), sizes)


def _start(e: Emitter, output: Value, name: str) -> Value:
    empty = _empty_like(e, output, part_of(output.shaped.element))
    filler = output.op and structured(output.op)
    if filler and bodies.is_fill(filler):
        return fill(e, part(bodies.fill_value(e, filler), name).value, empty)
    return compute(e, [output], empty, lambda z, _: part(z, name))


def _side_by_side(e: Emitter, view: Structured, starts: Sequence[Value]) -> Sequence[Value]:
    def body(*arguments: Value) -> list[Value]:
        values: dict[Any, Any] = dict(zip(view.body.arguments[:-1], arguments))
        running = dict(zip(PARTS, arguments[-2:]))
        for op in view.body.without_terminator():
            if op in view.body.arguments[-1].users:
                values[op.result] = running[op.name]
            elif view.body.terminator.operands[0] not in op.results:
                e.insert(op.clone(values))
        return [values[value] for value in _new_parts(view)]

    inputs, outputs = list(zip(view.inputs, view.maps)), [(x, view.maps[-1]) for x in starts]
    return generic(e, inputs, outputs, view.iterators, body) or starts


def _contractions(e: Emitter, view: Structured, starts: Sequence[Value]) -> list[Value] | None:
    arrays = [n for n, value in enumerate(view.inputs) if is_array(value)]
    if len(arrays) != 2 or any(_uses(view, n) < _REUSE for n in arrays):
        return None
    plain = Trait.ELEMENTWISE | Trait.CONSTANT
    if not all(
        op.has(plain) or op.name in bodies.COMPLEX_OPS for op in view.body.without_terminator()
    ):
        return None
    real, imaginary = (_products(view, arrays, value) for value in _new_parts(view))
    if real is None or imaginary is None:
        return None
    left, right = (
        _copies(e, view, operand, (product.factors[side] for product in real + imaginary))
        for side, operand in enumerate(arrays)
    )
    maps, sums = [view.maps[n] for n in (*arrays, -1)], []
    for total, products in zip(starts, (real, imaginary)):
        for is_negated, (a, b) in products:
            total = compute(e, [left[a], right[b]], total, _subtract if is_negated else _add, maps)
        sums.append(total)
    return sums


def _add(a: Val, b: Val, total: Val) -> Val:
    return total + a * b


def _subtract(a: Val, b: Val, total: Val) -> Val:
    """Spelt as a contraction, whose factors may be expressions."""
    return total + a * -b


def _uses(view: Structured, operand: int) -> int:
    """Of each element, at least. An open size is taken to be large."""
    sizes = (n for loop, n in enumerate(view.bounds()) if loop not in view.maps[operand].dims)
    return math.prod(_REUSE if size is None else size for size in sizes)


def _products(
    view: Structured, arrays: Sequence[int], value: Value, is_negated: bool = False
) -> list[_Product] | None:
    """What a value adds to the running sum, if all of it is products of the two arrays."""
    if value.op in view.body.arguments[-1].users:
        return []
    if op := value.made_by("arith.negf"):
        return _products(view, arrays, op.operands[0], not is_negated)
    if op := value.made_by("arith.addf", "arith.subf"):
        signs = is_negated, is_negated != (op.name == "arith.subf")
        left, right = (_products(view, arrays, x, sign) for x, sign in zip(op.operands, signs))
        return None if left is None or right is None else left + right
    if op := value.made_by("arith.mulf"):
        others = [view.body.arguments[n] for n in reversed(arrays)]
        for factors in (op.operands, op.operands[::-1]):
            read = (bodies.dependencies(factor, view.body)[1] for factor in factors)
            if not any(other in arguments for other, arguments in zip(others, read)):
                return [_Product(is_negated, tuple(factors))]
    return None


def _copies(
    e: Emitter, view: Structured, operand: int, factors: Iterable[Value]
) -> dict[Value, Value]:
    """An array for each factor, with its value at each element of the operand. It is one pass."""
    array, element = view.inputs[operand], view.body.arguments[operand]
    made = [factor for factor in dict.fromkeys(factors) if factor is not element]

    def body(x: Value, *_: Value) -> list[Value]:
        arguments = [None if is_array(value) else e.val(value) for value in view.operands]
        arguments[operand] = e.val(x)
        return [bodies.evaluate(e, view.body, arguments, only=y)[0].value for y in made]

    rank = array.shaped.rank
    same, copies = AffineMap.identity(rank), [_empty_like(e, array, x.type) for x in made]
    if made:
        outputs = [(copy, same) for copy in copies]
        copies = list(generic(e, [(array, same)], outputs, [PARALLEL] * rank, body) or copies)
    return {element: array, **dict(zip(made, copies))}
