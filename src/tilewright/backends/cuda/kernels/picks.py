"""The kernel for a reduction that picks an element, as argmax does.

A block finds the extreme of a row, and the first and the last place that hold it. One thread then
runs the op's own body on those two. Where a NaN is involved, it runs that on every element.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.elements import Elements
from tilewright.backends.cuda.kernels.launch import Kernel, Kernels
from tilewright.backends.cuda.kernels.operands import Point, indices_at
from tilewright.backends.cuda.plans.picks import PickPlan
from tilewright.build import bodies
from tilewright.build.values import Index, Val, either, maximum, minimum
from tilewright.ir import Value
from tilewright.ir.types import F32, I1, bit_width
from tilewright.kernels.selections import Selection, selection_of
from tilewright.layout import f2

Found = Sequence[Val]
"""Of some elements: the extreme key, its first and its last place, and whether any key is NaN."""

_SLOT_BYTES = 8


def emit_pick(kernels: Kernels, elements: Elements, plan: PickPlan) -> None:
    e, (loop,) = kernels.e, elements.inner
    how = selection_of(elements.view, loop.number)
    assert how is not None
    with kernels.launch("pick", plan.summary, elements.outer.size, plan.threads) as k:
        point = elements.outer.point(k.block)
        for has_terms in e.branches(loop.size > 0):
            found = _search(k, elements, how, point) if has_terms else None
            for _ in e.when(k.thread.eq(0)):
                _finish(elements, how, point, found)


def _search(k: Kernel, elements: Elements, how: Selection, point: Point) -> Found:
    """Thread 0 gets it for the whole row."""
    e, view, (loop,) = k.e, elements.view, elements.inner
    reads = bodies.dependencies(how.key, view.body)[1]

    def at(place: Val) -> Found:
        own = point | {loop: place}
        arguments = [
            elements.read(x.index, own) if x in reads else None for x in view.body.arguments
        ]
        indices = indices_at(own, view.num_loops)
        (key,) = bodies.evaluate(e, view.body, arguments, indices, only=how.key)
        key = key.to(F32) if key.is_float and bit_width(key.type) < 32 else key
        return key, place, place, e.like(key.is_nan(), I1)

    thread = k.number % k.threads
    held = list(map(e.var, at(e.like(minimum(thread, loop.size - 1)))))
    with e.loop(thread + k.threads, loop.size, k.threads, held) as place:
        for variable, value in zip(held, _better(how, held, at(place))):
            variable.set(value)
    found: Found = held
    for distance in f2.units(f2.log2(k.warp)):
        found = _better(how, found, [ptx.exchange(x, distance) for x in found])
    return _across_warps(k, how, found) if k.threads > k.warp else found


def _across_warps(k: Kernel, how: Selection, found: Found) -> Found:
    e, warps, size = k.e, k.threads // k.warp, len(found) * _SLOT_BYTES
    slots = k.reserve(warps * size)
    for _ in e.when((k.thread % k.warp).eq(0)):
        for n, x in enumerate(found):
            at = slots + k.thread // k.warp * size + n * _SLOT_BYTES
            ptx.store_shared(e, at, [ptx.to_bits(x)])
    ptx.barrier(e)

    def load(at: Val, like: Val) -> Val:
        (bits,) = ptx.load_shared(e, at, ptx.register_type(like.type))
        return ptx.from_bits(bits, like.type)

    each = (
        [load(slots + warp * size + n * _SLOT_BYTES, x) for n, x in enumerate(found)]
        for warp in range(warps)
    )
    return functools.reduce(functools.partial(_better, how), each)


def _better(how: Selection, a: Found, b: Found) -> Found:
    e, kind = a[0].e, "o" if a[0].is_float else "u" if how.is_unsigned else "s"
    wins, ties = a[0].compare(kind + ("gt" if how.largest else "lt"), b[0]), a[0].eq(b[0])
    key = e.apply(how.joins, a[0], b[0]) if how.joins else e.select(wins, a[0], b[0])
    first, last = (
        e.select(ties, e.like(both(a[n], b[n])), e.select(wins, a[n], b[n]))
        for n, both in ((1, minimum), (2, maximum))
    )
    return key, first, last, a[3] | b[3]


def _finish(elements: Elements, how: Selection, point: Point, found: Found | None) -> None:
    e, (loop,), held = elements.e, elements.inner, elements.start(point)
    variables = [x for x in held if x is not None]
    if found is not None:
        (key, first, last, has_nan), best = found, variables[how.best]
        is_unordered = either(has_nan, best.is_nan(), _wraps(how, loop.size))
        for in_order in e.branches(is_unordered, variables):
            if in_order:
                with e.loop(0, loop.size, 1, variables) as place:
                    elements.step(point | {loop: place}, held)
                continue
            for place in (first, last):
                elements.step(point | {loop: place}, held)
            if how.joins:  # which tells +0 from -0
                best.set(e.apply(how.joins, best, key.to(best.type)))
    elements.finish(point, held)


def _wraps(how: Selection, size: Index) -> Val | bool:
    """Whether the places by which ties are broken outgrow their type."""
    if how.counter is None:
        return False
    bits = _fewest_bits(how.offers[how.counter])
    return bits < 64 and size > 1 << bits - 1


def _fewest_bits(counter: Value) -> int:
    inner = counter.op.operands if counter.op else ()
    return min([bit_width(counter.type), *map(_fewest_bits, inner)])
