"""Inputs that a graph changes: slices are stored in place, and none may overlap another input."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors

from tilewright.build import shapes
from tilewright.build.elementwise import broadcast
from tilewright.build.emitter import Emitter
from tilewright.build.gathers import from_start
from tilewright.build.scatters import nest
from tilewright.build.shapes import replaced
from tilewright.build.tensors import element_at
from tilewright.build.values import Index, Val
from tilewright.dialects import memref, views
from tilewright.dialects.bufferization import BORROWS_BUFFER
from tilewright.errors import ArgumentError
from tilewright.importers.pytorch import graphs, numbers
from tilewright.importers.pytorch.graphs import Graph, Node, Tensor, aten, value
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import INDEX, MemRefType


@dataclass(frozen=True)
class SliceStore:
    """`x[:, :, positions] = new` on an input, by which a KV cache is filled."""

    node: Node
    axis: int
    positions: Node
    new: Node

    @staticmethod
    def of(change: Node) -> SliceStore | None:
        """For a `copy_` to an input whose old contents nothing else reads."""
        target, node = change.args[:2]
        x, store = value(target), _slices_written(node)
        if store is None or node.args[0] is not target or len(target.users) != 2:
            return None
        if target in (store.positions, store.new) or graphs.same(x.numel(), 0):
            return None
        return store if graphs.is_static(*x.shape, *x.stride()) and x.is_contiguous() else None

    def emit(self, buffer: Value, by_elements: bool, c: Call, _: Tensor, *arguments: Any) -> Value:
        """The node's lowering, given the input's memory.

        A GPU makes one kernel of a loop over elements, but would launch one for each slice.
        """
        e, axis = c.e, self.axis
        wraps = self.node.target is aten.index_put.default
        positions, new = (arguments[0][axis], arguments[1]) if wraps else arguments[1:]
        places = from_start(e, c[positions], c.sizes()[axis]) if wraps else c[positions]
        slices = broadcast(e, c[new], replaced(c.sizes(), axis, *c.sizes(positions)))
        with e.loop(0, c.sizes(positions)[0]) as i:
            store = _store_elements if by_elements else _store_slice
            store(e, buffer, axis, slices, i, element_at(e, places, [i]).to(INDEX))
        promises = {"restrict": UNIT, BORROWS_BUFFER: UNIT}
        return e.op(
            "bufferization.to_tensor", [buffer], [numbers.tensor_type(c.out)], promises
        ).result


def _store_slice(e: Emitter, buffer: Value, axis: int, slices: Value, i: Val, place: Val) -> None:
    type = buffer.type
    assert isinstance(type, MemRefType) and type.strided
    sizes, zeros = replaced(e.sizes(buffer), axis, 1), [0] * type.rank
    offsets = tuple(replaced(zeros, axis, None))
    layout = memref.sliced_layout(type.strided, offsets, (1,) * type.rank)
    piece = shapes.extract(e, slices, replaced(zeros, axis, i), sizes)
    at: list[Index] = replaced(zeros, axis, place)
    operands, attributes = views.Slice(e.mixed(at), e.mixed(sizes), [1] * type.rank).encode()
    part = MemRefType(piece.shaped.shape, type.element, layout)
    view = e.op("memref.subview", [buffer, *operands], [part], attributes).result
    e.op("bufferization.materialize_in_destination", [piece, view], [], {"writable": UNIT})


def _store_elements(
    e: Emitter, buffer: Value, axis: int, slices: Value, i: Val, place: Val
) -> None:
    for at in nest(e, replaced(e.sizes(buffer), axis), []):
        new = element_at(e, slices, [*at[:axis], i, *at[axis:]])
        e.op("memref.store", [new.value, buffer, *e.values([*at[:axis], place, *at[axis:]])])


def _slices_written(node: Node) -> SliceStore | None:
    if node.target is aten.index_copy.default:
        store = SliceStore(node, node.args[1] % max(value(node).dim(), 1), *node.args[2:])
    elif node.target is aten.index_put.default and not any(node.args[3:]):
        (axis, positions), *others = ((n, i) for n, i in enumerate(node.args[1]) if i is not None)
        if others:
            return None
        store = SliceStore(node, axis, positions, node.args[2])
    else:
        return None
    x, positions, new = map(value, (node, store.positions, store.new))
    if (
        positions.dim() != 1
        or positions.dtype != torch.int64
        or new.dtype != x.dtype
        or not x.dim()
    ):
        return None
    wanted = replaced(x.shape, store.axis, *positions.shape)
    pairs = zip(reversed(new.shape), reversed(wanted))
    fits = new.dim() <= x.dim() and all(graphs.same(a, b) or graphs.same(a, 1) for a, b in pairs)
    return store if fits else None


def check_apart(graph: Graph, host: Graph, on_host: Mapping[Node, Node]) -> None:
    """Makes `host` check that no input that `graph` changes overlaps another."""
    changes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    changed = [change.args[0] for change in changes]
    others = [n for n in graphs.placeholders(graph) if graphs.is_tensor(n) and n not in changed]
    if changed and len(changed) + len(others) > 1:
        lists = ([on_host[node] for node in each] for each in (changed, others))
        host.call_function(_require_apart, tuple(lists))


def _require_apart(changed: Sequence[Tensor], others: Sequence[Tensor]) -> None:
    """PyTorch joins inputs that overlap when it traces, but does not notice if they do so later."""
    sharing: dict[int, list[Tensor]] = {x.untyped_storage()._cdata: [] for x in changed}
    for x in (*changed, *others):
        if (group := sharing.get(x.untyped_storage()._cdata)) is not None:
            group.append(x)
    for group in sharing.values():
        if len(group) > 1 and any(
            compute_overlapping_tensors([x, y], symbolic=False)
            for n, x in enumerate(group)
            for y in group[n + 1 :]
            if any(x is each for each in changed)
        ):
            raise ArgumentError(
                "an input that the compiled code changes now overlaps another, which it did not "
                "when that code was traced; pass a clone, or call torch.compiler.reset()"
            )
