"""Annotating the parameters and the globals whose names fit a user's patterns."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase

from tilewright.dialects import global_values
from tilewright.dialects.parameters import NamedParameter, deferred_by
from tilewright.dialects.shard.layout import WHOLE, Grid, Sharding, Split
from tilewright.errors import ArgumentError
from tilewright.ir import Builder, Operation
from tilewright.sharding.annotate import annotation
from tilewright.sharding.cluster import Axes
from tilewright.sharding.graph import ops_of
from tilewright.sharding.plan import plain_annotation
from tilewright.sharding.rules import is_tensor


def require_matches(
    patterns: Sequence[tuple[str, Axes]], module: Operation, parameters: Sequence[NamedParameter]
) -> None:
    held = (op for op in module.children() if op.name in (*global_values.GLOBALS, "memref.global"))
    names = [*(each.key for each in parameters), *(op.attributes["sym_name"] for op in held)]
    for pattern, _ in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            near = get_close_matches(pattern, names, 1, 0)
            hint = f"the nearest name is {near[0]!r}" if near else "it has no parameters"
            raise ArgumentError(f"no parameter or global of the program fits {pattern!r}; {hint}")


def name_of(op: Operation) -> str | None:
    """Of the parameter or the global that the op gives."""
    if isinstance(parameter := deferred_by(op), NamedParameter):
        return parameter.key
    return op.attributes["global"].name if op.name in global_values.LOADS else None


def _axes_for(name: str, patterns: Sequence[tuple[str, Axes]]) -> Axes | None:
    return next((axes for pattern, axes in patterns if fnmatchcase(name, pattern)), None)


def annotate_parameters(
    functions: Sequence[Operation], patterns: Sequence[tuple[str, Axes]], grid: Grid
) -> None:
    """The program's own annotations come first."""
    for op in functions[0].parent.children() if functions[0].parent else ():
        name = op.attributes["sym_name"] if op.name == "memref.global" else None
        if name and any(_axes_for(name, patterns) or ()):
            message = f"cannot split {name!r}, which the program uses as a memref"
            raise ArgumentError(message, op.location.place)
    for op in [op for function in functions for op in ops_of(function)]:
        lists = _axes_for(name, patterns) if (name := name_of(op)) else None
        if lists is not None and is_tensor(op.result) and not plain_annotation(op.result):
            users, sharding = list(op.result.users), _sharding(op, lists, grid)
            annotated = annotation(Builder.after(op), grid, op.result, sharding, for_users=False)
            op.result.replace_uses(annotated, users)


def _sharding(op: Operation, lists: Axes, grid: Grid) -> Sharding:
    type, axes = op.result.shaped, [axis for each in lists for axis in each]
    fault = f"cannot split {name_of(op)!r} as {list(map(list, lists))}"
    if any(lists[type.rank :]):
        raise ArgumentError(f"{fault}: it is a {type}", op.location.place)
    if len({*axes}) < len(axes) or not {*axes} <= {*range(len(grid.shape))}:
        known = f"each of the grid's axes, 0 to {len(grid.shape) - 1}, may be used once"
        raise ArgumentError(f"{fault}: {known}", op.location.place)
    return Sharding((*map(Split, lists), *[WHOLE] * type.rank)[: type.rank])
