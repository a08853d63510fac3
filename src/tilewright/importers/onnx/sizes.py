"""Sizes as polynomials in the numbers that are known only at run time.

Exporters compute shapes with tensors. Following that arithmetic shows which sizes are equal, and
that the -1 in a reshape of [batch, length, 384] to [batch, length, 12, -1] is 32.
"""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.values import Index, Val, product
from tilewright.errors import UnsupportedError
from tilewright.ir import Block
from tilewright.ir.types import INDEX


@dataclass(frozen=True, order=True)
class Atom:
    number: int
    value: Val = field(compare=False)
    is_size: bool = field(compare=False)  # it is not negative
    limits: frozenset[Size] = field(compare=False, default=frozenset())  # it is at most each
    joins: frozenset[Size] = field(compare=False, default=frozenset())  # it is their broadcast


_Terms = dict[tuple[Atom, ...], int]


@dataclass(frozen=True)
class Unknown:
    """A polynomial that is no constant. Two are `==` if they are known to be equal."""

    terms: tuple[tuple[tuple[Atom, ...], int], ...]

    def __add__(self, other: Size) -> Size:
        total = _terms(self)
        for atoms, factor in _terms(other).items():
            total[atoms] = total.get(atoms, 0) + factor
        return _size(total)

    def __mul__(self, other: Size) -> Size:
        pairs = itertools.product(self.terms, _terms(other).items())
        return sum(_size({tuple(sorted(a + b)): m * n}) for (a, m), (b, n) in pairs)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    @property
    def atom(self) -> Atom | None:
        """If it is just one."""
        ((atoms, factor), *others) = self.terms
        return atoms[0] if not others and factor == len(atoms) == 1 else None


Size = int | Unknown


def _terms(size: Size) -> _Terms:
    return dict(size.terms) if isinstance(size, Unknown) else {(): int(size)}


def _size(terms: _Terms) -> Size:
    kept = {atoms: factor for atoms, factor in terms.items() if factor}
    return Unknown(tuple(sorted(kept.items()))) if kept.keys() - {()} else kept.get((), 0)


def is_size(number: Size) -> bool:
    """Whether it is known not to be negative."""
    return all(n >= 0 and all(a.is_size for a in atoms) for atoms, n in _terms(number).items())


def at_most(a: Size, b: Size) -> bool:
    """Whether that is known."""
    atom = a.atom if isinstance(a, Unknown) else None
    return is_size(b - a) or (atom is not None and any(at_most(n, b) for n in atom.limits))


def _quotient(a: Size, b: Size) -> Size | None:
    """If `b` is one term, which divides each of those of `a`, or is `a` over a number."""
    (divisor, factor), *others = _terms(b).items()
    if others or not factor:
        guess = (
            _quotient(_size(dict([max(_terms(a).items())])), _size(dict([max(_terms(b).items())])))
            if others
            else None
        )
        return guess if guess is not None and guess * b == a else None
    found: _Terms = {}
    for atoms, n in _terms(a).items():
        if n % factor or (n and not Counter(divisor) <= Counter(atoms)):
            return None
        found[tuple(sorted((Counter(atoms) - Counter(divisor)).elements()))] = n // factor
    return _size(found)


class Scope:
    """What has been emitted where the code now is, so that each thing is emitted once."""

    def __init__(self, e: Emitter):
        self.e, self._block, self._numbers = e, e.block, itertools.count()
        self._known: ChainMap[Hashable, Any] = ChainMap()
        self.trips: tuple[Val, ...] = ()  # the counters of the loops around the code

    def new_number(self) -> int:
        return next(self._numbers)

    @contextmanager
    def inside(self, block: Block, *trip: Val) -> Iterator[None]:
        """Build in a block whose op is yet to be made, and forget its values afterwards."""
        outer = self._block, self._known, self.trips
        self._block, self._known, self.trips = block, self._known.new_child(), self.trips + trip
        try:
            with self.e.inside(block):
                yield
        finally:
            self._block, self._known, self.trips = outer

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            with self.e.inside(self._block):
                self._known[key] = make()
        return self._known[key]

    def index(self, size: Size) -> Index:
        def emit() -> Index:
            terms = (product(atom.value for atom in atoms) * n for atoms, n in _terms(size).items())
            return sum(terms)

        return self.once(size, emit) if isinstance(size, Unknown) else int(size)

    def indices(self, sizes: Iterable[Size]) -> list[Index]:
        return [self.index(size) for size in sizes]

    def unknown(self, value: Index, is_size: bool = True, **facts: frozenset[Size]) -> Size:
        if isinstance(value, int):
            return value
        return _size({(Atom(self.new_number(), value.to(INDEX), is_size, **facts),): 1})

    def _apply(self, name: str, a: Size, b: Size, is_size: bool, **facts: frozenset[Size]) -> Size:
        def emit() -> Size:
            value = self.e.apply(f"arith.{name}", self.e.like(self.index(a)), self.index(b))
            return self.unknown(value, is_size, **facts)

        found: Size = self.once((name, a, b), emit)
        return found

    def divide(self, a: Size, b: Size, rounds_down: bool = True) -> Size:
        """Or else towards zero."""
        if (exact := _quotient(a, b)) is not None:
            return exact
        are_sizes = is_size(a) and is_size(b)
        if isinstance(a, int) and isinstance(b, int) and b and (rounds_down or are_sizes):
            return a // b
        return self._apply(
            "floordivsi" if rounds_down and not are_sizes else "divsi", a, b, are_sizes
        )

    def ceil_divide(self, a: Size, b: Size) -> Size:
        """For a positive `b`."""
        return exact if (exact := _quotient(a, b)) is not None else self.divide(a + b - 1, b)

    def minimum(self, a: Size, b: Size) -> Size:
        if at_most(a, b) or at_most(b, a):
            return a if at_most(a, b) else b
        return self._apply("minsi", a, b, is_size(a) and is_size(b), limits=frozenset((a, b)))

    def maximum(self, a: Size, b: Size) -> Size:
        if at_most(a, b) or at_most(b, a):
            return b if at_most(a, b) else a
        return self._apply("maxsi", a, b, is_size(a) or is_size(b))

    def as_size(self, number: Size) -> Size:
        """For a number that cannot be negative if the model is valid."""
        if is_size(number):
            return number
        if isinstance(number, int):
            raise UnsupportedError(f"a size cannot be {number}")
        found: Size = self.once(("size", number), lambda: self.unknown(self.index(number)))
        return found

    def from_start(self, place: Size, size: Size) -> Size:
        """A negative place counts from the end."""
        if is_size(place) or is_size(-place - 1):
            return place if is_size(place) else place + size

        def emit() -> Size:
            index = self.e.like(self.index(place))
            return self.unknown(self.e.select(index < 0, index + self.index(size), index), False)

        found: Size = self.once(("from start", place, size), emit)
        return found
