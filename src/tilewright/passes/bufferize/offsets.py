"""Offsets in one block of memory, for buffers whose lifetimes are known."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Lifetime(NamedTuple):
    start: int
    end: int  # it is still in use at this time
    size: int


def assign_offsets(lifetimes: Sequence[Lifetime], limit: int) -> list[int | None]:
    """Each is a sum of sizes. A buffer that would end beyond `limit` gets None.

    The largest go first, each as low as it can. That leaves few gaps, and the busiest addresses are
    the lowest, so a small buffer takes space that was used a moment ago.
    """
    starts, ends = np.array([each[:2] for each in lifetimes]).T
    lows, highs = np.zeros((2, len(lifetimes)), np.int64)  # equal until it has a place
    offsets: list[int | None] = [None] * len(lifetimes)
    for n in sorted(range(len(lifetimes)), key=lambda n: -lifetimes[n].size):
        start, end, size = lifetimes[n]
        if size > limit:
            continue
        others = np.flatnonzero((starts <= end) & (ends >= start) & (highs > lows))
        others = others[np.argsort(lows[others])]
        gap_starts = np.maximum.accumulate(np.append(0, highs[others]))
        gap_ends = np.append(lows[others], limit)
        if (fitting := gap_starts[gap_ends - gap_starts >= size]).size:
            offsets[n] = offset = int(fitting[0])
            lows[n], highs[n] = offset, offset + size
    return offsets
