"""The regions from which the search starts: one family for each dataflow.

A dataflow is a choice of the instruction's loops, and of the operands that stay in the
instruction while the next loop out runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from tilewright.schedule.ranking.bounds import Bounds, Choices, Kept, Region
from tilewright.schedule.ranking.tilings import Tilings

Maybe = Sequence[Tilings | None]


def kinds(bounds: Bounds, choices: Choices) -> dict[Kept, list[int]]:
    """The loops that may lie outside the instruction, by the operands that they leave in place."""
    found: dict[Kept, list[int]] = {}
    for origin in reversed(range(len(choices))):
        if not all(choices[origin].never):
            found.setdefault(bounds.kept_by(origin), []).append(origin)
    return found


def best_kinds(bounds: Bounds, choices: Choices) -> list[Kept]:
    """The kinds of innermost loop that no other kind beats for every operand."""
    found = kinds(bounds, choices)
    return [kept for kept in found if not any(kept < other for other in found)] or [frozenset()]


def without(choices: Maybe, origins: Iterable[int], bands: Iterable[int]) -> list[Tilings | None]:
    """The tilings in which these loops have no piece in these bands."""
    left = list(choices)
    for origin, band in product(origins, bands):
        tilings = left[origin]
        left[origin] = tilings and tilings.looping(band, False)
    return left


def regions(
    bounds: Bounds, choices: Choices, kept: Kept, stationary: Sequence[int]
) -> Iterator[Region]:
    """Regions that hold every schedule of a dataflow that can keep the `stationary` operands."""
    outer_kinds = best_kinds(bounds, choices)
    for first, narrowed in _by_first_loop(bounds, choices, kept):
        for ends in product(range(-1, bounds.bands), repeat=len(stationary)):
            left = narrowed
            for operand, end in zip(stationary, ends):
                left = _staying(bounds, left, operand, end)
            if (fitting := bounds.fitting(left)) is None:
                continue
            options = []
            for band in range(bounds.bands):
                needed = {operand for operand, end in zip(stationary, ends) if band <= end}
                options.append(
                    [k for k in ([kept] if band <= first else outer_kinds) if needed <= k]
                )
            yield from (Region(fitting, combination) for combination in product(*options))


def _by_first_loop(bounds: Bounds, choices: Choices, kept: Kept) -> Iterator[tuple[int, Maybe]]:
    """Split by the first band that has a loop, and by which loop of the wanted kind it has."""
    everything = range(len(choices))
    origins = kinds(bounds, choices).get(kept, [])
    if not kept:  # no outer loop at all
        yield bounds.bands, without(choices, everything, range(bounds.bands))
    for band, (position, origin) in product(range(bounds.bands), enumerate(origins)):
        left = without(without(choices, everything, range(band)), origins[:position], [band])
        tilings = left[origin]
        left[origin] = tilings and tilings.looping(band, True)
        yield band, left


def _staying(bounds: Bounds, choices: Maybe, operand: int, end: int) -> Maybe:
    """A stationary operand has every loop that it ignores inside every loop that indexes it.

    `end` is the last band with a loop that it ignores, or -1 if there is none.
    """
    left = without(choices, bounds.model.indexes[operand], range(end))
    left = without(left, bounds.others[operand], range(end + 1, bounds.bands))
    ignored = (left[origin] for origin in bounds.others[operand])
    if end >= 0 and all(tilings is None or tilings.never[end] for tilings in ignored):
        return [None] * len(left)
    return left
