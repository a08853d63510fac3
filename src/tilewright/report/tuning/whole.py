"""The last test of the winners: the whole function with them, against the same without.

A kernel that is repeated by itself finds its operands in the caches, and they are made up.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from tilewright.backends.function import Function, profile
from tilewright.compiler.tunings import Tunings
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


def kernel_seconds(function: Function, arguments: Sequence[Array]) -> float:
    calls: list[float] = []
    while sum(calls) < _SAMPLE and len(calls) < _MOST_CALLS:
        calls.append(sum(kernel.seconds for kernel in profile(function, arguments)))
    return median(calls)


def confirmed(
    tuned: Function,
    default: Function,
    arguments: Sequence[Array],
    outcomes: Sequence[Outcome],
    tunings: Tunings,
) -> Whole:
    """If the function is slower by more than the noise, its kernels go back to their defaults."""
    timers = [partial(kernel_seconds, each, arguments) for each in (default, tuned)]
    for timer in timers:
        timer()  # starts the threads, and touches the memory that later calls reuse
    duel = contests.duel(*timers)
    for outcome in outcomes if duel.is_won else ():
        if (finding := outcome.finding) and finding.winner:
            outcome.finding = finding._replace(winner=None, seconds=finding.default_seconds)
            tunings.keep(outcome.subject.identity, outcome.finding)
    return Whole(duel.holder, duel.challenger, duel.is_won)
