"""Fourier transforms, as products with their matrices. That suits frames, and not long signals."""

from __future__ import annotations

import math
from typing import Any

from tilewright.build.shapes import replaced
from tilewright.build.values import Val
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import INT64
from tilewright.importers.onnx.ops.shapes import piece
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir.types import F64


@lowers("DFT")
def _transform(
    n: Node,
    x: Tensor,
    length: Tensor | None = None,
    given: Tensor | None = None,
    axis: int = -2,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    """The last axis has the real part, and perhaps the imaginary one.

    An inverse that is `onesided` takes half a spectrum, and gives a real signal.
    """
    e, scope, axis = n.e, n.scope, x.axis(given.fixed("its axis")[0] if given else axis)
    to_real = inverse and onesided
    size = scope.as_size(
        length.only() if length else 2 * x.shape[axis] - 2 if to_real else x.shape[axis]
    )
    half = scope.divide(size, 2) + 1
    x = piece(n, x, axis, 0, scope.minimum(x.shape[axis], half if to_real else size))
    period = e.like(scope.index(size))

    def entry(place: Val, part: Val, result: Val, own: Val) -> Val:
        angle = (place * result % period).to(F64) * (
            (math.tau if inverse else -math.tau) / period.to(F64)
        )
        sine = angle.math("sin")
        found = e.select(part.eq(own), angle.math("cos"), e.select(part.eq(0), sine, -sine))
        if to_real:
            found = e.select(place.eq(0) | (place * 2).eq(period), found, found * 2.0)
        return found / period.to(F64) if inverse else found

    results = [size, 1] if to_real else [half if onesided else size, 2]
    matrix = n.tabulate([x.shape[axis], x.shape[-1], *results], x.dtype, entry)
    rows = n.op("Transpose", x, perm=[*replaced(range(x.rank - 1), axis), axis, x.rank - 1])
    order = list(range(x.rank - 2))
    order.insert(axis, x.rank - 2)
    return n.op(
        "Transpose",
        n.op("Einsum", rows, matrix, equation="...ab,abcd->...cd"),
        perm=[*order, x.rank - 1],
    )


@lowers("STFT")
def _short_transform(
    n: Node,
    x: Tensor,
    step: Tensor,
    window: Tensor | None,
    length: Tensor | None,
    onesided: int = 1,
) -> Any:
    scope, x = n.scope, x if x.rank == 3 else n.reshape(x, [*x.shape, 1])
    size = window.shape[0] if window else scope.as_size(length.only()) if length else x.shape[1]
    count = scope.as_size(scope.divide(x.shape[1] - size, hop := step.only()) + 1)
    stride = scope.index(hop)
    frames = n.op(
        "Gather", x, n.tabulate([count, size], INT64, lambda frame, k: frame * stride + k), axis=1
    )
    frames = n.op("Mul", frames, n.reshape(window, [size, 1])) if window else frames
    return _transform(n, frames, onesided=onesided)
