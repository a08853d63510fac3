"""Float sums whose error does not grow with their length.

An accumulator that takes n equal terms can be off by n / 3 units in its last place. So it takes
only a block of terms, and is then added to a total. What that addition rounds away starts the next
block, as in Kahan's summation. The loop over one block is the same code as that of a plain sum.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, Var, ceil_div, minimum
from tilewright.dialects.complex import part_of
from tilewright.ir.types import ComplexType, FloatType, Type

BLOCK = 64
"""Additions that may follow one another with no more care."""


def is_short(terms: Index) -> bool:
    """Whether one accumulator is known to do for so many terms."""
    return isinstance(terms, int) and terms <= BLOCK


class Totals:
    """A total beside each of `blocks`. It takes no f64, which is slow on most GPUs."""

    def __init__(self, e: Emitter, blocks: Sequence[Var]):
        self.blocks = blocks
        self.variables = [e.var(minus_zero(e, block.type)) for block in blocks]

    def absorb(self) -> None:
        """Moves each block's sum to its total. What rounding leaves over stays behind."""
        for total, block in zip(self.variables, self.blocks):
            new = by_parts(Val.__add__, total, block)
            block.set(by_parts(_rounded_away, total, block, new))
            total.set(new)

    def give_back(self) -> None:
        """Makes each block's sum the whole."""
        for total, block in zip(self.variables, self.blocks):
            block.set(by_parts(Val.__add__, total, block))


class LongSums:
    """Totals for variables that get at most `terms` additions each, in any nest of loops.

    The loops must carry `variables`, and the innermost must come from `loop`.
    """

    def __init__(self, e: Emitter, blocks: Sequence[Var], terms: Index):
        inexact = [block for block in blocks if isinstance(part_of(block.element), FloatType)]
        self.e, self._totals = e, Totals(e, [] if is_short(terms) else inexact)
        self.variables = [e.var(0), *self._totals.variables] if self._totals.blocks else []

    def expect(self, terms: Index) -> None:
        """Goes before at most BLOCK additions to each variable."""
        if not self.variables:
            return
        count = self.variables[0]
        for _ in self.e.when(count >= BLOCK, [*self._totals.blocks, *self.variables]):
            self._totals.absorb()
            count.set(0)
        count.set(count + terms)

    @contextmanager
    def loop(self, start: Index, stop: Index, step: int, carry: Sequence[Var]) -> Iterator[Val]:
        """A loop whose every trip makes one addition. `carry` leaves out `variables`."""
        e, trips = self.e, ceil_div(stop - start, step) if self.variables else 0
        if isinstance(trips, int) and trips <= BLOCK:
            self.expect(trips)
            with e.loop(start, stop, step, carry) as counter:
                yield counter
            return
        with e.loop(start, stop, BLOCK * step, [*carry, *self.variables]) as first:
            last = minimum(first + BLOCK * step, stop)
            self.expect(ceil_div(last - first, step))
            with e.loop(first, last, step, carry) as counter:
                yield counter

    def finish(self) -> None:
        """Leaves each variable with its whole sum."""
        self._totals.give_back()


def _rounded_away(total: Val, block: Val, new: Val) -> Val:
    """Nothing is left over from a sum that is infinite or NaN. A sum of -0s leaves -0."""
    e, rest = new.e, block - (new - total)
    return e.select(e.apply("math.absf", rest) < math.inf, rest, -0.0)


def by_halves(combine: Callable[[Val, Val], Val], values: Sequence[Val]) -> Val:
    """As a tree, so that no long chain of instructions waits on itself."""
    half = len(values) // 2
    if not half:
        return values[0]
    return combine(by_halves(combine, values[:half]), by_halves(combine, values[half:]))


def minus_zero(e: Emitter, type: Type) -> Val:
    """What changes no number when it is added, not even -0."""
    if not isinstance(type, ComplexType):
        return e.const(-0.0, type)
    return e.make("complex.create", [e.const(-0.0, type.element)] * 2, type)


def by_parts(function: Callable[..., Val], *numbers: Val) -> Val:
    """Of real numbers, or of the real and of the imaginary parts of complex ones."""
    e = numbers[0].e
    if not isinstance(numbers[0].type, ComplexType):
        return function(*numbers)
    parts = [
        function(*(e.make(part, [z], part_of(z.type)) for z in numbers))
        for part in ("complex.re", "complex.im")
    ]
    return e.make("complex.create", parts, ComplexType(parts[0].type))
