"""The plan for an op that slides a small window over each channel: depthwise filters, pooling."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.kernels.placements import Loops, Placement
from tilewright.kernels.plans import Plan
from tilewright.kernels.threads import Grain


@dataclass(frozen=True)
class Slide:
    """Along one axis of the image, element `k` of window `i` is at `i * stride + k * dilation`."""

    image: int  # which operand that is
    across: int  # the loop of `i`
    tap: int  # and of `k`
    size: int
    stride: int
    dilation: int

    def readers(self, windows: int) -> dict[int, list[tuple[int, int]]]:
        """For each place that so many windows read, in order: each `i` and `k` that read it."""
        found: dict[int, list[tuple[int, int]]] = {}
        for i in range(windows):
            for k in range(self.size):
                found.setdefault(i * self.stride + k * self.dilation, []).append((i, k))
        return dict(sorted(found.items()))


@dataclass(frozen=True)
class WindowsPlan(Plan):
    slide: Slide
    outer: Loops  # the result's, before `slide.across`
    channels: Loops  # and after it
    taps: Loops  # but for `slide.tap`
    windows: int  # that are computed side by side, and so share their reads
    lanes: int
    has_whole_vectors: bool
    grain: Grain
    fused: tuple[str, ...]  # in words, what else the kernel does

    @property
    def placement(self) -> Placement:
        rows, depth = (*self.outer, self.slide.across), (*self.taps, self.slide.tap)
        return Placement(0, (), rows, self.channels, depth)

    def __str__(self) -> str:
        channels = " ".join(f"d{loop}" for loop in self.channels)
        windows = f"{self.windows} windows at a time along d{self.slide.across}"
        return ", ".join([f"{windows}, with {self.lanes} lanes along {channels}", *self.fused])
