"""A schedule placed on an accelerator's memories, with its cost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilewright.schedule.cost import Link, Model
from tilewright.schedule.nest import Loop


class Transfer(NamedTuple):
    """A link's tile of `tile` loop values moves once for each trip of the outer `depth` loops."""

    link: Link
    depth: int
    tile: tuple[int, ...]


class Plan:
    """A costed schedule. `str(plan)` is its loop nest and its costs.

    `schedule` has the loops, `template` the name of the instruction and `cost` the estimates.
    `optimal` is False if the search ran out of effort before it had proved the plan's rank, and
    None if there was no search.
    """

    def __init__(
        self, model: Model, loops: Sequence[Loop], depths: tuple[int, ...], optimal: bool | None
    ):
        self.schedule = model.workload.with_loops(loops)
        self.template = model.instruction.name
        self.cost = model.cost(loops, depths)
        self.optimal = optimal
        self.model = model
        self.depths = depths  # for each tile level, how many loops lie outside it

    @property
    def tiles(self) -> dict[str, tuple[int, ...]]:
        """For each memory but the last, how many values of each original loop its tile spans."""
        return {
            memory.name: self.tile(level)
            for level, memory in enumerate(self.model.memories[:-1], 1)
        }

    @property
    def outer(self) -> tuple[Loop, ...]:
        return self.schedule.loops[: self.depths[0]]

    @property
    def inner(self) -> tuple[Loop, ...]:
        return self.schedule.loops[self.depths[0] :]

    def tile(self, level: int) -> tuple[int, ...]:
        return self.model.tile(self.schedule.loops[: self.depths[level]])

    def transfers(self) -> Iterator[Transfer]:
        """Where in the nest each tile moves, outer memories first."""
        for link in sorted(self.model.links, key=lambda link: -link.memory):
            depth = self.model.hoisted(link.operand, self.outer[: self.depths[link.level]])
            yield Transfer(link, depth, self.tile(link.level))

    def __str__(self) -> str:
        from tilewright.schedule.report import plan_text  # the report reads plans

        return plan_text(self)

    def __repr__(self) -> str:
        return f"<Plan {self.template} {self.schedule.bounds}: {self.cost.cycles} cycles>"
