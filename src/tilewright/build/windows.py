"""Builds the ops that slide a window over the last axes of a tensor: convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.affine import Expr
from tilewright.build.elementwise import Body, Read, each, loops, tabulate
from tilewright.build.emitter import Emitter
from tilewright.build.indices import counter
from tilewright.build.products import contract
from tilewright.build.reductions import Combiner, accumulate, extreme, working_type
from tilewright.build.shapes import collapse, pad, regroup, replaced
from tilewright.build.taps import Tap, filtered
from tilewright.build.tensors import empty, sizes_of
from tilewright.build.values import (
    Index,
    Val,
    ceil_div,
    every,
    known,
    maximum,
    minimum,
    product,
    same,
)
from tilewright.ir import Value
from tilewright.ir.types import I64, Type


@dataclass(frozen=True)
class Window:
    """Along one axis. Element `k` of window `i` is at `i * stride + k * dilation - padding`."""

    count: Index  # of windows
    size: Index
    stride: int = 1
    padding: Index = 0
    dilation: int = 1

    def place(self, window: Val, element: Index) -> Val:
        return window * self.stride + element * self.dilation - self.padding


def _padded(e: Emitter, tensor: Value, windows: Sequence[Window], filler: float) -> Value:
    """With room for every window."""
    sizes = sizes_of(e, tensor)
    lead = len(sizes) - len(windows)
    grown = sizes[:lead]
    for size, w in zip(sizes[lead:], windows):
        reach = (w.count - 1) * w.stride + (w.size - 1) * w.dilation + 1
        grown.append(maximum(size + w.padding, reach))
    if all(map(same, grown, sizes)):
        return tensor
    low = [*[0] * lead, *(w.padding for w in windows)]
    return pad(e, tensor, grown, e.constant(filler, tensor.shaped.element), low)


def _sliding(windows: Sequence[Window], outer: Sequence[Expr], inner: Sequence[Expr]) -> list[Expr]:
    return [i * w.stride + k * w.dilation for w, i, k in zip(windows, outer, inner)]


def _in_groups(e: Emitter, tensor: Value, axis: int, groups: Index) -> Value:
    sizes = sizes_of(e, tensor)
    return regroup(e, tensor, replaced(sizes, axis, groups, sizes[axis] // groups), sizes)


def _joined(e: Emitter, tensor: Value, axis: int) -> Value:
    """An axis and the next as one."""
    sizes = sizes_of(e, tensor)
    new = [*sizes[:axis], sizes[axis] * sizes[axis + 1], *sizes[axis + 2 :]]
    return regroup(e, tensor, new, sizes)


def convolution(
    e: Emitter,
    images: Value,
    filters: Value,
    windows: Sequence[Window],
    groups: Index,
    element: Type | None = None,
) -> Value:
    """[batch, in, ...] with [out, in / groups, ...] gives [batch, out, ...], not yet rounded."""
    rank, sizes = len(windows), [sizes_of(e, images)[0], sizes_of(e, filters)[0]]
    if not known(groups, 1):
        images, filters = _in_groups(e, images, 1, groups), _in_groups(e, filters, 0, groups)
        sizes[1:] = groups, sizes[1] // groups
    batch, *group, out = loops(len(sizes))
    pixels, (channel, *taps) = loops(rank, len(sizes)), loops(1 + rank, len(sizes) + rank)
    image = (
        _padded(e, images, windows, 0),
        [batch, *group, channel, *_sliding(windows, pixels, taps)],
    )
    sizes += [w.count for w in windows]
    result = contract(e, image, (filters, [*group, out, channel, *taps]), sizes, element)
    return _joined(e, result, 1) if group else result


def transposed_convolution(
    e: Emitter,
    images: Value,
    filters: Value,
    windows: Sequence[Window],
    groups: Index,
    sizes: Sequence[Index],
) -> Value:
    """Each pixel adds a window to an image of `sizes`. The filters are [in, out / groups, ...]."""
    rank, lead = len(windows), [sizes_of(e, images)[0], groups, sizes_of(e, filters)[1]]
    images, filters = _in_groups(e, images, 1, groups), _in_groups(e, filters, 0, groups)
    batch, group, out, *rest, channel = loops(4 + 2 * rank)
    image = images, [batch, group, channel, *rest[rank:]]
    if all(map(_tile_exactly, windows, sizes)):  # so each product is one element of the result
        image = images, [batch, group, channel, *rest[::2]]
        extents = [*lead, *(n for w in windows for n in (w.count, w.size))]
        result = contract(e, image, (filters, [group, channel, out, *rest[1::2]]), extents)
        pairs = ([axis, axis + 1] for axis in range(1, len(extents), 2))
        return collapse(e, result, [[0], *pairs])
    extents = [*lead, *(w.size for w in windows), *(w.count for w in windows)]
    patches = contract(e, image, (filters, [group, channel, out, *rest[:rank]]), extents)
    return _joined(e, overlap_add(e, patches, windows, sizes), 1)


def _tile_exactly(w: Window, size: Index) -> bool:
    is_plain = w.dilation == 1 and known(w.padding, 0) and known(w.size, w.stride)
    return is_plain and isinstance(w.count, int) and known(size, w.count * w.stride)


def overlap_add(
    e: Emitter, patches: Value, windows: Sequence[Window], sizes: Sequence[Index]
) -> Value:
    """Adds up windows where they lie. `patches` ends in axes [elements..., windows...]."""
    first = patches.shaped.rank - 2 * len(windows)
    for n, (window, size) in reversed(list(enumerate(zip(windows, sizes)))):
        patches = _overlap_add(e, patches, window, size, (first + n, first + 2 * n + 1))
    return patches


def _overlap_add(e: Emitter, patches: Value, w: Window, size: Index, axes: Sequence[int]) -> Value:
    """Only every `stride`th element of an undilated window can land on a given place."""
    step = w.stride if w.dilation == 1 else 1

    def tap(place: Val, number: Val) -> Tap:
        element = (place + w.padding) % step + number * step
        start = place + w.padding - element * w.dilation
        window = start // w.stride
        lands = every(start >= 0, (start % w.stride).eq(0), window < w.count, element < w.size)
        return Tap([element, window], is_used=lands)

    return filtered(e, patches, axes, size, ceil_div(w.size, step), tap)


def pool(
    e: Emitter,
    tensor: Value,
    windows: Sequence[Window],
    combiner: Combiner,
    term: Body = Val.frozen,
) -> Value:
    """In the working type. Padding counts as the combiner's neutral number."""
    wide = working_type(tensor.shaped.element)
    reads, sizes = _pooling(e, tensor, windows, combiner.neutral)
    return accumulate(e, reads, sizes, wide, lambda x, _: term(x.to(wide)), combiner)


def _pooling(
    e: Emitter, tensor: Value, windows: Sequence[Window], filler: float
) -> tuple[list[Read], list[Index]]:
    """The reads of a loop nest over all windows, and the sizes of its result."""
    rank = tensor.shaped.rank
    lead, taps = rank - len(windows), loops(len(windows), rank)
    at = [*loops(lead), *_sliding(windows, loops(len(windows), lead), taps)]
    shape = empty(e, tensor.shaped.element, [w.size for w in windows])  # it only bounds the loops
    reads: list[Read] = [(_padded(e, tensor, windows, filler), at), (shape, taps)]
    return reads, [*sizes_of(e, tensor)[:lead], *(w.count for w in windows)]


def places_of_maxima(e: Emitter, tensor: Value, windows: Sequence[Window], maxima: Value) -> Value:
    """In the flattened image: each window's last NaN, or else the first place of its maximum."""
    rank, least = tensor.shaped.rank, extreme(I64, largest=False)
    lead, image = rank - len(windows), sizes_of(e, tensor)[-len(windows) :]

    def key(x: Val, _: Val, best: Val) -> Val:
        flat, inside = e.const(0), []
        for n, (w, size) in enumerate(zip(windows, image)):
            place = w.place(counter(e, lead + n), counter(e, rank + n))
            flat = flat * size + place
            inside.append(place.compare("ult", size))
        flat = flat.to(I64)
        found = e.select(every(*inside, x.to(best.type).eq(best)), flat, least.neutral)
        return e.select(x.is_nan(), ~flat, found)

    reads, sizes = _pooling(e, tensor, windows, 0)
    keys = accumulate(e, [*reads, (maxima, loops(rank))], sizes, I64, key, least)
    return each(e, keys, lambda found: e.select(found < 0, ~found, found))


def elements_in_windows(
    e: Emitter,
    windows: Sequence[Window],
    image: Sequence[Index],
    margins: Sequence[Sequence[Index]],
    element: Type,
) -> Value:
    """How many of each window's elements are in the image, or in its margins before and after."""

    def along(position: Val, w: Window, size: Index, margin: Sequence[Index]) -> Index:
        start = w.place(position, 0)
        first = ceil_div(maximum(-start - margin[0], 0), w.dilation)
        return minimum(ceil_div(maximum(size + margin[1] - start, 0), w.dilation), w.size) - first

    def count(*at: Val) -> Val:
        return e.like(product(map(along, at, windows, image, margins))).to(element)

    return tabulate(e, [w.count for w in windows], count)
