"""Rewrites of the shard dialect: collectives of one rank, and shardings that say nothing new."""

from __future__ import annotations

import itertools
from collections.abc import Hashable

from tilewright.dialects import func, shard
from tilewright.dialects.common import constant_integer
from tilewright.dialects.shard.collectives import grid_axes
from tilewright.ir import Builder, Operation, Rewrites, Value
from tilewright.ir.rewriter import IN_PLACE
from tilewright.ir.types import TensorType
from tilewright.passes.canonicalize.common import Values
from tilewright.text.format import mixed, unmixed

REWRITES = Rewrites()

_OFFSETS, _HALOS = "sharded_dims_offsets", "halo_sizes"


@REWRITES.on(
    "shard.all_gather",
    "shard.all_reduce",
    "shard.all_slice",
    "shard.all_to_all",
    "shard.broadcast",
    "shard.gather",
    "shard.reduce",
    "shard.reduce_scatter",
    "shard.scatter",
)
def group_of_one(b: Builder, op: Operation) -> Values:
    """Not for a memref: the result is a copy, which later writes tell from the operand."""
    source = op["input"]
    is_same = source.type == op.result.type and isinstance(source.type, TensorType)
    return [source] if is_same and not grid_axes(op) else None


@REWRITES.on("shard.send", "shard.recv")
def unanswered_message_to_self(b: Builder, op: Operation) -> Values:
    """A rank that receives its own message gets what it sent, so such a pair must stay."""
    if (values := group_of_one(b, op)) is None:
        return None
    function = op
    while function.parent and function.name not in func.FUNCTIONS:
        function = function.parent
    module = function.parent or function
    scope = module if any(other.name in func.CALLS for other in module.walk()) else function
    partner = "shard.recv" if op.name == "shard.send" else "shard.send"
    return None if any(other.name == partner for other in scope.walk()) else values


def _entries(sharding: Operation, name: str) -> list[Value | int]:
    return list(mixed(sharding, f"dynamic_{name}", f"static_{name}"))


def _folded(item: Value | int) -> Value | int:
    known = constant_integer(item)
    return item if known is None or known < 0 else known


def _are_default(sharding: Operation, offsets: list[Value | int]) -> bool:
    """Whether they give equal shards, also of the sizes that any `shard_shape` asks about."""
    numbers = [offset for offset in offsets if isinstance(offset, int)]
    steps = {stop - start for start, stop in itertools.pairwise(numbers)}
    if len(numbers) < max(len(offsets), 3) or len(steps) > 1:
        return False
    return all(
        (0, size) == (numbers[0], numbers[-1])
        for user in sharding.result.users
        if user.name == "shard.shard_shape"
        for size, axes in zip(user.attributes["dims"].values, shard.split_axes(sharding))
        if axes
    )


@REWRITES.on("shard.sharding")
def plain_sharding(b: Builder, op: Operation) -> Values:
    """Moves constants into the op, and drops halos of zero and offsets of equal shards."""
    old = [_entries(op, name) for name in (_OFFSETS, _HALOS)]
    offsets, halos = ([_folded(item) for item in items] for items in old)
    if not shard.are_ascending(op, unmixed(offsets)[1].values):
        return None
    if _are_default(op, offsets):
        offsets = []
    if all(size == 0 for size in halos):
        halos = []
    if [offsets, halos] == old:
        return None
    (offset_values, offset_numbers), (halo_values, halo_numbers) = unmixed(offsets), unmixed(halos)
    numbers = {f"static_{_OFFSETS}": offset_numbers, f"static_{_HALOS}": halo_numbers}
    operands = [offset_values, halo_values]
    return b.op(op.name, operands, [shard.SHARDING], op.attributes | numbers).results


def _meaning(sharding: Operation) -> Hashable:
    splits = tuple((dim, axes) for dim, axes in enumerate(shard.split_axes(sharding)) if axes)
    sizes = (tuple(_entries(sharding, name)) for name in (_OFFSETS, _HALOS))
    return sharding.attributes["grid"], splits, *sizes


def _precedes(first: Operation | None, second: Operation) -> bool:
    while first is not None and first is not second:
        first = first.next
    return first is second


@REWRITES.on("shard.shard")
def repeated_annotation(b: Builder, op: Operation) -> Values:
    """Where a value's last two users annotate it, the later one joins the earlier or follows it."""
    users = [user for user in op["src"].users if not user.is_dead]
    if len(users) < 2 or op["src"].made_by(op.name):
        return None
    first, second = users[-2:]
    if not first.name == second.name == op.name or not _precedes(first, second):
        return None
    earlier, later = (each["sharding"].made_by("shard.sharding") for each in (first, second))
    if earlier is None or later is None:
        return None
    if _meaning(earlier) != _meaning(later):
        second.set_operands([first.result, later.result])
    elif second is op:
        return first.results
    else:
        second.result.replace_uses(first.result)  # it is dropped when its turn comes
    return IN_PLACE
