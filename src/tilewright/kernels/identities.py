"""Names for kernels and plans that are the same in every process and program."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable

from tilewright.ir.spelling import Speller
from tilewright.kernels.plans import Plan

_DIGITS = 20


def identity(likeness: Hashable) -> str:
    """Of the groups that have this `groups.likeness`."""
    speller = Speller()

    def spelled(item: object) -> str:
        if isinstance(item, frozenset):
            return f"{{{','.join(sorted(map(spelled, item)))}}}"
        if isinstance(item, tuple):
            return f"({','.join(map(spelled, item))})"
        return str(item) if isinstance(item, int | str) else speller.attribute(item)

    return _digest(spelled(likeness))


def fingerprint(plan: Plan) -> str:
    return _digest(repr(plan))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:_DIGITS]
