"""Compiles one function while watching, and gathers what `tilewright explain` reports.

It runs the compiler's own passes, and skips the cache. Nothing is run, so any chip will do.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.backends.base import Backend, Listing
from tilewright.backends.global_arrays import store_globals_in_memrefs
from tilewright.compiler import pipeline
from tilewright.compiler.passes import Watcher, watching
from tilewright.compiler.source import Source
from tilewright.compiler.tunings import Tunings
from tilewright.dialects.parameters import uses
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array
from tilewright.ir.location import ModelLine
from tilewright.passes.bufferize.buffers import entry_function
from tilewright.report.explain.choices import CostModel
from tilewright.report.explain.kernels import Kernel, kernels_of, shared_functions
from tilewright.report.explain.sizes import Sizes, argument_sizes
from tilewright.report.explain.snapshots import Snapshots, Stage
from tilewright.sharding.patterns import require_matches


@dataclass(frozen=True)
class Explanation:
    stages: list[Stage]
    backend_seconds: float | None  # LLVM's, for a CPU; a GPU's is in a pass
    model: CostModel
    kernels: list[Kernel]
    code: dict[str, str]  # the assembly or the PTX of each function
    model_lines: dict[int, ModelLine]  # by the line of the source


class _Kernels(Watcher):
    def __init__(self, arguments: Sequence[Array], threads: int | None):
        self.found: list[Kernel] = []
        self._arguments, self._threads = arguments, threads
        self._shared: dict[Operation | None, str] = {}

    def after(self, name: str, position: int, count: int, module: Operation) -> None:
        if name == "outline-kernels":
            self._shared = shared_functions(module)
        elif name == "emit-kernels":
            known = argument_sizes(entry_function(module), self._arguments)
            self.found = kernels_of(module, self._shared, Sizes(known, self._threads))


def explain(
    source: Source, module: Operation, name: str, backend: Backend, arguments: Sequence[Array] = ()
) -> Explanation:
    """`arguments` give the sizes that are dynamic. With ranks, the code is the last rank's."""
    snapshots, ranks = Snapshots(source.text.split("\n")), backend.options.rank_count
    located = ((op.location.place, op.location.model_line) for op in module.walk())
    lines = {place.line: line for place, line in located if place and line}
    require_matches(backend.options.patterns, module, [each for _, each in uses(module)])
    store_globals_in_memrefs(module)
    # A rank's arguments are its shards, whose dynamic sizes differ from rank to rank.
    kernels, generator = _Kernels(() if ranks else arguments, backend.threads), backend.generator()
    request, winners = backend.options.request, Tunings.of(backend).winners
    with watching(kernels), watching(snapshots):
        text, interface = pipeline.to_llvm(module, name, generator, request, winners)
    listing = backend.listing(text, interface)
    for kernel in kernels.found:
        kernel.code = _code_of(kernel, listing)
    model = CostModel(generator.rates, generator.assumed_size)
    return Explanation(
        snapshots.stages, listing.seconds, model, kernels.found, listing.functions, lines
    )


def _code_of(kernel: Kernel, listing: Listing) -> list[str]:
    """The functions that the host calls for it, and those that it launches."""
    called = [] if kernel.number is None else listing.by_kernel.get(kernel.number, [])
    launches = sorted(kernel.launches, key=lambda launch: launch.runs is False)
    launched = dict.fromkeys(launch.function for launch in launches)
    return [*called, *(name for name in launched if name in listing.functions)]
