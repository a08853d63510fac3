"""What a partitioned function costs each rank: bytes received, and memory held."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.dialects import shard
from tilewright.dialects.shard.collectives import EXCHANGE, grid_axes
from tilewright.dialects.structured import structured
from tilewright.errors import Place
from tilewright.ir import Block, Operation, Value
from tilewright.ir.dtypes import Array, byte_size
from tilewright.ir.types import INDEX, ShapedType
from tilewright.sharding.graph import CONTROL
from tilewright.sharding.local import LocalEmitter
from tilewright.sharding.rules import is_tensor, tensors

_SILENT = ("shard.all_slice", "shard.send")
_VIEWS = ("tensor.cast", "tensor.expand_shape", "tensor.collapse_shape", "tensor.extract_slice")
_IN_PLACE = {EXCHANGE: 1, "tensor.insert_slice": 1, "shard.update_halo": 0, "shard.all_reduce": 0}


@dataclass(frozen=True)
class Traffic:
    """One collective. Byte counts are of the rank with the most, and None if sizes are dynamic."""

    name: str
    axes: tuple[int, ...]
    operand_bytes: int | None
    received_bytes: int | None
    place: Place | None
    repeats: bool  # it is inside a loop
    finds_a_size: bool  # it adds up the shards of a dynamic dimension


@dataclass(frozen=True)
class Memory:
    """The bytes of the ranks that are alike in this."""

    first_rank: int
    ranks: int | None
    arguments: int
    results: int
    peak: int


def _bytes(e: LocalEmitter, value: Value) -> Array | None:
    """A table with each rank's size of a tensor."""
    if not isinstance(value.type, ShapedType):
        return e.survey.product([0])
    lengths = value.type.static_shape or e.lengths.get(value)
    if lengths is None and (source := _reused(value)) is not None:
        return _bytes(e, source)
    count = e.survey.product(list(lengths or ())) if lengths or not value.type.rank else None
    return None if count is None else count * byte_size(value.type.element)


def _reused(value: Value) -> Value | None:
    """The operand whose memory a result can take over."""
    op = value.op
    if op and (view := structured(op)):
        return view.outputs[value.index]
    return op.operands[_IN_PLACE[op.name]] if op and op.name in _IN_PLACE else None


def _largest(table: Array | None) -> int | None:
    return None if table is None else int(np.ceil(table.max()))


def traffic(e: LocalEmitter, function: Operation) -> Iterator[Traffic]:
    for op in function.walk():
        is_halo = op.name == "shard.update_halo"
        if op.name in _SILENT or not (is_halo or "grid_axes" in op.attributes):
            continue
        axes = sum(shard.split_axes(op), ()) if is_halo else grid_axes(op)
        if (count := e.grid.count(axes)) == 1:
            continue
        source = op.operands[0]
        yield Traffic(
            op.name.partition(".")[2],
            axes,
            _largest(_bytes(e, source)),
            _largest(_received(e, op, count)),
            op.location.place,
            any(holder.name in ("scf.for", "scf.while") for holder in op.ancestors()),
            source.shaped.element == INDEX and bool(source.made_by("tensor.from_elements")),
        )


def _received(e: LocalEmitter, op: Operation, count: int | None) -> Array | None:
    """Reductions are counted as the ring algorithm moves them, which is the least possible."""
    if op in e.received or op.name in (EXCHANGE, "shard.update_halo"):
        elements = e.received.get(op)
        return None if elements is None else elements * byte_size(op.result.shaped.element)
    source, result = _bytes(e, op.operands[0]), _bytes(e, op.result)
    if source is None or result is None or count is None:
        return None
    match op.name.partition(".")[2]:
        case "all_reduce" | "reduce":
            return np.asarray(result * 2 * (count - 1) / count)
        case "reduce_scatter":
            return result * (count - 1)
        case "all_gather" | "gather":
            return np.asarray(result - source)
        case "all_to_all":
            return np.asarray(result * (count - 1) / count)
    return result


class _Unknown(Exception):
    """A size is dynamic."""


def _total(e: LocalEmitter, values: Iterable[Value]) -> Array:
    total = np.zeros([1] * len(e.grid.shape))
    for table in (_bytes(e, value) for value in values):
        if table is None:
            raise _Unknown
        total = total + table
    return total


def _peak(e: LocalEmitter, block: Block) -> Array:
    """The most that the tensors made in a block hold at once. Empty ones count once written."""
    last_use = {v: op for op in block for inner in op.walk() for v in tensors(inner.operands)}
    homes: dict[Value, Value] = {}  # of each live tensor, the one whose memory it is in
    peak = _total(e, [])
    for op in block:
        ending = [value for value in homes if last_use.get(value, op) is op]
        for result in filter(is_tensor, op.results if op.name != "tensor.empty" else ()):
            source = op.operands[0] if op.name in _VIEWS else _reused(result)
            if source in ending or (op.name in _VIEWS and source in homes):
                homes[result] = homes[source]
            elif op.name not in _VIEWS:
                homes[result] = result
        live = _total(e, dict.fromkeys(homes.values()))
        inner = (b for region in op.regions for b in region.blocks if op.name in CONTROL)
        for extra in (0, *(_peak(e, b) for b in inner)):
            peak = np.maximum(peak, live + extra)
        for value in ending:
            del homes[value]
    return peak


def memory(e: LocalEmitter, function: Operation) -> list[Memory] | None:
    """Largest first. The peak includes the arguments, and leaves out the kernels' scratch space."""
    body = function.body
    try:
        arguments, results = _total(e, body.arguments), _total(e, body.terminator.operands)
        tables = np.broadcast_arrays(arguments + _peak(e, body), arguments, results)
    except _Unknown:
        return None
    rows = np.stack([table.reshape(-1) for table in tables], 1)
    kinds, firsts, counts = np.unique(rows, axis=0, return_index=True, return_counts=True)
    found, total = [], e.grid.count()
    for (peak, taken, given), first, count in zip(kinds[::-1], firsts[::-1], counts[::-1]):
        place = list(map(int, np.unravel_index(first, tables[0].shape)))
        ranks = total and total // len(rows) * int(count)
        found.append(
            Memory(e.grid.position(place) if total else 0, ranks, int(taken), int(given), int(peak))
        )
    return found
