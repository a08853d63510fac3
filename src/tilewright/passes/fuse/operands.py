"""Rewrites that rid a structured op of the operands and the results that it does not need."""

from __future__ import annotations

from tilewright.affine import AffineMap
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic, inline
from tilewright.build.tensors import empty_of, sizes_of
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Value
from tilewright.ir.rewriter import IN_PLACE
from tilewright.passes.fuse import common
from tilewright.passes.fuse.chains import root
from tilewright.passes.fuse.common import TensorRewrites, Values

REWRITES = TensorRewrites()


@REWRITES.on_views()
def unread_output(e: Emitter, view: Structured) -> Values:
    """An output that is overwritten needs no contents, and so no op to make them."""
    stale = [
        output
        for output, tensor in enumerate(view.outputs)
        if common.linalg_op(tensor) and bodies.overwrites(view, output)
    ]
    if not stale:
        return None
    outputs = list(view.outputs)
    for output in stale:
        outputs[output] = empty_of(e, outputs[output].shaped, sizes_of(e, outputs[output]))
    view.op.set_operands([*view.inputs, *outputs])
    return IN_PLACE


@REWRITES.on_views()
def output_as_input(e: Emitter, view: Structured) -> Values:
    """An elementwise op that updates its output reads it as an input, and can then be fused."""
    map, old = view.maps[-1], view.outputs[0]
    if len(view.outputs) > 1 or not map.is_permutation or not view.body.arguments[-1].users:
        return None
    if not common.linalg_op(old):
        return None
    return generic(
        e,
        list(zip(view.operands, view.maps)),
        [(empty_of(e, old.shaped, sizes_of(e, old)), map)],
        view.iterators,
        lambda *x: inline(e, view.body, x[:-1]),
        [view.op],
    )


@REWRITES.on_views()
def spare_inputs(e: Emitter, view: Structured) -> Values:
    """Drops inputs that are unread or repeated, unless one is all that bounds a loop."""
    first: dict[object, Value] = {}
    pairs = [(first.setdefault(_contents(v), v), map) for v, map in zip(view.inputs, view.maps)]
    read = {p: None for p, x in zip(pairs, view.body.arguments) if x.users and is_array(p[0])}
    if len(read) == len(pairs):
        return None
    kept: list[tuple[Value, AffineMap]] = list(read)
    for pair in pairs:
        if common.bounds_every_loop([*(map for _, map in kept), *view.output_maps]):
            break
        if pair not in kept and is_array(pair[0]):
            kept.append(pair)
    if len(kept) == len(pairs):
        return None

    def body(*x: Value) -> list[Value]:
        given = dict(zip(kept, x))
        inputs = [given.get(pair, pair[0]) for pair in pairs]  # a scalar is captured instead
        return inline(e, view.body, [*inputs, *x[len(kept) :]])

    outputs = list(zip(view.outputs, view.output_maps))
    return generic(e, kept, outputs, view.iterators, body, [view.op])


def _contents(value: Value) -> object:
    """Equal for reshapes of one tensor to one static shape."""
    source = root(value)
    return (source, value.type) if source is not value and value.shaped.count else value


@REWRITES.on_views()
def plain_copy(e: Emitter, view: Structured) -> Values:
    """What is left where two transpositions cancel."""
    if len(view.inputs) != 1 or not bodies.is_copy(view) or view.maps[0] != view.maps[1]:
        return None
    (source,), has_maker = view.inputs, common.linalg_op(view.inputs[0]) is not None
    return [source] if has_maker and source.type == view.op.result.type else None


@REWRITES.on_views()
def spare_results(e: Emitter, view: Structured) -> Values:
    """Drops an unused result that feeds no other, such as the index beside a maximum."""
    if len(view.outputs) == 1:
        return None
    op, body, count = view.op, view.body, len(view.inputs)
    kept = [result.index for result in op.results if result.users]
    if len(kept) in (0, len(op.results)) or not op.is_pure:
        return None
    needed = {
        a.index for n in kept for a in bodies.dependencies(body.terminator.operands[n], body)[1]
    }
    maps = [*view.maps[:count], *(view.output_maps[n] for n in kept)]
    if any(n >= count and n - count not in kept for n in needed):
        return None
    if not common.bounds_every_loop(maps):
        return None

    def rest(*x: Value) -> list[Value]:
        held = dict(zip(kept, x[count:]))
        blanks = (held.get(n) or e.constant(0, t) for n, t in enumerate(view.elements[count:]))
        results = inline(e, body, [*x[:count], *blanks])
        return [results[n] for n in kept]

    inputs = list(zip(view.inputs, view.maps))
    outputs = [(view.outputs[n], view.output_maps[n]) for n in kept]
    made = dict(zip(kept, generic(e, inputs, outputs, view.iterators, rest, [op])))
    return [made.get(n, unused) for n, unused in enumerate(view.outputs)]
