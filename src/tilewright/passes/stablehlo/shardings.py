"""Rules for Shardy's ops. For ranks they become the shard dialect's, and else they are dropped."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.elementwise import each
from tilewright.build.values import equal
from tilewright.dialects import func
from tilewright.dialects.sdy_shardings import TensorSharding, manual_shardings, shardings
from tilewright.dialects.shard.collectives import reduction_attribute
from tilewright.dialects.shard.manual import MANUAL, MANUAL_YIELD
from tilewright.dialects.stablehlo import rules
from tilewright.dialects.stablehlo.control import TOKEN
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import TensorType
from tilewright.passes.stablehlo import ranks
from tilewright.passes.stablehlo.devices import Devices, is_manual, mesh_of
from tilewright.passes.stablehlo.listed import is_listed
from tilewright.passes.stablehlo.lowering import (
    Lowering,
    lowers,
    result_types,
    tensors_in,
    unsupported,
)


def _split_axes(devices: Devices, op: Operation, s: TensorSharding, x: Value) -> ranks.SplitAxes:
    fits = len(s.dims) == x.shaped.rank
    rules.require(op, fits, f"has a sharding of rank {len(s.dims)} for a '{x.type}'")
    return list(map(devices.grid_axes, s.dims))


def annotation(
    devices: Devices, op: Operation, sharding: TensorSharding, x: Value
) -> ranks.SplitAxes | None:
    """None where the sharding leaves the choice to us, or cannot be said on the grid."""
    if not isinstance(x.type, TensorType) or sharding.mesh.size == 1 or all(sharding.opens):
        return None
    return _split_axes(devices, op, sharding, x) if devices.has(sharding.axes) else None


@lowers("sdy.sharding_constraint sdy.reshard sdy.data_flow_edge sdy.propagation_barrier")
def _constraint(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    """An unreduced tensor stands for its sum, and an annotation would have that taken here. It
    would also gather a dimension that is open."""
    if not e.devices or e.devices.is_manual or "sharding" not in op.attributes or len(tensors) != 1:
        return tensors
    (sharding,), (x,) = shardings(op, op.attributes["sharding"]), tensors
    axes = annotation(e.devices, op, sharding, op.operands[0])
    if (
        axes is None
        or sharding.unreduced
        or any(sharding.opens)
        or (is_listed(x) and not any(axes))
    ):
        return tensors
    taken = ranks.annotated(e, e.devices.grid, x, axes, for_users=True)
    return [ranks.annotated(e, e.devices.grid, taken, axes, for_users=False)]


@lowers("sdy.sharding_group")
def _nothing(e: Lowering, op: Operation, _: Value) -> Sequence[Value]:
    return []


def _side(
    devices: Devices,
    op: Operation,
    given: Sequence[TensorSharding],
    wholes: Sequence[Value],
    parts: Sequence[Value],
) -> list[tuple[ranks.SplitAxes, tuple[int, ...]]]:
    """How each tensor among the operands or the results is split, and its unreduced axes."""
    rules.require(op, len(parts) == len(wholes), f"needs {len(wholes)} values in its body")
    found = []
    for sharding, whole, part in zip(given, wholes, parts):
        if not isinstance(whole.type, TensorType):
            rules.expect_types(op, "a token", [whole, part], [TOKEN] * 2)
            continue
        axes, shape = _split_axes(devices, op, sharding, whole), []
        for size, count in zip(whole.type.shape, (devices.grid.count(a) or 1 for a in axes)):
            fits = size is None or size % count == 0
            rules.require(op, fits, f"cannot divide a size of {size} among {count} devices")
            shape.append(size and size // count)
        rules.expect_types(op, "a shard", [part], [whole.type.with_shape(shape)])
        found.append((axes, devices.grid_axes(sharding.unreduced)))
    return found


def _term(e: Lowering, devices: Devices, x: Value, axes: Sequence[int]) -> Value:
    """One of the terms that add up to `x` along `axes`: the first has it all."""
    if not axes:
        return x
    is_first = equal(ranks.position(e, devices.grid, axes), 0)
    return each(e, x, lambda n: e.select(is_first, n, e.val(e.constant(0, n.type))))


@lowers("sdy.named_computation sdy.manual_computation")
def _computation(e: Lowering, op: Operation, *tensors: Value) -> Sequence[Value]:
    if not is_manual(op):
        return e.call(op.body, tensors)
    if (outer := e.devices) is None:
        raise ranks.needed(op)
    for call in (inner for inner in op.walk() if inner.name in func.CALLS):
        raise unsupported(call, "cannot be inlined, which a manual computation needs")
    grid, (ins, outs) = outer.grid, manual_shardings(op)
    taken = _side(outer, op, ins, op.operands, op.body.arguments)
    given = _side(outer, op, outs, op.results, op.body.terminator.operands)

    def body(parts: Sequence[Value]) -> list[Value]:
        e.devices = outer.inside(mesh_of(op))
        found = e.call(op.body, [_term(e, outer, x, axes) for x, (_, axes) in zip(parts, taken)])
        e.devices, sum = outer, reduction_attribute("sum")
        pairs = zip(found, given)
        return [ranks.collective(e, grid, "all_reduce", x, a, reduction=sum) for x, (_, a) in pairs]

    def along(name: str, key: str, x: Value, split: ranks.SplitAxes) -> Value:
        for dim, axes in enumerate(split):
            x = ranks.collective(e, grid, name, x, axes, **{key: dim})
        return x

    if outer.is_manual:  # the body around this one runs whole along these axes
        parts = body([along("all_slice", "slice_axis", x, s) for x, (s, _) in zip(tensors, taken)])
        return [along("all_gather", "gather_axis", x, s) for x, (s, _) in zip(parts, given)]
    operands = [ranks.annotated(e, grid, x, s, for_users=True) for x, (s, _) in zip(tensors, taken)]
    with e.inside(Block(tensors_in(value.type for value in op.body.arguments))) as block:
        e.op(MANUAL_YIELD, body(block.arguments))
    results = e.op(MANUAL, operands, result_types(op), bodies=[block]).results
    return [ranks.annotated(e, grid, x, s, for_users=False) for x, (s, _) in zip(results, given)]
