"""Scans, arg_compare, the FFT's stages and reversals, each as one generic."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.affine import AffineMap
from tilewright.build.emitter import Emitter
from tilewright.build.generics import compute, fill
from tilewright.build.indices import counters
from tilewright.build.reductions import extreme, working_type
from tilewright.build.tensors import empty_of
from tilewright.build.values import Val
from tilewright.dialects.linalg_ext import rows
from tilewright.dialects.linalg_ext.operands import ins_of, outs_of
from tilewright.dialects.sums import sole_op
from tilewright.ir import Operation, Value
from tilewright.ir.types import F32, F64, I32, INDEX, FloatType
from tilewright.passes.decompose import elements
from tilewright.passes.decompose.elements import read
from tilewright.passes.decompose.table import on

_ARITHMETIC = {"arith.addf": -0.0, "arith.mulf": 1.0, "arith.addi": 0, "arith.muli": 1}
_EXTREMES = [f"arith.{stem}{kind}" for stem in ("max", "min") for kind in ("imumf", "si", "ui")]


def _maps(op: Operation) -> tuple[AffineMap, AffineMap]:
    """The maps of a whole operand, and of one that lacks the op's dimension."""
    rank = op.operands[0].shaped.rank
    kept = [axis for axis in range(rank) if axis != rows.dimension_of(op)]
    return AffineMap.identity(rank), AffineMap.of_dims(rank, kept)


@on(*rows.SCANS)
def _scan(e: Emitter, op: Operation) -> Sequence[Value]:
    """The accumulator holds the latest output of each row."""
    elements.require_sizes(e, op)
    (input, output, accumulator), axis = op.operands, rows.dimension_of(op)
    last, (whole, row) = e.sizes(input)[axis] - 1, _maps(op)
    if name := sole_op(op.body, *_ARITHMETIC, *_EXTREMES):
        return _plain_scan(e, op, name)

    def body(term: Val, unused: Val, total: Val) -> list[Val]:
        position = counters(e, axis + 1)[axis]
        if op.attributes["inclusive"].value:
            return [elements.call_if(e, position.ne(0), op.body, [total, term], term)] * 2
        return [total, elements.call_if(e, position.ne(last), op.body, [total, term], total)]

    return elements.compute_all(e, [input], [output, accumulator], body, [whole, whole, row])


def _plain_scan(e: Emitter, op: Operation, name: str) -> Sequence[Value]:
    """A neutral number stands in for what is skipped, so that each step waits for one op alone.

    Sums and products of floats run in f64.
    """
    (input, output, accumulator), axis = op.operands, rows.dimension_of(op)
    length, (whole, row) = e.sizes(input)[axis], _maps(op)
    element, is_inclusive = accumulator.shaped.element, op.attributes["inclusive"].value
    if name in _ARITHMETIC:
        wide = F64 if isinstance(element, FloatType) else element
        neutral = e.const(_ARITHMETIC[name], wide)
    else:
        wide = working_type(element)
        neutral = e.const(extreme(wide, "max" in name, name.endswith("ui")).neutral, wide)
    totals = empty_of(e, accumulator.shaped.with_element(wide), e.sizes(accumulator))
    if is_inclusive:
        totals = fill(e, neutral.value, totals)
    else:
        totals = compute(e, [accumulator], totals, lambda x, _: x.to(wide))

    def body(term: Val, unused: Val, total: Val) -> list[Val]:
        if is_inclusive:
            total = e.apply(name, total, term.to(wide))
            return [total.to(element), total]
        is_last = counters(e, axis + 1)[axis].eq(length - 1)
        return [total.to(element), e.apply(name, total, e.select(is_last, neutral, term.to(wide)))]

    def latest(total: Val, old: Val) -> Val:
        return e.select(length > 0, total.to(element), old)

    results = elements.compute_all(e, [input], [output, totals], body, [whole, whole, row])
    narrow = compute(e, results[1:] or [totals], accumulator, latest)
    return [results[0], narrow] if results else []


@on(rows.ARG_COMPARE)
def _arg_compare(e: Emitter, op: Operation) -> Sequence[Value]:
    elements.require_sizes(e, op)
    axis, (whole, row) = rows.dimension_of(op), _maps(op)
    base = sum(map(e.val, op.group("index_base")))

    def body(value: Val, *rest: Val) -> list[Val]:
        *given, best, best_index = rest
        index = given[0] if given else (counters(e, axis + 1)[axis] + base).to(best_index.type)
        (wins,) = elements.call(e, op.body, value, best)
        return [e.select(wins, value, best), e.select(wins, index, best_index)]

    maps = [*[whole] * len(ins_of(op)), row, row]
    return elements.compute_all(e, ins_of(op), outs_of(op), body, maps)


@on(rows.FFT)
def _fft(e: Emitter, op: Operation) -> Sequence[Value]:
    """Each element computes its own half of a butterfly."""
    elements.require_sizes(e, op)
    type, stage = op["real"].shaped, e.val(op["stage"]).to(INDEX)
    length, half = e.sizes(op["real"])[-1], e.const(1) << (stage - 1)
    fits = (stage - 1).compare("ult", 62) & ((half * 2 - 1) & length).eq(0)
    e.require(fits, rows.BAD_STAGE, stage, length)
    coefficients = [elements.as_tensor(e, value) for value in ins_of(op)[1:]]
    for (count,) in map(e.sizes, coefficients[:1]):
        e.require((half <= count) | e.like(length).eq(0), rows.FEW_COEFFICIENTS, half, count)
    parts = [elements.as_tensor(e, value) for value in outs_of(op)]
    wide = F64 if type.element == F64 else F32

    def body(*unused: Val) -> list[Val]:
        *batch, position = counters(e, type.rank)
        turn = position & (half - 1)
        if coefficients:
            cos, sin = (read(e, table, [turn]).to(wide) for table in coefficients)
        else:
            angle = turn.to(I32).to(wide) * (-math.pi / half.to(wide))
            cos, sin = e.apply("math.cos", angle), e.apply("math.sin", angle)
        lows = [read(e, part, [*batch, position & ~half]).to(wide) for part in parts]
        x, y = (read(e, part, [*batch, position | half]).to(wide) for part in parts)
        is_low = (position & half).eq(0)
        return [
            e.select(is_low, low + turned, low - turned).to(type.element)
            for low, turned in zip(lows, (cos * x - sin * y, cos * y + sin * x))
        ]

    return elements.compute_all(e, [], outs_of(op), body, [AffineMap.identity(type.rank)] * 2)


@on(rows.REVERSE)
def _reverse(e: Emitter, op: Operation) -> Sequence[Value]:
    elements.require_sizes(e, op)
    input, output = elements.as_tensor(e, op.operands[0]), op.operands[1]
    sizes = e.sizes(input)

    def body(unused: Val) -> Val:
        position = counters(e, len(sizes))
        for axis in rows.reversed_axes(op):
            position[axis] = sizes[axis] - 1 - position[axis]
        return read(e, input, position)

    return elements.results_of(compute(e, [], output, body))
