"""Each rank's share of the ops that make tensors, ask about them, or work on each element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.build.generics import compute
from tilewright.build.indices import counter
from tilewright.build.values import Index, Val, equal
from tilewright.dialects.linalg_ext.operands import outs_of
from tilewright.dialects.shard.layout import Sharding
from tilewright.ir import Block, Operation, Trait, Value
from tilewright.ir.attributes import DenseElements, element_attribute
from tilewright.ir.definition import REGISTRY
from tilewright.ir.types import FloatType, IndexType, IntegerType
from tilewright.sharding.annotate import spelt
from tilewright.sharding.converter import Converter, converts
from tilewright.sharding.local import Span
from tilewright.sharding.plan import plain_annotation
from tilewright.sharding.rules import ALONG_ROWS, is_tensor, tensors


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


def result_box(c: Converter, op: Operation, sizes: Sequence[Index]) -> list[Span]:
    return c.e.box(sizes, c.plan.sharding(op.result))


def _blank(c: Converter, op: Operation, sizes: Sequence[Index], filler: Value | None) -> None:
    lengths = [span.length for span in result_box(c, op, sizes)]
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


def tabulated(c: Converter, op: Operation, box: Sequence[Span]) -> Value:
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
    c.define(op.result, tabulated(c, op, result_box(c, op, sizes)), sizes)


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


@converts(*ALONG_ROWS)
def _along_rows(c: Converter, op: Operation) -> None:
    node, first = c.nodes[op], c.parts[op.operands[0]]
    for dims, use in zip(node.rule.operands, node.uses):
        for size, dim in zip(c.parts[use.value].sizes, dims):
            for loop in dim.loops:
                c.require_equal(first.sizes[loop], size, loop)
    new = c.copy(op, c.local_operands(op), list(map(c.type, op.results)))
    for old, result, output in zip(op.results, new.results, outs_of(op)):
        c.define(old, result, c.parts[output].sizes)
