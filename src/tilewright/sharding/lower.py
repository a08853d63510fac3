"""Lowering the shard dialect, on a grid of known shape, to `tilewright.communicate`.

MPI moves data, and combines the numbers that it combines as arith does. All other arithmetic
stays in the program, for the code generator.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.tensors import cast, empty_of, tensor_type
from tilewright.build.values import Index, Val, equal, maximum, minimum
from tilewright.dialects import func, shard
from tilewright.dialects.shard.collectives import (
    COMMUNICATE,
    EXCHANGE,
    combiner_of,
    grid_axes,
    reduction_kind,
)
from tilewright.dialects.shard.layout import Grid, Sharding, Split, block
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseArray
from tilewright.ir.types import F32, F64, I8, I16, I32, I64, INDEX, FloatType, MemRefType, Type
from tilewright.passes.guards import within
from tilewright.sharding.drop import drop_shardings
from tilewright.sharding.local import LocalEmitter, Span
from tilewright.sharding.reductions import gathered_and_folded
from tilewright.text.format import mixed

Lowering = Callable[[LocalEmitter, Operation], Sequence[Value]]
_LOWERINGS: dict[str, Lowering] = {}


def lower_collectives(module: Operation) -> None:
    """Replace the ops of the shard dialect by calls of the MPI runtime."""
    drop_shardings(module)
    for function in func.functions(module).values():
        while ops := [op for op in function.walk() if op.name in _LOWERINGS]:
            for op in ops:
                e = LocalEmitter(function.body, Grid.of(_names_grid(op)))
                e.block, e.anchor, e.location = op.block or e.block, op, op.location
                op.replace_with(_LOWERINGS[op.name](e, op))
        _ask_rank_once(function)
    drop_shardings(module)


def _names_grid(op: Operation) -> Operation:
    if op.name != "shard.shard_shape":
        return op
    if (source := op["sharding"].made_by("shard.sharding")) is None:
        raise op.error("needs the result of a 'shard.sharding'", UnsupportedError)
    return source


def _on(*names: str) -> Callable[[Lowering], Lowering]:
    def add(lowering: Lowering) -> Lowering:
        _LOWERINGS.update({n if "." in n else f"shard.{n}": lowering for n in names})
        return lowering

    return add


def _communicate(
    e: Emitter,
    grid: Grid,
    kind: str,
    axes: Sequence[int],
    dest: Value,
    source: Value | None = None,
    numbers: Sequence[Index] = (),
) -> Value:
    attributes = {"kind": kind, "shape": DenseArray(grid.sizes), "axes": DenseArray(tuple(axes))}
    types = [] if isinstance(dest.type, MemRefType) else [dest.type]
    op = e.op(COMMUNICATE, [dest, [source] if source else [], e.values(numbers)], types, attributes)
    return op.result if types else dest


def _ask_rank_once(function: Operation) -> None:
    """At the function's start, so that no kernel has to call out."""
    queries = [op for op in function.walk() if op.name == "shard.process_linear_index"]
    if queries:
        e = Emitter(function.body, function.body.first, queries[0].location)
        box = _communicate(
            e, Grid.of(queries[0]), "rank", (), empty_of(e, tensor_type(INDEX, []), [])
        )
        rank = e.value("tensor.extract", [box], INDEX)
        for op in queries:
            op.replace_with([rank])


@_on("grid_shape")
def _grid_shape(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    return e.values(e.grid.sizes[axis] for axis in shard.queried_axes(op))


@_on("process_multi_index")
def _multi_index(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    rank, sizes = (
        e.make("shard.process_linear_index", [], INDEX, grid=op.attributes["grid"]),
        e.grid.sizes,
    )
    axes = shard.queried_axes(op)
    return e.values(rank // e.count(range(a + 1, len(sizes))) % sizes[a] for a in axes)


def _position(e: LocalEmitter, indices: Sequence[Index], axes: Sequence[int]) -> Index:
    position: Index = 0
    for index, axis in zip(indices, axes):
        size = e.grid.sizes[axis]
        e.require(
            within(index, size), f"index {{}} is outside grid axis {axis} of size {size}", index
        )
        position = position * size + index
    return position


@_on("neighbors_linear_indices")
def _neighbors(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    device, axes = list(map(e.index, op.operands)), op.attributes["split_axes"].values
    own, found = _position(e, device, range(len(device))), []
    position = _position(e, [device[axis] for axis in axes], axes)
    for step in (-1, 1):
        rest, rank = position + step, own
        exists = within(rest, e.count(axes))
        for axis in reversed(axes):
            rest, index = rest // e.grid.sizes[axis], rest % e.grid.sizes[axis]
            rank = rank + (index - device[axis]) * e.count(range(axis + 1, len(device)))
        found.append(e.select(exists, rank, -1))
    return e.values(found)


@_on("shard_shape")
def _shard_shape(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    sizes, device = (list(map(e.index, mixed(op, f"{n}_dynamic", n))) for n in ("dims", "device"))
    if len(device) != len(e.grid.shape):
        raise op.error(f"needs {len(e.grid.shape)} indices for the device, but got {len(device)}")
    _position(e, device, range(len(device)))
    lengths: list[Index] = []
    for size, split in zip(sizes, Sharding.of(_names_grid(op), len(sizes)).dims):
        _, length = block(size, [(device[a], e.grid.sizes[a]) for a in split.axes], maximum)
        position = _position(e, [device[axis] for axis in split.axes], split.axes)
        for i, (start, stop) in enumerate(zip(split.offsets or (), (split.offsets or ())[1:])):
            length = e.select(equal(position, i), stop - start, length)
        lengths.append(length + sum(split.halo))
    return e.values(lengths)


def _dim(op: Operation, name: str) -> int:
    return int(op.attributes[name].value)


def _peer(e: LocalEmitter, op: Operation, name: str) -> Index:
    return _position(e, list(map(e.index, mixed(op, f"{name}_dynamic", name))), grid_axes(op))


def _divided(e: LocalEmitter, op: Operation, sizes: Sequence[Index], dim: int) -> list[Span]:
    mine = e.owned(sizes[dim], Split(grid_axes(op)))
    return [mine if d == dim else Span(0, size) for d, size in enumerate(sizes)]


def _moved(
    e: LocalEmitter,
    op: Operation,
    kind: str,
    lengths: Sequence[Index],
    numbers: Sequence[Index],
    zeroed: bool = False,
) -> Sequence[Value]:
    element = op.result.shaped.element
    dest = e.empty(element, lengths, e.constant(0, element) if zeroed else None)
    value = _communicate(e, e.grid, kind, grid_axes(op), dest, op["input"], numbers)
    return [cast(e, value, op.result.shaped)]


@_on("all_slice")
def _all_slice(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    spans = _divided(e, op, e.sizes(op["input"]), _dim(op, "slice_axis"))
    return [cast(e, e.extract(op["input"], spans), op.result.shaped)]


@_on("all_gather", "gather", "all_to_all")
def _join(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    """The last number tells the runtime whether it must ask each rank for its length."""
    kind, lengths = op.name.removeprefix("shard."), e.sizes(op["input"])
    dim = _dim(op, "concat_axis" if kind == "all_to_all" else "gather_axis")
    is_uneven, numbers = isinstance(lengths[dim], Val), list[Index]([dim])
    whole = op.result.shaped.shape[dim]
    if kind == "all_to_all":
        numbers.append(divided := _dim(op, "split_axis"))
        lengths = [span.length for span in _divided(e, op, lengths, divided)]
        if divided == dim:
            is_uneven, whole = False, None
    elif kind == "gather":
        numbers.append(_peer(e, op, "root"))
    axes = grid_axes(op)
    if whole is not None:  # which saves an all_reduce; the runtime checks it
        lengths[dim] = whole
    else:
        lengths[dim] = e.total(lengths[dim], axes) if is_uneven else lengths[dim] * e.count(axes)
    return _moved(e, op, kind, lengths, [*numbers, int(is_uneven)], zeroed=kind == "gather")


@_on("scatter")
def _scatter(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    dim = _dim(op, "scatter_axis")
    lengths = [span.length for span in _divided(e, op, e.sizes(op["input"]), dim)]
    return _moved(e, op, "scatter", lengths, [dim, _peer(e, op, "root")])


@_on("shift")
def _shift(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    numbers = [_dim(op, "offset"), int("rotate" in op.attributes)]
    element, axes = op.result.shaped.element, [_dim(op, "shift_axis")]
    zeros = e.empty(element, e.sizes(op["input"]), e.constant(0, element))
    value = _communicate(e, e.grid, "shift", axes, zeros, op["input"], numbers)
    return [cast(e, value, op.result.shaped)]


@_on("broadcast", "send", "recv")
def _with_peer(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    name = next((n for n in ("root", "destination", "source") if n in op.attributes), None)
    kind, peer = op.name.removeprefix("shard."), _peer(e, op, name) if name else -1
    value = _communicate(e, e.grid, kind, grid_axes(op), op["input"], None, [peer])
    return [cast(e, value, op.result.shaped)]


@_on("update_halo")
def _update_halo(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    value, given = op["destination"], mixed(op, "halo_sizes")
    halos = [n if isinstance(n, int) else e.val(n).to(INDEX) for n in given]
    splits = [(dim, axes) for dim, axes in enumerate(shard.split_axes(op)) if axes]
    for (dim, axes), low, high in zip(splits, halos[::2], halos[1::2]):
        size = e.sizes(value)[dim]
        for holds in (minimum(low, high) >= 0, size - low - high >= maximum(low, high)):
            e.require(holds, "cannot fill halos of {} and {} in a size of {}", low, high, size)
        value = _communicate(e, e.grid, "halo", axes, value, None, [dim, low, high])
    return [value]


@_on(EXCHANGE)
def _exchange(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    starts = [e.index(start) for name in ("held", "wanted") for start in mixed(op, name)]
    return [_communicate(e, e.grid, "exchange", grid_axes(op), op["dest"], op["input"], starts)]


def _mapped(e: LocalEmitter, value: Value, element: Type, f: Callable[[Val], Val]) -> Value:
    output = empty_of(e, value.shaped.with_element(element), e.sizes(value))
    return compute(e, [value], output, lambda x, _: f(x).to(element))


@_on("all_reduce", "reduce", "reduce_scatter")
def _reduce(e: LocalEmitter, op: Operation) -> Sequence[Value]:
    value, result, kind, axes = op["input"], op.result.shaped, reduction_kind(op), grid_axes(op)
    if (combiner := combiner_of(kind, result.element)) is None:
        raise op.error(f"cannot take the {kind} reduction of {result.element}", UnsupportedError)
    is_float, is_memref = isinstance(result.element, FloatType), isinstance(result, MemRefType)
    wide = F32 if is_float and result.element != F64 else result.element
    is_native = combiner in ("addf", "mulf") or wide in (I8, I16, I32, I64, INDEX)
    if is_memref and not is_native:
        raise op.error(f"cannot take the {kind} of a memref of {result.element}", UnsupportedError)
    if is_memref or value.shaped.element != wide:
        value = _mapped(e, value, wide, lambda x: x)
    dim = _dim(op, "scatter_axis") if op.name == "shard.reduce_scatter" else None
    spans = None if dim is None else _divided(e, op, e.sizes(value), dim)
    if not is_native:
        value = gathered_and_folded(e, value, axes, combiner)
        value = e.extract(value, spans) if spans else value
    elif spans and dim is not None:
        dest = e.empty(wide, [span.length for span in spans])
        value = _communicate(e, e.grid, f"reduce_scatter {combiner}", axes, dest, value, [dim])
    else:
        value = _communicate(e, e.grid, f"all_reduce {combiner}", axes, value)
    if kind == "average":
        divide, count = "arith.divf" if is_float else "arith.divsi", e.count(axes)
        value = _mapped(e, value, result.element, lambda x: e.apply(divide, x, count))
    elif wide != result.element:
        value = _mapped(e, value, result.element, lambda x: x)
    if is_memref and value.type != result:
        return [e.value("memref.cast", [value], result)]
    return [cast(e, value, result)]
