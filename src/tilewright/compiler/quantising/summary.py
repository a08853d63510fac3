"""What a conversion did, as data and as text."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

_NAMED = 3  # of the tensors that share a note


@dataclass(frozen=True)
class Outcome:
    """What became of one large tensor."""

    name: str
    format: str | None  # None if it was left alone
    bytes_before: int
    bytes_after: int
    error: float = 0.0  # RMS, relative to that of its values
    norm: float = 0.0  # of its values, if it was converted
    note: str = ""  # why it did not get the format that was asked for


@dataclass(frozen=True, repr=False)
class Conversion:
    weights: str  # the format that was asked for
    bytes_before: int  # of all parameters and large constants
    bytes_after: int
    tensors: tuple[Outcome, ...]

    @property
    def converted(self) -> tuple[Outcome, ...]:
        return tuple(x for x in self.tensors if x.format)

    @property
    def error(self) -> float:
        """The relative RMS error of all converted matrices together."""
        norm = math.hypot(*(x.norm for x in self.converted))
        return math.hypot(*(x.error * x.norm for x in self.converted)) / norm if norm else 0.0

    def __repr__(self) -> str:
        before, after = _size(self.bytes_before), _size(self.bytes_after)
        count = len(self.converted)
        rows = [
            ("size", f"{before} -> {after}"),
            ("converted", f"{count} {'matrix' if count == 1 else 'matrices'}, for {self.weights}"),
        ]
        if self.converted:
            worst = max(self.converted, key=lambda x: x.error)
            errors = f"{self.error:.2%} overall, at worst {worst.error:.2%} in {_name(worst)}"
            rows.append(("RMS error", errors))
        noted = defaultdict(list)
        for x in self.tensors:
            if x.note:
                noted[f"as {x.format}" if x.format else "left alone", x.note].append(x)
        rows += [(label, f"{_listed(some)}: {note}") for (label, note), some in noted.items()]
        return "\n".join(f"{label:<12}{text}" for label, text in rows)


def _listed(tensors: list[Outcome]) -> str:
    more = f" and {len(tensors) - _NAMED} more" if len(tensors) > _NAMED else ""
    size = _size(sum(x.bytes_after for x in tensors))
    return f"{', '.join(map(_name, tensors[:_NAMED]))}{more} ({size})"


def _name(tensor: Outcome) -> str:
    return tensor.name if tensor.name.isprintable() else repr(tensor.name)


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"
