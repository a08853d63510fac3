"""How a second factor that is a weight lies in panels, and the way that streams those."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.backends.cpu.plans.ways import CHAIN, Cuts, Extents, Shares
from tilewright.backends.cpu.templates import RegisterTile
from tilewright.build.contractions import Factor
from tilewright.build.values import Index, ceil_div, choose, known, minimum
from tilewright.dialects.encodings import Panels
from tilewright.kernels.threads import Grain

_TASKS_PER_THREAD = 4  # so that one can help another that started late
_LARGE_TASK = 1 << 20  # elements of b; a factor with many such is cut finer


@dataclass(frozen=True)
class Encoded:
    """There is an entry for each of the factor's arrays. The first has an element for each of the
    factor's, and the others are such as its scales and zero points."""

    panels: tuple[Panels | None, ...]  # None for one that all columns share, which stays as it is
    runs: tuple[int | None, ...]  # steps of the depth that share an element. None where all do
    is_direct: bool  # whether the panels hold the factor itself, so that tiles read them in place
    looks_up: bool  # whether what is made of a nibble comes from a table in a register

    @property
    def first(self) -> Panels:
        assert self.panels[0] is not None
        return self.panels[0]

    @property
    def run(self) -> int | None:
        """The steps for which all but the first array stand still."""
        return min(filter(None, self.runs[1:]), default=None)

    def by_operand(self, factor: Factor) -> dict[int, Panels]:
        return {operand: x for operand, x in zip(factor.operands, self.panels) if x}

    def __str__(self) -> str:
        if self.is_direct:
            return "prepacked"
        groups = f" in groups of {self.run}" if self.run else ""
        return f"prepacked {'nibbles' if self.first.nibbles else 'narrow numbers'}{groups}"


@dataclass(frozen=True)
class Streaming:
    """All rows at once against a b that lies in panels, which pass through the registers."""

    heights: tuple[int, ...]  # that there is code for, falling
    width: int  # of a panel
    sums: int  # that are under way at least, so that none waits for its last multiply-add
    packs_a: bool
    has_whole_panels: bool
    may_drift: bool
    grain: Grain
    bytes_ahead: int = 2048  # of what is being read, that are prefetched

    def __str__(self) -> str:
        rows = "one row that streams" if self.heights == (1,) else "a few rows that stream"
        return f"{rows} the panels"

    def cuts(self, tile: RegisterTile, x: Extents, available: Index) -> Cuts:
        """Pieces differ by at most one panel, and `length` counts the panels of all."""
        threads = self.grain.threads(available, x.batch * x.n * x.k)
        panels = ceil_div(x.n, self.width)
        if known(threads, 1):
            return Cuts(1, Shares.of(x.k, 1, CHAIN, self.may_drift), 1, panels, CHAIN)
        each = _TASKS_PER_THREAD + x.n * x.k // (threads * _LARGE_TASK)
        pieces = minimum(panels, threads * each)
        wanted = choose(x.batch * panels < 2 * threads, threads, 1)
        return Cuts(threads, Shares.of(x.k, wanted, CHAIN, self.may_drift), pieces, panels, CHAIN)
