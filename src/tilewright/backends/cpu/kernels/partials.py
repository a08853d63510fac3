"""The partial results of a reduction along the lanes, which several vectors hold side by side."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tilewright.build import bodies
from tilewright.build.emitter import Emitter
from tilewright.build.reductions import working_type
from tilewright.build.values import Condition, Val, Var
from tilewright.dialects.common import constant_attribute
from tilewright.ir.attributes import FloatAttr
from tilewright.ir.types import IntegerType, Type, bit_width

_FLOAT_EXTREMES = ("arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf")


class Chains:
    """Vectors that take terms in turn, so that none waits for its last result."""

    def __init__(self, start: Val, lanes: int, count: int, combine: Callable[[Val, Val], Val]):
        self.e, self.combine = start.e, combine
        self.variables = [self.e.var(self.e.splat(start, lanes)) for _ in range(count)]

    def take(self, terms: Sequence[Val], mask: Val | None) -> None:
        for n, term in enumerate(terms):
            chain = self.variables[n % len(self.variables)]
            new = self.combine(chain, term)
            chain.set(new if mask is None else self.e.select(mask, new, chain))

    def merged(self) -> Val:
        """One vector, by a tree."""
        vectors: list[Val] = list(self.variables)
        while len(vectors) > 1:
            vectors = [*vectors[2:], self.combine(vectors[0], vectors[1])]
        return vectors[0]

    def folded(self) -> Val:
        vector = self.merged()
        while (half := (vector.lanes or 1) // 2) > 0:
            halves = (self.e.shuffle(vector, vector, range(n, n + half)) for n in (0, half))
            vector = self.combine(*halves)
        return self.e.lane(vector, 0)


class Partials:
    """For any op that may be reordered."""

    def __init__(self, total: Var, update: bodies.Update, lanes: int, count: int):
        combine = functools.partial(total.e.apply, update.op.name)
        self._total, self._chains = total, Chains(update.neutral(total), lanes, count, combine)
        self.variables, self.take = self._chains.variables, self._chains.take

    def finish(self) -> None:
        self._total.set(self._chains.combine(self._total, self._chains.folded()))


class FloatExtreme:
    """The largest or the least number among floats, and on request what that overlooks.

    A comparison and a select are one instruction on x86, where IEEE's maximum takes five. They
    skip NaN and take -0 for +0, so those are noted on the side, by cheap ops on bits.
    """

    def __init__(self, e: Emitter, element: Type, lanes: int, count: int, largest: bool):
        self.e, self.largest, self._lanes = e, largest, lanes
        self.element = working_type(element)
        self._bits = IntegerType(bit_width(self.element))
        start = self.e.const(-math.inf if largest else math.inf, self.element)
        self._numbers = Chains(start, lanes, count, self._better)
        self._zeros: Chains | None = None
        self._despite_nans = False
        self._flags: tuple[str, Chains] | None = None
        self.variables = list(self._numbers.variables)

    def note_zeros(self, despite_nans: bool) -> None:
        """Where the extreme is a zero, the terms' sign bits tell which, unless a NaN adds its own.

        Then it takes a minimum: +0 is the least unsigned integer, and -0 the least signed one.
        """
        if self.largest:
            self._zeros = self._notes("arith.minui" if despite_nans else "arith.andi", -1)
        else:
            self._zeros = self._notes("arith.minsi" if despite_nans else "arith.ori", 0)
        self._despite_nans = despite_nans

    def note_any(self, predicate: str) -> None:
        """Whether some term is NaN, with `uno`, or is a number, with `ord`."""
        self._flags = predicate, self._notes("arith.ori", 0)

    def _notes(self, name: str, start: int) -> Chains:
        combine = functools.partial(self.e.apply, name)
        notes = Chains(self.e.const(start, self._bits), self._lanes, 2, combine)
        self.variables += notes.variables
        return notes

    def _better(self, held: Val, new: Val) -> Val:
        return self.e.select(new > held if self.largest else new < held, new, held)

    def take(self, terms: Sequence[Val], mask: Val | None) -> None:
        terms = [term.to(self.element) for term in terms]
        self._numbers.take(terms, mask)
        if self._zeros:
            self._zeros.take([term.bitcast(self._bits) for term in terms], mask)
        if self._flags:
            predicate, flags = self._flags
            pairs = list(zip(terms, terms))
            if predicate == "uno" and len(terms) % 2 == 0:  # one comparison tells for two
                pairs = list(zip(terms[::2], terms[1::2]))
            found = (a.compare(predicate, b) for a, b in pairs)
            flags.take([self.e.apply("arith.extsi", x, to=self._bits) for x in found], mask)

    def has_any(self) -> Val:
        assert self._flags is not None
        return self.e.reduce("or", self._flags[1].merged() < 0)

    def number(self) -> Val:
        """An infinity if no term was a number."""
        e, found = self.e, self._numbers.folded()
        if self._zeros is None:
            return found
        wins = e.const(0.0 if self.largest else -0.0, self.element)
        bits = self._zeros.merged()
        if self._despite_nans:
            has_winner = e.reduce("or", bits.eq(wins.bitcast(self._bits)))
        else:
            has_winner = e.reduce("or", bits >= 0 if self.largest else bits < 0)
        return e.select(found.eq(0.0), e.select(has_winner, wins, -wins), found)


class ExtremePartials:
    """For the four maxima and minima of floats, with just their results."""

    def __init__(self, total: Var, name: str, lanes: int, count: int, starts_as_number: bool):
        self._total, self._name = total, name
        self._extreme = extreme = FloatExtreme(total.e, total.type, lanes, count, "max" in name)
        self._flag = "uno" if name.endswith("imumf") else None if starts_as_number else "ord"
        extreme.note_zeros(despite_nans=name.endswith("numf"))
        if self._flag:
            extreme.note_any(self._flag)
        self.variables, self.take = extreme.variables, extreme.take

    def finish(self) -> None:
        total, extreme = self._total, self._extreme
        is_nan: Condition = False
        if self._flag:
            is_nan = extreme.has_any() if self._flag == "uno" else ~extreme.has_any()
        found = total.e.select(is_nan, math.nan, extreme.number())
        total.set(total.e.apply(self._name, total.to(extreme.element), found).to(total.element))


def partials_for(
    total: Var, update: bodies.Update, lanes: int, count: int, initial: Val | None
) -> Partials | ExtremePartials:
    """`initial` is what the total starts from, if that is the same for every result."""
    if update.op.name not in _FLOAT_EXTREMES:
        return Partials(total, update, lanes, count)
    start = None if initial is None else constant_attribute(initial.value)
    is_number = isinstance(start, FloatAttr) and not math.isnan(start.value)
    return ExtremePartials(total, update.op.name, lanes, count, is_number)
