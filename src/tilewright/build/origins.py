"""Records which ops of the source a rewritten op stands for, so that reports can name them."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dialects.tilewright import FUSED, Fused, SourceOp, source_ops
from tilewright.ir import Operation


def stand_for(op: Operation, sources: Sequence[Operation], is_named: bool = False) -> None:
    """With `is_named`, reports call it by its own name, and not by its first source's."""
    own = [SourceOp(op.name, None, op.location.model_line)] if is_named else []
    op.attributes[FUSED] = Fused.of([*own, *source_ops(*sources)])


def take_in_fill(op: Operation, fill: Operation) -> None:
    """Equal fills have been merged, so the layer of this one may have nothing to do with the op."""
    fills = (each._replace(model_line=None) for each in source_ops(fill))
    op.attributes[FUSED] = Fused.of([*source_ops(op), *fills])
