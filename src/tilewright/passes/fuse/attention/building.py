"""Makes the attention op for a match, with whatever operands that needs."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import AffineMap, Dim
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute
from tilewright.build.indices import index_value
from tilewright.build.origins import stand_for
from tilewright.build.tensors import element_at, empty, size_of, sizes_of
from tilewright.build.values import Index, Val
from tilewright.dialects import linalg_ext
from tilewright.dialects.linalg_ext import ZEROED, Zeroed
from tilewright.dialects.structured import Structured
from tilewright.errors import VerifyError
from tilewright.ir import Block, Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.ir.types import F32, F64
from tilewright.ir.verifier import verify_alone
from tilewright.passes.fuse import terms
from tilewright.passes.fuse.attention.matching import Match
from tilewright.passes.fuse.terms import Position, Read, Term, unwidened


class Replacement:
    """Builds what stands for the contraction `view`, at the emitter's place."""

    def __init__(self, e: Emitter, view: Structured, match: Match):
        self.e, self.view, self.match = e, view, match
        self.count = view.num_loops + len(match.head)

    def build(self) -> Value | None:
        anchor = self.e.anchor
        assert anchor is not None
        previous = anchor.previous
        if made := self._attention():
            return made
        for op in reversed(anchor.inserted_since(previous)):
            op.erase()
        return None

    def _size(self, loop: int) -> Index | None:
        m = self.match
        for term in (m.query, m.key, m.value):
            for read in terms.reads(term):
                if Dim(loop) in read.indices:
                    return size_of(self.e, read.tensor, read.indices.index(Dim(loop)))
        return None

    def _leaf(self, term: Term, index_op: str) -> Val | None:
        e = self.e
        if isinstance(term, Position):
            return index_value(e, term.index, index_op)
        if isinstance(term, Read):
            indices = [index_value(e, index, index_op) for index in term.indices]
            return element_at(e, term.tensor, indices)
        return None

    def _operand(self, term: Term) -> tuple[Value, AffineMap] | None:
        """A tensor that holds the term: the one that it reads, or else a new one."""
        if isinstance(term, Read) and AffineMap(self.count, term.indices).positions is not None:
            return term.tensor, AffineMap(self.count, term.indices)
        e, reads = self.e, terms.reads(term)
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

        output = empty(e, terms.type_of(term), sizes)
        maps.append(AffineMap.identity(len(loops)))
        made = compute(e, [read.tensor for read in reads], output, body, maps)
        return made, AffineMap.of_dims(self.count, loops)

    def _attention(self) -> Value | None:
        e, m, view = self.e, self.match, self.view
        roles = (m.query, m.key, m.value, *([m.mask] if m.mask else []))
        inputs = [found for term in roles if (found := self._operand(unwidened(term)))]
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

        output = empty(e, type.element, sizes_of(e, view.outputs[0]))
        op = self._op([*inputs, (output, AffineMap(self.count, view.maps[-1].results))])
        return op.result if op else None

    def _op(self, operands: Sequence[tuple[Value, AffineMap]]) -> Operation | None:
        """The op, if its maps sort the loops as the ops that it replaces did."""
        e, m = self.e, self.match
        with e.inside(Block([self.wide])) as region:
            score = self._score(e.val(region.arguments[0]))
            e.op("iree_linalg_ext.yield", [score.value])
        values, maps = [value for value, _ in operands], tuple(map for _, map in operands)
        attributes: dict[str, object] = {"indexing_maps": maps, **linalg_ext.NATURAL_UNITS}
        if not m.zeroes_hidden_rows:
            zeroed = Zeroed.NONE if m.divides_last else Zeroed.EMPTY
            attributes[ZEROED] = str(Zeroed.UNDEFINED if m.zeroes_nan_rows else zeroed)
        if m.has_wide_weights:
            attributes[linalg_ext.WIDE_WEIGHTS] = UNIT
        op = e.op(linalg_ext.ATTENTION, values, [values[-1].type], attributes, [region])
        stand_for(op, m.sources, is_named=True)
        try:
            for each in op.walk():
                verify_alone(each)
        except VerifyError:
            return None
        found = linalg_ext.attention(op)
        is_same = found.head == m.head and found.keys == m.keys
        return (
            op
            if is_same and maps[2].dims.issuperset(m.keys) and maps[2].dims.isdisjoint(m.head)
            else None
        )

    def _score(self, scaled: Val) -> Val:
        """The program's own expression, given the scaled product."""

        def leaf(part: Term) -> Val | None:
            if part == self.match.scaled:
                return scaled.to(terms.type_of(part))
            return self._leaf(part, linalg_ext.INDEX_OP)

        return terms.emit(self.e, self.match.score, leaf).to(self.wide)
