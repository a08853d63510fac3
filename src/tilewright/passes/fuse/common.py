"""What the fusion rewrites share: how they are registered, and how they find producers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from tilewright.affine import AffineMap, Expr
from tilewright.build.emitter import Emitter
from tilewright.dialects.structured import VIEWS, Structured
from tilewright.ir import Block, Operation, Rewrites, Value

LINALG = tuple(name for name in VIEWS if name.startswith("linalg."))
_IS_LINALG = frozenset(LINALG)
Values = Sequence[Value] | None
Rewrite = Callable[[Emitter, Structured], Values]


class TensorRewrites(Rewrites):
    """A table whose rewrites of structured ops take the op's view, which they all share."""

    def __init__(self, *others: TensorRewrites):
        super().__init__(*others)
        self.of_views: dict[str, list[Rewrite]] = defaultdict(list)
        for other in others:
            for name, rewrites in other.of_views.items():
                self.of_views[name] += rewrites

    def on_views(self, names: Sequence[str] = LINALG) -> Callable[[Rewrite], Rewrite]:
        """Adds a rewrite of those structured ops that have results and no encoded operand."""

        def add(rewrite: Rewrite) -> Rewrite:
            for name in names:
                self.by_name.setdefault(name, [])
                self.of_views[name].append(rewrite)
            return rewrite

        return add

    def attempt(self, op: Operation) -> Values:
        if op.name not in self.of_views:
            return super().attempt(op)
        if not op.results:
            return None
        for value in op.operands:
            if getattr(value.type, "encoding", None):
                return None
        e, view = Emitter.before(op), VIEWS[op.name](op)
        for rewrite in self.of_views[op.name]:
            if (values := rewrite(e, view)) is not None:
                return values
        return None


def linalg_op(value: Value) -> Operation | None:
    """The structured linalg op that gives `value`."""
    op = value.owner
    return op if isinstance(op, Operation) and op.name in _IS_LINALG else None


def maker(value: Value, block: Block | None) -> Structured | None:
    """The linalg op of `block` that gives `value`, if it could as well run later."""
    op = linalg_op(value)
    if op is None or op.block is not block:
        return None
    for inner in op.children():
        if not inner.is_pure and inner.name != "tilewright.require":
            return None
    return VIEWS[op.name](op)


def movable(op: Operation) -> Structured | None:
    """The op's view, if `maker` would give it for its result."""
    return maker(op.results[0], op.block) if op.results else None


def loops_at(view: Structured, indices: Sequence[Expr], output: int = 0) -> dict[int, Expr]:
    """The value of each loop that writes the element of an output at `indices`."""
    return dict(zip(view.output_maps[output].positions or (), indices))


def bounds_every_loop(maps: Sequence[AffineMap]) -> bool:
    walked = frozenset.union(*[map.plain_dims for map in maps])
    return len(walked) == maps[0].num_dims
