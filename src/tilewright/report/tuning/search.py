"""Tries the candidates of each kernel for as long as the budget lasts, and keeps what it finds."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from tilewright.backends.base import Backend
from tilewright.compiler.tunings import Tunings
from tilewright.errors import Error
from tilewright.kernels.findings import Finding
from tilewright.kernels.identities import fingerprint
from tilewright.kernels.plans import Plan
from tilewright.report import progress
from tilewright.report.tuning import contests, trials
from tilewright.report.tuning.children import side_by_side
from tilewright.report.tuning.runners import Runner
from tilewright.report.tuning.subjects import Subject
from tilewright.report.tuning.trials import Trial
from tilewright.runtime.resources import usable_cores

_SAMPLE = 0.005  # seconds that the repeats of one timing last
_MOST_REPEATS = 10_000
_HOPELESS = 1.5  # times the default's; a candidate that starts so slowly is not timed again
_FINALISTS = 3
_BATCH = 16  # the most candidates that are compiled side by side


@dataclass
class Outcome:
    """Of one subject. Its candidates go by their fingerprints."""

    subject: Subject
    finding: Finding | None
    obstacle: str | None
    tried: int = 0
    is_new: bool = False  # else all that is known is from an earlier search
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        return not self.obstacle and self.tried < len(self.subject.others)

    @property
    def winner(self) -> Plan | None:
        name = self.finding and self.finding.winner
        return next((x.plan for x in self.subject.others if fingerprint(x.plan) == name), None)


def outcomes_of(subjects: Sequence[Subject], tunings: Tunings | None) -> list[Outcome]:
    outcomes = []
    for subject in subjects:
        earlier = tunings.findings(subject.identity) if tunings else ()
        finding = next((each for each in earlier if each.shapes == subject.shapes), None)
        tried = finding.tried if finding else 0
        outcomes.append(Outcome(subject, finding, subject.obstacle, tried))
    return outcomes


def _repeats(seconds: float) -> int:
    return min(max(round(_SAMPLE / (seconds or _SAMPLE)), 1), _MOST_REPEATS)


@dataclass(frozen=True)
class Search:
    """With no `tunings`, candidates are only checked."""

    backend: Backend
    runner: Runner
    tunings: Tunings | None
    clock: Callable[[], float] = time.monotonic

    def run(self, outcomes: Sequence[Outcome], seconds: float) -> None:
        """Each kernel gets a share of the time. What some leave over goes round again."""
        end = self.clock() + seconds
        with progress.shown("tuning" if self.tunings else "checking") as line:

            def show(outcome: Outcome) -> None:
                count, number = len(outcome.subject.others), outcomes.index(outcome) + 1
                done = sum(x.tried for x in outcomes) / sum(len(x.subject.others) for x in outcomes)
                step = f"kernel {number} of {len(outcomes)}, plan {outcome.tried} of {count}"
                line.update(step, max(done, 1 - (end - self.clock()) / seconds))
                line.draw()

            while (left := [each for each in outcomes if each.is_open]) and self.clock() < end:
                while left and (now := self.clock()) < end:
                    weight = left[0].subject.weight / (sum(x.subject.weight for x in left) or 1)
                    share, outcome = (weight + 1 / len(left)) / 2, left.pop(0)
                    self._turn(outcome, now + share * (end - now), end, partial(show, outcome))

    def _turn(self, outcome: Outcome, own_end: float, end: float, show: Callable[[], None]) -> None:
        """It tries at least one batch, unless the whole search ends meanwhile."""
        subject = outcome.subject
        show()
        default, *holder = self._compiled(subject, [None, *filter(None, [outcome.winner])])
        try:
            if isinstance(default, str):
                raise Error(default)
            self.runner.start(trials.operands_of(subject), default)
            pace = self._pace(default) if self.tunings else _SAMPLE
        except Error as error:
            outcome.obstacle = f"its default plan cannot run by itself: {error.message}"
            return
        entrants, repeats = [each for each in holder if isinstance(each, Trial)], _repeats(pace)
        for trial in self._checked(outcome, own_end, end):
            if self.tunings and self._qualifies(outcome, trial, pace, repeats):
                entrants.append(trial)
            show()
        if self.tunings:
            entrants.sort(key=lambda each: outcome.seconds.get(each.name, 0))  # the holder first
            finding = self._decided(outcome, default, entrants[:_FINALISTS], repeats)
            if failure := outcome.failures.get(default.name):
                outcome.obstacle = f"its default plan failed: {failure}"
                return
            self.tunings.keep(subject.identity, finding)
            outcome.finding = finding
        outcome.is_new = True

    def _pace(self, trial: Trial) -> float:
        """The first run finds cold caches, and one alone may be too short for the timer."""
        return self.runner.time(trial, _repeats(self.runner.time(trial, 1)))

    def _compiled(self, subject: Subject, plans: Sequence[Plan | None]) -> list[Trial | str]:
        """Each plan's trial, or why it has none. Nothing is timed meanwhile."""

        def one(plan: Plan | None) -> Trial:
            return trials.compiled(trials.trial_module(subject), subject, plan, self.backend)

        made = side_by_side([partial(one, plan) for plan in plans])
        return [x if isinstance(x, Trial) else f"it does not compile: {x.message}" for x in made]

    def _checked(self, outcome: Outcome, own_end: float, end: float) -> Iterator[Trial]:
        """The next candidates that give the default's result."""
        subject, size = outcome.subject, min(usable_cores(), _BATCH)
        while outcome.is_open:
            plans = [each.plan for each in subject.others[outcome.tried :][:size]]
            for plan, trial in zip(plans, self._compiled(subject, plans)):
                try:
                    if isinstance(trial, str):
                        raise Error(trial)
                    self.runner.check(trial)
                except Error as error:
                    outcome.failures[fingerprint(plan)] = error.message
                else:
                    yield trial
                outcome.tried += 1
                if (now := self.clock()) >= end:
                    break
            if now >= own_end:
                return

    def _qualifies(self, outcome: Outcome, trial: Trial, pace: float, repeats: int) -> bool:
        try:
            seconds = self.runner.time(trial, 1)
            if seconds < _HOPELESS * pace or seconds * repeats < 10 * _SAMPLE:
                seconds = min(self.runner.time(trial, repeats) for _ in range(2))
        except Error as error:
            outcome.failures[trial.name] = error.message
            return False
        outcome.seconds[trial.name] = seconds
        return seconds < _HOPELESS * pace

    def _decided(
        self, outcome: Outcome, default: Trial, finalists: Sequence[Trial], repeats: int
    ) -> Finding:
        """Finalists are checked once more at the end, since a race may not show every time."""

        def timer(trial: Trial) -> float:
            try:
                return self.runner.time(trial, repeats)
            except Error as error:
                outcome.failures[trial.name] = error.message
                return math.inf

        timers = {each.name: partial(timer, each) for each in (default, *finalists)}
        seconds = dict(zip(timers, contests.heats(list(timers.values()))))
        outcome.seconds |= {name: each for name, each in seconds.items() if each < math.inf}
        usual, shapes = seconds[default.name], outcome.subject.shapes
        for trial in sorted(finalists, key=lambda each: seconds[each.name]):
            if contests.MARGIN * seconds[trial.name] > usual:
                break
            duel = contests.duel(timers[trial.name], timers[default.name])
            try:
                self.runner.check(trial)
            except Error as error:
                outcome.failures[trial.name] = error.message
            if duel.is_won and trial.name not in outcome.failures:
                return Finding(shapes, trial.name, duel.challenger, duel.holder, outcome.tried)
        return Finding(shapes, None, usual, usual, outcome.tried)
