"""The plans that a CPU offers for a group, each with what it would ask of one core."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.backends.cpu.candidates import attention, contraction, loops, windows
from tilewright.backends.cpu.chips import Chip
from tilewright.kernels.groups import Group
from tilewright.kernels.plans import Candidate


def candidates(group: Group, chip: Chip) -> Iterator[Candidate]:
    if group.is_attention:
        yield from attention.candidates(group, chip)
        return
    if group.slides and not group.encodings and (found := list(windows.candidates(group, chip))):
        yield from found
        if None in group.first.view.bounds():  # no other plan gains from sizes that may be small
            return
    tiled = list(contraction.candidates(group, chip)) if group.is_contraction else []
    yield from tiled
    # Loops cannot read an encoded factor, and have no variants for what dynamic sizes may be.
    if not tiled or not (group.encodings or contraction.is_mostly_dynamic(group)):
        yield from loops.candidates(group, chip)
