"""Takes out of an op's body what depends only on its weights.

    y[n, c] = (x[n, c] - mean[c]) * rsqrt(var[c] + eps)   ->   y[n, c] = (x[n, c] - mean[c]) * k[c]

Nothing is reassociated, so each value is the one that the program says.
"""

from __future__ import annotations

from typing import Any

from tilewright.affine import AffineMap, Const, Dim
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic
from tilewright.build.tensors import empty
from tilewright.dialects.structured import PARALLEL, VIEWS, Structured, is_array
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.types import FloatType, IntegerType, bit_width
from tilewright.passes.weights.fixed import Fixed

Reads = dict[Value, frozenset[int]]
"""For each fixed value of a body, the inputs that it is made from."""


def split(op: Operation, fixed: Fixed) -> None:
    while op.is_pure and (rest := _split_once(VIEWS[op.name](op), fixed)):
        op = rest


def _split_once(view: Structured, fixed: Fixed) -> Operation | None:
    if not any(fixed.origins.get(value) for value in view.inputs):
        return None
    if any(op.regions for op in view.body):
        return None
    reads = fixed_reads(view, fixed)
    pending = [v for op in view.body if not set(op.results) & reads.keys() for v in op.operands]
    seen = set[Value]()
    while pending:
        value = pending.pop()
        if value in seen or not reads.get(value) or value.op is None:
            continue
        seen.add(value)
        if _is_worth_a_try(value) and (rest := take_out(view, value, reads, fixed)):
            return rest
        pending += value.op.operands
    return None


def take_out(
    view: Structured, value: Value, reads: Reads, fixed: Fixed, at_any_size: bool = False
) -> Operation | None:
    """Replaces the op by one that reads a value of its body from a weight, if that is afforded."""
    part, map = _part(view, value, sorted(reads[value]))
    for op in (part.operands[-1].op, part):
        assert op is not None
        fixed.add(op)
    weight = fixed.hoist(part.result, at_any_size=at_any_size)
    return None if weight is None else _rest(view, value, reads[value], (weight, map))


def fixed_reads(view: Structured, fixed: Fixed) -> Reads:
    reads: Reads = {v: frozenset() for v in view.op.captures() if v in fixed.origins}
    for n, (value, map) in enumerate(zip(view.inputs, view.maps)):
        if value in fixed.origins and (not is_array(value) or map.positions is not None):
            reads[view.body.arguments[n]] = frozenset([n])
    for op in view.body.without_terminator():
        if op.has(Trait.ELEMENTWISE | Trait.CONSTANT) and all(v in reads for v in op.operands):
            inputs = frozenset[int]().union(*(reads[v] for v in op.operands))
            reads.update(dict.fromkeys(op.results, inputs))
    return reads


def _is_worth_a_try(value: Value) -> bool:
    """A last widening stays, since a kernel would rather read the narrow type."""
    assert value.op is not None
    types = [v.type for v in (value, *value.op.operands)]
    if not all(isinstance(type, FloatType | IntegerType) for type in types):
        return False
    return len(types) > 2 or bit_width(types[0]) <= bit_width(types[-1])


def _part(view: Structured, value: Value, inputs: list[int]) -> tuple[Operation, AffineMap]:
    """An op that gives the value for all trips, and the map by which `view` would read that."""
    e, bounds = Emitter.before(view.op), view.bounds()
    walks = sorted((view.maps[n].positions or () for n in inputs), key=len, reverse=True)
    loops = list(dict.fromkeys(loop for walk in walks for loop in walk))
    places = (Dim(loops.index(d)) if d in loops else Const(0) for d in range(view.num_loops))
    inner = AffineMap(len(loops), tuple(places))

    def body(*x: Value) -> list[Value]:
        copies: dict[Any, Any] = {view.body.arguments[n]: new for n, new in zip(inputs, x)}
        for op in bodies.dependencies(value, view.body)[0]:
            e.insert(op.clone(copies))
        return [copies[value]]

    ins = [(view.inputs[n], view.maps[n].compose(inner)) for n in inputs]
    out = empty(e, value.type, [bounds[d] or 0 for d in loops]), AffineMap.identity(len(loops))
    (result,) = generic(e, ins, [out], [PARALLEL] * len(loops), body)
    assert result.op is not None
    return result.op, AffineMap.of_dims(view.num_loops, loops)


def _rest(
    view: Structured, value: Value, read: frozenset[int], weight: tuple[Value, AffineMap]
) -> Operation:
    """Replaces the op by one that reads the value from `weight`."""
    e, end = Emitter.before(view.op), view.body.terminator
    needed, ops = set(end.operands), list[Operation]()
    for op in reversed(view.body.without_terminator()):
        if needed.intersection(op.results) - {value}:
            ops.insert(0, op)
            needed.update(op.operands)
    pairs, count = list(zip(view.operands, view.maps)), len(view.inputs)
    kept = [n for n in range(count) if n not in read or view.body.arguments[n] in needed]
    olds, ins = [view.body.arguments[n] for n in kept], [pairs[n] for n in kept]
    position = sum(n < min(read) for n in kept)  # so that a contraction's factors keep their order
    olds.insert(position, value)
    ins.insert(position, weight)

    def body(*x: Value) -> list[Value]:
        copies: dict[Any, Any] = dict(zip([*olds, *view.body.arguments[count:]], x))
        for op in ops:
            e.insert(op.clone(copies))
        return [copies.get(v, v) for v in end.operands]

    results = generic(e, ins, pairs[count:], view.iterators, body, [view.op])
    view.op.replace_with(results)
    assert results[0].op is not None
    return results[0].op
