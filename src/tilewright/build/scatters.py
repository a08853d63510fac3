"""Builds the ops that write to computed places of a tensor. Updates are applied in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tilewright.build.elementwise import elementwise, transpose
from tilewright.build.emitter import Emitter
from tilewright.build.indices import picked
from tilewright.build.reductions import SUM, reduce
from tilewright.build.shapes import regroup
from tilewright.build.tensors import element_at, empty, sizes_of
from tilewright.build.values import Condition, Index, Val, Var, product
from tilewright.ir import Block, Operation, Value
from tilewright.ir.attributes import DenseArray, IntegerAttr
from tilewright.ir.types import I1, I64, INDEX

Update = Callable[[Val, Val], Val]
"""What a place holds next, from what it holds and what is written to it."""


BY_ELEMENTS = "tilewright.by_elements"
"""On a scatter: it becomes loops over single elements, however wide its windows are."""

_WIDE_WINDOW = 64  # elements; a smaller window is not worth a kernel of its own


def has_wide_windows(scatter: Operation, window: Sequence[Index]) -> Condition:
    """Whether each is updated by a structured op."""
    return BY_ELEMENTS not in scatter.attributes and product(window) >= _WIDE_WINDOW


def overwrite(old: Val, new: Val) -> Val:
    return new


def nest(e: Emitter, sizes: Sequence[Index], carry: Sequence[Var]) -> Iterator[list[Val]]:
    """Emits the caller's loop body for every position, in row-major order."""
    if not sizes:
        yield []
        return
    with e.loop(0, sizes[0], 1, carry) as position:
        for rest in nest(e, sizes[1:], carry):
            yield [position, *rest]


def set_element(e: Emitter, tensor: Var, position: Sequence[Index], element: Val) -> None:
    tensor.set(e.make("tensor.insert", [element, tensor, e.values(position)], tensor.type))


def scatter_elements(
    e: Emitter,
    target: Value,
    axis: int,
    places: Value,
    source: Callable[[Sequence[Val]], Val],
    update: Update,
) -> Value:
    """Writes `source` at each position of `places`, but with `axis` as `places` says there."""
    result = e.var(e.val(target))
    for position in nest(e, sizes_of(e, places), [result]):
        at = list(position)
        at[axis] = element_at(e, places, position).to(INDEX)
        set_element(e, result, at, update(element_at(e, result.value, at), source(position)))
    return result.value


def scatter_slices(
    e: Emitter,
    target: Value,
    places: dict[int, Value],
    batch: Sequence[Index],
    slices: Value,
    first: int,
    update: Update,
) -> Value:
    """Writes whole slices. `places` has i64 indices, which broadcast to `batch`, for some axes.

    `slices` has the target's other axes, with the batch's among them from its axis `first` on.
    """
    own = list(range(first, first + len(batch)))
    order = own + [axis for axis in range(slices.shaped.rank) if axis not in own]
    window = [1 if axis in places else n for axis, n in enumerate(sizes_of(e, target))]
    count, depth = product(batch), len(places)
    rest = [size for axis, size in enumerate(window) if axis not in places]
    updates = regroup(e, transpose(e, slices, order), [count, *window], [*batch, *rest])
    listed = elementwise(e, list(places.values()), [depth, *batch], partial(picked, e, 0))
    indices = transpose(e, regroup(e, listed, [depth, count], [depth, *batch]), [1, 0])
    with e.inside(Block([target.shaped.element] * 2)) as body:
        new, old = map(e.val, body.arguments)
        e.op("iree_linalg_ext.yield", [update(old, new).value])
    attributes = {"dimension_map": DenseArray(tuple(places)), "unique_indices": IntegerAttr(0, I1)}
    operands = [updates, indices, [], target]
    return e.op("iree_linalg_ext.scatter", operands, [target.type], attributes, [body]).result  # type: ignore[arg-type]


def true_places(e: Emitter, mask: Value) -> Value:
    """The positions at which a tensor of i1 holds, one to a row, in row-major order."""
    rank = mask.shaped.rank
    total = reduce(e, mask, range(rank), SUM, I64, lambda x: x.to(I64, unsigned=True))
    places = empty(e, I64, [element_at(e, total, []).to(INDEX), rank])
    result, row = e.var(e.val(places)), e.var(0)
    for position in nest(e, sizes_of(e, mask), [result, row]):
        for _ in e.when(element_at(e, mask, position), [result, row]):
            for axis, index in enumerate(position):
                set_element(e, result, [row, axis], index.to(I64))
            row.set(row + 1)
    return result.value
