"""The rule for rng_bit_generator: Threefry-2x32 and Philox-4x32, counted as XLA counts them.

Both are from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.elementwise import tabulate
from tilewright.build.shapes import regroup, replaced
from tilewright.build.values import Index, Val, ceil_div, product
from tilewright.dialects.stablehlo.attributes import case
from tilewright.dialects.stablehlo.rules import kind_of
from tilewright.ir import Operation, Value
from tilewright.ir.types import I32, I64, IntegerType, bit_width
from tilewright.passes.stablehlo.listed import elements, listing
from tilewright.passes.stablehlo.lowering import Lowering, lowers, unsupported

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)


def _halves(x: Val) -> tuple[Val, Val]:
    return x.to(I32), (x >> 32).to(I32)


def _whole(low: Val, high: Val) -> Val:
    return low.to(I64, unsigned=True) | high.to(I64, unsigned=True) << 32


def _threefry(key: Val, number: Val) -> tuple[Val, Val]:
    first, second = _halves(key)
    keys, (a, b) = (first, second, first ^ second ^ _PARITY), _halves(number)
    a, b = a + first, b + second
    for n in range(1, 6):
        for turn in _ROTATIONS[:4] if n % 2 else _ROTATIONS[4:]:
            a += b
            b = (b << turn | b >> 32 - turn) ^ a
        a, b = a + keys[n % 3], b + keys[(n + 1) % 3] + n
    return a, b


def _philox(key: Val, low: Val, high: Val) -> list[Val]:
    keys, words = list(_halves(key)), [*_halves(low), *_halves(high)]
    for _ in range(10):
        products = (x.to(I64, unsigned=True) * m for x, m in zip(words[::2], _MULTIPLIERS))
        (low0, high0), (low1, high1) = map(_halves, products)
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [x + step for x, step in zip(keys, _KEY_STEPS)]
    return words


def _one_of(choices: Sequence[Val], number: Val) -> Val:
    chosen = choices[0]
    for n, other in enumerate(choices[1:], 1):
        chosen = number.e.select(number.eq(n), other, chosen)
    return chosen


def _by_threefry(
    e: Lowering, state: Sequence[Val], sizes: Sequence[Index], element: IntegerType
) -> tuple[list[Val], Value]:
    """Two words of 32 bits are neighbours along the first even axis, or else along the longest."""
    key, first, *rest = state
    shape, static = list(sizes) or [1], [n if isinstance(n, int) else -1 for n in sizes] or [1]
    axis = next((n for n, size in enumerate(static) if size % 2 == 0), static.index(max(static)))
    each = 1 if element == I64 else 2
    counts = replaced(shape, axis, ceil_div(shape[axis], each))

    def bits(*at: Val) -> Val:
        number = e.const(0)
        for n, index in enumerate(at):
            number = number * counts[n] + (index // each if n == axis else index)
        words = _threefry(key, first + number.to(I64))
        return _whole(*words) if element == I64 else _one_of(words, at[axis] & 1).to(element)

    after = first + e.like(product(counts)).to(I64)
    return [key, after, *rest], regroup(e, tabulate(e, shape, bits), sizes, shape)


def _by_philox(
    e: Lowering, state: Sequence[Val], sizes: Sequence[Index], element: IntegerType
) -> tuple[list[Val], Value]:
    """The counter has 128 bits. A state of two numbers has the key for its upper half."""
    key, low, high = (*state, state[0])[:3]
    count, each = product(sizes), 2 if element == I64 else 4

    def advanced(steps: Index) -> list[Val]:
        total = low + e.like(steps).to(I64)
        return [total, high + total.compare("ult", low).to(I64, unsigned=True)]

    def bits(index: Val) -> Val:
        words = _philox(key, *advanced(index // each))
        choices = [_whole(*words[:2]), _whole(*words[2:])] if element == I64 else words
        return _one_of(choices, index & each - 1).to(element)

    after = [key, *advanced(ceil_div(count, each))][: len(state)]
    return after, regroup(e, tabulate(e, [count], bits), sizes, [count])


def generate(e: Lowering, op: Operation, state: Value, sizes: Sequence[Index]) -> Sequence[Value]:
    """The default algorithm is Philox, as on XLA's CPUs. A narrow integer takes a whole word."""
    element = op.results[1].shaped.element
    if state.shaped.element != I64 or state.shaped.shape not in ((2,), (3,)):
        raise unsupported(op, f"needs a state of two or three ui64, not '{op.operands[0].type}'")
    if kind_of(element) not in "su" or 32 < bit_width(element) != 64:
        raise unsupported(op, f"gives integers, not {element}")
    by = _by_threefry if case(op, "rng_algorithm") == "THREE_FRY" else _by_philox
    after, bits = by(e, elements(e, state), sizes, IntegerType(bit_width(element)))
    return listing(e, after, [len(after)]), bits


@lowers("rng_bit_generator")
def _bits(e: Lowering, op: Operation, state: Value) -> Sequence[Value]:
    return generate(e, op, state, op.results[1].shaped.static_shape or ())


@lowers("rng")
def _rng(e: Lowering, op: Operation, *_: Value) -> Value:
    raise unsupported(op, "draws from a hidden state; use rng_bit_generator, or jax.random")
