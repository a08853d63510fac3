"""Rules for reduce_window, which JAX also writes for running totals, and for select_and_scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.build.elementwise import Read, each, loops
from tilewright.build.gathers import flip
from tilewright.build.indices import counter
from tilewright.build.reductions import scan
from tilewright.build.tensors import element_at, empty, sizes_of
from tilewright.build.values import (
    Condition,
    Index,
    Val,
    ceil_div,
    equal,
    every,
    known,
)
from tilewright.dialects.stablehlo.attributes import integers
from tilewright.dialects.stablehlo.reductions import WINDOW
from tilewright.ir import Block, Operation, Value
from tilewright.ir.types import I64, INDEX, ComplexType
from tilewright.passes.stablehlo.listed import scalar
from tilewright.passes.stablehlo.lowering import Lowering, Scalars, lowers, unsupported
from tilewright.passes.stablehlo.products import window_count
from tilewright.passes.stablehlo.reductions import fold, inputs_and_starts
from tilewright.passes.stablehlo.scalars import compare
from tilewright.passes.stablehlo.shapes import dilated, padded, widened


class Axis(NamedTuple):
    """How windows lie along one axis."""

    size: Index
    stride: int
    spread: int  # from one element of the input to the next
    gap: int  # from one element of a window to the next
    low: Index
    high: Index


def axes_of(op: Operation, numbers: Sequence[Sequence[Index]]) -> list[Axis]:
    """From the four lists of `WINDOW`, and the padding."""
    sizes, *steps, padding = numbers
    if not all(isinstance(n, int) and n > 0 for each in steps for n in each):
        raise unsupported(op, "needs constant strides and dilations, from 1 up")
    return [Axis._make(each) for each in zip(sizes, *steps, padding[::2], padding[1::2])]


def _own_axes(op: Operation) -> list[Axis]:
    rank = op.operands[0].shaped.rank
    numbers = [integers(op, name, [1] * rank) for name in WINDOW]
    return axes_of(op, [*numbers, integers(op, "padding", [0] * 2 * rank)])


def _sliding(
    e: Lowering, inputs: Sequence[Value], fillers: Sequence[Val], axes: Sequence[Axis]
) -> tuple[list[Read], list[Index], dict[int, int]]:
    """Reads of all windows, their counts, and the loop inside a window for each axis that has one.

    The last read only bounds those loops.
    """
    sides = [w.low for w in axes], [w.high for w in axes], [w.spread for w in axes]
    inputs = [padded(e, x, filler, *sides) for x, filler in zip(inputs, fillers)]
    wide = [n for n, w in enumerate(axes) if not known(w.size, 1)]
    taps = loops(len(wide), len(axes))
    at = [loop * w.stride for loop, w in zip(loops(len(axes)), axes)]
    for n, tap in zip(wide, taps):
        at[n] += tap * axes[n].gap
    bounds = empty(e, inputs[0].shaped.element, [axes[n].size for n in wide])
    counts = [
        size
        if known(w.size, 1) and w.stride == 1
        else window_count(size, dilated(w.size, w.gap), w.stride)
        for size, w in zip(sizes_of(e, inputs[0]), axes)
    ]
    inner = {axis: len(axes) + n for n, axis in enumerate(wide)}
    return [*((x, at) for x in inputs), (bounds, taps)], counts, inner


def _running_total(
    e: Lowering, x: Value, start: Val, axes: Sequence[Axis], step: Scalars
) -> tuple[Condition, int, bool]:
    """Whether each window holds all elements up to its own, along which axis, and if backwards.

    The padding is made of `start`, so that must be a value that combines with itself unchanged.
    """
    moving = [n for n, w in enumerate(axes) if not all(map(known, w, (1, 1, 1, 1, 0, 0)))]
    if len(moving) != 1 or (w := axes[moving[0]])[1:4] != (1, 1, 1):
        return False, 0, False
    size, is_backwards = sizes_of(e, x)[moving[0]], known(w.low, 0)
    before, after = (w.high, w.low) if is_backwards else (w.low, w.high)
    fits = every(equal(w.size, size), equal(before, size - 1), equal(after, 0))
    if fits is not False:
        is_total = not isinstance(start.type, ComplexType)
        fits = every(fits, compare("EQ", False, is_total, step(start, start)[0], start))
    return fits, moving[0], is_backwards


def _scanned(
    e: Lowering, x: Value, start: Val, axis: int, is_backwards: bool, step: Scalars
) -> Value:
    def combine(total: Val, new: Val) -> Val:
        return (step(new, total) if is_backwards else step(total, new))[0]

    def begun(x: Val) -> Val:
        return e.select(counter(e, axis).eq(0), combine(start, x), x)

    flipped = [axis] if is_backwards else []
    return flip(e, scan(e, each(e, flip(e, x, flipped), begun), axis, combine), flipped)


def reduce_windows(
    e: Lowering, op: Operation, operands: Sequence[Value], axes: Sequence[Axis], body: Block
) -> Sequence[Value]:
    """A running total takes linear time, where its windows would take quadratic."""
    (inputs, starts), step = inputs_and_starts(e, op, operands), e.scalars(body)

    def by_windows() -> Sequence[Value]:
        reads, counts, _ = _sliding(e, inputs, starts, axes)
        return fold(e, reads, starts, (counts, loops(len(axes))), lambda *x: step(*x[:-1]))

    if len(inputs) > 1:
        return by_windows()
    is_total, axis, is_backwards = _running_total(e, inputs[0], starts[0], axes, step)
    if is_total is False:
        return by_windows()
    result = e.var(e.val(inputs[0]))
    for is_scan in e.branches(is_total, [result]):
        found = (
            [_scanned(e, inputs[0], starts[0], axis, is_backwards, step)]
            if is_scan
            else by_windows()
        )
        result.set(e.val(e.fitted(op, found, [result.type])[0]))
    return [result.value]


@lowers("reduce_window")
def _reduce_window(e: Lowering, op: Operation, *operands: Value) -> Sequence[Value]:
    return reduce_windows(e, op, operands, _own_axes(op), op.body)


def _selected(e: Lowering, x: Value, axes: Sequence[Axis], keeps: Scalars) -> Value:
    """For each window, the row-major place of its chosen element; -1 if it has only padding."""
    zero, sizes = e.const(0, x.shaped.element), sizes_of(e, x)
    reads, counts, inner = _sliding(e, [x], [zero], axes)

    def step(best: Val, chosen: Val, new: Val, _: Val) -> list[Val]:
        place, inside = e.const(0), []
        for n, (w, size) in enumerate(zip(axes, sizes)):
            index = counter(e, n) * w.stride - w.low + (counter(e, inner[n]) if n in inner else 0)
            place = place * size + index
            inside.append(index.compare("ult", size))
        wins = every(*inside, (chosen < 0) | ~keeps(best, new)[0])
        return [e.select(wins, new, best), e.select(wins, place.to(I64), chosen)]

    return fold(e, reads, [zero, e.const(-1, I64)], (counts, loops(len(axes))), step)[1]


@lowers("select_and_scatter")
def _select_and_scatter(e: Lowering, op: Operation, x: Value, source: Value, start: Value) -> Value:
    """Each element asks the windows over it whether they chose it, so no two writes can meet."""
    axes, sizes, rank = _own_axes(op), sizes_of(e, x), x.shaped.rank
    source, start = (widened(e, *each, op.result) for each in zip((source, start), op.operands[1:]))
    keeps, combine = (e.scalars(region.blocks[0]) for region in op.regions)
    if source.shaped.count == 0:
        return each(e, x, lambda _: scalar(e, start))
    chosen = _selected(e, x, axes, keeps)
    counts, overlaps = sizes_of(e, chosen), [ceil_div(w.size, w.stride) for w in axes]
    for have, want in zip(sizes_of(e, source), counts):
        e.require(equal(have, want), "has {} source elements for {} windows", have, want)
    wide = [n for n, overlap in enumerate(overlaps) if not known(overlap, 1)]

    def step(total: Val, *_: Val) -> list[Val]:
        place, window, exists = e.const(0), list[Index](), list[Condition]()
        for n, w in enumerate(axes):
            place, index = place * sizes[n] + counter(e, n), counter(e, n) + w.low
            if known(w.size, 1) and w.stride == 1 and known(w.low, 0) and known(w.high, 0):
                window.append(index)
                continue
            back = overlaps[n] - 1 - counter(e, rank + wide.index(n)) if n in wide else 0
            number = index // w.stride - back
            exists.append(number.compare("ult", counts[n]))
            window.append(e.select(exists[-1], number, 0))
        is_mine = every(*exists, element_at(e, chosen, window).to(INDEX).eq(place))
        return [e.select(is_mine, combine(total, element_at(e, source, window))[0], total)]

    bounds = empty(e, I64, [overlaps[n] for n in wide]), loops(len(wide), rank)
    return fold(e, [bounds], [scalar(e, start)], (sizes, loops(rank)), step)[0]
