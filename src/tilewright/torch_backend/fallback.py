"""Runs the ops that we lack in eager PyTorch, between the programs of the rest of their graph."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch

from tilewright.errors import RunError, UnsupportedError
from tilewright.importers.pytorch import graphs
from tilewright.importers.pytorch.graphs import GraphModule, Node, Tensor, value
from tilewright.importers.pytorch.symbols import NeedsSizes
from tilewright.ir.types import shapes_agree
from tilewright.torch_backend import layouts, stores
from tilewright.torch_backend.host import Refusals, compile_graph
from tilewright.torch_backend.settings import Settings

_warned: dict[Any, Any] = {}  # Python's record, by which it shows each warning once


def compile_or_split(
    module: GraphModule, settings: Settings, may_specialize: bool
) -> Callable[..., Any]:
    """If it `may_specialize`, an op that only needs fixed sizes raises `NeedsSizes`."""
    lacking: dict[str, UnsupportedError] = {}
    while True:  # a part may refuse an op that the whole did not, as it sees less of the graph
        try:
            program = (
                _split(module, settings, set(lacking))
                if lacking
                else compile_graph(module, settings)
            )
            break
        except Refusals as refusals:
            errors = refusals.errors
        fixable = [e for e in errors.values() if may_specialize and isinstance(e, NeedsSizes)]
        others = [error for error in errors.values() if error not in fixable]
        if others and not (settings.falls_back and errors.keys() - lacking.keys()):
            raise others[0]
        if fixable:
            raise fixable[0]
        lacking |= errors
    for message, error in {error.message: error for error in reversed(lacking.values())}.items():
        file, line = (error.place.file, error.place.line) if error.place else ("<graph>", 0)
        text = f"tilewright {message}. It runs in eager PyTorch; fullgraph=True makes this an error"
        warnings.warn_explicit(text, UserWarning, file, line, "tilewright", _warned)
    return program


def _split(module: GraphModule, settings: Settings, lacking: set[str]) -> Callable[..., Any]:
    """The ops keep their order, and so random numbers are drawn as in eager PyTorch."""
    host, found = torch.fx.Graph(), dict[Node, Any]()
    for node in module.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            found[node] = host.node_copy(node)
    stores.check_apart(module.graph, host, found)
    numbers = [
        n for n in graphs.placeholders(module.graph) if isinstance(value(n), graphs.SYMBOLIC)
    ]
    ops = [
        n
        for n in module.graph.nodes
        if n.op == "call_function" and n.target is not operator.getitem
    ]
    for is_eager, run in groupby(ops, lambda node: node.name in lacking):
        nodes = [each for node in run for each in _with_parts(node)]
        if is_eager:
            for node in nodes:
                found[node] = _in_eager(host, node, found)
            continue
        part, inputs, outputs = _part(module, nodes, numbers)
        call = host.call_function(
            _named(compile_graph(part, settings, is_whole=False)), tuple(map(found.get, inputs))
        )
        for n, node in enumerate(outputs):
            found[node] = host.call_function(operator.getitem, (call, n))
    host.output(torch.fx.node.map_arg(graphs.outputs(module.graph), found.get))
    forward: Callable[..., Any] = torch.fx.GraphModule(module, host).forward
    return forward


def _named(program: Callable[..., Any]) -> Callable[..., Any]:
    """FX writes a call by its function's name and module, which a graph's `forward` lacks."""

    def run_program(*arguments: Any) -> Any:
        return program(*arguments)

    return run_program


def _with_parts(node: Node) -> list[Node]:
    """A node, and those that take its results out of their tuple."""
    parts = (user for user in node.users if user.target is operator.getitem)
    return [node, *(each for part in parts for each in _with_parts(part))]


def _part(
    module: GraphModule, nodes: list[Node], numbers: list[Node]
) -> tuple[GraphModule, list[Node], list[Node]]:
    """A graph of `nodes`, and the nodes of the whole that are its inputs and its outputs."""
    graph, inside = torch.fx.Graph(), set(nodes)
    used = [*numbers, *(n for node in nodes for n in node.all_input_nodes if n not in inside)]
    inputs = [node for node in dict.fromkeys(used) if node.op != "get_attr"]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, copy in copies.items():
        copy.meta = dict(node.meta)
    for node in (*dict.fromkeys(n for n in used if n.op == "get_attr"), *nodes):
        copies[node] = graph.node_copy(node, copies.get)
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    graph.output([copies[node] for node in outputs])
    return torch.fx.GraphModule(module, graph), inputs, outputs


def _in_eager(host: graphs.Graph, node: Node, found: dict[Node, Any]) -> Node:
    copy, x = host.node_copy(node, found.get), value(node)
    if not graphs.is_tensor(node) or not (x.is_cpu or x.is_cuda) or x.layout != torch.strided:
        return copy
    shape = [int(size) if graphs.is_static(size) else None for size in x.shape]
    strides = [int(n) for n in x.stride()] if graphs.is_static(*x.shape, *x.stride()) else None
    return host.call_function(_as_traced, (copy, x.dtype, shape, strides, graphs.storage_order(x)))


def _as_traced(
    x: Tensor,
    dtype: Any,
    shape: Sequence[int | None],
    strides: Sequence[int] | None,
    order: list[int],
) -> Tensor:
    """A program reads its inputs by address, so an op's fake implementation is not trusted."""
    if x.dtype != dtype or not shapes_agree(tuple(shape), tuple(x.shape)):
        raise RunError(
            f"an op that runs in eager PyTorch gave {x.dtype} {list(x.shape)}, but its fake "
            f"implementation gives {dtype} {list(shape)}"
        )
    x = x.resolve_conj().resolve_neg()
    if strides is None:
        return x.permute(order).contiguous().permute(layouts.inverse(order))
    if x.stride() == tuple(strides):
        return x
    return torch.empty_strided(x.shape, strides, dtype=dtype, device=x.device).copy_(x)
