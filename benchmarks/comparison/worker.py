"""One engine's process: it prepares a row, and times slices of it when asked."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from comparison.engines import BASELINE, OURS, Form
from comparison.rows import TOLERANCE, Row

SLICE_SECONDS = 0.04
_TRIALS = 3  # slices for each form, to choose among them
_HOPELESS = 10  # a form whose first call is this many times slower than the best gets no trial


@dataclass(frozen=True)
class Settings:
    threads: int
    chip: str | None
    openblas_core: str | None = None
    baseline: Path | None = None  # a checkout


@dataclass(frozen=True)
class Choice:
    """The form in which an engine runs a row."""

    form: str
    error: float
    seconds: float  # in a short trial by itself


class Unfit(Exception):
    """An engine has no figure for a row, for a reason that belongs in the report."""


def time_slice(call: Callable[[], Any]) -> float:
    """The median time of one call. The first, which wakes threads, counts only if it is long."""
    times: list[float] = []
    while not times or sum(times[1:] or times) < SLICE_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.sqrt(np.square(abs(actual - expected)).sum() / np.square(abs(expected)).sum()))


class Engine:
    """The requests that the process serves."""

    def __init__(self, name: str, settings: Settings):
        self.name, self.settings = name, settings
        self.module = import_module(f"comparison.engines.{OURS if name == BASELINE else name}")
        self.chosen: Form | None = None

    def version(self) -> str:
        return self.module.VERSION

    def prepare(self, row: Row, inputs: list[np.ndarray], expected: np.ndarray) -> Choice:
        self.chosen, best, fault = None, None, "has no such op"
        tolerance = TOLERANCE if self.name == OURS else row.peer_tolerance
        inputs = [array.copy() for array in inputs]  # in memory of NumPy's own, like a user's
        for form in self.module.forms(row, inputs, self.settings):
            error = relative_error(form.to_numpy(form.call()), expected)
            if not error <= tolerance:
                fault = f"wrong result: relative error {error:.1e}"
                continue
            seconds = time_slice(form.call)
            if best is None or seconds < _HOPELESS * best.seconds:
                seconds = min(seconds, *(time_slice(form.call) for _ in range(_TRIALS - 1)))
            if best is None or seconds < best.seconds:
                self.chosen, best = form, Choice(form.name, error, seconds)
        if best is None:
            raise Unfit(fault)
        return best

    def slice(self) -> float:
        assert self.chosen
        return time_slice(self.chosen.call)


def serve() -> None:
    """Answers each `(method, arguments)` with `(fault, answer)`. The first makes the engine."""
    connection, engine = Connection(int(sys.argv[1])), None
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            if engine is None:
                engine, answer = method(*arguments), None
            else:
                answer = method(engine, *arguments)
        except Exception as error:
            connection.send((_describe(error), None))
        else:
            connection.send((None, answer))


def _describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error.name} is not installed"
    line = str(error).partition("\n")[0][:300]
    return line if isinstance(error, Unfit) else f"{type(error).__name__}: {line}"
