"""The ways to tile one loop for every memory, as sets that the search cuts in two."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from math import isqrt

from tilewright.schedule.cost import UNBOUNDED
from tilewright.schedule.nest import ceil_div

Chain = tuple[int, ...]  # a loop's tile size at each level; the last is the whole loop

_EVERY_COUNT = 16  # above this, only numbers with three significant bits are tried


def even_sizes(count: int) -> list[int]:
    """Sizes that cut `count` things into tiles as evenly as their number allows."""
    small = list(range(1, _EVERY_COUNT + 1))
    while small[-1] < isqrt(count):
        small.append(small[-1] + (1 << small[-1].bit_length() - 3))
    trips = {*small, *(ceil_div(count, size) for size in small)}
    return sorted({ceil_div(count, number) for number in trips})


def chains(extent: int | None, size: int, limit: int | None, memories: int) -> list[Chain]:
    """Each tile is a whole number of the tiles inside it, or the whole loop.

    `limit` is the template's bound for this loop: 1 outside the template, and None for any size.
    """
    whole = extent or UNBOUNDED
    unit = limit or 1
    options = [min(whole, unit * count) for count in even_sizes(ceil_div(size, unit))]
    found: list[Chain] = [(option,) for option in (options[:1] if limit else options)]
    for _ in range(memories - 1):
        found = [
            (*chain, option)
            for chain in found
            for option in options
            if option % chain[-1] == 0 or option == whole
        ]
    return [(*chain, whole) for chain in found]


class Tilings:
    """A non-empty set of chains for a loop of `size` trips. Subsets are made once and shared."""

    __slots__ = ("_subsets", "always", "chains", "fewest", "most", "never", "size", "values")

    def __init__(self, chains: Iterable[Chain], size: int):
        self.chains = tuple(chains)
        self.size = size
        levels = list(zip(*self.chains))
        self.values = [tuple(sorted(set(level))) for level in levels]
        self.fewest = [ceil_div(size, values[-1]) for values in self.values]
        self.most = [ceil_div(size, values[0]) for values in self.values]
        loops = [set(map(int.__ne__, inner, outer)) for inner, outer in pairwise(levels)]
        self.always = [False not in band for band in loops]
        self.never = [True not in band for band in loops]
        self._subsets: dict[Hashable, Tilings | None] = {}

    def _where(self, key: Hashable, keep: Callable[[Chain], bool]) -> Tilings | None:
        if key not in self._subsets:
            kept = list(filter(keep, self.chains))
            same = len(kept) == len(self.chains)
            self._subsets[key] = self if same else Tilings(kept, self.size) if kept else None
        return self._subsets[key]

    def up_to(self, level: int, size: int) -> Tilings | None:
        return self._where(("up to", level, size), lambda chain: chain[level] <= size)

    def above(self, level: int, size: int) -> Tilings | None:
        return self._where(("above", level, size), lambda chain: chain[level] > size)

    def looping(self, band: int, wanted: bool) -> Tilings | None:
        """The chains that have a loop in `band`, or those that have none."""
        return self._where((band, wanted), lambda chain: (chain[band] != chain[band + 1]) == wanted)

    def halves(self, level: int) -> tuple[Tilings | None, Tilings | None]:
        """The larger tiles, and the smaller."""
        values = self.values[level]
        middle = values[(len(values) - 1) // 2]
        return self.above(level, middle), self.up_to(level, middle)
