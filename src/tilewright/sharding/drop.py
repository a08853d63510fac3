"""Running an annotated program on one device."""

from __future__ import annotations

from tilewright.dialects import shard
from tilewright.dialects.shard.collectives import EXCHANGE
from tilewright.ir import Operation


def drop_shardings(root: Operation) -> None:
    """Remove the sharding annotations, which leaves the program for one device."""
    annotations = [op for op in root.walk() if op.name in shard.ANNOTATIONS]
    for op in annotations:
        if op.name == "shard.shard":
            op.replace_with([op["src"]])
    for op in reversed(annotations):
        if op.block is not None and op.is_dead:
            op.erase()


def for_one_device(module: Operation) -> None:
    """Drop the annotations, and refuse the ops that only mean something among ranks."""
    drop_shardings(module)
    for op in module.walk():
        is_declaration = op.name in ("shard.grid", *shard.ANNOTATIONS)
        if op.name == EXCHANGE or (op.name.startswith("shard.") and not is_declaration):
            raise shard.needs_ranks(op)
