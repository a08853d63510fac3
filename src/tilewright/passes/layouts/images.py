"""Which tensors are images, and which of their axes count pixels.

The axes along which a window slides do, and the batch, and then all that share a loop with those.
This is only a guess at what is worth trying: any order of axes gives the same values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import filterfalse

from tilewright.build import bodies
from tilewright.build.contractions import factors, reuses_factors, slides
from tilewright.build.emitter import Emitter
from tilewright.build.shapes import regroup
from tilewright.dialects import views
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Operation, Value
from tilewright.ir.types import TensorType
from tilewright.passes.fuse import common
from tilewright.passes.fuse.chains import RESHAPES, reshapes_behind

Order = tuple[int, ...]
"""The old axis behind each new one."""

Access = tuple[Value, list[frozenset[int]]]
"""A tensor, and the loops that move along each of its axes."""


def flexible(op: Operation) -> Structured | None:
    """The op's view, if any order of its operands' axes would do."""
    view = common.movable(op)
    if view is None or any(map.linear() is None for map in view.maps):
        return None
    is_plain = not any(getattr(value.type, "encoding", None) for value in view.operands)
    return view if is_plain and all(x.positions is not None for x in view.output_maps) else None


def is_blank(tensor: Value) -> bool:
    """Whether it is empty or filled, and so can be made anew in any shape."""
    if tensor.made_by("tensor.empty"):
        return True
    view = flexible(tensor.op) if tensor.op else None
    return view is not None and bodies.is_fill(view)


def accesses(view: Structured) -> list[Access]:
    """Of its results, its operands, and the tensors that its body indexes by itself."""
    pairs = [*zip(view.op.results, view.output_maps), *zip(view.operands, view.maps)]
    found = [(v, [x.dims for x in map.results]) for v, map in pairs if is_array(v)]
    for op in view.body:
        if op.name == "tensor.extract":
            found.append(
                (op.operands[0], [bodies.indices_behind(x, view.body) for x in op.operands[1:]])
            )
    return [access for access in found if not is_blank(access[0])]


def sliced(op: Operation) -> list[Value]:
    """The tensors of a slice that keeps all axes, with its result first."""
    if op.name not in ("tensor.extract_slice", "tensor.insert_slice"):
        return []
    tensors = [op.result, *filter(is_array, op.operands)]
    return tensors if len({tensor.shaped.rank for tensor in tensors}) == 1 else []


def reshaped(op: Operation) -> tuple[Value, Value]:
    """The side of a reshape that has fewer axes, and the other."""
    return (op["src"], op.result) if op.name == "tensor.expand_shape" else (op.result, op["src"])


def shorten_reshapes(module: Operation) -> None:
    """A way through a flat shape would hide that the axes at its two ends agree."""
    for op in reversed([op for op in module.walk() if op.name in RESHAPES]):
        steps, shape = reshapes_behind(op.result), op.result.shaped.static_shape
        source = steps[-1]["src"]
        is_plain = not any(getattr(x.type, "encoding", None) for x in (source, op.result))
        if op.result.users and len(steps) > 1 and shape and source.shaped.count and is_plain:
            op.result.replace_uses(regroup(Emitter.before(op), source, shape))
        if op.is_dead:
            op.erase()


def channels_last(module: Operation) -> dict[Value, Order]:
    """For each image that has pixels last, the order that has them first."""
    ops = list(module.walk())
    found = [view for op in ops if (view := flexible(op))]
    pending = [(view.op, loop) for view in found if slides(view) for loop in _pixel_loops(view)]
    neighbours: dict[Hashable, list[tuple[Hashable, list[Hashable]]]] = defaultdict(list)
    for conditions, consequence in _rules(ops, found):
        for condition in conditions:
            neighbours[condition].append((consequence, conditions))
    pixels = _closure(pending, neighbours)
    orders = {}
    for value in (v for op in ops for v in (*op.operands, *op.results)):
        if isinstance(value.type, TensorType) and not value.type.encoding:
            order = sorted(range(value.type.rank), key=lambda axis: (value, axis) not in pixels)
            if order and order[-1] != len(order) - 1 and value.type.shape[order[-1]] != 1:
                orders[value] = tuple(order)
    return orders


def _closure(
    seeds: list[tuple[Operation, int]],
    neighbours: dict[Hashable, list[tuple[Hashable, list[Hashable]]]],
) -> set[Hashable]:
    found, pending = set[Hashable](seeds), list[Hashable](seeds)
    while pending:
        for consequence, conditions in neighbours[pending.pop()]:
            if consequence not in found and found.issuperset(conditions):
                found.add(consequence)
                pending.append(consequence)
    return found


def _pixel_loops(view: Structured) -> frozenset[int]:
    kept = view.maps[-1].dims
    windows = (x.dims for map in view.maps for x in map.results if x.dims - kept)
    sliding = kept & frozenset[int]().union(*windows)
    filters = [factor for factor in factors(view) or () if not factor.loops & sliding]
    return kept - filters[0].loops if filters else sliding


def _rules(
    ops: list[Operation], found: list[Structured]
) -> Iterator[tuple[list[Hashable], Hashable]]:
    """If all of the first count pixels, so does the second. Each is an axis or a loop."""

    def both(a: Hashable, b: Hashable) -> Iterator[tuple[list[Hashable], Hashable]]:
        yield from (([a], b), ([b], a))

    for view in found:
        kept = view.maps[-1].dims if slides(view) or reuses_factors(view) else None
        for value, axes in accesses(view):
            for axis, loops in enumerate(axes):
                if len(own := loops if kept is None else loops & kept) == 1:
                    yield from both((value, axis), (view.op, min(own)))
    for op in ops:
        for tensor in filterfalse(is_blank, sliced(op)[1:]):
            for axis in range(tensor.shaped.rank):
                yield from both((op.result, axis), (tensor, axis))
        if op.name in RESHAPES:
            coarse, fine = reshaped(op)
            for axis, group in enumerate(views.reassociation(op)):
                yield [(fine, n) for n in group if fine.shaped.shape[n] != 1], (coarse, axis)
                for n in group:
                    yield [(coarse, axis)], (fine, n)
