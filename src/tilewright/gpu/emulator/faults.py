"""What a kernel can do wrong."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum

from tilewright.errors import Note, Place
from tilewright.gpu.device import DeviceError


class Kind(StrEnum):
    RACE = "race"
    UNWRITTEN = "unwritten"
    IN_FLIGHT = "in flight"
    MISSING_FENCE = "missing fence"
    OUT_OF_BOUNDS = "out of bounds"
    MISALIGNED = "misaligned"
    DIVERGENCE = "divergence"
    DEADLOCK = "deadlock"
    INVALID = "invalid operand"
    TRAP = "trap"
    LIMIT = "limit"


class KernelFault(DeviceError):
    """A fault in a running kernel. `place` is in the PTX, and the message names the thread."""

    def __init__(
        self,
        message: str,
        place: Place | None = None,
        notes: Iterable[Note] = (),
        kind: Kind = Kind.TRAP,
    ):
        super().__init__(message, place, notes)
        self.kind = kind


class Fault(Exception):
    """Raised by an instruction. The scheduler knows which, and makes a KernelFault of this.

    `deed` continues a sentence about `thread`, a place in the wave. `other` is a note and its line.
    """

    def __init__(self, kind: Kind, thread: int, deed: str, other: tuple[str, int] | None = None):
        self.kind = kind
        self.thread = int(thread)
        self.deed = deed
        self.other = other
