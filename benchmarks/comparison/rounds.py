"""Paired measurement: the engines take turns, and only ratios within one round count."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from comparison.engines import BASELINE, OURS
from comparison.machine import Limits, Machine
from comparison.processes import Process
from comparison.rows import Row
from comparison.worker import Choice, Engine, Settings, Unfit

MACHINE = "machine"


@dataclass
class Entry:
    """One engine on one row: a time for each round, or why there is none."""

    choice: Choice | None = None
    seconds: list[float] = field(default_factory=list)
    fault: str | None = None

    def fail(self, reason: Unfit) -> None:
        self.seconds, self.fault = [], str(reason)


@dataclass(frozen=True)
class Result:
    row: Row
    entries: dict[str, Entry]
    floors: list[float]  # for each round

    @property
    def ours(self) -> Entry:
        return self.entries[OURS]

    def ratios(self, peer: str) -> list[float]:
        """Our speed over the peer's, in each round."""
        return [t / ours for t, ours in zip(self.entries[peer].seconds, self.ours.seconds)]

    @property
    def best_peer(self) -> str | None:
        """The one that we do worst against, or the fastest where we have no times."""
        timed = [name for name, entry in self.entries.items() if name != OURS and entry.seconds]
        samples = {name: self.ratios(name) or self.entries[name].seconds for name in timed}
        return min(timed, key=lambda name: statistics.median(samples[name]), default=None)


class Session:
    """Owns the processes, and leaves none behind."""

    def __init__(self, settings: Settings, peers: Sequence[str]):
        self.settings = settings
        self.engines = list(dict.fromkeys((OURS, *peers)))
        self.versions: dict[str, str] = {}
        self.missing: dict[str, str] = {}  # what could not start, and why
        self.limits: list[Limits] = []  # measured after each row
        self._processes: dict[str, Process] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.close()

    def compare(self, row: Row, rounds: int, with_floor: bool = True) -> Result:
        inputs = row.inputs()
        expected = row.reference(inputs)
        entries = {name: Entry() for name in self.engines}
        for name, entry in entries.items():
            try:
                self.versions[name] = self._ask(name, Engine.version)
                entry.choice = self._ask(name, Engine.prepare, row, inputs, expected)
            except Unfit as reason:
                entry.fail(reason)
        size = sum(array.nbytes for array in inputs) + 4 * expected.size
        floors: list[float] = []
        if with_floor:
            self._ask_machine(Machine.prepare, row.work, row.dtype, size)
        for round in range(rounds):
            first = round % len(self.engines)  # so that no engine always leads
            for name in self.engines[first:] + self.engines[:first]:
                try:
                    if not entries[name].fault:
                        entries[name].seconds.append(self._ask(name, Engine.slice))
                except Unfit as reason:
                    entries[name].fail(reason)
                if with_floor and name == OURS:
                    floors += self._ask_machine(Machine.floor)
        if with_floor:
            self.limits += self._ask_machine(Machine.limits)
        return Result(row, entries, floors)

    def _ask_machine(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The answer, or none if the probes cannot run."""
        try:
            return [self._ask(MACHINE, method, *arguments)]
        except Unfit as reason:
            self.missing[MACHINE] = str(reason)
            return []

    def _ask(self, name: str, method: Callable[..., Any], *arguments: Any) -> Any:
        if name in self.missing:
            raise Unfit(self.missing[name])
        if name not in self._processes or not self._processes[name].is_alive:
            self._start(name)
        return self._processes[name].ask(method, *arguments)

    def _start(self, name: str) -> None:
        if name in self._processes:  # it crashed on an earlier row
            self._processes[name].close()
        kernel = self.settings.openblas_core
        variables = {"OPENBLAS_CORETYPE": kernel} if kernel else {}
        if name == BASELINE:
            variables["PYTHONPATH"] = f"{self.settings.baseline}/src"
        process = self._processes[name] = Process(self.settings.threads, variables)
        try:
            if name == MACHINE:
                process.ask(Machine, self.settings)
            else:
                process.ask(Engine, name, self.settings)
        except Unfit as reason:
            self.missing[name] = str(reason)
            raise
