"""The bodies of the streaming kernel: one block's strip of the result, in either way of sharing."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from tilewright.backends.cuda.kernels import ptx
from tilewright.backends.cuda.kernels.dequantising import Dequantiser, as_narrow
from tilewright.backends.cuda.kernels.epilogue import Epilogue
from tilewright.backends.cuda.kernels.launch import Kernel
from tilewright.backends.cuda.kernels.operands import Array, Axis
from tilewright.backends.cuda.kernels.runs import Runs, load_words
from tilewright.backends.cuda.kernels.tiles import Fragment, Place
from tilewright.backends.cuda.plans.streaming import COLUMNS, ROWS, SHARERS, Strip
from tilewright.build.contractions import Factor
from tilewright.build.values import Condition, Index, Val, Var, ceil_div, every, known, minimum
from tilewright.dialects.structured import Structured
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import F32, I32, INDEX, Type
from tilewright.kernels.sums import Totals
from tilewright.layout import LinearLayout, f2

_WORDS = ptx.CHUNK_BYTES // 4
_CHUNK = 8  # 16-bit floats, which are the depth that one lane gives to two instructions
_HALF = COLUMNS // 2  # between the two columns that a lane has in one instruction
_HELD = 16  # f32 weights of a column that wait in registers while the rows pass
_SKEW = 4  # words after each row of partial sums, so that a warp's stores miss each other's banks

Sums = dict[Place, Var]


@dataclass(frozen=True)
class Rows:
    """The first factor, from a block's first row on. Each row's depth is one aligned stretch."""

    array: Array
    axis: Axis
    origin: Index

    @property
    def count(self) -> Index:
        return self.axis.size - self.origin

    def start(self, row: Index) -> Index:
        """A row past the end is the last again."""
        return self.array.offset + self.array.along(self.axis, self.axis.clamped(self.origin + row))

    def chunk(self, at: Index) -> list[Val]:
        return load_words(self.array.buffer, at * byte_size(self.array.buffer.element) // 4, _WORDS)


@dataclass(frozen=True)
class Run:
    """One of a lane's runs in a step, for each of its columns."""

    start: Index  # along the depth; past the end it is the last run's
    counts: Condition
    columns: Sequence[Dequantiser]

    def masked(self, x: Val) -> Val:
        return x.e.select(self.counts, x, 0)


class Weights:
    """The second factor, as the lanes of a warp read it."""

    def __init__(
        self,
        k: Kernel,
        view: Structured,
        factor: Factor,
        runs: Runs,
        columns: Axis,
        element: Type,
        strip: Strip,
    ):
        self.k, self.e, self.view, self.factor, self.runs = k, k.e, view, factor, runs
        self.columns, self.element, self.strip = columns, element, strip
        thread = k.thread.to(INDEX, unsigned=True)
        self.warp, self.line = thread // k.warp, thread % k.warp // SHARERS
        self.turn = thread % SHARERS
        self.steps = ceil_div(runs.depth.size, strip.depth)

    def stream(
        self, first_column: Index, count: int, first: Index, stride: int, carry: Sequence[Var]
    ) -> Iterator[tuple[Val, list[Run]]]:
        """Emits the caller's loop body for a warp's steps, over `count` columns."""
        e, runs, length = self.e, self.runs, self.runs.length
        last = runs.depth.size - length
        places = (first_column + self.line + n for n in range(0, count, _HALF))
        points = [self.columns.point(self.columns.clamped(place)) for place in places]
        origins = [[array.at(point) for array in runs.arrays] for point in points]
        moving = [n for n in range(len(runs.arrays)) if n == 0 or runs.moves(n)]
        fixed = [
            {n: runs.read(n, at, 0) for n, at in enumerate(column) if n not in moving}
            for column in origins
        ]

        def starts(step: Index) -> list[Index]:
            own = step * self.strip.depth + self.turn * length
            return [own + n for n in range(0, self.strip.depth, SHARERS * length)]

        def fetch(step: Index) -> list[Val]:
            inside = [minimum(start, last) for start in starts(step)]
            each = ((n, at[n], start) for start in inside for at in origins for n in moving)
            return [value for n, at, start in each for value in runs.read(n, at, start)]

        def run_at(start: Index, values: Iterator[Val]) -> Run:
            loaded = (
                [own.get(n) or list(islice(values, runs.count(n))) for n in range(len(runs.arrays))]
                for own in fixed
            )
            columns = [Dequantiser(self.view, self.factor, runs, each) for each in loaded]
            if known(runs.depth.size % self.strip.depth, 0):
                return Run(start, True, columns)
            return Run(minimum(start, last), start <= last, columns)

        held = list(map(e.var, fetch(first)))
        with e.loop(first, self.steps, stride, [*carry, *held]) as step:
            current = iter([variable.frozen() for variable in held])
            for _ in e.when(every(self.steps > stride, step + stride < self.steps), held):
                for variable, value in zip(held, fetch(step + stride)):
                    variable.set(value)
            yield step, [run_at(start, current) for start in starts(step)]

    def words(self, run: Run, place: int) -> list[list[Val]]:
        """For each column, a chunk of a run."""
        value = as_narrow(self.factor.value, self.element)
        assert value is not None
        return [
            [run.masked(each.pair(value, place + n, self.element)) for n in range(0, _CHUNK, 2)]
            for each in run.columns
        ]

    def multiply(self, sums: Sums, row: int, words: list[list[Val]], chunk: Sequence[Val]) -> None:
        """Adds the products with a chunk of the 8 rows from `row` on."""
        totals, left, right = ptx.registers(0, 4), ptx.registers(4, 4), ptx.registers(8, 2)
        text = (
            f"mma.sync.aligned.m16n8k16.row.col.f32.{self.element}.{self.element}.f32 "
            f"{totals}, {left}, {right}, {totals};"
        )
        for n in range(0, _WORDS, 2):
            for column in range(0, len(words), 2):
                own = [sums[row + i, _HALF * (column + j)] for j in (0, 1) for i in (0, 1)]
                operands = [words[column + j][n + i] for i in (0, 1) for j in (0, 1)]
                results = ptx.asm(self.e, text, [*operands, *chunk[n : n + 2]], updated=own)
                for total, result in zip(own, results):
                    total.set(result)


def along_the_depth(w: Weights, rows: Rows, first_column: Index, epilogue: Epilogue) -> None:
    """For a few rows. The warps wait for each other only to add their sums, in a fixed order."""
    k, e, strip = w.k, w.e, w.strip
    by_lane = w.element == F32
    own = [row for row in range(strip.rows) if by_lane or row % ROWS < 2]
    sums = {(row, column): e.var(e.const(0, F32)) for row in own for column in (0, _HALF)}
    totals = Totals(e, list(sums.values()) if strip.segment else [])
    carry = [*sums.values(), *totals.variables]
    for step, runs in w.stream(first_column, COLUMNS, w.warp, strip.warps, carry):
        (_with_fmas if by_lane else _on_tensor_cores)(w, rows, runs, sums)
        if strip.segment:
            for _ in e.when((step // strip.warps % strip.segment).eq(strip.segment - 1), carry):
                totals.absorb()
    totals.give_back()

    pitch = COLUMNS + _SKEW
    parts = k.reserve(4 * strip.warps * strip.rows * pitch)

    def address(warp: Index, row: Index, column: Index) -> Val:
        return parts + e.like(4 * ((warp * strip.rows + row) * pitch + column)).to(I32)

    for row in own:
        for _ in e.when(not by_lane or rows.count > row):
            for column in (0, _HALF):
                total: Val = sums[row, column]
                if by_lane:
                    total = ptx.across_lanes(total, f2.units(f2.log2(SHARERS)), operator.add)
                at = address(w.warp, row if by_lane else row + 2 * w.turn, w.line + column)
                for _ in e.when(not by_lane or w.turn.eq(0)):
                    ptx.store_shared(e, at, [total])
    ptx.barrier(e)
    _finish(w, rows, first_column, address, epilogue)


def _finish(
    w: Weights,
    rows: Rows,
    first_column: Index,
    address: Callable[[Index, Index, Index], Val],
    epilogue: Epilogue,
) -> None:
    """A thread for each result adds the parts that `address` gives for each warp."""
    k, e, strip = w.k, w.e, w.strip
    thread, count = k.thread.to(INDEX, unsigned=True), minimum(rows.count, strip.rows) * COLUMNS
    with e.loop(thread, count, strip.threads) as number:
        row, column = number // COLUMNS, number % COLUMNS
        for _ in e.when(first_column + column < w.columns.size):
            point = rows.axis.point(rows.origin + row) | w.columns.point(first_column + column)
            read = [array.load(array.at(point)) for array in epilogue.sources]
            each = (ptx.load_shared(e, address(n, row, column), F32)[0] for n in range(strip.warps))
            results = epilogue.compute(functools.reduce(operator.add, each), read)
            for result, array in zip(results, epilogue.targets):
                array.store(result, array.at(point))


def _if_there(rows: Rows, row: int, carry: Sequence[Var]) -> Iterator[None]:
    return carry[0].e.when(row == 0 or rows.count > row, carry)


def _on_tensor_cores(w: Weights, rows: Rows, runs: Sequence[Run], sums: Sums) -> None:
    for run in runs:
        places = range(0, w.runs.length, _CHUNK)
        words = [w.words(run, place) for place in places]
        for row in range(0, w.strip.rows, ROWS):
            for _ in _if_there(rows, row, [x for (n, _), x in sums.items() if n - row in (0, 1)]):
                first = rows.start(row + w.line) + run.start
                chunks = [list(map(run.masked, rows.chunk(first + place))) for place in places]
                for own, chunk in zip(words, chunks):
                    w.multiply(sums, row, own, chunk)


def _with_fmas(w: Weights, rows: Rows, runs: Sequence[Run], sums: Sums) -> None:
    """A run past the end adds nothing, so it is skipped."""
    e, length = w.e, w.runs.length
    for run in runs:
        for _ in e.when(run.counts, list(sums.values())):
            for first in range(0, length, _HELD):
                places = range(first, min(first + _HELD, length))
                weights = [[x.single(w.factor.value, n) for n in places] for x in run.columns]
                _add_to_rows(rows, run.start + first, weights, sums)


def _add_to_rows(rows: Rows, start: Index, weights: Sequence[Sequence[Val]], sums: Sums) -> None:
    for row in sorted({row for row, _ in sums}):
        own = [sums[row, 0], sums[row, _HALF]]
        for _ in _if_there(rows, row, own):
            first = rows.start(row) + start
            words = [x for n in range(0, len(weights[0]), _WORDS) for x in rows.chunk(first + n)]
            for total, column in zip(own, weights):
                for word, weight in zip(words, column):
                    total.set(total.e.apply("math.fma", word.bitcast(F32), weight, total))


def side_by_side(w: Weights, rows: Rows, first_column: Index) -> Fragment:
    """For many rows. Each weight is computed once for all the rows of the block."""
    k, e, strip, length = w.k, w.e, w.strip, w.runs.length
    width, pitch = strip.columns // strip.warps, 2 * strip.depth
    ring = k.reserve(strip.stages * strip.rows * pitch)

    def stage(step: Index) -> Val:
        return ring + e.like(step % strip.stages * (strip.rows * pitch)).to(I32)

    fetch = _fetcher(w, rows, stage)
    sums = Fragment.zeros(e, _accumulator(strip), F32)
    for first in range(strip.stages - 1):
        fetch(first)
    line, turn = w.line.to(I32), w.turn.to(I32)
    for step, runs in w.stream(first_column + w.warp * width, width, 0, 1, sums.variables):
        ptx.await_copies(e, strip.stages - 2)
        ptx.barrier(e)
        fetch(step + (strip.stages - 1))
        chunks = [(run, place) for run in runs for place in range(0, length, _CHUNK)]
        for number, (run, place) in enumerate(chunks):
            slot = _swizzled(turn + number * SHARERS, line)
            words, own = w.words(run, place), stage(step) + line * pitch + slot * ptx.CHUNK_BYTES
            for row in range(0, strip.rows, ROWS):
                chunk = ptx.load_shared(e, own + row * pitch, I32, _WORDS)
                w.multiply(sums.values, row, words, chunk)
    ptx.await_copies(e, 0)
    return sums


def _swizzled(slot: Val, row: Val) -> Val:
    """Two rows of four chunks, which a quarter of a warp reads together, fill the banks."""
    return slot ^ row % 2 * SHARERS


def _fetcher(w: Weights, rows: Rows, stage: Callable[[Index], Val]) -> Callable[[Index], None]:
    """In a stage, the four chunks that the sharers of a column read together are neighbours."""
    k, e, strip, chunks = w.k, w.e, w.strip, w.runs.length // _CHUNK
    slots, thread = strip.depth // _CHUNK, k.thread.to(INDEX, unsigned=True)
    row = thread // slots
    slot = _swizzled(thread % slots, row)
    number, turn = slot // SHARERS, slot % SHARERS
    place = ((number // chunks * SHARERS + turn) * chunks + number % chunks) * _CHUNK
    base = ptx.address_of(rows.array.buffer)
    firsts = {
        n: base + 2 * (rows.start(row + n) + place)
        for n in range(0, strip.rows, strip.threads // slots)
    }

    def fetch(step: Index) -> None:
        depth, own = step * strip.depth, stage(step) + k.thread * ptx.CHUNK_BYTES
        exists = place + depth < w.runs.depth.size
        for n, first in firsts.items():
            ptx.copy_chunk(e, own + n * slots * ptx.CHUNK_BYTES, first + 2 * depth, exists)
        ptx.commit_copies(e)

    return fetch


def _accumulator(strip: Strip) -> LinearLayout:
    """That of `mma.sync`, transposed."""

    def doubling(low: int, high: int) -> list[int]:
        return f2.units(f2.log2(high))[f2.log2(low) :]

    width = strip.columns // strip.warps
    bases = {
        "register": [
            *([n, 0] for n in (1, *doubling(ROWS, strip.rows))),
            *([0, n] for n in doubling(_HALF, width)),
        ],
        "lane": [*([n, 0] for n in doubling(2, ROWS)), *([0, n] for n in doubling(1, _HALF))],
        "warp": [[0, n] for n in doubling(width, strip.columns)],
        "block": [],
    }
    return LinearLayout.from_bases(bases, ["dim0", "dim1"])
