"""Whole-program rewrites on tensors, which leave fewer and larger structured ops.

They run after the guards are in place, so sizes are known to agree. An op is only ever moved later,
never above the guards that protect it. What comes out is ordinary linalg and attention.
"""

from __future__ import annotations

from tilewright.ir import Operation
from tilewright.passes.fuse import constants, dequantising, operands, producers, reshapes
from tilewright.passes.fuse.common import TensorRewrites
from tilewright.passes.fuse.roundings import keep_roundings

__all__ = [
    "fold_weights",
    "fuse_producers",
    "keep_roundings",
    "move_reshapes",
    "recognise_attention",
]

_TIDYING = TensorRewrites(reshapes.SIZES, operands.REWRITES, reshapes.UNITS)
_RESHAPING = TensorRewrites(reshapes.SIZES, reshapes.SPLITS)
_MERGING = TensorRewrites(
    reshapes.SIZES, dequantising.REWRITES, operands.REWRITES, producers.REWRITES
)


def move_reshapes(module: Operation) -> None:
    """Drop axes of size 1, and split loops until no reshape stands between neighbouring ops."""
    dequantising.JOINS.apply(module)
    _TIDYING.apply(module)
    _RESHAPING.apply(module)


def fold_weights(module: Operation) -> None:
    """Compute now what depends on constants alone, unless that would make them larger."""
    constants.REWRITES.apply(module)


def recognise_attention(module: Operation) -> None:
    """Replace two contractions with a softmax between them by one attention op."""
    if any(op.name == "math.exp" for op in module.descendants()):
        from tilewright.passes.fuse import attention  # slow to load, and needs a softmax

        attention.REWRITES.apply(module)


def fuse_producers(module: Operation) -> None:
    """Compute elementwise ops inside their consumers, and turn transposes into access maps."""
    producers.LAYOUTS.apply(module)
    while _MERGING.apply(module):  # one fusion can leave another op the only user of a tensor
        pass
