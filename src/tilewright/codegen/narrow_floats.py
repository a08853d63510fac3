"""Floats narrower than f32 are only stored: arithmetic on them is done in f32, and rounded."""

from __future__ import annotations

from tilewright.ir import Operation


def expand_narrow_floats(module: Operation, converts_f16: bool = False) -> None:
    """Compute in f32, and spell out the conversions that the chip has no instruction for."""
