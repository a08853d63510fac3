"""Runs the commands of one stage, each in a process of its own, and stops them at its limit."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any

from gpu_visit import ROOT

Reading = tuple[Any, list[str]]
"""A job's result, and its failures."""

_SLACK = 2.5  # times its share of the stage, after which a job is taken to hang
_LEAST = 120  # seconds, before which none is: the first must load libraries from a cold disk
# Seconds to wait after each. An interrupt lets a job print its report. One that waits in native
# code, as for a kernel that hangs, ignores that, and an abort has Python print where it is.
_STOPS = {signal.SIGINT: 3, signal.SIGABRT: 1}
_DYING = 2  # seconds; a process that the driver holds can outlast being killed
_NOTE_SECONDS = 5
_TAIL = 2000  # characters

_interrupts: list[int] = []


@dataclass(frozen=True)
class Job:
    name: str
    command: Callable[[float], Sequence[object]]  # given its share of the time
    read: Callable[[str], Reading]  # given its output, whole or not
    environment: Mapping[str, str] = field(default_factory=dict)
    weight: float = 1  # of its share


Note = Callable[[dict[str, Any], str], None]
"""Takes what is known of a job, again and again. At its end it also takes all that it printed."""


class _Running:
    def __init__(self, job: Job, share: float, limit: float, environment: Mapping[str, str]):
        self.job, self.limit, self.start = job, limit, time.monotonic()
        self.command = list(map(str, job.command(share)))
        self.out, self.err = (tempfile.TemporaryFile() for _ in range(2))  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command,
            stdin=subprocess.DEVNULL,
            stdout=self.out,
            stderr=self.err,
            cwd=ROOT,
            env={**environment, **job.environment},
            start_new_session=True,
        )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.start

    def state(self) -> dict[str, Any]:
        try:
            result, failures = self.job.read(_text(self.out))
        except (ValueError, LookupError):  # it has printed no whole report
            result, failures = None, []
        known = {"name": self.job.name, "command": shlex.join(self.command), "status": None}
        return {**known, "seconds": self.seconds, "result": result, "failures": failures}

    def end(self, note: Note) -> None:
        """With all that it has started."""
        status = self.process.poll()
        for number, seconds in _STOPS.items():
            with suppress(subprocess.TimeoutExpired):
                self.process.send_signal(number)
                self.process.wait(seconds)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        ending = -signal.SIGKILL
        with suppress(subprocess.TimeoutExpired):
            ending = self.process.wait(_DYING)
        with self.out, self.err:
            state, printed = self.state(), _text(self.out) + _text(self.err)
        is_explained = status in (0, 1) and state["failures"]
        if status is None:
            state["failures"].append(f"stopped after {self.seconds:.0f} s\n{_last_words(printed)}")
        elif (status or state["result"] is None) and not is_explained:
            state["failures"].append(f"ended with status {status}\n{_last_words(printed)}")
        note({**state, "status": ending}, printed)


def _last_words(printed: str) -> str:
    """Python's report of a crash has the innermost call first, and a list of modules last."""
    before, crash, after = printed.rpartition("Fatal Python error")
    if not crash:
        return printed[-_TAIL:]
    other_threads, current, calls = after.partition("Current thread")
    report = other_threads.partition("\n")[0] + f"\n{current}{calls}" if current else after
    return before[-_TAIL // 2 :] + crash + report.partition("\nExtension modules")[0][:_TAIL]


def _text(stream: IO[bytes]) -> str:
    """It leaves the position alone, which the child shares."""
    size = os.fstat(stream.fileno()).st_size
    return os.pread(stream.fileno(), size, 0).decode(errors="replace")


def defer_interrupts() -> None:
    """They then end `run` between its steps. One that came while a job is being ended, as the
    second from `timeout` does, would leave that job on the GPU and out of the record."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: _interrupts.append(number))


def run(
    jobs: Sequence[Job], seconds: float, width: int, environment: Mapping[str, str], note: Note
) -> None:
    """Up to `width` at once. Nothing that one does keeps the others from their share."""
    waiting, running = list(jobs), list[_Running]()
    end, noted = time.monotonic() + seconds, time.monotonic()

    def unstarted(job: Job, why: str) -> None:
        note({"name": job.name, "result": None, "failures": [f"not started: {why}"]}, "")

    try:
        while running or waiting:
            if _interrupts:
                raise KeyboardInterrupt
            while waiting and len(running) < width:
                left, weights = end - time.monotonic(), sum(each.weight for each in waiting)
                job = waiting.pop(0)
                share = left * min(width * job.weight / weights, 1)
                limit = min(max(_SLACK * share, _LEAST), left)
                if left <= 0:
                    unstarted(job, "out of time")
                    continue
                try:
                    running.append(_Running(job, share, limit, environment))
                except OSError as error:
                    unstarted(job, str(error))
            time.sleep(0.02)
            for each in list(running):
                if each.process.poll() is not None or each.seconds > each.limit:
                    running.remove(each)
                    each.end(note)
            if time.monotonic() > noted + _NOTE_SECONDS:
                noted = time.monotonic()
                for each in running:
                    note(each.state(), "")
    finally:
        for each in running:
            each.end(note)
