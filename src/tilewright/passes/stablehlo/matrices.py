"""Rules for cholesky and triangular_solve: a loop over rows, each of which is a contraction."""

from __future__ import annotations

import math

from tilewright.build.elementwise import each, full, loops, transpose
from tilewright.build.gathers import flip
from tilewright.build.indices import counter
from tilewright.build.products import matmul
from tilewright.build.reductions import accumulate, working_type
from tilewright.build.shapes import extract, insert
from tilewright.build.tensors import element_at, sizes_of
from tilewright.build.values import Index, Val, equal
from tilewright.dialects.stablehlo.attributes import case, integer
from tilewright.ir import Operation, Value
from tilewright.ir.types import ComplexType, Type
from tilewright.passes.stablehlo.complexes import conjugate, parts
from tilewright.passes.stablehlo.lowering import Lowering, lowers
from tilewright.passes.stablehlo.scalars import converted


def _as(e: Lowering, x: Value, element: Type) -> Value:
    return x if x.shaped.element == element else each(e, x, lambda x: converted(x, element))


def _transposed(e: Lowering, x: Value) -> Value:
    *batch, rows, columns = range(x.shaped.rank)
    return transpose(e, x, [*batch, columns, rows])


def _block(e: Lowering, x: Value, corner: tuple[Index, Index], sizes: tuple[Index, Index]) -> Value:
    batch = sizes_of(e, x)[:-2]
    return extract(e, x, [*[0] * len(batch), *corner], [*batch, *sizes])


def _require_square(e: Lowering, a: Value) -> None:
    rows, columns = sizes_of(e, a)[-2:]
    e.require(equal(rows, columns), "needs square matrices, not {} by {}", rows, columns)


@lowers("cholesky")
def _cholesky(e: Lowering, op: Operation, a: Value) -> Value:
    """Finds the upper factor row by row. The other triangle is zero; a bad pivot gives NaNs."""
    _require_square(e, a)
    to, wide, rank = a.shaped.element, working_type(a.shaped.element), a.shaped.rank
    a = _as(e, _transposed(e, a) if integer(op, "lower") else a, wide)
    *batch, _, n = sizes = sizes_of(e, a)
    *outer, row, column, depth = loops(rank + 1)
    factor = e.var(e.val(full(e, sizes, e.const(0, wide))))
    with e.loop(0, n, carry=[factor]) as j:
        above = _block(e, factor.value, (0, j), (j, 1)), [*outer, depth, row]
        beside = _block(e, factor.value, (0, j), (j, n - j)), [*outer, depth, column]
        known = accumulate(
            e, [above, beside], [*batch, 1, n - j], wide, lambda x, y: conjugate(x) * y
        )
        rest = each(e, _block(e, a, (j, j), (1, n - j)), Val.__sub__, known)

        def scaled(x: Val) -> Val:
            pivot = element_at(e, rest, [*(counter(e, axis) for axis in range(rank - 2)), 0, 0])
            pivot = parts(pivot)[0] if isinstance(wide, ComplexType) else pivot
            root = converted(e.select(pivot > 0.0, pivot, math.nan).math("sqrt"), wide)
            return e.select(counter(e, rank - 1).eq(0), root, x / root)

        factor.set(e.val(insert(e, each(e, rest, scaled), factor.value, [*[0] * len(batch), j, j])))
    return _as(e, _transposed(e, factor.value) if integer(op, "lower") else factor.value, to)


def _substitute(e: Lowering, a: Value, b: Value, has_unit_diagonal: bool) -> Value:
    """The `x` of `a x = b`, for a lower triangle."""
    *batch, n, width = sizes_of(e, b)
    x = e.var(e.val(b))
    with e.loop(0, n, carry=[x]) as i:
        earlier = _block(e, a, (i, 0), (1, i)), _block(e, x.value, (0, 0), (i, width))
        known = matmul(e, *earlier, [*batch, 1, width])
        row = each(e, _block(e, x.value, (i, 0), (1, width)), Val.__sub__, known)
        if not has_unit_diagonal:
            row = each(e, row, Val.__truediv__, _block(e, a, (i, i), (1, 1)))
        x.set(e.val(insert(e, row, x.value, [*[0] * len(batch), i, 0])))
    return x.value


@lowers("triangular_solve")
def _solve(e: Lowering, op: Operation, a: Value, b: Value) -> Value:
    """Transposes and reversals leave the one case of a lower triangle on the left."""
    _require_square(e, a)
    to, rank, is_left = b.shaped.element, b.shaped.rank, bool(integer(op, "left_side"))
    a, b = (_as(e, x, working_type(to)) for x in (a, b))
    a = each(e, a, conjugate) if case(op, "transpose_a") == "ADJOINT" else a
    turns = (case(op, "transpose_a") != "NO_TRANSPOSE") == is_left
    a, b = _transposed(e, a) if turns else a, b if is_left else _transposed(e, b)
    orders = sizes_of(e, a)[-1], sizes_of(e, b)[-2]
    e.require(equal(*orders), "has matrices of order {} for {} equations", *orders)
    rows = [rank - 2] if bool(integer(op, "lower")) == turns else []
    a, b = flip(e, a, rows and [rank - 2, rank - 1]), flip(e, b, rows)
    x = flip(e, _substitute(e, a, b, bool(integer(op, "unit_diagonal"))), rows)
    return _as(e, x if is_left else _transposed(e, x), to)
