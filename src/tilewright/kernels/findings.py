"""What tuning has found out about one kernel. A warm start reads these, so this imports no IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

Shapes = tuple[tuple[int, ...], ...]
"""Of those of a kernel's arrays that have a dynamic size. A static kernel has none."""


class Finding(NamedTuple):
    shapes: Shapes
    winner: str | None  # a plan's fingerprint, if one beat the default
    seconds: float
    default_seconds: float
    tried: int  # candidates, from which a later search goes on


Winners = Callable[[str], Sequence[Finding]]
"""Takes a kernel's identity, and gives its findings that have a winner."""


def no_winners(identity: str) -> Sequence[Finding]:
    return ()


def shapes_text(shapes: Shapes) -> str:
    return ", ".join("x".join(map(str, shape)) for shape in dict.fromkeys(shapes))
