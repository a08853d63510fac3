"""The last test of the winners: the whole function with them, against the same without.

A kernel that is repeated by itself finds its operands in the caches, and they are made up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from tilewright.backends.function import Function, profile
from tilewright.compiler.tunings import Tunings
from tilewright.errors import Error
from tilewright.ir.dtypes import Array
from tilewright.report.tuning import contests
from tilewright.report.tuning.search import Outcome

_SAMPLE, _MOST_CALLS = 0.005, 25  # seconds, and calls, of one timing


@dataclass(frozen=True)
class Whole:
    """The time of all the kernels of one call."""

    seconds: float
    default_seconds: float
    is_withdrawn: bool


@dataclass(frozen=True)
class Failed:
    failure: str
    is_withdrawn: bool


def kernel_seconds(function: Function, arguments: Sequence[Array]) -> float:
    calls: list[float] = []
    while sum(calls) < _SAMPLE and len(calls) < _MOST_CALLS:
        calls.append(sum(kernel.seconds for kernel in profile(function, arguments)))
    return median(calls)


def confirmed(
    tuned: Callable[[], Function],
    default: Function,
    arguments: Sequence[Array],
    outcomes: Sequence[Outcome],
    tunings: Tunings,
) -> Whole | Failed:
    """`tuned` compiles the function. Its kernels go back to their defaults if it is slower by more
    than the noise, or if it fails and `default` does not."""
    verdict = _verdict(tuned, default, arguments)
    for outcome in outcomes if verdict.is_withdrawn else ():
        if (finding := outcome.finding) and finding.winner:
            outcome.finding = finding._replace(winner=None, seconds=finding.default_seconds)
            tunings.keep(outcome.subject.identity, outcome.finding)
    return verdict


def _verdict(
    tuned: Callable[[], Function], default: Function, arguments: Sequence[Array]
) -> Whole | Failed:
    """A first timing of each starts the threads, and touches the memory that later calls reuse."""
    usual = partial(kernel_seconds, default, arguments)
    try:
        usual()
    except Error as error:  # as where a random index is out of bounds
        return Failed(error.message, is_withdrawn=False)
    try:
        ours = partial(kernel_seconds, tuned(), arguments)
        ours()
    except Error as error:
        return Failed(error.message, is_withdrawn=True)
    try:
        duel = contests.duel(usual, ours)
    except Error as error:  # as where each call fills more of a cache
        return Failed(error.message, is_withdrawn=False)
    return Whole(duel.holder, duel.challenger, duel.is_won)
