"""The whole report of `tilewright explain`: an explanation, its sharding and its measurements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tilewright import __version__
from tilewright.backends.base import Backend
from tilewright.backends.function import Function
from tilewright.backends.limits import Limits
from tilewright.compiler.program import compile_module
from tilewright.compiler.source import Source
from tilewright.dialects import func
from tilewright.errors import Error
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.report import progress, timing
from tilewright.report.explain import Explanation
from tilewright.report.explain.grids import with_parts
from tilewright.report.explain.kernels import Kernel, Measured
from tilewright.report.forms import failure_json, place_json
from tilewright.report.sharding import blank_report, sharding_report
from tilewright.runtime.executable import KernelTime
from tilewright.sharding.cluster import Request
from tilewright.sharding.shares import fitted


@dataclass(frozen=True)
class Measurement:
    timed: timing.Timing
    limits: Limits


def measure(
    compiled: Callable[[], Function], arguments: list[Array], seconds: float, backend: Backend
) -> Measurement:
    timed = timing.measure(compiled, arguments, seconds, backend.options.comm)
    with progress.shown("measuring this machine's limits") as line:
        line.draw(at_once=True)
        return Measurement(timed, backend.limits(compile_module))


def assembled(
    source: Source,
    definition: Operation,
    backend: Backend,
    inputs: Sequence[str],
    explanation: Explanation,
    measurement: Measurement | None,
) -> dict[str, Any]:
    """As `--json` prints it. `inputs` are the types of the arguments that were given."""
    type, ranks = func.function_type(definition), backend.options.rank_count
    measured = measurement and _attach(measurement, explanation.kernels)
    return {
        "version": __version__,
        "file": source.file,
        "function": definition.attributes["sym_name"],
        "place": place_json(definition.location.place),
        "target": backend.options.target,
        "chip": backend.chip_name,
        "threads": backend.threads,
        "ranks": ranks,
        "arguments": list(map(str, type.inputs)),
        "results": list(map(str, type.results)),
        "inputs": inputs,
        **_facts(explanation),
        "sharding": _sharding(source, definition, backend.options.request),
        "measured": measured,
    }


def _attach(measurement: Measurement, kernels: Sequence[Kernel]) -> dict[str, Any]:
    """Gives each kernel its time. Returns the times of the whole call and of the collectives."""
    timed = measurement.timed
    times = {time.number: time for time in timed.kernels}
    for kernel in kernels:
        time = None if kernel.number is None else times.get(kernel.number)
        if time and _is_same(kernel, time):
            kernel.measured = Measured(time.launches, time.seconds, time.work)
    return {
        "runs": len(timed.calls),
        "median_seconds": timed.seconds,
        "min_seconds": min(timed.calls),
        "work": timed.work,
        "limits": asdict(measurement.limits),
        "collectives": [
            {
                "name": time.name,
                "place": place_json(time.place),
                "launches": time.launches,
                "seconds": time.seconds,
            }
            for time in timed.kernels
            if time.number is None
        ],
    }


def _is_same(kernel: Kernel, time: KernelTime) -> bool:
    """Times are rank 0's and kernels the last rank's, whose code may differ."""
    # An imported model is timed with its places in Python.
    is_comparable = kernel.place and time.place and kernel.place.file == time.place.file
    return kernel.name == time.name and (not is_comparable or kernel.place == time.place)


def _sharding(source: Source, definition: Operation, request: Request) -> dict[str, Any] | None:
    assert definition.parent is not None
    name = definition.attributes["sym_name"]
    module = fitted(definition.parent, name)
    if not request.ranks and not any(op.name == "shard.grid" for op in module.children()):
        return None
    try:
        return with_parts(sharding_report(source, module, name, request))
    except Error as error:  # it has compiled for one device, so the rest of the report stands
        return {**blank_report(source, name, request), "warnings": [failure_json(error)]}


def _facts(explanation: Explanation) -> dict[str, Any]:
    passes = [
        {
            "name": stage.name,
            "seconds": stage.seconds,
            "lines": stage.lines,
            "added": sum(len(edit.added) for edit in stage.edits),
            "removed": sum(edit.dropped for edit in stage.edits),
        }
        for stage in explanation.stages
    ]
    return {
        "passes": passes,
        "backend_seconds": explanation.backend_seconds,
        "model": asdict(explanation.model),
        "kernels": [kernel.to_json() for kernel in explanation.kernels],
        "code": explanation.code,
    }
