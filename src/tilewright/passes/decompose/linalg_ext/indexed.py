"""Gathers become generics. Scatters become loops, which apply their updates in order."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import AffineMap
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.indices import counters
from tilewright.build.scatters import has_wide_windows, nest
from tilewright.build.tensors import tensor_type
from tilewright.build.values import Condition, Index, Val, Var, every, reinterpret
from tilewright.dialects import views
from tilewright.dialects.linalg_ext import indexed
from tilewright.dialects.linalg_ext.indexed import Indexed
from tilewright.ir import Operation, Value
from tilewright.ir.types import I1, INDEX, IntegerType, TensorType
from tilewright.passes.decompose import elements
from tilewright.passes.decompose.elements import carried, read
from tilewright.passes.decompose.table import on


def _starts(e: Emitter, found: Indexed, batch: Sequence[Val]) -> list[Val]:
    element = found.indices.shaped.element
    signless = IntegerType(element.width) if isinstance(element, IntegerType) else element
    columns = [[n] for n in range(len(found.dimension_map))] if found.lists_indices else [[]]
    starts = (reinterpret(read(e, found.indices, [*batch, *c]), signless) for c in columns)
    return [start.to(INDEX, found.is_unsigned) for start in starts]


def _is_active(e: Emitter, found: Indexed, batch: Sequence[Val]) -> Condition:
    return True if found.mask is None else read(e, found.mask, batch).to(I1)


@on(indexed.GATHER)
def _gather(e: Emitter, op: Operation) -> Sequence[Value]:
    elements.require_sizes(e, op)
    found = Indexed.of(op)

    def body(old: Val) -> Val:
        position = counters(e, found.slices.shaped.rank)
        batch, inside = position[: found.batch_rank], position[found.batch_rank :]
        at = found.position(_starts(e, found, batch), inside)
        is_active = _is_active(e, found, batch)
        return elements.only_if(e, is_active, lambda: read(e, found.table, at), old)

    return elements.results_of(compute(e, [], found.slices, body))


@on(*indexed.SCATTERS)
def _scatter(e: Emitter, op: Operation) -> Sequence[Value]:
    elements.require_sizes(e, op)
    found = Indexed.of(op)
    table, sizes = e.var(e.val(found.table)), e.sizes(found.slices)
    window = sizes[found.batch_rank :]
    is_wide = isinstance(table.type, TensorType) and has_wide_windows(op, window)
    for batch in nest(e, sizes[: found.batch_rank], carried(table)):
        is_active = every(_is_active(e, found, batch), *(size > 0 for size in window))
        for _ in e.when(is_active, carried(table)):
            starts = _starts(e, found, batch)
            for as_whole in e.branches(is_wide, carried(table)):
                update = _update_window if as_whole else _update_elements
                update(e, op, table, batch, starts, window)
    return elements.results_of(table.value)


def _update_elements(
    e: Emitter,
    op: Operation,
    table: Var,
    batch: Sequence[Val],
    starts: Sequence[Val],
    window: Sequence[Index],
) -> None:
    found = Indexed.of(op)
    for inside in nest(e, window, carried(table)):
        at = found.position(starts, inside)
        pair = read(e, found.slices, [*batch, *inside]), read(e, table.value, at)
        elements.write(e, elements.call(e, op.body, *pair)[0], table, at)


def _update_window(
    e: Emitter,
    op: Operation,
    table: Var,
    batch: Sequence[Val],
    starts: Sequence[Val],
    window: Sequence[Index],
) -> None:
    found = Indexed.of(op)

    def slice_at(offsets: Sequence[Index]) -> tuple[views.Slice, TensorType]:
        sizes = [*[1] * (len(offsets) - len(window)), *window]
        slice = views.Slice(e.mixed(offsets), e.mixed(sizes), [1] * len(sizes))
        return slice, tensor_type(found.table.shaped.element, window)

    def extract(tensor: Value, offsets: Sequence[Index]) -> Value:
        slice, type = slice_at(offsets)
        groups, attributes = slice.encode()
        return e.op("tensor.extract_slice", [tensor, *groups], [type], attributes).result

    corner = found.position(starts, [0] * len(window))
    for axis, (index, size) in enumerate(zip(corner, e.sizes(table.value))):
        message = f"index {{}} is out of bounds for dimension {axis} of size {{}}"
        e.require(e.like(index).compare("ult", size), message, index, size)
    new = extract(found.slices, [*batch, *[0] * len(window)])
    if op.body.first is not op.body.last or op.body.terminator.operands != (op.body.arguments[0],):
        maps = [AffineMap.identity(len(window))] * 2
        old = extract(table.value, corner)
        new = compute(e, [new], old, lambda *pair: elements.call(e, op.body, *pair)[0], maps)
    groups, attributes = slice_at(corner)[0].encode()
    table.set(e.make("tensor.insert_slice", [new, table, *groups], table.type, **attributes))


@on(indexed.MAP_LOAD)
def _map_load(e: Emitter, op: Operation) -> Sequence[Value]:
    source, output = op.operands
    sizes = e.sizes(source)

    def body(unused: Val) -> Val:
        *at, padding = elements.call(e, op.body, *counters(e, output.shaped.rank))
        inside = every(*(index.compare("ult", size) for index, size in zip(at, sizes)))
        return elements.only_if(e, inside, lambda: read(e, source, at), padding)

    return elements.results_of(compute(e, [], output, body))


@on(indexed.MAP_STORE)
def _map_store(e: Emitter, op: Operation) -> Sequence[Value]:
    input, output = elements.as_tensor(e, op["input"]), e.var(e.val(op["output"]))
    for position in nest(e, e.sizes(input), carried(output)):
        *at, is_active = elements.call(e, op.body, *position)
        for _ in e.when(is_active, carried(output)):
            elements.write(e, read(e, input, position), output, at)
    return elements.results_of(output.value)
