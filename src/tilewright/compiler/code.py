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
    source: Source, module: Callable[[], Operation], backend: Backend, weights: Weights, name: str
) -> Compiled:
    ranks = backend.options.rank_count

    def build() -> Compiled:
        from tilewright.compiler.pipeline import compile_function  # a cache hit needs no passes

        return compile_function(module(), name, backend.generator(), ranks)

    code = cached(repr((source.digest, backend.key, name, ranks)), build)
    return replace(code, interface=weights.bound(code.interface))


def cached(key: str, build: Callable[[], Compiled]) -> Compiled:
    from tilewright.compiler import cache  # which needs LLVM, as the interpreter does not

    return cache.obtain(cache.key(key), build)
