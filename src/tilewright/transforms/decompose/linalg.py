"""Softmax becomes its reductions and its elementwise steps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap
from tilewright.ir import Operation, Value
from tilewright.ir.types import F32, bit_width
from tilewright.transforms.decompose.arrays import (
    blank,
    compute,
    fill,
    require_same_sizes,
)
from tilewright.transforms.decompose.table import on
from tilewright.transforms.emitter import Emitter, Val


@on("linalg.softmax")
def _softmax(e: Emitter, op: Operation) -> Sequence[Value]:
    source, axis = op["input"], op.attributes["dimension"].value
    require_same_sizes(e, op.operands)
    type, sizes = source.shaped, e.sizes(source)
    wide = F32 if bit_width(type) < 32 else type.element
    kept = [d for d in range(type.rank) if d != axis]
    whole, row = AffineMap.identity(type.rank), AffineMap.of_dims(type.rank, kept)

    def reduce(input: Value, start: float, combine: Callable[[Val, Val], Val]) -> Value:
        row_type = type.with_shape([type.shape[d] for d in kept]).with_element(wide)
        initial = fill(e, e.constant(start, wide), blank(e, row_type, [sizes[d] for d in kept]))
        return compute(e, [input], initial, lambda x, acc: combine(acc, x.to(wide)), [whole, row])

    def finish(input: Value, by_row: Value, output: Value, f: Callable[[Val, Val], Val]) -> Value:
        return compute(e, [input, by_row], output, lambda x, r, _: f(x, r), [whole, row, whole])

    peak = reduce(source, -math.inf, functools.partial(e.apply, "arith.maxnumf"))
    scratch = blank(e, type.with_element(wide), sizes)
    powers = finish(source, peak, scratch, lambda x, m: e.apply("math.exp", x.to(wide) - m))
    total = reduce(powers, 0.0, Val.__add__)
    result = finish(powers, total, op["output"], lambda x, s: (x / s).to(type.element))
    return [result] if op.results else []
