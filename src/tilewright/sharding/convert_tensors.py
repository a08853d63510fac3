"""Each rank's share of the ops that make, move and ask about tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.build.generics import compute
from tilewright.build.indices import counter
from tilewright.build.strided import Strided
from tilewright.build.values import Index, Val, dot, equal, maximum, product
from tilewright.dialects import views
from tilewright.dialects.shard.layout import Sharding
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.attributes import DenseElements, element_attribute
from tilewright.ir.definition import REGISTRY
from tilewright.ir.types import FloatType, IndexType, IntegerType
from tilewright.sharding.annotate import spelt
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.graph import Use
from tilewright.sharding.local import Span
from tilewright.sharding.plan import plain_annotation
from tilewright.sharding.reshard import exchange, fetch
from tilewright.sharding.rules import is_tensor, kept_dims, tensors, whole_dims
from tilewright.text.format import mixed


@converts("shard.shard", always=True)
def _annotation(c: Converter, op: Operation) -> None:
    part = c.parts[op["src"]]
    target = c.plan.made[op.result].sharding if op.result in c.plan.made else part.sharding
    for dim, (size, split) in enumerate(zip(part.sizes, target.dims)):
        if split.offsets:
            message = f"dimension {dim} has size {{}}, but its offsets end at {split.offsets[-1]}"
            c.e.require(equal(size, split.offsets[-1]), message, size)
    # An annotation that propagation made has the location of the op that needs it.
    blamed = next((user for user in op.result.users if user.location is op.location), None)
    c.parts[op.result] = c.resharded(part, target, blamed)


@converts("shard.get_sharding", always=True)
def _get_sharding(c: Converter, op: Operation) -> None:
    source = op["source"]
    annotation = plain_annotation(source)
    sharding = c.plan.sharding(annotation.result if annotation else source)
    op.result.replace_uses(spelt(c.e, c.plan.grid, sharding, source.shaped.shape))


@converts("tensor.dim", "tensor.rank", always=True)
def _size(c: Converter, op: Operation) -> None:
    if not is_tensor(op.operands[0]):
        return c.as_it_is(op)
    e, sizes = c.e, c.parts[op.operands[0]].sizes
    size: Index = len(sizes)
    if op.name == "tensor.dim":
        axis = e.index(op["index"])
        inside = (
            0 <= axis < len(sizes) if isinstance(axis, int) else axis.compare("ult", len(sizes))
        )
        e.require(inside, f"dimension {{}} is out of range for rank {len(sizes)}", axis)
        for position, candidate in enumerate(sizes):
            size = e.select(equal(axis, position), candidate, size)
    return op.result.replace_uses(e.like(size).value)


def _given_sizes(c: Converter, op: Operation, dynamic: Sequence[Value]) -> list[Index]:
    sizes = list(map(c.e.index, dynamic))
    for size in sizes:
        c.e.require(size >= 0, "a size cannot be negative, but got {}", size)
    return [sizes.pop(0) if size is None else size for size in op.result.shaped.shape]


def _box(c: Converter, op: Operation, sizes: Sequence[Index]) -> list[Span]:
    return c.e.box(sizes, c.plan.sharding(op.result))


def _blank(c: Converter, op: Operation, sizes: Sequence[Index], filler: Value | None) -> None:
    lengths = [span.length for span in _box(c, op, sizes)]
    c.define(op.result, c.e.empty(op.result.shaped.element, lengths, filler), sizes)
    c.parts[op.result] = replace(c.parts[op.result], is_blank=True, filler=filler)


@converts("tensor.empty", "tensor.splat", always=True)
def _empty(c: Converter, op: Operation) -> None:
    filler = op["input"] if op.name == "tensor.splat" else None
    _blank(c, op, _given_sizes(c, op, op.group("dynamicSizes")), filler)


@converts("arith.constant", "flow.tensor.constant")
def _constant(c: Converter, op: Operation) -> None:
    value, type, sizes = op.attributes["value"], op.result.shaped, _given_sizes(c, op, [])
    is_number = isinstance(type.element, FloatType | IntegerType | IndexType)
    if isinstance(value, DenseElements) and value.is_splat and is_number:
        element = element_attribute(value.data.flat[0], type.element)
        return _blank(c, op, sizes, c.e.value("arith.constant", [], type.element, value=element))
    whole = c.e.part(c.copy(op, [], [type]).result, Sharding.replicated(type.rank), sizes, type)
    c.parts[op.result] = c.resharded(whole, c.plan.sharding(op.result), op)
    return None


def _tabulated(c: Converter, op: Operation, box: Sequence[Span]) -> Value:
    """The box of the tensor whose elements the op's body gives."""
    e, holder = c.e, c.copy(op, [], [])
    body: Block = holder.body

    def element(_: Val) -> Val:
        places = [e.like(counter(e, d) + span.start).value for d, span in enumerate(box)]
        return e.val(e.inline(body, places)[0])

    lengths = [span.length for span in box]
    value = compute(e, [], e.empty(op.result.shaped.element, lengths), element)
    holder.erase()
    return e.noted(value, lengths)


@converts("tensor.generate")
def _generate(c: Converter, op: Operation) -> None:
    sizes = _given_sizes(c, op, op.operands)
    c.define(op.result, _tabulated(c, op, _box(c, op, sizes)), sizes)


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


@converts("tensor.pad")
def _pad(c: Converter, op: Operation) -> None:
    low, high = (list(map(c.e.index, mixed(op, side))) for side in ("low", "high"))
    for amount in low + high:
        c.e.require(amount >= 0, "cannot pad by {} elements", amount)
    sizes = [size + a + b for size, a, b in zip(c.parts[op["source"]].sizes, low, high)]
    box = _box(c, op, sizes)
    c.define(op.result, _placed(c, Use(op, 0), low, box, _tabulated(c, op, box)), sizes)


@converts("tensor.concat")
def _concat(c: Converter, op: Operation) -> None:
    axis = op.attributes["dim"].value
    c.require_same_sizes(op.operands, but=axis)
    lengths = [c.parts[value].sizes[axis] for value in op.operands]
    sizes = list(c.parts[op.operands[0]].sizes)
    sizes[axis], offsets = sum(lengths), list[Index]([0] * len(sizes))
    box = _box(c, op, sizes)
    value = c.e.empty(op.result.shaped.element, [span.length for span in box])
    for position, length in enumerate(lengths):
        value = _placed(c, Use(op, position), offsets, box, value)
        offsets[axis] += length
    c.define(op.result, value, sizes)


@converts("tensor.extract_slice")
def _extract_slice(c: Converter, op: Operation) -> None:
    c.guard(op)
    e, slice, kept = c.e, views.Slice.of(op), kept_dims(op, op.result)
    offsets, sizes, strides = (
        list(map(e.index, items)) for items in (slice.offsets, slice.sizes, slice.strides)
    )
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


def _merged_windows(c: Converter, op: Operation, sizes: Sequence[Index]) -> list[Span]:
    """The ranges of a reshape's merged dimensions that this rank's steps of its loops cover."""
    e, windows = c.e, []
    spans = list(map(e.owned, sizes, c.splits(op)))
    for group in views.reassociation(op):
        start = dot((spans[d].start for d in group), Strided.row_major([sizes[d] for d in group]))
        windows.append(e.span(start, product(spans[d].length for d in group)))
    return windows


def _astray(c: Converter, op: Operation, merged: Sharding) -> list[int]:
    """The merged dimensions whose blocks are not those of their loops."""
    rule, groups = c.nodes[op].rule, views.reassociation(op)
    exact = (rule.joined(group, c.splits(op), c.plan.grid) for group in groups)
    return [dim for dim, (a, b) in enumerate(zip(exact, merged.dims)) if a != b]


@converts("tensor.expand_shape")
def _expand(c: Converter, op: Operation) -> None:
    c.guard(op)
    groups, sizes = views.reassociation(op), list(map(c.e.index, mixed(op, "output_shape")))
    every = _merged_windows(c, op, sizes)
    windows = {dim: every[dim] for dim in _astray(c, op, c.plan.sharding_for(Use(op, 0)))}
    lengths = [span.length for span in _box(c, op, sizes)]
    c.define(op.result, c.e.expand(c.window(Use(op, 0), windows), groups, lengths), sizes)


@converts("tensor.collapse_shape")
def _collapse(c: Converter, op: Operation) -> None:
    e, source, groups = c.e, c.operand(Use(op, 0)), views.reassociation(op)
    local = source.value.shaped
    shape = [local.with_shape([local.shape[d] for d in group]).count for group in groups]
    value = c.copy(op, [source.value], [local.with_shape(shape)]).result
    sizes = [product(source.sizes[d] for d in group) for group in groups]
    windows, sharding = _merged_windows(c, op, source.sizes), c.plan.sharding(op.result)
    if astray := _astray(c, op, sharding):
        axes = [axis for dim in astray for axis in sharding.dims[dim].axes]
        box = e.box(sizes, sharding)
        dest = e.empty(local.element, [span.length for span in box])
        value = exchange(e, value, windows, dest, box, axes, sizes)
    c.define(op.result, value, sizes)


@converts("tensor.cast", "util.optimization_barrier")
@converts(
    *(name for name, definition in REGISTRY.items() if Trait.ELEMENTWISE in definition.traits)
)
def _elementwise(c: Converter, op: Operation) -> None:
    inputs = tensors(op.operands)
    if op.name == "tensor.cast":
        c.guard(op)
    c.require_same_sizes(inputs)
    operands = c.local_operands(op)
    types = list(map(c.type, op.results))
    results = operands if op.name == "tensor.cast" else c.copy(op, operands, types).results
    for old, new in zip(op.results, results):
        c.define(old, new, c.parts[inputs[0]].sizes)
