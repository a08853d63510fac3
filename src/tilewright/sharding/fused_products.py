"""Cuts a product whose result is only ever sliced into one product for each slice.

    %qkv = matmul %x, %w                     %q = matmul %x, %w[:, 0:768]
    %q = %qkv[:, 0:768]                ->    %k = matmul %x, %w[:, 768:1536]
    %k = %qkv[:, 768:1536]

Each of those can be split by heads, which no split of the fused weight would give. Once the ranks
have their parts, `stack-products` joins them again.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import pairwise

from tilewright.affine import Dim
from tilewright.build import bodies
from tilewright.build.contractions import reuses_factors
from tilewright.build.emitter import Emitter
from tilewright.build.shapes import expand, extract
from tilewright.build.tensors import cast, empty_of, size_of, sizes_of
from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.structured import Structured, structured
from tilewright.ir import Operation, Value
from tilewright.ir.builder import Operands
from tilewright.sharding.estimates import is_constant, weights_among
from tilewright.sharding.graph import ops_of
from tilewright.sharding.plan import is_blank
from tilewright.sharding.rules import is_tensor, tensors


def cut_fused_products(function: Operation) -> None:
    weights = weights_among(ops := list(ops_of(function)), is_constant)
    for value in (value for op in ops for value in tensors(op.results)):
        cuts = [user for user in value.users if user.name != "tensor.dim"]
        axis = _cut_axis(value, cuts)
        if axis is not None and _reaches_product(value, axis, weights):
            _replace(value, axis, cuts)


def _cut_axis(value: Value, cuts: Sequence[Operation]) -> int | None:
    """The one static axis along which all users take ranges that do not overlap."""
    if len(cuts) < 2 or any(op.name != "tensor.extract_slice" for op in cuts):
        return None
    slices, shape = list(map(views.Slice.of, cuts)), value.shaped.shape
    axes = {n for cut in slices for n, size in enumerate(shape) if size not in (None, cut.sizes[n])}
    if len(axes) != 1 or any({*cut.strides} != {1} for cut in slices):
        return None
    (axis,) = axes
    ranges = [(cut.offsets[axis], cut.sizes[axis]) for cut in slices]
    known = sorted((a, n) for a, n in ranges if isinstance(a, int) and isinstance(n, int))
    are_apart = all(a + n <= b for (a, n), (b, _) in pairwise(known))
    return axis if len(known) == len(ranges) and are_apart else None


def _walked(view: Structured, axis: int) -> list[tuple[Value, int | None]] | None:
    """Each operand, with its axis that follows that of the result. None unless all are plain."""
    index = view.maps[-1].results[axis]
    if len(view.outputs) != 1 or not isinstance(index, Dim) or not bodies.is_plain(view.body):
        return None
    if not view.op.name.startswith("linalg.") or bodies.uses_indices(view.body):
        return None
    found = []
    for value, map in zip(view.operands, view.maps):
        own = [n for n, each in enumerate(map.results) if index.position in each.dims]
        if len(own) > 1 or any(map.results[n] != index or not value.shaped.shape[n] for n in own):
            return None
        found.append((value, own[0] if own and is_tensor(value) else None))
    return found


def _before_reshape(value: Value, axis: int) -> tuple[Value, int] | None:
    reshape = value.made_by("tensor.expand_shape")
    groups = list(map(list, views.reassociation(reshape))) if reshape else []
    if reshape and [axis] in groups and reshape["src"].shaped.shape[groups.index([axis])]:
        return reshape["src"], groups.index([axis])
    return None


def _is_private(value: Value) -> bool:
    return sum(user.name != "tensor.dim" for user in value.users) == 1


def _reaches_product(value: Value, axis: int, weights: Collection[Value]) -> bool:
    """Through reshapes, and ops such as the addition of a bias."""
    if source := _before_reshape(value, axis):
        return _is_private(source[0]) and _reaches_product(*source, weights)
    view = structured(value.op) if value.op else None
    if view is None or value in weights or (operands := _walked(view, axis)) is None:
        return False
    cut = [(x, n) for x, n in operands if n is not None and not is_blank(x)]
    others = [(x, n) for x, n in cut if x not in weights]
    if reuses_factors(view):
        return bool(cut) and not others
    return len(others) == 1 and _is_private(others[0][0]) and _reaches_product(*others[0], weights)


def _replace(value: Value, axis: int, cuts: Sequence[Operation]) -> None:
    assert value.op is not None
    e = Emitter.before(value.op)
    for op in cuts:
        cut = views.Slice.of(op)
        start, length = cut.offsets[axis], cut.sizes[axis]
        assert isinstance(start, int) and isinstance(length, int)
        offsets = [0 if n == axis else offset for n, offset in enumerate(cut.offsets)]
        groups, attributes = views.Slice(offsets, cut.sizes, cut.strides).encode()
        operands: Operands = [_part(e, value, axis, start, length), *groups]
        op.replace_with(
            Emitter.before(op).op(op.name, operands, [op.result.type], attributes).results
        )
    for query in list(value.users):
        number = constant_integer(query["index"])
        if number is not None and 0 <= number < value.shaped.rank:
            query.replace_with(e.values([size_of(e, value, number)]))


def _part(e: Emitter, value: Value, axis: int, start: int, length: int) -> Value:
    """A range of one axis, from the earliest tensors that it can be taken of."""
    sizes, op = sizes_of(e, value), value.op
    sizes[axis] = length
    type = value.shaped.with_shape(
        [length if n == axis else s for n, s in enumerate(value.shaped.shape)]
    )
    if op and op.name == "tensor.empty":
        return empty_of(e, type, sizes)
    if op and (source := _before_reshape(value, axis)):
        return cast(
            e, expand(e, _part(e, *source, start, length), views.reassociation(op), sizes), type
        )
    view = structured(op) if op else None
    if op and view and (operands := _walked(view, axis)):
        parts = [x if n is None else _part(e, x, n, start, length) for x, n in operands]
        regions = [op.regions[0].clone({})]
        twin = Operation(op.name, parts, [type], op.attributes, regions, (), op.location)
        return e.insert(twin).result
    return cast(e, extract(e, value, [start * (n == axis) for n in range(len(sizes))], sizes), type)
