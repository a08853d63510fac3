"""A plan: how each tensor of some functions is split, and how each of their ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.dialects.shard.layout import Grid, Sharding
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Value
from tilewright.sharding.graph import Node, Use
from tilewright.sharding.rules import Splits, tensors

SHAPE_ONLY = ("tensor.dim", "tensor.rank", "shard.get_sharding")


@dataclass(frozen=True)
class Fact:
    """A sharding, and the annotations that it goes back to. One that cost chose has none."""

    sharding: Sharding
    origins: tuple[Operation, ...] = ()


@dataclass
class Plan:
    """A tensor that is missing here is replicated."""

    grid: Grid
    functions: Sequence[Operation]
    nodes: list[Node]
    splits: dict[Node, Splits] = field(default_factory=dict)
    made: dict[Value, Fact] = field(default_factory=dict)  # as its op gives each value
    wanted: dict[Use, Fact] = field(default_factory=dict)  # as its op takes each operand
    held: dict[Value, Sharding] = field(default_factory=dict)  # changed once, for all its users
    gathering: set[Operation] = field(default_factory=set)  # by choice, which needs no warning

    # A sum that ranks have computed apart may stay so for a while. These give its grid axes.
    unsummed: dict[Use, tuple[int, ...]] = field(default_factory=dict)
    carried: dict[Operation, tuple[int, ...]] = field(default_factory=dict)  # by a linear op

    def sharding(self, value: Value) -> Sharding:
        fact = self.made.get(value)
        return fact.sharding if fact else Sharding.replicated(value.shaped.rank)

    def sharding_for(self, use: Use) -> Sharding:
        fact = self.wanted.get(use)
        return fact.sharding if fact else Sharding.replicated(use.value.shaped.rank)

    def splits_of(self, node: Node) -> Splits:
        return self.splits.get(node, node.rule.unsplit)

    def settle(
        self, node: Node, splits: Splits, origins: tuple[Operation, ...], exactly: bool
    ) -> None:
        """Records the splits of a node's loops, and what they mean for its tensors."""
        self.splits[node], rule, grid = splits, node.rule, self.grid if exactly else None
        for dims, value in zip(rule.results, node.values):
            self.made[value] = Fact(rule.sharding(dims, splits, grid), origins)
        for dims, use in zip(rule.operands, node.uses):
            self.wanted[use] = Fact(rule.sharding(dims, splits, grid), origins)


def is_for_users(annotation: Operation | None) -> bool:
    return annotation is not None and "annotate_for_users" in annotation.attributes


def plain_annotation(value: Value) -> Operation | None:
    """The first that says how a value is made."""
    if value.made_by("shard.shard"):
        return None
    return next((u for u in value.users if u.name == "shard.shard" and not is_for_users(u)), None)


def is_blank(value: Value) -> bool:
    """Whether a tensor is made from no other, so that any rank can make any part of it."""
    op = value.op
    view = structured(op) if op else None
    if view and not tensors([*view.inputs, *view.op.captures()]) and len(view.outputs) == 1:
        return is_blank(view.outputs[0])
    return value.made_by("tensor.empty", "tensor.splat") is not None
