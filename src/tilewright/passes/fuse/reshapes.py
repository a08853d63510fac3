"""Moves reshapes out from between structured ops, so that their maps can be composed.

Axes of size 1 are dropped. Where one op sees as several axes what its neighbour sees as one, the
neighbour's loop is split. Kernels merge loops that adjoin in memory, so splitting costs nothing.

    %a = generic (i, j)                   %a = generic (i, j)
    %b = collapse_shape %a [[0, 1]]  ->   %c = generic (i, j) ins(%a)
    %c = generic (k) ins(%b)              %d = collapse_shape %c [[0, 1]]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tilewright.affine import AffineMap, Binary, Const, Dim, Expr, Kind
from tilewright.build import bodies
from tilewright.build.contractions import factors
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic, inline
from tilewright.build.indices import index_value
from tilewright.build.shapes import collapse, expand
from tilewright.build.tensors import empty_of, size_of, sizes_of, tensor_type
from tilewright.build.values import Index, Val
from tilewright.dialects import views
from tilewright.dialects.common import constant_integer
from tilewright.dialects.indexing import Indexing
from tilewright.dialects.linalg_ext import INDEX_OP, attention, is_attention
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.ir import Block, Builder, Operation, Region, Value
from tilewright.ir.rewriter import IN_PLACE
from tilewright.ir.types import IntegerType
from tilewright.passes.fuse import common
from tilewright.passes.fuse.chains import RESHAPES, Axes, Chain, Factor, reshapes_behind
from tilewright.passes.fuse.common import TensorRewrites, Values

SIZES, UNITS, GROUPS, SPLITS = (TensorRewrites() for _ in range(4))

_MAX_LOOPS = 10


@SIZES.on("tensor.dim")
def size_at_its_source(b: Builder, op: Operation) -> Values:
    source, axis = op["source"], constant_integer(op["index"])
    if axis is None or not source.made_by(*VIEWS, *RESHAPES, "tensor.empty"):
        return None
    e = Emitter.before(op)
    return e.values([size_of(e, source, axis)])


def _remade(e: Emitter, tensor: Value, sizes: Sequence[Index]) -> Value | None:
    """An empty or filled tensor in another shape, which a kernel can still absorb."""
    type = tensor_type(tensor.shaped.element, sizes)
    if tensor.made_by("tensor.empty"):
        return empty_of(e, type, sizes)
    while reshape := tensor.made_by(*RESHAPES):
        tensor = reshape["src"]
    op = common.linalg_op(tensor)
    if op is None or not bodies.is_fill(view := VIEWS[op.name](op)):
        return None
    output = (empty_of(e, type, sizes), AffineMap.identity(type.rank))
    loops = ["parallel"] * type.rank
    return generic(e, [], [output], loops, lambda _: [bodies.fill_value(e, view).value], [op])[0]


@SPLITS.on_views(tuple(VIEWS))
@GROUPS.on_views()
@UNITS.on_views(tuple(VIEWS))
def needless_reshapes(e: Emitter, view: Structured) -> Values:
    """An operand that has been reshaped back to what it was is taken from before."""
    operands = [_earliest(e, value) for value in view.op.operands]
    if tuple(operands) == view.op.operands:
        return None
    view.op.set_operands(operands)
    return IN_PLACE


@SPLITS.on(*RESHAPES)
def one_expansion(b: Builder, op: Operation) -> Values:
    """Reshapes that in the end only add axes of size 1 are one, or none."""
    if not op["src"].made_by(*RESHAPES):
        return None
    e, chain = Emitter.before(op), Chain.of(op.result)
    if chain.root is op.result or chain.before != [axis for axis in chain.after if axis]:
        return None
    sizes = iter(sizes_of(e, chain.root))
    kept = [axis for axis, factors in enumerate(chain.after) if factors]
    extents = [next(sizes) if factors else 1 for factors in chain.after]
    if tensor_type(op.result.shaped.element, extents).shape != op.result.shaped.shape:
        return None
    chain.guard(e)
    return [expand(e, chain.root, _groups_around(kept, len(extents)), extents)]


def _groups_around(kept: Sequence[int], rank: int) -> list[list[int]]:
    """A reassociation with one group for each axis that is kept."""
    return [list(range(a, b)) for a, b in pairwise([0, *kept[1:], rank])] if kept else []


def _earliest(e: Emitter, value: Value) -> Value:
    steps = reshapes_behind(value)
    if not steps or all(op["src"].shaped.shape != value.shaped.shape for op in steps):
        return value
    if steps[-1]["src"].type == value.type and value.shaped.count:
        return steps[-1]["src"]  # static sizes need no proof that they agree
    chain = Chain.of(value)
    if chain.root is value or chain.before != chain.after or chain.root.type != value.type:
        return value
    chain.guard(e)
    return chain.root


# Axes of size 1


class _WithoutUnits(NamedTuple):
    """An op's loops and maps once its axes of size 1 are gone."""

    kept: Sequence[int]  # the loops that stay
    loops: Sequence[Expr]  # the value of each old loop
    axes: Sequence[Sequence[int]]  # those that stay, for each operand
    maps: Sequence[AffineMap]


@UNITS.on_views(tuple(VIEWS))
def drop_units(e: Emitter, view: Structured) -> Values:
    shapes = view.shapes
    if not any(1 in shape for shape in shapes):
        return None
    droppable, index = None, "linalg.index"
    if is_attention(view.op):  # it is the other loops that make it attention
        found = attention(view.op)
        droppable, index = (*found.batch, *found.queries[:-1]), INDEX_OP
    if (new := _without_units(view.indexing, droppable)) is None:
        return None
    groups = [_groups_around(axes, len(shape)) for axes, shape in zip(new.axes, shapes)]
    operands = []
    for n, (value, axes) in enumerate(zip(view.operands, new.axes)):
        if len(axes) < len(shapes[n]):
            sizes = sizes_of(e, value)
            value = _remade(e, value, [sizes[a] for a in axes]) or collapse(e, value, groups[n])
        operands.append((value, new.maps[n]))
    iterators = [view.iterators[loop] for loop in new.kept]
    made = _rebuilt(e, view, operands, iterators, lambda d: index_value(e, new.loops[d], index))
    return [
        expand(e, result, groups[n], sizes_of(e, view.operands[n]))
        for n, result in enumerate(made, len(view.inputs))
    ]


@lru_cache(maxsize=1024)
def _without_units(old: Indexing, droppable: tuple[int, ...] | None) -> _WithoutUnits | None:
    """None if no axis can go. Only the `droppable` loops may, where they are given."""
    if 0 in old.bounds:
        return None
    dropped = _unit_loops(old) if droppable is None else _unit_loops(old).intersection(droppable)
    kept = [loop for loop in range(old.num_loops) if loop not in dropped]
    loops = [Const(0) if d in dropped else Dim(kept.index(d)) for d in range(old.num_loops)]
    axes = [
        [a for a, index in enumerate(map.results) if shape[a] != 1 or not index.dims <= dropped]
        for map, shape in zip(old.maps, old.shapes)
    ]
    if all(len(each) == len(shape) for each, shape in zip(axes, old.shapes)):
        return None
    renumbering = AffineMap(len(kept), tuple(loops))
    maps = [
        AffineMap(old.num_loops, tuple(map.results[a] for a in each)).compose(renumbering)
        for map, each in zip(old.maps, axes)
    ]
    return _WithoutUnits(kept, loops, axes, maps)


@UNITS.on("tensor.insert_slice")
def insert_without_units(b: Builder, op: Operation) -> Values:
    e, cut, shape = Emitter.before(op), views.Slice.of(op), op.result.shaped.shape
    part = op["source"].shaped.shape
    kept = [axis for axis, size in enumerate(shape) if size != 1 or cut.sizes[axis] != 1]
    if (
        len(kept) in (0, len(shape))
        or len(part) < len(shape)
        or getattr(op.result.type, "encoding", None)
    ):
        return None
    groups, sizes = _groups_around(kept, len(shape)), sizes_of(e, op["dest"])
    source = collapse(e, op["source"], groups)
    dest = _remade(e, op["dest"], [sizes[axis] for axis in kept])
    dest = dest or collapse(e, op["dest"], groups)
    rest = ([each[axis] for axis in kept] for each in (cut.offsets, cut.sizes, cut.strides))
    operands, attributes = views.Slice(*rest).encode()
    inserted = e.op(op.name, [source, dest, *operands], [dest.type], attributes).result
    return [expand(e, inserted, groups, sizes)]


def _unit_loops(old: Indexing) -> frozenset[int]:
    """The loops of one trip, but for those whose loss would tie two sizes that may differ."""
    units = {
        loop
        for loop, axes in enumerate(old.loop_axes)
        if all(old.shapes[axis.operand][axis.position] == 1 for axis in axes)
    }
    while needed := units.intersection(_tying(old, units)):
        units -= needed
    return frozenset(units)


def _tying(old: Indexing, units: set[int]) -> Iterator[int]:
    """The loops of each index that, without `units`, is one loop on an axis of another size."""
    loops = [Const(0) if d in units else Dim(d) for d in range(old.num_loops)]
    for map, shape in zip(old.maps, old.shapes):
        for index, size in zip(map.results, shape):
            rest = index.substitute(loops)
            if isinstance(rest, Dim) and (size is None or size != old.bounds[rest.position]):
                yield from index.dims


def _rebuilt(
    e: Emitter,
    view: Structured,
    operands: Sequence[tuple[Value, AffineMap]],
    iterators: Sequence[str],
    loop: Callable[[int], Val],
) -> tuple[Value, ...]:
    count, op = len(view.inputs), view.op
    if is_attention(op):
        with e.inside(Block([view.body.arguments[0].type])) as region:
            e.op(view.body.terminator.name, inline(e, view.body, region.arguments, loop))
        values = [value for value, _ in operands]
        attributes = {**op.attributes, "indexing_maps": tuple(map for _, map in operands)}
        types = [value.type for value in values[count:]]
        twin = Operation(op.name, values, types, attributes, [Region(region)], (), op.location)
        return e.insert(twin).results
    return generic(
        e,
        operands[:count],
        operands[count:],
        iterators,
        lambda *x: inline(e, view.body, x, loop),
        [view.op],
    )


# Splitting loops


@SPLITS.on_views()
def split_consumer(e: Emitter, view: Structured) -> Values:
    """An op takes on the finer axes in which another op made one of its operands."""
    for operand, (value, map) in enumerate(zip(view.operands, view.maps)):
        steps = reshapes_behind(value)
        if not steps or not steps[-1]["src"].made_by(*VIEWS) or operand in _of_groups(view):
            continue
        if any(op.name == "tensor.collapse_shape" for op in steps):
            chain = Chain.of(value)
            if chain.root.made_by(*VIEWS) and (made := split(e, view, map, chain.after, chain)):
                return made
    return None


@SPLITS.on_views()
def split_producer(e: Emitter, view: Structured) -> Values:
    """The op that made an operand takes on its finer axes, if the two may then be fused."""
    for value in view.inputs:
        steps = reshapes_behind(value)
        if not steps or not common.linalg_op(steps[-1]["src"]):
            continue
        if all(op.name == "tensor.collapse_shape" for op in steps):
            continue
        chain = Chain.of(value)
        producer = common.maker(chain.root, view.op.block)
        if producer is None or _of_groups(view):
            continue
        if not (chain.is_private and len(value.users) == 1) and not _is_free(producer, view):
            continue
        if split_maker(e, view, value, chain) is not None:
            return IN_PLACE
    return None


def _is_free(producer: Structured, reader: Structured) -> bool:
    """Whether it only reorders whole rows, which each elementwise reader can do for itself."""
    rows = {map.results[-1:] for map in producer.maps}
    return bodies.is_copy(producer) and len(rows) == 1 and bodies.is_elementwise(reader)


def _of_groups(view: Structured) -> list[int]:
    """The scales and zero points of a product whose depth is in groups. Its neighbours gain nothing
    from those axes, nor it from the axes in which these were made."""
    depth = set(range(view.num_loops)) - view.maps[-1].dims
    scales = (n for factor in factors(view) or () for n in factor.operands[1:])
    return [n for n in scales if set() < depth & view.maps[n].dims < depth]


def split_maker(e: Emitter, view: Structured, value: Value, chain: Chain) -> Values:
    """Gives the op an operand that a copy of its maker makes in just that shape."""
    op = common.linalg_op(chain.root)
    producer = VIEWS[op.name](op) if op else None
    if producer is None or len(producer.outputs) > 1 or producer.maps[-1].positions is None:
        return None
    if any(len(axis) != 1 for axis in chain.after) or not all(chain.before):
        return None
    if (made := split(e, producer, producer.maps[-1], chain.before, chain)) is None:
        return None
    joined = made[0].op
    assert joined is not None
    value.replace_uses(joined["src"], [view.op])
    joined.erase()
    while step := value.made_by(*RESHAPES):
        value = step["src"]
        if not step.result.users:
            step.erase()
    if not chain.root.users:
        producer.op.erase()
    return IN_PLACE


@GROUPS.on_views()
def split_groups(e: Emitter, view: Structured) -> Values:
    """Beside quantised weights, a loop `k` that reads `scales[k floordiv 32]` becomes two."""
    if all(map.linear() is not None for map in view.maps):
        return None
    if not any(isinstance(x, IntegerType) for x in view.elements[: len(view.inputs)]):
        return None
    found = (_division(index) for map in view.maps for index in map.results)
    for loop, divisor in sorted(filter(None, found)):
        if (bound := view.bounds()[loop]) and 1 < divisor <= bound and bound % divisor == 0:
            cuts = {loop: [Factor(bound // divisor), Factor(divisor)]}
            return _cut(e, view, cuts) if _can_split(view, cuts, True) else None
    return None


def _division(index: Expr) -> tuple[int, int] | None:
    """The loop and the divisor, if the index is a quotient or a remainder of those."""
    match index:
        case Binary(Kind.FLOORDIV | Kind.MOD, Dim(loop), Const(divisor)):
            return loop, divisor
    return None


def split(e: Emitter, view: Structured, map: AffineMap, axes: Axes, chain: Chain) -> Values:
    """The op with each loop that walks one of these axes cut into its factors."""
    cuts = {
        index.position: factors
        for index, factors in zip(map.results, axes)
        if isinstance(index, Dim) and len(factors) > 1
    }
    if not cuts or not _can_split(view, cuts):
        return None
    chain.guard(e)
    return _cut(e, view, cuts)


def _cut(e: Emitter, view: Structured, cuts: dict[int, list[Factor]]) -> Values:
    count = view.num_loops + sum(len(factors) - 1 for factors in cuts.values())
    sizes = {loop: [factor.value(e) for factor in factors] for loop, factors in cuts.items()}
    numbers = iter(range(count))
    parts = [[Dim(next(numbers)) for _ in cuts.get(d, "1")] for d in range(view.num_loops)]

    operands, groupings = [], []
    for value, indexing in zip(view.operands, view.maps):
        indices: list[Expr] = []
        extents: list[Index] = []
        groups = []
        is_cut = not indexing.dims.isdisjoint(cuts)
        for axis, index in enumerate(indexing.results):
            first = len(indices)
            if isinstance(index, Dim) and index.position in cuts:
                indices += parts[index.position]
                extents += sizes[index.position]
            else:
                if (division := _division(index)) and division[0] in cuts:
                    outer, inner = parts[division[0]]
                    is_remainder = isinstance(index, Binary) and index.kind is Kind.MOD
                    step = division[1] // (cuts[division[0]][1].size or 1)
                    indices.append(inner if is_remainder else outer // step)
                else:
                    indices.append(index.substitute([each[0] for each in parts]))
                extents += [size_of(e, value, axis)] if is_cut else []
            groups.append(list(range(first, len(indices))))
        if is_cut:
            value = _remade(e, value, extents) or expand(e, value, groups, extents)
        operands.append((value, AffineMap(count, tuple(indices))))
        groupings.append(groups)

    def loop(number: int) -> Val:
        total, *rest = (index_value(e, part) for part in parts[number])
        for part, size in zip(rest, sizes.get(number, [])[1:]):
            total = total * size + part
        return total

    iterators = [kind for kind, each in zip(view.iterators, parts) for _ in each]
    made = _rebuilt(e, view, operands, iterators, loop)
    return [collapse(e, result, groupings[n]) for n, result in enumerate(made, len(view.inputs))]


def _can_split(view: Structured, cuts: dict[int, list[Factor]], divided: bool = False) -> bool:
    """Only loops that walk whole axes, each of which is static if and only if its factors are.

    If the loop is `divided` by its last factor, its quotients and remainders may walk axes too.
    """
    if view.num_loops + sum(len(factors) - 1 for factors in cuts.values()) > _MAX_LOOPS:
        return False
    for map, shape in zip(view.maps, view.shapes):
        for index, size in zip(map.results, shape):
            if not index.dims.isdisjoint(cuts):
                if divided and (division := _division(index)):
                    outer, inner = (factor.size or 1 for factor in cuts[division[0]])
                    is_remainder = isinstance(index, Binary) and index.kind is Kind.MOD
                    whole = inner if is_remainder else outer * inner / division[1]
                    if (
                        size != whole
                        or division[1] % inner
                        or (is_remainder and division[1] > inner)
                    ):
                        return False
                    continue
                if not isinstance(index, Dim):
                    return False
                if (size is None) != any(f.size is None for f in cuts[index.position]):
                    return False
    return True
