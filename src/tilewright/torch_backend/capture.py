"""From Dynamo's graph to one of ATen ops without side effects, by way of AOTAutograd."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._functorch.aot_autograd import aot_module_simplified, make_boxed_func

from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch.graphs import GraphModule, describe, placeholders
from tilewright.importers.pytorch.whole import kept_whole
from tilewright.torch_backend import gradients, placement
from tilewright.torch_backend.settings import Settings
from tilewright.torch_backend.sizes import for_all_sizes
from tilewright.torch_backend.weights import WEIGHT, weight_names


def compile_captured(
    module: GraphModule, inputs: Sequence[Any], settings: Settings
) -> Callable[..., Any]:
    for node, value in zip(placeholders(module.graph), inputs):
        if isinstance(value, torch.Tensor):
            name = f"the tensor `{describe(node)}`"
            _require_plain(name, value)
            gradients.refuse_request(name, value)
    weights = weight_names(module, inputs) if settings.freeze else {}
    traced: list[GraphModule] = []

    def forward(graph: GraphModule, _: object) -> Any:
        traced[:] = [graph]
        for node in placeholders(graph.graph):
            if isinstance(source := node.meta.get("desc"), PlainAOTInput) and source.idx in weights:
                node.meta[WEIGHT] = weights[source.idx]
        return make_boxed_func(placement.with_traced_lengths(graph, for_all_sizes(graph, settings)))

    def trace(arguments: Sequence[Any]) -> Any:
        with kept_whole(module):
            return aot_module_simplified(
                module,
                arguments,
                fw_compiler=forward,
                bw_compiler=lambda graph, _: make_boxed_func(gradients.refuse_backward),
                keep_inference_input_mutations=True,
            )

    with_refusing_backward = gradients.cut_off(module)
    compiled = trace(inputs)
    if any(map(placement.matters, traced)):
        compiled = placement.for_each_placement(compiled, inputs, trace)
    return with_refusing_backward(compiled)


def _require_plain(name: str, tensor: Any) -> None:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise UnsupportedError(f"{name} is sparse, nested or quantized; pass a dense tensor")
