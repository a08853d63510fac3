"""What the search must know of an op, in a form that is equal for the ops of like layers."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.dialects.linalg_ext import attention, is_attention
from tilewright.dialects.shard.layout import Sharding
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Value
from tilewright.sharding.estimates import Estimates, Sizes, Work, element_bytes, is_product
from tilewright.sharding.faults import checked_loops
from tilewright.sharding.graph import Node
from tilewright.sharding.plan import Plan, is_for_users, plain_annotation
from tilewright.sharding.rules import Rule, Splits, combiner, is_tensor, tensors
from tilewright.sharding.search.moves import Tensor

_SUMS = ("arith.addf", "arith.addi", "arith.subi")  # a float's negation would lose the sign of zero
_MOVES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.extract_slice", "tensor.cast")


@dataclass(frozen=True)
class Traits:
    """All that a node's choices depend on, besides the grid. Nodes of like layers have the same."""

    name: str
    rule: Rule
    tensors: tuple[Tensor, ...]  # those that it takes, and then those that it gives
    direct: int  # how many of those are operands, and not tables that its body reads
    bounds: Sizes
    grains: tuple[tuple[int, ...], ...]
    work: Work
    trips: int
    usual: Splits  # as propagation from the annotations has it
    bound: tuple[Sharding | None, ...]  # by an annotation, for each tensor
    sums: tuple[bool, ...]  # for each result, whether a split reduction leaves terms to add
    linear: tuple[int, ...]  # the operands that may all stay unsummed together
    accumulated: int | None  # the operand that a split sum may start from, unsummed
    is_product: bool
    may_fail: bool  # on some values. All ranks must then meet the error, and so have some steps.
    checked: frozenset[int]  # the loops along which such values lie
    rows: tuple[int, ...] | None  # of a softmax: the loops that have a maximum and a sum each


def tensor_of(value: Value, estimates: Estimates) -> Tensor:
    return Tensor(value.shaped.shape, estimates.shape(value), element_bytes(value))


def _linear_operands(op: Operation) -> list[Value]:
    """Those in which the op is linear, if it is in all that it reads."""
    if op.name in (*_MOVES, "shard.shard"):
        return tensors(op.operands[:1])
    if op.name in _SUMS:
        return list(op.operands)
    view = structured(op)
    if view is None or is_attention(op) or not bodies.is_elementwise(view) or op.captures():
        return []
    is_sum = all(inner.name in _SUMS for inner in view.body.without_terminator())
    is_plain = all(map(is_tensor, view.inputs)) and view.outputs[0] not in view.inputs
    has_one_type = {*view.elements} == {view.elements[0]}
    return list(view.inputs) if is_sum and is_plain and has_one_type else []


def _sums(node: Node) -> tuple[bool, ...]:
    view = structured(node.op)
    if view is None or is_attention(node.op):
        return (node.op.name != "linalg.softmax" and view is None,) * len(node.values)
    kinds = (combiner(view, n) for n in range(len(node.values)))
    return tuple(bool(node.rule.searched) or kind in ("addf", "addi") for kind in kinds)


def unsummed_values(plan: Plan, estimates: Estimates) -> set[Value]:
    """The tensors of which ranks could hold terms."""
    found, nodes = set[Value](), {node.op: node for node in plan.nodes}
    for op in estimates.ops:
        if op in nodes and nodes[op].rule.reduced - nodes[op].rule.fixed:
            found.update(value for value, sums in zip(nodes[op].values, _sums(nodes[op])) if sums)
        elif (op in nodes or op.name == "shard.shard") and (operands := _linear_operands(op)):
            found.update(op.results if found.issuperset(operands) else ())
    return found


def traits_of(
    node: Node,
    plan: Plan,
    estimates: Estimates,
    grains: tuple[tuple[int, ...], ...],
    unsummed: set[Value],
) -> Traits:
    op, view, taken = node.op, structured(node.op), [use.value for use in node.uses]
    annotations = [
        *(v.op if is_for_users(v.made_by("shard.shard")) else None for v in taken),
        *map(plain_annotation, node.values),
    ]
    operands, sums = _linear_operands(op) if unsummed.issuperset(node.values) else [], _sums(node)
    start = view.outputs[0] if view and sums == (True,) and not node.rule.searched else None
    accumulates = start in unsummed and taken.count(start) == 1
    rows = None
    if is_attention(op):
        rows = attention(op).batch + attention(op).queries
    elif op.name == "linalg.softmax":
        rows = tuple(
            n for n in range(len(node.rule.sizes)) if n != op.attributes["dimension"].value
        )
    return Traits(
        op.name,
        node.rule,
        tuple(tensor_of(value, estimates) for value in (*taken, *node.values)),
        sum(use.op.name != "tensor.extract" for use in node.uses),
        estimates.bounds[node],
        grains,
        estimates.work(op),
        estimates.trips(op),
        plan.splits_of(node),
        tuple(plan.sharding(each.result).bare if each else None for each in annotations),
        sums,
        tuple(n for n, value in enumerate(taken) if value in operands),
        taken.index(start) if start and accumulates else None,
        is_product(op),
        (checked := checked_loops(node)) is not None,
        checked or frozenset(),
        rows,
    )
