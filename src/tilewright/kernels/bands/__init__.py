"""Runs neighbouring kernels on a band of their arrays at a time, so that those stay cached.

    y = conv(x); z = pool(y)      ->      for band in bands: z[band] = pool(conv(x[its rows]))

A band is a stretch of the first axis that is longer than 1: some items of a batch, or some rows of
one image. It costs more launches, more readings of the weights, a copy of each last result, and
computing twice the rows that the windows of two bands share.
"""

from __future__ import annotations

from tilewright.dialects import groups
from tilewright.ir import Operation
from tilewright.kernels.bands.choosing import Caches, chosen
from tilewright.kernels.bands.cutting import cut
from tilewright.kernels.bands.layers import chains

__all__ = ["Caches", "tile_bands"]


def tile_bands(module: Operation, caches: Caches | None) -> None:
    if caches is None:
        return
    large = (op for op in module.walk() if op.name == groups.GROUP and caches.overflow(op))
    for block in {op.block: None for op in large if op.block}:
        found = [bands for chain in chains(block) for bands in chosen(chain, caches)]
        for bands in reversed(found):  # each replaces values that the later ones know
            cut(bands)
