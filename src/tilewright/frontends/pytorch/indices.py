"""Reading and writing at places that tensors of integers give."""

from __future__ import annotations

import torch

from tilewright.frontends.pytorch import graphs, routines
from tilewright.frontends.pytorch.graphs import Editor, Node, Size, aten, value


def _has_mask(indices: list[Node | None]) -> bool:
    return any(index is not None and not value(index).dtype.is_signed for index in indices)


def index(edit: Editor, node: Node) -> Node | None:
    """`x[i, :, j]` as one loop nest, for any sizes."""
    if node.target not in (aten.index.Tensor, aten._unsafe_index.Tensor) or _has_mask(node.args[1]):
        return None
    x, result = value(node.args[0]), value(node)
    given = {axis: index for axis, index in enumerate(node.args[1]) if index is not None}
    # The indices' own axes take their place if they are neighbours, and otherwise come first.
    start = min(given) if max(given) - min(given) == len(given) - 1 else 0
    end = start + result.dim() - x.dim() + len(given)
    loops = (loop for loop in range(result.dim()) if not start <= loop < end)
    operands, inputs, body = {"x": node.args[0]}, {}, []
    for axis in range(x.dim()):
        if axis not in given:
            body += [f"%at{axis} = linalg.index {next(loops)} : index"]
            continue
        operands[f"i{axis}"] = places = _from_start(edit, given[axis], x.shape[axis])
        inputs[f"i{axis}"] = value(places), routines.broadcast(value(places), result, end)
        body += [f"%at{axis} = arith.index_cast %i{axis}_item : i64 to index"]
    place = ", ".join(f"%at{axis}" for axis in range(x.dim()))
    body += [f"%item = tensor.extract %x[{place}] : {routines.type_of(x)}"]
    return routines.call(edit, "index", operands, result, routines.generic(inputs, result, body))


def _from_start(edit: Editor, index: Node, size: Size) -> Node:
    """A negative index counts from the end."""
    index = edit.cast(index, torch.int64)
    moved = edit(aten.add.Tensor, index, size)
    return edit(aten.where.self, edit(aten.lt.Scalar, index, 0), moved, index)


def put_from_start(edit: Editor, node: Node) -> Node | None:
    """torch-mlir knows of no negative indices where it writes."""
    if node.target is not aten.index_put.default or _has_mask(node.args[1]):
        return None
    target, indices, *rest = node.args
    indices = [i and _from_start(edit, i, size) for i, size in zip(indices, value(target).shape)]
    return edit.node(node.target, value(node), target, indices, *rest, **node.kwargs)


def put_slices(edit: Editor, node: Node) -> Node | None:
    """`x[:, :, positions] = new`, as a KV cache is filled, moves whole slices.

    torch-mlir would first build the coordinates of every element.
    """
    if node.target is not aten.index_put.default or graphs.arguments(node)["accumulate"]:
        return None
    target, indices, new = node.args[:3]
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    (axis, positions), x = given[0], value(target)
    if given[1:] or value(positions).dim() != 1 or value(positions).dtype != torch.int64:
        return None
    shape = [*x.shape[:axis], value(positions).shape[0], *x.shape[axis + 1 :]]
    if not graphs.same_sizes(value(new).shape, shape) or value(new).dtype != x.dtype:
        return None
    whole, listed = routines.type_of(x), routines.type_of(value(positions))
    piece = routines.tensor_type([*shape[:axis], 1, *shape[axis + 1 :]], x.dtype)

    def slice_at(offset: str) -> str:
        offsets, sizes = ["0"] * x.dim(), routines.sizes(x)
        offsets[axis], sizes[axis] = offset, "1"
        return " ".join(f"[{', '.join(part)}]" for part in (offsets, sizes, ["1"] * x.dim()))

    body = [
        "%zero = arith.constant 0 : index",
        "%one = arith.constant 1 : index",
        f"%count = tensor.dim %positions, %zero : {listed}",
        f"%result = scf.for %i = %zero to %count step %one iter_args(%now = %x) -> ({whole}) {{",
        f"  %position = tensor.extract %positions[%i] : {listed}",
        "  %at = arith.index_cast %position : i64 to index",
        f"  %piece = tensor.extract_slice %new{slice_at('%i')}",
        f"      : {routines.type_of(value(new))} to {piece}",
        f"  %next = tensor.insert_slice %piece into %now{slice_at('%at')} : {piece} into {whole}",
        f"  scf.yield %next : {whole}",
        "}",
    ]
    return routines.call(edit, "put", {"x": target, "positions": positions, "new": new}, x, body)
