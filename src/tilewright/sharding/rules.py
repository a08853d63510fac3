"""One small rule for each op: its loops, and which dimensions of its tensors follow them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tilewright.affine import Dim, Expr
from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.linalg_ext import attention, is_attention, rows
from tilewright.dialects.linalg_ext.indexed import Indexed
from tilewright.dialects.shard.layout import MAX_LISTED, WHOLE, Grid, Sharding, Split, split_at
from tilewright.dialects.structured import Structured, structured
from tilewright.dialects.tilewright import ASSOCIATIVE
from tilewright.interpreter.combiners import Combiner
from tilewright.ir import Operation, Trait, Value
from tilewright.ir.types import MemRefType, Shape, TensorType
from tilewright.sharding.lookups import SCATTER, adds_updates, can_mask, lookups
from tilewright.sharding.slices import is_strided, kept_dims, whole_dims
from tilewright.text.format import mixed

ALONG_ROWS = (*rows.SCANS, *rows.SORTS, *rows.TOPKS, rows.ARG_COMPARE)

Splits = tuple[Split, ...]
"""How each loop of one op is divided."""


@dataclass(frozen=True)
class Follows:
    """The loops that one dimension is split with: none, one, or several that a reshape merges."""

    loops: tuple[int, ...] = ()
    exactly: bool = True  # else its elements are shifted or spread, so some may have to move

    # If not exactly: step i of the loop needs `reach` elements from `offset + stride * i` on.
    stride: int = 1
    offset: int | None = None  # None if it is dynamic, or if the reach is
    reach: int = 1


Dims = tuple[Follows, ...]


@dataclass(frozen=True)
class Rule:
    sizes: Shape  # of the loops
    operands: tuple[Dims, ...]  # of the ranked tensors only, and then of the tables in its body
    results: tuple[Dims, ...]
    fixed: frozenset[int] = frozenset()  # the loops that cannot be split
    reduced: frozenset[int] = frozenset()  # those whose parts must be combined afterwards
    searched: frozenset[int] = frozenset()  # a table's, of which every rank needs a step

    def sharding(self, dims: Dims, splits: Splits, grid: Grid | None = None) -> Sharding:
        """The sharding of an operand or a result when the loops are split so.

        With the `grid`, a merged dimension gets the offsets at which nothing has to move.
        """

        def split(dim: Follows) -> Split:
            if dim.exactly and len(dim.loops) == 1:
                return splits[dim.loops[0]]
            exact = self.joined(dim.loops, splits, grid) if grid and dim.exactly else None
            return exact or Split(tuple(axis for loop in dim.loops for axis in splits[loop].axes))

        return Sharding(tuple(map(split, dims)))

    def joined(self, loops: Sequence[int], splits: Splits, grid: Grid) -> Split | None:
        """The split of the dimension that merges some loops, into just those loops' blocks."""
        cut = [position for position, loop in enumerate(loops) if splits[loop].axes]
        axes = tuple(axis for loop in loops for axis in splits[loop].axes)
        if not cut:
            return WHOLE
        last, (size, *inner) = splits[loops[cut[-1]]], [self.sizes[n] for n in loops[cut[-1] :]]
        if all(n == 1 for n in inner) and axes == last.axes:
            return last
        if size is not None and last.local_size(size, grid) is not None:
            return Split(axes)
        if size is None or None in inner or (grid.count(axes) or math.inf) > MAX_LISTED:
            return None
        step, edges = math.prod(n or 0 for n in inner), last.edges(size, grid)
        outer = (grid.count(axes) or 0) // (len(edges) - 1)
        starts = [(n * size + edge) * step for n in range(outer) for edge in edges[:-1]]
        return split_at(axes, [*starts, outer * size * step], grid)

    def spread(self, dim: Follows, split: Split, grid: Grid) -> dict[int, Split]:
        """The splits of loops that would split a dimension so.

        Of merged loops, an inner one is split only once each rank has one step of the outer.
        """
        if len(dim.loops) == 1:
            loop = dim.loops[0]
            keeps = dim.exactly and not self._is_merged(loop)
            return {loop: split.bare if keeps else Split(split.axes)}
        rest, found = list(split.axes), {}
        for loop in dim.loops:
            axes: list[int] = []
            while rest and not (loop != dim.loops[-1] and self._is_used_up(loop, axes, grid)):
                axes.append(rest.pop(0))
            found[loop] = Split(tuple(axes))
        return found

    def allows(self, splits: Splits, grid: Grid) -> bool:
        axes = [axis for split in splits for axis in split.axes]
        if len(set(axes)) != len(axes) or any(splits[loop].axes for loop in self.fixed):
            return False
        for loop in (loop for loop in self.searched if splits[loop].axes):
            size, offsets = self.sizes[loop] or 0, splits[loop].offsets or ()
            if size < (grid.count(splits[loop].axes) or math.inf) or len({*offsets}) < len(offsets):
                return False
        return all(
            self._is_used_up(outer, splits[outer].axes, grid) and not splits[outer].offsets
            for dim in self._merged()
            for position, loop in enumerate(dim.loops)
            if splits[loop].axes
            for outer in dim.loops[:position]
        )

    @property
    def unsplit(self) -> Splits:
        return (WHOLE,) * len(self.sizes)

    def _merged(self) -> list[Follows]:
        return [d for dims in (*self.operands, *self.results) for d in dims if len(d.loops) > 1]

    def _is_merged(self, loop: int) -> bool:
        return any(loop in dim.loops for dim in self._merged())

    def _is_used_up(self, loop: int, axes: Sequence[int], grid: Grid) -> bool:
        return self.sizes[loop] is not None and self.sizes[loop] == grid.count(axes)


def is_tensor(value: Value) -> bool:
    return isinstance(value.type, TensorType)


def tensors(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if is_tensor(value)]


def alike(shape: Shape, operands: int, results: int = 1) -> Rule:
    """For tensors of one shape, whose elements at one position belong together."""
    dims = tuple(Follows((loop,)) for loop in range(len(shape)))
    return Rule(shape, (dims,) * operands, (dims,) * results)


Ruling = Callable[[Operation], Rule | None]
_RULES: dict[str, Ruling] = {}


def rule_of(op: Operation) -> Rule | None:
    """None for an op that needs its tensors whole, or that has none."""
    values = (*op.operands, *op.results)
    if not tensors(op.results) or any(isinstance(v.type, MemRefType) for v in values):
        return None
    if op.regions and op.may_write:  # every rank must see all that the body stores
        return None
    if view := structured(op):
        return _structured(view)
    if op.has(Trait.ELEMENTWISE):
        return _elementwise(op)
    return _RULES[op.name](op) if op.name in _RULES else None


def _on(*names: str) -> Callable[[Ruling], Ruling]:
    def add(ruling: Ruling) -> Ruling:
        _RULES.update(dict.fromkeys(names, ruling))
        return ruling

    return add


def _is_associative(view: Structured) -> bool:
    """Unless an output has been widened since it was marked so."""
    count = len(view.inputs)
    return ASSOCIATIVE in view.op.attributes and view.elements[:count] == view.elements[count:]


def combiner(view: Structured, output: int) -> str | None:
    """The arith op that merges the parts of an output, where their order is free."""
    if _is_associative(view):  # its outputs are merged together
        return None
    accumulator = view.body.arguments[len(view.inputs) + output]
    found = Combiner.of(view.body, accumulator, view.body.terminator.operands[output])
    return found.kind.replace("sub", "add") if found else None


def _structured(view: Structured) -> Rule:
    fixed, reduced, loops = set[int](), set[int](), set(range(view.num_loops))
    for output, map in enumerate(view.output_maps):
        missing = loops - map.dims
        merges = is_attention(view.op) or combiner(view, output) or _is_associative(view)
        (reduced if merges else fixed).update(missing)
    if is_attention(view.op):
        found = attention(view.op)
        fixed, reduced = set(found.head), set(found.keys)

    def follows(index: Expr, is_output: bool) -> Follows:
        if isinstance(index, Dim):
            return Follows((index.position,))
        linear = index.linear(view.num_loops)
        if is_output or linear is None or min((*linear.coefficients, linear.offset)) < 0:
            fixed.update(index.dims)
            return Follows()
        # A window, as of a convolution, moves with the loop that walks the output.
        moving = sorted(index.dims, key=lambda loop: (loop in reduced | fixed, loop))
        if not moving:
            return Follows(exactly=False)
        taps = [(linear.coefficients[loop], view.bounds()[loop]) for loop in moving[1:]]
        reach = 1 + sum(step * ((count or 1) - 1) for step, count in taps)
        offset = None if any(count is None for _, count in taps) else linear.offset
        return Follows((moving[0],), False, linear.coefficients[moving[0]], offset, reach)

    operands = []
    for position, (value, map) in enumerate(zip(view.operands, view.maps)):
        if is_tensor(value):
            operands.append(tuple(follows(i, position >= len(view.inputs)) for i in map.results))
            walked = [loop for dim in operands[-1] for loop in dim.loops]
            fixed.update(loop for loop in walked if walked.count(loop) > 1)
    results = tuple(operands[len(operands) - len(view.outputs) :])
    sizes = list(view.bounds())
    for lookup in lookups(view):
        dims = []
        for loop, size in zip(lookup.loops, lookup.table.shaped.shape):
            if loop is None and lookup.is_result:  # the ranks that lack an element give nothing
                loop, sizes = len(sizes), [*sizes, size]
            dims.append(Follows(() if loop is None else (loop,)))
        operands.append(tuple(dims))
    searched = frozenset(range(view.num_loops, len(sizes)))
    return Rule(
        tuple(sizes), tuple(operands), results, frozenset(fixed), searched | reduced, searched
    )


@_on(SCATTER)
def _scatter(op: Operation) -> Rule:
    """The loops are the table's dimensions, and then the batch's."""
    found = Indexed.of(op)
    table, slices = found.table.shaped, found.slices.shaped
    batch = range(table.rank, table.rank + found.batch_rank)
    window = dict(zip(range(table.rank)[::-1], slices.shape[found.batch_rank :][::-1]))
    fixed = set() if adds_updates(op) else set(batch)
    for dim, size in enumerate(table.shape):
        is_indexed = dim in found.dimension_map
        fits = (
            window.get(dim, 1) == 1 and can_mask(found) if is_indexed else window.get(dim) == size
        )
        if size is None or not fits:
            fixed.add(dim)
    lead = tuple(Follows((loop,)) for loop in batch)
    inside = (Follows(() if d in (*found.dimension_map, *fixed) else (d,)) for d in sorted(window))
    whole = alike(table.shape, 1).results[0]
    operands = [
        (*lead, *inside),
        (*lead, Follows()) if found.lists_indices else lead,
        *([lead] if found.mask else []),
        whole,
    ]
    sizes = (*table.shape, *slices.shape[: found.batch_rank])
    return Rule(sizes, tuple(operands), (whole,), frozenset(fixed), frozenset(batch))


@_on("tensor.empty", "tensor.splat", "tensor.generate", "tensor.insert")
@_on("arith.constant", "flow.tensor.constant")
def _elementwise(op: Operation) -> Rule:
    return alike(op.results[0].shaped.shape, len(tensors(op.operands)), len(op.results))


@_on("tensor.cast")
def _cast(op: Operation) -> Rule | None:
    return _elementwise(op) if is_tensor(op["source"]) else None


@_on("util.optimization_barrier")
def _barrier(op: Operation) -> Rule | None:
    return _elementwise(op) if len(op.operands) == 1 else None


@_on("linalg.softmax")
def _softmax(op: Operation) -> Rule:
    return alike(op["input"].shaped.shape, 2)


@_on("tensor.expand_shape", "tensor.collapse_shape")
def _reshape(op: Operation) -> Rule:
    expands = op.name == "tensor.expand_shape"
    rule = alike((op.result if expands else op["src"]).shaped.shape, 1)
    merged = tuple(Follows(tuple(group)) for group in views.reassociation(op))
    if not merged:
        rule = replace(rule, fixed=frozenset(range(len(rule.sizes))))
    return replace(rule, operands=(merged,)) if expands else replace(rule, results=(merged,))


def _shifted(
    exact: Sequence[bool], offsets: Sequence[Value | int | None], strides: Sequence[Value | int]
) -> Dims:
    """The loops walk a slice at these offsets and strides."""
    known = (None if offset is None else constant_integer(offset) for offset in offsets)
    return tuple(
        Follows((loop,)) if exactly else Follows((loop,), False, constant_integer(step) or 1, start)
        for loop, (exactly, start, step) in enumerate(zip(exact, known, strides))
    )


def _placed(exact: Sequence[bool], starts: Sequence[Value | int | None]) -> Dims:
    """The loops walk a tensor in which the operand lies from `starts` on."""
    known = (None if start is None else constant_integer(start) for start in starts)
    return _shifted(exact, [n and -n for n in known], [1] * len(exact))


@_on("tensor.extract_slice")
def _extract_slice(op: Operation) -> Rule:
    slice = views.Slice.of(op)
    backwards = (d for d, step in enumerate(slice.strides) if (constant_integer(step) or 0) < 1)
    return Rule(
        tuple(map(constant_integer, slice.sizes)),
        (_shifted(whole_dims(op, op["source"]), slice.offsets, slice.strides),),
        (tuple(Follows((dim,)) for dim in kept_dims(op, op.result)),),
        frozenset(backwards),
    )


@_on("tensor.insert_slice")
def _insert_slice(op: Operation) -> Rule:
    """One with strides is split only along the dimensions that it takes whole."""
    rule, whole, kept = (
        alike(op.result.shaped.shape, 1),
        whole_dims(op, op["dest"]),
        kept_dims(op, op["source"]),
    )
    dims = _placed(whole, mixed(op, "offsets"))
    if is_strided(op):
        fixed = frozenset(
            dim for dim, is_whole in enumerate(whole) if not is_whole or dim not in kept
        )
        rule = replace(rule, fixed=fixed)
        dims = tuple(Follows() if dim in fixed else each for dim, each in enumerate(dims))
    return replace(rule, operands=(tuple(dims[dim] for dim in kept), *rule.operands))


@_on("tensor.pad")
def _pad(op: Operation) -> Rule:
    exact = [pair == (0, 0) for pair in zip(mixed(op, "low"), mixed(op, "high"))]
    return replace(alike(op.result.shaped.shape, 1), operands=(_placed(exact, mixed(op, "low")),))


@_on("tensor.concat")
def _concat(op: Operation) -> Rule:
    result, axis = op.result.shaped, op.attributes["dim"].value
    exact, operands = [dim != axis for dim in range(result.rank)], []
    start: int | None = 0
    for size in (value.shaped.shape[axis] for value in op.operands):
        operands.append(_placed(exact, [start] * result.rank))
        start = None if start is None or size is None else start + size
    return replace(alike(result.shape, 1), operands=tuple(operands))


@_on(*ALONG_ROWS)
def _along_rows(op: Operation) -> Rule:
    """Each row is scanned, sorted or searched by itself. Some tensors lack the rows' dimension."""
    shape, along = op.operands[0].shaped.shape, rows.dimension_of(op)

    def dims(value: Value) -> Dims:
        own = (n for n in range(len(shape)) if n != along or value.shaped.rank == len(shape))
        return tuple(Follows(() if loop == along else (loop,)) for loop in own)

    operands, results = (tuple(map(dims, tensors(each))) for each in (op.operands, op.results))
    return Rule(shape, operands, results, frozenset([along]))
