"""The ops that must reach us whole, though PyTorch takes them apart whenever it traces them.

Its pieces pick other pixels than eager PyTorch does, unroll a sequence, or hide an attention.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._export.utils import _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp

from tilewright.importers.pytorch.graphs import GraphModule, aten

_RESIZES = """upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d"""


_DIFFERENTIATING = {"_grad_increment_nesting", "_jvp_increment_nesting", "_make_dual", "grad"}


def whole_ops(module: GraphModule) -> list[Any]:
    """None in a graph that takes derivatives, as by `torch.func.grad`: whole ops have none."""
    nested = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    called = {getattr(node.target, "__name__", None) for graph in nested for node in graph.nodes}
    if called & _DIFFERENTIATING:
        return []
    recurrent = (getattr(aten, name).input for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"))
    resizes = (getattr(aten, name).vec for name in _RESIZES.split())
    return [aten.scaled_dot_product_attention.default, *recurrent, *resizes]


@contextmanager
def kept_whole(module: GraphModule) -> Iterator[None]:
    """Around AOTAutograd, in the way that torch.export keeps ops."""
    with _override_composite_implicit_decomp(
        dict.fromkeys(whole_ops(module), _special_op_to_preserve_cia)
    ):
        yield
