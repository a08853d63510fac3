"""The `sharding-propagation` pass, which writes what propagation decides into the program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.dialects import func, shard
from tilewright.dialects.shard.layout import Grid, Sharding
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.attributes import UNIT, DenseArray, SymbolRef
from tilewright.ir.types import Shape
from tilewright.sharding.graph import Node, Use, programs, uses_of
from tilewright.sharding.plan import Plan, is_blank, is_for_users
from tilewright.sharding.propagate import propagate
from tilewright.sharding.rules import is_tensor, tensors


def propagate_shardings(
    root: Operation, *, traversal: str = "backward-forward", refine: bool = False
) -> None:
    """Annotate the operands and the results of every op that an annotation reaches.

        %y = linalg.exp ins(%x) ...       %a = shard.shard %x to %s annotate_for_users
                                    ->    %y = linalg.exp ins(%a) ...
                                          %b = shard.shard %y to %s

    `refine` chooses as the compiler does, by the bytes that move, and not as mlir-opt does.
    """
    for functions in programs(root):
        if plan := propagate(functions, traversal, refine):
            _annotate_nodes(plan, [node for node in plan.nodes if node in plan.splits], refine)


def annotated_copy(plan: Plan) -> Operation:
    """The plan's module, so fully annotated that planning it for any speeds gives the same."""
    module = plan.functions[0].parent
    assert module is not None
    twins: dict[Any, Any] = {}
    copy = module.clone(twins)
    twins |= dict(zip(module.walk(), copy.walk()))

    def use_of(use: Use) -> Use:
        return Use(twins[use.op], use.position)

    def node_of(node: Node) -> Node:
        values = tuple(twins[value] for value in node.values)
        return Node(twins[node.op], node.rule, tuple(map(use_of, node.uses)), values)

    _write(
        Plan(
            plan.grid,
            [twins[function] for function in plan.functions],
            list(map(node_of, plan.nodes)),
            made={twins[value]: fact for value, fact in plan.made.items()},
            wanted={use_of(use): fact for use, fact in plan.wanted.items()},
            held={twins[value]: sharding for value, sharding in plan.held.items()},
        )
    )
    return copy


def _write(plan: Plan) -> None:
    for function in plan.functions:
        end = function.body.terminator
        for value in tensors(function.body.arguments):
            _annotate_value(plan, value)
        for position, value in enumerate(end.operands):
            if is_tensor(value):
                _annotate_use(plan, Use(end, position), end, {})
    _annotate_nodes(plan, [_to_write(plan, node) for node in plan.nodes], with_tables=True)


def _to_write(plan: Plan, node: Node) -> Node:
    """Less the tensors that an annotation would change. It would make a blank one for nothing, and
    keep a whole weight of which only slices are needed, or move more than an op fetches."""

    def is_sliced(value: Value) -> bool:
        users = {user.name for user in value.users}
        return users == {"tensor.extract_slice"} and not plan.sharding(value).axes

    pairs = zip(node.uses, node.rule.operands)
    uses = (use for use, dims in pairs if all(dim.exactly for dim in dims))
    return replace(
        node,
        uses=tuple(use for use in uses if not is_blank(use.value) and not is_sliced(use.value)),
        values=tuple(
            v for v in node.values if not is_blank(v) and not (is_sliced(v) and not node.uses)
        ),
    )


def _annotate_nodes(plan: Plan, nodes: Sequence[Node], with_tables: bool) -> None:
    for value in (value for node in nodes for value in node.values):
        _annotate_value(plan, value)
    made: dict[tuple[Operation, Value, Sharding], Value] = {}
    for node in nodes:
        for use in node.uses:
            if use.op.name != "tensor.extract":
                _annotate_use(plan, use, use.op, made)
            elif with_tables:
                _annotate_use(plan, use, node.op, made)


def _annotate_value(plan: Plan, value: Value) -> None:
    uses = list(uses_of(value))
    plain = [u.op for u in uses if u.op.name == "shard.shard" and not is_for_users(u.op)]
    if plain or not uses:
        return
    if value.op:
        b = Builder.after(value.op)
    else:
        assert value.block is not None
        b = Builder(value.block, value.block.first, value.location)
    annotated = annotation(b, plan.grid, value, plan.sharding(value), for_users=False)
    if held := plan.held.get(value):  # two annotations, which bind neither side
        for for_users in (True, False):
            annotated = annotation(b, plan.grid, annotated, held, for_users)
    for use in uses:
        _redirect(use, annotated)


def _annotate_use(
    plan: Plan, use: Use, user: Operation, made: dict[tuple[Operation, Value, Sharding], Value]
) -> None:
    """An op that takes one value twice, split alike, gets one annotation. `made` holds these."""
    sharding, old = plan.sharding_for(use), use.value.made_by("shard.shard")
    is_there = is_for_users(old) and plan.sharding(use.value) == sharding
    if not is_there and not (use.op.name in func.RETURNS and is_for_users(old)):
        if (user, use.value, sharding) not in made:
            new = annotation(Builder.before(user), plan.grid, use.value, sharding, for_users=True)
            made[user, use.value, sharding] = new
        _redirect(use, made[user, use.value, sharding])


def _redirect(use: Use, value: Value) -> None:
    use.op.set_operands([value if i == use.position else v for i, v in enumerate(use.op.operands)])


def annotation(b: Builder, grid: Grid, value: Value, sharding: Sharding, for_users: bool) -> Value:
    operands = [value, spelt(b, grid, sharding, value.shaped.shape)]
    flags = {"annotate_for_users": UNIT} if for_users else {}
    return b.op("shard.shard", operands, [value.type], flags).result


def spelt(b: Builder, grid: Grid, sharding: Sharding, shape: Shape) -> Value:
    """A `shard.sharding`."""
    halos = tuple(size for split in sharding.dims if split.axes for size in split.halo)
    attributes = {
        "grid": SymbolRef(grid.name),
        "split_axes": shard.split_axes_attribute(sharding.written_axes if sharding.dims else []),
        "static_sharded_dims_offsets": DenseArray(_offsets(grid, shape, sharding)),
        "static_halo_sizes": DenseArray(halos if any(halos) else ()),
    }
    return b.op("shard.sharding", [[], []], [shard.SHARDING], attributes).result


def _offsets(grid: Grid, shape: Shape, sharding: Sharding) -> tuple[int, ...]:
    """The text gives offsets for every split dimension or for none."""
    pairs = [(split, n) for split, n in zip(sharding.dims, shape) if split.axes]
    if not any(s.offsets for s, _ in pairs) or any(n is None and not s.offsets for s, n in pairs):
        return ()
    return tuple(edge for split, size in pairs for edge in split.edges(size or 0, grid))
