"""Rules for dot products and convolutions. Each is one contraction, in its tensors' own layouts."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import Dim, Expr
from tilewright.build.elementwise import Read, full, loops
from tilewright.build.gathers import flip
from tilewright.build.reductions import ANY, SUM, accumulate, working_type
from tilewright.build.shapes import regroup, replaced
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index, Val, choose, equal, maximum
from tilewright.dialects.stablehlo.attributes import DotAxes, integer, integers, layouts, others
from tilewright.ir import Operation, Value
from tilewright.ir.types import I1, FloatType, bit_width
from tilewright.passes.stablehlo.listed import indices, pointwise
from tilewright.passes.stablehlo.lowering import Lowering, is_unsigned, lowers, result_element
from tilewright.passes.stablehlo.scalars import converted
from tilewright.passes.stablehlo.shapes import dilated, padded


def _contract(e: Lowering, op: Operation, reads: Sequence[Read], sizes: Sequence[Index]) -> Value:
    """Floats are summed in f32 or in the widest of the op's types, and rounded once."""
    to, given = result_element(op), [value.shaped.element for value in op.operands[:2]]
    if any(tensor.shaped.count == 0 for tensor, _ in reads):
        return full(e, sizes, e.const(0, to))
    floats = [type for type in (to, *given) if isinstance(type, FloatType)]
    wide = working_type(max(floats, key=bit_width)) if to in floats else to

    def term(*factors: Val) -> Val:
        a, b = (converted(x, wide, is_unsigned(type)) for x, type in zip(factors, given))
        return a & b if wide == I1 else a * b

    total = accumulate(e, reads, sizes, wide, term, ANY if wide == I1 else SUM)
    return total if wide == to else pointwise(e, [total], lambda x: x.to(to))


@lowers("dot dot_general")
def _dot(e: Lowering, op: Operation, lhs: Value, rhs: Value) -> Value:
    axes, rank = DotAxes.of(op), op.result.shaped.rank
    sizes, reads = [sizes_of(e, lhs)[axis] for axis in axes.lhs_batch], list[Read]()
    for x, batch, summed in (lhs, *axes[::2]), (rhs, *axes[1::2]):
        free = others(x.shaped.rank, batch + summed)
        at = dict(zip(batch, loops(len(batch)))) | dict(zip(summed, loops(len(summed), rank)))
        at |= dict(zip(free, loops(len(free), len(sizes))))
        sizes += [sizes_of(e, x)[axis] for axis in free]
        reads.append((x, [at[axis] for axis in sorted(at)]))
    return _contract(e, op, reads, sizes)


def window_count(size: Index, reach: Index, stride: Index) -> Index:
    """How many windows that each span `reach` fit in an axis."""
    return choose(size < maximum(reach, 1), 0, maximum(size - reach, 0) // stride + 1)


def _grouped(
    e: Lowering, x: Value, at: dict[int, Expr], axis: int, groups: int, group: Expr
) -> Read:
    """Reads `x` where `at` says, but with one axis split into groups, if there are several."""
    sizes, place = sizes_of(e, x), [at[n] for n in sorted(at)]
    if groups == 1:
        return x, place
    e.require(
        equal(sizes[axis] % groups, 0), f"cannot split {{}} into {groups} groups", sizes[axis]
    )
    split = regroup(e, x, replaced(sizes, axis, groups, sizes[axis] // groups), sizes)
    return split, replaced(place, axis, group, place[axis])


@lowers("convolution dynamic_conv")
def _convolution(e: Lowering, op: Operation, image: Value, kernel: Value, *given: Value) -> Value:
    (pixels, taps, result), rank = layouts(op), image.shaped.rank
    ones, by_batch = [1] * (rank - 2), integer(op, "batch_group_count")
    strides, spreads, gaps = (
        integers(op, x, ones) for x in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    (padding,) = indices(e, op, given, 2) or [list(integers(op, "padding", [0] * 2 * len(ones)))]

    def along_pixels(numbers: Sequence[Index], otherwise: int) -> list[Index]:
        return [dict(zip(pixels.spatial, numbers)).get(axis, otherwise) for axis in range(rank)]

    low, high = along_pixels(padding[::2], 0), along_pixels(padding[1::2], 0)
    image = padded(e, image, e.const(0, image.shaped.element), low, high, along_pixels(spreads, 1))
    flipped = [axis for axis, flag in zip(taps.spatial, integers(op, "window_reversal")) if flag]
    kernel, groups = flip(e, kernel, flipped), by_batch * integer(op, "feature_group_count")
    image_sizes, kernel_sizes = sizes_of(e, image), sizes_of(e, kernel)

    # The result's loops come first, with one for the group before that of its features.
    outer = loops(rank + (groups > 1))
    group = outer.pop(result.feature) if groups > 1 else Dim(0)
    inner = loops(rank - 1, rank + (groups > 1))
    channel = inner.pop(0 if pixels.feature < max(pixels.spatial, default=0) else -1)
    sizes = {
        result.batch: image_sizes[pixels.batch] // by_batch,
        result.feature: kernel_sizes[taps.batch],
    }
    in_image = {pixels.batch: outer[result.batch], pixels.feature: channel}
    in_kernel = {taps.batch: outer[result.feature], taps.feature: channel}
    for n, (i, k, o) in enumerate(zip(pixels.spatial, taps.spatial, result.spatial)):
        sizes[o] = window_count(image_sizes[i], dilated(kernel_sizes[k], gaps[n]), strides[n])
        in_image[i], in_kernel[k] = outer[o] * strides[n] + inner[n] * gaps[n], inner[n]
    whole = [sizes[axis] for axis in range(rank)]
    reads = [
        _grouped(
            e, image, in_image, pixels.batch if by_batch > 1 else pixels.feature, groups, group
        ),
        _grouped(e, kernel, in_kernel, taps.batch, groups, group),
    ]
    if groups == 1:
        return _contract(e, op, reads, whole)
    split = replaced(whole, result.feature, groups, whole[result.feature] // groups)
    return regroup(e, _contract(e, op, reads, split), whole, split)
