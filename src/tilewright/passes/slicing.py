"""Computes only the slice that is taken of a broadcast, or of another op that enlarges its inputs.

    %t = generic (i, j) -> x[j]                     %part = extract_slice %x[8] [4]
    %s = extract_slice %t[0, 8] [2, 4]      ->      %s = generic (i, j) -> part[j]

Dequantising enlarges too, so a slice of such weights is taken of the numbers that are stored.
It runs after the guards are in place, so the slice is known to be inside.
"""

from __future__ import annotations

import math

from tilewright.affine import AffineMap, Const, Dim
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic, inline
from tilewright.build.indices import counter
from tilewright.build.shapes import extract, regroup
from tilewright.build.tensors import empty_of
from tilewright.build.values import Index, Val, known
from tilewright.dialects import views
from tilewright.dialects.structured import PARALLEL, Structured, is_array, structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import bit_width
from tilewright.passes.fuse import origins, reshapes
from tilewright.passes.fuse.chains import RESHAPES
from tilewright.passes.fuse.common import TensorRewrites, Values

_REWRITES = TensorRewrites(reshapes.SIZES)


def narrow_broadcasts(module: Operation) -> None:
    """Take a slice of a broadcast from the broadcast's inputs."""
    slices = (op for op in module.walk() if op.name == "tensor.extract_slice")
    if any(_enlarger(op) or _is_dequantised(op["source"]) for op in slices):
        _REWRITES.apply(module)


def _is_dequantised(tensor: Value) -> bool:
    """Or is on its way there."""
    is_made = tensor.shaped.count and origins.cheap_maker(tensor)
    return bool(is_made) and origins.is_unpacked(tensor, max(bit_width(tensor.shaped.element), 32))


def _enlarger(slice: Operation) -> Structured | None:
    op = slice["source"].op
    view = structured(op) if op and op.name.startswith("linalg.") else None
    if view is None or not bodies.is_elementwise(view) or not bodies.is_plain(view.body):
        return None
    loops = [map.positions for map in view.maps[:-1]]
    if all(x is not None and len(x) < view.num_loops for x in loops):
        return view
    is_direct = all(isinstance(x, Dim | Const) for map in view.maps for x in map.results)
    return view if is_direct and _is_dequantised(slice["source"]) else None


@_REWRITES.on("tensor.extract_slice")
def _before_reshape(_: object, op: Operation) -> Values:
    """Where each axis that is cut is the outermost of its group, and the others stay whole."""
    reshape, cut, part = op["source"].made_by(*RESHAPES), views.Slice.of(op), op.result.shaped
    if reshape is None or not part.count or set(cut.strides) != {1}:
        return None
    if not _is_dequantised(op["source"]) or not reshape["src"].shaped.count:
        return None
    e, groups = Emitter.before(op), views.reassociation(reshape)
    old, new = (x.shaped.static_shape or () for x in (reshape["src"], reshape.result))
    is_split, alone = reshape.name == "tensor.expand_shape", [[n] for n in range(len(groups))]
    offsets, sizes = list[Index]([0] * len(old)), list[Index](old)
    for before, after in zip(alone, groups) if is_split else zip(groups, alone):
        axis, *inner = [n for n in after if new[n] != 1] or after
        step, unit = math.prod(new[n] for n in inner), math.prod(old[n] for n in before[1:])
        start, count = e.index(cut.offsets[axis]) * step, e.index(cut.sizes[axis]) * step
        is_aligned = unit == 1 or (known(start % unit, 0) and known(count % unit, 0))
        if any(cut.sizes[n] != new[n] for n in inner) or not is_aligned:
            return None
        offsets[before[0]], sizes[before[0]] = start // unit, count // unit
    return [regroup(e, extract(e, reshape["src"], offsets, sizes), part.static_shape or ())]


@_REWRITES.on("tensor.extract_slice")
def _narrow(_: object, op: Operation) -> Values:
    view = _enlarger(op)
    if view is None or not view.op.is_pure:
        return None
    if any(user.name == "tensor.insert_slice" for user in view.op.result.users):
        return None  # the whole is needed, and the slice may be updated in its place
    is_private = len(view.op.result.users) == 1 and view.op.block is op.block
    is_free = bodies.is_copy(view) or bodies.is_fill(view) or _is_dequantised(op["source"])
    if not (is_private or is_free):
        return None  # its work would be repeated
    e, cut, type = Emitter.before(op), views.Slice.of(op), op.result.shaped
    kept = views.kept_axes(views.known_entries(cut.sizes), type.shape) or []
    axes = {loop: axis for axis, loop in enumerate(view.maps[-1].positions or ())}

    def narrowed(value: Value, map: AffineMap) -> tuple[Value, AffineMap]:
        own = [axes[x.position] if isinstance(x, Dim) else None for x in map.results]
        left = [axis for axis in own if axis is not None and axis in kept]
        if is_array(value) and own:
            fixed = (
                [x.value if isinstance(x, Const) else 0 for x in map.results],
                *[[1] * len(own)] * 2,
            )
            pairs = zip((cut.offsets, cut.sizes, cut.strides), fixed)
            parts = ([n if a is None else each[a] for a, n in zip(own, ns)] for each, ns in pairs)
            groups, attributes = views.Slice(*parts).encode()
            part = value.shaped.with_shape([type.shape[kept.index(axis)] for axis in left])
            value = e.op(op.name, [value, *groups], [part], attributes).result
        return value, AffineMap.of_dims(type.rank, [kept.index(axis) for axis in left])

    def position(loop: int) -> Val:
        offset, stride = (e.index(each[axes[loop]]) for each in (cut.offsets, cut.strides))
        step = counter(e, kept.index(axes[loop])) * stride if axes[loop] in kept else 0
        return e.like(step + offset)

    inputs = list(map(narrowed, view.inputs, view.maps))
    output = empty_of(e, type, [e.index(cut.sizes[axis]) for axis in kept])
    return generic(
        e,
        inputs,
        [(output, AffineMap.identity(type.rank))],
        [PARALLEL] * type.rank,
        lambda *x: inline(e, view.body, x, position),
        [view.op],
    )
