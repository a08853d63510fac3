"""Rules for the three batch norms. Narrow floats are computed in f32."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.build.elementwise import Body, Read, convert, each, loops, mapped
from tilewright.build.reductions import SUM, accumulate, working_type
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Val, product
from tilewright.dialects.stablehlo.attributes import integer, others
from tilewright.ir import Operation, Value
from tilewright.passes.stablehlo.lowering import Lowering, lowers, result_element


class _Features:
    """Computes with tensors that are as large as the operand, or have one number a feature."""

    def __init__(self, e: Lowering, op: Operation, x: Value):
        self.e, self.sizes, self.axis = e, sizes_of(e, x), integer(op, "feature_index")
        self.element = working_type(x.shaped.element)
        self.epsilon: float = op.attributes["epsilon"].value
        count = product(self.sizes[axis] for axis in others(len(self.sizes), [self.axis]))
        self.count = e.like(count).to(self.element)

    def _reads(self, tensors: Sequence[Value]) -> list[Read]:
        whole = loops(len(self.sizes))
        wide = (convert(self.e, x, self.element) for x in tensors)
        return [(x, whole if x.shaped.rank == len(whole) else [whole[self.axis]]) for x in wide]

    def each(self, body: Body, *tensors: Value) -> Value:
        return mapped(self.e, self._reads(tensors), self.sizes, body)

    def sum(self, term: Body, *tensors: Value) -> Value:
        sizes, at = [self.sizes[self.axis]], loops(1, self.axis)
        return accumulate(self.e, self._reads(tensors), sizes, self.element, term, SUM, at)

    def mean(self, term: Body, *tensors: Value) -> Value:
        return each(self.e, self.sum(term, *tensors), lambda total: total / self.count)

    def standardised(self, x: Val, mean: Val, variance: Val) -> Val:
        return (x - mean) / (variance + self.epsilon).math("sqrt")


def _rounded(e: Lowering, op: Operation, *tensors: Value) -> list[Value]:
    return [convert(e, x, result_element(op)) for x in tensors]


@lowers("batch_norm_inference batch_norm_training")
def _normalise(
    e: Lowering, op: Operation, x: Value, scale: Value, offset: Value, *moments: Value
) -> Sequence[Value]:
    f = _Features(e, op, x)
    if not moments:
        mean = f.mean(Val.frozen, x)
        moments = mean, f.mean(lambda x, mean: (x - mean) * (x - mean), x, mean)
    y = f.each(lambda a, b, *rest: f.standardised(*rest) * a + b, scale, offset, x, *moments)
    return _rounded(e, op, y, *moments)[: len(op.results)]


@lowers("batch_norm_grad")
def _gradient(
    e: Lowering, op: Operation, x: Value, scale: Value, mean: Value, variance: Value, dy: Value
) -> Sequence[Value]:
    f = _Features(e, op, x)
    standard = f.each(f.standardised, x, mean, variance)
    by_scale, by_offset = f.sum(Val.__mul__, dy, standard), f.sum(Val.frozen, dy)

    def element(dy: Val, y: Val, by_scale: Val, by_offset: Val, scale: Val, variance: Val) -> Val:
        return f.standardised(dy, (by_offset + y * by_scale) / f.count, variance) * scale

    by_x = f.each(element, dy, standard, by_scale, by_offset, scale, variance)
    return _rounded(e, op, by_x, by_scale, by_offset)
