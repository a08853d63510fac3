"""Frozen weights: a model's parameters and buffers, bound to its program at the first call."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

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
        if is_buffer or isinstance(given, torch.nn.Parameter):
            name = graphs.describe(node).removeprefix("self.")
            names[position] = f"{name}.{position}" if name in names.values() else name
    return names


class Frozen:
    """Dynamo runs one graph for all modules of a kind, so each set of weights gets its own binding.

    A buffer may be changed by another graph of the same model, and is then bound anew.
    """

    def __init__(self, make: Callable[[Mapping[str, Array]], CompiledGraph], names: Sequence[str]):
        self._make, self._names, self._lock = make, names, threading.Lock()
        self._bound: dict[tuple[int, ...], _Binding] = {}

    def run(self, weights: Sequence[Tensor], *arguments: Any) -> list[Any]:
        key = tuple(map(id, weights))
        binding = self._bound.get(key)
        if binding is None or binding.versions != [weights[n]._version for n in binding.buffers]:
            with self._lock:
                program = self._make(dict(zip(self._names, map(array_of, weights))))
                binding = _Binding(program, weights, lambda _: self._bound.pop(key, None))
                self._bound[key] = binding
        return binding.program.run(*arguments)


class _Binding:
    def __init__(
        self, program: CompiledGraph, weights: Sequence[Tensor], drop: Callable[[Any], Any]
    ):
        self.program = program
        self.buffers = [
            n
            for n, x in enumerate(weights)
            if not isinstance(x, torch.nn.Parameter) and not x.is_inference()
        ]
        self.versions = [weights[n]._version for n in self.buffers]
        self._watches = [weakref.ref(x, drop) for x in weights]
