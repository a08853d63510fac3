"""Pooling over the last one to three axes, with fixed windows or adaptive ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tilewright.build import resizing, windows
from tilewright.build.elementwise import each, full
from tilewright.build.reductions import SUM, extreme, working_type
from tilewright.build.windows import Window
from tilewright.importers.pytorch import numbers
from tilewright.importers.pytorch.graphs import Tensor, is_static, same
from tilewright.importers.pytorch.ops.convolutions import Sizes, for_each_axis, windows_of
from tilewright.importers.pytorch.table import composes, lowers
from tilewright.importers.pytorch.tracer import Call
from tilewright.ir import Value


def _maxima(c: Call, x: Tensor, found: Sequence[Window]) -> tuple[Any, ...]:
    images = c.cast(x, numbers.working(x.dtype)) if numbers.is_unsigned(x.dtype) else c[x]
    best = windows.pool(
        c.e, images, found, extreme(working_type(images.shaped.element), largest=True)
    )
    return best, lambda: windows.places_of_maxima(c.e, images, found, best)


def _max_pool(
    rank: int,
    c: Call,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
) -> Any:
    counts = c.out[0].shape[-rank:]
    return _maxima(c, x, windows_of(c, counts, kernel, stride or kernel, padding, dilation))


def _average_pool(
    rank: int,
    c: Call,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Any = 0,
    _: bool = False,
    with_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    found = windows_of(c, c.out.shape[-rank:], kernel, stride or kernel, padding, 1)
    divisors = _divisors(c, x, found, with_padding, divisor)
    return each(c.e, windows.pool(c.e, c[x], found, SUM), _over, divisors)


def _over(total: Any, count: Any) -> Any:
    return total / count if total.is_float else total.e.apply("arith.divsi", total, count)


def _divisors(
    c: Call, x: Tensor, found: Sequence[Window], with_padding: bool, given: int | None
) -> Value:
    e, image, wide = c.e, c.sizes(x)[-len(found) :], working_type(numbers.element(x.dtype))
    if given:
        return full(e, [w.count for w in found], e.const(given, wide))
    margins = [[w.padding if with_padding else 0] * 2 for w in found]
    return windows.elements_in_windows(e, found, image, margins, wide)


def _even_windows(c: Call, x: Tensor, counts: Sizes) -> list[Window] | None:
    """Where the bins tile the image, they are ordinary windows."""
    found = []
    for size, count in zip(x.shape[-len(counts) :], counts):
        if same(count, 1):
            found.append(Window(1, c.index(size)))
        elif is_static(size, count) and size % count == 0:
            found.append(Window(int(count), int(size // count), int(size // count)))
        else:
            return None
    return found


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average(c: Call, x: Tensor, counts: Sizes) -> Value:
    if found := _even_windows(c, x, counts):
        return each(
            c.e, windows.pool(c.e, c[x], found, SUM), _over, _divisors(c, x, found, False, None)
        )
    images = c[x]
    for axis, count in enumerate(counts, x.dim() - len(counts)):
        images = resizing.average_bins(c.e, images, axis, c.index(count))
    return images


def _maxima_at(x: Tensor, steps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """`steps` has for each axis the places [..., window, element]. The last NaN wins a window."""
    rank, places = len(steps), torch.zeros((), dtype=torch.int64)
    for axis, (size, own) in enumerate(zip(x.shape[-rank:], steps)):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = own.shape[-2:]
        places = places * size + own.reshape(*own.shape[:-2], *shape)
    places = places.flatten(-rank).expand(*x.shape[:-rank], *[-1] * (rank + 1))
    elements = x.flatten(-rank).gather(-1, places.flatten(-rank - 1)).view(places.shape)
    best, first = elements.max(-1, keepdim=True)
    last_nan = torch.where(elements.isnan(), places, -1).amax(-1, keepdim=True)
    return best, torch.where(best.isnan(), last_nan, places.gather(-1, first))


@lowers("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max(c: Call, x: Tensor, counts: Sizes) -> Any:
    """Short windows repeat their last element, so that all have one size."""
    if found := _even_windows(c, x, counts):
        return _maxima(c, x, found)
    steps = []
    for size, count in zip(x.shape[-len(counts) :], counts):
        bins = torch.arange(count)[:, None]
        places = bins * size // count + torch.arange(size // count + 2)
        steps.append(places.minimum(((bins + 1) * size - 1) // count))
    return _maxima_at(x, steps)


@composes("fractional_max_pool2d fractional_max_pool3d")
def _fractional_max(x: Tensor, kernel: Sizes, counts: Sizes, samples: Tensor) -> Any:
    """The samples of an image have the width first, and those of a volume the depth."""
    rank, steps = len(counts), []
    samples = (samples.flip(-1) if rank == 2 else samples)[
        : x.shape[0] if x.dim() > rank + 1 else 1
    ]
    samples = samples.reshape(*x.shape[:-rank], rank)
    for axis, (size, width, count) in enumerate(zip(x.shape[-rank:], kernel, counts)):
        sample, bins = samples[..., axis, None], torch.arange(count)
        pitch = x.new_full((), size - width) / x.new_full((), max(count - 1, 1))
        starts = ((bins + sample) * pitch).long() - (sample * pitch).long()
        steps.append(starts.where(bins < count - 1, size - width)[..., None] + torch.arange(width))
    return _maxima_at(x, steps)


def _unpool(rank: int, x: Tensor, places: Tensor, sizes: Sizes, *_: Any) -> Tensor:
    zeros = x.new_zeros(*x.shape[:-rank], math.prod(sizes))
    return zeros.scatter(-1, places.flatten(-rank), x.flatten(-rank))


# Gradients


def _max_pool_backward(rank: int, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    zeros = torch.zeros_like(x).flatten(-rank)
    return zeros.scatter_add(-1, settings[-1].flatten(-rank), gradient.flatten(-rank))


def _average_pool_backward(
    rank: int, c: Call, gradient: Tensor, x: Tensor, *settings: Any
) -> Value:
    kernel, stride, padding, _, with_padding, divisor = settings
    found = windows_of(c, gradient.shape[-rank:], kernel, stride or kernel, padding, 1)
    divisors = _divisors(c, x, found, with_padding, divisor)
    shares = gradient / c.tensor(divisors, gradient.shape[-rank:], numbers.working(x.dtype))
    sizes = for_each_axis(kernel, rank)
    patches = shares[(..., *[None] * rank, *[slice(None)] * rank)]
    patches = patches.expand(*x.shape[:-rank], *sizes, *gradient.shape[-rank:])
    return windows.overlap_add(c.e, c[patches], found, c.sizes()[-rank:])


def _adaptive_average_backward(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    for axis in range(-rank, 0):
        size, count = x.shape[axis], gradient.shape[axis]
        bins, places = torch.arange(count)[:, None], torch.arange(size)
        holds = (places >= bins * size // count) & (places * count < (bins + 1) * size)
        shares = gradient.movedim(axis, -1)[..., None] / holds.sum(1, keepdim=True)
        gradient = torch.where(holds, shares, 0).sum(-2).movedim(-1, axis)
    return gradient


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    lowers(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    composes(f"max_unpool{_rank}d")(partial(_unpool, _rank))
    composes(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    lowers(f"avg_pool{_rank}d_backward")(partial(_average_pool_backward, _rank))
    composes(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_average_backward, _rank))
