"""Propagation: from a few annotations to a sharding for every tensor, at a fixed point."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce

from tilewright.dialects.shard.layout import Grid, Sharding, Split
from tilewright.errors import ArgumentError, Note, UnsupportedError
from tilewright.ir import Operation, Value
from tilewright.ir.types import bit_width
from tilewright.sharding.choose import Chooser, Proposal, shared_axes
from tilewright.sharding.graph import Node, Use, nodes_of, ops_of, uses_of
from tilewright.sharding.grids import Refinement, common_grid
from tilewright.sharding.plan import (
    SHAPE_ONLY,
    Fact,
    Plan,
    is_blank,
    is_for_users,
    plain_annotation,
)
from tilewright.sharding.rules import Splits, tensors

TRAVERSALS = ("forward", "backward", "forward-backward", "backward-forward")
_GUESSED_SIZE = 1024  # of a dynamic dimension, where only the order of two costs matters


def propagate(
    functions: Sequence[Operation],
    traversal: str = "backward-forward",
    refine: bool = False,
    variables: Sequence[Node] = (),
) -> Plan | None:
    """None if the functions have no annotations. `variables` are the globals that may be split.

    Without `refine`, the first sweep to reach an op settles it, as in mlir-opt. With it, ops
    choose by the bytes that move, and go on splitting further loops as their neighbours do.
    """
    if traversal not in TRAVERSALS:
        raise ArgumentError(f"unknown traversal '{traversal}'; choose {', '.join(TRAVERSALS)}")
    if not any(op.name == "shard.shard" for f in functions for op in f.walk()):
        return None
    annotations = [op for f in functions for op in ops_of(f) if op.name == "shard.shard"]
    sources = [source for op in annotations if (source := op["sharding"].made_by("shard.sharding"))]
    if not sources:
        return None
    plan = Plan(common_grid(sources), functions, [*nodes_of(functions), *variables])
    solver = _Solver(plan, refine)
    solver.read(annotations)
    sweeps = [solver.plan.nodes[:: 1 if way == "forward" else -1] for way in traversal.split("-")]
    changed = True
    while changed:
        changed = sum(solver.visit(node) for sweep in sweeps for node in sweep) > 0
        changed = (solver.follow_copies() or changed) and len(sweeps) > 1
    solver.settle_arguments()
    _settle_results(plan)
    return solver.plan


def _settle_results(plan: Plan) -> None:
    """A result that no call takes leaves as it is made."""
    called = {node.op for node in plan.nodes}
    for end in (f.body.terminator for f in plan.functions if f not in called):
        for position, value in enumerate(end.operands):
            if fact := plan.made.get(value):
                plan.wanted[Use(end, position)] = fact


def _checked(annotation: Operation, source: Operation, grid: Grid) -> Sharding:
    type = annotation.result.shaped
    sharding = Sharding.of(source, type.rank)
    for dim, (split, size) in enumerate(zip(sharding.dims, type.shape)):
        if split.offsets and (split.offsets[0] or size not in (None, split.offsets[-1])):
            error = annotation.error(
                f"has offsets from {split.offsets[0]} to {split.offsets[-1]}, "
                f"which do not span dimension {dim} of '{type}'"
            )
            error.notes += (Note("the offsets are here", source.location.place),)
            raise error
    own = Grid.of(source)
    return sharding if own == grid else Refinement(own, grid).sharding(sharding, type.shape)


def _weight(value: Value) -> int:
    if is_blank(value):
        return 0
    count = math.prod(_GUESSED_SIZE if size is None else size for size in value.shaped.shape)
    element = value.shaped.element
    return count * (-(-bit_width(element) // 8) if hasattr(element, "width") else 8)


class _Solver:
    def __init__(self, plan: Plan, refine: bool):
        self.plan, self.refine = plan, refine
        self.origins: dict[Node, tuple[Operation, ...]] = {}
        self.copies: list[Operation] = []  # annotations that wait for a `shard.get_sharding`

    def read(self, annotations: Sequence[Operation]) -> None:
        for op in annotations:
            if source := op["sharding"].made_by("shard.sharding"):
                self._annotate(op, Fact(_checked(op, source, self.plan.grid), (op,)))
            elif op["sharding"].made_by("shard.get_sharding"):
                self.copies.append(op)
            else:
                raise op.error("needs a sharding that is known while compiling", UnsupportedError)

    def _annotate(self, op: Operation, fact: Fact) -> None:
        self.plan.made[op.result] = self.plan.wanted[Use(op, 0)] = fact

    def follow_copies(self) -> bool:
        waiting = len(self.copies)
        for op in list(self.copies):
            query = op["sharding"].op
            assert query is not None
            model = query["source"]
            if fact := self._annotated(model) or self.plan.made.get(model):
                if model.shaped.rank != op.result.shaped.rank:
                    raise op.error("takes its sharding from a tensor of another rank")
                same = model.shaped.shape == op.result.shaped.shape
                dims = (split if same else Split(split.axes) for split in fact.sharding.dims)
                self._annotate(op, Fact(Sharding(tuple(dims)), (op,)))
                self.copies.remove(op)
        return len(self.copies) < waiting

    def _annotated(self, value: Value) -> Fact | None:
        """What the first plain annotation of a value says."""
        annotation = plain_annotation(value)
        return self.plan.made.get(annotation.result) if annotation else None

    def _demands(self, value: Value) -> list[Fact | None]:
        """What each use of a value wants; None where that is open, or where it must be whole."""
        uses = (use for use in uses_of(value) if use.op.name not in SHAPE_ONLY)
        return [self.plan.wanted.get(use) for use in uses]

    def _proposals(self, node: Node, extending: bool) -> Iterator[Proposal]:
        for dims, value in zip(node.rule.results, node.values):
            annotated = self._annotated(value)
            facts = [annotated] if annotated else self._demands(value)
            if extending and len({fact and fact.sharding for fact in facts}) > 1:
                continue
            for fact in {fact.sharding: fact for fact in facts if fact}.values():
                yield Proposal(
                    dims, fact.sharding, fact.origins, True, bool(annotated), _weight(value)
                )
        for dims, value in zip(node.rule.operands, (use.value for use in node.uses)):
            given = self._annotated(value) or self.plan.made.get(value)
            if given and not (self.refine and is_blank(value) and not self._annotated(value)):
                binds = is_for_users(value.made_by("shard.shard"))
                yield Proposal(dims, given.sharding, given.origins, False, binds, _weight(value))

    def visit(self, node: Node) -> bool:
        """Whether anything was learnt."""
        plan, old = self.plan, self.plan.splits.get(node)
        if old is not None and not self.refine:
            return False
        proposals = list(self._proposals(node, extending=old is not None))
        if not proposals:
            return False
        chooser = Chooser(node.rule, plan.grid, proposals)
        if old is not None:
            splits = chooser.extended(old)
        elif self.refine:
            splits = chooser.cheapest(sum(map(_weight, node.values)))
        else:
            splits = chooser.first_fit()
        if splits == old:
            return False
        self._record(node, splits, proposals)
        return True

    def _record(self, node: Node, splits: Splits, proposals: Sequence[Proposal]) -> None:
        origins = self.origins.get(node, ())
        known = {axis for origin in origins for axis in self.plan.sharding(origin.result).axes}
        for p in proposals:
            given = node.rule.sharding(p.dims, splits).dims
            met = {axis for a, b in zip(given, p.sharding.dims) for axis in shared_axes(a, b)}
            if met - known:
                origins, known = tuple(dict.fromkeys(origins + p.origins)), known | met
        self.origins[node] = origins
        self.plan.settle(node, splits, origins, exactly=False)

    def settle_arguments(self) -> None:
        """An argument that no call passes is as it is annotated, or as split as all uses allow."""
        tied = {value for node in self.plan.nodes for value in node.values}
        for function in self.plan.functions:
            for value in tensors(function.body.arguments):
                demands = self._demands(value)
                facts = [fact for fact in demands if fact]
                if value not in tied and (annotated := self._annotated(value)):
                    self.plan.made[value] = annotated
                elif value not in tied and facts and len(facts) == len(demands):
                    self.plan.made[value] = reduce(_coarser, facts)
        self.follow_copies()


def _coarser(a: Fact, b: Fact) -> Fact:
    pairs = zip(a.sharding.dims, b.sharding.dims)
    dims = tuple(x if x == y else Split(shared_axes(x, y)) for x, y in pairs)
    return Fact(Sharding(dims), a.origins)
