"""The options that describe the ranks to the planner."""

from __future__ import annotations

import functools
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from tilewright import quantities
from tilewright.cli.context import TEXT
from tilewright.errors import ArgumentError
from tilewright.runtime.mpi.environment import is_a_rank
from tilewright.sharding.cluster import Axes, Cluster, patterns_of

_DEFAULT = Cluster()
((_LATENCY, _BANDWIDTH),) = _DEFAULT.links(1)


class _Quantity(click.ParamType):  # type: ignore[type-arg]
    """With `by_axis`, there may be several with commas between them."""

    def __init__(self, name: str, units: dict[str, float], example: str, by_axis: bool = False):
        self.name, self._units, self._example, self._by_axis = name, units, example, by_axis

    def convert(self, value: str, param: Any, ctx: Any) -> Any:
        texts = value.split(",") if self._by_axis else [value]
        numbers = [quantities.quantity(text, self._units) for text in texts]
        if not all(number and number < math.inf for number in numbers):
            self.fail(
                f"{value!r} is not a {self.name} above 0, such as {self._example}", param, ctx
            )
        if len({text.rstrip()[-1] in "0123456789." for text in texts}) > 1:
            self.fail(f"give each figure of {value!r} its unit, as in {self._example}", param, ctx)
        return tuple(numbers) if len(numbers) > 1 else numbers[0]


def _shape(context: object, option: object, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = [size.strip() for size in re.split("[xX*,\N{MULTIPLICATION SIGN}]", text)]
    if not all(re.fullmatch("[1-9][0-9]{0,8}", size) for size in sizes):
        raise click.BadParameter(f"{text!r} is not the shape of a grid, such as 2x4")
    return tuple(map(int, sizes))


def _patterns(
    context: object, option: object, texts: Sequence[str]
) -> tuple[tuple[str, Axes], ...]:
    found: list[tuple[str, Axes]] = []
    for text in texts:
        pattern, _, axes = text.rpartition("=")
        try:
            found += patterns_of({pattern.strip(): json.loads(axes if pattern.strip() else "")})
        except (ValueError, RecursionError, ArgumentError):
            raise click.BadParameter(
                f"{text!r} is not a pattern with a list of grid axes for each dimension, "
                "such as '*.up.weight=[[0], []]' in quotes"
            ) from None
    return tuple(found)


_OPTIONS = (
    click.option(
        "--grid",
        metavar="SHAPE",
        callback=_shape,
        help="Such as 2x4.  [default: the program's, else the planner chooses]",
    ),
    click.option(
        "--memory-per-rank",
        type=_Quantity("size", quantities.BYTES, "80GB or 512MiB"),
        help="The most that a plan may hold on a rank.",
    ),
    click.option(
        "--sharding",
        "patterns",
        multiple=True,
        type=TEXT,
        metavar="PATTERN=AXES",
        callback=_patterns,
        help="Split the parameters whose names fit, as in '*.up.weight=[[0]]'. May be repeated.",
    ),
    click.option(
        "--flops",
        type=_Quantity("rate", quantities.FLOPS, "400T"),
        help=f"Of one rank.  [default: {_DEFAULT.flops / 1e9:g}G]",
    ),
    click.option(
        "--memory-bandwidth",
        type=_Quantity("rate", quantities.BYTE_RATES, "3TB/s"),
        help=f"Of one rank.  [default: {_DEFAULT.memory_bandwidth / 1e9:g}GB/s]",
    ),
    click.option(
        "--latency",
        type=_Quantity("time", quantities.SECONDS, "5us or 20us,5us", by_axis=True),
        metavar="TIME[,...]",
        help=f"Of a collective's step, or one for each grid axis.  [default: {_LATENCY * 1e6:g}us]",
    ),
    click.option(
        "--bandwidth",
        type=_Quantity("rate", quantities.BYTE_RATES, "25GB/s or 25GB/s,400GB/s", by_axis=True),
        metavar="RATE[,...]",
        help=f"Between ranks, or one for each grid axis.  [default: {_BANDWIDTH / 1e9:g}GB/s]",
    ),
    click.option(
        "--dynamic-size",
        type=click.IntRange(1, 2**31 - 1),
        metavar="N",
        help=f"What the planner takes each dynamic size to be.  [default: {_DEFAULT.dynamic_size}]",
    ),
)


def options(command: Callable[..., None], only_plans: bool = False) -> Callable[..., None]:
    """The command gets the `cluster` and the `patterns` of `Options`.

    Unless it `only_plans`, no ranks would mean one device, so what binds a plan is refused.
    """

    @functools.wraps(command)
    def run(**parameters: Any) -> None:
        given = {name: parameters.pop(name) for name in Cluster.__dataclass_fields__}
        cluster = Cluster(**{name: value for name, value in given.items() if value is not None})
        if not (only_plans or parameters["ranks"] or is_a_rank()):
            if cluster.grid:
                raise click.UsageError(f"this --grid needs --ranks {math.prod(cluster.grid)}")
            if cluster.memory_per_rank or parameters["patterns"]:
                raise click.UsageError("--memory-per-rank and --sharding need --ranks")
        command(cluster=cluster, **parameters)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), run)
