"""Which groups can run on a band, and which rows of their operands a band needs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.affine import Dim
from tilewright.build import bodies
from tilewright.dialects import groups
from tilewright.dialects.structured import Structured, is_array
from tilewright.ir import Block, Operation, Value
from tilewright.kernels.groups import Group, Padding
from tilewright.kernels.outputs import independent_loops


def axis_of(tensor: Value) -> int:
    """The one that is cut. A band along it is one run of memory."""
    return next((axis for axis, size in enumerate(tensor.shaped.shape) if size != 1), 0)


def rows_of(tensor: Value) -> int:
    return tensor.shaped.shape[axis_of(tensor)] or 0


@dataclass(frozen=True)
class Read:
    """An operand from outside. Row `i` needs it from `i * stride - low` on, and `reach` more."""

    op: Operation
    operand: int
    value: Value
    stride: int
    reach: int
    low: int = 0

    def window(self, rows: range) -> range:
        """With the rows of any padding."""
        last = (rows.stop - 1) * self.stride + self.reach
        return range(rows.start * self.stride - self.low, last + 1 - self.low)

    def needed(self, rows: range) -> range:
        window = self.window(rows)
        return range(max(window.start, 0), min(window.stop, rows_of(self.value)))


@dataclass(frozen=True, eq=False)
class Layer:
    """A group of static sizes, in which no row of a result needs another."""

    op: Operation
    rows: int
    reads: tuple[Read, ...]
    shared: frozenset[Value]  # arrays of which every band needs all, such as weights
    trips: int

    @staticmethod
    def of(op: Operation) -> Layer | None:
        if op.name != groups.GROUP or not op.results or (group := Group.of(op)).is_attention:
            return None
        reads, shared, trips, rows = [], set[Value](), 0, set[int]()
        for view in (member.view for member in group.members):
            if (loop := _loop(view)) is None:
                return None
            rows.add(rows_of(view.outputs[0]))
            trips += math.prod(n or 0 for n in view.bounds())
            for operand, (value, map) in enumerate(zip(view.operands, view.maps)):
                is_inside = value.block is op.body
                if loop not in map.dims:
                    if is_inside:
                        return None
                    shared.update([value] if is_array(value) else [])
                elif (read := _read(view, operand, loop)) is None:
                    return None
                elif not is_inside:
                    reads.append(read)
                elif padded := value.made_by(groups.PADDED):
                    padding, axis = Padding.of(padded), axis_of(value)
                    if not padding.source.shaped.count or axis_of(padding.source) != axis:
                        return None
                    low = padding.low[axis] or 0
                    reads.append(replace(read, op=padded, operand=0, value=padding.source, low=low))
                elif (read.stride, read.reach) != (1, 0):
                    return None
                elif start := value.made_by(groups.START):
                    reads.append(replace(read, op=start, operand=1, value=start["dest"]))
        if len(rows) > 1:
            return None
        return Layer(op, rows.pop(), tuple(reads), frozenset(shared), trips)


def _loop(view: Structured) -> int | None:
    """The loop that counts the rows."""
    is_static = all(value.shaped.count for value in view.operands if is_array(value))
    is_plain = bodies.is_plain(view.body) and not bodies.uses_indices(view.body)
    if not (is_static and is_plain) or tuple(view.op.operands) != tuple(view.operands):
        return None
    indices = view.output_maps[0].results
    index = indices[axis_of(view.outputs[0])] if indices else None
    is_free = isinstance(index, Dim) and index.position in independent_loops(view)
    return index.position if is_free and isinstance(index, Dim) else None


def _read(view: Structured, operand: int, loop: int) -> Read | None:
    value, indices = view.operands[operand], view.maps[operand].results
    axes = [axis for axis, index in enumerate(indices) if loop in index.dims]
    if axes != [axis_of(value)] or getattr(value.type, "encoding", None):
        return None
    sum_ = indices[axes[0]].linear(view.num_loops)
    if sum_ is None or min(sum_.offset, *sum_.coefficients) < 0 or not sum_.coefficients[loop]:
        return None
    steps = enumerate(zip(sum_.coefficients, view.bounds()))
    reach = sum_.offset + sum(step * ((size or 1) - 1) for d, (step, size) in steps if d != loop)
    if operand >= len(view.inputs) and (sum_.coefficients[loop], reach) != (1, 0):
        return None
    return Read(view.op, operand, value, sum_.coefficients[loop], reach)


def chains(block: Block) -> Iterator[list[Layer]]:
    """Layers that each read by rows what earlier ones make, with no other reader between them."""
    chain: list[Layer] = []
    made: set[Value] = set()
    for op in block:
        layer, needed = Layer.of(op), made.intersection((*op.operands, *op.captures()))
        goes_on = layer and needed and needed.isdisjoint(layer.shared)
        if not goes_on and (layer or needed):
            yield chain
            chain, made = [], set()
        if layer:
            chain.append(layer)
            made.update(op.results)
    yield chain


@dataclass(frozen=True)
class Bands:
    """Some layers of a chain, of which the last makes `height` rows at a time."""

    layers: Sequence[Layer]
    height: int

    @property
    def count(self) -> int:
        return -(-self.layers[-1].rows // self.height)

    @cached_property
    def kept(self) -> list[Value]:
        """The results that other ops need."""
        inside = {inner for layer in self.layers for inner in layer.op.walk()}
        results = (value for layer in self.layers for value in layer.op.results)
        return [value for value in results if not inside.issuperset(value.users)]

    def rows(self, number: int) -> dict[Layer, range] | None:
        """That each layer makes for a band. None if it needs none, or more than its own share of
        a kept result: two bands might round the same row differently, and an op could tell."""
        found: dict[Layer, range] = {}
        needs: dict[Operation | None, list[range]] = {}
        for layer in reversed(self.layers):
            own = needs.get(layer.op, [])
            if is_kept := any(value.op is layer.op for value in self.kept):
                share = -(-self.height * layer.rows // self.layers[-1].rows)
                stop = layer.rows if number + 1 == self.count else (number + 1) * share
                own = [range(number * share, min(stop, layer.rows)), *own]
            if not own or not all(own):
                return None
            rows = found[layer] = range(min(x.start for x in own), max(x.stop for x in own))
            if is_kept and rows != own[0]:
                return None
            for read in layer.reads:
                needs.setdefault(read.value.op, []).append(read.needed(rows))
        return found if all(map(all, needs.values())) else None
