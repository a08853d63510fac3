"""Sees through DequantizeLinear, so that a product of two of its results is one of integers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import FLOAT
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.tensors import Tensor

_DEEPEST = 2**31 // 255**2  # terms, whose sum then fits an int32


@dataclass(frozen=True)
class Quantised:
    """The `origin` of a tensor that is `(stored - zero) * scale`."""

    stored: Tensor
    scale: Tensor
    zero: Tensor | None
    axis: int | None  # that the scale varies along


Pair = tuple[Quantised, Quantised]


def factors(a: Tensor, b: Tensor, columns: int, depth: Size) -> Pair | None:
    """If both were bytes, and no scale varies along the sum. `columns` is the axis of `b`."""
    x, y = a.origin, b.origin
    if not isinstance(x, Quantised) or not isinstance(y, Quantised) or a.dtype != FLOAT:
        return None
    are_bytes = all(each.stored.dtype.name in ("int8", "uint8") for each in (x, y))
    fits = isinstance(depth, int) and depth <= _DEEPEST and b.rank > 1
    return (x, y) if are_bytes and fits and x.axis is None and y.axis in (None, columns) else None


def operands(pair: Pair) -> list[Tensor | None]:
    """Of MatMulInteger or ConvInteger."""
    return [pair[0].stored, pair[1].stored, pair[0].zero, pair[1].zero]


def rescaled(n: Node, total: Tensor, pair: Pair, later_axes: int) -> Tensor:
    scale = n.op("Mul", *(n.cast(each.scale, FLOAT) for each in pair))
    scale = n.reshape(scale, [] if scale.count == 1 else [scale.count, *[1] * later_axes])
    found: Tensor = n.op("Mul", n.cast(total, FLOAT), scale)
    return found


def transposed(n: Node, matrix: Tensor) -> Tensor:
    """Swaps the last two axes, if it has two."""
    order = [*range(matrix.rank - 2), *range(matrix.rank)[-2:][::-1]]
    turned: Tensor = n.op("Transpose", matrix, perm=order)
    if not isinstance(origin := matrix.origin, Quantised):
        return turned
    axis = None if origin.axis is None else order[origin.axis]
    return replace(
        turned,
        origin=replace(origin, stored=n.op("Transpose", origin.stored, perm=order), axis=axis),
    )
