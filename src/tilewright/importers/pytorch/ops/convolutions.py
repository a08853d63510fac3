"""Convolutions, their gradients, and the folding of patches into an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.affine import Dim
from tilewright.build import windows
from tilewright.build.elementwise import Read, loops, mapped
from tilewright.build.windows import Window
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Size, Tensor
from tilewright.importers.pytorch.table import lowers
from tilewright.importers.pytorch.tracer import Call, fixed
from tilewright.ir import Value

Sizes = Sequence[Size]


def for_each_axis(given: Sizes | int, rank: int) -> list[Size]:
    """One number stands for all axes."""
    listed = list(given) if isinstance(given, Sequence) else [given]
    return listed * rank if len(listed) == 1 else listed


def windows_of(
    c: Call, counts: Sizes, sizes: Sizes, stride: Any, padding: Any, dilation: Any
) -> list[Window]:
    lists = (for_each_axis(given, len(counts)) for given in (sizes, stride, padding, dilation))
    return [
        Window(c.index(count), c.index(size), fixed(step)[0], c.index(low), fixed(gap)[0])
        for count, size, step, low, gap in zip(counts, *lists)
    ]


@lowers("convolution _convolution")
def _convolution(c: Call, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Value:
    e, (stride, padding, dilation, is_transposed, _, groups) = c.e, settings[:6]
    counts = (x if is_transposed else c.out).shape[2:]
    found = windows_of(c, counts, weight.shape[2:], stride, padding, dilation)
    count = c.index(groups)
    if is_transposed:
        result = windows.transposed_convolution(e, c[x], c[weight], found, count, c.sizes()[2:])
    else:
        result = windows.convolution(e, c[x], c[weight], found, count)
    if bias is None:
        return result
    reads: list[Read] = [(result, loops(x.dim())), (c[bias], [Dim(1)])]
    element = numbers.element(c.out.dtype)
    return mapped(e, reads, c.sizes(), lambda total, b: (total + b.to(total.type)).to(element))


@lowers("convolution_backward")
def _convolution_backward(
    c: Call, gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *settings: Any
) -> Any:
    stride, padding, dilation, is_transposed, _, groups, _ = settings
    e, rank, count = c.e, x.dim() - 2, c.index(groups)
    small, large = (x, gradient) if is_transposed else (gradient, x)
    found = windows_of(c, small.shape[2:], weight.shape[2:], stride, padding, dilation)

    def of_input() -> Value:
        if is_transposed:
            return windows.convolution(e, c[gradient], c[weight], found, count)
        return windows.transposed_convolution(
            e, c[gradient], c[weight], found, count, c.sizes(x)[2:]
        )

    def of_weight() -> Tensor:
        """The batch is summed over, and the smaller image is the filter."""
        swapped = windows_of(c, weight.shape[2:], small.shape[2:], dilation, padding, stride)
        images = large.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        result = windows.convolution(e, c[images], c[small.transpose(0, 1)], swapped, count)
        return c.tensor(result, weight.transpose(0, 1).shape, weight.dtype).transpose(0, 1)

    return of_input, of_weight, lambda: gradient.sum([0, *range(2, 2 + rank)])


@lowers("col2im")
def _fold(
    c: Call, x: Tensor, size: Sizes, kernel: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Value:
    axes = zip(size, kernel, dilation, padding, stride)
    counts = [(n + 2 * low - gap * (k - 1) - 1) // step + 1 for n, k, gap, low, step in axes]
    patches = x.reshape(*c.out.shape[:-2], *kernel, *counts)
    found = windows_of(c, counts, kernel, stride, padding, dilation)
    return windows.overlap_add(c.e, c[patches], found, c.sizes()[-2:])
