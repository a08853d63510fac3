"""Tells a gain from noise. Rivals take turns, so that a slow spell of the machine meets all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

Timer = Callable[[], float]

MARGIN = 1.03
"""The least ratio of times that is worth leaving the default for."""

ROUNDS, LOSSES = 11, 1
"""Of two equal rivals, one wins all rounds but one about once in 170 times."""

_HEATS, _FEWEST = 5, 3  # rounds


@dataclass(frozen=True)
class Duel:
    """Median times, and whether the challenger is faster by more than the noise."""

    challenger: float
    holder: float
    is_won: bool


def _round(timers: Sequence[Timer], number: int) -> list[float]:
    """Each goes first in its turn."""
    order = [(number + n) % len(timers) for n in range(len(timers))]
    seconds = {n: timers[n]() for n in order}
    return [seconds[n] for n in range(len(timers))]


def heats(timers: Sequence[Timer]) -> list[float]:
    """The median time of each. The lowest is partly luck, so a duel must confirm it."""
    return [median(own) for own in zip(*(_round(timers, number) for number in range(_HEATS)))]


def duel(challenger: Timer, holder: Timer) -> Duel:
    rounds: list[list[float]] = []
    losses = 0
    while len(rounds) < _FEWEST or (len(rounds) < ROUNDS and losses <= LOSSES):
        rounds.append(_round([challenger, holder], len(rounds)))
        losses += rounds[-1][0] >= rounds[-1][1]
    ours, theirs = map(median, zip(*rounds))
    return Duel(ours, theirs, losses <= LOSSES and theirs >= MARGIN * ours)
