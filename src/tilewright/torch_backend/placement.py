"""Graphs that depend on where their inputs lie in memory, which Dynamo's guards do not cover.

Those are the graphs that name an offset, as `as_strided` may, and those whose inputs overlap and
are changed: AOTAutograd passes the memory that such inputs share, and writes their offsets in.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import SyntheticBaseAOTInput, ViewBaseAOTInput

from tilewright.importers.pytorch import graphs
from tilewright.importers.pytorch.graphs import GraphModule, aten
from tilewright.torch_backend.host import base_of
from tilewright.torch_backend.sizes import Programs, sizes_of

Compiled = Callable[..., Any]

_OFFSET_ARGUMENT = {aten.as_strided.default: 3, aten.as_strided_scatter.default: 4}


def matters(module: GraphModule) -> bool:
    for node in module.graph.nodes:
        if isinstance(node.meta.get("desc"), SyntheticBaseAOTInput | ViewBaseAOTInput):
            return True
        has_offset = len(node.args) > _OFFSET_ARGUMENT.get(node.target, len(node.args))
        if has_offset and base_of(node.args[0]).op == "placeholder":
            return True
    return False


def with_traced_lengths(module: GraphModule, program: Compiled) -> Compiled:
    """Shared memory is passed whole, though it was traced only as far as the inputs reach."""
    lengths = {
        n: len(graphs.value(node))
        for n, node in enumerate(graphs.placeholders(module.graph))
        if isinstance(node.meta.get("desc"), SyntheticBaseAOTInput)
    }
    if not lengths:
        return program
    return lambda *given: program(
        *(x[: lengths[n]] if n in lengths else x for n, x in enumerate(given))
    )


def for_each_placement(
    first: Compiled, examples: Sequence[Any], trace: Callable[[Sequence[Any]], Compiled]
) -> Compiled:
    """`first` was traced for `examples`. Inputs that lie otherwise are traced when they come."""
    traced, programs = _placement(examples), Programs()

    def run(*arguments: Any) -> Any:
        if (found := _placement(arguments)) == traced:
            return first(*arguments)
        key = found, *map(sizes_of, arguments)
        return programs.get(key, partial(trace, arguments))(*arguments)

    return run


def _placement(arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Each tensor's offset, and for those that share memory, which do and what that memory is."""
    tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
    sharing: dict[int, list[int]] = {}
    for n, x in enumerate(tensors):
        sharing.setdefault(x.untyped_storage()._cdata, []).append(n)
    shared = [
        (n, group[0], tensors[n].untyped_storage().nbytes(), sizes_of(tensors[n]._base))
        for group in sharing.values()
        if len(group) > 1
        for n in group
    ]
    return *(x.storage_offset() for x in tensors), *shared
