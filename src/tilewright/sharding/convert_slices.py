"""Each rank's share of the ops that cut, extend and join tensors, or move one element."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.tensors import cast, tensor_type
from tilewright.build.values import Index, maximum
from tilewright.dialects import views
from tilewright.dialects.shard.layout import Sharding
from tilewright.ir import Operation, Value
from tilewright.sharding.convert_tensors import result_box, tabulated
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.graph import Use
from tilewright.sharding.local import Part, Span
from tilewright.sharding.reshard import fetch
from tilewright.sharding.slices import is_strided, kept_dims, whole_dims
from tilewright.text.format import mixed


def _placed(
    c: Converter, use: Use, offsets: Sequence[Index], box: Sequence[Span], into: Value
) -> Value:
    """`into`, which is `box` of the result, with what it holds of an operand put at `offsets`."""
    rule = c.nodes[use.op].rule
    dims = rule.operands[c.nodes[use.op].uses.index(use)]
    spans = {
        dim: c.e.span(span.start - offset, span.length)
        for dim, (follows, span, offset) in enumerate(zip(dims, box, offsets))
        if not follows.exactly
    }
    return c.window(use, spans, into)


def _leaves_splits_alone(c: Converter, op: Operation) -> bool:
    """Whether the op only cuts or extends dimensions that each rank has whole.

    It then keeps its plain form, which later passes can fuse.
    """
    node = c.nodes[op]
    loops = {loop for loop, split in enumerate(c.splits(op)) if split.axes}
    for dims, use in zip(node.rule.operands, node.uses):
        part, exact = c.parts[use.value], {n for dim in dims if dim.exactly for n in dim.loops}
        is_at_hand = part.sharding == c.plan.sharding_for(use) or not part.sharding.axes
        if not is_at_hand or not loops <= exact:
            return False
    return loops <= {loop for dim in node.rule.results[0] for loop in dim.loops}


def _own_slice(c: Converter, op: Operation, whole: Part) -> tuple[list[Span], list[Index]]:
    """The spans and the strides of a slice that takes all of each dimension that is split."""
    e, cut = c.e, views.Slice.of(op)
    triples = zip(whole.sharding.dims, e.lengths[whole.value], zip(cut.offsets, cut.sizes))
    spans = [
        Span(0, own) if split.axes else Span(*map(e.index, given)) for split, own, given in triples
    ]
    return spans, list(map(e.index, cut.strides))


@converts("tensor.pad")
def _pad(c: Converter, op: Operation) -> None:
    low, high = (list(map(c.e.index, mixed(op, side))) for side in ("low", "high"))
    for amount in low + high:
        c.e.require(amount >= 0, "cannot pad by {} elements", amount)
    sizes = [size + a + b for size, a, b in zip(c.parts[op["source"]].sizes, low, high)]
    if _leaves_splits_alone(c, op) and not any(index.users for index in op.body.arguments):
        c.define(op.result, c.copy(op, c.local_operands(op), [c.type(op.result)]).result, sizes)
        return
    box = result_box(c, op, sizes)
    c.define(op.result, _placed(c, Use(op, 0), low, box, tabulated(c, op, box)), sizes)


@converts("tensor.concat")
def _concat(c: Converter, op: Operation) -> None:
    axis = op.attributes["dim"].value
    c.require_same_sizes(op.operands, but=axis)
    lengths = [c.parts[value].sizes[axis] for value in op.operands]
    sizes = list(c.parts[op.operands[0]].sizes)
    sizes[axis], offsets = sum(lengths), list[Index]([0] * len(sizes))
    if _leaves_splits_alone(c, op):
        c.define(op.result, c.copy(op, c.local_operands(op), [c.type(op.result)]).result, sizes)
        return
    box = result_box(c, op, sizes)
    value = c.e.empty(op.result.shaped.element, [span.length for span in box])
    for position, length in enumerate(lengths):
        value = _placed(c, Use(op, position), offsets, box, value)
        offsets[axis] += length
    c.define(op.result, value, sizes)


@converts("tensor.extract_slice")
def _extract_slice(c: Converter, op: Operation) -> None:
    e, slice, kept = c.e, views.Slice.of(op), kept_dims(op, op.result)
    offsets, sizes, strides = (
        list(map(e.index, items)) for items in (slice.offsets, slice.sizes, slice.strides)
    )
    if _leaves_splits_alone(c, op):
        source = c.operand(Use(op, 0))
        value = e.extract(source.value, *_own_slice(c, op, source), kept)
        c.define(op.result, value, [sizes[dim] for dim in kept])
        return
    c.guard(op)
    source, splits, is_whole = c.parts[op["source"]], c.splits(op), whole_dims(op, op["source"])
    windows, inner = {}, []
    for dim, (offset, size, stride) in enumerate(zip(offsets, sizes, strides)):
        mine = e.owned(size, splits[dim]) if dim in kept else Span(0, 1)
        is_fixed = dim in c.nodes[op].rule.fixed
        inner.append(Span(offset if is_fixed else 0, mine.length))
        if is_fixed or not is_whole[dim] or dim not in kept:
            reach = maximum((mine.length - 1) * stride + 1, 0)
            window = e.span(offset + mine.start * stride, reach)
            windows[dim] = Span(0, source.sizes[dim]) if is_fixed else window
    value = c.window(Use(op, 0), windows)
    is_done = len(kept) == len(sizes) and all(isinstance(s, int) and s == 1 for s in strides)
    value = value if is_done else e.extract(value, inner, strides, kept)
    c.define(op.result, value, [sizes[dim] for dim in kept])


@converts("tensor.insert_slice")
def _insert_slice(c: Converter, op: Operation) -> None:
    c.guard(op)
    e, source, dest = c.e, c.parts[op["source"]], c.operand(Use(op, 1))
    kept, rank = kept_dims(op, op["source"]), dest.type.rank
    if is_strided(op) or _leaves_splits_alone(c, op):
        spans, strides = _own_slice(c, op, dest)
        type = tensor_type(dest.type.element, [spans[dim].length for dim in kept])
        own = cast(e, c.operand(Use(op, 0)).value, type)
        c.define(op.result, e.insert_into(own, dest.value, spans, strides), dest.sizes)
        return
    splits, sizes = dict(zip(kept, source.sharding.dims)), dict(zip(kept, source.sizes))
    whole = Sharding.replicated(rank)
    sharding = Sharding(tuple(splits.get(dim, whole.dims[dim]) for dim in range(rank)))
    shape = dict(zip(kept, source.type.shape))
    part = e.part(
        e.with_unit_dims(source.value, kept, rank),
        sharding,
        [sizes.get(dim, 1) for dim in range(rank)],
        source.type.with_shape([shape.get(dim, 1) for dim in range(rank)]),
    )
    c.warn_if_gathered(source, dest.sharding, op)
    offsets, box = map(e.index, mixed(op, "offsets")), e.box(dest.sizes, dest.sharding)
    wanted = [e.span(span.start - offset, span.length) for span, offset in zip(box, offsets)]
    c.define(op.result, fetch(e, part, wanted, dest.value), dest.sizes)


@converts("tensor.extract", always=True)
def _extract(c: Converter, op: Operation) -> None:
    """Only the one element moves."""
    e, part = c.e, c.parts[op["tensor"]]
    if not part.sharding.axes:
        return c.as_it_is(op)
    c.guard(op)
    spans = [Span(e.index(index), 1) for index in op.group("indices")]
    element = c.copy(op, [fetch(e, part, spans), *e.values([0] * len(spans))], [op.result.type])
    return op.result.replace_uses(element.result)


@converts("tensor.insert")
def _insert(c: Converter, op: Operation) -> None:
    c.guard(op)
    e, dest = c.e, c.operand(Use(op, 1))
    ones, whole = [1] * dest.type.rank, Sharding.replicated(dest.type.rank)
    single = e.empty(dest.type.element, ones, op["scalar"])
    places = zip(e.box(dest.sizes, dest.sharding), map(e.index, op.group("indices")))
    wanted = [e.span(span.start - index, span.length) for span, index in places]
    value = fetch(e, e.part(single, whole, ones, single.type), wanted, dest.value)
    c.define(op.result, value, dest.sizes)
