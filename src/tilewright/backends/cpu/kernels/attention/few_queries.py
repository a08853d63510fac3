"""The two products of attention where there are too few queries to fill a vector.

That is how a language model decodes. The head and the values take the lanes instead, so that keys
and values stream through once, along their rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.backends.cpu.kernels.contraction import thin
from tilewright.backends.cpu.kernels.microkernel import Accumulators, Rows
from tilewright.backends.cpu.kernels.packing import Plane
from tilewright.backends.cpu.plans.attention import AttentionPlan
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.emitter import Emitter
from tilewright.build.values import Condition, Index, Val
from tilewright.ir.types import VectorType


def scores(
    e: Emitter,
    tile: RegisterTile,
    k: Rows,
    keys: Sequence[Index],
    queries: Plane,
    count: Index,
    head: Index,
    target: Plane,
) -> None:
    """Some keys' scores with each of `count` queries, which are the rows of `queries`."""
    for key in keys:
        e.store(
            e.const(0.0, VectorType((tile.lanes,), tile.element)), target.buffer, target.at(key)
        )
    rows = [Plane(k.buffer, k.start(key), 0) for key in keys]
    for found in thin.dots(e, tile, rows, queries, count, head):
        for i, query, score in found:
            e.store(score, target.buffer, target.at(keys[i], query))


def accumulate(
    e: Emitter,
    plan: AttentionPlan,
    v: Rows,
    weights: Plane,
    keys: Index,
    decay: Val,
    output: Plane,
    size: Index,
    prefetches: Condition,
) -> None:
    """Add the weighted values to one query's row of the output, which is whole vectors long."""
    lanes, chains = plan.tile.lanes, plan.chains
    whole = size // (chains * lanes) * (chains * lanes)
    for first, stop, vectors in ((0, whole, chains), (whole, size, 1)):
        with e.loop(first, stop, vectors * lanes) as n:
            mask = e.first_lanes(size - n, lanes) if vectors == 1 else None
            values = Plane(v.buffer, v.start(0) + n, v.step)
            columns = range(0, vectors * lanes, lanes)
            sums = Accumulators(e, plan.tile, 1, columns, mask)
            with e.loop(0, keys, 1, sums.variables) as key:
                for _ in e.when(prefetches):
                    for column in columns:
                        e.prefetch(v.buffer, values.at(key + plan.keys_ahead, column))
                sums.step([weights.transposed], values, key)
            for column, total in zip(columns, sums.sums[0]):
                at = output.at(0, n + column)
                e.store(e.fma(e.load(output.buffer, at, lanes), decay, total), output.buffer, at)
