"""StableHLO's ops that need other devices or a host."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import partial

from tilewright.dialects.stablehlo.rules import expect, expect_region, require, scalars
from tilewright.dialects.stablehlo.syntax import declare
from tilewright.ir import Operation, Trait
from tilewright.ir.attributes import DenseElements, IntegerAttr, array_of
from tilewright.ir.types import IntegerType, TensorType
from tilewright.text import fields

_GROUPS = "replica_groups channel_handle"
_COLLECTIVES = {
    "all_gather": f"all_gather_dim use_global_device_ids {_GROUPS}",
    "all_reduce": f"use_global_device_ids {_GROUPS}",
    "all_to_all": f"split_dimension concat_dimension split_count {_GROUPS}",
    "collective_broadcast": _GROUPS,
    "collective_permute": "source_target_pairs channel_handle",
    "reduce_scatter": f"scatter_dimension use_global_device_ids {_GROUPS}",
}
_TRANSFERS = {
    "send": "channel_handle is_host_transfer source_target_pairs",
    "recv": "channel_handle is_host_transfer source_target_pairs",
    "infeed": "infeed_config layout",
    "outfeed": "outfeed_config",
}
AMONG_DEVICES = tuple(f"stablehlo.{name}" for name in _COLLECTIVES)
TRANSFERS = tuple(f"stablehlo.{name}" for name in _TRANSFERS)

_MOST_DEVICES = 2**22  # in one table; a splat could stand for any number of them

# What fits depends on the number of devices, so these are checked when they are lowered.
_declare = partial(declare, on_tensors=False, results=None, types=None, traits=Trait.NONE)
for _name, _own in (_COLLECTIVES | _TRANSFERS).items():
    _attributes = dict.fromkeys(_own.split(), fields.ANY.maybe())
    if "reduce" in _name:
        _declare(_name, None, None, _attributes, regions="body")
    else:
        _declare(_name, None, None, _attributes)


class Numbering(Enum):
    """What the numbers in a collective's groups count."""

    REPLICAS = auto()  # each partition has its own groups
    PARTITIONS = auto()  # each replica has its own groups
    REPLICAS_WITH_PARTITIONS = auto()  # a group has all the partitions of its replicas
    DEVICES = auto()


def numbering(op: Operation) -> Numbering:
    channel = getattr(op.attributes.get("channel_handle"), "body", None) or ""
    if "use_global_device_ids" in op.attributes:
        return Numbering.DEVICES
    if not re.search(r"handle\s*=\s*0*[1-9]", channel):
        return Numbering.REPLICAS
    may_be_global = "use_global_device_ids" in _COLLECTIVES[op.name.removeprefix("stablehlo.")]
    return Numbering.REPLICAS_WITH_PARTITIONS if may_be_global else Numbering.PARTITIONS


def table(op: Operation, count: int | None = None) -> list[list[int]]:
    """Its groups or its pairs, which must fit `count` devices if that is given."""
    permutes = op.name == "stablehlo.collective_permute"
    name = "source_target_pairs" if permutes else "replica_groups"
    dense = op.attributes.get(name)
    if not isinstance(dense, DenseElements) or not isinstance(dense.type.element, IntegerType):
        raise op.error(f"needs a table of integers for '{name}'")
    fits = dense.type.rank == 2 and (dense.type.count or 0) <= _MOST_DEVICES
    require(op, fits, f"needs a table of rank 2 for '{name}'")
    rows = array_of(dense).tolist() if dense.type.count else []
    if not permutes:  # -1 fills up the smaller groups
        rows = [kept for row in rows if (kept := [n for n in row if n != -1])]
    if count is None:
        return rows
    if not rows and not permutes:
        return [list(range(count))]
    members = [n for row in rows for n in row]
    for n in members:
        require(op, 0 <= n < count, f"names device {n} in '{name}', but there are {count}")
    require(op, not permutes or all(len(row) == 2 for row in rows), f"needs pairs in '{name}'")
    for column in zip(*rows) if permutes else [members]:
        require(op, len(set(column)) == len(column), f"names a device twice in '{name}'")
    if not permutes and op.name != "stablehlo.collective_broadcast":
        require(op, len(members) == count, f"needs all {count} devices in '{name}'")
    return rows


def dimension(op: Operation, name: str) -> int:
    given, rank = op.attributes.get(name), min(value.shaped.rank for value in op.operands)
    if not isinstance(given, IntegerAttr) or not 0 <= given.value < rank:
        raise op.error(f"needs a '{name}' that is below {rank}")
    return int(given.value)


def verify_collective(op: Operation, sizes: set[int]) -> None:
    """`sizes` are those of its groups."""
    are_tensors = all(isinstance(v.type, TensorType) for v in (*op.operands, *op.results))
    fits = op.operands and are_tensors and len(op.operands) == len(op.results)
    require(op, fits, "needs tensors, and a result for each")
    divided = {"all_to_all": "split_dimension", "reduce_scatter": "scatter_dimension"}
    joined = {"all_to_all": "concat_dimension", "all_gather": "all_gather_dim"}
    kind, count = op.name.removeprefix("stablehlo."), max(sizes, default=1)
    if kind in divided or kind in joined:
        require(op, len(sizes) == 1, "needs groups of one size")
    for operand, result in zip(op.operands, op.results):
        shape = list(operand.shaped.shape)
        if kind in divided and (size := shape[dim := dimension(op, divided[kind])]):
            require(op, size % count == 0, f"cannot divide a size of {size} among {count} devices")
            shape[dim] = size // count
        if kind in joined and (size := shape[dim := dimension(op, joined[kind])]):
            shape[dim] = size * count
        expect(op, result, shape, (result if op.regions else operand).shaped.element)
        if op.regions:
            types = scalars([result.shaped.element])
            expect_region(op, 0, types * 2, types)
