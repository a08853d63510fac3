"""The rule for reduce, and the loop nest that it shares with the reductions of windows."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.affine import AffineMap, Expr
from tilewright.build.elementwise import Read, full, loops
from tilewright.build.generics import generic
from tilewright.build.reductions import kept
from tilewright.build.tensors import sizes_of
from tilewright.build.values import Index, Val
from tilewright.dialects.stablehlo.attributes import integers, others
from tilewright.dialects.structured import PARALLEL, REDUCTION
from tilewright.dialects.tilewright import ASSOCIATIVE
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import UNIT
from tilewright.passes.stablehlo.listed import scalar
from tilewright.passes.stablehlo.lowering import Lowering, Scalars, lowers
from tilewright.passes.stablehlo.shapes import widened


def fold(
    e: Lowering,
    reads: Sequence[Read],
    starts: Sequence[Val],
    result: tuple[Sequence[Index], Sequence[Expr]],
    step: Scalars,
) -> Sequence[Value]:
    """Tensors with the sizes and the loops of `result`, which run through all the other loops.

    `step` gets what each holds so far, and then an element of each input.
    """
    sizes, at = result
    if any(tensor.shaped.count == 0 for tensor, _ in reads):
        return [full(e, sizes, start) for start in starts]
    used = [loop for _, place in reads for x in (*place, *at) for loop in x.dims]
    count, first = 1 + max(used, default=-1), len(reads)
    inputs = [(tensor, AffineMap(count, tuple(place))) for tensor, place in reads]
    outputs = [(full(e, sizes, start), AffineMap(count, tuple(at))) for start in starts]
    kinds = [PARALLEL if loop in at else REDUCTION for loop in loops(count)]

    def body(*x: Value) -> list[Value]:
        return e.values(step(*map(e.val, (*x[first:], *x[:first]))))

    return generic(e, inputs, outputs, kinds, body)


def inputs_and_starts(
    e: Lowering, op: Operation, operands: Sequence[Value]
) -> tuple[list[Value], list[Val]]:
    wide = [widened(e, *each) for each in zip(operands, op.operands, op.results * 2)]
    return wide[: len(op.results)], [scalar(e, start) for start in wide[len(op.results) :]]


@lowers("reduce")
def _reduce(e: Lowering, op: Operation, *operands: Value) -> Sequence[Value]:
    (inputs, starts), axes = inputs_and_starts(e, op, operands), integers(op, "dimensions")
    sizes, rank = sizes_of(e, inputs[0]), inputs[0].shaped.rank
    result = [sizes[axis] for axis in others(rank, axes)], kept(rank, axes)
    found = fold(e, [(x, loops(rank)) for x in inputs], starts, result, e.scalars(op.body))
    if e.devices and len(found) > 1 and (nest := found[0].op) and nest is found[1].op:
        nest.attributes[ASSOCIATIVE] = UNIT  # as for an argmax, whose body is no one arith op
    return found
