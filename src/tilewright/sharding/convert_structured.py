"""Each rank's share of a structured op: some steps of its loops, then a merge where they reduce."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.affine import AffineMap, Dim
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, generic
from tilewright.build.tensors import element_at
from tilewright.build.values import Condition, Index, Val, dot, every, maximum, minimum
from tilewright.dialects.linalg_ext import INDEX_OP, ONLINE_ATTENTION, attention, is_attention
from tilewright.dialects.structured import PARALLEL, REDUCTION, VIEWS, Structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import F32, Type, bit_width
from tilewright.passes.guards import out_of_bounds, within
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.graph import Use
from tilewright.sharding.local import LocalEmitter, Part, Span
from tilewright.sharding.lookups import Lookup, lookups, sum_of
from tilewright.sharding.reductions import NEUTRAL, combined, stacked, start_of
from tilewright.sharding.rules import combiner, is_tensor


@converts(*VIEWS)
def _structured(c: Converter, op: Operation) -> None:
    e, view, splits = c.e, VIEWS[op.name](op), c.splits(op)
    if any(split.axes for split in splits):
        c.guard(op)
    anchors = (axes[0] for axes in view.loop_axes)
    bounds = [c.parts[view.operands[a.operand]].sizes[a.position] for a in anchors]
    spans = list(map(e.owned, bounds, splits))
    inputs = [_input(c, view, position, spans) for position in range(len(view.inputs))]
    outputs = [_output(c, view, output) for output in range(len(view.outputs))]
    if is_attention(op):
        with e.because("merges the softmaxes of attention, whose keys are split"):
            results = _attention(c, op, inputs, outputs, spans)
        for old, new, output in zip(op.results, results, outputs):
            c.define(old, new, output.sizes)
    else:
        _reduced(c, view, inputs, outputs, spans)
    if filler := _filler(view):
        c.parts[op.result] = replace(c.parts[op.result], is_blank=True, filler=filler)


def _input(c: Converter, view: Structured, position: int, spans: Sequence[Span]) -> Value:
    """Where an index is a sum of loops, the rank needs a window that overlaps its neighbours'."""
    e, value, splits, windows = c.e, view.operands[position], c.splits(view.op), {}
    if not is_tensor(value):
        return value
    for dim, index in enumerate(view.maps[position].results):
        if not isinstance(index, Dim) and any(splits[loop].axes for loop in index.dims):
            linear, size = index.linear(view.num_loops), c.parts[value].sizes[dim]
            assert linear is not None
            start = minimum(dot(linear.coefficients, (span.start for span in spans)), size)
            reach = dot(linear.coefficients, (span.length - 1 for span in spans)) + linear.offset
            windows[dim] = e.span(start, maximum(minimum(reach + 1, size - start), 0))
    return c.window(Use(view.op, position), windows)


def _output(c: Converter, view: Structured, output: int) -> Part:
    return _destination(c, Use(view.op, len(view.inputs) + output), bodies.overwrites(view, output))


def _destination(c: Converter, use: Use, is_overwritten: bool) -> Part:
    """Elements that are never read are never sent."""
    if not is_overwritten:
        return c.operand(use)
    unread = replace(c.parts[use.value], is_blank=True, filler=None)
    return c.resharded(unread, c.plan.sharding_for(use), None)


def _filler(view: Structured) -> Value | None:
    """The scalar that the op sets every element to, if that is all it does."""
    if len(view.outputs) != 1 or is_attention(view.op) or not bodies.overwrites(view, 0):
        return None
    (given,) = view.body.terminator.operands
    if given.block is not view.body:
        return given
    is_scalar = given.op is None and not is_tensor(view.operands[given.index])
    return view.operands[given.index] if is_scalar else None


def _shift_indices(op: Operation, spans: Sequence[Span]) -> None:
    for inner in list(op.body):
        if inner.name in ("linalg.index", INDEX_OP):
            e, users = Emitter.after(inner), list(inner.result.users)
            shifted = (e.val(inner.result) + spans[inner.attributes["dim"].value].start).value
            for user in users:
                user.set_operands([shifted if v is inner.result else v for v in user.operands])


def _reduced(
    c: Converter, view: Structured, inputs: list[Value], outputs: list[Part], spans: Sequence[Span]
) -> None:
    op, splits = view.op, c.splits(view.op)
    searched = [axis for split in splits[view.num_loops :] for axis in split.axes]
    merges, starts = [], []
    for n, (output, map) in enumerate(zip(outputs, view.output_maps)):
        axes = [a for loop in range(len(spans)) if loop not in map.dims for a in splits[loop].axes]
        kind = sum_of(output.type.element) if searched else combiner(view, n)
        is_summand = Use(op, len(inputs) + n) in c.plan.unsummed
        starts.append(output.value if is_summand else start_of(c.e, output, axes, kind))
        merges.append((axes + searched, kind or ""))
    tables = {x: c.operand(Use(x.op, 0)) for x in lookups(view) if c.looks_up_a_part(x.op)}
    boxes = {x: c.e.box(table.sizes, table.sharding) for x, table in tables.items()}
    new = c.copy(op, inputs + starts, [start.type for start in starts])
    twins = dict(zip(op.body, new.body))
    counters = {x: twins[x.op].group("indices") for x in tables}
    _shift_indices(new, spans)
    for lookup, table in tables.items():
        _look_up(twins[lookup.op], lookup, counters[lookup], table, boxes[lookup])
    for old, result, output in zip(op.results, new.results, outputs):
        c.define(old, result, output.sizes)
    if all(kind for axes, kind in merges if axes):
        for old, merge in zip(op.results, merges):
            c.merge(old, *merge)
    else:
        _merge_together(c, view, outputs, merges[0][0])


def _merge_together(
    c: Converter, view: Structured, outputs: Sequence[Part], axes: Sequence[int]
) -> None:
    """The body of an associative op runs again, on each rank's results."""
    e, op, rank = c.e, view.op, outputs[0].type.rank
    with e.because("merges the ranks' results of a reduction that has several"):
        stacks = [stacked(e, c.parts[result].value, axes) for result in op.results]
    each, total = AffineMap.identity(rank + 1), AffineMap.of_dims(rank + 1, range(1, rank + 1))
    body = c.regions(op)[0].blocks[0]
    inputs, starts = [(x, each) for x in stacks], [(x.value, total) for x in outputs]
    merged = generic(
        e, inputs, starts, [REDUCTION, *[PARALLEL] * rank], lambda *x: e.inline(body, x)
    )
    for inner in reversed(list(body)):
        inner.erase()
    for old, result, output in zip(op.results, merged, outputs):
        c.define(old, result, output.sizes)


def _look_up(
    op: Operation, lookup: Lookup, counters: Sequence[Value], table: Part, box: Sequence[Span]
) -> None:
    """Reads the rank's part of a table. What lies in another's is the neutral element of a sum."""
    e, at, conditions = Emitter.before(op), list[Index](), list[Condition]()
    for dim, (loop, span, size) in enumerate(zip(lookup.loops, box, table.sizes)):
        index = e.val(op.group("indices")[dim] if loop is None else counters[dim])
        if loop is None and table.sharding.dims[dim].axes:
            e.require(within(index, size), out_of_bounds(dim), index, size)
            index = index - span.start
            conditions.append(is_mine := within(index, span.length))
            index = e.select(is_mine, index, 0)
        at.append(index)
    found = element_at(e, table.value, at)
    neutral = e.const(NEUTRAL[sum_of(found.type)], found.type) if conditions else found
    op.replace_with([e.select(every(*conditions), found, neutral).value])


def _mapped(
    e: LocalEmitter,
    inputs: Sequence[Value],
    element: Type,
    body: Callable[..., Val],
    maps: Sequence[AffineMap] = (),
) -> Value:
    """A tensor in the shape of the first input. `maps` are those of the others."""
    lengths, identity = e.lengths[inputs[0]], AffineMap.identity(inputs[0].shaped.rank)
    all_maps = [identity, *(maps or [identity] * (len(inputs) - 1)), identity]
    value = compute(e, inputs, e.empty(element, lengths), lambda *x: body(*x[:-1]), all_maps)
    return e.noted(value, lengths)


def _converted(e: LocalEmitter, value: Value, element: Type) -> Value:
    return (
        value
        if value.shaped.element == element
        else _mapped(e, [value], element, lambda x: x.to(element))
    )


@converts("linalg.softmax")
def _softmax(c: Converter, op: Operation) -> None:
    c.require_same_sizes(op.operands)
    e, source, dim = c.e, c.operand(Use(op, 0)), op.attributes["dimension"].value
    axes, type = c.splits(op)[dim].axes, source.type
    if not axes:
        output = _destination(c, Use(op, 1), is_overwritten=True).value
        return c.define(
            op.result, c.copy(op, [source.value, output], [output.type]).result, source.sizes
        )
    wide, kept = (
        F32 if bit_width(type) < 32 else type.element,
        [d for d in range(type.rank) if d != dim],
    )
    maps = [AffineMap.identity(type.rank), AffineMap.of_dims(type.rank, kept)]
    rows = [e.lengths[source.value][d] for d in kept]

    def reduce(input: Value, start: float, kind: str) -> Value:
        initial = e.empty(wide, rows, e.constant(start, wide))
        mine = compute(
            e, [input], initial, lambda x, a: e.apply(f"arith.{kind}", a, x.to(wide)), maps
        )
        with e.because("merges a softmax whose rows are split"):
            return combined(e, e.noted(mine, rows), axes, kind)

    peak = reduce(source.value, -math.inf, "maximumf")
    powers = _mapped(
        e, [source.value, peak], wide, lambda x, m: e.apply("math.exp", x.to(wide) - m), maps[1:]
    )
    total = reduce(powers, 0.0, "addf")
    result = _mapped(
        e, [powers, total], type.element, lambda x, s: (x / s).to(type.element), maps[1:]
    )
    return c.define(op.result, result, source.sizes)


def _attention(
    c: Converter, op: Operation, inputs: list[Value], outputs: list[Part], spans: Sequence[Span]
) -> list[Value]:
    """Where keys are split, each rank attends to its own, and the rows are weighed together."""
    e, found = c.e, attention(op)
    axes = [axis for loop in found.keys for axis in c.splits(op)[loop].axes]
    wide, maps = found.compute_type, dict(found.maps)
    kinds = ("addf", None, "addf") if found.is_online else (None,)
    starts = [start_of(e, output, axes, kind) for output, kind in zip(outputs, kinds)]
    if axes and not found.is_online:
        rows = AffineMap.of_dims(len(spans), sorted(found.batch + found.queries))
        maps |= {"max": rows, "sum": rows}
        lengths = [spans[loop].length for loop in rows.positions or ()]
        starts = [
            e.empty(wide, sizes, e.constant(number, wide))
            for sizes, number in ((e.lengths[starts[0]], 0), (lengths, -math.inf), (lengths, 0))
        ]
    name = ONLINE_ATTENTION if axes else op.name
    new = c.copy(op, inputs + starts, [start.type for start in starts], name)
    _shift_indices(new, spans)
    if not axes:
        return list(new.results)
    new.attributes["indexing_maps"] = tuple(maps.values())
    mixed, own_peak, own_total = (
        e.noted(value, [spans[loop].length for loop in maps[role].positions or ()])
        for role, value in zip(("output", "max", "sum"), new.results)
    )

    def seen_from(role: str, other: str) -> AffineMap:
        mine, theirs = maps[role].positions or (), maps[other].positions or ()
        return AffineMap.of_dims(len(mine), map(mine.index, theirs))

    exponential = "math.exp" if found.is_natural else "math.exp2"

    def weight(own: Val, peak: Val) -> Val:
        """A rank whose keys are all masked counts for nothing, even if every rank's are."""
        return e.select(own.eq(-math.inf), 0.0, e.apply(exponential, own.to(wide) - peak.to(wide)))

    peak = combined(e, own_peak, axes, "maximumf")
    weights = _mapped(e, [own_peak, peak], wide, weight)
    terms = _mapped(
        e, [own_total, weights], wide, lambda s, w: s.to(wide) * w, [seen_from("sum", "max")]
    )
    total = combined(e, terms, axes, "addf")
    if not found.is_online:
        weights = _mapped(e, [weights, total], wide, lambda w, s: e.select(s.eq(0), 0.0, w / s))
    terms = _mapped(
        e, [mixed, weights], wide, lambda x, w: x.to(wide) * w, [seen_from("output", "max")]
    )
    results = (combined(e, terms, axes, "addf"), peak, total)
    return [_converted(e, value, output.type.element) for value, output in zip(results, outputs)]
