"""Finds the query, the key, the value, the scale and the mask behind a contraction."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilewright.affine import AffineMap, Dim, Expr
from tilewright.codegen import bodies
from tilewright.codegen.fusion import generics, terms
from tilewright.codegen.fusion.terms import Read, Reader, Term, number, parts, uncast
from tilewright.dialects.arith import predicate
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Operation, Value
from tilewright.ir.types import FloatType, Type, bit_width

_MAXIMA = ("arith.maximumf", "arith.maxnumf")


@dataclass(frozen=True)
class Match:
    """Terms over the loops of the second contraction, followed by those of the head."""

    query: Term
    key: Term
    value: Term
    scales: tuple[tuple[Term, bool], ...]  # factors of the product, and whether each divides
    scaled: Term  # the part of `score` that is the scaled product
    score: Term
    mask: Term | None
    keys: int
    head: tuple[int, ...]
    wide: FloatType  # what the softmax is computed in
    sources: tuple[Operation, ...]
    zeroes_hidden_rows: bool = False
    divides_last: bool = False  # if so, no keys give 0 / 0, and not an empty sum


class Matcher:
    def __init__(self, view: Structured, keys: int):
        self.view, self.keys = view, keys
        self.loops = AffineMap.identity(view.num_loops).results
        self.computed: dict[Operation, bool] = {}
        self.scores = Reader(view.op.block, self._leads_to_scores)
        self.operands = Reader(view.op.block, _is_light)

    def _leads_to_scores(self, view: Structured, depth: int = 0) -> bool:
        """A mask that is made of other tensors is left as it is, for every layer to share."""
        if view.op not in self.computed:
            arrays = [value for value in view.inputs if is_array(value)]
            makers = [generics.maker(value, view.op.block) for value in arrays]
            self.computed[view.op] = (
                not arrays
                or generics.is_copy(view)
                or any(m and self._is_computed(m, depth) for m in makers)
            )
        return self.computed[view.op]

    def _is_computed(self, view: Structured, depth: int) -> bool:
        if not generics.is_elementwise(view):
            return True
        if bodies.is_fill(view) or depth > 30:
            return False
        if generics.is_copy(view):
            source = view.operands[view.body.terminator.operands[0].index]
            inner = generics.maker(source, view.op.block)
            return inner is not None and self._is_computed(inner, depth + 1)
        return generics.is_plain(view.body) and self._leads_to_scores(view, depth + 1)

    def _over_keys(self, term: Term, *names: str) -> terms.Fold | None:
        fold = self.scores.fold(term, lambda count: [Dim(self.keys)] if count == 1 else None)
        return fold if fold and fold.name in names else None

    def match(self, weight: Value, value: Value, divisor: Term | None) -> Match | None:
        """With a `divisor` of the contraction's result, the weights are not yet normalised."""
        view, hidden = self.view, None
        reads, users = bodies.dependencies(weight, view.body)[1], 1 if divisor is None else 2
        if any(len(view.operands[a.index].users) > users for a in reads):
            return None  # the weights are needed anyway
        if number(self.scores.element(view.outputs[0], view.maps[-1].results)) != 0:
            return None
        probability = self.scores.value(view, weight, self.loops)
        if divisor is not None:
            quotient: tuple[Term, ...] = uncast(probability), divisor
        else:
            if (choice := parts(probability, "arith.select")) and number(choice[1]) == 0:
                hidden, _, probability = choice
            quotient = division(probability)
        softmax = self._softmax(quotient)
        if softmax is None or (hidden and not self._hides_all(hidden, softmax[0])):
            return None
        score, wide = softmax
        found = self._product(score, self.operands.value(view, value, self.loops), wide)
        return found and replace(
            found, zeroes_hidden_rows=hidden is not None, divides_last=divisor is not None
        )

    def _softmax(self, quotient: tuple[Term, ...]) -> tuple[Term, Type] | None:
        """The score that this is the softmax of, and the type that it is computed in."""
        exponent = parts(quotient[0], "math.exp") if quotient else ()
        if not exponent or not (difference := parts(exponent[0], "arith.subf")):
            return None
        score, shift = difference
        for bound, other in _either_way(parts(shift, *_MAXIMA)):
            shift = other if number(bound) == -math.inf else shift
        total, peak = self._over_keys(quotient[1], "arith.addf"), self._over_keys(shift, *_MAXIMA)
        if total is None or uncast(total.term) != quotient[0] or number(total.start) != 0:
            return None
        if peak is None or uncast(peak.term) != score or number(peak.start) != -math.inf:
            return None
        return score, terms.type_of(quotient[0])

    def _hides_all(self, condition: Term, score: Term) -> bool:
        """Whether the condition is that every score of the row is minus infinity."""
        every = self._over_keys(condition, "arith.andi")
        if every is None or not isinstance(every.start, terms.Constant):
            return False
        test = every.term
        if not every.start.attribute.value or not (pair := parts(test, "arith.cmpf")):
            return False
        assert isinstance(test, terms.Apply)
        return predicate(test.op) == "oeq" and pair[0] == score and number(pair[1]) == -math.inf

    def _product(self, score: Term, value: Term, wide: Type) -> Match | None:
        first = self.view.num_loops
        head: list[int] = []

        def head_loops(count: int) -> Sequence[Expr]:
            head[:] = range(first, first + count)
            return [Dim(loop) for loop in head]

        for dot in dict.fromkeys(part for part in terms.walk(score) if isinstance(part, Read)):
            fold = self.operands.fold(dot, head_loops) if self.keys in terms.loops_of(dot) else None
            product = uncast(fold.term) if fold else None
            is_sum = fold and head and fold.name == "arith.addf" and number(fold.start) == 0
            if is_sum and isinstance(product, terms.Apply) and product.name == "arith.mulf":
                break
        else:
            return None
        scales: list[tuple[Term, bool]] = []
        query, key = sorted(
            (_unscaled(factor, scales) for factor in product.operands),
            key=lambda factor: self.keys in terms.loops_of(factor),
        )
        mask = None
        for rest, added in _either_way(parts(score, "arith.addf")):
            if dot not in terms.walk(added) and terms.reads(added):
                score, mask = rest, added
        # The largest multiple of the product that every use of it goes through.
        uses = sum(part == dot for part in terms.walk(score))
        scaled = next(
            part
            for part in terms.walk(score)
            if _unscaled(part, [], uncast) == dot
            and sum(other == part for other in terms.walk(score)) == uses
        )
        _unscaled(scaled, scales, uncast)
        if not isinstance(wide, FloatType):
            return None
        sources = (self.view.op, *self.scores.sources, *self.operands.sources)
        return Match(
            *(query, key, unwidened(value), tuple(scales), uncast(scaled), score, mask),
            *(self.keys, tuple(head), wide, sources),
        )


def division(term: Term) -> tuple[Term, ...]:
    """The dividend and the divisor, if the term divides or multiplies by an inverse."""
    for dividend, other in _either_way(parts(term, "arith.mulf")):
        if (inverse := parts(other, "arith.divf")) and number(inverse[0]) == 1:
            return dividend, inverse[1]
    return parts(term, "arith.divf")


def _either_way(pair: tuple[Term, ...]) -> list[tuple[Term, ...]]:
    return [pair, pair[::-1]] if pair else []


def _is_light(view: Structured) -> bool:
    """Whether an op on the way to the query, the key or the value may vanish into attention."""
    allowed = ("arith.mulf", "arith.divf", "arith.extf", "arith.constant")
    arrays = [value for value in view.inputs if is_array(value) and _varies(value)]
    if len(arrays) > 1 or any(map.positions is None for map in view.maps):
        return False
    return all(
        op.name in allowed or not bodies.dependencies(op.result, view.body)[1]
        for op in view.body.without_terminator()
    ) and not bodies.uses_indices(view.body)


def _varies(tensor: Value) -> bool:
    maker = generics.maker(tensor, tensor.block)
    return tensor.shaped.rank > 0 and not (maker and bodies.is_fill(maker))


def unwidened(term: Term) -> Term:
    while isinstance(term, terms.Apply) and term.name == "arith.extf":
        if bit_width(terms.type_of(term)) > 32:
            break
        term = term.operands[0]
    return term


def _unscaled(
    term: Term, scales: list[tuple[Term, bool]], bare: Callable[[Term], Term] = unwidened
) -> Term:
    """The term without its factors that are the same everywhere. They are added to `scales`."""
    term = bare(term)
    if isinstance(term, terms.Apply) and term.name in ("arith.mulf", "arith.divf"):
        divides = term.name == "arith.divf"
        for rest, factor in _either_way(term.operands)[: 1 if divides else 2]:
            if not terms.loops_of(factor):
                scales.append((factor, divides))
                return _unscaled(rest, scales, bare)
    return term
