"""Rules for the ops that move elements: broadcasts, reshapes, slices and padding."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tilewright.affine import Const, Dim
from tilewright.build import shapes
from tilewright.build.elementwise import full, loops, mapped, tabulate, transpose
from tilewright.build.emitter import Emitter
from tilewright.build.gathers import flip
from tilewright.build.shapes import extract, insert, regroup, replaced
from tilewright.build.tensors import element_at, size_of, sizes_of
from tilewright.build.values import (
    Index,
    Val,
    ceil_div,
    choose,
    either,
    equal,
    known,
    maximum,
    minimum,
    times,
)
from tilewright.dialects.stablehlo.attributes import integer, integers
from tilewright.dialects.stablehlo.rules import is_quantized
from tilewright.dialects.stablehlo.shapes import PADDINGS, RANGES
from tilewright.errors import UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.dtypes import Array
from tilewright.ir.types import I32, I64
from tilewright.passes.stablehlo import listed
from tilewright.passes.stablehlo.listed import indices, is_few, is_listed, listing, scalar
from tilewright.passes.stablehlo.lowering import (
    Lowering,
    is_unsigned,
    lowers,
    result_element,
    result_types,
    signless,
)
from tilewright.passes.stablehlo.scalars import converted


def _rearranged(
    e: Emitter, op: Operation, inputs: Sequence[Value], move: Callable[..., Array]
) -> Value | None:
    """Where the elements are at hand, NumPy moves the scalars about."""
    if not is_few(result_types(op)[0]) or not all(map(is_listed, inputs)):
        return None
    arrays = (
        np.array(listed.elements(e, x), object).reshape(x.shaped.static_shape or ()) for x in inputs
    )
    found = np.asarray(move(*arrays))
    return listing(e, list(found.flat), found.shape)


def result_sizes(e: Emitter, op: Operation, given: Sequence[Value], result: int = 0) -> list[Index]:
    """Those of its type, and where that leaves any open, those in the op's last operand."""
    shape = op.results[result].shaped.shape
    if not given:
        return [size or 0 for size in shape]
    sizes: list[Index] = []
    for size, static in zip(indices(e, op, given, len(op.operands) - 1)[0], shape):
        e.require(size >= 0, "cannot make an axis of size {}", size)
        e.require(static is None or equal(size, static), f"gives size {{}} for {static}", size)
        sizes.append(e.like(size) if static is None else static)
    return sizes


def stretched(
    e: Emitter, x: Value, axes: Sequence[int], sizes: Sequence[Index], fixed: Sequence[int] = ()
) -> Value:
    """Broadcasts `x`, whose axes run along `axes`. An open size may be 1, unless it is `fixed`."""
    if not x.shaped.rank and is_listed(x):
        return full(e, sizes, scalar(e, x))
    own = sizes_of(e, x)
    if all(isinstance(size, int) or n in fixed for n, size in enumerate(own)):
        at = [
            Const(0) if known(n, 1) and not known(sizes[d], 1) else Dim(d)
            for n, d in zip(own, axes)
        ]
        return x if at == loops(len(sizes)) else mapped(e, [(x, at)], sizes, Val.frozen)
    for size, axis in zip(own, axes):
        fits = either(equal(size, 1), equal(size, sizes[axis]))
        e.require(fits, "cannot broadcast size {} to {}", size, sizes[axis])

    def element(*at: Val) -> Val:
        return element_at(e, x, [choose(equal(n, 1), 0, at[d]) for n, d in zip(own, axes)])

    return tabulate(e, sizes, element)


def _is_from_jax(op: Operation) -> bool:
    return any("jax.uses_shape_polymorphism" in holder.attributes for holder in op.ancestors())


@lowers("broadcast_in_dim dynamic_broadcast_in_dim")
def _broadcast_in_dim(e: Lowering, op: Operation, x: Value, *shape: Value) -> Value:
    """JAX stretches only an axis whose size is 1 while tracing."""
    sizes, axes = result_sizes(e, op, shape), integers(op, "broadcast_dimensions")
    if not shape and x.shaped.count == 1:
        found = _rearranged(
            e,
            op,
            [x],
            lambda a: np.broadcast_to(a.reshape(()), op.result.shaped.static_shape or ()),
        )
        if found:
            return found
    fixed = range(len(axes)) if _is_from_jax(op) else integers(op, "known_nonexpanding_dimensions")
    return stretched(e, x, axes, sizes, fixed)


@lowers("broadcast")
def _broadcast(e: Lowering, op: Operation, x: Value) -> Value:
    lead = integers(op, "broadcast_sizes")
    return mapped(e, [(x, loops(x.shaped.rank, len(lead)))], [*lead, *sizes_of(e, x)], Val.frozen)


@lowers("reshape dynamic_reshape")
def _reshape(e: Lowering, op: Operation, x: Value, *shape: Value) -> Value:
    sizes = result_sizes(e, op, shape)
    if x.shaped.count is None or x.shaped.count != op.result.shaped.count:
        return shapes.reshape(e, x, sizes)
    return _rearranged(e, op, [x], lambda a: a.reshape(sizes)) or regroup(e, x, sizes)


@lowers("iota dynamic_iota")
def _iota(e: Lowering, op: Operation, *shape: Value) -> Value:
    axis, to = integer(op, "iota_dimension"), result_element(op)
    return tabulate(e, result_sizes(e, op, shape), lambda *at: converted(at[axis].to(I64), to))


@lowers("transpose")
def _transpose(e: Lowering, op: Operation, x: Value) -> Value:
    return transpose(e, x, integers(op, "permutation"))


@lowers("reverse")
def _reverse(e: Lowering, op: Operation, x: Value) -> Value:
    return flip(e, x, integers(op, "dimensions"))


@lowers("concatenate")
def _concatenate(e: Lowering, op: Operation, *parts: Value) -> Value:
    axis = integer(op, "dimension")
    found = _rearranged(e, op, parts, lambda *arrays: np.concatenate(arrays, axis))
    return found or shapes.concatenate(e, parts, axis)


@lowers("get_dimension_size")
def _get_size(e: Lowering, op: Operation, x: Value) -> Value:
    size = size_of(e, x, integer(op, "dimension"))
    e.require(size < 2**31, "cannot hold the size {} in an i32", size)
    if isinstance(size, int):
        return listing(e, [e.const(size, I32)])
    return listing(e, [e.make("arith.index_cast", [size], I32, **{listed.IS_SIZE: UNIT})])


@lowers("set_dimension_size")
def _set_size(e: Lowering, op: Operation, x: Value, size: Value) -> Value:
    sizes = replaced(
        sizes_of(e, x), integer(op, "dimension"), e.like(indices(e, op, [size], 1)[0][0])
    )
    return extract(e, x, [0] * len(sizes), sizes)


@lowers("slice")
def _slice(e: Lowering, op: Operation, x: Value) -> Value:
    starts, limits, steps = (integers(op, name) for name in RANGES)
    found = _rearranged(e, op, [x], lambda a: a[tuple(map(slice, starts, limits, steps))])
    sizes = [ceil_div(limit - start, step) for start, limit, step in zip(starts, limits, steps)]
    return found or extract(e, x, starts, sizes, steps)


def clamped(start: Index, size: Index, limit: Index) -> Index:
    """The nearest start at which a slice of `size` lies inside an axis."""
    return maximum(minimum(start, limit - size), 0)


@lowers("real_dynamic_slice")
def _real_dynamic_slice(e: Lowering, op: Operation, x: Value, *ranges: Value) -> Value:
    starts, limits, steps = indices(e, op, ranges, 1)
    sizes: list[Index] = []
    for start, limit, step, static in zip(starts, limits, steps, op.result.shaped.shape):
        e.require(step > 0, "cannot step by {}", step)
        e.require(limit >= start, "cannot take {}:{}", start, limit)
        size = ceil_div(e.like(limit - start), maximum(step, 1))
        e.require(static is None or equal(size, static), f"gives size {{}} for {static}", size)
        sizes.append(size if static is None else static)
    return extract(e, x, starts, sizes, [maximum(step, 1) for step in steps])


@lowers("dynamic_slice")
def _dynamic_slice(e: Lowering, op: Operation, x: Value, *starts: Value) -> Value:
    sizes, given = integers(op, "slice_sizes"), [n for (n,) in indices(e, op, starts, 1)]
    return extract(e, x, list(map(clamped, given, sizes, sizes_of(e, x))), sizes)


@lowers("dynamic_update_slice")
def _dynamic_update_slice(
    e: Lowering, op: Operation, x: Value, part: Value, *starts: Value
) -> Value:
    given = [n for (n,) in indices(e, op, starts, 2)]
    if part.shaped.count == 0:
        return x
    return insert(e, part, x, list(map(clamped, given, sizes_of(e, part), sizes_of(e, x))))


def dilated(size: Index, step: Index) -> Index:
    """How far so many elements reach, `step` apart."""
    return size if known(step, 1) else size + times(maximum(size - 1, 0), step - 1)


def padded(
    e: Emitter,
    x: Value,
    filler: Val,
    low: Sequence[Index],
    high: Sequence[Index],
    steps: Sequence[Index],
) -> Value:
    """The elements lie `steps` apart. A negative padding cuts elements off."""
    spread = list(map(dilated, sizes_of(e, x), steps))
    before, after = ([maximum(n, 0) for n in side] for side in (low, high))
    if not all(known(n, 0) for n in (*before, *after)) or not all(known(n, 1) for n in steps):
        whole = full(e, [a + size + b for a, size, b in zip(before, spread, after)], filler)
        x = whole if x.shaped.count == 0 else insert(e, x, whole, before, steps)
    if all(isinstance(n, int) and n >= 0 for n in (*low, *high)):
        return x
    sizes = [maximum(a + size + b, 0) for a, size, b in zip(low, spread, high)]
    starts = [clamped(0 - n, size, limit) for n, size, limit in zip(low, sizes, sizes_of(e, x))]
    return extract(e, x, starts, sizes)


@lowers("pad dynamic_pad")
def _pad(e: Lowering, op: Operation, x: Value, filler: Value, *given: Value) -> Value:
    low, high, interior = indices(e, op, given, 2) or [
        list(integers(op, name)) for name in PADDINGS
    ]
    for n in interior:
        e.require(n >= 0, "cannot put {} elements between others", n)
    steps = [maximum(n, 0) + 1 for n in interior]
    for before, size, after in zip(low, map(dilated, sizes_of(e, x), steps), high):
        e.require(before + size + after >= 0, "cannot cut more than all {} elements off", size)
    return padded(e, x, scalar(e, filler), low, high, steps)


def widened(e: Emitter, x: Value, given: Value, result: Value) -> Value:
    """`x` stands for the operand `given`, whose elements a region takes in the result's type."""
    to, elements = signless(result.shaped.element), {v.shaped.element for v in (given, result)}
    if len(elements) > 1 and any(map(is_quantized, elements)):
        raise UnsupportedError("its region has another quantized type than its operands")
    if x.shaped.element == to:
        return x
    return listed.pointwise(e, [x], lambda x: converted(x, to, is_unsigned(given.shaped.element)))
