"""Convolutions and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.build import windows
from tilewright.build.elementwise import each
from tilewright.build.indices import counter
from tilewright.build.reductions import SUM, extreme
from tilewright.build.values import Val, product
from tilewright.build.windows import Window
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.nodes import Node
from tilewright.importers.onnx.numbers import INT64, DType
from tilewright.importers.onnx.ops import integers
from tilewright.importers.onnx.ops.shapes import require_equal, sizes_in
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor
from tilewright.ir.types import I64, INDEX

Numbers = Sequence[int]


@dataclass(frozen=True)
class _Axis:
    """How windows lie along it."""

    count: Size
    kernel: Size
    stride: int
    dilation: int
    low: Size
    high: Size


def _axes(
    n: Node,
    image: Sequence[Size],
    kernel_shape: Sequence[Size],
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[_Axis]:
    scope, rank, found = n.scope, len(image), []
    ones, pads = [1] * rank, pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    for size, kernel, stride, gap, *padding in zip(
        image, kernel_shape, strides or ones, dilations or ones, pads, pads[rank:]
    ):
        reach = (kernel - 1) * gap + 1
        low, high = padding
        if auto_pad.startswith("SAME"):
            count = scope.ceil_divide(size, stride)
            low, high = _halves(
                n, scope.maximum((count - 1) * stride + reach - size, 0), auto_pad == "SAME_UPPER"
            )
        elif ceil_mode:  # but no window starts in the padding at the end
            count = scope.ceil_divide(size + low + high - reach, stride) + 1
            count = scope.minimum(count, scope.ceil_divide(size + low, stride))
        else:
            count = scope.divide(size + low + high - reach, stride) + 1
        found.append(_Axis(scope.as_size(count), kernel, stride, gap, low, high))
    return found


def _halves(n: Node, total: Size, more_at_end: bool) -> tuple[Any, Any]:
    half = n.scope.divide(total, 2)
    return (half, total - half) if more_at_end else (total - half, half)


def _windows(n: Node, axes: Sequence[_Axis]) -> list[Window]:
    index = n.scope.index
    return [
        Window(index(a.count), index(a.kernel), a.stride, index(a.low), a.dilation) for a in axes
    ]


def _with_bias(n: Node, total: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    if bias is not None:
        total = n.op(
            "Add",
            total,
            n.cast(n.reshape(bias, [bias.count, *[1] * (total.rank - 2)]), total.dtype),
        )
    return n.cast(total, dtype)


def convolution(
    n: Node, x: Tensor, w: Tensor, dtype: DType, group: int = 1, **attributes: Any
) -> Tensor:
    """Summed in `dtype`. Integers that are narrower than that are signed."""
    require_equal(
        n, x.shape[1], w.shape[1] * group, "the image has {} channels, but the filters take {}"
    )
    attributes["kernel_shape"] = w.shape[2:]
    axes = _axes(n, x.shape[2:], **attributes)
    total = windows.convolution(
        n.e, x.value, w.value, _windows(n, axes), group, numbers.element(dtype)
    )
    return n.result(total, [x.shape[0], w.shape[0], *(axis.count for axis in axes)], dtype)


@lowers("Conv")
def _convolution(
    n: Node, x: Tensor, w: Tensor, bias: Tensor | None = None, **attributes: Any
) -> Tensor:
    if pair := integers.factors(x, w, 0, math.prod(w.shape[1:])):
        whole = n.op("ConvInteger", *integers.operands(pair), **attributes)
        return _with_bias(n, integers.rescaled(n, whole, pair, x.rank - 2), bias, x.dtype)
    return _with_bias(
        n, convolution(n, x, w, numbers.working(x.dtype), **attributes), bias, x.dtype
    )


@lowers("ConvTranspose")
def _transposed(
    n: Node,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    group: int = 1,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    output_padding: Numbers = (),
    output_shape: Numbers = (),
    auto_pad: str = "NOTSET",
    kernel_shape: Numbers = (),
) -> Tensor:
    rank, axes, image = x.rank - 2, [], []
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    for k, (count, kernel, stride, gap) in enumerate(
        zip(x.shape[2:], w.shape[2:], strides or ones, dilations or ones)
    ):
        whole = (
            (count - 1) * stride
            + (kernel - 1) * gap
            + 1
            + (output_padding[k] if output_padding else 0)
        )
        low, size = pads[k], whole - pads[k] - pads[rank + k]
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[k - rank] if output_shape else count * stride
            low, _ = _halves(n, n.scope.maximum(whole - size, 0), auto_pad == "SAME_UPPER")
        axes.append(_Axis(count, kernel, stride, gap, low, 0))
        image.append(n.scope.as_size(size))
    total = windows.transposed_convolution(
        n.e, x.value, w.value, _windows(n, axes), group, n.sizes(image)
    )
    shape = [x.shape[0], w.shape[1] * group, *image]
    return _with_bias(n, n.result(total, shape, numbers.working(x.dtype)), bias, x.dtype)


@lowers("Col2Im")
def _fold(n: Node, x: Tensor, image: Tensor, block: Tensor, **attributes: Any) -> Tensor:
    sizes, kernel = sizes_in(n, image), sizes_in(n, block)
    axes = _axes(n, sizes, kernel, **attributes)
    patches = n.op("Reshape", x, [x.shape[0], -1, *kernel, *(axis.count for axis in axes)])
    total = windows.overlap_add(n.e, patches.value, _windows(n, axes), n.sizes(sizes))
    return n.result(total, [*patches.shape[:2], *sizes], x.dtype)


# Pooling


def _pooled(x: Tensor, axes: Sequence[_Axis]) -> list[Size]:
    return [*x.shape[: -len(axes)], *(axis.count for axis in axes)]


@lowers("MaxPool")
def _max_pool(n: Node, x: Tensor, storage_order: int = 0, **attributes: Any) -> tuple[Any, ...]:
    """An index counts through the whole tensor. With `storage_order`, its image is turned."""
    e, axes = n.e, _axes(n, x.shape[2:], **attributes)
    found, shape = _windows(n, axes), _pooled(x, axes)
    wide = n.cast(x, numbers.INT16) if x.dtype == numbers.UINT8 else x
    best = windows.pool(
        e, wide.value, found, extreme(numbers.element(numbers.working(wide.dtype)), True)
    )
    image, channels = n.sizes(x.shape[2:]), n.scope.index(x.shape[1])

    def index(place: Val) -> Val:
        flat, own = place.to(INDEX), counter(e, 0) * channels + counter(e, 1)
        if not storage_order:
            return (own * product(image) + flat).to(I64)
        for size in image[::-1]:
            flat, own = flat // size, own * size + flat % size
        return own.to(I64)

    def indices() -> Tensor:
        return n.result(
            each(e, windows.places_of_maxima(e, wide.value, found, best), index), shape, INT64
        )

    return n.result(best, shape, x.dtype), indices


@lowers("AveragePool")
def _average_pool(n: Node, x: Tensor, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    e, axes = n.e, _axes(n, x.shape[2:], **attributes)
    found, image = _windows(n, axes), n.sizes(x.shape[2:])
    margins = [n.sizes([a.low, a.high] if count_include_pad else [0, 0]) for a in axes]
    totals = windows.pool(e, x.value, found, SUM)
    counts = windows.elements_in_windows(e, found, image, margins, totals.shaped.element)
    return n.result(each(e, totals, Val.__truediv__, counts), _pooled(x, axes), x.dtype)


@lowers("LpPool")
def _norm_pool(n: Node, x: Tensor, p: int = 2, **attributes: Any) -> Tensor:
    axes = _axes(n, x.shape[2:], **attributes)
    totals = windows.pool(
        n.e, x.value, _windows(n, axes), SUM, lambda y: abs(y).math("powf", float(p))
    )
    return n.result(each(n.e, totals, lambda y: y.math("powf", 1 / p)), _pooled(x, axes), x.dtype)


@lowers("LRN")
def _response_norm(n: Node, x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    later = [Window(each, 1) for each in n.sizes(x.shape[2:])]
    across = Window(n.scope.index(x.shape[1]), size, padding=(size - 1) // 2)
    squares = windows.pool(n.e, x.value, [across, *later], SUM, lambda y: y * y)

    def body(y: Val, total: Val) -> Val:
        return y.to(total.type) / (total * (alpha / size) + bias).math("powf", beta)

    return n.like(x, each(n.e, x.value, body, squares))


@lowers("MaxUnpool")
def _unpool(
    n: Node,
    x: Tensor,
    places: Tensor,
    wanted: Tensor | None,
    kernel_shape: Numbers,
    strides: Numbers = (),
    pads: Numbers = (),
) -> Any:
    rank, pads = x.rank - 2, pads or [0] * (2 * x.rank - 4)
    each_axis = zip(x.shape[2:], kernel_shape, strides or [1] * rank, pads, pads[rank:])
    image = [(size - 1) * stride + k - low - high for size, k, stride, low, high in each_axis]
    shape = sizes_in(n, wanted) if wanted else [*x.shape[:2], *map(n.scope.as_size, image)]
    flat = (n.reshape(each, [each.count]) for each in (places, x))
    return n.reshape(n.op("ScatterElements", n.full([math.prod(shape)], 0, x.dtype), *flat), shape)
