"""Emitting one rank's code: its place in the grid, its parts of tensors, and collectives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.build.emitter import Emitter
from tilewright.build.generics import fill
from tilewright.build.shapes import expand
from tilewright.build.tensors import cast, empty, tensor_type
from tilewright.build.values import Index, maximum, minimum, product
from tilewright.dialects import shard, views
from tilewright.dialects.shard.layout import Grid, Sharding, Split, block
from tilewright.dialects.shard.sizes import hide_uneven_size, hide_unproven_sizes
from tilewright.ir import Block, Operation, Value
from tilewright.ir.attributes import DenseElements, IntegerAttr, SymbolRef
from tilewright.ir.types import INDEX, TensorType, Type
from tilewright.sharding.survey import Survey


@dataclass(frozen=True)
class Span:
    """The range of one dimension that a rank holds or wants."""

    start: Index
    length: Index

    @property
    def stop(self) -> Index:
        return self.start + self.length


@dataclass(frozen=True, eq=False)
class Part:
    """One rank's part of a tensor."""

    value: Value
    sharding: Sharding
    sizes: Sequence[Index]  # of the whole tensor
    type: TensorType  # of the whole tensor
    is_blank: bool = False  # every element is `filler`, or is not set where that is None
    filler: Value | None = None
    summands: tuple[Value, tuple[int, ...]] | None = None  # this rank's, and the axes to add along


class LocalEmitter(Emitter):
    """For the body of one function. Every rank runs the same code."""

    def __init__(self, body: Block, grid: Grid):
        super().__init__(body)
        self.grid, self.survey = grid, Survey(grid)
        self.lengths: dict[Value, Sequence[Index]] = {}  # of the tensors that were made here
        # For each exchange, the box that a rank gets and the part of it that the rank had.
        self.received: dict[Operation, tuple[Sequence[Span], Sequence[Span]]] = {}
        self.cause = ""  # of the collectives that are emitted now
        self.causes: dict[Operation, str] = {}
        self._body = body
        self._answers: dict[tuple[str, int], Index] = {}

    def insert(self, op: Operation) -> Operation:
        if "grid" in op.attributes:
            self.causes[op] = self.cause
        if op.results and op.results[0].type == INDEX:
            self.survey.operands[op] = op.operands
        return super().insert(op)

    @contextmanager
    def because(self, cause: str) -> Iterator[None]:
        earlier, self.cause = self.cause, cause
        yield
        self.cause = earlier

    # The rank's place

    def _ask(self, name: str, axis: int) -> Index:
        if (name, axis) not in self._answers:
            b = Emitter(self._body, self._body.first, self.location)
            grid, axes = SymbolRef(self.grid.name), shard.axes_attribute([axis])
            answer = b.value(name, [], INDEX, grid=grid, axes=axes)
            self._answers[name, axis] = self.val(answer)
            if name == "shard.process_multi_index":
                self.survey.coordinates.add(answer)
        return self._answers[name, axis]

    def coordinate(self, axis: int) -> Index:
        return 0 if self.grid.shape[axis] == 1 else self._ask("shard.process_multi_index", axis)

    def extent(self, axis: int) -> Index:
        return self.grid.shape[axis] or self._ask("shard.grid_shape", axis)

    def count(self, axes: Sequence[int]) -> Index:
        return product(map(self.extent, axes))

    def position(self, axes: Sequence[int]) -> Index:
        """The rank's number within its group along `axes`."""
        position: Index = 0
        for axis in axes:
            position = position * self.extent(axis) + self.coordinate(axis)
        return position

    def span(self, start: Index, length: Index) -> Span:
        return Span(self.survey.settled(start), self.survey.settled(length))

    def owned(self, size: Index, split: Split) -> Span:
        """The rank's part of a dimension or of a loop, without any halo."""
        if not split.offsets:
            places = [(self.coordinate(axis), self.extent(axis)) for axis in split.axes]
            return self.span(*block(size, places, maximum))
        type = TensorType((len(split.offsets),), INDEX)
        offsets = DenseElements(type, np.array(split.offsets, np.int64))
        table, position = (
            self.value("arith.constant", [], type, value=offsets),
            self.position(split.axes),
        )
        start, stop = (
            self.make("tensor.extract", [table, self.like(position + i)], INDEX) for i in (0, 1)
        )
        return self.span(start, stop - start)

    def held(self, size: Index, split: Split) -> Span:
        owned = self.owned(size, split)
        return self.span(owned.start - split.halo[0], owned.length + sum(split.halo))

    def box(self, sizes: Sequence[Index], sharding: Sharding) -> list[Span]:
        return list(map(self.held, sizes, sharding.dims))

    def overlap(self, a: Span, b: Span) -> Span:
        start = maximum(a.start, b.start)
        return self.span(start, maximum(minimum(a.stop, b.stop) - start, 0))

    # Tensors

    def noted(self, value: Value, lengths: Sequence[Index]) -> Value:
        self.lengths[value] = lengths
        return value

    def empty(self, element: Type, lengths: Sequence[Index], filler: Value | None = None) -> Value:
        made = self.noted(empty(self, element, lengths), lengths)
        return made if filler is None else self.noted(fill(self, filler, made), lengths)

    def part(self, value: Value, sharding: Sharding, sizes: Sequence[Index], type: Type) -> Part:
        """Gives `value` the one type that such a part has, whatever more is known of it."""
        assert isinstance(type, TensorType)
        lengths = [span.length for span in self.box(sizes, sharding)]
        local = cast(self, self.noted(value, lengths), sharding.local_type(type, self.grid))
        sizes = [size if static is None else static for size, static in zip(sizes, type.shape)]
        return Part(self.noted(local, lengths), sharding, sizes, type)

    def extract(
        self,
        source: Value,
        spans: Sequence[Span],
        strides: Sequence[Index] | None = None,
        kept: Sequence[int] | None = None,
    ) -> Value:
        lengths = [spans[dim].length for dim in (range(len(spans)) if kept is None else kept)]
        groups, attributes = self._slice(spans, strides)
        type = tensor_type(source.shaped.element, lengths)
        op = self.op("tensor.extract_slice", [source, *groups], [type], attributes)
        return self.noted(op.result, lengths)

    def insert_into(
        self,
        source: Value,
        dest: Value,
        spans: Sequence[Span],
        strides: Sequence[Index] | None = None,
    ) -> Value:
        groups, attributes = self._slice(spans, strides)
        return self.op(
            "tensor.insert_slice", [source, dest, *groups], [dest.type], attributes
        ).result

    def _slice(
        self, spans: Sequence[Span], strides: Sequence[Index] | None
    ) -> tuple[list[list[Value]], dict[str, object]]:
        starts = self.mixed(span.start for span in spans)
        lengths = self.mixed(span.length for span in spans)
        return views.Slice(starts, lengths, self.mixed(strides or [1] * len(spans))).encode()

    def expand(
        self, source: Value, groups: Sequence[Sequence[int]], lengths: Sequence[Index]
    ) -> Value:
        return self.noted(expand(self, source, groups, lengths), lengths)

    def with_unit_dims(self, source: Value, kept: Sequence[int], rank: int) -> Value:
        """`source` in a higher rank, where `kept` are the places of its own dimensions."""
        own = dict(zip(kept, self.lengths_of(source)))
        if len(own) == rank:
            return source
        ends = [*(dim + 1 for dim in kept[:-1]), rank][: len(kept)]
        groups = [range(a, b) for a, b in zip([0, *ends], ends)]
        return self.expand(source, groups, [own.get(dim, 1) for dim in range(rank)])

    def lengths_of(self, value: Value) -> Sequence[Index]:
        return self.lengths[value] if value in self.lengths else self.sizes(value)

    # Collectives

    def collective(
        self, name: str, source: Value, axes: Sequence[int], lengths: Sequence[Index], **more: Any
    ) -> Value:
        """`lengths` are the sizes of the result. Integers in `more` are dimensions."""
        attributes = {
            k: IntegerAttr(v, INDEX) if isinstance(v, int) else v for k, v in more.items()
        }
        type = tensor_type(source.shaped.element, lengths)
        result = self.value(
            f"shard.{name}",
            [source],
            source.type if name == "all_reduce" else type,
            grid=SymbolRef(self.grid.name),
            grid_axes=shard.axes_attribute(axes),
            **attributes,
        )
        op, count = self.noted(result, lengths).op, self.grid.count(axes)
        assert op is not None
        if name != "all_slice" or not source.made_by("shard.all_reduce"):  # these two may yet merge
            hide_uneven_size(op, count)
        if source in self.lengths:
            self.noted(op["input"], self.lengths[source])
        return self.noted(hide_unproven_sizes(op, count), lengths)

    def total(self, number: Index, axes: Sequence[int]) -> Index:
        """The sum of an index over the ranks along `axes`."""
        if not axes or isinstance(number, int):
            return number * self.count(axes)
        boxed = self.value("tensor.from_elements", self.values([number]), TensorType((), INDEX))
        with self.because("finds the whole of a dynamic size"):
            total = self.collective("all_reduce", boxed, axes, [])
        return self.make("tensor.extract", [total], INDEX)
