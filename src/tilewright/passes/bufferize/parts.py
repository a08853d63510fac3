"""Lets the ops that make one part of a concatenation write it where it belongs.

%p = alloc;  op outs(%p)                     %w = alloc;  %p = subview %w
%w = alloc;  copy %p, (subview %w)     ->    op outs(%p)
"""

from __future__ import annotations

from collections.abc import Mapping

from tilewright.dialects import groups, views
from tilewright.dialects.common import static_sizes
from tilewright.dialects.structured import VIEWS
from tilewright.ir import Block, Builder, Operation, Value

_TAKE_ANY_LAYOUT = (groups.START, groups.PADDED, "memref.load", "memref.dim", "memref.copy")

Positions = Mapping[Operation, int]


def write_parts_in_place(module: Operation) -> None:
    for op in [op for op in module.walk() if op.name == "memref.copy"]:
        part, view = op["source"].made_by("memref.alloc"), op["target"].made_by("memref.subview")
        whole = view.operands[0].made_by("memref.alloc") if view else None
        if not (part and view and whole and part.block is view.block is whole.block is op.block):
            continue
        positions = _positions(op.block)
        is_safe = _fits(part, view, whole) and _ends_with(part, op, positions)
        if is_safe and _is_free(view, part, op, positions):
            for moved in (whole, view):
                if positions[moved] > positions[part]:
                    Builder.before(part).insert(moved)
            for user in list(part.result.users):
                if user is op or user.name == "memref.dealloc":
                    user.erase()
            part.replace_with([view.result])


def _positions(block: Block | None) -> Positions:
    return {inner: n for n, op in enumerate(block or ()) for inner in op.walk()}


def _fits(part: Operation, view: Operation, whole: Operation) -> bool:
    """Whether the part surely lies inside the whole. Its ops will run before the slice's guards."""
    cut = views.Slice.of(view)
    if _sizes(part) != list(cut.sizes):
        return False
    for offset, size, stride, extent in zip(cut.offsets, cut.sizes, cut.strides, _sizes(whole)):
        if not (isinstance(offset, int) and isinstance(stride, int) and stride > 0):
            return False
        if isinstance(size, int) and isinstance(extent, int):
            if not views.slice_fits(offset, size, stride, extent):
                return False
        elif (offset, size, stride) != (0, extent, 1):
            return False
    return True


def _sizes(allocation: Operation) -> list[Value | int]:
    dynamic = iter(allocation.operands)
    return [next(dynamic) if size is None else size for size in allocation.result.shaped.shape]


def _ends_with(part: Operation, copy: Operation, positions: Positions) -> bool:
    """Whether the copy is the buffer's last use, and all others could do with a view."""
    users = [user for user in part.result.users if user.name != "memref.dealloc"]
    return all(
        positions[user] <= positions[copy] and (user.name in VIEWS or user.name in _TAKE_ANY_LAYOUT)
        for user in users
    )


def _is_free(view: Operation, part: Operation, copy: Operation, positions: Positions) -> bool:
    """Whether the view can be made as early as the part, and nothing touches it until the copy."""
    whole = view.operands[0]
    assert whole.op is not None
    needs = (value.op for value in (*whole.op.operands, *view.operands[1:]))
    if any(op and positions.get(op, -1) > positions[part] for op in needs):
        return False
    earlier = (user for user in whole.users if positions[user] < positions[copy])
    is_apart = all(user is view or _are_apart(user, view) for user in earlier)
    return is_apart and len(view.result.users) == 1 and static_sizes(view, "strides")[-1:] == (1,)


def _are_apart(first: Operation, second: Operation) -> bool:
    if first.name != "memref.subview":
        return False
    names = ("offsets", "sizes", "strides")
    one, other = (zip(*(static_sizes(op, name) for name in names)) for op in (first, second))
    for (a, m, s), (b, n, t) in zip(one, other):
        if a is None or b is None or m is None or n is None:
            continue
        if s == t == 1 and (a + m <= b or b + n <= a):
            return True
    return False
