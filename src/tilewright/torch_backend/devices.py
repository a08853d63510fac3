"""Where a graph's tensors are, and so which target runs it."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tilewright.errors import UnsupportedError
from tilewright.importers.pytorch.graphs import GraphModule, describe


def gpu_of(captured: GraphModule) -> Any:
    """The torch.device of the one GPU that Dynamo's graph uses, or None."""
    found = None
    for node in captured.graph.nodes:
        for x in tree_leaves(node.meta.get("example_value")):
            if not isinstance(x, torch.Tensor):
                continue
            if x.is_cuda and (found := found or x.device) != x.device:
                raise UnsupportedError(
                    f"`{describe(node)}` is on '{x.device}' and other tensors are on '{found}', "
                    "but a graph runs on one GPU; compile the part for each by itself"
                )
            if node.op == "placeholder" and not (x.is_cuda or x.is_cpu):
                raise UnsupportedError(
                    f"the tensor `{describe(node)}` is on the device '{x.device}', but the "
                    "tilewright backend runs on the CPU and on CUDA; move the model and its inputs"
                )
    return found
