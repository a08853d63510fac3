"""Products of matrices, and Einsum."""

from __future__ import annotations

import string
from collections.abc import Sequence

from tilewright.affine import Const, Dim
from tilewright.build import products
from tilewright.build.elementwise import Read
from tilewright.build.reductions import accumulate
from tilewright.build.shapes import replaced
from tilewright.build.values import Val
from tilewright.importers.onnx import numbers
from tilewright.importers.onnx.broadcasting import common_shape, fitted
from tilewright.importers.onnx.nodes import Node, Unrounded, is_softmax
from tilewright.importers.onnx.numbers import DType
from tilewright.importers.onnx.ops import integers
from tilewright.importers.onnx.sizes import Size
from tilewright.importers.onnx.table import lowers
from tilewright.importers.onnx.tensors import Tensor


def matmul(n: Node, a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    """As NumPy's, summed in `dtype`. Integers that are narrower than that are signed."""
    left = a if a.rank > 1 else n.reshape(a, [1, *a.shape])
    right = b if b.rank > 1 else n.reshape(b, [*b.shape, 1])
    batch = common_shape(n.scope, left.shape[:-2], right.shape[:-2])
    left, right = (fitted(x, [*batch, *x.shape[-2:]]) for x in (left, right))
    shape = [*batch, left.shape[-2], right.shape[-1]]
    value = products.matmul(n.e, left.value, right.value, n.sizes(shape), numbers.element(dtype))
    columns = b.shape[-1:] if b.rank > 1 else ()
    return n.reshape(n.result(value, shape, dtype), [*batch, *a.shape[-2:-1], *columns])


def _product(n: Node, a: Tensor, b: Tensor) -> Tensor:
    """In the working type."""
    if pair := integers.factors(a, b, b.rank - 1, a.shape[-1]):
        return integers.rescaled(n, n.op("MatMulInteger", *integers.operands(pair)), pair, 0)
    for k, x in enumerate((a, b)):
        if isinstance(x.origin, Unrounded) and x.origin.multiple_of:
            source, factor = x.origin.multiple_of
            total = _product(n, *replaced((a, b), k, source))
            return n.op("Mul", total, n.widened(n.reshape(factor, [])))  # type: ignore[no-any-return]
    return matmul(n, n.widened(a) if is_softmax(a) else a, b, numbers.working(a.dtype))


lowers("MatMul")(lambda n, a, b: n.rounded(_product(n, a, b), a.dtype))


@lowers("Gemm")
def _gemm(
    n: Node,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = (
        integers.transposed(n, x) if turns else x for x, turns in ((a, transA), (b, transB))
    )
    total = _product(n, left, right)
    total = total if alpha == 1 else n.op("Mul", total, alpha)
    if c is not None and beta:
        added = n.cast(fitted(c, total.shape), total.dtype)
        total = n.op("Add", total, added if beta == 1 else n.op("Mul", added, beta))
    return n.rounded(total, a.dtype)


@lowers("Einsum")
def _einsum(n: Node, *operands: Tensor, equation: str) -> Tensor:
    """From the left, two operands at a time. A label is summed over as soon as no other has it."""
    terms, wanted = _labels(equation.replace(" ", ""), operands)
    sizes: dict[str, Size] = {}
    for labels, x in zip(terms, operands):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = common_shape(n.scope, [sizes.get(label, 1)], [size])
    pending = [
        (labels, fitted(x, [sizes[label] for label in labels]))
        for labels, x in zip(terms, operands)
    ]
    while True:
        taken, pending = pending[:2], pending[2:]
        present = list(dict.fromkeys(label for labels, _ in taken for label in labels))
        later = {*wanted, *(label for labels, _ in pending for label in labels)}
        kept = [label for label in present if label in later] if pending else wanted
        found = _contract(n, taken, kept, sizes)
        if not pending:
            return n.cast(found, operands[0].dtype)
        pending.insert(0, (kept, found))


def _labels(equation: str, operands: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """The axes that an ellipsis stands for are numbered from the last."""
    given, arrow, output = equation.partition("->")
    terms = given.split(",")
    spare = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]

    def spelt(term: str, count: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(str(k) for k in range(count, 0, -1) if dots), *after]

    if not arrow:
        output = "..." + "".join(sorted(c for c in string.ascii_letters if given.count(c) == 1))
    return list(map(spelt, terms, spare)), spelt(output, max(spare))


def _contract(
    n: Node, taken: Sequence[tuple[list[str], Tensor]], kept: list[str], sizes: dict[str, Size]
) -> Tensor:
    def moves(x: Tensor, axis: int, label: str) -> bool:
        return x.shape[axis] != 1 or (label in kept and sizes[label] == 1)

    summed = (c for labels, x in taken for axis, c in enumerate(labels) if moves(x, axis, c))
    order = list(dict.fromkeys([*kept, *summed]))
    reads: list[Read] = [
        (
            x.value,
            [
                Dim(order.index(c)) if moves(x, axis, c) else Const(0)
                for axis, c in enumerate(labels)
            ],
        )
        for labels, x in taken
    ]
    dtype, shape = numbers.working(taken[0][1].dtype), [sizes[label] for label in kept]
    wide = numbers.element(dtype)

    def term(a: Val, b: Val | None = None) -> Val:
        return a.to(wide) if b is None else a.to(wide) * b.to(wide)

    return n.result(accumulate(n.e, reads, n.sizes(shape), wide, term), shape, dtype)
