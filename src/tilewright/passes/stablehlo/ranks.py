"""Emitting the shard dialect's ops, for a program's devices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.build.elementwise import full
from tilewright.build.emitter import Emitter
from tilewright.build.shapes import regroup
from tilewright.build.tensors import element_at, tensor_type
from tilewright.build.values import Index
from tilewright.dialects import shard
from tilewright.dialects.shard.collectives import EXCHANGE
from tilewright.dialects.shard.layout import Grid
from tilewright.errors import Error, UnsupportedError
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.attributes import UNIT, Attribute, DenseElements, IntegerAttr, SymbolRef
from tilewright.ir.types import INDEX, TensorType
from tilewright.text.format import unmixed

SplitAxes = Sequence[Sequence[int]]


def needed(op: Operation) -> Error:
    advice = "run the program with --ranks N, or pass `comm` to compile"
    return op.error(f"needs several devices; {advice}", UnsupportedError)


def annotated(b: Builder, grid: Grid, x: Value, axes: SplitAxes, for_users: bool) -> Value:
    attributes = {"grid": SymbolRef(grid.name), "split_axes": shard.split_axes_attribute(axes)}
    sharding = b.op("shard.sharding", [[], []], [shard.SHARDING], attributes).result
    flags = {"annotate_for_users": UNIT} if for_users else {}
    return b.op("shard.shard", [x, sharding], [x.type], flags).result


def position(e: Emitter, grid: Grid, axes: Sequence[int] | None = None) -> Index:
    """The rank's number within its group along `axes`, or within the whole grid."""
    found: Index = 0
    for axis in range(len(grid.shape)) if axes is None else axes:
        asked = {"grid": SymbolRef(grid.name), "axes": shard.axes_attribute([axis])}
        found = found * grid.sizes[axis] + e.make("shard.process_multi_index", [], INDEX, **asked)
    return found


def own_entry(e: Emitter, grid: Grid, numbers: Sequence[int]) -> Index:
    """`numbers` has one for each rank."""
    if len(set(numbers)) == 1:
        return numbers[0]
    type = TensorType((len(numbers),), INDEX)
    dense = DenseElements(type, np.array(numbers, np.int64))
    return element_at(e, e.value("arith.constant", [], type, value=dense), [position(e, grid)])


def collective(
    e: Emitter, grid: Grid, name: str, x: Value, axes: Sequence[int], **more: Attribute
) -> Value:
    """Integers in `more` are dimensions."""
    if not x.shaped.rank and name != "all_reduce":  # the others need a dimension
        return regroup(e, collective(e, grid, name, regroup(e, x, [1]), axes, **more), [])
    shape, count = list(x.shaped.shape), grid.count(axes) or 1
    for key, dim in more.items():
        if key in ("slice_axis", "scatter_axis", "split_axis") and (size := shape[dim]):
            shape[dim] = size // count
        if key in ("gather_axis", "concat_axis") and (size := shape[dim]):
            shape[dim] = size * count
    given = {k: IntegerAttr(v, INDEX) if isinstance(v, int) else v for k, v in more.items()}
    given |= {"grid": SymbolRef(grid.name), "grid_axes": shard.axes_attribute(axes)}
    return e.value(f"shard.{name}", [x], x.shaped.with_shape(shape), **given) if axes else x


def exchanged(
    e: Emitter,
    grid: Grid,
    x: Value,
    held: Sequence[Index],
    wanted: Sequence[Index],
    sizes: Sequence[Index],
) -> Value:
    """The box with `sizes` at `wanted`, where each rank's `x` is at `held`. The rest is zeros."""
    zeros = full(e, sizes, e.val(e.constant(0, x.shaped.element)))
    (held_values, held_numbers), (wanted_values, wanted_numbers) = (
        unmixed(e.mixed(starts)) for starts in (held, wanted)
    )
    attributes = {
        "grid": SymbolRef(grid.name),
        "grid_axes": shard.axes_attribute(range(len(grid.shape))),
        "static_held": held_numbers,
        "static_wanted": wanted_numbers,
    }
    type = tensor_type(x.shaped.element, sizes)
    return e.op(EXCHANGE, [x, zeros, held_values, wanted_values], [type], attributes).result
