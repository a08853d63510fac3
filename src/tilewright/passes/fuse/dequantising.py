"""Keeps quantised weights narrow, however the program spells their unpacking.

The aim is one elementwise op from the stored arrays to the weights, which `producers.py` then makes
a factor of each product that reads it. The rewrites here remove what stands in the way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.affine import AffineMap
from tilewright.build import bodies
from tilewright.build.elementwise import loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.generics import generic, inline
from tilewright.build.indices import counter, position_of
from tilewright.build.shapes import collapse, regroup, replaced
from tilewright.build.strided import Strided
from tilewright.build.tensors import element_at
from tilewright.build.values import Index, Val, dot
from tilewright.dialects import views
from tilewright.dialects.structured import VIEWS, Structured, is_array
from tilewright.ir import Builder, Operation, Trait, Value
from tilewright.ir.dtypes import byte_size
from tilewright.ir.types import FloatType, IntegerType
from tilewright.passes.fuse import common
from tilewright.passes.fuse.chains import RESHAPES, reshapes_behind
from tilewright.passes.fuse.common import TensorRewrites, Values

JOINS, REWRITES = TensorRewrites(), TensorRewrites()

_MOST_PARTS = 8  # numbers that are cut out of one integer
_MOST_OPS = 48  # of an expression that is computed again wherever it is read
_LONGEST_PATH = 16  # ops from the packed integers to a part
_BIT_OPS = ("arith.andi", "arith.shr", "arith.rem", "arith.div", "arith.floordiv", "arith.trunci")


def dequantises(view: Structured) -> bool:
    """Whether an elementwise op makes floats of a narrower array that nothing has computed."""
    arrays = [(v, map) for v, map in zip(view.inputs, view.maps) if is_array(v)]
    if not arrays or not isinstance(view.elements[-1], FloatType) or not _is_cheap(view):
        return False
    codes, map = max(arrays, key=lambda pair: len(pair[1].dims))
    parts = (view.bounds()[d] or 1 for d in range(view.num_loops) if d not in map.dims)
    is_packed = isinstance(codes.shaped.element, IntegerType) and max(parts, default=1) > 1
    is_narrow = byte_size(codes.shaped.element) < byte_size(view.elements[-1])
    return (is_narrow or (is_packed and cuts_bits(view))) and _is_stored(codes)


def cuts_bits(view: Structured) -> bool:
    """Whether an elementwise op takes a few bits out of each integer of an array."""
    has_integers = any(
        is_array(v) and isinstance(v.shaped.element, IntegerType) for v in view.inputs
    )
    return has_integers and _is_cheap(view) and any(x.name.startswith(_BIT_OPS) for x in view.body)


def is_few(view: Structured, operand: int) -> bool:
    """Whether each element of an operand is read for only as many trips as an integer has parts."""
    map = view.maps[operand]
    others = [bound for d, bound in enumerate(view.bounds()) if d not in map.dims]
    return map.positions is not None and len(others) == 1 and 0 < (others[0] or 0) <= _MOST_PARTS


def _is_cheap(view: Structured) -> bool:
    ops = view.body.without_terminator()
    is_light = len(ops) <= _MOST_OPS and not any(op.name.startswith("math.") for op in ops)
    is_direct = all(map.positions is not None for map in view.maps)
    return is_light and is_direct and bodies.is_plain(view.body)


def _is_stored(tensor: Value) -> bool:
    while op := tensor.made_by(*RESHAPES, "tensor.extract_slice", "tensor.cast"):
        tensor = op.operands[0]
    return not tensor.made_by(*VIEWS)


@JOINS.on("tensor.insert_slice")
def join_parts(_: Builder, op: Operation) -> Values:
    """`stack([p & 15, p >> 4])`, and its kin, become one op with a loop that picks the part."""
    chain, shape = [op], op.result.shaped.static_shape
    if not shape or 0 in shape or getattr(op.result.type, "encoding", None):
        return None
    part = views.known_entries(views.Slice.of(op).sizes)
    axes = [axis for axis, size in enumerate(part) if size != shape[axis]]
    if len(axes) != 1 or not (length := part[axis := axes[0]]) or shape[axis] % length:
        return None
    if (count := shape[axis] // length) > _MOST_PARTS:
        return None
    while len(chain) < count and (earlier := chain[-1]["dest"].made_by(op.name)):
        chain.append(earlier)
    is_woven = views.Slice.of(op).strides[axis] == count
    by_place = {_entries(views.Slice.of(each)): each["source"] for each in chain}
    steps = replaced([1] * len(shape), axis, count if is_woven else 1)
    starts = (replaced([0] * len(shape), axis, n if is_woven else n * length) for n in range(count))
    parts = [x for start in starts if (x := by_place.get((*start, *part, *steps))) is not None]
    if len(parts) < count or not set.intersection(*map(_packed_sources, parts)):
        return None

    e, sizes = Emitter.before(op), replaced(shape, axis, length)
    picker, place = (axis + 1, axis) if is_woven else (axis, axis + 1)
    at = [loop for n, loop in enumerate(loops(len(shape) + 1)) if n != picker]

    def picked(first: Val, *others: Val) -> Val:
        for n, other in enumerate(others, 1):
            first = e.select(counter(e, picker).eq(n), other, first)
        return first

    split = replaced(shape, axis, *((length, count) if place == axis else (count, length)))
    joined = mapped(e, [(regroup(e, x, sizes), at) for x in parts], split, picked)
    groups = [[n] for n in range(len(split))]
    return [collapse(e, joined, [*groups[:axis], [axis, axis + 1], *groups[axis + 2 :]])]


def _entries(cut: views.Slice) -> tuple[Value | int, ...]:
    return (*cut.offsets, *cut.sizes, *cut.strides)


def _packed_sources(part: Value) -> set[Value]:
    """The tensors of as many integers that elementwise ops have cut it out of."""
    found, pending = set[Value](), {(part, False)}
    for _ in range(_LONGEST_PATH):
        earlier = set[tuple[Value, bool]]()
        for tensor, is_cut in pending:
            if is_cut and isinstance(tensor.shaped.element, IntegerType):
                found.add(tensor)
            if op := tensor.made_by(*RESHAPES):
                earlier.add((op["src"], is_cut))
            elif (view := common.maker(tensor, part.block)) and bodies.is_elementwise(view):
                alike = (
                    v for v in view.inputs if is_array(v) and v.shaped.count == part.shaped.count
                )
                earlier.update((v, is_cut or cuts_bits(view)) for v in alike)
        pending = earlier
    return found


@REWRITES.on("arith.select")
def pick_earlier(b: Builder, op: Operation) -> Values:
    """What is done to each part alike is done once, to the part that a loop picks."""
    test, *parts = op.operands
    compared = test.made_by("arith.cmpi")
    if not compared or not compared.operands[0].made_by("linalg.index"):
        return None
    if parts[0] is parts[1]:
        return parts[:1]
    first, second = (x.op for x in parts)
    if not first or not second or any(x.users != {op: 1} or x.block is not op.block for x in parts):
        return None
    kinds = [(x.name, x.attributes, [v.type for v in x.operands]) for x in (first, second)]
    if kinds[0] != kinds[1] or not first.has(Trait.ELEMENTWISE) or len(first.results) > 1:
        return None
    picked = [b.value(op.name, [test, x, y], x.type) for x, y in zip(first.operands, second.operands)]
    return [b.value(first.name, picked, op.result.type, **first.attributes)]


@REWRITES.on_views()
def tabulate_indices(e: Emitter, view: Structured) -> Values:
    """A product reads what it made of its indices, such as the shift of a nibble, from a table."""
    body, bounds = view.body, view.bounds()
    if len(view.outputs) > 1 or not bodies.uses_indices(body) or not bodies.is_plain(body):
        return None
    update = bodies.update_of(view, 0)
    if not update or update.op.name != "arith.addf" or not update.term.made_by("arith.mulf"):
        return None
    if not any(op.name.startswith(_BIT_OPS) for op in body):
        return None
    indices = [op.result for op in body if op.name in bodies.INDEX_OPS]
    made = bodies.last_made_of(update.term, body, indices)
    walked = [_loops_behind(value, view) for value in made]
    sizes = [[bounds[loop] or 0 for loop in own] for own in walked]
    codes = (m.dims for v, m in zip(view.inputs, view.maps) if _has_integers(v))
    least = max(map(len, codes), default=0)  # so that no table is as large as the weights
    if not made or any(0 in own or len(own) > least for own in sizes):
        return None
    tables = [
        (_table(e, value, view, own, extents), AffineMap.of_dims(view.num_loops, own))
        for value, own, extents in zip(made, walked, sizes)
    ]

    def rest(*x: Value) -> list[Value]:
        count, given = len(view.inputs), dict(zip(made, map(e.val, x[len(view.inputs) :])))
        arguments = [e.val(value) for value in (*x[:count], x[-1])]
        return [bodies.evaluate(e, body, arguments, only=update.op.result, given=given)[0].value]

    *inputs, output = zip(view.operands, view.maps)
    return generic(e, [*inputs, *tables], [output], view.iterators, rest, [view.op])


def _has_integers(value: Value) -> bool:
    return is_array(value) and isinstance(value.shaped.element, IntegerType)


def _loops_behind(value: Value, view: Structured) -> list[int]:
    ops = bodies.dependencies(value, view.body)[0]
    return sorted({op.attributes["dim"].value for op in ops if op.name in bodies.INDEX_OPS})


def _table(
    e: Emitter, value: Value, view: Structured, own: Sequence[int], sizes: Sequence[int]
) -> Value:
    def element() -> Val:
        at = [counter(e, own.index(d)) if d in own else 0 for d in range(view.num_loops)]
        return bodies.evaluate(e, view.body, [], at, only=value)[0]

    return mapped(e, [], sizes, element)


@REWRITES.on("tensor.extract")
def look_up_stored(_: Builder, op: Operation) -> Values:
    """Only the elements that are looked up are dequantised, and not the whole table."""
    table, *indices = op.operands
    steps = reshapes_behind(table)
    source = steps[-1]["src"] if steps else table
    maker = common.linalg_op(source)
    view = VIEWS[maker.name](maker) if maker and maker.is_pure else None
    if view is None or not bodies.is_elementwise(view) or not dequantises(view):
        return None
    if steps and not (table.shaped.count and source.shaped.count):
        return None
    e = Emitter.before(op)
    at: Sequence[Index] = [e.val(index) for index in indices]
    for step in steps:
        at = _before_reshape(step, at)
    counters: dict[Any, Index] = dict(zip(view.maps[-1].positions or (), at))
    elements = [
        element_at(e, x, [counters[d] for d in map.positions or ()]).value if is_array(x) else x
        for x, map in zip(view.inputs, view.maps)
    ]
    return inline(e, view.body, [*elements, None], lambda loop: e.like(counters[loop]))


def _before_reshape(op: Operation, at: Sequence[Index]) -> list[Index]:
    """Where the source has this element of the result."""
    groups, is_split = views.reassociation(op), op.name == "tensor.expand_shape"
    shape = (op.result if is_split else op["src"]).shaped.static_shape or ()
    sizes = [[shape[axis] for axis in group] for group in groups]
    if is_split:
        return [dot([at[a] for a in x], Strided.row_major(n)) for x, n in zip(groups, sizes)]
    return [i for x, n in zip(at, sizes) for i in position_of(x, n)] or [0] * len(shape)
