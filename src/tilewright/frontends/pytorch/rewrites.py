"""Changes to a graph of ATen ops, so that torch-mlir computes what eager PyTorch does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from tilewright.frontends.pytorch import graphs, routines
from tilewright.frontends.pytorch.attention import ATTENTION, attention
from tilewright.frontends.pytorch.graphs import Editor, Graph, Node, aten, is_tensor, value

Rewrite = Callable[[Editor, Node], Node | None]

_HALVES = (torch.float16, torch.bfloat16)
_COPIES = {
    aten.clone.default,
    aten.alias.default,
    aten.detach.default,
    aten.lift_fresh_copy.default,
}
_RESHAPES = {
    aten.view.default,
    aten._unsafe_view.default,
    aten.squeeze.dims,
    aten.squeeze.dim,
    aten.unsqueeze.default,
}
# Besides pointwise ops, these work in f32 on narrower floats, and round once.
_WIDENED = {
    aten._softmax,
    aten.sum,
    aten.mean,
    aten.prod,
    aten.cumsum,
    aten.cumprod,
    aten.avg_pool2d,
    aten.avg_pool3d,
    aten.linalg_vector_norm,
}


def rewrite(graph: Graph, mode: Any) -> None:
    for step in (_refuse, _drop_copy, _attention, _promote, _reshape):
        for node in [node for node in graph.nodes if node.op == "call_function"]:
            if (new := step(Editor(node, mode), node)) is not None:
                node.replace_all_uses_with(new)
        graphs.remove_unused(graph)


def _tags(node: Node) -> Any:
    return getattr(node.target, "tags", ())


def _refuse(edit: Editor, node: Node) -> None:
    is_attention = node.target is ATTENTION and not graphs.arguments(node)["dropout_p"]
    if torch.Tag.nondeterministic_seeded in _tags(node) and not is_attention:
        raise graphs.unsupported(
            node,
            "it draws random numbers; for dropout call model.eval(), "
            "and otherwise draw them outside the compiled code",
        )
    if is_tensor(node) and value(node).device.type != "cpu":
        raise graphs.unsupported(node, f"its result is on '{value(node).device}', not on the CPU")


def _drop_copy(edit: Editor, node: Node) -> Node | None:
    """A program's values never change, and each of its results has memory of its own."""
    return node.args[0] if node.target in _COPIES else None


def _attention(edit: Editor, node: Node) -> Node | None:
    source = node.args[0] if node.args else None
    if getattr(source, "target", None) is ATTENTION and node.args[1] == 0:
        return attention(edit, source)
    return None


def _promote(edit: Editor, node: Node) -> Node | None:
    """Gives all the operands of an op the type that PyTorch computes it in."""
    is_pointwise = torch.Tag.pointwise in _tags(node)
    if not is_tensor(node) or not (
        is_pointwise or getattr(node.target, "overloadpacket", None) in _WIDENED
    ):
        return None
    result = value(node).dtype
    is_choice = node.target is aten.where.self
    operands = node.args[1:] if is_choice else node.args
    tensors = [operand for operand in operands if is_tensor(operand)]
    if not tensors or node.target.overloadpacket in (aten.masked_fill, aten.copy):
        return None
    working = result
    if result == torch.bool or any(value(tensor).is_complex() for tensor in tensors):
        numbers = [value(x) for x in operands if isinstance(value(x), torch.Tensor | int | float)]
        working = (
            torch.result_type(*numbers[:2])
            if len(numbers) > 1 and is_pointwise
            else value(tensors[0]).dtype
        )
    elif result in _HALVES and not is_choice:
        working = torch.float32
    if all(value(tensor).dtype == working for tensor in tensors):
        return None
    cast = [edit.cast(x, working) if is_tensor(x) else x for x in operands]
    keywords = {**node.kwargs, **({"dtype": working} if node.kwargs.get("dtype") else {})}
    wide = edit.empty(value(node).shape, working if result in _HALVES else result)
    return edit.cast(
        edit.node(node.target, wide, *node.args[:is_choice], *cast, **keywords), result
    )


def _reshape(edit: Editor, node: Node) -> Node | None:
    """torch-mlir sees only which sizes are unknown, and we know how they are related."""
    if node.target not in _RESHAPES:
        return None
    source = node.args[0]
    while source.target in _RESHAPES:
        source = source.args[0]
    before, after = value(source).shape, value(node).shape
    if len(before) == len(after) and all(map(graphs.same, before, after)):
        return source
    if graphs.is_static(*before, *after):
        return (
            edit.reshape(source, after)
            if node.target is not aten.view.default or source is not node.args[0]
            else None
        )
    return routines.reshape(edit, source, value(node))
