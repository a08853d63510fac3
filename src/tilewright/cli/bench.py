"""`tilewright bench`: time one function, and each of its kernels."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import click
import numpy as np

from tilewright.cli import ranks, running
from tilewright.compiler.program import Function, profile
from tilewright.compiler.targets import Options
from tilewright.ir.dtypes import Array, dtype_of
from tilewright.ir.types import IndexType, IntegerType, Type, element_of
from tilewright.runtime import values
from tilewright.runtime.arguments import Parameter
from tilewright.runtime.executable import KernelTime

_FEWEST_RUNS = 3
_PROFILE_SHARE = 0.25  # of the time for whole calls, spent again on timing kernels


@dataclass(frozen=True)
class _Timing:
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


@click.command("bench")
@click.argument("file")
@running.function_option
@click.option(
    "--input",
    "inputs",
    multiple=True,
    metavar="VALUE",
    help="A value as for `run`, or only a shape and a type, as in 12x512x64xf32, for random "
    "elements. Arguments after the last --input are random, and must have static shapes.",
)
@click.option(
    "--seconds", default=1.0, show_default=True, callback=_finite, help="How long to keep calling."
)
@running.shared_options
@ranks.on_ranks
def command(
    file: str,
    name: str | None,
    inputs: Sequence[str],
    seconds: float,
    as_json: bool,
    **options: Any,
) -> None:
    """Time one function of FILE, which is `-` for standard input."""
    with running.opened(file, name, Options(**options)) as entry:
        if len(inputs) > len(entry.inputs):
            raise entry.miscounted(len(entry.inputs), "argument", len(inputs), "--input")
        texts = [*inputs, *map(_static_type, entry.inputs[len(inputs) :])]
        fill = _random_filler()
        arguments = [values.parse_value(t, input, fill) for t, input in zip(texts, entry.inputs)]
        with running.interruptible():
            timing = _measure(entry, arguments, seconds)
    types = [
        values.spell_type(a.shape, element_of(p.type)) for a, p in zip(arguments, entry.inputs)
    ]
    if comm := options.pop("comm", None):
        options["ranks"] = comm.size
    if as_json:
        running.show_json({"function": entry.name, "inputs": types, **options, **_json(timing)})
        return
    where = options["target"]
    if "ranks" in options:
        where += f", as rank 0 of {options['ranks']}"
    running.show(f"@{entry.name}({', '.join(types)}) on {where}\n{_text(timing)}")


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


def _measure(entry: running.Entry, arguments: list[Array], seconds: float) -> _Timing:
    start = time.perf_counter()
    function = entry.program[entry.name]
    compile_seconds = time.perf_counter() - start
    function(*arguments)  # starts the threads, and touches the memory that later calls reuse
    calls = _repeat(lambda: function(*arguments), seconds, _FEWEST_RUNS)
    return _Timing(compile_seconds, calls, _kernels(function, arguments, seconds * _PROFILE_SHARE))


def _repeat(call: Callable[[], object], seconds: float, fewest: int) -> list[float]:
    times, end = list[float](), time.perf_counter() + seconds
    while ranks.agreed(time.perf_counter() < end) or len(times) < fewest:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _kernels(function: Function, arguments: list[Array], seconds: float) -> list[KernelTime]:
    """Each with its median time. These calls are apart, as timing kernels slows a call."""
    samples: dict[tuple[object, ...], list[KernelTime]] = {}

    def sample() -> None:
        for position, kernel in enumerate(profile(function, arguments)):
            samples.setdefault((position, kernel.name, kernel.place), []).append(kernel)

    _repeat(sample, seconds, 1)
    return [replace(each[0], seconds=median(k.seconds for k in each)) for each in samples.values()]


def _gflops(work: int, seconds: float) -> float:
    return 1e-9 * work / seconds if seconds else 0.0


def _json(timing: _Timing) -> dict[str, Any]:
    return {
        "compile_seconds": timing.compile_seconds,
        "runs": len(timing.calls),
        "median_seconds": timing.seconds,
        "min_seconds": min(timing.calls),
        "work": timing.work,
        "gflops": _gflops(timing.work, timing.seconds),
        "kernels": [
            {
                "name": kernel.name,
                "place": running.place_json(kernel.place),
                "plan": kernel.plan,
                "launches": kernel.launches,
                "seconds": kernel.seconds,
                "work": kernel.work,
                "gflops": _gflops(kernel.work, kernel.seconds),
            }
            for kernel in timing.kernels
        ],
    }


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def _text(timing: _Timing) -> str:
    rate = f", {_gflops(timing.work, timing.seconds):.1f} GFLOP/s" if timing.work else ""
    lines = [
        f"median {_duration(timing.seconds)}{rate}",
        f"{len(timing.calls)} calls, the fastest {_duration(min(timing.calls))}; "
        f"compiled or loaded in {_duration(timing.compile_seconds)}",
    ]
    if timing.kernels:
        lines += ["", f"{'time':>10} {'GFLOP/s':>8} {'launches':>8}  kernel"]
    for kernel in timing.kernels:
        speed = f"{_gflops(kernel.work, kernel.seconds):.1f}" if kernel.work else ""
        numbers = f"{_duration(kernel.seconds):>10} {speed:>8} {kernel.launches:>8}"
        lines.append(f"{numbers}  {kernel.name}{f' at {kernel.place}' if kernel.place else ''}")
        lines += [f"{' ' * len(numbers)}  {kernel.plan}"] if kernel.plan else []
    return "\n".join(lines)
