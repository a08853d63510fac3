"""What a user tells the planner: the ranks' speeds and memory, and how parameters are split."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from tilewright.errors import ArgumentError

Axes = tuple[tuple[int, ...], ...]
"""For the leading dimensions of a tensor, the grid axes that each is split over."""


@dataclass(frozen=True)
class Cluster:
    """The ranks that a program is planned for. Sizes are in bytes, and times in seconds.

    The defaults describe single cores of one machine. They never depend on the machine that is at
    hand, so that all ranks, and a laptop, arrive at the same plan.
    """

    grid: Sequence[int] | None = None
    """Its shape, for a program that has no `shard.grid`. By default the planner chooses one."""

    memory_per_rank: float | None = None

    flops: float = 100e9
    """Of one rank, in a second."""

    memory_bandwidth: float = 25e9

    latency: float | Sequence[float] = 20e-6
    """Of one step of a collective, with the fusion that it prevents. Or one for each grid axis."""

    bandwidth: float | Sequence[float] = 5e9
    """What a rank can receive in a second. Or one for each grid axis."""

    dynamic_size: int = 8
    """What each dynamic size is taken to be, in costs."""

    def __post_init__(self) -> None:
        for name in ("grid", "latency", "bandwidth"):
            if isinstance(given := getattr(self, name), list | tuple):
                object.__setattr__(self, name, tuple(given))
        if self.grid is not None and not (isinstance(self.grid, tuple) and self.grid):
            raise ArgumentError(f"grid must be a list of sizes, such as (2, 4), not {self.grid!r}")
        for size in self.grid or ():
            _require_positive("each size of the grid", size, Integral)
        for name in ("latency", "bandwidth"):
            given = getattr(self, name)
            for number in given if isinstance(given, tuple) and given else [given]:
                _require_positive(name, number)
        _require_positive("flops", self.flops)
        _require_positive("memory_bandwidth", self.memory_bandwidth)
        _require_positive("dynamic_size", self.dynamic_size, Integral)
        if self.memory_per_rank is not None:
            _require_positive("memory_per_rank", self.memory_per_rank)

    def links(self, axes: int) -> list[tuple[float, float]]:
        """The latency and the bandwidth along each axis of a grid that has so many."""
        lists = []
        for name in ("latency", "bandwidth"):
            given = getattr(self, name)
            lists.append(given if isinstance(given, tuple) else (given,))
            if len(lists[-1]) not in (1, axes):
                raise ArgumentError(
                    f"{name} has {len(given)} figures, but the grid has {axes} "
                    f"{'axis' if axes == 1 else 'axes'}; give one figure, or a grid to match"
                )
        return list(zip(*(each * (axes // len(each)) for each in lists)))


def _require_positive(name: str, number: Any, kind: type = Real) -> None:
    is_number = isinstance(number, kind) and not isinstance(number, bool)
    if not is_number or not 0 < number < math.inf:
        what = "whole number" if kind is Integral else "number"
        raise ArgumentError(f"{name} must be a {what} above 0, not {number!r}")


@dataclass(frozen=True)
class Request:
    """All that a plan depends on, besides the program."""

    ranks: int | None = None  # None leaves that to the grid
    cluster: Cluster = Cluster()
    patterns: tuple[tuple[str, Axes], ...] = ()  # of parameters' names; the first that fits holds


def patterns_of(shardings: object) -> tuple[tuple[str, Axes], ...]:
    """From the mapping that a user gives."""
    example = '{"*.up_proj.weight": [[0], []]}'
    if not isinstance(shardings, Mapping):
        raise ArgumentError(f"shardings must be a mapping such as {example}, not {shardings!r}")
    for pattern, lists in shardings.items():
        is_valid = isinstance(lists, list | tuple) and all(
            isinstance(axes, list | tuple) and all(type(axis) is int for axis in axes)
            for axes in lists
        )
        if not isinstance(pattern, str) or not is_valid:
            raise ArgumentError(
                "shardings must give each pattern a list of grid axes for each dimension, "
                f"as in {example}, not {pattern!r}: {lists!r}"
            )
    return tuple((pattern, tuple(map(tuple, lists))) for pattern, lists in shardings.items())
