"""Reading and writing at places that tensors give. A negative one counts from the end."""

from __future__ import annotations

from tilewright.build import gathers, scatters
from tilewright.build.elementwise import loops, mapped
from tilewright.build.indices import counter
from tilewright.build.reductions import PRODUCT, SUM, extreme
from tilewright.build.shapes import replaced
from tilewright.build.tensors import element_at
from tilewright.build.values import Val
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import BOOL, INT64, DType
from tilewright.importers.onnx.ops.shapes import piece
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor, is_number
from tilewright.ir import Value
from tilewright.ir.types import INDEX


def _places(n: Node, indices: Tensor, size: Size) -> Value:
    return gathers.from_start(n.e, indices.value, n.scope.index(size))


@lowers("Gather")
def _gather(n: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    shape, listed = replaced(x.shape, axis, *indices.shape), indices.listed
    if x.listed is not None and listed is not None and all(map(is_number, listed.flat)):
        if all(-x.shape[axis] <= index < x.shape[axis] for index in listed.flat):
            return Tensor.listing(n.scope, x.listed.take(listed.astype(int), axis), x.dtype)
    elif listed is not None and indices.count == 1 and x.shape[axis] != 1:
        return n.reshape(
            piece(n, x, axis, n.scope.from_start(indices.only(), x.shape[axis]), 1), shape
        )
    places = {axis: _places(n, indices, x.shape[axis])}
    return n.result(
        gathers.gather_slices(n.e, x.value, places, axis, n.sizes(shape)), shape, x.dtype
    )


@lowers("GatherElements")
def _gather_elements(n: Node, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    places = _places(n, indices, x.shape[x.axis(axis)])
    return n.result(
        gathers.gather_elements(n.e, x.value, x.axis(axis), places), indices.shape, x.dtype
    )


def _coordinates(n: Node, x: Tensor, indices: Tensor, first: int) -> dict[int, Value]:
    """By axis from `first` on: the columns of the indices' last axis."""
    if not isinstance(depth := indices.shape[-1], int):
        raise UnsupportedError("the last size of its indices must be fixed")
    columns = (
        n.reshape(piece(n, indices, indices.rank - 1, k, 1), indices.shape[:-1])
        for k in range(depth)
    )
    return {axis: _places(n, column, x.shape[axis]) for axis, column in enumerate(columns, first)}


@lowers("GatherND")
def _gather_nd(n: Node, x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    places, batch = _coordinates(n, x, indices, batch_dims), indices.shape[:-1]
    for axis in range(batch_dims):
        places[axis] = n.tabulate(batch, INT64, lambda *at, axis=axis: at[axis]).value
    shape = [*batch, *x.shape[len(places) :]]
    return n.result(gathers.gather_slices(n.e, x.value, places, 0, n.sizes(shape)), shape, x.dtype)


def _update(reduction: str, dtype: DType) -> scatters.Update:
    if reduction == "none":
        return scatters.overwrite
    if reduction in ("max", "min") or dtype == BOOL:
        largest = reduction in ("max", "add")
        return extreme(numbers.element(dtype), largest, numbers.is_unsigned(dtype)).combine
    return {"add": SUM, "mul": PRODUCT}[reduction].combine


def _mean(n: Node, name: str, x: Tensor, indices: Tensor, updates: Tensor, **axis: int) -> Tensor:
    """Of each element and its updates."""
    ones = [n.full(each.shape, 1, x.dtype) for each in (x, updates)]
    totals = (
        n.op(name, old, indices, new, reduction="add", **axis) for old, new in ((x, updates), ones)
    )
    total, count = totals
    if not numbers.is_float(x.dtype):  # it is rounded down
        total = n.op("Sub", total, n.op("Mod", total, count))
    found: Tensor = n.op("Div", total, count)
    return found


@lowers("ScatterElements Scatter")
def _scatter_elements(
    n: Node, x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if reduction == "mean":
        return _mean(n, "ScatterElements", x, indices, updates, axis=axis)
    axis, source = x.axis(axis), updates.value
    places, update = _places(n, indices, x.shape[axis]), _update(reduction, x.dtype)
    return n.like(
        x,
        scatters.scatter_elements(
            n.e, x.value, axis, places, lambda at: element_at(n.e, source, at), update
        ),
    )


@lowers("ScatterND")
def _scatter_nd(
    n: Node, x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none"
) -> Tensor:
    if updates.count == 0:
        return x
    if reduction == "mean":
        return _mean(n, "ScatterND", x, indices, updates)
    places, batch = _coordinates(n, x, indices, 0), n.sizes(indices.shape[:-1])
    update = _update(reduction, x.dtype)
    return n.like(x, scatters.scatter_slices(n.e, x.value, places, batch, updates.value, 0, update))


@lowers("TensorScatter")
def _tensor_scatter(
    n: Node,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    e, axis = n.e, cache.axis(axis)
    batch, length = [update.shape[0], update.shape[axis]], n.scope.index(cache.shape[axis])
    offsets = starts.value if starts else None

    def position(row: Val, step: Val) -> Val:
        place = step if offsets is None else step + element_at(e, offsets, [row]).to(INDEX)
        return place % length if mode == "circular" else place

    places = {
        0: n.tabulate(batch, INT64, lambda row, _: row).value,
        axis: n.tabulate(batch, INT64, position).value,
    }
    order = [0, axis, *(other for other in range(1, cache.rank) if other != axis)]
    slices = n.op("Transpose", update, perm=order).value
    return n.like(
        cache,
        scatters.scatter_slices(
            e, cache.value, places, n.sizes(batch), slices, 0, scatters.overwrite
        ),
    )


@lowers("OneHot")
def _one_hot(n: Node, indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    e, axis, count = n.e, indices.axis(axis, 1), n.scope.as_size(n.cast(depth, INT64).only())
    shape = [*indices.shape[:axis], count, *indices.shape[axis:]]
    off, on = (piece(n, values, 0, k, 1).scalar() for k in range(2))
    reads = [(_places(n, n.cast(indices, INT64), count), replaced(loops(len(shape)), axis))]
    found = mapped(
        e, reads, n.sizes(shape), lambda i: e.select(i.to(INDEX).eq(counter(e, axis)), on, off)
    )
    return n.result(found, shape, values.dtype)


@lowers("ReverseSequence")
def _reverse(
    n: Node, x: Tensor, lengths: Tensor, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    e, source, counts = n.e, x.value, lengths.value

    def element(*at: Val) -> Val:
        count, time = element_at(e, counts, [at[batch_axis]]).to(INDEX), at[time_axis]
        return element_at(
            e, source, replaced(at, time_axis, e.select(time < count, count - 1 - time, time))
        )

    return n.tabulate(x.shape, x.dtype, element)


@lowers("NonZero")
def _nonzero(n: Node, x: Tensor) -> Tensor:
    places = n.measured(scatters.true_places(n.e, n.cast(x, BOOL).value), INT64)
    found: Tensor = n.op("Transpose", places)
    return found


def where_true(n: Node, mask: Tensor) -> Tensor:
    """The places of a vector."""
    places = _nonzero(n, mask)
    return n.reshape(places, places.shape[1:])


@lowers("Compress")
def _compress(n: Node, x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    return _gather(
        n, n.reshape(x, [x.count]) if axis is None else x, where_true(n, condition), axis or 0
    )
