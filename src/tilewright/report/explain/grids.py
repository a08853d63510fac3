"""The part of a tensor that each rank of a grid holds, for drawing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.dialects.shard.layout import Grid, Split

MAX_DRAWN = 64  # ranks

Parts = list[list[tuple[int, int]]]


def with_parts(report: Mapping[str, Any]) -> dict[str, Any]:
    """The report of `tilewright shard`, with `parts` for each value where the grid is known.

    They hold, for each of the first ranks and each dimension, a start and a stop. Of a dynamic
    size those are shares, out of the number of ranks. A weight that is kept in slices has them for
    each slice instead.
    """
    count = report["grid"] and report["grid"]["ranks"]
    if not count:
        return dict(report)
    grid = Grid(report["grid"]["name"], tuple(report["grid"]["shape"]))
    places = [grid.coordinates(rank) for rank in range(min(count, MAX_DRAWN))]
    known: dict[str, Parts] = {}  # a model has thousands of values, of a few kinds

    def parts(value: Mapping[str, Any]) -> Parts:
        if (key := repr((value["shape"], value["splits"]))) not in known:
            splits = [Split(**split) for split in value["splits"]]
            sizes = [count if size is None else size for size in value["shape"]]
            owned = ([s.owned(n, grid, place) for s, n in zip(splits, sizes)] for place in places)
            known[key] = [[(part.start, part.stop) for part in rank] for rank in owned]
        return known[key]

    def drawn(value: Mapping[str, Any]) -> dict[str, Any]:
        slices = [{**each, "parts": parts(each)} for each in value["slices"]]
        return {**value, "slices": slices, "parts": None if slices else parts(value)}

    return {**report, **{key: list(map(drawn, report[key])) for key in ("values", "results")}}
