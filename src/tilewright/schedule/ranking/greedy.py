"""Placing loops with no regard for cost: to see if the checks can pass, and as a last resort."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product

from tilewright.schedule.nest import Loop
from tilewright.schedule.ranking.bounds import Bounds, Choices
from tilewright.schedule.ranking.judge import Judge, Piece, lane_loops, outer_loop
from tilewright.schedule.ranking.tilings import Tilings

Built = tuple[tuple[Loop, ...], tuple[Piece, ...]]


def _instructions(bounds: Bounds, judge: Judge, choices: Choices) -> Iterator[tuple[int, ...]]:
    """The instruction tiles that pass the checks, largest first."""
    for tile in product(*(tilings.values[0][::-1] for tilings in choices)):
        if judge.allows_instruction(lane_loops(bounds.lanes, tile)):
            yield tile


def is_possible(bounds: Bounds, judge: Judge, choices: Choices) -> bool:
    """Whether two trips of each outer loop pass the hereditary checks in some order.

    Every schedule contains such a nest, so if none does, no tiling needs to be tried.
    """

    def orderable(left: list[Loop], placed: tuple[Loop, ...]) -> bool:
        return not left or (
            all(judge.allows_later((loop, *placed)) for loop in left)
            and any(orderable([o for o in left if o != loop], (loop, *placed)) for loop in left)
        )

    wholes = [tilings.values[-1][0] for tilings in choices]
    return any(
        orderable(
            [Loop(origin, size, 2) for origin, size in enumerate(tile) if size < wholes[origin]],
            lane_loops(bounds.lanes, tile),
        )
        for tile in _instructions(bounds, judge, choices)
    )


def build(bounds: Bounds, judge: Judge, choices: Choices) -> Built | None:
    """The first allowed schedule, trying the largest tiles first."""

    def grow(left: Choices | None, band: int, open_: list[int], built: Built) -> Built | None:
        if left is None or not judge.spend():
            return None
        if band == bounds.bands:
            return built
        inner, pieces = built
        loops = (*(piece.loop for piece in pieces), *inner)
        for origin in open_:
            size = left[origin].values[band][0]
            for larger in left[origin].values[band + 1][::-1]:
                loop = outer_loop(origin, size, larger)
                if larger > size and judge.allows((loop, *loops)):
                    pinned = list[Tilings | None](left)
                    pinned[origin] = _pin(left[origin], band + 1, larger)
                    others = [other for other in open_ if other != origin]
                    more = inner, (Piece(band, loop), *pieces)
                    if found := grow(bounds.fitting(pinned), band, others, more):
                        return found
        closed = [t.looping(band, False) if o in open_ else t for o, t in enumerate(left)]
        return grow(bounds.fitting(closed), band + 1, _inner_first(left), built)

    for tile in _instructions(bounds, judge, choices):
        pinned = [_pin(tilings, 0, size) for tilings, size in zip(choices, tile)]
        start = lane_loops(bounds.lanes, tile), ()
        if found := grow(bounds.fitting(pinned), 0, _inner_first(choices), start):
            return found
    return None


def _inner_first(choices: Sequence[Tilings]) -> list[int]:
    return list(reversed(range(len(choices))))


def _pin(tilings: Tilings, level: int, size: int) -> Tilings | None:
    capped = tilings.up_to(level, size)
    return capped and capped.above(level, size - 1)
