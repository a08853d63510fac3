"""IREE's attention, computed in f64 for a block of queries at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.dialects.linalg_ext import ATTENTION, ONLINE_ATTENTION, Attention, Zeroed, attention
from tilewright.interpreter.frame import Frame
from tilewright.interpreter.grids import GRID_POINTS, at_points
from tilewright.interpreter.meanings import meaning
from tilewright.interpreter.nests import checked_bounds, destinations
from tilewright.interpreter.numbers import rounded
from tilewright.ir import Operation
from tilewright.ir.dtypes import Array

_LOG2_E = math.log2(math.e)


@meaning(ATTENTION, ONLINE_ATTENTION)
def _attention(frame: Frame, op: Operation) -> list[Array]:
    launch = _Launch(frame, attention(op))
    with frame.run.timing(op, "NumPy, in f64 by blocks of queries", launch.work):
        launch.run()
    return launch.outputs if op.results else []


@dataclass(frozen=True)
class _Span:
    """A range of one class of loops, which are counted as one in row-major order."""

    loops: tuple[int, ...]
    positions: range

    def __len__(self) -> int:
        return len(self.positions)

    def pieces(self, size: int) -> Iterator[_Span]:
        size = max(size, 1)
        for start in range(0, len(self), size):
            yield _Span(self.loops, self.positions[start : start + size])


_NO_AXIS = _Span((), range(1))


class _Launch:
    """Every block has three axes: batches, then rows, then columns."""

    def __init__(self, frame: Frame, found: Attention):
        self.frame, self.found = frame, found
        self.is_base_two = found.is_online and not found.is_natural
        view = found.view
        self.outputs = destinations(frame, view)
        inputs = [frame.array(found.op, value) for value in view.inputs]
        inputs = [  # a memref may be an input and an output at once
            a.copy() if any(np.may_share_memory(a, o) for o in self.outputs) else a for a in inputs
        ]
        self.bounds = checked_bounds(view, inputs + self.outputs)
        self.arrays = dict(zip(found.operands, inputs + self.outputs))
        self.batch, self.queries, self.head, self.keys, self.values = (
            _Span(loops, range(math.prod(self.bounds[loop] for loop in loops)))
            for loops in (found.batch, found.queries, found.head, found.keys, found.values)
        )

    @property
    def work(self) -> int:
        scores = len(self.batch) * len(self.queries) * len(self.keys)
        return 2 * scores * (len(self.head) + len(self.values))

    def run(self) -> None:
        widest = max(len(self.queries), len(self.head), len(self.values), 1)
        longest = max(len(self.keys), len(self.head), len(self.values), 1)
        for batch in self.batch.pieces(GRID_POINTS // (widest * longest)):
            key = self._read("key", batch, self.head, self.keys)
            value = self._read("value", batch, self.keys, self.values)
            for queries in self.queries.pieces(GRID_POINTS // longest):
                self._attend(batch, queries, self._scores(batch, queries, key), value)

    def _scores(self, batch: _Span, queries: _Span, key: Array) -> Array:
        """After the region and the mask. They are natural, unless a maximum must be in base 2."""
        found, region = self.found, self.found.op.body
        unit = 1.0 if found.is_natural else _LOG2_E
        products = self._read("query", batch, queries, self.head) @ key
        products *= float(self.arrays["scale"]) * unit
        counters = self._counters(batch, queries, self.keys)
        argument = rounded(products, region.arguments[0].type)
        scores = at_points(self.frame, region, [argument], counters).astype(np.float64)
        scores = scores if self.is_base_two else scores / unit
        if "mask" not in self.arrays:
            return scores
        mask = self._read("mask", batch, queries, self.keys)
        if not found.has_float_mask:
            return scores + np.where(mask != 0, 0.0, -np.inf)
        if self.is_base_two:  # where log2(e) times a mask might not fit, it grows more slowly
            knee = 2.0**found.compute_type.bias
            inner = np.clip(mask, -knee, knee)
            mask = inner * _LOG2_E + (mask - inner) / 2
        return rounded(scores + mask, found.compute_type).astype(np.float64)

    def _attend(self, batch: _Span, queries: _Span, scores: Array, value: Array) -> None:
        rows, whole = (batch, queries, _NO_AXIS), (batch, queries, self.values)
        old_max = self._read("max", *rows) if self.found.is_online else -np.inf
        new_max = np.maximum(old_max, scores.max(2, keepdims=True, initial=-np.inf))
        is_hidden = new_max == -np.inf
        shift = np.where(is_hidden, 0.0, new_max)
        exp = np.exp2 if self.is_base_two else np.exp
        weights = exp(scores - shift)
        total, mixed = weights.sum(2, keepdims=True), weights @ value
        if self.found.is_online:
            decay = exp(old_max - shift)
            self._write("output", self._read("output", *whole) * decay + mixed, *whole)
            self._write("sum", self._read("sum", *rows) * decay + total, *rows)
            self._write("max", new_max, *rows)
        else:
            is_zero = {
                Zeroed.HIDDEN: is_hidden,
                Zeroed.UNDEFINED: ~(total > 0),
                Zeroed.EMPTY: not len(self.keys),
                Zeroed.NONE: False,
            }[self.found.zeroed]
            self._write("output", np.where(is_zero, 0.0, mixed / total), *whole)

    def _counters(self, *spans: _Span) -> list[Any]:
        counters: list[Any] = [0] * len(self.bounds)
        for axis, span in enumerate(spans):
            rest = np.arange(span.positions.start, span.positions.stop)
            rest = rest.reshape([len(span) if a == axis else 1 for a in range(3)])
            for loop in reversed(span.loops):
                rest, counters[loop] = np.divmod(rest, max(self.bounds[loop], 1))
        return counters

    def _index(self, role: str, spans: tuple[_Span, ...]) -> tuple[Any, ...]:
        return self.found.maps[role].evaluate(self._counters(*spans))

    def _read(self, role: str, *spans: _Span) -> Array:
        block = np.asarray(self.arrays[role][self._index(role, spans)]).astype(np.float64)
        return np.broadcast_to(block, tuple(map(len, spans)))

    def _write(self, role: str, block: Array, *spans: _Span) -> None:
        array = self.arrays[role]
        stored = rounded(block, self.found.operands[role].type)
        array[self._index(role, spans)] = stored if array.ndim else stored.reshape(())
