"""Frozen weights: a model's parameters and buffers, bound to its program at the first call."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import torch
from torch.nn import Parameter

from tilewright.importers.pytorch import graphs
from tilewright.importers.pytorch.arrays import array_of
from tilewright.importers.pytorch.graphs import GraphModule, Tensor
from tilewright.ir.dtypes import Array
from tilewright.torch_backend.calls import CompiledGraph

WEIGHT = "tilewright_weight"
"""In the `meta` of an input that is to be frozen: its name."""


def weight_names(captured: GraphModule, inputs: Sequence[Any]) -> dict[int, str]:
    """By position among the inputs of Dynamo's graph."""
    names: dict[int, str] = {}
    for position, (node, given) in enumerate(zip(graphs.placeholders(captured.graph), inputs)):
        source = graphs.source_name(node)
        is_buffer = (
            "._buffers[" in source and isinstance(given, torch.Tensor) and not given.is_inference()
        )
        if is_buffer or isinstance(given, Parameter):
            name = graphs.describe(node).removeprefix("self.")
            names[position] = f"{name}.{position}" if name in names.values() else name
    return names


class _Changed(Exception):
    """These frozen buffers are no longer what was bound. Nothing has run."""

    def __init__(self, names: set[str]):
        self.names = names


def thawing(compile: Callable[[Set[str]], Callable[..., Any]]) -> Callable[..., Any]:
    """A buffer that changes is state, and becomes an argument. `compile` takes their names."""
    live: set[str] = set()
    program, lock = compile(live), threading.Lock()

    def run(*arguments: Any) -> Any:
        nonlocal program
        try:
            return program(*arguments)
        except _Changed as changed:
            with lock:
                program = compile(live | changed.names)
                live.update(changed.names)
        return run(*arguments)

    return run


class Frozen:
    """Dynamo runs one graph for all modules of a kind, so each set of parameters is bound apart."""

    def __init__(self, make: Callable[[Mapping[str, Array]], CompiledGraph], names: Sequence[str]):
        self._make, self._names, self._lock = make, names, threading.Lock()
        self._bound: dict[tuple[int, ...], _Binding] = {}

    def run(self, weights: Sequence[Tensor], *arguments: Any) -> list[Any]:
        key = tuple([id(x) for x in weights if isinstance(x, Parameter)])
        if (binding := self._bound.get(key)) is None:
            with self._lock:
                program = self._make(dict(zip(self._names, map(array_of, weights))))
                binding = _Binding(program, weights, lambda _: self._bound.pop(key, None))
                self._bound[key] = binding
        if changed := binding.changed(weights):
            raise _Changed({self._names[n] for n in changed})
        return binding.program.run(*arguments)


class _Binding:
    def __init__(
        self, program: CompiledGraph, weights: Sequence[Tensor], drop: Callable[[Any], Any]
    ):
        self.program = program
        self._parameters = [weakref.ref(x, drop) for x in weights if isinstance(x, Parameter)]
        self._buffers = [
            (n, weakref.ref(x), x._version)
            for n, x in enumerate(weights)
            if not isinstance(x, Parameter)
        ]

    def changed(self, weights: Sequence[Tensor]) -> list[int]:
        return [
            n
            for n, bound, version in self._buffers
            if bound() is not weights[n] or weights[n]._version != version
        ]
