"""One choice for each of many variables, at the least sum of their costs and their pairs' costs.

Exact reductions come first: choices that another always beats are dropped, and a variable with at
most two neighbours becomes a cost on those. What remains is an integer program for HiGHS.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tilewright.ir.dtypes import Array
from tilewright.sharding.search.integer_program import solve_core

Row = Mapping[int, Array]
"""What each choice of some variables takes of one resource."""


@dataclass
class Problem:
    """A cost may be infinite."""

    costs: list[Array]
    pairs: dict[tuple[int, int], Array] = field(default_factory=dict)

    def add(self, a: int, b: int, table: Array) -> None:
        if a == b:
            self.costs[a] = self.costs[a] + table.diagonal()
        elif a > b:
            self.add(b, a, table.T)
        else:
            self.pairs[a, b] = self.pairs.get((a, b), 0) + table

    def cost(self, choices: Sequence[int]) -> float:
        own = sum(costs[choice] for costs, choice in zip(self.costs, choices))
        return float(own + sum(t[choices[a], choices[b]] for (a, b), t in self.pairs.items()))


def cheapest(problem: Problem, rows: Sequence[Row] = (), limit: float = 0) -> list[int] | None:
    """Each row's sum must be at most `limit`. None if no choices fit. Ties go to early choices."""
    return _Reduction(problem, rows).solve(limit)


def leanest(problem: Problem, rows: Sequence[Row]) -> list[int]:
    """Of the choices that have a finite cost, those whose largest row is the least."""

    def allowed(costs: Array) -> Array:
        return np.where(np.isinf(costs), np.inf, 0)

    free = Problem(
        list(map(allowed, problem.costs)), {k: allowed(t) for k, t in problem.pairs.items()}
    )
    choices = _Reduction(free, rows).solve(None)
    assert choices is not None
    return choices


class _Reduction:
    def __init__(self, problem: Problem, rows: Sequence[Row]):
        self.costs = dict(enumerate(problem.costs))
        self.left = [np.arange(len(costs)) for costs in problem.costs]  # the choices still open
        self.tables: list[dict[int, Array]] = [{} for _ in problem.costs]  # its own choice first
        for (a, b), table in problem.pairs.items():
            self._add(a, b, table)
        self.rows = rows
        self.taken = {  # by each choice, of each row
            v: np.stack([row[v] for row in rows if v in row], 1) for v in set().union(*rows)
        }
        self.removed: list[tuple[int, list[tuple[int, Array]], Array]] = []

    def solve(self, limit: float | None) -> list[int] | None:
        pending = dict.fromkeys(self.costs)
        while pending:
            v, _ = pending.popitem()
            neighbours = list(self.tables[v])
            if v in self.costs and (self._prune(v) | self._remove(v)):
                pending.update(dict.fromkeys(neighbours))
        pairs = {(a, b): t for a in self.costs for b, t in self.tables[a].items() if a < b}
        rows = [{v: taken[self.left[v]] for v, taken in row.items()} for row in self.rows]
        core = solve_core(self.costs, pairs, rows, limit) if self.costs else {}
        if core is None:
            return None
        choices = {v: int(self.left[v][position]) for v, position in core.items()}
        for v, others, best in reversed(self.removed):
            at = tuple(np.searchsorted(left, choices[other]) for other, left in others)
            choices[v] = int(best[at])
        return [choices[v] for v in range(len(self.left))]

    def _add(self, a: int, b: int, table: Array) -> None:
        self.tables[a][b] = total = self.tables[a].get(b, 0) + table
        self.tables[b][a] = total.T

    def _prune(self, v: int) -> bool:
        """Drops each choice that another equals or beats, whatever the neighbours choose."""
        if (count := len(self.costs[v])) == 1:
            return False
        excess = np.zeros((count, count))  # of the first over the second, at least
        for table in (self.costs[v][:, None], *self.tables[v].values()):
            excess = _sum(excess, _least_excess(table))
        beaten = excess >= 0
        if v in self.taken:
            taken = self.taken[v][self.left[v]]
            beaten &= (taken[:, None] >= taken[None]).all(2)
        keep = np.ones(count, bool)
        for choice in reversed(range(count)):
            keep[choice] = False
            keep[choice] = not (beaten[choice] & keep).any()
        if keep.all():
            return False
        self.costs[v], self.left[v] = self.costs[v][keep], self.left[v][keep]
        for other, table in self.tables[v].items():
            self.tables[v][other] = table[keep]
            self.tables[other][v] = self.tables[v][other].T
        return True

    def _remove(self, v: int) -> bool:
        tables, costs = self.tables[v], self.costs[v]
        if len(costs) == 1 and tables:
            for other, table in tables.items():
                self.costs[other] = self.costs[other] + table[0]
                del self.tables[other][v]
            tables.clear()
            self._remove(v)
            return True
        if v in self.taken or len(tables) > 2:
            return False
        shape = [table.shape[1] for table in tables.values()]
        least, best = np.full(shape, np.inf), np.full(shape, self.left[v][0])
        for choice, cost, *rows in zip(self.left[v], costs, *tables.values()):
            total = cost + (np.add.outer(*rows) if len(rows) == 2 else sum(rows))
            best, least = np.where(total < least, choice, best), np.minimum(total, least)
        self.removed.append((v, [(other, self.left[other]) for other in tables], best))
        for other in tables:
            del self.tables[other][v]
        if len(tables) == 2:
            first, second = tables
            self._add(first, second, least)
        elif tables:
            (other,) = tables
            self.costs[other] = self.costs[other] + least
        del self.costs[v]
        tables.clear()
        return True


def _least_excess(table: Array) -> Array:
    """For each two rows, the least by which the first exceeds the second where it is finite."""
    with np.errstate(invalid="ignore"):
        return np.stack([np.fmin.reduce(row - table, 1, initial=np.inf) for row in table])


def _sum(a: Array, b: Array) -> Array:
    """Where infinities of both signs meet, neither choice is known to beat the other."""
    with np.errstate(invalid="ignore"):
        total = a + b
    return np.where(np.isnan(total), -np.inf, total)
