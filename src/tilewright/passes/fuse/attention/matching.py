"""Finds the query, the key, the value, the scale and the mask behind a contraction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from tilewright.affine import AffineMap, Dim, Expr
from tilewright.build import bodies
from tilewright.dialects.arith import predicate
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Operation, Value
from tilewright.ir.types import FloatType, bit_width
from tilewright.passes.fuse import common, terms
from tilewright.passes.fuse.terms import Read, Reader, Term, is_op, number, parts, uncast, unwidened

_MAXIMA = ("arith.maximumf", "arith.maxnumf")


@dataclass(frozen=True)
class Match:
    """Terms over the loops of the second contraction, followed by those of the head."""

    query: Term
    key: Term
    value: Term
    scales: tuple[tuple[Term, bool], ...]  # factors of the product, and whether each divides
    scaled: Term  # the part of `score` that is the product times `scales`
    score: Term
    mask: Term | None
    keys: tuple[int, ...]  # several where they were an image's rows and columns
    head: tuple[int, ...]
    wide: FloatType  # what the softmax is computed in
    sources: tuple[Operation, ...]
    zeroes_hidden_rows: bool = False
    zeroes_nan_rows: bool = False  # as PyTorch's exports to ONNX do, to the same end
    divides_last: bool = False  # if so, no keys give 0 / 0, and not an empty sum
    has_wide_weights: bool = False  # wider than the values, which they multiply unrounded


@dataclass(frozen=True)
class _Softmax:
    score: Term
    term: Term  # of the sum that it divides by
    type: FloatType  # of the exponential


class Matcher:
    def __init__(self, view: Structured, keys: tuple[int, ...]):
        self.view, self.keys = view, keys
        self.loops = AffineMap.identity(view.num_loops).results
        self.computed: dict[Operation, bool] = {}
        self.scores = Reader(view.op.block, self._leads_to_scores)
        self.operands = Reader(view.op.block, _is_light)

    def _leads_to_scores(self, view: Structured, depth: int = 0) -> bool:
        """A mask that is made of other tensors is left as it is, for every layer to share."""
        if view.op not in self.computed:
            arrays = [value for value in view.inputs if is_array(value)]
            makers = [common.maker(value, view.op.block) for value in arrays]
            self.computed[view.op] = (
                not arrays
                or bodies.is_copy(view)
                or any(m and self._is_computed(m, depth) for m in makers)
            )
        return self.computed[view.op]

    def _is_computed(self, view: Structured, depth: int) -> bool:
        if not bodies.is_elementwise(view):
            return True
        if bodies.is_fill(view) or depth > 30:
            return False
        if bodies.is_copy(view):
            source = view.operands[view.body.terminator.operands[0].index]
            inner = common.maker(source, view.op.block)
            return inner is not None and self._is_computed(inner, depth + 1)
        return bodies.is_plain(view.body) and self._leads_to_scores(view, depth + 1)

    def _over_keys(self, term: Term, *names: str) -> terms.Fold | None:
        keys = [Dim(loop) for loop in self.keys]
        fold = self.scores.fold(term, lambda count: keys if count == len(keys) else None)
        return fold if fold and fold.name in names else None

    def _varies_by_key(self, term: Term) -> bool:
        return terms.loops_of(term).issuperset(self.keys)

    def match(self, weight: Value, value: Value, quotient: Term | None) -> Match | None:
        """With a `quotient` of the contraction's result, the weights are not yet normalised."""
        view, hidden = self.view, None
        reads, users = bodies.dependencies(weight, view.body)[1], 1 if quotient is None else 2
        if any(len(view.operands[a.index].users) > users for a in reads):
            return None  # the weights are needed anyway
        if number(self.scores.element(view.outputs[0], view.maps[-1].results)) != 0:
            return None
        probability = whole = self.scores.value(view, weight, self.loops)
        if quotient is not None:
            softmax = self._softmax((uncast(probability), *division(quotient)[1:]))
        else:
            if (choice := parts(probability, "arith.select")) and number(choice[1]) == 0:
                hidden, _, probability = choice
            softmax = self._softmax(division(probability))
        tests_nan = hidden is not None and _tests_for_nan(hidden, probability)
        hidden = None if tests_nan else hidden
        if softmax is None or (hidden and not self._hides_all(hidden, softmax.score)):
            return None
        values = unwidened(self.operands.value(view, value, self.loops))
        steps = (whole, softmax.term, *([quotient] if quotient else []))
        if not all(_rounds_as_values_do(step, softmax.score, values) for step in steps):
            return None
        found = self._product(softmax.score, values, softmax.type)
        return found and replace(
            found,
            zeroes_hidden_rows=hidden is not None,
            zeroes_nan_rows=tests_nan,
            divides_last=quotient is not None,
            has_wide_weights=terms.type_of(unwidened(whole)) != terms.type_of(values),
        )

    def _softmax(self, quotient: tuple[Term, ...]) -> _Softmax | None:
        exponent = parts(quotient[0], "math.exp") if len(quotient) == 2 else ()
        if not exponent or not is_op(difference := exponent[0], "arith.subf"):
            return None
        score, shift = unwidened(difference.operands[0]), difference.operands[1]
        for bound, other in _either_way(parts(shift, *_MAXIMA)):
            shift = other if number(bound) == -math.inf else shift
        total, peak = self._over_keys(quotient[1], "arith.addf"), self._over_keys(shift, *_MAXIMA)
        if total is None or uncast(total.term) != quotient[0] or number(total.start) != 0:
            return None
        if peak is None or unwidened(peak.term) != score or number(peak.start) != -math.inf:
            return None
        type = terms.type_of(quotient[0])
        return _Softmax(score, total.term, type) if isinstance(type, FloatType) else None

    def _hides_all(self, condition: Term, score: Term) -> bool:
        """Whether the condition is that every score of the row is minus infinity."""
        every = self._over_keys(condition, "arith.andi")
        if every is None or not isinstance(every.start, terms.Constant):
            return False
        if not every.start.attribute.value or not is_op(test := every.term, "arith.cmpf"):
            return False
        tested, bound = unwidened(test.operands[0]), number(test.operands[1])
        return predicate(test.op) == "oeq" and tested == score and bound == -math.inf

    def _product(self, score: Term, value: Term, wide: FloatType) -> Match | None:
        first = self.view.num_loops
        head: list[int] = []

        def head_loops(count: int) -> Sequence[Expr]:
            head[:] = range(first, first + count)
            return [Dim(loop) for loop in head]

        for dot in dict.fromkeys(part for part in terms.walk(score) if isinstance(part, Read)):
            fold = self.operands.fold(dot, head_loops) if self._varies_by_key(dot) else None
            is_sum = fold and head and fold.name == "arith.addf" and number(fold.start) == 0
            if fold and is_sum and is_op(product := fold.term, "arith.mulf"):
                break
        else:
            return None
        if self._reads_stored_scores(score, dot):
            return None
        mask = None
        for rest, added in _either_way(_wide_operands(score, "arith.addf")):
            if dot not in terms.walk(added) and terms.reads(added):
                score, mask = unwidened(rest), added
        scales: list[tuple[Term, bool]] = []
        factors, scaled = map(unwidened, product.operands), _only_chosen(score, dot)
        if scaled is not None:
            _unscaled(scaled, scales)
            factors = map(partial(_unscaled, scales=scales), product.operands)
        query, key = sorted(factors, key=self._varies_by_key)
        sources = (self.view.op, *self.scores.sources, *self.operands.sources)
        return Match(
            *(query, key, value, tuple(scales), scaled or dot, score, mask),
            *(self.keys, tuple(head), wide, sources),
        )

    def _reads_stored_scores(self, score: Term, dot: Read) -> bool:
        """Whether the score needs anything made of other products, such as the row's largest.

        Those would come from the program's contraction, and not agree with the kernel's to the bit.
        """
        derived, op = {dot.tensor}, dot.tensor.op
        while op is not None and op is not self.view.op:
            if op.name != "tensor.dim" and derived.intersection((*op.operands, *op.captures())):
                derived.update(op.results)
            op = op.next
        return any(
            (isinstance(part, Read) and part.tensor in derived)
            or (isinstance(part, terms.Scalar) and part.value in derived)
            for part in terms.walk(score, but=dot)
        )


def _tests_for_nan(test: Term, weight: Term) -> bool:
    if not is_op(test, "arith.cmpf") or predicate(test.op) not in ("une", "uno"):
        return False
    return all(uncast(side) == uncast(weight) for side in test.operands)


def _rounds_as_values_do(term: Term, score: Term, value: Term) -> bool:
    """Whether the steps from the score on round no more than attention on such values may."""
    own = terms.type_of(value)
    types = {terms.type_of(part) for part in terms.walk(term, but=score)}
    return all(t == own or t.width > bit_width(own) for t in types if isinstance(t, FloatType))


def _only_chosen(score: Term, dot: Read) -> Term | None:
    """The multiple of the product, if the score is always either that or independent of it.

    Only then may its factors move. Anything else could compare or round it, and so tell.
    """

    def uses(term: Term) -> set[Term]:
        if is_op(term, "arith.select") and dot not in terms.walk(term.operands[0]):
            return uses(term.operands[1]) | uses(term.operands[2])
        return {term} if dot in terms.walk(term) else set()

    scaled, *others = uses(score)
    return scaled if not others and _unscaled(scaled, []) == dot else None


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
    maker = common.maker(tensor, tensor.block)
    return tensor.shaped.rank > 0 and not (maker and bodies.is_fill(maker))


def _wide_operands(term: Term, *names: str) -> tuple[Term, ...]:
    """Those of one of these ops, unless it rounds to a narrow float."""
    return term.operands if is_op(term, *names) and bit_width(terms.type_of(term)) >= 32 else ()


def _unscaled(term: Term, scales: list[tuple[Term, bool]]) -> Term:
    """The term without its factors that are the same everywhere. They are added to `scales`."""
    term = unwidened(term)
    divides = is_op(term, "arith.divf")
    ways = _either_way(_wide_operands(term, "arith.mulf", "arith.divf"))
    for rest, factor in ways[: 1 if divides else 2]:
        if not terms.loops_of(factor):
            scales.append((factor, divides))
            return _unscaled(rest, scales)
    return term
