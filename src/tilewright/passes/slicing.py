"""Computes only the slice that is taken of a broadcast, or of another op that enlarges its inputs.

    %t = generic (i, j) -> x[j]                     %part = extract_slice %x[8] [4]
    %s = extract_slice %t[0, 8] [2, 4]      ->      %s = generic (i, j) -> part[j]

It runs after the guards are in place, so the slice is known to be inside.
"""

from __future__ import annotations

from tilewright.affine import AffineMap
from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic, inline
from tilewright.build.indices import counter
from tilewright.build.tensors import empty_of
from tilewright.build.values import Val
from tilewright.dialects import views
from tilewright.dialects.structured import PARALLEL, Structured, is_array, structured
from tilewright.ir import Operation, Value
from tilewright.passes.fuse import reshapes
from tilewright.passes.fuse.common import TensorRewrites, Values

_REWRITES = TensorRewrites(reshapes.SIZES)


def narrow_broadcasts(module: Operation) -> None:
    """Take a slice of a broadcast from the broadcast's inputs."""
    if any(op.name == "tensor.extract_slice" and _enlarger(op) for op in module.walk()):
        _REWRITES.apply(module)


def _enlarger(slice: Operation) -> Structured | None:
    op = slice["source"].op
    view = structured(op) if op and op.name.startswith("linalg.") else None
    if view is None or not bodies.is_elementwise(view) or not bodies.is_plain(view.body):
        return None
    loops = [map.positions for map in view.maps[:-1]]
    return view if all(x is not None and len(x) < view.num_loops for x in loops) else None


@_REWRITES.on("tensor.extract_slice")
def _narrow(_: object, op: Operation) -> Values:
    view = _enlarger(op)
    if view is None or not view.op.is_pure:
        return None
    if any(user.name == "tensor.insert_slice" for user in view.op.result.users):
        return None  # the whole is needed, and the slice may be updated in its place
    is_private = len(view.op.result.users) == 1 and view.op.block is op.block
    if not (is_private or bodies.is_copy(view) or bodies.is_fill(view)):
        return None  # its work would be repeated
    e, cut, type = Emitter.before(op), views.Slice.of(op), op.result.shaped
    kept = views.kept_axes(views.known_entries(cut.sizes), type.shape) or []
    axes = {loop: axis for axis, loop in enumerate(view.maps[-1].positions or ())}

    def narrowed(value: Value, map: AffineMap) -> tuple[Value, AffineMap]:
        own = [axes[loop] for loop in map.positions or ()]
        left = [axis for axis in own if axis in kept]
        if is_array(value) and own:
            parts = ([each[axis] for axis in own] for each in (cut.offsets, cut.sizes, cut.strides))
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
