"""The passes that ask a backend for plans, and that have it follow them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tilewright.build import generics
from tilewright.build.bodies import arithmetic_count, dependencies
from tilewright.build.contractions import factors
from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, product
from tilewright.dialects.encodings import Panels
from tilewright.dialects.groups import GROUP
from tilewright.dialects.linalg_ext import attention, is_attention
from tilewright.dialects.parameters import Deferred
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.dialects.tilewright import FUSED, Fused, source_ops
from tilewright.ir import Builder, Operation
from tilewright.ir.attributes import Attribute, DialectAttr, retyped
from tilewright.ir.types import TensorType
from tilewright.kernels import regrouping
from tilewright.kernels.findings import Finding, Winners, no_winners, shapes_text
from tilewright.kernels.fixed_sizes import branched
from tilewright.kernels.groups import Group, likeness
from tilewright.kernels.identities import fingerprint, identity
from tilewright.kernels.plans import Plan, Ranked
from tilewright.passes.weights.steps import packed, weight_of

KERNEL, PLAN = "tilewright.kernel", "tilewright.plan"


Rank = Callable[[Group], Sequence[Ranked]]
"""Gives a group's plans, with the one to follow first."""

Encodings = Callable[[Group, Sequence[int]], Mapping[int, Panels]]
"""Takes a contraction and its constant operands, and gives an encoding for some of those."""


@dataclass(frozen=True)
class Planned(DialectAttr):
    """A group's plan, in the IR. For reports it keeps the ranking, and the ops as they were."""

    plan: Plan = field(kw_only=True)
    ranking: Sequence[Ranked] = field(kw_only=True, compare=False)
    views: Sequence[Structured] = field(kw_only=True, compare=False)
    tuned: Finding | None = field(default=None, kw_only=True, compare=False)  # if that chose it


def encode_weights(module: Operation, encodings: Encodings) -> None:
    """Give each constant factor the encoding that its kernel reads fastest."""
    wishes: dict[Hashable, Mapping[int, Panels]] = {}
    for op in [op for op in module.walk() if op.name == GROUP]:
        group = Group.of(op)
        view = group.first.view
        constants = [n for n in range(len(view.inputs)) if _weights(view, n) is not None]
        if not constants or not group.is_contraction:
            continue
        if (key := (likeness(op), tuple(constants))) not in wishes:
            wishes[key] = encodings(group, constants)
        operands = list(view.op.operands)
        for n, encoding in wishes[key].items():
            shaped, old = operands[n].shaped, operands[n].op
            type = TensorType(shaped.shape, shaped.element, encoding)
            if isinstance(value := _weights(view, n), Deferred):
                value = (value if encoding.moves_nothing else packed(value, encoding)).retyped(type)
            else:
                value = retyped(value, type)
            assert old is not None
            operands[n] = Builder.before(old).value(old.name, [], type, value=value)
        view.op.set_operands(operands)
        for tensor in set(view.inputs):
            if tensor.op and not tensor.users:
                tensor.op.erase()


def _weights(view: Structured, operand: int) -> Attribute:
    tensor = view.inputs[operand]
    return weight_of(tensor) if tensor.users[view.op] == 1 else None


def plan_kernels(module: Operation, rank: Rank, winners: Winners = no_winners) -> None:
    """Give each group its plan, inside a `tilewright.kernel`. A lone op is a group too."""
    rankings: dict[Hashable, Sequence[Ranked]] = {}
    tuned = cache(lambda key: winners(identity(key)))

    def ranking(op: Operation, key: Hashable) -> Sequence[Ranked]:
        if key not in rankings:
            rankings[key] = rank(Group.of(op))
        return rankings[key]

    for op in groups_of(module):
        found = tuned(key := likeness(op))
        for finding in found:
            if finding.shapes:
                copy = branched(op, finding.shapes)
                _adopt(copy, ranking(copy, likeness(copy)), finding)
        static = next((finding for finding in found if not finding.shapes), None)
        _adopt(op, ranking(op, key), static, is_remainder=bool(found) and not static)
    # What a plan leaves to other kernels was timed with their defaults, and so keeps those.
    while left := list(filter(_lacks_a_plan, module.walk())):
        for op in map(_enclosed, left):
            _adopt(op, ranking(op, likeness(op)))


def groups_of(module: Operation) -> Iterator[Operation]:
    """All that needs a plan. Copies and lone ops become groups on the way."""
    for op in list(module.walk()):
        if op.name == "memref.copy":
            generics.compute(Emitter.before(op), [op["source"]], op["target"], lambda x, _: x)
            op.erase()
    return map(_enclosed, list(filter(_lacks_a_plan, module.walk())))


def _lacks_a_plan(op: Operation) -> bool:
    if op.name == GROUP:
        return PLAN not in op.attributes
    return op.name in VIEWS and op.parent is not None and op.parent.name != GROUP


def _enclosed(op: Operation) -> Operation:
    return op if op.name == GROUP else regrouping.enclose(Builder.before(op), [op])


def _adopt(
    op: Operation,
    ranking: Sequence[Ranked],
    tuned: Finding | None = None,
    is_remainder: bool = False,
) -> None:
    won = [each.plan for each in ranking if tuned and fingerprint(each.plan) == tuned.winner]
    plan, tuned = (won[0], tuned) if won else (ranking[0].plan, None)
    plan.changes.apply(op)
    views, e = Group.of(op).views, Emitter.before(op)
    fused = Fused.of(source_ops(*(view.op for view in views)))
    planned = Planned(PLAN, plan=plan, ranking=ranking, views=views, tuned=tuned)
    op.attributes[PLAN] = planned
    work = sum(_work(e, view) for view in views)
    words = str(plan)
    if tuned:
        words += f" (tuned for {shapes_text(tuned.shapes)})" if tuned.shapes else " (tuned)"
    elif is_remainder:
        words += " (at sizes that were not tuned)"
    named: dict[str, Any] = {"name": fused.ops[0].name, "plan": words, FUSED: fused, PLAN: planned}
    with e.region(KERNEL, work, **named):
        e.insert(op)


def _work(e: Emitter, view: Structured) -> Index:
    """Arithmetic operations, a multiply-add being two."""
    sizes: list[Index] = []
    for bound, (axis, *_) in zip(view.bounds(), view.loop_axes):
        sizes.append(
            e.sizes(view.operands[axis.operand])[axis.position] if bound is None else bound
        )
    if is_attention(view.op):
        found = attention(view.op)
        scores = product(sizes[d] for d in (*found.batch, *found.queries, *found.keys))
        return 2 * scores * sum(product(sizes[d] for d in x) for x in (found.head, found.values))
    total: Index = 0
    rest = set(view.body)
    for factor in factors(view) or ():  # it is computed once for each of its own elements
        own = rest.intersection(dependencies(factor.value, view.body)[0])
        total += product([*(sizes[loop] for loop in sorted(factor.loops)), arithmetic_count(own)])
        rest -= own
    return total + product([*sizes, arithmetic_count(rest)])


def follow_plans(module: Operation, emit: Callable[[Emitter, Group, Plan], None]) -> None:
    """Replace each group by what `emit` makes. Inner ones go first, before their body is copied."""
    for op in reversed([op for op in module.walk() if op.name == GROUP]):
        emit(Emitter.before(op), Group.of(op), op.attributes[PLAN].plan)
        op.erase()
