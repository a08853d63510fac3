"""The plan for a reduction that picks an element, as argmax does."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.backends.cuda.plans.loops import LoopsPlan


@dataclass(frozen=True)
class PickPlan(LoopsPlan):
    threads: int  # of the block that each result has

    @property
    def summary(self) -> str:
        return f"{self.threads} threads find each result's extreme, and one runs the body there"
