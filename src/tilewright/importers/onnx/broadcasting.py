"""ONNX's broadcasting, in which a size that is known only at run time may turn out to be 1."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from tilewright.build.elementwise import tabulate
from tilewright.build.tensors import cast, element_at
from tilewright.build.values import Val, choose, either, equal, every
from tilewright.errors import UnsupportedError
from tilewright.importers.onnx.sizes import Scope, Size, Unknown, at_most
from tilewright.importers.onnx.tensors import Tensor, type_of
from tilewright.ir import Block
from tilewright.ir.types import I1


def _parts(size: Size) -> frozenset[Size]:
    atom = size.atom if isinstance(size, Unknown) else None
    return atom.joins if atom and atom.joins else frozenset([size])


def _meet(scope: Scope, a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
        raise UnsupportedError(f"sizes {a} and {b} cannot be broadcast")
    if b == 1 or _parts(b) <= _parts(a) or (isinstance(a, int) and a != 1):
        return a
    if a == 1 or _parts(a) <= _parts(b) or isinstance(b, int):
        return b
    for small, large in ((a, b), (b, a)):
        limits = small.atom.limits if isinstance(small, Unknown) and small.atom else frozenset()
        if large in limits and all(at_most(1, other) for other in limits - {large}):
            return large  # as for a slice [:length] of a table that is not empty

    def joined() -> Size:
        first, second = scope.indices((a, b))
        return scope.unknown(choose(equal(first, 1), second, first), joins=_parts(a) | _parts(b))

    found: Size = scope.once(_parts(a) | _parts(b), joined)
    return found


def common_shape(scope: Scope, *shapes: Sequence[Size]) -> list[Size]:
    found: list[Size] = []
    for shape in shapes:
        pairs = zip_longest(found[::-1], shape[::-1], fillvalue=1)
        found = [_meet(scope, a, b) for a, b in pairs][::-1]
    return found


def fitted(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """`x` with each size either the number 1, or that of its axis among the last of `shape`.

    Sizes that only may differ are compared at run time. Mostly they don't, and nothing is copied.
    """
    scope, e = x.scope, x.scope.e
    wanted = [1 if own == 1 else size for own, size in zip(x.shape, shape[len(shape) - x.rank :])]
    if wanted == list(x.shape):
        return x
    old, new, source = scope.indices(x.shape), scope.indices(wanted), x.value
    open_axes = [axis for axis, size in enumerate(wanted) if size != x.shape[axis]]
    for axis in open_axes:
        fits = either(equal(old[axis], new[axis]), equal(old[axis], 1))
        e.require(fits, "a size of {} cannot be broadcast to {}", old[axis], new[axis])
    agree = e.like(every(*(equal(old[axis], new[axis]) for axis in open_axes)), I1)

    def repeated(*at: Val) -> Val:
        place = [choose(equal(old[n], 1), 0, i) if n in open_axes else i for n, i in enumerate(at)]
        return element_at(e, source, place)

    type, blocks = type_of(wanted, x.dtype), [Block(), Block()]
    for block in blocks:
        with e.inside(block):
            found = source if block is blocks[0] else tabulate(e, new, repeated)
            e.op("scf.yield", [cast(e, found, type)])
    return Tensor.of(
        scope, e.op("scf.if", [agree.value], [type], bodies=blocks).result, wanted, x.dtype
    )
