"""The table of the ops that we lower ourselves. Any other is tried by its function body."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

LOWERINGS: dict[str, Callable[..., Any]] = {}
"""Each takes a `Node`, the inputs, of which an omitted one is None, and the attributes by name.

It gives a tensor or a tuple of them. A function may stand for one that is not always needed.
`NotImplemented` leaves the op to its function body.
"""


_OLDER: dict[str, tuple[int, Callable[..., Any]]] = {}


def lowers(names: str, before: int | None = None) -> Callable[[_F], _F]:
    """An op of another domain than ONNX's own has that in front: `com.microsoft.QGemm`.

    With `before`, it is for the form that the op had until that operator set.
    """

    def register(lowering: _F) -> _F:
        if before is None:
            LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        else:
            _OLDER.update(dict.fromkeys(names.split(), (before, lowering)))
        return lowering

    return register


def lowering_of(name: str, opset: int) -> Callable[..., Any] | None:
    before, older = _OLDER.get(name, (0, None))
    return older if opset < before else LOWERINGS.get(name)
