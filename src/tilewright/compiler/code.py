"""Obtaining machine code for a backend: from the cache, or else from the list of passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tilewright.backends.base import Backend
from tilewright.compiler.source import Source
from tilewright.compiler.weights import Weights
from tilewright.ir import Operation
from tilewright.llvm.interface import Compiled


def function_code(
    source: Source,
    extracted: Callable[[str], Operation],
    backend: Backend,
    weights: Weights,
    name: str,
) -> Compiled:
    """`extracted` gives a new module with just the function, or with this rank's share of it."""
    from tilewright.compiler.tunings import Tunings  # which needs LLVM, as the interpreter does not

    options, tunings = backend.options, Tunings.of(backend)

    def build() -> Compiled:
        from tilewright.compiler.pipeline import compile_function  # a cache hit needs no passes

        code = compile_function(extracted(name), backend.generator(), asked := tunings.asked())
        interface = replace(code.interface, identities=asked.identities, tuned=asked.digest)
        return replace(code, interface=interface)

    job = (options.request, options.comm.rank) if options.comm else None
    code = tunings.cached(repr((source.digest, backend.key, name, job)), build)
    return replace(code, interface=weights.bound(code.interface))


def cached(key: str, build: Callable[[], Compiled]) -> Compiled:
    from tilewright.compiler import cache  # which needs LLVM, as the interpreter does not

    return cache.obtain(cache.key(key), build)
