"""The plans that a GPU offers for a group, each with what it would ask of the chip."""

from __future__ import annotations

from collections.abc import Iterable

from tilewright.backends.cuda.candidates import attention, contraction, loops, rows, streaming
from tilewright.backends.cuda.chips import Chip
from tilewright.kernels.groups import Group
from tilewright.kernels.plans import Candidate


def candidates(group: Group, chip: Chip) -> Iterable[Candidate]:
    if group.is_attention:
        return attention.candidates(group, chip)
    if group.is_contraction:
        general = list(contraction.candidates(group, chip)) or list(loops.candidates(group, chip))
        return streaming.candidates(group, chip, general)
    if group.takes_an_epilogue or len(group.members) == 1:
        return loops.candidates(group, chip)
    return rows.candidates(group, chip)
