"""Pricing every unit's choices on a grid, and turning the cheapest set of them into a plan."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tilewright.dialects.shard.layout import Grid, Sharding
from tilewright.ir.dtypes import Array
from tilewright.sharding.estimates import Estimates, element_bytes
from tilewright.sharding.graph import Use, uses_of
from tilewright.sharding.grids import Refinement
from tilewright.sharding.links import Links
from tilewright.sharding.plan import SHAPE_ONLY, Fact, Plan, is_blank
from tilewright.sharding.search.cheapest import Problem, Row, cheapest, leanest
from tilewright.sharding.search.choices import Choice, Choices
from tilewright.sharding.search.grains import grains_of
from tilewright.sharding.search.memory import Timeline, stays_of
from tilewright.sharding.search.moves import Form, Moves
from tilewright.sharding.search.traits import tensor_of, traits_of, unsummed_values
from tilewright.sharding.search.units import Kind, Unit, classes_of, units_of

RENT = 0.1  # keeping all weights and globals on a rank costs this share of a call's ideal time
_SPLIT = 1e-9  # seconds for splitting an op, so that none is split for no gain
_PER_BYTE = 1e-6  # seconds, in the plan that moves the least: it outweighs all else
_MOST_PEAKS = 30  # points of the program at which memory is held under the limit


class Search:
    """All that is the same for any grid. `base` is the annotations' own plan, by propagation."""

    def __init__(self, base: Plan, estimates: Estimates, open_results: Collection[Use]):
        self.base, self.estimates = base, estimates
        self.units = units_of(base, estimates, open_results)
        grains, unsummed = grains_of(base.nodes), unsummed_values(base, estimates)
        plain = {*estimates.ops}

        def traits(unit: Unit) -> Hashable:
            if unit.node:
                return traits_of(unit.node, base, estimates, grains[unit.node], unsummed)
            value = unit.values[0] if unit.values else unit.uses[0].value
            if unit.kind is Kind.HOLDER:
                return tensor_of(value, estimates), bool(unit.uses)
            reader = unit.uses[0].op if unit.uses else None
            is_element = reader is not None and reader.name == "tensor.extract" and reader in plain
            may_carry = bool(unit.uses and unit.values) and value in unsummed
            return unit.pinned, tensor_of(value, estimates), may_carry, is_element

        every = list(map(traits, self.units))
        self.variables = dict(zip(self.units, classes_of(self.units, every)))
        self.traits = dict(zip(self.variables.values(), zip(self.units, every)))
        self.counts = Counter(self.variables.values())
        self.edges = Counter(
            (
                self.variables[e.giver],
                e.output,
                self.variables[e.taker],
                e.input,
                tensor_of(e.value, estimates),
                e.trips,
                e.value in estimates.open_weights,
            )
            for unit in self.units
            for e in unit.edges
            if e.giver is unit
        )
        self.stays = stays_of(self.units, estimates)
        kept = (stay.value for stay in self.stays if stay.is_for_good)
        size = sum((value.shaped.count or 0) * element_bytes(value) for value in kept)
        ideal = estimates.compute_seconds(replace(base, splits={})) / (base.grid.count() or 1)
        # Seconds for a byte. Weights that are small beside the work are not worth a slower plan.
        self.rent = min(RENT * ideal / (size or 1), 1 / estimates.cluster.memory_bandwidth)


@dataclass(frozen=True)
class Solution:
    priced: Priced
    choices: list[int]
    seconds: float  # with the rent
    received: float
    peak: float


class Priced:
    """The search's problem on one grid. Each cost is a pair, of seconds and of bytes."""

    def __init__(self, search: Search, refinement: Refinement, links: Links):
        self._search, self._refinement, self.links = search, refinement, links
        self._moves = moves = Moves(links)
        offered = Choices(refinement, moves)
        of_node = cache(offered.of_node)
        self.choices: list[list[Choice]] = [
            of_node(traits) if unit.node else offered.pinned(*traits) if unit.pinned else []  # type: ignore[misc]
            for unit, traits in search.traits.values()
        ]
        self._add_holders()
        self._costs = [
            search.counts[v]
            * np.array([np.add(c.cost, (_SPLIT * any(s.axes for s in c.splits), 0)) for c in own])
            for v, own in enumerate(self.choices)
        ]
        self._pairs: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(1))
        for (giver, output, taker, input, tensor, trips, must_stay), count in search.edges.items():
            held = [choice.gives[output] for choice in self.choices[giver]]
            taken = [choice.takes[input] for choice in self.choices[taker]]
            table = count * trips * moves.table(tensor, held, taken)
            table = np.where(table[..., :1] > 0, np.inf, table) if must_stay else table
            self._pairs[giver, taker] = self._pairs[giver, taker] + table
        self._timeline = self._add_memory()

    def _add_holders(self) -> None:
        """A tensor waits as it was made, or as one of its users takes it."""
        search = self._search
        forms: dict[int, dict[Form, None]] = {
            v: {} for v, own in enumerate(self.choices) if not own
        }
        for giver, output, taker, *_ in search.edges:
            if taker in forms:
                forms[taker] |= {choice.gives[output]: None for choice in self.choices[giver]}
        for giver, _, taker, input, *_ in search.edges:
            if giver in forms:
                forms[giver] |= {Form(c.takes[input].sharding): None for c in self.choices[taker]}
        for giver, _, taker, *_ in search.edges:
            if giver in forms and taker in forms:
                forms[taker] |= forms[giver]
        for v, own in forms.items():
            summed = [Form(form.sharding) for form in own]
            unit, _ = search.traits[v]
            every = dict.fromkeys(summed if unit.uses else [*summed, *own])
            self.choices[v] = [Choice((form,), (form,)) for form in every]

    def _add_memory(self) -> Timeline:
        search, variables, sizes = self._search, [], []
        known: dict[Hashable, Array] = {}
        for stay in search.stays:
            v = search.variables[stay.unit]
            if (key := (v, stay.position, stay.is_taken)) not in known:
                tensor = tensor_of(stay.value, search.estimates)
                forms = (
                    (c.takes if stay.is_taken else c.gives)[stay.position] for c in self.choices[v]
                )
                known[key] = np.array([self._moves.size(tensor, x.sharding) for x in forms], float)
            variables.append(v)
            sizes.append(known[key])
            if stay.is_for_good:
                self._costs[v][:, 0] += sizes[-1] * search.rent
        return Timeline(search.stays, variables, sizes)

    def problem(self, weights: tuple[float, float], keeps_division: bool = False) -> Problem:
        def weighed(costs: Array) -> Array:
            return sum(weight * costs[..., n] for n, weight in enumerate(weights) if weight)  # type: ignore[return-value]

        problem = Problem(list(map(weighed, self._costs)))
        for v, own in enumerate(self.choices) if keeps_division else ():
            if not all(repeats := [choice.repeats_work for choice in own]):
                problem.costs[v] = np.where(repeats, np.inf, problem.costs[v])
        for (giver, taker), table in self._pairs.items():
            problem.add(giver, taker, weighed(table))
        return problem

    def fastest(self, limit: float | None) -> Solution | None:
        return self._within(self.problem((1, 0)), limit)

    def quietest(self, limit: float | None) -> Solution | None:
        """It moves the least, of those that divide each product as far as the annotations do."""
        return self._within(self.problem((1, _PER_BYTE), keeps_division=True), limit)

    def _within(self, problem: Problem, limit: float | None) -> Solution | None:
        """Memory is limited only at the points where an earlier answer had too much."""
        rows: list[Row] = []
        while len(rows) <= _MOST_PEAKS:
            if (choices := cheapest(problem, rows, limit or 0)) is None:
                break
            peak, row = self._timeline.peak(choices)
            if limit is None or peak <= limit:
                return self.solution(choices)
            rows.append(row)
        return None

    def leanest(self) -> Solution:
        problem, rows = self.problem((1, 0)), list[Row]()
        while True:
            peak, row = self._timeline.peak(choices := leanest(problem, rows))
            known = (sum(sizes[choices[v]] for v, sizes in each.items()) for each in rows)
            if peak <= max(known, default=-1) * (1 + 1e-9) or len(rows) == _MOST_PEAKS:
                return self.solution(choices)
            rows.append(row)

    def solution(self, choices: list[int]) -> Solution:
        seconds, received = (self.problem(w).cost(choices) for w in ((1, 0), (0, 1)))
        return Solution(self, choices, seconds, received, self._timeline.peak(choices)[0])

    def plan(self, choices: Sequence[int], grid: Grid) -> Plan:
        """`grid` has the shape that was priced, and the name that the module has for it."""
        base, search = self._search.base, self._search
        plan = Plan(grid, base.functions, base.nodes)
        chosen = {unit: self.choices[v][choices[v]] for unit, v in search.variables.items()}
        for unit, choice in chosen.items():
            if unit.kind is Kind.HOLDER and unit.values:
                continue
            if unit.node:
                plan.splits[unit.node] = choice.splits
            for value, form in zip(unit.values, choice.gives):
                plan.made[value] = self._fact(form.sharding, base.made.get(value))
            for use, form in zip(unit.uses, choice.takes):
                plan.wanted[use] = self._fact(form.sharding, base.wanted.get(use))
                if base.sharding_for(use).axes and not form.sharding.axes:
                    plan.gathering.add(use.op)
                if form.unsummed:
                    plan.unsummed[use] = form.unsummed
            if choice.carried:
                plan.carried[unit.uses[0].op] = choice.carried
        for unit, choice in chosen.items():
            for value in unit.values if unit.kind is Kind.HOLDER else ():
                if choice.gives[0].sharding != plan.sharding(value):
                    plan.held[value] = choice.gives[0].sharding
        _follow_users(plan)
        return plan

    def _fact(self, sharding: Sharding, usual: Fact | None) -> Fact:
        """It goes back to the annotations if it has some of the splits that they lead to."""
        pairs = zip(sharding.dims, usual.sharding.dims) if usual else ()
        is_led = any({*own.axes} & {*self._refinement.axes(led.axes)} for own, led in pairs)
        is_same = usual is not None and not sharding.axes and not usual.sharding.axes
        return Fact(sharding, usual.origins if usual and (is_led or is_same) else ())


def _follow_users(plan: Plan) -> None:
    """A blank tensor is made as its users take it, if they agree."""
    for node in reversed(plan.nodes):
        if node not in plan.splits and len(node.values) == 1 and is_blank(node.values[0]):
            uses = (use for use in uses_of(node.values[0]) if use.op.name not in SHAPE_ONLY)
            facts = [plan.wanted.get(use) for use in uses]
            if facts and facts[0] and all(f and f.sharding == facts[0].sharding for f in facts):
                splits = list(node.rule.unsplit)
                for dim, split in zip(node.rule.results[0], facts[0].sharding.bare.dims):
                    for loop in dim.loops:
                        splits[loop] = split
                if node.rule.allows(tuple(splits), plan.grid):
                    plan.settle(node, tuple(splits), facts[0].origins, exactly=True)
