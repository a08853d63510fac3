"""The `sharding-propagation` pass, which writes what propagation decides into the program."""

from __future__ import annotations

from tilewright.dialects import func, shard
from tilewright.dialects.shard.layout import Grid, Sharding
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.attributes import UNIT, DenseArray, SymbolRef
from tilewright.sharding.graph import Use, programs, uses_of
from tilewright.sharding.plan import Plan, is_for_users, propagate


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
            decided = [node for node in plan.nodes if node in plan.splits]
            for value in (value for node in decided for value in node.values):
                _annotate_value(plan, value)
            made: dict[tuple[Operation, Value, Sharding], Value] = {}
            for use in (use for node in decided for use in node.uses):
                _annotate_use(plan, use, made)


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
    annotated = _annotation(b, plan.grid, value, plan.sharding(value), for_users=False)
    for use in uses:
        _redirect(use, annotated)


def _annotate_use(
    plan: Plan, use: Use, made: dict[tuple[Operation, Value, Sharding], Value]
) -> None:
    """An op that takes one value twice, split alike, gets one annotation. `made` holds these."""
    sharding, old = plan.sharding_for(use), use.value.made_by("shard.shard")
    is_there = is_for_users(old) and plan.sharding(use.value) == sharding
    if not is_there and not (use.op.name in func.RETURNS and is_for_users(old)):
        if (use.op, use.value, sharding) not in made:
            new = _annotation(
                Builder.before(use.op), plan.grid, use.value, sharding, for_users=True
            )
            made[use.op, use.value, sharding] = new
        _redirect(use, made[use.op, use.value, sharding])


def _redirect(use: Use, value: Value) -> None:
    use.op.set_operands([value if i == use.position else v for i, v in enumerate(use.op.operands)])


def _annotation(b: Builder, grid: Grid, value: Value, sharding: Sharding, for_users: bool) -> Value:
    attributes = {
        "grid": SymbolRef(grid.name),
        "split_axes": shard.split_axes_attribute(sharding.written_axes if sharding.dims else []),
        "static_sharded_dims_offsets": DenseArray(_offsets(grid, value, sharding)),
    }
    spelt = b.op("shard.sharding", [[], []], [shard.SHARDING], attributes).result
    flags = {"annotate_for_users": UNIT} if for_users else {}
    return b.op("shard.shard", [value, spelt], [value.type], flags).result


def _offsets(grid: Grid, value: Value, sharding: Sharding) -> tuple[int, ...]:
    """The text gives offsets for every split dimension or for none."""
    pairs = [(split, n) for split, n in zip(sharding.dims, value.shaped.shape) if split.axes]
    if not any(s.offsets for s, _ in pairs) or any(n is None and not s.offsets for s, n in pairs):
        return ()
    offsets: list[int] = []
    for split, size in pairs:
        places = map(grid.coordinates, grid.group(0, split.axes))
        offsets += [0, *(split.owned(size or 0, grid, place).stop for place in places)]
    return tuple(offsets)
