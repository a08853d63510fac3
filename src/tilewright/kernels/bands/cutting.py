"""Replaces some layers by loops over their bands. Bands at an edge get code of their own."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from typing import Any

from tilewright.build.emitter import Emitter
from tilewright.build.shapes import extract, insert
from tilewright.build.tensors import empty
from tilewright.build.values import Index
from tilewright.dialects import groups
from tilewright.ir import Operation, Value
from tilewright.ir.attributes import DenseArray
from tilewright.kernels.bands.layers import Bands, Layer, axis_of, rows_of

Rows = Mapping[Layer, range]


def cut(bands: Bands) -> None:
    each = [rows for number in range(bands.count) if (rows := bands.rows(number))]
    if len(each) < bands.count:
        return
    e = Emitter.after(bands.layers[-1].op)
    wholes = [e.var(e.val(empty(e, v.shaped.element, e.sizes(v)))) for v in bands.kept]

    def emit(rows: Rows, moves: Mapping[Layer, Index]) -> None:
        made: dict[Value, tuple[Value, int]] = {}
        for layer in bands.layers:
            results = _copy(e, layer, rows[layer], moves[layer], made).results
            made |= {old: (new, rows[layer].start) for old, new in zip(layer.op.results, results)}
        for whole, value in zip(wholes, bands.kept):
            (part, first), (layer,) = made[value], (x for x in rows if x.op is value.op)
            offsets = _along(value, [0] * value.shaped.rank, first + moves[layer])
            whole.value = insert(e, part, whole.value, offsets)

    for alike in _stretches(each):
        if len(alike) == 1:
            emit(alike[0], dict.fromkeys(bands.layers, 0))
            continue
        with e.loop(0, len(alike), 1, wholes) as number:
            emit(alike[0], {x: number * step for x, step in _steps(*alike[:2]).items()})
    for whole, value in zip(wholes, bands.kept):
        value.replace_uses(whole.value)
    for layer in reversed(bands.layers):
        empties = [value.op for value in layer.op.captures() if value.made_by("tensor.empty")]
        layer.op.erase()
        for op in empties:
            if op and op.is_dead:
                op.erase()


def _steps(rows: Rows, following: Rows) -> dict[Layer, int]:
    return {layer: following[layer].start - own.start for layer, own in rows.items()}


def _stretches(each: Sequence[Rows]) -> list[list[Rows]]:
    """Of bands that have one form, and are evenly spaced."""
    found: list[list[Rows]] = []
    for _, alike in groupby(each, _form):
        first, *others = alike
        found.append([first])
        for rows in others:
            last = found[-1]
            if len(last) == 1 or _steps(last[-1], rows) == _steps(*last[:2]):
                last.append(rows)
            else:
                found.append([rows])
    return found


def _form(rows: Rows) -> Hashable:
    """Equal for bands that differ only in where they read from outside, and where they write."""
    starts: dict[Operation | None, int] = {layer.op: own.start for layer, own in rows.items()}
    form = []
    for layer, own in rows.items():
        for read in layer.reads:
            needed = read.needed(own)
            skipped = needed.start - starts.get(read.value.op, needed.start)
            form.append((len(own), len(needed), needed.start - read.window(own).start, skipped))
    return tuple(form)


def _along(tensor: Value, others: Sequence[Any], own: Any) -> list[Any]:
    return [own if axis == axis_of(tensor) else x for axis, x in enumerate(others)]


def _copy(
    e: Emitter, layer: Layer, rows: range, move: Index, made: Mapping[Value, tuple[Value, int]]
) -> Operation:
    """The layer on these rows, moved on. `made` has the earlier layers' parts and first rows."""
    operands = []
    for read in layer.reads:
        value, needed = read.value, read.needed(rows)
        sizes = _along(value, value.shaped.shape, len(needed))
        source, start = made.get(value, (value, None))
        first = needed.start + move * read.stride if start is None else needed.start - start
        if value.made_by("tensor.empty"):
            source = empty(e, value.shaped.element, sizes)
        elif start is None or source.shaped.shape != tuple(sizes):
            source = extract(e, source, _along(value, [0] * len(sizes), first), sizes)
        operands.append(source)

    group = e.insert(layer.op.clone({}))
    twins = dict(zip((layer.op, *layer.op.body), (group, *group.body)))
    heights = dict.fromkeys(twins, len(rows))
    for read, operand in zip(layer.reads, operands):
        twin = twins[read.op]
        twin.set_operands(
            [*twin.operands[: read.operand], operand, *twin.operands[read.operand + 1 :]]
        )
        if twin.name == groups.PADDED:
            window, low = read.window(rows), twin.attributes["low"].values
            heights[read.op] = len(window)
            if rows_of(read.value) != rows_of(read.op.result):
                offset = read.needed(rows).start - window.start
                twin.attributes["low"] = DenseArray(tuple(_along(read.value, low, offset)))
    for op, twin in twins.items():
        for old, new in zip(op.results, twin.results):
            new.type = old.shaped.with_shape(tuple(_along(old, old.shaped.shape, heights[op])))
    return group
