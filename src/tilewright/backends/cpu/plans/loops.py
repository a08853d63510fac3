"""The plans for ops that run in their own loops: one op, several on the same rows, a transpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.build.values import (
    Index,
    ceil_div,
    choose,
    dot,
    known,
    maximum,
    minimum,
    round_up,
)
from tilewright.kernels.plans import Plan, Rule
from tilewright.kernels.threads import Grain

TASK_WORK = 1 << 16  # simple operations in one task, at least
_STRIP_ELEMENTS = 1024
_TASKS_PER_THREAD = 8
_SHARES_PER_THREAD = 7


def _task_work(threads: Index, total: Index) -> Index:
    """Long tasks let the chip prefetch, and many let threads even out."""
    return maximum(minimum(total // (threads * _TASKS_PER_THREAD), 64 * TASK_WORK), TASK_WORK)


@dataclass(frozen=True)
class Vectors:
    """Which of an op's loops takes the lanes. Loops that merge are named by the last."""

    loop: int | None
    lanes: int
    reduces: bool
    operations: int  # simple ones, in a trip of the body
    chains: int = 4  # accumulators that advance side by side, to hide the latency of each
    unrolled: int = 4  # trips of an inner loop, such as a window's, that are not worth a loop
    bundles: bool = False  # whether each op of the body runs on all chains before the next op
    strip: int | None = None  # trips of the inner loop, at least, in one sweep along the lanes
    scans: bool = False  # whether the lanes hold a running total
    picks: bool = False  # whether the lanes only look for the elements that the body must see
    chunk: int = 64  # vectors that it looks through at a time
    place_bits: int = 32  # of a position in such a chunk

    def strip_length(self, width: Index) -> Index:
        """Narrow rows lie close together, so many of them make one stream."""
        assert self.strip is not None
        return maximum(_STRIP_ELEMENTS // maximum(width, 1), self.strip)

    def __str__(self) -> str:
        if self.loop is None:
            return "scalar loops"
        how = "reduced" if self.reduces else "parallel"
        if self.picks or self.scans:
            how = "searched" if self.picks else "scanned"
        return f"loops with {self.lanes} lanes along {how} d{self.loop}"


@dataclass(frozen=True)
class Space:
    """The independent loops are `rows` by `last`, and each of their points has `terms` trips."""

    rows: Index
    last: Index
    terms: Index


@dataclass(frozen=True)
class LoopCuts:
    """A task is one share of the terms, for a chunk of the last loop in a group of rows."""

    threads: Index
    shares: Index
    chunk: Index
    group: Index


@dataclass(frozen=True)
class LoopsPlan(Plan):
    vectors: Vectors
    grain: Grain
    shares_terms: Rule[Space]  # whether threads each reduce a part of the outermost inner loop

    def __str__(self) -> str:
        return ", ".join([str(self.vectors), *self.changes.words])

    def cuts(self, x: Space, available: Index) -> LoopCuts:
        v, is_long = self.vectors, self.shares_terms.holds(x)
        each = maximum(x.terms, 1) * v.operations
        total = x.rows * x.last * each
        threads = self.grain.threads(available, total)
        step, work = (
            1 if v.reduces or v.loop is None else v.lanes * v.chains,
            _task_work(threads, total),
        )
        chunk = minimum(round_up(ceil_div(work, each), step), x.last)
        chunk = choose(is_long, x.last, chunk)  # so that memory is read in order
        shares = choose(is_long, (threads - 1) * _SHARES_PER_THREAD + 1, 1)
        return LoopCuts(threads, shares, chunk, ceil_div(work, chunk * each))


@dataclass(frozen=True)
class RowCuts:
    threads: Index
    block: Index  # rows that all ops run on before the next
    group: Index  # rows of a task


@dataclass(frozen=True)
class RowsPlan(Plan):
    ops: tuple[Vectors, ...]
    block_elements: int | None  # of one operand; None where a block is one row
    prefetcher: int | None  # the op that fetches the next rows meanwhile
    grain: Grain

    def __str__(self) -> str:
        users: dict[str, list[str]] = {}
        for number, op in enumerate(self.ops, 1):
            users.setdefault(str(op), []).append(str(number))
        named = [f"{how} for op {'+'.join(numbers)}" for how, numbers in users.items()]
        ops = "; ".join(named if len(users) > 1 else users)
        return ", ".join(
            [f"{len(self.ops)} ops on a few rows at a time: {ops}", *self.changes.words]
        )

    def cuts(self, rows: Index, lengths: Sequence[Index], available: Index) -> RowCuts:
        """`lengths` has the trips of each op in one row."""
        block: Index = 1
        if self.block_elements is not None:
            longest: Index = 1
            for length in lengths:
                longest = maximum(longest, length)
            block = ceil_div(self.block_elements, longest)
        each = maximum(dot(lengths, (op.operations for op in self.ops)), 1)
        threads = self.grain.threads(available, rows * each)
        if known(threads, 1):
            return RowCuts(1, block, rows)
        return RowCuts(
            threads, block, round_up(ceil_div(_task_work(threads, rows * each), each), block)
        )


@dataclass(frozen=True)
class TransposePlan(Plan):
    down: int  # the loop along which the input runs
    across: int  # and the output
    lanes: int
    grain: Grain
    side: int = 64  # of a block

    def __str__(self) -> str:
        return f"blocks transposed from d{self.down} to d{self.across}"

    def strips_in_a_task(self, across: Index) -> Index:
        return ceil_div(TASK_WORK, self.side * across)
