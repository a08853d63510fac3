"""The running softmax of some queries, with keys in the lanes.

The maximum ignores NaN, which reaches the result through its own weight. While every key so far is
masked the maximum is minus infinity, and 0 stands in for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilewright.backends.cpu.kernels.packing import Plane
from tilewright.build.emitter import Emitter
from tilewright.build.values import Condition, Elementwise, Index, Val, negated, round_up


@dataclass(frozen=True)
class State:
    """A row for each query: its maximum in every lane, its sum in parts, and then its output."""

    rows: Plane
    lanes: int

    @staticmethod
    def row_size(values: Index, lanes: int) -> Index:
        return 2 * lanes + round_up(values, lanes)

    @property
    def buffer(self) -> Val:
        return self.rows.buffer

    @property
    def output(self) -> Plane:
        return self.rows.moved(0, 2 * self.lanes)

    def peak(self, row: Index) -> Index:
        return self.rows.at(row)

    def total(self, row: Index) -> Index:
        return self.rows.at(row, self.lanes)

    def whole_total(self, row: Index) -> Val:
        """In every lane."""
        return _across(self.buffer.e.load(self.buffer, self.total(row), self.lanes), Val.__add__)

    def moved(self, row: Index) -> State:
        return replace(self, rows=self.rows.moved(row))

    def clear(self, count: Index) -> None:
        e, buffer, lanes = self.buffer.e, self.buffer, self.lanes
        lowest, zeros = (e.splat(e.const(x, buffer.element), lanes) for x in (-math.inf, 0.0))
        with e.loop(0, count) as row:
            e.store(lowest, buffer, self.peak(row))
            with e.loop(lanes, self.rows.row_stride, lanes) as column:
                e.store(zeros, buffer, self.rows.at(row, column))

    def merge(self, exp: Elementwise, distance: Index, count: Index) -> None:
        """Takes in the state of the same queries over other keys, which lies `distance` on."""
        e, buffer, lanes = self.buffer.e, self.buffer, self.lanes

        def both(at: Index) -> tuple[Val, Val]:
            return e.load(buffer, at, lanes), e.load(buffer, at + distance, lanes)

        with e.loop(0, count) as row:
            peaks = both(self.peak(row))
            peak = _larger(*peaks)
            ours, theirs = (exp(each - _shift_for(e, peak)) for each in peaks)
            e.store(peak, buffer, self.peak(row))
            with e.loop(lanes, self.rows.row_stride, lanes) as column:
                own, other = both(at := self.rows.at(row, column))
                e.store(e.fma(own, ours, other * theirs), buffer, at)

    def add(self, sums: Sequence[Sequence[Val]], column: Index, decays: Index) -> None:
        """Adds a tile of weighted values to the output, which fades as the maximum grows."""
        e, buffer, lanes = self.buffer.e, self.buffer, self.lanes
        for row, vectors in enumerate(sums):
            decay, start = e.load(buffer, decays + row * lanes, lanes), self.output.at(row, column)
            for n, vector in enumerate(vectors):
                at = start + n * lanes
                e.store(e.fma(e.load(buffer, at, lanes), decay, vector), buffer, at)


def weigh(
    exp: Elementwise,
    state: State,
    scores: Plane,
    biases: Sequence[Plane | None],
    keys: Index,
    decays: Index,
    keep: Callable[[Val, int, Index], None],
    is_all: Condition,
) -> None:
    """Turns a strip's scores into weights, and brings the maxima and the sums up to date.

    Each row has an entry in `biases`. `keep` gets each vector of weights, with its row and its
    first key. `decays` gets a vector for each row: the factor for what was summed before.

    Where these keys are all that there are, the state is not read. It is left with each row's whole
    sum in every lane, and `decays` with the reciprocal of that.
    """
    e, buffer, lanes, rows = scores.buffer.e, scores.buffer, state.lanes, range(len(biases))
    lowest = e.splat(e.const(-math.inf, buffer.element), lanes)
    found = [e.var(lowest) for _ in rows]

    def adjust(key: Index, is_inside: Val | None) -> None:
        for row, bias, peak in zip(rows, biases, found):
            score = raw = e.load(buffer, at := scores.at(row, key), lanes)
            if bias is not None:
                score += e.load(buffer, bias.at(0, key), lanes)
            if is_inside is not None:
                score = e.select(is_inside, score, lowest)
            if score is not raw:
                e.store(score, buffer, at)
            peak.set(_larger(score, peak))

    with e.loop(0, whole := keys // lanes * lanes, lanes, found) as key:
        adjust(key, None)
    with e.loop(whole, keys, lanes, found) as key:
        adjust(key, e.first_lanes(keys - key, lanes))
    for peak in found:
        peak.set(_across(peak, _larger))
    for _ in e.when(negated(is_all), found):
        for row, peak in zip(rows, found):
            peak.set(_larger(peak, before := e.load(buffer, state.peak(row), lanes)))
            e.store(exp(before - _shift_for(e, peak)), buffer, decays + row * lanes)
            e.store(peak, buffer, state.peak(row))
    shifts = [_shift_for(e, peak) for peak in found]
    totals = [e.var(e.const(0.0, lowest.type)) for _ in rows]
    with e.loop(0, keys, lanes, totals) as key:
        for row, shift, total in zip(rows, shifts, totals):
            weight = exp(e.load(buffer, scores.at(row, key), lanes) - shift)
            keep(weight, row, key)
            total.set(total + weight)
    for is_whole in e.branches(is_all):
        for row, total in zip(rows, totals):
            factor, at = decays + row * lanes, state.total(row)
            if is_whole:
                e.store(summed := _across(total, Val.__add__), buffer, at)
                e.store(1.0 / summed, buffer, factor)
            else:
                decay = e.load(buffer, factor, lanes)
                e.store(e.fma(e.load(buffer, at, lanes), decay, total), buffer, at)


def _across(vector: Val, combine: Callable[[Val, Val], Val]) -> Val:
    """Combines all lanes, and leaves the result in each."""
    lanes = vector.lanes or 1
    for bit in range(lanes.bit_length() - 1):
        order = [n ^ (1 << bit) for n in range(lanes)]
        vector = combine(vector.e.shuffle(vector, vector, order), vector)
    return vector


def _shift_for(e: Emitter, peak: Val) -> Val:
    return e.select(peak.eq(-math.inf), 0.0, peak)


def _larger(candidate: Val, peak: Val) -> Val:
    """One instruction on x86, where a true maximum takes several."""
    return peak.e.select(candidate > peak, candidate, peak)
