"""Runs trials, in a process of their own.

A plan that has never run may fault or hang. That would end this process on a CPU, and on a GPU it
makes the driver refuse all further work. So such a process is replaced.
"""

from __future__ import annotations

import time
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tilewright import dialects
from tilewright.backends import backend_for
from tilewright.backends.base import Compiler, Options
from tilewright.backends.function import Function, profile
from tilewright.compiler.code import cached
from tilewright.compiler.program import compile_module
from tilewright.errors import RunError
from tilewright.ir.dtypes import Array
from tilewright.passes.bufferize.buffers import entry_function
from tilewright.report.tuning.children import Child
from tilewright.report.tuning.operands import Operands, aligned, difference, is_telling
from tilewright.report.tuning.trials import NAME, Trial
from tilewright.runtime.turns import Turns

PATIENCE = 5
"""A call is stopped after this many seconds, and as many times what starting on its kernel took."""


class Runner:
    """In this process. Each failure is an Error."""

    def __init__(self, options: Options):
        self._options = options
        self._functions: dict[str, Function] = {}

    def start(self, operands: Operands, default: Trial) -> None:
        """Turns to another kernel, and finds the results of its default plan."""
        self._operands, self._functions = operands, {}
        for is_positive in (False, True):
            self._arrays = self._expected = []  # so that two kernels' are never held at once
            self._arrays = operands.made(is_positive)
            self._expected = self._results(default)
            if is_telling(self._expected):
                break
        else:
            raise RunError("its results on made-up data are mostly not finite")
        self._timed = self._fresh()

    def check(self, trial: Trial) -> None:
        for found, expected in zip(self._results(trial), self._expected):
            if words := difference(found, expected, self._operands.tolerance):
                raise RunError(f"wrong result: {words}")

    def time(self, trial: Trial, repeats: int) -> float:
        """The seconds of one run, by the target's own timer."""
        (whole,) = profile(self._function(trial), [*self._timed, np.array(repeats, np.int64)])
        return whole.seconds / repeats

    def close(self) -> None:
        self._functions = {}

    def _fresh(self) -> list[Array]:
        written = {n for n, buffer in enumerate(self._operands.buffers) if buffer.is_written}
        arrays = [aligned(x) if n in written else x for n, x in enumerate(self._arrays)]
        count = len(self._operands.buffers)
        return [*(each.view(np.int8) for each in arrays[:count]), *arrays[count:]]

    def _results(self, trial: Trial) -> list[Array]:
        self._function(trial)(*(arrays := self._fresh()), np.array(1, np.int64))
        return self._operands.results(arrays)

    def _function(self, trial: Trial) -> Function:
        if trial.name not in self._functions:
            module = dialects.parse(_signature(self._operands))
            compiler = Compiler(lambda _: trial.code, cached, compile_module, _none, lambda: module)
            loaded = backend_for(self._options).load(module, compiler)
            function = loaded.function(entry_function(module), Turns({}), lambda error: error)
            self._functions[trial.name] = function
        return self._functions[trial.name]


def _signature(operands: Operands) -> str:
    """A GPU gives back only the memrefs."""
    types = [f"{'memref' if x.is_written else 'tensor'}<?xi8>" for x in operands.buffers]
    types += [*(type for type, _, _ in operands.scalars), "index"]
    arguments = ", ".join(f"%x{n}: {type}" for n, type in enumerate(types))
    return f"func.func @{NAME}({arguments}) {{ return }}"


def _none(parameter: object) -> NoReturn:
    raise AssertionError("a trial has no parameters")


class RunnerApart(Runner):
    """The same in a child process, which is started afresh after any failure."""

    def __init__(self, options: Options):
        self._options = options
        self._child: Child | None = None
        self._limit: float | None = None

    def start(self, operands: Operands, default: Trial) -> None:
        self._started, began = (operands, default), time.monotonic()
        # CUDA does not survive a fork.
        self._child = self._child or Child(partial(_called, Runner(self._options)), "spawn")
        self._limit = None
        self._ask("start", operands, default)
        self._limit = PATIENCE * (1 + time.monotonic() - began)

    def check(self, trial: Trial) -> None:
        self._ask("check", trial)

    def time(self, trial: Trial, repeats: int) -> float:
        return float(self._ask("time", trial, repeats))

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None

    def _ask(self, *request: object) -> Any:
        if self._child is None:
            self.start(*self._started)
        assert self._child is not None
        try:
            self._child.ask(*request)
            return self._child.answer(self._limit)
        except RunError:
            self.close()
            raise


def _called(runner: Runner, method: str, *arguments: object) -> object:
    return getattr(runner, method)(*arguments)
