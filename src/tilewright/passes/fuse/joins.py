"""Makes one op of a concatenation whose equal parts all come from one tensor.

    stack([p & 15, p >> 4], -1)     ->     generic (j, h) -> select(h == 1, p[j] >> 4, p[j] & 15)

That is how nibbles are unpacked, and how rotary embedding swaps the halves of a head. The op can
then be fused with its neighbours, where the concatenation would have had to be stored.
"""

from __future__ import annotations

from functools import partial

from tilewright.affine import Const, Dim
from tilewright.build import bodies
from tilewright.build.elementwise import loops, mapped
from tilewright.build.emitter import Emitter
from tilewright.build.indices import picked
from tilewright.build.shapes import collapse, expand, regroup, replaced
from tilewright.build.tensors import cast, sizes_of
from tilewright.build.values import Val, same
from tilewright.dialects import views
from tilewright.ir import Builder, Operation, Value
from tilewright.ir.types import IntegerType
from tilewright.passes.fuse import common, origins
from tilewright.passes.fuse.chains import RESHAPES, root
from tilewright.passes.fuse.common import TensorRewrites, Values

REWRITES = TensorRewrites()

_LEAST_HALF = 16  # elements; fewer would leave the lanes of the ops around idle


@REWRITES.on("tensor.insert_slice")
def join_parts(_: Builder, op: Operation) -> Values:
    if (found := _parts(op)) is None:
        return None
    parts, axis, is_woven = found
    shape, count = op.result.shaped.shape, len(parts)
    length = (shape[axis] or 0) // count
    is_swap = count == 2 and not is_woven and length >= _LEAST_HALF and _can_fuse(op.result)
    halves = _slices_behind(parts) if is_swap else []
    if not halves and not _are_cut_out(parts):
        return None
    for each in halves:
        _read_in_place(each)
    parts = (_parts(op) or found)[0]
    e, picker = Emitter.before(op), axis + 1 if is_woven else axis
    sizes = replaced(sizes_of(e, op["dest"]), axis, length)
    at = [loop for n, loop in enumerate(loops(len(shape) + 1)) if n != picker]
    split = replaced(sizes, axis, *((length, count) if is_woven else (count, length)))
    reads = [(x if x.shaped.rank == len(shape) else regroup(e, x, sizes), at) for x in parts]
    groups = [[n] for n in range(len(split))]
    groups[axis : axis + 2] = [[axis, axis + 1]]
    joined = mapped(e, reads, split, partial(picked, e, picker))
    return [cast(e, collapse(e, joined, groups), op.result.type)]


def _parts(last: Operation) -> tuple[list[Value], int, bool] | None:
    """If insertions fill their tensor evenly along one axis: what they insert, in order, that axis,
    and whether the parts take turns along it."""
    shape, cut = last.result.shaped.shape, views.Slice.of(last)
    if 0 in shape or getattr(last.result.type, "encoding", None):
        return None
    whole = _sizes(last)
    axes = [axis for axis, size in enumerate(cut.sizes) if size != whole[axis]]
    if len(axes) != 1:
        return None
    (axis,), rank = axes, len(shape)
    extent, length = shape[axis], cut.sizes[axis]
    if not isinstance(length, int) or not extent or not length or extent % length:
        return None
    count, chain = extent // length, [last]
    while len(chain) < min(count, origins.MOST_PARTS):
        if (earlier := chain[-1]["dest"].made_by(last.name)) is None:
            return None
        chain.append(earlier)
    is_woven = cut.strides[axis] == count
    by_place = {_entries(views.Slice.of(each)): each["source"] for each in chain}
    steps = replaced([1] * rank, axis, count if is_woven else 1)
    starts = (replaced([0] * rank, axis, n if is_woven else n * length) for n in range(len(chain)))
    parts = [x for at in starts if (x := by_place.get((*at, *cut.sizes, *steps))) is not None]
    has_shapes = all(x.shaped.rank == rank or x.shaped.count for x in parts)
    return (parts, axis, is_woven) if len(parts) == count and has_shapes else None


def _sizes(insertion: Operation) -> list[Value | int | None]:
    """Of the whole, with None where they are not known."""
    whole = insertion.result
    while earlier := whole.made_by(insertion.name):
        whole = earlier["dest"]
    given = iter(whole.op.operands if whole.op and whole.made_by("tensor.empty") else ())
    return [next(given, None) if size is None else size for size in whole.shaped.shape]


def _entries(cut: views.Slice) -> tuple[Value | int, ...]:
    return (*cut.offsets, *cut.sizes, *cut.strides)


def _are_cut_out(parts: list[Value]) -> bool:
    """Of one tensor of integers."""
    shared = set.intersection(*({root(x) for x in origins.ancestors(p)[1:]} for p in parts))
    return any(
        isinstance(x.shaped.element, IntegerType) and not origins.cheap_maker(x) for x in shared
    )


def _can_fuse(tensor: Value) -> bool:
    """Whether one op does arithmetic on each element. A concatenation that is stored is quicker."""
    user, *others = tensor.users or [None]
    if user is None or others:
        return False
    if user.name in RESHAPES:
        return _can_fuse(user.result)
    view = common.movable(user)
    return view is not None and bodies.is_elementwise(view) and not bodies.is_copy(view)


def _slices_behind(parts: list[Value]) -> list[Operation]:
    """If each is a slice of the same tensor, perhaps after a little arithmetic."""
    made = (root(origins.ancestors(x)[-1]).made_by("tensor.extract_slice") for x in parts)
    slices = list(dict.fromkeys(filter(None, made)))
    return slices if len(slices) == len(parts) and len({x["source"] for x in slices}) == 1 else []


def _read_in_place(slice: Operation) -> None:
    """A half of the last axis becomes an op's access map, so that its source can be fused too."""
    source, half, cut = slice["source"], slice.result.shaped, views.Slice.of(slice)
    *outer, extent = source.shaped.shape
    if half.shape != (*outer, extent and extent / 2) or set(cut.strides) != {1}:
        return
    if (
        not extent
        or any(x != 0 for x in cut.offsets[:-1])
        or cut.offsets[-1] not in (0, extent // 2)
    ):
        return
    e, rank = Emitter.before(slice), half.rank
    groups = [*([axis] for axis in range(rank - 1)), [rank - 1, rank]]
    both = expand(e, source, groups, [*sizes_of(e, source)[:-1], 2, extent // 2])
    at = replaced(loops(rank), rank - 1, Const(int(cut.offsets[-1] != 0)), Dim(rank - 1))
    sizes = [e.index(size) for size in cut.sizes]
    if all(same(a, b) for a, b in zip(sizes[:-1], sizes_of(e, source))):
        slice.replace_with([cast(e, mapped(e, [(both, at)], sizes, Val.frozen), half)])
