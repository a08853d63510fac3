"""Recognises attention that is written as separate ops.

    sum_k (exp(s - max_k s) / sum_k exp(s - max_k s)) * v,   where s = g(sum_d q * k)

Constant factors become the scale, an added tensor becomes the mask, and the rest of `g` becomes the
score region. The ops' meaning is kept: a row whose keys are all masked gives NaN, unless the
program itself sets it to zero, as PyTorch does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.affine import AffineMap, Dim, Expr
from tilewright.codegen import bodies
from tilewright.codegen.fusion import generics, terms
from tilewright.codegen.fusion.generics import Values, on_tensors
from tilewright.codegen.fusion.terms import Position, Read, Reader, Term, number, parts, uncast
from tilewright.dialects import linalg_ext
from tilewright.dialects.arith import predicate
from tilewright.dialects.structured import Structured, is_array
from tilewright.errors import VerifyError
from tilewright.ir import Block, Operation, Rewrites, Value
from tilewright.ir.dtypes import dtype_of
from tilewright.ir.types import F32, F64, FloatType, Type, bit_width
from tilewright.ir.verifier import verify_alone
from tilewright.transforms.decompose import compute, fill
from tilewright.transforms.emitter import Emitter, Index, Val, equal

REWRITES = Rewrites()

_LOG2_E = math.log2(math.e)
_MAXIMA = ("arith.maximumf", "arith.maxnumf")


@dataclass(frozen=True)
class _Match:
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
    zeroes_hidden_rows: bool
    wide: FloatType  # what the softmax is computed in
    sources: tuple[Operation, ...]


@on_tensors(REWRITES)
def fuse(e: Emitter, view: Structured) -> Values:
    update = bodies.update_of(view, 0) if len(view.outputs) == 1 else None
    product = update.term.made_by("arith.mulf") if update else None
    if not update or update.op.name != "arith.addf" or not product:
        return None
    reduced = set(range(view.num_loops)) - view.maps[-1].dims
    if len(reduced) != 1 or view.maps[-1].positions is None or not generics.is_plain(view.body):
        return None
    for weight, value in (product.operands, product.operands[::-1]):
        try:
            match = _Matcher(view, min(reduced)).match(weight, value)
        except terms.TooLargeError:
            continue
        if match and (made := _Builder(e, view, match).build()):
            return [made]
    return None


class _Matcher:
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

    def match(self, weight: Value, value: Value) -> _Match | None:
        view = self.view
        reads = bodies.dependencies(weight, view.body)[1]
        if any(len(view.operands[a.index].users) > 1 for a in reads):
            return None  # the weights are needed anyway
        if number(self.scores.element(view.outputs[0], view.maps[-1].results)) != 0:
            return None
        probability, hidden = self.scores.value(view, weight, self.loops), None
        if (choice := parts(probability, "arith.select")) and number(choice[1]) == 0:
            hidden, _, probability = choice
        softmax = self._softmax(probability)
        if softmax is None or (hidden and not self._hides_all(hidden, softmax[0])):
            return None
        score, wide = softmax
        return self._product(score, self.operands.value(view, value, self.loops), hidden, wide)

    def _softmax(self, probability: Term) -> tuple[Term, Type] | None:
        """The score that these are the softmax of, and the type that it is computed in."""
        quotient = parts(probability, "arith.divf")
        for power, other in _either_way(parts(probability, "arith.mulf")):
            if (inverse := parts(other, "arith.divf")) and number(inverse[0]) == 1:
                quotient = power, inverse[1]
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

    def _product(self, score: Term, value: Term, hidden: Term | None, wide: Type) -> _Match | None:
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
            if dot not in terms.walk(added) and _reads(added):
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
        return _Match(
            *(query, key, _unwidened(value), tuple(scales), uncast(scaled), score, mask),
            *(self.keys, tuple(head), hidden is not None, wide, sources),
        )


def _either_way(pair: tuple[Term, ...]) -> list[tuple[Term, ...]]:
    return [pair, pair[::-1]] if pair else []


def _reads(term: Term) -> list[Read]:
    return list(dict.fromkeys(p for p in terms.walk(term) if isinstance(p, Read) and p.indices))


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


def _unwidened(term: Term) -> Term:
    while isinstance(term, terms.Apply) and term.name == "arith.extf":
        if bit_width(terms.type_of(term)) > 32:
            break
        term = term.operands[0]
    return term


def _unscaled(
    term: Term, scales: list[tuple[Term, bool]], bare: Callable[[Term], Term] = _unwidened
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


class _Builder:
    def __init__(self, e: Emitter, view: Structured, match: _Match):
        self.e, self.view, self.match = e, view, match
        self.count = view.num_loops + len(match.head)

    def build(self) -> Value | None:
        anchor, previous = self.view.op, self.view.op.previous
        if made := self._attention():
            return made
        for op in reversed(anchor.inserted_since(previous)):
            op.erase()
        return None

    def _size(self, loop: int) -> Index | None:
        m = self.match
        for term in (m.query, m.key, m.value):
            for read in _reads(term):
                if Dim(loop) in read.indices:
                    return generics.size_of(self.e, read.tensor, read.indices.index(Dim(loop)))
        return None

    def _leaf(self, term: Term, index_op: str) -> Val | None:
        e = self.e
        if isinstance(term, Position):
            return e.val(generics.position(e, term.index, index_op))
        if isinstance(term, Read):
            indices = [generics.position(e, index, index_op) for index in term.indices]
            return e.make("tensor.extract", [term.tensor, indices], terms.type_of(term))
        return None

    def _operand(self, term: Term) -> tuple[Value, AffineMap] | None:
        """A tensor that holds the term: the one that it reads, or else a new one."""
        if isinstance(term, Read) and AffineMap(self.count, term.indices).positions is not None:
            return term.tensor, AffineMap(self.count, term.indices)
        e, reads = self.e, _reads(term)
        order = [d for read in reads for index in read.indices for d in sorted(index.dims)]
        loops = list(dict.fromkeys([*order[::-1], *terms.loops_of(term)]))[::-1]
        sizes = [size for loop in loops if (size := self._size(loop)) is not None]
        if len(sizes) < len(loops):
            return None
        local = [Dim(loops.index(d) if d in loops else 0) for d in range(self.count)]
        maps = [AffineMap(len(loops), tuple(i.substitute(local) for i in r.indices)) for r in reads]

        def body(*x: Val) -> Val:
            def leaf(part: Term) -> Val | None:
                if isinstance(part, Position):
                    part = Position(part.index.substitute(local))
                return x[reads.index(part)] if part in reads else self._leaf(part, "linalg.index")

            return terms.emit(e, term, leaf)

        output = generics.empty(e, terms.type_of(term), sizes)
        maps.append(AffineMap.identity(len(loops)))
        made = compute(e, [read.tensor for read in reads], output, body, maps)
        return made, AffineMap.of_dims(self.count, loops)

    def _attention(self) -> Value | None:
        e, m, view = self.e, self.match, self.view
        roles = (m.query, m.key, m.value, *([m.mask] if m.mask else []))
        inputs = [found for term in roles if (found := self._operand(_unwidened(term)))]
        type = view.outputs[0].shaped
        elements = (type.element, *(tensor.shaped.element for tensor, _ in inputs[:3]))
        self.wide = F64 if F64 in elements else F32
        if len(inputs) < len(roles) or m.wide.width > self.wide.width:
            return None
        scale = e.const(1.0, self.wide)
        for factor, divides in m.scales:
            amount = terms.emit(e, factor, lambda part: self._leaf(part, "")).to(self.wide)
            scale = scale / amount if divides else scale * amount
        inputs.insert(3, (scale.value, AffineMap(self.count, ())))

        sizes, map = generics.sizes_of(e, view.outputs[0]), view.maps[-1]
        whole = AffineMap(self.count, map.results)
        if m.zeroes_hidden_rows:
            output = generics.empty(e, type.element, sizes)
            op = self._op(linalg_ext.ATTENTION, [*inputs, (output, whole)])
            return op.result if op else None

        # The plain op gives zeros for a hidden row. Its online form leaves the division to us.
        seen = terms.loops_of(m.query) | terms.loops_of(m.key)
        axes = [axis for axis, index in enumerate(map.results) if index.dims <= seen]
        rows = AffineMap(self.count, tuple(map.results[axis] for axis in axes))

        def filled(value: float, axes: Sequence[int]) -> Value:
            empty = generics.empty(e, self.wide, [sizes[axis] for axis in axes])
            return fill(e, e.constant(value, self.wide), empty)

        state = [filled(0.0, range(type.rank)), filled(-math.inf, axes), filled(0.0, axes)]
        op = self._op(linalg_ext.ONLINE_ATTENTION, [*inputs, *zip(state, (whole, rows, rows))])
        if op is None or (keys := self._size(m.keys)) is None:
            return None
        identity, is_empty = AffineMap.identity(type.rank), equal(keys, 0)
        return compute(
            e,
            [op.results[0], op.results[2]],
            generics.empty(e, type.element, sizes),
            lambda x, total, _: e.select(is_empty, x, x / total).to(type.element),
            [identity, AffineMap.of_dims(type.rank, axes), identity],
        )

    def _op(self, name: str, operands: Sequence[tuple[Value, AffineMap]]) -> Operation | None:
        """The op, if its maps sort the loops as the ops that it replaces did."""
        e, m = self.e, self.match
        with e.inside(Block([self.wide])) as region:
            score = self._base_two(m.score, e.val(region.arguments[0]))
            e.op("iree_linalg_ext.yield", [score.value])
        values, maps = [value for value, _ in operands], tuple(map for _, map in operands)
        count = 5 if m.mask else 4
        types = [value.type for value in values[count:]]
        op = e.op(name, values, types, {"indexing_maps": maps}, [region])
        op.attributes[generics.FUSED] = (name, *generics.origins(*m.sources))
        try:
            for each in op.walk():
                verify_alone(each)
        except VerifyError:
            return None
        found = linalg_ext.attention(op)
        is_same = found.head == m.head and found.keys == (m.keys,)
        return (
            op if is_same and m.keys in maps[2].dims and maps[2].dims.isdisjoint(m.head) else None
        )

    def _base_two(self, term: Term, product: Val) -> Val:
        """A score in the region's units, in which `product` is given."""
        e, scaled = self.e, self.match.scaled

        def leaf(part: Term) -> Val | None:
            if part == scaled:
                return (product * (1 / _LOG2_E)).to(terms.type_of(part))
            return self._leaf(part, linalg_ext.INDEX_OP)

        if uncast(term) == scaled:
            return product
        if choice := parts(term, "arith.select"):
            ways = (self._base_two(way, product) for way in choice[1:])
            return e.select(terms.emit(e, choice[0], leaf), *ways)
        lowest = float(np.finfo(dtype_of(self.wide)).min)  # as padding, it must stay finite
        if (constant := number(term)) is not None:
            is_padding = -math.inf < constant < 0
            return e.const(
                max(constant * _LOG2_E, lowest) if is_padding else constant * _LOG2_E, self.wide
            )
        natural = terms.emit(e, term, leaf).to(self.wide)
        score = natural * _LOG2_E
        return e.select(score.eq(-math.inf) & natural.ne(-math.inf), lowest, score)
