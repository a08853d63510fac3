"""What a partitioned function costs each rank: bytes received, and memory held."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.build.values import Index
from tilewright.dialects import global_values, shard
from tilewright.dialects.shard.collectives import EXCHANGE, grid_axes
from tilewright.dialects.shard.layout import Grid
from tilewright.dialects.structured import structured
from tilewright.errors import Place
from tilewright.ir import Block, Operation, Value
from tilewright.ir.dtypes import Array, byte_size
from tilewright.ir.types import INDEX, ShapedType
from tilewright.sharding.estimates import VIEWS, is_constant, is_weight, trips_of, weights_among
from tilewright.sharding.graph import CONTROL, ops_of
from tilewright.sharding.links import Links
from tilewright.sharding.local import LocalEmitter, Span
from tilewright.sharding.lookups import SCATTER
from tilewright.sharding.rules import is_tensor, tensors

_SILENT = ("shard.all_slice", "shard.send")
_CUTS = ("tensor.extract_slice", "shard.all_slice", "tensor.cast")
_IN_PLACE = {
    **dict.fromkeys((EXCHANGE, "tensor.insert_slice"), 1),
    **dict.fromkeys(("shard.update_halo", "shard.all_reduce"), 0),
    SCATTER: -1,
}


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
    cause: str
    layer: str

    # For one call, with a guess for each dynamic size and for each loop's trips.
    count: int
    predicted_bytes: int
    predicted_seconds: float


@dataclass(frozen=True)
class Memory:
    """The bytes of the ranks that are alike in this."""

    first_rank: int
    ranks: int | None
    arguments: int
    results: int
    peak: int
    weights: int
    state: int


class _Unknown(Exception):
    """A size is dynamic."""


class _Sizes:
    """Tables, with each rank's bytes. With a `guess` for dynamic sizes, none is unknown."""

    def __init__(self, e: LocalEmitter, guess: int | None = None):
        self._e, self._guess = e, guess
        self._survey = e.survey.guessing(guess) if guess else e.survey
        self._known: dict[Value, Array | None] = {}
        self.zero = np.zeros([1] * len(e.grid.shape))

    def of(self, value: Value) -> Array | None:
        if value not in self._known:
            self._known[value] = self._found(value)
        return self._known[value]

    def _found(self, value: Value) -> Array | None:
        if not isinstance(value.type, ShapedType):
            return self.zero
        lengths: Sequence[Index] | None = value.type.static_shape
        lengths = self._e.lengths.get(value) if lengths is None else lengths
        if lengths is None and (source := _reused(value)) is not None:
            return self.of(source)
        if lengths is None and self._guess:
            lengths = [self._guess if size is None else size for size in value.type.shape]
        count = None if lengths is None else self._survey.product(list(lengths))
        return None if count is None else count * byte_size(value.type.element)

    def total(self, values: Iterable[Value]) -> Array:
        total = self.zero
        for table in map(self.of, values):
            if table is None:
                raise _Unknown
            total = total + table
        return total

    def received(self, op: Operation, count: int | None) -> Array | None:
        """Reductions are counted as the ring algorithm moves them, which is the least possible."""
        if op.name in (EXCHANGE, "shard.update_halo"):
            if op not in self._e.received:
                return self.of(op.result) if self._guess else None
            got, had = map(self._elements, self._e.received[op])
            width = byte_size(op.result.shaped.element)
            return None if got is None or had is None else np.maximum(got - had, 0) * width
        source, result, count = self.of(op.operands[0]), self.of(op.result), count or self._guess
        if source is None or result is None or count is None:
            return None
        match op.name.partition(".")[2]:
            case "all_reduce" | "reduce":
                return np.asarray(result * 2 * (count - 1) / count)
            case "reduce_scatter":
                return result * (count - 1)
            case "all_gather" | "gather":
                return np.asarray(np.maximum(result - source, 0))
            case "all_to_all":
                return np.asarray(result * (count - 1) / count)
        return result

    def _elements(self, box: Sequence[Span]) -> Array | None:
        return self._survey.product([span.length for span in box])


def _reused(value: Value) -> Value | None:
    """The operand whose memory a result can take over."""
    op = value.op
    if op and (view := structured(op)):
        return view.outputs[value.index]
    return op.operands[_IN_PLACE[op.name]] if op and op.name in _IN_PLACE else None


def _largest(table: Array | None) -> int | None:
    return None if table is None else int(np.ceil(table.max()))


def traffic(e: LocalEmitter, function: Operation, links: Links, guess: int) -> Iterator[Traffic]:
    known, guessed = _Sizes(e), _Sizes(e, guess)
    for op in function.walk():
        is_halo = op.name == "shard.update_halo"
        if op.name in _SILENT or not (is_halo or "grid_axes" in op.attributes):
            continue
        axes = sum(shard.split_axes(op), ()) if is_halo else grid_axes(op)
        if (count := shard.group_size(op, axes)) == 1:
            continue
        source, trips = op.operands[0], trips_of(op, guess)
        received = _largest(guessed.received(op, count)) or 0
        dim = op.attributes.get("gather_axis") or op.attributes.get("concat_axis")
        is_uneven = dim is not None and source.shaped.shape[dim.value] is None
        is_irregular = is_uneven or is_halo or op.name == EXCHANGE
        yield Traffic(
            op.name.partition(".")[2],
            axes,
            _largest(known.of(source)),
            _largest(known.received(op, count)),
            op.location.place,
            any(holder.name in ("scf.for", "scf.while") for holder in op.ancestors()),
            source.shaped.element == INDEX and bool(source.made_by("tensor.from_elements")),
            e.causes.get(op) or "the program calls it",
            op.location.layer,
            trips,
            trips * received,
            trips * links.seen_from(Grid.of(op)).seconds(axes, received, is_irregular),
        )


def _peak(sizes: _Sizes, block: Block, fixed: set[Value]) -> Array:
    """The most that the tensors made in a block hold at once. Empty ones count once written.

    Those that are `fixed` are counted elsewhere, and so is any that takes their memory over.
    """
    last_use = {v: op for op in block for inner in op.walk() for v in tensors(inner.operands)}
    homes: dict[Value, Value] = {}  # of each live tensor, the one whose memory it is in
    peak = sizes.zero
    for op in block:
        if not tensors([*op.operands, *op.results]) and not op.regions:
            continue
        ending = [value for value in homes if last_use.get(value, op) is op]
        for result in filter(is_tensor, op.results if op.name != "tensor.empty" else ()):
            source = op.operands[result.index] if op.name in VIEWS else _reused(result)
            is_update = source in fixed and source is not None and last_use.get(source) is op
            if result in fixed or (is_update and _is_state(source)):
                fixed.add(result)
            elif source in ending or (op.name in VIEWS and source in homes):
                homes[result] = homes[source]
            elif op.name not in VIEWS:
                homes[result] = result
        live = sizes.total(dict.fromkeys(homes.values()))
        inner = (b for region in op.regions for b in region.blocks if op.name in CONTROL)
        for extra in (0, *(_peak(sizes, b, fixed) for b in inner)):
            peak = np.maximum(peak, live + extra)
        for value in ending:
            del homes[value]
    return peak


def _is_state(value: Value | None) -> bool:
    while value and value.op and value.op.name not in global_values.LOADS:
        value = value.op.operands[0] if value.op.name in VIEWS else _reused(value)
    return bool(value and value.op)


def _kept_parts(constant: Value) -> list[Value]:
    """Of a constant that is only ever cut, a rank keeps just the cuts."""
    if not constant.users or any(user.name not in _CUTS for user in constant.users):
        return [constant]
    return [part for user in constant.users for part in _kept_parts(user.result)]


def _tables(e: LocalEmitter, function: Operation, guess: int | None) -> list[Array]:
    """In the order of `Memory`'s fields."""
    sizes, body, ops = _Sizes(e, guess), function.body, list(ops_of(function))
    parts = [
        part for op in ops if is_weight(op) for v in tensors(op.results) for part in _kept_parts(v)
    ]
    loads = {op.attributes["global"]: op.result for op in ops if op.name in global_values.LOADS}
    weights, state = sizes.total(parts), sizes.total(loads.values())
    fixed = {
        *weights_among(ops, lambda v: is_constant(v) or e.survey(e.val(v)) is not None),
        *(op.result for op in ops if op.name in global_values.LOADS),
    }
    arguments, results = sizes.total(body.arguments), sizes.total(body.terminator.operands)
    made = _peak(sizes, body, fixed)
    copies = sizes.total(v for v in tensors(body.terminator.operands) if v in fixed)
    peak = arguments + weights + state + made + copies
    return list(np.broadcast_arrays(arguments, results, peak, weights, state))


def held(e: LocalEmitter, function: Operation, guess: int) -> Memory:
    """The most that any rank holds of each kind, with a guess for each dynamic size."""
    return Memory(0, None, *(int(table.max()) for table in _tables(e, function, guess)))


def memory(e: LocalEmitter, function: Operation) -> list[Memory] | None:
    """Largest first. The peak includes all the rest, and leaves out the kernels' scratch space."""
    try:
        tables = _tables(e, function, None)
    except _Unknown:
        return None
    rows = np.stack([table.reshape(-1) for table in tables], 1)
    kinds, firsts, counts = np.unique(rows, axis=0, return_index=True, return_counts=True)
    found, total = [], e.grid.count()
    for kind, first, count in zip(kinds[::-1], firsts[::-1], counts[::-1]):
        place = list(map(int, np.unravel_index(first, tables[0].shape)))
        ranks = total and total // len(rows) * int(count)
        found.append(Memory(e.grid.position(place) if total else 0, ranks, *map(int, kind)))
    return sorted(found, key=lambda each: -each.peak)
