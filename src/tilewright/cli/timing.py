"""Timing a function and its kernels, on given or random arguments."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median

import click
import numpy as np

from tilewright.cli import progress, ranks, running
from tilewright.compiler.program import Function, profile
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import IndexType, IntegerType, Type, element_of
from tilewright.runtime import values
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.executable import KernelTime

_FEWEST_RUNS = 3
_PROFILE_SHARE = 0.25  # of the time for whole calls, spent again on timing kernels


@dataclass(frozen=True)
class Timing:
    compile_seconds: float
    calls: list[float]
    kernels: list[KernelTime]

    @property
    def seconds(self) -> float:
        return median(self.calls)

    @property
    def work(self) -> int:
        return sum(kernel.work for kernel in self.kernels)


def _finite(context: object, option: object, seconds: float) -> float:
    if not 0 <= seconds < math.inf:
        raise click.BadParameter("must be 0 or more, and finite")
    return seconds


seconds_option = click.option(
    "--seconds", default=1.0, show_default=True, callback=_finite, help="How long to keep calling."
)


def arguments_for(entry: running.Entry, inputs: Sequence[str]) -> list[Array]:
    """A shape without elements is filled at random, and so are the arguments after `inputs`."""
    if len(inputs) > len(entry.inputs):
        raise entry.miscounted(len(entry.inputs), "argument", len(inputs), "--input")
    texts = [*inputs, *map(_static_type, entry.inputs[len(inputs) :])]
    fill = _random_filler()
    return [values.parse_value(text, input, fill) for text, input in zip(texts, entry.inputs)]


def spelled_types(entry: running.Entry, arguments: Sequence[Array]) -> list[str]:
    return [values.spell_type(a.shape, element_of(p.type)) for a, p in zip(arguments, entry.inputs)]


def _static_type(parameter: Parameter) -> str:
    element = element_of(parameter.type)
    shape = tuple(128 if size is None else size for size in parameter.shape)
    text = values.spell_type(shape, element)
    if None in parameter.shape:
        raise parameter.error(f"is {parameter.type}; give its sizes, as in --input {text}")
    return text


def _random_filler() -> values.Filler:
    random = np.random.default_rng(0)

    def fill(shape: tuple[int, ...], element: Type) -> Array:
        """Integers are small and positive, since they may be indices or divisors."""
        if isinstance(element, IntegerType | IndexType):
            low, high = (1, 8) if element.width >= 4 else (0, 2)
            return np.asarray(random.integers(low, high, shape, np.int8)).astype(dtype_of(element))
        return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype_of(element))

    return fill


def measure(entry: running.Entry, arguments: list[Array], seconds: float) -> Timing:
    start = time.perf_counter()
    function = entry.compiled()
    compile_seconds = time.perf_counter() - start
    function(*arguments)  # starts the threads, and touches the memory that later calls reuse
    calls = _repeat(f"timing @{entry.name}", lambda: function(*arguments), seconds, _FEWEST_RUNS)
    return Timing(compile_seconds, calls, _kernels(function, arguments, seconds * _PROFILE_SHARE))


def _repeat(title: str, call: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    times, end = list[float](), time.perf_counter() + seconds
    with progress.shown(title) as line:
        while ranks.agreed(time.perf_counter() < end) or len(times) < fewest:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
            if line.is_shown:
                spent = 1 - (end - time.perf_counter()) / seconds if seconds else 1
                line.update(running.counted(len(times), "call"), min(spent, len(times) / fewest))
                line.draw()
    return times


def _kernels(function: Function, arguments: list[Array], seconds: float) -> list[KernelTime]:
    """Each with its median time. These calls are apart, as timing kernels slows a call."""
    samples: dict[tuple[object, ...], list[KernelTime]] = {}

    def sample() -> None:
        for position, kernel in enumerate(profile(function, arguments)):
            samples.setdefault((position, kernel.name, kernel.place), []).append(kernel)

    _repeat("timing its kernels", sample, seconds, 1)
    return [replace(each[0], seconds=median(k.seconds for k in each)) for each in samples.values()]
