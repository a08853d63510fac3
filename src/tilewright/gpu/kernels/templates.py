"""The instructions that contractions run on, as templates for the scheduler."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.dialects.structured import Structured
from tilewright.schedule import (
    Schedule,
    SchedulePattern,
    Template,
    TemplatePattern,
    is_pure_output_stationary,
    scheduler_backtrack,
)

_ACCESSES = ([[1, 0, 0], [0, 0, 1]], [[0, 0, 1], [0, 1, 0]], [[1, 0, 0], [0, 1, 0]])


@dataclass(frozen=True)
class Placement:
    """Which of an op's loops the scheduler put on the instruction."""

    row: int
    column: int
    depth: int

    def __str__(self) -> str:
        return f"rows d{self.row}, columns d{self.column}, depth d{self.depth}"


@dataclass(frozen=True)
class Instruction:
    """`c[m, n] += a[m, k] * b[k, n]`, with these bounds for m, n and k."""

    name: str
    bounds: tuple[int, int, int | None]

    @property
    def template(self) -> Template:
        return Template(TemplatePattern(self.bounds, access) for access in _ACCESSES)

    def place(self, view: Structured, a: int, b: int) -> Placement | None:
        """The first schedule that keeps partial sums in registers. Bounds need not divide.

        The loops along which the operands lie in memory are offered first.
        """
        operands, bounds = (view.maps[a], view.maps[b], view.maps[-1]), view.bounds()
        maps = [map.linear() for map in operands]
        if None in maps or view.maps[-1].positions is None or 0 in bounds:
            return None
        fastest = {d for map in operands for index in map.results[-1:] for d in index.dims}
        order = [d for d in reversed(range(view.num_loops)) if bounds[d] != 1]
        order.sort(key=lambda d: d not in fastest)
        matrices = ([[row.coefficients[d] for d in order] for row in rows or ()] for rows in maps)
        accesses = [[row for row in matrix if any(row)] for matrix in matrices]
        if not all(accesses) or len(order) < len(self.bounds):
            return None
        schedule = Schedule(SchedulePattern([bounds[d] for d in order], rows) for rows in accesses)
        checks = (is_pure_output_stationary,)
        for found in scheduler_backtrack(self.template, schedule, 1, checks, remainders=True):
            return Placement(*(order[loop.origin or 0] for loop in found.loops[-3:]))
        return None


MMA = Instruction("mma.sync", (16, 8, 16))
WGMMA = Instruction("wgmma", (64, 8, 16))
FMA = Instruction("fma", (4, 4, None))
