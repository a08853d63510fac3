"""The table of the ops that we lower ourselves. Any other is tried by PyTorch's decomposition."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

Lowering = Callable[..., Any]
"""Takes a `Call` and the op's arguments, with fake tensors for its tensors.

For each result it gives a value of the IR, a tensor that it computed with PyTorch's own ops, or a
function that gives one of those if it is needed. A result may be in a wider type, and may lack or
have axes of size 1. `NotImplemented` leaves the op to PyTorch's decomposition.
"""

LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[_F], _F]:
    """`names` are ATen's, unless they have a namespace. One with no overload stands for all."""

    def register(lowering: _F) -> _F:
        for name in names.split():
            LOWERINGS[name if "::" in name else f"aten::{name}"] = lowering
        return lowering

    return register


def composes(names: str) -> Callable[[_F], _F]:
    """For an op that is written with others alone, and so needs no `Call`."""

    def register(function: _F) -> _F:
        lowers(names)(lambda _, *arguments, **keywords: function(*arguments, **keywords))
        return function

    return register


def names_of(op: Any) -> tuple[str, str]:
    """With its overload, and without."""
    if not hasattr(op, "_overloadname"):  # it holds graphs
        return (name := f"higher_order::{op.__name__}"), name
    return f"{op._schema.name}.{op._overloadname}", op._schema.name


def lowering_of(op: Any) -> Lowering | None:
    exact, packet = names_of(op)
    return LOWERINGS.get(exact) or LOWERINGS.get(packet)
