"""A program as the search sees it: units that each make one choice, joined by tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from tilewright.build import bodies
from tilewright.dialects import func
from tilewright.dialects.shard.layout import Sharding
from tilewright.dialects.shard.manual import MANUAL
from tilewright.dialects.structured import structured
from tilewright.ir import Operation, Value
from tilewright.sharding.estimates import Estimates
from tilewright.sharding.graph import CONTROL, Node, Use, uses_of
from tilewright.sharding.plan import SHAPE_ONLY, Plan, is_blank, plain_annotation
from tilewright.sharding.rules import tensors

_FEW = 300  # units, up to which each one chooses for itself
_HORIZON = 10  # in a larger program, units choose alike if the program looks alike this far around


class Kind(Enum):
    NODE = auto()  # chooses how its loops are split
    PINNED = auto()  # an annotation, an argument, a result, or an op that needs its tensors whole
    HOLDER = auto()  # chooses how a tensor waits for its users


@dataclass(eq=False)
class Unit:
    kind: Kind
    uses: Sequence[Use] = ()
    values: Sequence[Value] = ()
    node: Node | None = None
    pinned: Sharding | None = None
    edges: list[Edge] = field(default_factory=list)


class Edge(NamedTuple):
    """A holder takes and gives at position 0."""

    giver: Unit
    output: int
    taker: Unit
    input: int
    value: Value
    trips: int


def units_of(plan: Plan, estimates: Estimates, open_results: Collection[Use]) -> list[Unit]:
    """`plan` has what annotations say, and how the arguments arrive and the results leave.

    Tensors that are blank are left out, since ranks make those in any sharding at no cost.
    """
    nodes = [node for node in plan.nodes if not node.values or not all(map(is_blank, node.values))]
    units = [Unit(Kind.NODE, node.uses, node.values, node) for node in nodes]
    for op in (op for op in estimates.ops if op.name == "shard.shard"):
        units.append(Unit(Kind.PINNED, [Use(op, 0)], op.results, pinned=plan.sharding(op.result)))
    givers = {value: (unit, n) for unit in units for n, value in enumerate(unit.values)}
    takers = {use: (unit, n) for unit in units for n, use in enumerate(unit.uses)}
    plain = {*estimates.ops}

    def join(value: Value, giver: tuple[Unit, int], taker: tuple[Unit, int], trips: int) -> None:
        edge = Edge(*giver, *taker, value, trips)
        for unit in dict.fromkeys((edge.giver, edge.taker)):
            unit.edges.append(edge)

    def add(unit: Unit) -> tuple[Unit, int]:
        units.append(unit)
        return unit, 0

    for value in _values(plan, estimates):
        uses = [use for use in uses_of(value) if _is_read(use, plain)]
        if is_blank(value) or (not uses and value in givers):
            continue
        giver = givers.get(value) or add(Unit(Kind.PINNED, (), [value], pinned=_made(plan, value)))
        assert value.block is not None
        own, trips = estimates.trips(value.block.terminator), [estimates.trips(u.op) for u in uses]
        if len(uses) > 1 or any(n > own for n in trips):
            join(value, giver, holder := add(Unit(Kind.HOLDER, (), [value])), own)
            giver = holder
        for use, count in zip(uses, trips):
            if use in open_results:
                takers[use] = add(Unit(Kind.HOLDER, [use]))
            elif use not in takers:
                takers[use] = add(Unit(Kind.PINNED, [use], pinned=_wanted(plan, use)))
            join(value, giver, takers[use], count)
    return units


def _values(plan: Plan, estimates: Estimates) -> Iterator[Value]:
    for function in plan.functions:
        yield from tensors(function.body.arguments)
    for op in estimates.ops:
        yield from tensors(op.results)
        for region in op.regions if op.name in CONTROL else ():
            yield from (value for block in region.blocks for value in tensors(block.arguments))


def _is_read(use: Use, plain: Collection[Operation]) -> bool:
    if use.op.name in SHAPE_ONLY and use.op in plain:
        return False
    view = structured(use.op)
    output = use.position - len(view.inputs) if view else -1
    return view is None or output < 0 or not bodies.overwrites(view, output)


def _made(plan: Plan, value: Value) -> Sharding:
    annotation = plain_annotation(value) if value.made_by(MANUAL) else None
    return plan.sharding(annotation.result if annotation else value)


def _wanted(plan: Plan, use: Use) -> Sharding:
    if use.op.name == MANUAL:
        return plan.sharding(use.value)
    is_result = use.op.name in func.RETURNS
    return plan.sharding_for(use) if is_result else Sharding.replicated(use.value.shaped.rank)


def classes_of(units: Sequence[Unit], traits: Sequence[Hashable]) -> list[int]:
    """A number for each unit, from 0 up. Units with one number make one choice, as layers do."""
    if len(units) <= _FEW:
        return list(range(len(units)))
    number = {unit: n for n, unit in enumerate(units)}
    around = [
        [
            (number[e.taker if e.giver is unit else e.giver], e.giver is unit, e.output, e.input)
            for e in unit.edges
        ]
        for unit in units
    ]
    classes = _numbered(traits)
    for _ in range(_HORIZON):
        views = (
            frozenset(Counter((classes[n], *how) for n, *how in each).items()) for each in around
        )
        classes = _numbered(list(zip(classes, views)))
    return classes


def _numbered(keys: Sequence[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
