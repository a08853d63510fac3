"""Trying a few shapes of grid, and keeping the best plan on any of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from tilewright.dialects.shard.layout import Grid
from tilewright.ir import Operation, symbols
from tilewright.sharding.estimates import Estimates
from tilewright.sharding.graph import Use
from tilewright.sharding.grids import Refinement, declare, divisors, finer_shapes
from tilewright.sharding.links import Links
from tilewright.sharding.plan import Plan
from tilewright.sharding.rules import is_tensor
from tilewright.sharding.search.grains import outer_counts
from tilewright.sharding.search.planner import Priced, Search, Solution

_MOST_GRIDS, _MOST_AXES = 3, 3  # to try besides the given one; and in a grid that is made finer
_BETTER = 0.99  # of the time, for a finer grid to be preferred
_NOISE_SECONDS, _NOISE_SHARE = 1e-4, 0.05  # a gain within either is no reason to move more bytes


class GridSearch:
    """`base` is what propagation gives. Its grid is kept, cut finer, or if it `is_open` any."""

    def __init__(self, base: Plan, estimates: Estimates, is_open: bool, free: Collection[Use]):
        self._base, self._is_open = base, is_open
        search, shapes = Search(base, estimates, free), _shapes(base, is_open)
        grids = [base.grid, *(Grid("", shape) for shape in islice(shapes, _MOST_GRIDS))]
        self._priced = [
            Priced(search, Refinement(base.grid, grid), Links.of(estimates, base.grid, grid))
            for grid in grids
        ]

    def best(self, limit: float | None, is_annotated: bool) -> Solution:
        """Annotations promise some traffic, so more must be paid for by a clear gain in time.

        If nothing is expected to fit, it is the fastest of the leanest plans.
        """
        fastest = _fastest(priced.fastest(limit) for priced in self._priced)
        if fastest is None:
            lean = min((priced.leanest() for priced in self._priced), key=lambda each: each.peak)
            return lean.priced.fastest(lean.peak * (1 + 1e-6)) or lean
        if not is_annotated or not fastest.received:
            return fastest
        found = [each for priced in self._priced if (each := priced.quietest(limit))]
        least = min((each.received for each in found), default=0)
        quiet = _fastest(each for each in found if each.received * _BETTER <= least)
        if quiet is None or quiet.received >= fastest.received:
            return fastest
        noise = max(_NOISE_SECONDS, _NOISE_SHARE * quiet.seconds)
        return quiet if quiet.seconds - fastest.seconds <= noise else fastest

    def plan(self, solution: Solution, module: Operation) -> tuple[Plan, Links]:
        links = solution.priced.links
        if self._is_open:
            symbols.symbol_table(module)[self._base.grid.name].erase()
        grid = declare(module, self._base.grid.name, links.grid.shape)
        return solution.priced.plan(solution.choices, grid), links


def _fastest(solutions: Iterable[Solution | None]) -> Solution | None:
    best = None
    for each in filter(None, solutions):
        if best is None or each.seconds < _BETTER * best.seconds:
            best = each
    return best


def _shapes(base: Plan, is_open: bool) -> Iterator[tuple[int, ...]]:
    """First those on which a reshape can use all ranks, and then the squarest."""
    grid, counts = base.grid, outer_counts(base.nodes)
    if is_open:
        (ranks,) = grid.sizes
        sides = [n for n in divisors(ranks) if 1 < n * n <= ranks]
        sides.sort(key=lambda n: (n not in counts and ranks // n not in counts, -n))
        yield from ((n, ranks // n) for n in sides)
    elif sum(size > 1 for size in grid.sizes) < _MOST_AXES:
        shapes = dict.fromkeys(finer_shapes(grid, counts))
        yield from (shape for shape in shapes if _keeps_shards(base, Grid("", shape)))


def _keeps_shards(base: Plan, fine: Grid) -> bool:
    """Whether all that the annotations say can be said on the finer grid."""
    refinement = Refinement(base.grid, fine)
    return all(
        refinement.is_exact(split, size)
        for value, fact in base.made.items()
        if is_tensor(value)
        for split, size in zip(fact.sharding.dims, value.shaped.shape)
    )
