"""Recognises reductions that pick elements, such as argmax, however their bodies spell that.

Few of a row's elements can affect such a reduction: the first and the last that hold its extreme.
A kernel may find those with vectors, and run the body on them alone. That gives what the body
gives on every element in order, provided that no key is NaN.
"""

from __future__ import annotations

import operator
from dataclasses import dataclass

from tilewright.build import bodies
from tilewright.dialects.arith import predicate
from tilewright.dialects.common import constant_integer
from tilewright.dialects.structured import Structured
from tilewright.ir import Operation, Value
from tilewright.ir.types import I1, FloatType, bit_width
from tilewright.kernels.outputs import kept_in_register

_LESS, _EQUAL, _GREATER = _RELATIONS = (-1, 0, 1)  # of what is offered to what is held
_HOLDS = {  # by the last two letters of a predicate
    "eq": (_EQUAL,),
    "ne": (_LESS, _GREATER),
    "lt": (_LESS,),
    "le": (_LESS, _EQUAL),
    "gt": (_GREATER,),
    "ge": (_GREATER, _EQUAL),
    "rd": _RELATIONS,  # ord
    "no": (),  # uno
}
_LOGIC = {"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor}
_EXTREMES = {
    f"arith.{stem}{kind}": (stem == "max", kind)
    for stem in ("max", "min")
    for kind in ("imumf", "numf", "si", "ui")
}
_RESIZES = ("arith.extf", "arith.truncf")
_INTEGER_CASTS = ("arith.index_cast", "arith.index_castui", "arith.trunci", "arith.extsi")
_COUNTER_BITS = 16  # so that a counter wraps only between two of a kernel's aligned chunks


@dataclass(frozen=True)
class Selection:
    """Every output takes a new value where `key` beats output number `best`, and none if it loses.

    Ties go to the first or the last, which may differ among the outputs.
    """

    best: int
    offers: tuple[Value, ...]  # what each output may take
    largest: bool
    is_unsigned: bool
    needs_first: bool
    needs_last: bool
    needs_last_zero: bool  # only the best value comes from the last, which matters for -0 alone
    counter: int | None  # an output that holds a place, by which ties are broken
    joins: str | None  # the op that makes the best value, if that sets +0 apart from -0

    @property
    def key(self) -> Value:
        return self.offers[self.best]


@dataclass(frozen=True)
class Search:
    """The one output is the least `place` at which `is_found` holds, and places rise."""

    is_found: Value
    place: Value


def search_of(view: Structured, loop: int) -> Search | None:
    update = bodies.update_of(view, 0) if len(view.outputs) == 1 and _is_simple(view) else None
    choice = update and update.op.name == "arith.minsi" and update.term.made_by("arith.select")
    if not choice:
        return None
    is_found, place, otherwise = choice.operands
    is_neutral = constant_integer(otherwise) == 2**63 - 1
    return Search(is_found, place) if is_neutral and _counts(place, loop, 64) else None


def selection_of(view: Structured, loop: int) -> Selection | None:
    """For a kernel that looks for the extreme along `loop`."""
    if not _is_simple(view):
        return None
    held = view.body.arguments[len(view.inputs) :]
    running = set(held)
    for op in view.body.without_terminator():
        if running.intersection(op.operands):
            running.update(op.results)
    offers = [_offers(value, running) for value in view.body.terminator.operands]
    if any(len(offered) != 1 for offered in offers):
        return None
    for best in range(len(held)):
        try:
            return _Cases(view, loop, best, [value for (value,) in offers]).selection()
        except _OtherMeaning:
            continue
    return None


def _is_simple(view: Structured) -> bool:
    outputs = range(len(view.outputs))
    return bodies.is_plain(view.body) and all(kept_in_register(view, n) for n in outputs)


def _offers(value: Value, running: set[Value]) -> set[Value]:
    """What an output might take in place of what it holds."""
    if value not in running:
        return {_unextended(value)}
    op = value.made_by("arith.select", *_EXTREMES, *_RESIZES)
    return {x for choice in (op.operands[-2:] if op else ()) for x in _offers(choice, running)}


def _unextended(value: Value) -> Value:
    while op := value.made_by("arith.extf"):
        value = op.operands[0]
    return value


def _counts(value: Value, loop: int, bits: int) -> bool:
    """Whether it is the loop's counter, in types of at least so many bits."""
    while (op := value.made_by(*_INTEGER_CASTS)) and bit_width(value.type) >= bits:
        value = op.operands[0]
    op = value.made_by(*bodies.INDEX_OPS)
    return op is not None and op.attributes["dim"].value == loop


class _OtherMeaning(Exception):
    """The body does something else than pick an element."""


class _Cases:
    """Runs the body for each way in which the key and the place can compare with those held."""

    def __init__(self, view: Structured, loop: int, best: int, offers: list[Value]):
        self.view, self.loop, self.best, self.offers = view, loop, best, offers
        self.held = view.body.arguments[len(view.inputs) :]
        self.counter: int | None = None  # the output that ties are broken by
        self.signs: set[tuple[int, str]] = set()  # how each output is compared, if an integer
        self.joins: set[str] = set()

    def selection(self) -> Selection:
        takes = {(a, b): self._takes((a, b)) for a in _RELATIONS for b in _RELATIONS}
        wins = _GREATER if takes[_GREATER, _EQUAL][self.best] else _LESS
        if not all(all(takes[wins, b]) and not any(takes[-wins, b]) for b in _RELATIONS):
            raise _OtherMeaning
        ties = list(zip(*(takes[_EQUAL, b] for b in _RELATIONS)))
        by_place = None if self.counter is None else ties[self.counter]
        for tie in ties:
            if len(set(tie)) > 1 and (tie != by_place or tie[0] == tie[-1]):
                raise _OtherMeaning
        key, joins = self.offers[self.best], next(iter(self.joins), None)
        is_float = isinstance(key.type, FloatType)
        if len(self.signs) > len(dict(self.signs)) or len(self.joins) > 1:
            raise _OtherMeaning
        result = self.view.body.terminator.operands[self.best]
        if joins and not result.made_by(joins):
            raise _OtherMeaning
        # A later element has a greater place, so the last column says who wins a tie.
        by_last = [tie[-1] for tie in ties]
        value_by_last = by_last.pop(self.best)
        shows_ties = is_float and not joins
        needs_last = any(by_last) if by_last else value_by_last
        needs_first = not needs_last or not all(by_last) or (shows_ties and not value_by_last)
        return Selection(
            self.best,
            tuple(self.offers),
            wins == _GREATER,
            (self.best, "u") in self.signs,
            needs_first,
            needs_last,
            shows_ties and value_by_last and not needs_last,
            self.counter,
            joins,
        )

    def _takes(self, case: tuple[int, int]) -> list[bool]:
        yielded = enumerate(self.view.body.terminator.operands)
        return [self._is_new(value, output, case) for output, value in yielded]

    def _is_new(self, value: Value, output: int, case: tuple[int, int]) -> bool:
        """Whether this is what the output is offered, rather than what it holds."""
        if value is self.held[output] or value is self.offers[output]:
            return value is self.offers[output]
        op = value.op
        if op is None:
            raise _OtherMeaning
        if op.name == "arith.select":
            return self._is_new(self._selected(op, case), output, case)
        is_exact = self.held[output].type == self.offers[output].type == value.type
        if op.name == "arith.extf" or (op.name == "arith.truncf" and is_exact):
            return self._is_new(op.operands[0], output, case)
        if op.name not in _EXTREMES or output != self.best:
            raise _OtherMeaning
        largest, kind = _EXTREMES[op.name]
        if kind.endswith("f"):
            self.joins.add(op.name)
        else:
            self.signs.add((output, kind[0]))
        a, b = (self._is_new(operand, output, case) for operand in op.operands)
        if a == b:
            raise _OtherMeaning
        return case[0] == (_GREATER if largest else _LESS)

    def _holds(self, condition: Value, case: tuple[int, int]) -> bool:
        op = condition.op
        if op is None or condition.type != I1:
            raise _OtherMeaning
        if (constant := constant_integer(condition)) is not None:
            return bool(constant)
        if op.name in _LOGIC:
            return bool(_LOGIC[op.name](*(self._holds(x, case) for x in op.operands)))
        if op.name == "arith.select":
            return self._holds(self._selected(op, case), case)
        if op.name == "math.isnan":
            self._is_new(op.operands[0], self.best, case)
            return False
        if op.name not in ("arith.cmpf", "arith.cmpi") or predicate(op)[-2:] not in _HOLDS:
            raise _OtherMeaning
        return self._relation(op, case) in _HOLDS[predicate(op)[-2:]]

    def _selected(self, select: Operation, case: tuple[int, int]) -> Value:
        condition, if_so, if_not = select.operands
        return if_so if self._holds(condition, case) else if_not

    def _relation(self, comparison: Operation, case: tuple[int, int]) -> int:
        for output in (self.best, *range(len(self.held))):
            try:
                a, b = (self._is_new(operand, output, case) for operand in comparison.operands)
            except _OtherMeaning:
                continue
            if comparison.name == "arith.cmpi" and predicate(comparison) not in ("eq", "ne"):
                self.signs.add((output, predicate(comparison)[0]))
            if output != self.best:
                counts = _counts(self.offers[output], self.loop, _COUNTER_BITS)
                if not counts or self.counter not in (None, output):
                    break
                self.counter = output
            return (a - b) * case[0 if output == self.best else 1]
        raise _OtherMeaning
