"""The rule for fft. It takes O(n log n) time for every length, and computes in complex<f64>."""

from __future__ import annotations

import math
from collections.abc import Callable

from tilewright.build.complexes import joined
from tilewright.build.elementwise import each, full, loops, mapped, tabulate
from tilewright.build.indices import counters
from tilewright.build.reductions import accumulate
from tilewright.build.shapes import extract, pad, replaced
from tilewright.build.tensors import element_at, empty, sizes_of
from tilewright.build.values import Index, Val, equal
from tilewright.dialects.stablehlo.attributes import case, integers
from tilewright.ir import Operation, Value
from tilewright.ir.types import F64, I1, ComplexType
from tilewright.passes.stablehlo.complexes import conjugate, parts
from tilewright.passes.stablehlo.lowering import Lowering, lowers, result_element
from tilewright.passes.stablehlo.scalars import converted

_WIDE = ComplexType(F64)
_RADICES = (4, *range(2, 64))  # a length with a larger prime factor becomes a convolution


def _roots(e: Lowering, count: int, order: int, sign: int, power: Callable[[Val], Val]) -> Value:
    """A table of `exp(sign * 2 pi i * power(k) / order)`."""

    def root(k: Val) -> Val:
        angle = (power(k) % order).to(F64) * (sign * math.tau / order)
        return joined(angle.math("cos"), angle.math("sin"))

    return tabulate(e, [count], root)


def _stage(e: Lowering, x: Value, axis: int, roots: Value, done: int, radix: int) -> Value:
    """One step of Stockham's: from transforms of length `done` to those `radix` times as long."""
    sizes, rank, n = sizes_of(e, x), x.shaped.rank, roots.shaped.count or 0
    rest = n // (done * radix)  # how many transforms are then interleaved

    def term(_: Val) -> Val:
        *at, part = counters(e, rank + 1)
        frequency, which = at[axis] // rest, at[axis] % rest
        place = ((frequency % done) * radix + part) * rest + which
        root = element_at(e, roots, [part * frequency * rest % n])
        return element_at(e, x, replaced(at, axis, place)) * root

    return accumulate(e, [(empty(e, I1, [radix]), loops(1, rank))], sizes, _WIDE, term)


def _times(e: Lowering, x: Value, axis: int, line: Value, scale: float = 1.0) -> Value:
    reads = [(x, loops(x.shaped.rank)), (line, loops(1, axis))]
    return mapped(e, reads, sizes_of(e, x), lambda a, b: joined(*(p * scale for p in parts(a * b))))


def _by_convolution(e: Lowering, x: Value, axis: int, n: int, sign: int) -> Value:
    """Bluestein's: `j k` is `(j^2 + k^2 - (k - j)^2) / 2`."""
    sizes, wide = sizes_of(e, x), 1 << (2 * n - 1).bit_length()
    chirp = _roots(e, n, 2 * n, sign, lambda k: k * k)

    def squared_distance(k: Val) -> Val:
        distance = e.select(k < n, k, wide - k)
        return distance * distance

    taps = _transform(e, _roots(e, wide, 2 * n, -sign, squared_distance), 0, wide, -1)
    x = pad(e, _times(e, x, axis, chirp), replaced(sizes, axis, wide), e.constant(0, _WIDE))
    x = _times(e, _transform(e, x, axis, wide, -1), axis, taps, 1 / wide)
    x = extract(e, _transform(e, x, axis, wide, 1), [0] * len(sizes), sizes)
    return _times(e, x, axis, chirp)


def _transform(e: Lowering, x: Value, axis: int, n: int, sign: int) -> Value:
    """Without scaling."""
    radices, rest = [], n
    for radix in _RADICES:
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    if rest > 1:
        return _by_convolution(e, x, axis, n, sign)
    roots = _roots(e, n, n, sign, Val.frozen)
    for number, radix in enumerate(radices):
        x = _stage(e, x, axis, roots, math.prod(radices[:number]), radix)
    return x


def _mirrored(e: Lowering, half: Value, n: int) -> Value:
    """The whole spectrum of real rows."""

    def element(*at: Val) -> Val:
        is_given = at[-1] <= n // 2
        found = element_at(e, half, [*at[:-1], e.select(is_given, at[-1], n - at[-1])])
        return e.select(is_given, found, conjugate(found))

    return tabulate(e, [*sizes_of(e, half)[:-1], n], element)


@lowers("fft")
def _fft(e: Lowering, op: Operation, x: Value) -> Value:
    kind, lengths, to = case(op, "fft_type"), integers(op, "fft_length"), result_element(op)
    sizes, last = sizes_of(e, x), x.shaped.rank - 1
    whole: list[Index] = [*sizes[: -len(lengths)], *lengths]
    half = [*whole[:-1], lengths[-1] and lengths[-1] // 2 + 1]
    for have, want in zip(sizes, half if kind == "IRFFT" else whole):
        e.require(equal(have, want), "has {} elements along an axis that needs {}", have, want)
    if 0 in lengths:
        return full(e, half if kind == "RFFT" else whole, e.const(0, to))
    sign, count = (1, math.prod(lengths)) if kind.startswith("I") else (-1, 1)
    x = each(e, x, lambda x: converted(x, _WIDE))
    if kind == "RFFT":
        x = extract(e, _transform(e, x, last, lengths[-1], sign), [0] * len(half), half)
    for axis, n in enumerate(lengths[:-1], last + 1 - len(lengths)):
        x = _transform(e, x, axis, n, sign)
    if kind != "RFFT":
        x = _transform(
            e, _mirrored(e, x, lengths[-1]) if kind == "IRFFT" else x, last, lengths[-1], sign
        )
    return each(e, x, lambda z: converted(joined(*(part / float(count) for part in parts(z))), to))
